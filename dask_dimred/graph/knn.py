"""The kNN graph: each training row's neighbours, stored by the rows' positions in the index."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Counts, Stage, check_client_memory
from dask_dimred.engine.fit.checkpoints import is_keeping
from dask_dimred.graph.capacity import (
    SORTING_BYTES_PER_EDGE,
    Capacity,
    length_type,
    usual_length_bytes,
)
from dask_dimred.graph.fit import GraphFit, MarkedRows
from dask_dimred.graph.precomputed import Reading
from dask_dimred.graph.search import GraphSearch, MeasuredSearch, expected_build, neighbour_search
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.queries import batch_height, expected_height, expected_room
from dask_dimred.neighbors.search import Search
from dask_dimred.neighbors.search_costs import search_counts
from dask_dimred.numerics.blocks import Array, Block, even, ranges
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, earlier_result, write_segment

# Positions are int32.
MOST_ROWS = 2**31 - 1


class Edges(NamedTuple):
    sources: Array
    targets: Array
    lengths: Array


@dataclass(frozen=True)
class KnnGraph:
    """A directed graph, in which no row is its own neighbour.

    Attributes
    ----------
    table : Table
        The arrays `degrees`, `targets` and `lengths`, with a segment for each of the `batches`.
    marked, marked_positions : ndarray
        Some ascending row numbers, and where those rows are.
    n_buried : int
        The rows whose k neighbours are all copies of themselves.
    """

    search: GraphSearch
    recall: float
    table: Table
    marked: Array
    marked_positions: Array
    n_buried: int

    @property
    def index(self) -> Index:
        return self.search.index

    @property
    def batches(self) -> list[slice]:
        return ranges(np.diff(self.table.layouts["degrees"].edges).tolist())

    def positions_of(self, numbers: Array) -> Array:
        """Locate rows that were marked."""
        return self.marked_positions[np.searchsorted(self.marked, numbers)]


def edges_of(table: Table, segment: int) -> Edges:
    """Read the edges that leave one batch of a `KnnGraph`."""
    first, last = table.layouts["degrees"].edges[segment : segment + 2]
    degrees, targets, lengths = table.segments(("degrees", "targets", "lengths"), segment)
    return Edges(np.repeat(np.arange(first, last, dtype=np.int32), degrees), targets, lengths)


def knn_graph(
    fit: GraphFit, marked: Stage[Any], *, room: int = 0, capacity: Capacity | None = None
) -> Stage[KnnGraph]:
    """Declare the search for every row's neighbours, which also locates some `MarkedRows`.

    Batches leave later stages `room` bytes for each row. With a `capacity`, the graph is one for
    shortest paths, and `GraphTooLarge` is raised if a task could not hold it. If X holds
    precomputed distances, the neighbours are read from it.
    """
    sorting = 3 * SORTING_BYTES_PER_EDGE * fit.k * bool(capacity)
    if fit.request.precomputed:
        reading = Reading.of(fit, room + sorting)
        fit.n_batches, copying = reading.n_batches, reading.grid.stages
        inputs = reading, marked, capacity
        return Stage("read-neighbours", _read, *inputs, cost=reading.cost(), after=copying)
    build = expected_build(fit)
    search, exact = neighbour_search(fit, build), build.request.algorithm == "brute"
    batches = Stage("cut-batches", _cut, fit, search, room, capacity)
    height = expected_height(fit.matrix, fit.k, fit.budget, room + sorting, exact=exact)
    fit.n_batches = -(-fit.n_rows // height)
    stored = fit.n_rows * (4 + 12 * fit.k)
    storing = Counts(0, fit.per_batch(reads=0, writes=len(Edges._fields)).requests)
    cost = fit.cost(stored, room=expected_room(fit.matrix, fit.k, fit.budget))
    cost = cost.counting(search_counts(build, fit.n_batches) + storing)
    return Stage("find-neighbours", _find, fit, marked, search, batches, cost=cost)


def _read(reading: Reading, marked: MarkedRows, capacity: Capacity | None) -> KnnGraph:
    real = usual_length_bytes(reading.fit.n_rows) if capacity else 8
    search, table, n_buried = reading.graph(np.dtype(f"f{real}"))
    n, numbers = search.index.n_rows, np.union1d(marked.numbers, marked.trial_numbers)
    if capacity:
        lengths = table.layouts["lengths"]
        capacity.check(n, lengths.shape[0] / n, lengths.row_bytes)
    return KnnGraph(search, 1.0, table, numbers, numbers, n_buried)


@dataclass(frozen=True)
class _Batches:
    """How the search is cut, where it leaves its edges, and the type of their lengths.

    This is a stage's result, so a resumed run cuts alike and finds the batches that were searched.
    """

    heights: Array
    files: Files
    real: np.dtype[Any]


def _cut(fit: GraphFit, tuned: MeasuredSearch, room: int, capacity: Capacity | None) -> _Batches:
    budget, n, search = fit.budget, fit.n_rows, tuned.search.within(fit.budget)
    real = length_type(search.index) if capacity else np.dtype(np.float64)
    if capacity:
        capacity.check(n, tuned.mean_degree, real.itemsize)
        room += 3 * SORTING_BYTES_PER_EDGE * (fit.k + search.edges_per_row)
        if not fit.matrix.lazy:  # the plan could not know how many rows a radius holds
            needed = int(40 * n * tuned.mean_degree)
            check_client_memory("find-neighbours", needed, budget, "open X from a store")
    height = batch_height(search, n, room, (budget.task - budget.temporaries) * 3 // 4)
    return _Batches(np.array(even(n, height)), fit.matrix.working, real)


def _find(fit: GraphFit, marked: MarkedRows, tuned: MeasuredSearch, cut: _Batches) -> KnnGraph:
    search, numbers = (
        tuned.search.within(fit.budget),
        np.union1d(marked.numbers, marked.trial_numbers),
    )
    store = _store_edges_once if is_keeping() else _store_edges
    step = partial(_search_batch, partial(store, search, cut), tuned.search.index, numbers)
    tasks = for_each("find-neighbours", step, list(enumerate(ranges(cut.heights.tolist()))))
    counts, ids, positions = zip(*tasks.run(lazy=fit.matrix.lazy), strict=True)
    located = np.concatenate(positions)[np.argsort(np.concatenate(ids))]
    n_edges, buried = np.transpose(counts)
    by_row, by_edge = (np.cumsum([0, *sizes]) for sizes in (cut.heights, n_edges))
    layouts = {
        "degrees": Layout("int32", (), by_row),
        "targets": Layout("int32", (), by_edge),
        "lengths": Layout(cut.real.name, (), by_edge),
    }
    table = Table(cut.files, layouts)
    return KnnGraph(tuned.search, tuned.recall, table, numbers, located, int(buried.sum()))


def _search_batch(
    store: Callable[..., Array], index: Index, numbers: Array, segment: int, batch: slice
) -> tuple[Array, Array, Array]:
    """Store a batch's edges, and locate those of some row numbers that are in it."""
    rows, ids = index.read(batch.start, batch.stop)
    asked = np.flatnonzero(np.isin(ids, numbers))
    return store(segment, batch, rows), ids[asked], asked + batch.start


def _store_edges(search: Search, cut: _Batches, segment: int, batch: slice, rows: Block) -> Array:
    """Search for a batch. Give the number of its edges, and of its buried rows."""
    positions = np.arange(batch.start, batch.stop)
    answer, buried = search.answer(rows, positions, positions), 0
    if search.criterion.radius is None:
        lengths, targets = answer
        degrees = np.full(len(targets), search.criterion.k)
        buried = int(np.count_nonzero(lengths[:, -1] == 0))
    else:
        lengths, targets, degrees = answer[0].data, answer[0].indices, np.diff(answer[0].indptr)
    arrays = {
        "degrees": degrees.astype(np.int32),
        "targets": targets.astype(np.int32).ravel(),
        "lengths": lengths.astype(cut.real).ravel(),
    }
    write_segment(cut.files, segment, arrays)
    return np.array([targets.size, buried], np.int64)


def _store_edges_once(
    search: Search, cut: _Batches, segment: int, batch: slice, rows: Block
) -> Array:
    name = f"counts.{segment}"
    if (counts := earlier_result(cut.files, name, np.int64, 2)) is None:
        counts = _store_edges(search, cut, segment, batch, rows)
        cut.files.write(name, counts.tobytes())
    return counts
