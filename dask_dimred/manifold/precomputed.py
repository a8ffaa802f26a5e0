"""A distance matrix as input. Only the landmarks' rows of it are read, and checked."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.stages import Cost, Counts, Stage, task_counts
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.source import describe
from dask_dimred.errors import InputError
from dask_dimred.graph.distance_table import DistanceTable
from dask_dimred.graph.embedding import keep_embedding
from dask_dimred.manifold.classical_scaling import Scaling, as_kernel
from dask_dimred.manifold.landmarks import LandmarkChoice, farthest
from dask_dimred.numerics.blocks import Array, ranges, result_dtype
from dask_dimred.numerics.manifold.scaling import Axes
from dask_dimred.storage.scratch import Files, MemoryFiles, places_of
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

# Against the largest distance. Distances by a matrix product in float32 are off by about this.
_ASYMMETRY, _DIAGONAL = 1e-5, 1e-3
# How far below 0, against the largest distance, a formula such as `1 - cosine` may round.
_ROUNDING = 1e-5


@dataclass(frozen=True)
class LandmarkRows:
    """The landmarks' distances: to all rows in a table, and to themselves and the trial rows."""

    numbers: Array
    distances: DistanceTable
    between: Array
    from_trial: Array


def check_dense(matrix: Matrix) -> None:
    if matrix.sparse:
        raise InputError(
            "A sparse matrix of distances lacks most of them, and MDS needs all. Make it dense, "
            "or give the features."
        )


def check_square(matrix: Matrix) -> None:
    check_dense(matrix)
    if matrix.n_rows not in (None, matrix.n_features):
        raise InputError(
            f"A precomputed distance matrix must be square, and X is {matrix.n_rows:,} x "
            f"{matrix.n_features:,}. If its columns are features, choose another metric."
        )


def _checked(values: Array, rows: Any, columns: Any) -> Array:
    values = np.ma.filled(values.astype(result_dtype(values.dtype)), np.nan)
    finite = np.isfinite(values)
    if (bad := ~finite | (values < -_ROUNDING * values.max(initial=0, where=finite))).any():
        i, j = np.argwhere(bad)[0]
        value, row = values[i, j], "" if rows is None else f"row {rows[i]}, "
        found = "NaN" if np.isnan(value) else "an infinity" if np.isinf(value) else f"{value:g}"
        raise InputError(
            f"The distance matrix has {found} at {row}column {columns[j]} (counting from 0). "
            "Distances must be finite and not negative; convert similarities first."
        )
    return values


def check_distances(between: Array, numbers: Array) -> None:
    largest, skew = between.max(), np.abs(between - between.T)
    if not largest:
        raise InputError(
            "All distances between the landmarks are 0, so their rows are equal and there is "
            "nothing to embed. Check the matrix."
        )
    i, j = np.unravel_index(skew.argmax(), skew.shape)
    if skew[i, j] > _ASYMMETRY * largest:
        raise InputError(
            f"The distance matrix is not symmetric: it has {between[i, j]:g} at row {numbers[i]}, "
            f"column {numbers[j]}, and {between[j, i]:g} across the diagonal. Fill both triangles, "
            "or average it with its transpose."
        )
    if between.diagonal().max() > _DIAGONAL * largest:
        at = between.diagonal().argmax()
        raise InputError(
            f"The distance of row {numbers[at]} from itself is {between[at, at]:g}, and must be 0. "
            "If the matrix holds similarities, convert them to distances."
        )


def _keep(
    files: Files, wanted: Array, block: Array, rows: Array, first: int, at: tuple[int, int, slice]
) -> tuple[dict[str, Layout], Array]:
    """Store the landmarks' `rows` of a block as columns, and give the `wanted` entries."""
    band, stripe, columns = at
    values = _checked(block[rows - first], rows, range(columns.start, columns.stop)).T
    own = wanted[slice(*np.searchsorted(wanted, [columns.start, columns.stop]))]
    return write_segment(files, stripe, {f"band{band}": values}), values[own - columns.start]


def _choose(array: Any, choice: LandmarkChoice) -> Array:
    pool = choice.pool(1)
    if choice.drawn:
        return pool

    def distances_from(at: int) -> Array:
        row = pool[at : at + 1]
        return _checked(np.asanyarray(array[row][:, pool]), row, pool)[0]

    return pool[farthest(pool.size, choice.count, distances_from)]


