"""A fit as named stages, each of which states its cost before any of them runs.

A stage is a call that is put off: a function, its inputs, and its cost. An input that is another
stage stands for that one's result, so a method reads as plain calls, one result feeding the next.
"""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

from dask.utils import format_bytes

from dask_dimred.cluster.budget import Budget
from dask_dimred.errors import BudgetError
from dask_dimred.storage.scratch import check_space

logger = logging.getLogger(__name__)

SMALLER_CHUNKS = "store the data in smaller chunks"


_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Counts:
    """The tasks of some work and its requests to scratch storage. They add up, and repeat."""

    tasks: float = 0
    requests: float = 0

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(self.tasks + other.tasks, self.requests + other.requests)

    def __mul__(self, times: float) -> "Counts":
        return Counts(self.tasks * times, self.requests * times)


def task_counts(n_tasks: float, *, reads: float = 0, writes: float = 0) -> Counts:
    """Count tasks that each read some ranges of files, and write one segment of some arrays.

    With a segment goes one more request, which checks that the folder is still in use.
    """
    return Counts(1, reads + writes + bool(writes)) * n_tasks


@dataclass(frozen=True)
class Cost:
    """What a stage takes.

    Attributes
    ----------
    passes : (int, int)
        The fewest and the most times that it reads the data.
    task_memory, client_memory, scratch : int
        Peak bytes in one task, in the calling process and in scratch storage.
    remedy : str
        How to need less memory, to follow "or".
    room : int
        What a task is expected to take, in a stage that fits its own batches to the budget.
    tasks : int or None
        None stands for those of its passes, over the grid and with the reduction among its inputs.
    requests : int
        To scratch storage, if the data are lazy. Where `tasks` is None, beside those of the passes.
    """

    passes: tuple[int, int] = (0, 0)
    task_memory: int = 0
    client_memory: int = 0
    scratch: int = 0
    remedy: str = SMALLER_CHUNKS
    room: int = 0
    tasks: int | None = None
    requests: int = 0

    def counting(self, counts: Counts) -> "Cost":
        """Give this cost with all the tasks and requests of the stage."""
        return replace(self, tasks=round(counts.tasks), requests=round(counts.requests))


@runtime_checkable
class Prepared(Protocol):
    """An input that can be used only after some stages, as a grid can after its copy."""

    @property
    def stages(self) -> "Sequence[Stage[Any]]": ...


class Stage(Generic[_Result]):
    """The call `function(*inputs)`, which follows the stages among its inputs and those `after`.

    A resumed run does not call a stage that had finished. So all that later stages need must be in
    its result, which is made of arrays, tables and this package's dataclasses.
    """

    result: _Result

    def __init__(
        self,
        name: str,
        function: Callable[..., _Result],
        *inputs: Any,
        cost: Cost | None = None,
        after: "Sequence[Stage[Any]]" = (),
    ) -> None:
        self.name, self.cost = name, cost or Cost()
        self._function, self.inputs = function, inputs
        self.needs: list[Stage[Any]] = list(after)
        for each in inputs:
            self.needs += [each] if isinstance(each, Stage) else []
            self.needs += each.stages if isinstance(each, Prepared) else []

    @property
    def done(self) -> bool:
        return "result" in vars(self)

    def call(self) -> _Result:
        inputs = (each.result if isinstance(each, Stage) else each for each in self.inputs)
        return self._function(*inputs)


def in_order(stages: Iterable[Stage[Any]]) -> list[Stage[Any]]:
    """List some stages and all that they need, each once and after what it needs."""
    found: dict[Stage[Any], None] = {}
    for stage in stages:
        if stage not in found:
            found |= dict.fromkeys([*in_order(stage.needs), stage])
    return list(found)


@dataclass(frozen=True)
class Plan:
    """A fit: the stages whose results it ends with, and the choices behind them.

    The model keeps the `choices` as attributes.
    """

    outputs: Sequence[Stage[Any]]
    choices: Mapping[str, Any] = field(default_factory=dict)
    solver: str = ""

    @property
    def stages(self) -> list[Stage[Any]]:
        return in_order(self.outputs)


reasons: ContextVar[list[str] | None] = ContextVar("reasons", default=None)
# The bytes that tasks were found to need, if `plan` is asking.
task_needs: ContextVar[list[int] | None] = ContextVar("task_needs", default=None)


def explain(reason: str) -> None:
    """Say why a choice was made: to `plan` if that is asking, and else to the log."""
    if (collected := reasons.get()) is None:
        logger.info(reason)
    else:
        collected.append(reason)


def check_task_memory(name: str, needed: int, budget: Budget, remedy: str = SMALLER_CHUNKS) -> None:
    if (collected := task_needs.get()) is not None:
        collected.append(needed)
    if needed > budget.task:
        raise BudgetError(
            f"The stage '{name}' needs {format_bytes(needed)} for one block and its results, but a "
            f"task has {format_bytes(budget.task)} ({budget.origin}). Allow more memory or fewer "
            f"threads, or {remedy}."
        )


def check_client_memory(name: str, needed: int, budget: Budget, remedy: str) -> None:
    if needed > budget.client:
        raise BudgetError(
            f"The stage '{name}' needs {format_bytes(needed)} in the calling process, which has "
            f"{format_bytes(budget.client)}. Raise the setting dimred.memory-limit, or {remedy}."
        )


def check_stages(stages: Iterable[Stage[Any]], budget: Budget) -> None:
    """Refuse some stages if any that is still to run for them cannot fit."""
    waiting = [stage for stage in in_order(stages) if not stage.done]
    for stage in waiting:
        check_task_memory(stage.name, stage.cost.task_memory, budget, stage.cost.remedy)
        check_client_memory(stage.name, stage.cost.client_memory, budget, stage.cost.remedy)
    check_space(sum(stage.cost.scratch for stage in waiting))
