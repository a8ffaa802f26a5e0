"""From kernel PCA's scores back to rows, by kernel ridge regression.

The regression uses the model's own kernel between scores, and the scores of its landmarks.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.shared_tables import table_of
from dask_dimred.engine.compute.batches import map_batches
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import compute_groups
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction, pass_counts
from dask_dimred.engine.compute.sampling import Sample, take_rows
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.manifold import nystrom
from dask_dimred.manifold.landmarks import FEWER, LandmarkChoice
from dask_dimred.manifold.nystrom import LandmarkKernel, PrincipalAxes, Projection
from dask_dimred.numerics.blocks import Array, Block, Tiling, dense, result_dtype, spans
from dask_dimred.numerics.manifold import ridge
from dask_dimred.numerics.manifold.ridge import Ridge, RidgeSums
from dask_dimred.numerics.manifold.scaling import MATRICES_ALIVE
from dask_dimred.numerics.manifold.similarity import Similarity, true_values
from dask_dimred.numerics.moments import moments
from dask_dimred.storage.tables import Table

_STAGE = "learn-inverse"


class Inverse(NamedTuple):
    """The landmarks' scores, and the regression of the rows on kernel values against those."""

    scores: Array
    ridge: Ridge


def _task_bytes(matrix: Matrix, count: int) -> int:
    sums = (PARTIALS_ALIVE + 1) * 8 * count * (count + matrix.n_features)
    return nystrom.landmark_bytes(matrix, count) + 16 * count**2 + sums


def _client_bytes(matrix: Matrix, count: int) -> int:
    solving = 8 * count * ((MATRICES_ALIVE + 2) * count + 5 * matrix.n_features)
    return 2 * nystrom.landmark_bytes(matrix, count) + solving


def fits(matrix: Matrix, budget: Budget, count: int) -> bool:
    """Tell whether both kernel PCA and its inverse have room for so many landmarks."""
    in_task = 0 if count == matrix.n_rows else _task_bytes(matrix, count)
    own = 2 * in_task <= budget.task and _client_bytes(matrix, count) <= budget.client
    return own and nystrom.fits(matrix, budget, count)


def learn_inverse(
    matrix: Matrix,
    budget: Budget,
    kernel: Stage[LandmarkKernel],
    axes: Stage[PrincipalAxes],
    choice: LandmarkChoice,
    alpha: float,
) -> Stage[Inverse]:
    """Declare the regression, which takes a pass."""
    in_client = _client_bytes(matrix, choice.count)
    if choice.all_rows:
        # The landmarks are kept as prepared, which under the cosine kernel loses their lengths.
        rows = take_rows(oriented(matrix, budget, "rows"), np.arange(choice.count))
        cost = Cost(client_memory=in_client, remedy=FEWER)
        return Stage(_STAGE, _of_all_rows, kernel, axes, rows, alpha, cost=cost)
    grid = oriented(matrix, budget, "rows", _task_bytes(matrix, choice.count))
    cost = Cost((1, 1), grid.memory, in_client, remedy=FEWER)
    cost = cost.counting(pass_counts(grid, _summing(matrix, choice.count, _sum_block)))
    return Stage(_STAGE, _on_landmarks, kernel, axes, grid, alpha, cost=cost)


def _between(kernel: LandmarkKernel, found: PrincipalAxes) -> tuple[Array, Array]:
    """Give the landmarks' scores, and the kernel between those."""
    scores = found.axes.place(kernel.basis.kernel)
    return scores, true_values(kernel.similarity, scores, scores)


def _of_all_rows(
    kernel: LandmarkKernel, found: PrincipalAxes, sample: Sample, alpha: float
) -> Inverse:
    scores, between = _between(kernel, found)
    return Inverse(scores, ridge.exact(between, dense(sample.rows).astype(np.float64), alpha))


def _on_landmarks(
    kernel: LandmarkKernel, found: PrincipalAxes, grid: Grid, alpha: float
) -> Inverse:
    scores, between = _between(kernel, found)
    whitening, left_out = ridge.whitening_of(between), kernel.landmarks.metric.left_out
    projection = found.projection.extended({"scores": scores, "whitening": whitening})
    step = partial(_sum_block, projection.for_tasks(grid.matrix), grid.budget.tile)
    reduction = _summing(grid.matrix, projection.count, step)
    (sums,) = compute_groups(grid, reduction, [grid.regions], left_out)
    return Inverse(scores, ridge.from_sums(sums, whitening, alpha))


def _summing(matrix: Matrix, count: int, step: Any) -> Reduction:
    nbytes, effort = 8 * count * (count + matrix.n_features), 2 * nystrom.effort(matrix, count)
    return Reduction(_STAGE, step, RidgeSums.merge, nbytes, position="rows", effort=effort)


def _tiles(n_rows: int, count: int, width: int, tile_bytes: int) -> Iterator[slice]:
    return spans(n_rows, Tiling(np.float64, tile_bytes // 2).rows(max(count, width)))


def _sum_block(projection: Projection, tile_bytes: int, block: Block, rows: slice) -> RidgeSums:
    landmarks, whitening = projection.table.read_all(["scores", "whitening"])
    axes, (count, rank), start = projection.axes, whitening.shape, 0
    gram, products = np.zeros((rank, rank)), np.zeros((block.shape[1], rank))
    width = 0 if sp.issparse(block) else block.shape[1]
    for values in projection.tiles(block, range(rows.start, rows.stop), tile_bytes):
        for own in _tiles(len(values), count, width, tile_bytes):
            scores = axes.place(values[own])
            coordinates = true_values(projection.similarity, scores, landmarks) @ whitening
            gram += coordinates.T @ coordinates
            products += block[start + own.start : start + own.stop].T @ coordinates
        start += len(values)
    return RidgeSums(gram, products.T, moments(block, Tiling(np.float64, tile_bytes)))


def _restore(
    similarity: Similarity, table: Table, tile_bytes: int, scores: Block, _: Any
) -> tuple[Array]:
    landmarks, coefficients = table.read_all(["scores", "coefficients"])
    count, width = coefficients.shape
    rows = np.empty((scores.shape[0], width), result_dtype(scores.dtype))
    for own in _tiles(len(rows), count, width, tile_bytes):
        rows[own] = true_values(similarity, dense(scores[own]), landmarks) @ coefficients
    return (rows,)


def transform(similarity: Similarity, landmarks: Array, coefficients: Array, scores: Matrix) -> Any:
    """Give the rows for some scores, from the `landmarks`' scores and the regression."""
    budget, (count, width) = current_budget(lazy=scores.lazy, threaded=True), coefficients.shape
    table = table_of({"scores": landmarks, "coefficients": coefficients}, lazy=scores.lazy)
    batches = map_batches(
        scores,
        budget,
        "kpca-inverse",
        partial(_restore, similarity, table, budget.tile),
        np.empty(0, np.int64),
        **nystrom.batching(scores, budget, count, width),
    )
    return batches.arrays([np.empty((0, width), result_dtype(scores.dtype))])[0]
