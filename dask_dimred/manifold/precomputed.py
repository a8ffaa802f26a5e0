"""A matrix of distances or of kernel values as input. Only some rows are read, and checked."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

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
from dask_dimred.manifold.classical_scaling import Scaling, as_kernel, client_bytes, task_bytes
from dask_dimred.manifold.landmarks import FEWER, LandmarkChoice, farthest
from dask_dimred.numerics.blocks import Array, ranges, result_dtype
from dask_dimred.numerics.manifold.scaling import Axes, double_centred
from dask_dimred.storage.scratch import Files, MemoryFiles, places_of
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

# Against the largest distance. Distances by a matrix product in float32 are off by about this.
_ASYMMETRY, _DIAGONAL = 1e-5, 1e-3
# How far below 0, against the largest distance, a formula such as `1 - cosine` may round.
_ROUNDING = 1e-5


class Kind(NamedTuple):
    """What a matrix holds, in the words of messages. A `parameter` of "precomputed" says so."""

    matrix: str
    values: str
    parameter: str
    of_kernel: bool


DISTANCES = Kind("distance matrix", "distances", "metric", of_kernel=False)
KERNEL = Kind("kernel matrix", "kernel values", "kernel", of_kernel=True)


@dataclass(frozen=True)
class LandmarkRows:
    """The landmarks' values: to all rows in a table, and to themselves and the trial rows."""

    numbers: Array
    distances: DistanceTable
    between: Array
    from_trial: Array


def check_dense(matrix: Matrix, kind: Kind) -> None:
    if matrix.sparse:
        raise InputError(
            f"A sparse matrix of {kind.values} lacks most of them, and this method needs all. Make "
            "it dense, or give the features."
        )


def check_square(matrix: Matrix, kind: Kind) -> None:
    check_dense(matrix, kind)
    if matrix.n_rows not in (None, matrix.n_features):
        raise InputError(
            f"A precomputed {kind.matrix} must be square, and X is {matrix.n_rows:,} x "
            f"{matrix.n_features:,}. If its columns are features, choose another {kind.parameter}."
        )


def _checked(values: Array, rows: Any, columns: Any, kind: Kind) -> Array:
    values = np.ma.filled(values.astype(result_dtype(values.dtype)), np.nan)
    bad, rule = ~np.isfinite(values), "Kernel values must be finite."
    if not kind.of_kernel:
        bad |= values < -_ROUNDING * values.max(initial=0, where=~bad)
        rule = "Distances must be finite and not negative; convert similarities first."
    if bad.any():
        i, j = np.argwhere(bad)[0]
        value, row = values[i, j], "" if rows is None else f"row {rows[i]}, "
        found = "NaN" if np.isnan(value) else "an infinity" if np.isinf(value) else f"{value:g}"
        raise InputError(
            f"The {kind.matrix} has {found} at {row}column {columns[j]} (counting from 0). {rule}"
        )
    return values


def _check_symmetric(between: Array, skew: Array, numbers: Array, kind: Kind) -> None:
    """Refuse a matrix whose `skew` is more than rounding, and name its most unequal pair."""
    if np.abs(skew).max() > _ASYMMETRY * np.abs(between).max():
        i, j = np.unravel_index(np.abs(between - between.T).argmax(), between.shape)
        raise InputError(
            f"The {kind.matrix} is not symmetric: it has {between[i, j]:g} at row {numbers[i]}, "
            f"column {numbers[j]}, and {between[j, i]:g} across the diagonal. Fill both triangles, "
            "or average it with its transpose."
        )


def _check_kernel(between: Array, numbers: Array) -> None:
    if not np.ptp(between):
        raise InputError(
            "All kernel values between the landmarks are equal, so there is nothing to embed. "
            "Check the matrix."
        )
    # A constant for each row and for each column does not count, since centring takes it off.
    _check_symmetric(between, double_centred(between - between.T), numbers, KERNEL)


def check_distances(between: Array, numbers: Array) -> None:
    largest = between.max()
    if not largest:
        raise InputError(
            "All distances between the landmarks are 0, so their rows are equal and there is "
            "nothing to embed. Check the matrix."
        )
    _check_symmetric(between, between - between.T, numbers, DISTANCES)
    if between.diagonal().max() > _DIAGONAL * largest:
        at = between.diagonal().argmax()
        raise InputError(
            f"The distance of row {numbers[at]} from itself is {between[at, at]:g}, and must be 0. "
            "If the matrix holds similarities, convert them to distances."
        )


def _keep(
    files: Files | None,
    wanted: Array,
    kind: Kind,
    block: Array,
    rows: Array,
    first: int,
    at: tuple[int, int, slice],
) -> tuple[dict[str, Layout], Array]:
    """Store some `rows` of a block as columns, if there are `files`. Give the `wanted` entries."""
    band, stripe, columns = at
    values = _checked(block[rows - first], rows, range(columns.start, columns.stop), kind).T
    own = wanted[slice(*np.searchsorted(wanted, [columns.start, columns.stop]))]
    layouts = {} if files is None else write_segment(files, stripe, {f"band{band}": values})
    return layouts, values[own - columns.start]


def _choose(array: Any, choice: LandmarkChoice) -> Array:
    pool = choice.pool(1)
    if choice.drawn:
        return pool

    def distances_from(at: int) -> Array:
        row = pool[at : at + 1]
        return _checked(np.asanyarray(array[row][:, pool]), row, pool, DISTANCES)[0]

    return pool[farthest(pool.size, choice.count, distances_from)]


