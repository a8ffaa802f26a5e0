"""Nyström's method on rows of features: one pass for the axes, and one to place rows on them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.engine.compute.batches import Batches, map_batches, whole_rows
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid, usual_block_bytes
from dask_dimred.engine.compute.passes import compute_groups
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import warn
from dask_dimred.manifold.landmarks import FEWER, LandmarkChoice, Landmarks
from dask_dimred.neighbors.choice import USUAL_ENTRIES
from dask_dimred.numerics.blocks import Array, Block, Tiling, result_dtype, spans
from dask_dimred.numerics.manifold.scaling import MATRICES_ALIVE, Axes, Basis, summary
from dask_dimred.numerics.manifold.similarity import BYTES_PER_PAIR, Comparer, Similarity
from dask_dimred.numerics.moments import Moments, Scatter, moments
from dask_dimred.storage.scratch import MemoryFiles
from dask_dimred.storage.tables import Table, row_arrays

# Whitening magnifies rounding, so float32 serves only if no direction is weaker than this.
_WEAKEST_IN_FLOAT32 = 1e-5
# A smaller share of the variance may seem to be missed through rounding alone.
_LEAST_MISSED = 1e-6


@dataclass(frozen=True, eq=False)
class Projection:
    """A kernel, and a table of its `landmarks` and, once they are known, `weights` and `offset`."""

    similarity: Similarity
    table: Table
    count: int
    width: int

    @property
    def axes(self) -> Axes:
        return Axes(self.table.read("weights"), self.table.read("offset"), np.empty(0))

    def tiles(self, block: Block, numbers: range | None, tile_bytes: int) -> Iterator[Array]:
        """Yield the kernel values of a screened block, some rows at a time."""
        landmarks = self.table.read_rows("landmarks", self.width, 0, self.count)
        compare, metric = Comparer(self.similarity, landmarks), self.similarity.metric
        stays_sparse = metric.sparse and sp.issparse(block)
        row_bytes = max(BYTES_PER_PAIR * self.count // 2, 0 if stays_sparse else 8 * self.width)
        height = max(1, tile_bytes // row_bytes) * (2 if self.similarity.single else 1)
        for rows in spans(block.shape[0], height):
            yield compare(metric.prepare(block[rows], numbers and numbers[rows]))

    def for_tasks(self, matrix: Matrix) -> "Projection":
        return replace(self, table=for_workers(self.table)) if matrix.lazy else self

    def extended(self, arrays: dict[str, Array]) -> "Projection":
        """Give a projection with more arrays, in new files."""
        own = {name: self.table.read(name) for name in self.table.layouts}
        return replace(self, table=Table(MemoryFiles(), {}).extended(own | arrays))


@dataclass(frozen=True)
class LandmarkKernel:
    """The landmarks under a kernel, and the basis of what they span in its feature space."""

    landmarks: Landmarks
    similarity: Similarity
    basis: Basis

    @classmethod
    def of(cls, landmarks: Landmarks, similarity: Similarity, k: int | None) -> "LandmarkKernel":
        kernel = Comparer(similarity, landmarks.rows)(landmarks.rows)
        return cls(landmarks, similarity, Basis.of(kernel, k))

    def values(self, rows: Block) -> Array:
        return Comparer(self.similarity, self.landmarks.rows)(rows)


def _landmark_bytes(matrix: Matrix, count: int) -> int:
    """Give the size of the landmarks in a task: as stored, and ready for products."""
    entries = min(matrix.n_features, 2 * USUAL_ENTRIES) if matrix.sparse else matrix.n_features
    return 16 * count * entries


def _scatter_bytes(matrix: Matrix, count: int) -> int:
    return _landmark_bytes(matrix, count) + (PARTIALS_ALIVE + 2) * 8 * count**2


def _client_bytes(matrix: Matrix, count: int) -> int:
    return 2 * _landmark_bytes(matrix, count) + MATRICES_ALIVE * 8 * count**2


def fits(matrix: Matrix, budget: Budget, count: int) -> bool:
    """Tell whether so many landmarks leave a task half of its memory for the rows."""
    in_task = _landmark_bytes if count == matrix.n_rows else _scatter_bytes
    return (
        2 * in_task(matrix, count) <= budget.task and _client_bytes(matrix, count) <= budget.client
    )


class _Sums(NamedTuple):
    """The scatter of kernel values and, under a linear kernel, the moments of the features."""

    scatter: Scatter
    features: Moments | None

    def merge(self, other: "_Sums") -> "_Sums":
        features = self.features and other.features and self.features.merge(other.features)
        return _Sums(self.scatter.merge(other.scatter), features)


class PrincipalAxes(NamedTuple):
    """The axes and, where it is known for all rows, the share of the variance that is spanned."""

    projection: Projection
    axes: Axes
    captured: float | None


def _summarise(projection: Projection, tile_bytes: int, block: Block, rows: slice) -> _Sums:
    onto = projection.table.read("onto") if "onto" in projection.table else None
    tiles = projection.tiles(block, range(rows.start, rows.stop), tile_bytes)
    scatter = reduce(Scatter.merge, (summary(values, onto, tile_bytes) for values in tiles))
    if not projection.similarity.linear:
        return _Sums(scatter, None)
    return _Sums(scatter, moments(block, Tiling(np.float64, tile_bytes)))


def _report_missed(total: float, spanned: float, axes: Axes) -> float:
    """Warn if what no landmark spans could hold a component. Give the share that they do span."""
    missed = max(0.0, total - spanned)
    if missed > max(axes.eigenvalues[-1], _LEAST_MISSED * total):
        warn(
            f"The landmarks miss {100 * missed / total:.3g}% of the variance, more than the "
            "last component holds, so the components may be far from the exact ones. Use more "
            "landmarks, or PCA, which gives the exact ones without any."
        )
    return 1 - missed / total


def principal_axes(
    matrix: Matrix,
    budget: Budget,
    kernel: Stage[LandmarkKernel],
    choice: LandmarkChoice,
    k: int | None,
) -> Stage[PrincipalAxes]:
    """Declare the stage that finds k axes. It takes a pass, unless every row is a landmark."""
    reserve = (_landmark_bytes if choice.all_rows else _scatter_bytes)(matrix, choice.count)
    grid = None if choice.all_rows else oriented(matrix, budget, "rows", reserve)
    cost = Cost(
        passes=(1, 1) if grid else (0, 0),
        task_memory=grid.memory if grid else reserve + budget.temporaries,
        client_memory=_client_bytes(matrix, choice.count),
        remedy=FEWER,
    )
    return Stage("kernel-scatter", _find_axes, kernel, grid, k, cost=cost)


def _find_axes(kernel: LandmarkKernel, grid: Grid | None, k: int | None) -> PrincipalAxes:
    basis, rows, similarity = kernel.basis, kernel.landmarks.rows, kernel.similarity
    table = Table(MemoryFiles(), {}).extended(row_arrays("landmarks", rows))
    projection, of_all = Projection(similarity, table, *rows.shape), None
    if grid and basis.rank:
        if basis.weakest > _WEAKEST_IN_FLOAT32 and Comparer(similarity, rows).suits_float32:
            single = result_dtype(grid.matrix.dtype) is np.float32
            projection = replace(projection, similarity=replace(similarity, single=single))
        onto = {} if basis.projection is None else {"onto": basis.projection}
        shipped = projection.extended(onto).for_tasks(grid.matrix)
        step = partial(_summarise, shipped, grid.budget.tile)
        sums = Reduction(
            "kernel-scatter", step, _Sums.merge, 8 * len(basis.kernel) ** 2, position="rows"
        )
        (of_all,) = compute_groups(grid, sums, [grid.regions], similarity.metric.left_out)
    axes, captured = basis.axes(k, of_all and of_all.scatter), None
    if of_all and of_all.features:
        total = float(of_all.features.squares.sum())
        captured = _report_missed(total, basis.spanned(of_all.scatter), axes)
    fitted = projection.extended({"weights": axes.weights, "offset": axes.offset})
    return PrincipalAxes(fitted, axes, captured)


def _place(
    projection: Projection, dtype: Any, tile_bytes: int, block: Block, numbers: range | None
) -> tuple[Array]:
    axes = projection.axes
    tiles = projection.tiles(block, numbers, tile_bytes)
    none = np.empty((0, axes.offset.size), dtype)
    return (np.concatenate([none, *(axes.place(values).astype(dtype) for values in tiles)]),)


def _batching(matrix: Matrix, budget: Budget, count: int, k: int) -> dict[str, Any]:
    height = max(1, 2 * budget.tile // (8 * k))
    if not matrix.sparse:
        usual = usual_block_bytes(4.0 * (matrix.n_rows or 0) * matrix.n_features)
        height = min(
            height, max(1, int(max(settings.block_size(), usual)) // (4 * matrix.n_features))
        )
    if matrix.n_rows is not None:
        height = min(height, max(1024, -(-matrix.n_rows // budget.threads)))
    return {"height": height, "reserve": _landmark_bytes(matrix, count) + 16 * k * (count + height)}


def grid_for_placing(matrix: Matrix, budget: Budget, count: int, k: int) -> Grid:
    return whole_rows(matrix, budget, **_batching(matrix, budget, count, k))


def place(projection: Projection, matrix: Matrix) -> Batches:
    """Give the tasks that place each row of `matrix`."""
    budget = current_budget(lazy=matrix.lazy, threaded=True)
    k, dtype = projection.axes.offset.size, result_dtype(matrix.dtype)
    return map_batches(
        matrix,
        budget,
        "place-rows",
        partial(_place, projection.for_tasks(matrix), dtype, budget.tile),
        projection.similarity.metric.left_out,
        **_batching(matrix, budget, projection.count, k),
    )


def transform(projection: Projection, matrix: Matrix) -> Any:
    empty = np.empty((0, projection.axes.offset.size), result_dtype(matrix.dtype))
    return place(projection, matrix).arrays([empty])[0]
