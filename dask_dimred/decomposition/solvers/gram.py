"""For few rows: a pass for the n x n Gram matrix, and one to turn its vectors into loadings."""

from dataclasses import replace
from functools import partial

import numpy as np

from dask_dimred.decomposition.solvers.problem import Problem, Proposal, Spectrum
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import Pass, count_rows, run_pass
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction, pass_counts
from dask_dimred.engine.compute.stages import Cost, Stage, check_client_memory
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import in_order
from dask_dimred.numerics.gram import Gram, gram, loadings
from dask_dimred.numerics.moments import in_column_order
from dask_dimred.numerics.spectrum import EIGH_ERROR, leading_eigenpairs
from dask_dimred.parameters import is_fraction

_REMEDY = "use the randomized solver, fewer components or smaller chunks"


def _client_memory(n: int, d: int, k: int) -> int:
    return 8 * (4 * n * n + 3 * k * d)


def _scaling(problem: Problem) -> dict[str, Array]:
    """Give the operand by which the tasks standardise their columns, if they are to."""
    weights = problem.matrix.weights
    weights = np.ones(problem.matrix.n_features, np.int8) if weights is None else weights
    return {"weights": weights} if problem.scale else {}


def propose(problem: Problem) -> Proposal:
    n, d = count_rows(problem.matrix), problem.matrix.n_features
    size = 8 * n * n + (32 if problem.max_value else 16) * d
    reserve = (PARTIALS_ALIVE + 1) * size
    grid = oriented(problem.matrix, problem.budget, "columns", reserve, wish=size)
    step = partial(gram, tiling=problem.tiling, max_value=problem.max_value)
    reduction = Reduction("gram", step, Gram.merge, size, _scaling(problem), "columns")
    k = 1 if is_fraction(problem.n_components) else problem.count or problem.rank_bound(n)
    cost = Cost(passes=(1, 1), task_memory=grid.memory, remedy=_REMEDY)
    summed = Stage(reduction.name, run_pass, grid, reduction, cost=cost)
    cost = replace(cost, client_memory=_client_memory(n, d, k))
    cost = cost.counting(pass_counts(grid, n_groups=len(grid.widths)))
    solve = Stage("solve", _solve, problem, grid, summed, cost=cost)
    return Proposal(solve, flops=float(n) * d * (n + 2 * k) + 4.0 * n**3, passes=2)


def _solve(problem: Problem, grid: Grid, found: Pass) -> Spectrum:
    products, moments = found.result, in_column_order(found.result.moments, grid.columns)
    raw = in_column_order(products.raw, grid.columns) if problem.max_value else moments
    divisor = problem.accept(raw)
    matrix = products.matrix.copy()
    if not problem.centre:
        matrix += products.along_mean[:, None]
        matrix += products.along_mean + moments.mean @ moments.mean
    values, left = leading_eigenpairs(matrix, problem.count)
    spreads = values if problem.centre else values * moments.count * left.var(axis=1)
    k = problem.kept(spreads, moments, divisor)
    values, left, spreads = values[:k], left[:k], spreads[:k]

    # With a variance threshold, the size of the result is known only now.
    memory = _client_memory(moments.count, divisor.size, len(values))
    check_client_memory("gram-loadings", memory, problem.budget, _REMEDY)
    step = partial(loadings, tiling=problem.tiling, max_value=problem.max_value)
    operands = _scaling(problem) | {"left": left.T}
    reduction = Reduction("gram-loadings", step, operands=operands, position="columns")
    vectors = np.hstack(run_pass(grid, reduction, grid.stripes).results, dtype=np.float64)
    vectors = in_order(vectors, grid.columns)
    if not problem.centre:
        vectors += np.outer(left.sum(axis=1), moments.mean)
    lengths = np.linalg.norm(vectors, axis=1)
    vectors /= np.where(lengths > 0, lengths, 1)[:, None]
    # The squared lengths measure the values a second time, and expose those that are only noise.
    error = max(8 * problem.eps, EIGH_ERROR) * values[0] + 2 * np.abs(values - lengths**2)
    bounds = problem.bounds(raw)
    return Spectrum(values, vectors, spreads, error, moments, divisor, found.left_out, bounds)
