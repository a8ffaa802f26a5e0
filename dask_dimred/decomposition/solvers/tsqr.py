"""One pass of QR factorisations merged in a tree, then the SVD of the triangle.

The data are never squared, so singular values are resolved down to 1e-15 of the largest, where
the other solvers stop at 1e-7.
"""

from functools import partial

import numpy as np
import scipy.linalg

from dask_dimred.decomposition.solvers.problem import Problem, Proposal, Spectrum
from dask_dimred.decomposition.solvers.scaling import clipped_pass, column_moments
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.passes import Pass
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.numerics.moments import Moments, ScatterFactor, column_squares, factor_scatter

_REMEDY = "use another solver or smaller chunks"
# Two factors, their stack, LAPACK's copy of the stack, and the result.
_FACTORS_ALIVE = 7


def propose(problem: Problem) -> Proposal:
    n, d = problem.matrix.n_rows, problem.matrix.n_features
    size = 8 * d * (d if n is None else min(d, 2 * n))
    grid = oriented(problem.matrix, problem.budget, "rows", _FACTORS_ALIVE * size, wish=size)
    step = partial(factor_scatter, tiling=problem.tiling)
    reduction = Reduction("tsqr", step, ScatterFactor.merge, 2 * size)
    cost = Cost(passes=(1, 1), task_memory=grid.memory, remedy=_REMEDY)
    raw = column_moments(problem, grid) if problem.max_value else None
    factored = Stage(reduction.name, clipped_pass, grid, reduction, problem, raw, cost=cost)
    cost = Cost(client_memory=8 * size, remedy=_REMEDY)
    last = Stage("solve", solve, problem, factored, raw, cost=cost)
    passes = 1 + (raw.cost.passes[0] if raw else 0)
    return Proposal(
        last, flops=4.0 * (n or 0) * d * d + 20.0 * d**3, passes=passes, summed=factored
    )


def solve(problem: Problem, found: Pass, raw: Moments | None) -> Spectrum:
    moments = found.result.moments
    divisor = problem.accept(raw or moments)
    centred = found.result.factor / divisor
    mean_row = np.sqrt(moments.count) * moments.mean
    factor = centred if problem.centre else np.vstack([centred, mean_row])
    _, singular, vectors = scipy.linalg.svd(factor, full_matrices=False, check_finite=False)
    values = singular**2
    spreads = values if problem.centre else column_squares(centred @ vectors.T)
    k = problem.kept(spreads, moments, divisor)
    drift = 8 * problem.eps * singular[0]
    error = drift * (2 * singular[:k] + drift)
    kept = (values[:k], vectors[:k], spreads[:k], error)
    bounds, sums = problem.bounds(raw or moments), problem.worth_keeping(found)
    return Spectrum(*kept, moments, divisor, found.left_out, bounds, sums=sums)
