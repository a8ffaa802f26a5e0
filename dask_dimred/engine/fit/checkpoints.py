"""Timing the stages of a command, and taking those that an earlier try finished from its archive.

Resuming is running again: the same code asks for the same stages in the same order, and gets the
kept result of each that has one. So a stage is known by its name, the stage around it, and how many
of that name came before. Without an active journal, as in Python, a stage is simply called.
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
from dask_dimred.engine.fit.checkpoint_store import Archive
from dask_dimred.errors import LeftOutWarning, QualityWarning, warn
from dask_dimred.storage import scratch

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# The kinds of warning, narrowest first.
KINDS = {"missing": LeftOutWarning, "quality": QualityWarning, "other": Warning}


@dataclass
class Journal:
    """`warnings` is filled by whoever shows them, with each one's kind and text.

    `begun` tells whether work has begun: a stage on the data has started, or any has its result.
    """

    warnings: list[tuple[str, str]] = field(default_factory=list)
    timings: list[dict[str, Any]] = field(default_factory=list)
    archive: Archive | None = None
    begun: bool = False
    _around: list[tuple[str, int]] = field(default_factory=list)
    _seen: Counter[str] = field(default_factory=Counter)

    @property
    def _prefix(self) -> str:
        return "".join(f"{name}.{count}_" for name, count in self._around)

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

    def _keep(self, archive: Archive, key: str, value: Any, notes: dict[str, Any]) -> None:
        try:
            archive.save(key, value, notes)
        except OSError as error:
            logger.warning("Cannot keep a stage, so a rerun would compute it again: %s", error)
            return
        archive.forget(f"{key}_")
        if len(self._around) == 1:
            archive.tidy()

    def remembered(self, name: str, work: Callable[[], _Result], matrix: Matrix | None) -> _Result:
        with self.timed(name) as timing:
            archive, key = self.archive, self._prefix.removesuffix("_")
            if archive is None:
                return work()
            if key in archive.records:
                record, timing["resumed"] = archive.load(key), True
                logger.info("%s: kept from the earlier run", timing["stage"])
                for kind, message in record["warnings"]:
                    warn(message, KINDS[kind])
                if matrix:
                    matrix.passes = record["passes"]
                return record["value"]
            before = len(self.warnings)
            value = self.on_shelf(work)
            notes = {"warnings": self.warnings[before:], "passes": matrix and matrix.passes}
            self._keep(archive, key, value, notes)
            return value

    def on_shelf(self, work: Callable[[], _Result]) -> _Result:
        """Do some work whose scratch files are the archive's, as are those of the earlier try."""
        token = scratch.shelf.set(self.archive.shelf if self.archive else None)
        try:
            return work()
        finally:
            scratch.shelf.reset(token)

    def forget(self) -> None:
        if self.archive:
            with contextlib.suppress(OSError):  # a later run clears what is left
                self.archive.forget("")

    def agreed(self, name: str, value: Any, accepts: Callable[[Any], bool]) -> Any:
        """Give what the earlier try had here, if that is acceptable. Else drop its stages."""
        self._seen[self._prefix + name] += 1
        archive, key = self.archive, f"{self._prefix}{name}.{self._seen[self._prefix + name]}"
        if archive is None:
            return value
        if key in archive.records and accepts(earlier := archive.load(key)["value"]):
            return earlier
        if key in archive.records:
            logger.info("This fit starts anew, as its %s has changed", name)
            archive.forget(self._prefix)
        self._keep(archive, key, value, {})
        return value


active: ContextVar[Journal | None] = ContextVar("journal", default=None)


def remembered(name: str, work: Callable[[], _Result], matrix: Matrix | None = None) -> _Result:
    """Do some work, unless it is kept. Its only other effect may be to count passes of `matrix`."""
    if not (journal := active.get()):
        return work()
    journal.begun |= matrix is not None
    value = journal.remembered(name, work, matrix)
    journal.begun = True
    return value


def timed(name: str) -> contextlib.AbstractContextManager[object]:
    journal = active.get()
    return journal.timed(name) if journal else contextlib.nullcontext()


def same_budget(budget: Budget) -> Budget:
    """Plan with the memory of the earlier try, if there is as much, so that all choices recur."""
    if not (journal := active.get()):
        return budget
    earlier = journal.agreed(
        "memory", budget, lambda old: old.task <= budget.task and old.client <= budget.client
    )
    return replace(earlier, threads=budget.threads)


def check_same_plan(outline: list[Any]) -> None:
    if journal := active.get():
        journal.agreed("plan", outline, lambda earlier: earlier == outline)
