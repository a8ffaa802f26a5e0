"""Nyström's method on rows of features: one pass for the axes, and one to place rows on them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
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
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction, pass_counts
from dask_dimred.engine.compute.stages import Cost, Counts, Stage, task_counts
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import warn
from dask_dimred.manifold.landmarks import FEWER, LandmarkChoice, Landmarks
from dask_dimred.neighbors.choice import USUAL_ENTRIES
from dask_dimred.numerics.blocks import Array, Block, Tiling, result_dtype, spans
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.manifold.scaling import MATRICES_ALIVE, Axes, Basis, summary
from dask_dimred.numerics.manifold.similarity import (
    Comparer,
    Similarity,
    check_finite,
    linear_map,
    suits_float32,
)
from dask_dimred.numerics.moments import Moments, Scatter, moments, scatter_of_pieces
from dask_dimred.storage.scratch import MemoryFiles
from dask_dimred.storage.tables import Table, row_arrays

# Whitening magnifies rounding, so float32 serves only if no direction is weaker than this.
_WEAKEST_IN_FLOAT32 = 1e-5
# A smaller share of the variance may seem to be missed through rounding alone.
_LEAST_MISSED = 1e-6
# Rows are placed by so many tasks or more, unless each would have fewer operations or rows.
_TASKS_WANTED, _LEAST_OPERATIONS, _LEAST_ROWS = 128, 2 * 10**9, 1024
# A kernel's function of one product, and reading one value, take about so many operations' time.
_OPERATIONS_PER_VALUE, _OPERATIONS_PER_READ = 200, 400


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

    @property
    def landmarks(self) -> Block:
        return self.table.read_rows("landmarks", self.width, 0, self.count)

    def extent(self) -> Extent | None:
        return Extent.of_sample(self.landmarks, self.similarity.metric.prepare)

    @property
    def is_matrix(self) -> bool:
        """Whether it is a linear map of dense rows, which needs no kernel values."""
        return self.similarity.linear and not self.similarity.metric.sparse

    def pieces(self, block: Block, numbers: range | None, tile_bytes: int) -> Iterator[Block]:
        """Yield the prepared rows of a screened block, a tile at a time."""
        metric = self.similarity.metric
        width = 0 if metric.sparse and sp.issparse(block) else block.shape[1]
        for rows in spans(block.shape[0], self.similarity.tile_rows(self.count, width, tile_bytes)):
            yield metric.prepare(block[rows], numbers and numbers[rows])

    def tiles(self, block: Block, numbers: range | None, tile_bytes: int) -> Iterator[Array]:
        """Yield what `axes` places: kernel values or, if `folded`, the rows less their origin.

        Each tile may overwrite the last.
        """
        pieces = self.pieces(block, numbers, tile_bytes)
        if "origin" in self.table:
            return _less(self.table.read("origin"), pieces)
        return Comparer(self.similarity, self.landmarks).in_turn(pieces)

    def folded(self) -> "Projection":
        """Give the same map with the landmarks multiplied into the weights, if it `is_matrix`."""
        if not self.is_matrix:
            return self
        axes = self.axes
        origin, weights = linear_map(self.similarity, self.landmarks, axes.weights)
        table = _in_memory({"origin": origin, "weights": weights, "offset": axes.offset})
        return replace(self, table=table, count=axes.offset.size)

    def for_tasks(self, matrix: Matrix) -> "Projection":
        return replace(self, table=for_workers(self.table)) if matrix.lazy else self

    def extended(self, arrays: dict[str, Array]) -> "Projection":
        """Give a projection with more arrays, in new files."""
        own = {name: self.table.read(name) for name in self.table.layouts}
        return replace(self, table=_in_memory(own | arrays))


def _in_memory(arrays: dict[str, Array]) -> Table:
    return Table(MemoryFiles(), {}).extended(arrays)


def _less(origin: Array, pieces: Iterator[Array]) -> Iterator[Array]:
    shifted = None
    for rows in pieces:
        shifted = np.subtract(rows, origin, out=None if shifted is None else shifted[: len(rows)])
        yield shifted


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


def _entries(matrix: Matrix) -> int:
    return min(matrix.n_features, 2 * USUAL_ENTRIES) if matrix.sparse else matrix.n_features


def landmark_bytes(matrix: Matrix, count: int) -> int:
    """Give the size of the landmarks in a task: as stored, and ready for products."""
    return 16 * count * _entries(matrix)


def _scatter_bytes(matrix: Matrix, count: int) -> int:
    return landmark_bytes(matrix, count) + (PARTIALS_ALIVE + 2) * 8 * count**2


def _client_bytes(matrix: Matrix, count: int) -> int:
    return 2 * landmark_bytes(matrix, count) + MATRICES_ALIVE * 8 * count**2


def fits(matrix: Matrix, budget: Budget, count: int) -> bool:
    """Tell whether so many landmarks leave a task half of its memory for the rows."""
    in_task = landmark_bytes if count == matrix.n_rows else _scatter_bytes
    return (
        2 * in_task(matrix, count) <= budget.task and _client_bytes(matrix, count) <= budget.client
    )


class _Sums(NamedTuple):
    """A scatter and, under a linear kernel, the moments of the features."""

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


def _sum_values(projection: Projection, tile_bytes: int, block: Block, rows: slice) -> _Sums:
    similarity = projection.similarity
    onto = projection.table.read("onto") if "onto" in projection.table else None
    tiles = projection.tiles(block, range(rows.start, rows.stop), tile_bytes)
    scatter = summary(tiles, projection.count, onto, similarity.dtype)
    features = moments(block, Tiling(np.float64, tile_bytes)) if similarity.linear else None
    return _Sums(scatter, features)


def _sum_features(projection: Projection, tile_bytes: int, block: Block, rows: slice) -> _Sums:
    pieces = projection.pieces(block, range(rows.start, rows.stop), tile_bytes)
    scatter = scatter_of_pieces(pieces, projection.width, np.float64)
    return _Sums(scatter, scatter.moments)


def _operations_per_row(matrix: Matrix, count: int, n_outputs: int) -> int:
    """Count those of a row's kernel values, and of their product with some columns."""
    return count * (2 * (_entries(matrix) + n_outputs) + _OPERATIONS_PER_VALUE)


