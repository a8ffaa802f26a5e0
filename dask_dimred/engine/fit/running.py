"""Running the stages of a fit, once all of them are known to fit the budget."""

from collections.abc import Sequence
from typing import Any, TypeVar

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Stage, check_stages, in_order
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.places import naming
from dask_dimred.engine.fit.checkpoints import checkpointed

_Result = TypeVar("_Result")


def run_stages(stages: Sequence[Stage[Any]], budget: Budget, matrix: Matrix) -> None:
    """Check some stages and all that they need against the budget, and run them on a matrix."""
    check_stages(stages, budget)
    for stage in in_order(stages):
        if not stage.done:
            with naming(matrix):
                stage.result = checkpointed(stage.name, stage.call, matrix)


def run(stage: Stage[_Result], budget: Budget, matrix: Matrix) -> _Result:
    """Give the result of one stage, as `run_stages` would make it."""
    run_stages([stage], budget, matrix)
    return stage.result