def _read(matrix: Matrix, choice: LandmarkChoice) -> LandmarkRows:
    array, lazy = matrix.as_array(), matrix.lazy
    files = matrix.working
    if lazy:
        check_cluster(places_of(files))
    numbers = _choose(array, choice)
    wanted = np.union1d(numbers, choice.trial)
    bands, stripes = map(ranges, array.chunks if lazy else zip(array.shape))
    work = [
        (TaskRef((array.name, i, j)) if lazy else array, own, band.start, (i, j, stripe))
        for i, band in enumerate(bands)
        if (own := numbers[slice(*np.searchsorted(numbers, [band.start, band.stop]))]).size
        for j, stripe in enumerate(stripes)
    ]
    below = [array.dask] if lazy else []
    results = for_each("read-distances", partial(_keep, files, wanted), work, *below).run(lazy=lazy)
    matrix.passes += 1
    layouts: dict[str, Layout] = {}
    entries = []
    for at in range(0, len(results), len(stripes)):
        segments, parts = zip(*results[at : at + len(stripes)], strict=True)
        layouts |= end_to_end(segments)
        entries.append(np.vstack(parts))
    known = np.hstack(entries).astype(np.float64)
    between, from_trial = (known[np.searchsorted(wanted, ids)] for ids in (numbers, choice.trial))
    check_distances(between.T, numbers)
    return LandmarkRows(
        numbers, DistanceTable(Table(files, layouts), list(layouts)), between, from_trial
    )


def read_landmark_rows(
    matrix: Matrix, budget: Budget, choice: LandmarkChoice
) -> Stage[LandmarkRows]:
    """Declare the stage that chooses the landmarks, and reads their rows."""
    check_square(matrix)
    table_bytes = choice.count * choice.n_rows * np.dtype(result_dtype(matrix.dtype)).itemsize
    cost = Cost((1, 1), client_memory=3 * table_bytes)
    if matrix.lazy:
        height, width = matrix.as_array().chunksize
        needed = width * (3 * height * matrix.dtype.itemsize + 24 * min(height, choice.count))
        cost = Cost((1, 1), needed + budget.tile, scratch=table_bytes)
    n_chunks = math.prod(_chunks_read(matrix, choice))
    counts = task_counts(n_chunks * matrix.lazy) + task_counts(n_chunks, writes=1)
    return Stage("read-distances", _read, matrix, choice, cost=cost.counting(counts))


def _chunks_read(matrix: Matrix, choice: LandmarkChoice) -> tuple[int, int]:
    """Count the most bands of chunks that hold a landmark's row, and the chunks in each."""
    bands, stripes = matrix.as_array().numblocks if matrix.lazy else (1, 1)
    return min(bands, choice.count), stripes


def counts_for_scaling(matrix: Matrix, budget: Budget, choice: LandmarkChoice) -> Counts:
    """Count the work of `scale_rows` and `embed_rows` on the landmarks' rows."""
    bands, stripes = _chunks_read(matrix, choice)
    shape = {"distances": Layout("float64", (choice.count,), np.array([0, choice.n_rows]))}
    n_batches = len(DistanceTable(Table(MemoryFiles(), shape), [*shape]).batches(budget))
    sweep = Counts(n_batches, bands * (n_batches + stripes - 1))
    summing = (sweep + task_counts(n_batches - 1)) * (not choice.all_rows)
    return summing + sweep + task_counts(n_batches, writes=1)


def embed_rows(scaling: Scaling, matrix: Matrix) -> Table:
    """Keep the scores of the training rows."""
    step = partial(_scores, scaling, result_dtype(matrix.dtype))
    tasks = for_each("place-rows", step, list(zip(scaling.batches)))
    return keep_embedding(tasks, matrix.kept, lazy=matrix.lazy)


def _scores(scaling: Scaling, dtype: Any, rows: slice) -> tuple[Array]:
    return (scaling.scores(rows).astype(dtype),)


def _place(axes: Axes, numbers: Array, block: Array) -> Array:
    return axes.place(as_kernel(_checked(block, None, numbers))).astype(result_dtype(block.dtype))


def transform(axes: Axes, numbers: Array, matrix: Matrix) -> Any:
    """Place rows from their distances to the training rows. Only the landmarks' are read."""
    check_dense(matrix)
    columns, step = matrix.as_array()[:, numbers], partial(_place, axes, numbers)
    if not matrix.lazy:
        return step(columns)
    columns = columns.rechunk(
        {1: -1} if matrix.n_rows is None else {0: "auto", 1: -1}, method="tasks"
    )
    meta, chunks = (
        np.empty((0, 0), result_dtype(matrix.dtype)),
        (columns.chunks[0], axes.offset.size),
    )
    scores = da.map_blocks(step, columns, chunks=chunks, meta=meta, token="place-rows")
    return describe(scores, matrix.source.of_results())
