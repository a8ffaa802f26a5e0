"""Block Krylov iteration from a random start: one pass for each product with the scatter."""

from functools import partial

import numpy as np

from dask_dimred.decomposition.solvers.problem import Problem, Proposal, Spectrum
from dask_dimred.decomposition.solvers.scaling import clipped_pass, column_moments
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import Pass
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction, pass_counts
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.fit.running import run
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.krylov import MAX_BLOCKS, BlockKrylov
from dask_dimred.numerics.moments import Moments, ProbedScatter, probe_scatter

_REMEDY = "ask for fewer components, or use smaller chunks"
_USUAL_PASSES = 6
# A narrower block would save little, since reading then costs more than the products.
_NARROWEST = 32
_SPARE_VECTORS = 14
# Sparse products with a block of vectors are this many times slower for each stored value.
_SPARSE_PRICE = 8
# Making and merging an entry of a block's result takes as long as this many operations.
_FLOPS_PER_MERGE = 2000


def _width(problem: Problem, k: int) -> int:
    spare = max(_SPARE_VECTORS, k // 4, problem.oversamples)
    return min(problem.matrix.n_features, max(_NARROWEST, k + spare))


def _first_width(problem: Problem) -> int:
    if problem.n_components is None:
        return _width(problem, problem.rank_bound(problem.matrix.n_rows))
    return _width(problem, problem.count or 1)


def _blocks(problem: Problem, width: int) -> Grid:
    size = 8 * problem.matrix.n_features * width
    # Besides the partial results: the probe, a product, and a tile of `width` rows.
    return oriented(problem.matrix, problem.budget, "rows", (PARTIALS_ALIVE + 3) * size, wish=size)


def _client_memory(problem: Problem, width: int) -> int:
    d = problem.matrix.n_features
    # The basis, its image, and the three arrays of their size in the closing SVD.
    return 5 * 8 * d * min(d, width * min(MAX_BLOCKS, problem.max_iter))


def propose(problem: Problem) -> Proposal:
    width = _first_width(problem)
    grid = _blocks(problem, width)
    raw = column_moments(problem, grid) if problem.scale else None
    cost = Cost((1, problem.max_iter), grid.memory, _client_memory(problem, width), remedy=_REMEDY)
    size = 8 * problem.matrix.n_features * width
    products = pass_counts(grid, Reduction("krylov", probe_scatter, partial_bytes=size))
    cost = cost.counting(products * problem.max_iter)
    solve = Stage("solve", _solve, problem, raw, cost=cost, after=grid.stages)
    n, d = problem.matrix.n_rows or 0, problem.matrix.n_features
    share = min(1.0, _SPARSE_PRICE * problem.density)
    merging = _FLOPS_PER_MERGE * (len(grid.heights) - 1)
    passes = max(_USUAL_PASSES, problem.min_iter) if problem.tol else problem.max_iter
    flops = passes * width * d * (4 * share * n + merging + 60.0 * _USUAL_PASSES * width)
    return Proposal(solve, flops, passes + (raw.cost.passes[0] if raw else 0))


def _multiply(
    problem: Problem, width: int, block: Array, divisor: Array, raw: Moments | None
) -> tuple[Array, Pass]:
    """Apply the scatter in one pass, which is budgeted anew because the block may have grown.

    Also give the block: that of a kept pass may differ from one proposed on another machine.
    """
    grid, probe = _blocks(problem, width), block / divisor[:, None]
    # Sparse products are float64 throughout, since their centring is a subtraction.
    probe = probe if problem.matrix.sparse else probe.astype(problem.precision)
    step = partial(probe_scatter, tiling=problem.tiling)
    reduction = Reduction("krylov", step, ProbedScatter.merge, 8 * probe.size, {"probe": probe})
    cost = Cost((1, 1), grid.memory, _client_memory(problem, width), remedy=_REMEDY)
    # A grown block may be the first to need a copy, which the grid then brings with it.
    stage = Stage(
        reduction.name,
        lambda own: (block, clipped_pass(own, reduction, problem, raw)),
        grid,
        cost=cost,
    )
    return run(stage, problem.budget, problem.matrix)


def _solve(problem: Problem, raw: Moments | None) -> Spectrum:
    d = problem.matrix.n_features
    divisor = problem.accept(raw) if raw else np.ones(d)
    krylov = BlockKrylov(d, problem.eps, np.random.default_rng(problem.seed))
    width = _first_width(problem)
    for iteration in range(1, problem.max_iter + 1):
        block, found = _multiply(problem, width, krylov.propose(width), divisor, raw)
        columns: Moments = found.result.moments
        problem.accept(columns)
        # Without centring, the matrix is the scatter plus the outer product of this.
        mean = (not problem.centre) * np.sqrt(columns.count) * columns.mean
        krylov.accept(block, found.result.image / divisor[:, None] + np.outer(mean, mean @ block))

        spreads = krylov.values - (mean @ krylov.basis @ krylov.coordinates) ** 2
        k = problem.kept(spreads, columns, divisor)
        unreached = np.full(len(spreads), np.inf)
        tol = problem.tol if iteration >= problem.min_iter else 0
        residuals, finished = (unreached, False) if k is None else krylov.judge(k, tol)
        if finished:
            break
        # Early Ritz values are too small and overstate the count, so the block at most doubles.
        width = min(2 * width, max(width, _width(problem, k or d)))

    values, vectors = krylov.estimate(len(residuals))
    spreads = (values - (vectors @ mean) ** 2).clip(0)
    k = problem.kept(spreads, columns, divisor)
    error = np.full(len(values[:k]), krylov.noise)
    kept = (values[:k], vectors[:k], spreads[:k], error)
    bounds = problem.bounds(raw or columns)
    return Spectrum(*kept, columns, divisor, found.left_out, bounds, residuals[:k], iteration)
