"""For the solvers that read rows: measuring the columns first, and a pass over clipped values."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.decomposition.solvers.problem import Problem
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import Pass, run_pass
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.numerics.blocks import Array, Block, Tiling
from dask_dimred.numerics.clipping import clipped_zero
from dask_dimred.numerics.moments import Moments, moments


def _measure(grid: Grid, reduction: Reduction) -> Moments:
    return run_pass(grid, reduction).result


def column_moments(problem: Problem, grid: Grid) -> Stage[Moments]:
    """Declare a pass for the columns' moments, unless opening the matrix has measured them."""
    if (known := getattr(problem.matrix.data, "moments", None)) is not None:
        return Stage("known-moments", lambda: known)
    step = partial(moments, tiling=replace(problem.tiling, dtype=np.float64))
    reduction = Reduction("column-moments", step, Moments.merge)
    return Stage(reduction.name, _measure, grid, reduction, cost=Cost((1, 1), grid.memory))


def _clipping(
    step: Callable[..., Any], tiling: Tiling, block: Block, bounds: Array, **operands: Array
) -> Any:
    return step(block, tiling=replace(tiling, bounds=bounds), **operands)


def clipped_pass(grid: Grid, reduction: Reduction, problem: Problem, raw: Moments | None) -> Pass:
    """Run a reduction of `numerics.moments`, on values clipped as the problem asks."""
    if raw is None or problem.max_value is None:
        return run_pass(grid, reduction)
    bounds, step = raw.bounds(problem.max_value), partial(_clipping, reduction.step, problem.tiling)
    operands = {**reduction.operands, "bounds": bounds}
    found = run_pass(grid, replace(reduction, step=step, operands=operands))
    shifted: Moments = found.result.moments
    columns = replace(shifted, mean=shifted.mean + clipped_zero(bounds))
    return replace(found, results=[replace(found.result, moments=columns)])
