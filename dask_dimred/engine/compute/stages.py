"""A fit as a list of named stages, each of which states its cost before it runs."""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from dask.utils import format_bytes

from dask_dimred.cluster.budget import Budget
from dask_dimred.errors import BudgetError
from dask_dimred.storage.scratch import check_space

logger = logging.getLogger(__name__)

SMALLER_CHUNKS = "store the data in smaller chunks"


@dataclass(frozen=True)
class Stage:
    """One step of a fit.

    Attributes
    ----------
    run : callable
        Takes the results of the earlier stages by name, and returns this one's. A resumed run does
        not call it, so all that later stages need must be in that result.
    passes : (int, int)
        The fewest and the most times that it reads the data.
    task_memory, client_memory, scratch : int
        Peak bytes in one task, in the calling process and in scratch storage.
    remedy : str
        How to need less memory, to follow "or".
    room : int
        What a task is expected to take, in a stage that fits its own batches to the budget.
    adopt : callable or None
        Is given the result, also a kept one.
    """

    name: str
    run: Callable[[Mapping[str, Any]], Any]
    passes: tuple[int, int] = (0, 0)
    task_memory: int = 0
    client_memory: int = 0
    scratch: int = 0
    remedy: str = SMALLER_CHUNKS
    room: int = 0
    adopt: Callable[[Any], None] | None = None


@dataclass(frozen=True)
class Plan:
    """The stages of a fit, and the choices behind them, which the model keeps as attributes."""

    stages: Sequence[Stage]
    choices: Mapping[str, Any] = field(default_factory=dict)
    solver: str = ""


reasons: ContextVar[list[str] | None] = ContextVar("reasons", default=None)


def explain(reason: str) -> None:
    """Say why a choice was made: to `plan` if that is asking, and else to the log."""
    if (collected := reasons.get()) is None:
        logger.info(reason)
    else:
        collected.append(reason)


def distinct(stages: Sequence[Stage]) -> list[Stage]:
    """Drop the repeats of a copy that several grids share."""
    return list({stage.adopt or id(stage): stage for stage in stages}.values())


def check_task_memory(name: str, needed: int, budget: Budget, remedy: str = SMALLER_CHUNKS) -> None:
    if needed > budget.task:
        raise BudgetError(
            f"'{name}' needs {format_bytes(needed)} for one block and its results, but a task has "
            f"{format_bytes(budget.task)} ({budget.origin}). Allow more memory or fewer threads, "
            f"or {remedy}."
        )


def check_client_memory(name: str, needed: int, budget: Budget, remedy: str) -> None:
    if needed > budget.client:
        raise BudgetError(
            f"'{name}' needs {format_bytes(needed)} in the calling process, which has "
            f"{format_bytes(budget.client)}. Raise the setting dimred.memory-limit, or {remedy}."
        )


def check_stages(stages: Sequence[Stage], budget: Budget) -> None:
    """Refuse the whole list if any of it cannot fit."""
    for stage in stages:
        check_task_memory(stage.name, stage.task_memory, budget, stage.remedy)
        check_client_memory(stage.name, stage.client_memory, budget, stage.remedy)
    check_space(sum(stage.scratch for stage in distinct(stages)))