def effort(matrix: Matrix, count: int) -> float:
    """Give the time of the scatter of `count` kernel values for each row, against its reading."""
    read = _OPERATIONS_PER_READ * _entries(matrix)
    return 1 + _operations_per_row(matrix, count, count // 2) / read


def _summing(matrix: Matrix, count: int, step: Callable[..., _Sums]) -> Reduction:
    """Describe the pass whose `step` gives the scatter of `count` values for each row."""
    nbytes, times = 8 * count**2, effort(matrix, count)
    return Reduction("kernel-scatter", step, _Sums.merge, nbytes, position="rows", effort=times)


def _summed(grid: Grid, step: Callable[..., _Sums], projection: Projection) -> _Sums:
    step = partial(step, projection.for_tasks(grid.matrix), grid.budget.tile)
    reduction = _summing(grid.matrix, projection.count, step)
    left_out = projection.similarity.metric.left_out
    found: list[_Sums] = compute_groups(grid, reduction, [grid.regions], left_out)
    return found[0]


def _by_values(grid: Grid, projection: Projection, basis: Basis) -> _Sums:
    """Find the scatter along the directions from that of the kernel values."""
    onto = {} if basis.projection is None else {"onto": basis.projection}
    sums = _summed(grid, _sum_values, projection.extended(onto))
    return sums._replace(scatter=basis.along_directions(sums.scatter))


def _by_features(grid: Grid, projection: Projection, basis: Basis) -> _Sums:
    """Find it from the scatter of the features, of which a linear kernel's values are a map."""
    bare = replace(projection, table=_in_memory({}))
    scatter, features = _summed(grid, _sum_features, bare)
    check_finite(scatter.matrix)
    origin, directions = linear_map(projection.similarity, projection.landmarks, basis.whitening)
    shifted = replace(scatter.moments, mean=scatter.moments.mean - origin)
    return _Sums(Scatter(shifted, scatter.matrix).through(directions), features)


def _report_missed(total: float, spanned: float, axes: Axes) -> float:
    """Warn if what no landmark spans could hold a component. Give the share that they do span."""
    missed = max(0.0, total - spanned)
    if missed > max(axes.eigenvalues[-1], _LEAST_MISSED * total):
        warn(
            f"The landmarks miss {100 * missed / total:.3g}% of the variance, more than the last "
            "component holds, so the components may be far from the exact ones. Raise n_landmarks, "
            "or use PCA, which gives the exact ones without any."
        )
    return 1 - missed / total


def principal_axes(
    matrix: Matrix,
    budget: Budget,
    kernel: Stage[LandmarkKernel],
    choice: LandmarkChoice,
    k: int | Stage[int] | None,
) -> Stage[PrincipalAxes]:
    """Declare the stage that finds k axes. It takes a pass, unless every row is a landmark."""
    reserve = (landmark_bytes if choice.all_rows else _scatter_bytes)(matrix, choice.count)
    grid = None if choice.all_rows else oriented(matrix, budget, "rows", reserve)
    cost = Cost(
        passes=(1, 1) if grid else (0, 0),
        task_memory=grid.memory if grid else reserve + budget.temporaries,
        client_memory=_client_bytes(matrix, choice.count),
        remedy=FEWER,
    )
    if grid:
        cost = cost.counting(pass_counts(grid, _summing(matrix, choice.count, _sum_values)))
    return Stage("kernel-scatter", _find_axes, kernel, grid, k, cost=cost)


def _find_axes(kernel: LandmarkKernel, grid: Grid | None, k: int | None) -> PrincipalAxes:
    basis, rows, similarity = kernel.basis, kernel.landmarks.rows, kernel.similarity
    table = _in_memory(row_arrays("landmarks", rows))
    projection, of_all = Projection(similarity, table, *rows.shape), None
    if grid and basis.rank:
        if basis.weakest > _WEAKEST_IN_FLOAT32 and suits_float32(similarity, rows):
            single = result_dtype(grid.matrix.dtype) is np.float32
            projection = replace(projection, similarity=replace(similarity, single=single))
        narrow = projection.is_matrix and projection.width <= projection.count
        of_all = (_by_features if narrow else _by_values)(grid, projection, basis)
    axes, captured = basis.axes(k, of_all and of_all.scatter), None
    if of_all and of_all.features:
        total, spanned = of_all.features.squares.sum(), of_all.scatter.moments.squares.sum()
        captured = _report_missed(float(total), float(spanned), axes)
    fitted = projection.extended({"weights": axes.weights, "offset": axes.offset})
    return PrincipalAxes(fitted, axes, captured)


def _place(
    projection: Projection, dtype: Any, tile_bytes: int, block: Block, numbers: range | None
) -> tuple[Array]:
    axes = projection.axes
    tiles = projection.tiles(block, numbers, tile_bytes)
    none = np.empty((0, axes.offset.size), dtype)
    return (np.concatenate([none, *(axes.place(values).astype(dtype) for values in tiles)]),)


def batching(matrix: Matrix, budget: Budget, count: int, k: int) -> dict[str, Any]:
    """Size the batches that turn `count` kernel values for each row into k results."""
    height = max(1, 2 * budget.tile // (8 * k))
    if not matrix.sparse:
        usual = usual_block_bytes(4.0 * (matrix.n_rows or 0) * matrix.n_features)
        height = min(
            height, max(1, int(max(settings.block_size(), usual)) // (4 * matrix.n_features))
        )
    if matrix.n_rows is not None:
        least = max(_LEAST_ROWS, _LEAST_OPERATIONS // _operations_per_row(matrix, count, k))
        height = min(height, max(least, math.ceil(matrix.n_rows / _TASKS_WANTED)))
    return {"height": height, "reserve": landmark_bytes(matrix, count) + 16 * k * (count + height)}


def grid_for_placing(matrix: Matrix, budget: Budget, count: int, k: int) -> Grid:
    return whole_rows(matrix, budget, **batching(matrix, budget, count, k))


def counts_for_placing(grid: Grid, count: int, k: int) -> Counts:
    """Count the tasks that read the blocks, and those that place and keep their batches."""
    height = batching(grid.matrix, grid.budget, count, k)["height"]
    n_batches = sum(math.ceil(rows / height) for rows in grid.heights)
    return Counts(grid.n_blocks + n_batches, grid.requests) + task_counts(n_batches, writes=1)


def place(projection: Projection, matrix: Matrix) -> Batches:
    """Give the tasks that place each row of `matrix`."""
    budget = current_budget(lazy=matrix.lazy, threaded=True)
    k, dtype = projection.axes.offset.size, result_dtype(matrix.dtype)
    return map_batches(
        matrix,
        budget,
        "place-rows",
        partial(_place, projection.folded().for_tasks(matrix), dtype, budget.tile),
        projection.similarity.metric.left_out,
        **batching(matrix, budget, projection.count, k),
    )


def transform(projection: Projection, matrix: Matrix) -> Any:
    empty = np.empty((0, projection.axes.offset.size), result_dtype(matrix.dtype))
    return place(projection, matrix).arrays([empty])[0]
