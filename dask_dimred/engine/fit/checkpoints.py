"""Checkpoints: keeping the result of each stage of a run, so that a second try resumes.

Resuming is running again: the same code asks for the same stages in the same order, and gets the
kept result of each that has one. So a stage is known by its name, the stage around it, and how many
of that name came before. Without an active checkpointer, a stage is simply called.
"""

import contextlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore
from dask_dimred.errors import (
    InputError,
    LeftOutWarning,
    QualityWarning,
    ScratchError,
    causes,
    is_full_disk,
    warn,
)
from dask_dimred.storage import scratch

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# The kinds of warning, narrowest first.
KINDS = {"missing": LeftOutWarning, "quality": QualityWarning, "other": Warning}


def is_of_storage(error: BaseException) -> bool:
    return is_full_disk(error) or any(isinstance(each, ScratchError) for each in causes(error))


@dataclass
class Checkpointer:
    """Times the stages of one run, and keeps their results in `store` if it has one.

    `warnings` is filled by whoever shows them, with each one's kind and text.
    `begun` tells whether work has begun: a stage on the data has started, or any has its result.
    """

    warnings: list[tuple[str, str]] = field(default_factory=list)
    timings: list[dict[str, Any]] = field(default_factory=list)
    store: CheckpointStore | None = None
    begun: bool = False
    _around: list[tuple[str, int]] = field(default_factory=list)
    _seen: Counter[str] = field(default_factory=Counter)

    @property
    def _prefix(self) -> str:
        return "".join(f"{name}.{count}_" for name, count in self._around)

    @contextlib.contextmanager
    def keeping(self, store: CheckpointStore, *refusals: type[Exception]) -> Iterator[None]:
        """Be the active one. Stages outlast a fault or an interruption, and no other outcome."""
        with contextlib.ExitStack() as stack:
            try:
                self.store = stack.enter_context(store)
            except OSError as error:
                logger.warning("Cannot keep stages in scratch storage, so as to resume: %s", error)
            stack.callback(active.reset, active.set(self))
            try:
                yield
            except Exception as error:
                if isinstance(error, (InputError, *refusals)) and not is_of_storage(error):
                    self.forget()
                raise
            self.forget()

    def note(self, message: str, category: type[Warning]) -> None:
        kind = next(name for name, own in KINDS.items() if issubclass(category, own))
        self.warnings.append((kind, message))

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[dict[str, Any]]:
        self._seen[self._prefix + name] += 1
        self._around.append((name, self._seen[self._prefix + name]))
        timing = {"stage": "/".join(at for at, _ in self._around), "seconds": 0.0, "resumed": False}
        self.timings.append(timing)
        started = time.perf_counter()
        try:
            yield timing
        finally:
            timing["seconds"] = round(time.perf_counter() - started, 3)
            self._around.pop()

    def _keep(self, store: CheckpointStore, key: str, value: Any, notes: dict[str, Any]) -> None:
        try:
            store.save(key, value, notes)
        except OSError as error:
            logger.warning("Cannot keep a stage, so a rerun would compute it again: %s", error)
            return
        store.forget(f"{key}_")
        if len(self._around) == 1:
            store.tidy()

    def checkpointed(
        self, name: str, work: Callable[[], _Result], matrix: Matrix | None
    ) -> _Result:
        with self.timed(name) as timing:
            store, key = self.store, self._prefix.removesuffix("_")
            if store is None:
                return work()
            if key in store.records:
                record, timing["resumed"] = store.load(key), True
                logger.info("%s: kept from the earlier run", timing["stage"])
                for kind, message in record["warnings"]:
                    warn(message, KINDS[kind])
                if matrix:
                    matrix.passes = record["passes"]
                return record["value"]
            before = len(self.warnings)
            value = self.keeping_scratch(work)
            notes = {"warnings": self.warnings[before:], "passes": matrix and matrix.passes}
            self._keep(store, key, value, notes)
            return value

    def keeping_scratch(self, work: Callable[[], _Result]) -> _Result:
        """Do some work whose scratch files go with the checkpoints, as the earlier try's did."""
        token = scratch.kept_folders.set(self.store.kept_folders if self.store else None)
        try:
            return work()
        finally:
            scratch.kept_folders.reset(token)

    def forget(self) -> None:
        if self.store:
            with contextlib.suppress(OSError):  # a later run clears what is left
                self.store.forget("")

    def agreed(self, name: str, value: Any, accepts: Callable[[Any], bool]) -> Any:
        """Give what the earlier try had here, if that is acceptable. Else drop its stages."""
        self._seen[self._prefix + name] += 1
        store, key = self.store, f"{self._prefix}{name}.{self._seen[self._prefix + name]}"
        if store is None:
            return value
        if key in store.records and accepts(earlier := store.load(key)["value"]):
            return earlier
        if key in store.records:
            logger.info("This fit starts anew, as its %s has changed", name)
            store.forget(self._prefix)
        self._keep(store, key, value, {})
        return value


active: ContextVar[Checkpointer | None] = ContextVar("checkpointer", default=None)


def checkpointed(name: str, work: Callable[[], _Result], matrix: Matrix | None = None) -> _Result:
    """Do some work, unless it is kept. Its only other effect may be to count passes of `matrix`."""
    if not (checkpointer := active.get()):
        return work()
    checkpointer.begun |= matrix is not None
    value = checkpointer.checkpointed(name, work, matrix)
    checkpointer.begun = True
    return value


def is_keeping() -> bool:
    """Tell whether a second try could find what a stage leaves in scratch storage."""
    checkpointer = active.get()
    return bool(checkpointer and checkpointer.store)


def timed(name: str) -> contextlib.AbstractContextManager[object]:
    checkpointer = active.get()
    return checkpointer.timed(name) if checkpointer else contextlib.nullcontext()


def same_budget(budget: Budget) -> Budget:
    """Plan with the memory of the earlier try, if there is as much, so that all choices recur."""
    if not (checkpointer := active.get()):
        return budget
    earlier = checkpointer.agreed(
        "memory", budget, lambda old: old.task <= budget.task and old.client <= budget.client
    )
    return replace(earlier, threads=budget.threads)


def check_same_plan(outline: list[Any]) -> None:
    if checkpointer := active.get():
        checkpointer.agreed("plan", outline, lambda earlier: earlier == outline)