def _read_rows(
    matrix: Matrix, numbers: Array, wanted: Array, files: Files | None, kind: Kind
) -> tuple[dict[str, Layout], Array]:
    """Read some rows as columns. Give their layouts in `files`, and the `wanted` entries."""
    array, lazy = matrix.as_array(), matrix.lazy
    bands, stripes = map(ranges, array.chunks if lazy else zip(array.shape))
    work = [
        (TaskRef((array.name, i, j)) if lazy else array, own, band.start, (i, j, stripe))
        for i, band in enumerate(bands)
        if (own := numbers[slice(*np.searchsorted(numbers, [band.start, band.stop]))]).size
        for j, stripe in enumerate(stripes)
    ]
    below = [array.dask] if lazy else []
    step = partial(_keep, files, wanted, kind)
    results = for_each(_stage_name(kind), step, work, *below).run(lazy=lazy)
    matrix.passes += 1
    layouts: dict[str, Layout] = {}
    entries = []
    for at in range(0, len(results), len(stripes)):
        segments, parts = zip(*results[at : at + len(stripes)], strict=True)
        layouts |= end_to_end(segments)
        entries.append(np.vstack(parts))
    return layouts, np.hstack(entries).astype(np.float64)


def _read(matrix: Matrix, choice: LandmarkChoice, kind: Kind) -> LandmarkRows:
    files = matrix.working
    if matrix.lazy:
        check_cluster(places_of(files))
    numbers = _choose(matrix.as_array(), choice)
    wanted = np.union1d(numbers, choice.trial)
    layouts, known = _read_rows(matrix, numbers, wanted, files, kind)
    between, from_trial = (known[np.searchsorted(wanted, ids)] for ids in (numbers, choice.trial))
    (_check_kernel if kind.of_kernel else check_distances)(between.T, numbers)
    table = DistanceTable(Table(files, layouts), list(layouts), kind.of_kernel)
    return LandmarkRows(numbers, table, between, from_trial)


def _read_between(matrix: Matrix, numbers: Array) -> Array:
    return _read_rows(matrix, numbers, numbers, None, KERNEL)[1]


def _stage_name(kind: Kind) -> str:
    return "read-kernel" if kind.of_kernel else "read-distances"


def _cost_of_reading(matrix: Matrix, budget: Budget, count: int, *, kept: bool) -> Cost:
    table_bytes = count * matrix.n_features * np.dtype(result_dtype(matrix.dtype)).itemsize
    cost = Cost((1, 1), client_memory=3 * table_bytes)
    if matrix.lazy:
        height, width = matrix.as_array().chunksize
        needed = width * (3 * height * matrix.dtype.itemsize + 24 * min(height, count))
        cost = Cost((1, 1), needed + budget.tile, scratch=table_bytes * kept)
    n_chunks = math.prod(_chunks_read(matrix, count))
    return cost.counting(task_counts(n_chunks * matrix.lazy) + task_counts(n_chunks, writes=kept))


def read_landmark_rows(
    matrix: Matrix, budget: Budget, choice: LandmarkChoice, kind: Kind
) -> Stage[LandmarkRows]:
    """Declare the stage that chooses the landmarks, and reads their rows."""
    check_square(matrix, kind)
    cost = _cost_of_reading(matrix, budget, choice.count, kept=True)
    return Stage(_stage_name(kind), _read, matrix, choice, kind, cost=cost)


def read_trial_kernel(matrix: Matrix, budget: Budget, choice: LandmarkChoice) -> Stage[Array]:
    """Declare the stage that reads the kernel between the trial rows, which has their variance."""
    cost = _cost_of_reading(matrix, budget, choice.trial.size, kept=False)
    return Stage("read-sampled-rows", _read_between, matrix, choice.trial, cost=cost)


def _chunks_read(matrix: Matrix, count: int) -> tuple[int, int]:
    """Count the most bands of chunks that hold any of so many rows, and the chunks in each."""
    bands, stripes = matrix.as_array().numblocks if matrix.lazy else (1, 1)
    return min(bands, count), stripes


def cost_of_scaling(matrix: Matrix, budget: Budget, choice: LandmarkChoice) -> Cost:
    """Give the cost of `scale_rows` and `embed_rows` on the landmarks' rows."""
    bands, stripes = _chunks_read(matrix, choice.count)
    shape = {"distances": Layout("float64", (choice.count,), np.array([0, choice.n_rows]))}
    n_batches = len(DistanceTable(Table(MemoryFiles(), shape), [*shape]).batches(budget))
    sweep = Counts(n_batches, bands * (n_batches + stripes - 1))
    summing = (sweep + task_counts(n_batches - 1)) * (not choice.all_rows)
    memory = task_bytes(choice.count, choice.n_rows, budget), client_bytes(choice.count)
    cost = Cost((0, 0), *memory, remedy=FEWER)
    return cost.counting(summing + sweep + task_counts(n_batches, writes=1))


def embed_rows(scaling: Scaling, matrix: Matrix) -> Table:
    """Keep the scores of the training rows."""
    step = partial(_scores, scaling, result_dtype(matrix.dtype))
    tasks = for_each("place-rows", step, list(zip(scaling.batches)))
    return keep_embedding(tasks, matrix.kept, lazy=matrix.lazy)


def _scores(scaling: Scaling, dtype: Any, rows: slice) -> tuple[Array]:
    return (scaling.scores(rows).astype(dtype),)


def _place(axes: Axes, numbers: Array, kind: Kind, block: Array) -> Array:
    values = as_kernel(_checked(block, None, numbers, kind), kind.of_kernel)
    return axes.place(values).astype(result_dtype(block.dtype))


def transform(axes: Axes, numbers: Array, matrix: Matrix, kind: Kind) -> Any:
    """Place rows from their values against the training rows. Only the landmarks' are read."""
    check_dense(matrix, kind)
    columns, step = matrix.as_array()[:, numbers], partial(_place, axes, numbers, kind)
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
