"""One pass for the d x d scatter, then its eigenvectors. Clipping needs a pass before it."""

from functools import partial

import numpy as np

from dask_dimred.decomposition.solvers.problem import Problem, Proposal, Spectrum
from dask_dimred.decomposition.solvers.scaling import clipped_pass, column_moments
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.passes import Pass
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.numerics.moments import SPARSE_PRICE, Moments, Scatter, scatter
from dask_dimred.numerics.spectrum import EIGH_ERROR, leading_eigenpairs, product_error

_REMEDY = "use the randomized solver or smaller chunks"


def propose(problem: Problem) -> Proposal:
    n, d = problem.matrix.n_rows or 0, problem.matrix.n_features
    size = 8 * d * d
    grid = oriented(problem.matrix, problem.budget, "rows", (PARTIALS_ALIVE + 1) * size, wish=size)
    step = partial(scatter, tiling=problem.tiling)
    reduction = Reduction("covariance", step, Scatter.merge, size)
    cost = Cost(passes=(1, 1), task_memory=grid.memory, remedy=_REMEDY)
    raw = column_moments(problem, grid) if problem.max_value else None
    summed = Stage(reduction.name, clipped_pass, grid, reduction, problem, raw, cost=cost)
    cost = Cost(client_memory=4 * size, remedy=_REMEDY)
    last = Stage("solve", solve, problem, summed, raw, cost=cost)
    share = min(1.0, SPARSE_PRICE * problem.density**2)
    return Proposal(
        last, share * n * d * d + 4.0 * d**3, 1 + (raw.cost.passes[0] if raw else 0), summed
    )


def solve(problem: Problem, found: Pass, raw: Moments | None) -> Spectrum:
    moments, centred = found.result.moments, found.result.matrix
    divisor = problem.accept(raw or moments)
    matrix = centred / divisor
    matrix /= divisor[:, None]
    if not problem.centre:
        matrix += np.outer(moments.count * moments.mean, moments.mean)
    values, vectors = leading_eigenpairs(matrix, problem.count)
    spreads = values if problem.centre else np.einsum("ij,ij->i", vectors @ centred, vectors)
    k = problem.kept(spreads, moments, divisor)
    values, vectors, spreads = values[:k], vectors[:k], spreads[:k]
    error = product_error(vectors, moments.squares / divisor**2, problem.eps)
    error += EIGH_ERROR * values[0]
    if (sums := problem.worth_keeping(found)) and problem.sums and sums.rough is not None:
        error += product_error(vectors, sums.rough / divisor**2, float(np.finfo(np.float32).eps))
    bounds = problem.bounds(raw or moments)
    return Spectrum(
        values, vectors, spreads, error, moments, divisor, found.left_out, bounds, sums=sums
    )
