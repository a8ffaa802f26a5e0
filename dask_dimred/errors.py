"""The errors and warnings that the library raises on purpose.

A message names its cause and then a remedy, in the terms of Python. `cli/spelling.py` says how to
mention an argument so that the command can put a flag or a key in its place.
"""

import contextlib
import difflib
import errno
import importlib
import inspect
import logging
import warnings
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any


def _unpickled(module: str, name: str, args: tuple[Any, ...]) -> Any:
    return getattr(importlib.import_module(module), name)(*args)


class _Public(Exception):
    """Shows each class of this package under the name that a user can import and catch.

    The subclasses are private, and exist to be caught inside the package, or as a built-in error.
    """

    _home: tuple[str, str] | None = None

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        ours = cls.__module__.startswith(f"{__package__}.")
        cls._home = (cls.__module__, cls.__name__) if ours else None
        if ours:
            public = next(each for each in cls.__mro__ if _Public in each.__bases__)
            cls.__module__ = __package__
            cls.__name__ = cls.__qualname__ = public.__name__

    def __reduce__(self) -> Any:
        """Pickle would look for the class under the name that it shows, and find its base."""
        if self._home is None:
            return super().__reduce__()
        code = {"errno": self.errno} if isinstance(self, OSError) and self.errno else {}
        return _unpickled, (*self._home, self.args), vars(self) | code


class InputError(_Public, ValueError):
    """The data, an argument or a setting is wrong. The command exits with status 2."""


class RunError(_Public, RuntimeError):
    """A worker, a disk or a stored chunk failed. The command exits with status 1."""


class QualityWarning(_Public, UserWarning):
    """The run finished, but its result may not be what was asked for."""


class LeftOutWarning(QualityWarning, _Public):
    """Features or samples were missing throughout."""


class MissingStoreError(InputError, FileNotFoundError):
    """Nothing is stored at the given location."""


class OutputExistsError(InputError, FileExistsError):
    """Writing would destroy something."""


class BudgetError(InputError):
    """The work does not fit in the memory or the disk space at hand."""


class ScratchError(BudgetError):
    """Scratch storage is too small, or cannot be written. Once work has begun, that is a fault."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and those that it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def is_full_disk(error: BaseException) -> bool:
    full = errno.ENOSPC, errno.EDQUOT
    return any(getattr(each, "errno", None) in full for each in causes(error))


def hint(name: str, known: Collection[str]) -> str:
    """Ask after the known name that is most like a wrong one, if any is."""
    spellings = {each.lower(): each for each in known if each}
    close = difflib.get_close_matches(name.lower().replace("-", "_"), spellings, n=1, cutoff=0.5)
    return f"Did you mean {spellings[close[0]]}? " if close else ""


def optional(module: str, extra: str, purpose: str) -> Any:
    """Import a library that only some work needs, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{purpose} needs {module}, which cannot be imported ({error}). Install it with "
            f"pip install 'dask-dimred[{extra}]'."
        ) from error


_listener: ContextVar[Callable[[str, type[Warning]], None] | None] = ContextVar(
    "listener", default=None
)


@contextlib.contextmanager
def heard(listener: Callable[[str, type[Warning]], None]) -> Iterator[None]:
    """Tell a function of each warning that this thread gives, whatever the filters make of it."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def warn(message: str, category: type[Warning] = QualityWarning) -> None:
    """Issue a warning that points at the user's own line, however deep the call is."""
    if listener := _listener.get():
        listener(message, category)
    frame: FrameType | None = inspect.currentframe()
    level = 1
    inside = ("dask_dimred", "sklearn", "contextlib")
    while frame and frame.f_globals.get("__name__", "").startswith(inside):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def warn_of_difference(message: str) -> None:
    """Say that a user may expect otherwise, as from another library. The work can go on.

    So no program fails: where warnings are errors, this one is logged instead.
    """
    try:
        warn(message, UserWarning)
    except UserWarning:
        logging.getLogger(__name__).warning(message)
