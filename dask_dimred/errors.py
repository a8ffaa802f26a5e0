"""The errors and warnings that the library raises on purpose."""

import contextlib
import difflib
import errno
import importlib
import inspect
import warnings
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any


class InputError(ValueError):
    """The data, an argument or a setting is wrong. The command exits with status 2."""


class RunError(RuntimeError):
    """A worker, a disk or a stored chunk failed. The command exits with status 1."""


class QualityWarning(UserWarning):
    """The run finished, but its result may not be what was asked for."""


class LeftOutWarning(QualityWarning):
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
