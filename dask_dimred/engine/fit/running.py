"""Running the stages of a fit, once all of them are known to fit the budget."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Stage, check_stages, distinct
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.checkpoints import remembered


def run_stages(stages: Sequence[Stage], budget: Budget, matrix: Matrix) -> dict[str, Any]:
    """Check all stages against the budget, run them on a matrix, and give their results by name."""
    check_stages(stages, budget)
    results: dict[str, Any] = {}
    for stage in distinct(stages):
        results[stage.name] = remembered(stage.name, partial(stage.run, results), matrix)
        if stage.adopt:
            stage.adopt(results[stage.name])
    return results
