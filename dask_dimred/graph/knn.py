"""The kNN graph: each training row's neighbours, stored by the rows' positions in the index."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage, check_client_memory
from dask_dimred.graph.capacity import SORTING_BYTES_PER_EDGE, Capacity, length_type
from dask_dimred.graph.fit import GraphFit, MarkedRows
from dask_dimred.graph.search import GraphSearch, MeasuredSearch, neighbour_search
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.queries import batch_height, expected_room
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, even, ranges
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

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
    shortest paths, and `GraphTooLarge` is raised if a task could not hold it.
    """
    search = neighbour_search(fit)
    stored = fit.n_rows * (4 + 12 * fit.k)
    cost = fit.cost(stored, room=expected_room(fit.matrix, fit.k, fit.budget))
    return Stage("find-neighbours", _find, fit, marked, search, room, capacity, cost=cost)


def _find(
    fit: GraphFit, marked: MarkedRows, tuned: MeasuredSearch, room: int, capacity: Capacity | None
) -> KnnGraph:
    budget, n, search = fit.budget, fit.n_rows, tuned.search.within(fit.budget)
    real = length_type(search.index) if capacity else np.dtype(np.float64)
    if capacity:
        capacity.check(n, tuned.mean_degree, real.itemsize)
        room += 3 * SORTING_BYTES_PER_EDGE * (fit.k + search.edges_per_row)
        if not fit.matrix.lazy:  # the plan could not know how many rows a radius holds
            needed = int(40 * n * tuned.mean_degree)
            check_client_memory("find-neighbours", needed, budget, "open X from a store")
    height = batch_height(search, n, room, (budget.task - budget.temporaries) * 3 // 4)

    files, numbers = fit.matrix.working, np.union1d(marked.numbers, marked.trial_numbers)
    step = partial(_search_batch, search, files, real, numbers)
    tasks = for_each("find-neighbours", step, list(enumerate(ranges(even(n, height)))))
    segments, ids, positions, buried = zip(*tasks.run(lazy=fit.matrix.lazy), strict=True)
    located = np.concatenate(positions)[np.argsort(np.concatenate(ids))]
    table = Table(files, end_to_end(segments))
    return KnnGraph(tuned.search, tuned.recall, table, numbers, located, sum(buried))


def _search_batch(
    search: Search, files: Files, real: Any, numbers: Array, segment: int, batch: slice
) -> tuple[dict[str, Layout], Array, Array, int]:
    index, buried = search.index, 0
    answer = search.answer(*index.read(batch.start, batch.stop))
    if search.criterion.radius is None:
        lengths, targets = answer
        degrees = np.full(len(targets), search.criterion.k)
        buried = int(np.count_nonzero(lengths[:, -1] == 0))
    else:
        lengths, targets, degrees = answer[0].data, answer[0].indices, np.diff(answer[0].indptr)
    arrays = {
        "degrees": degrees.astype(np.int32),
        "targets": targets.astype(np.int32).ravel(),
        "lengths": lengths.astype(real).ravel(),
    }
    ids = index.table.read("ids", batch.start, batch.stop)
    asked = np.flatnonzero(np.isin(ids, numbers))
    return write_segment(files, segment, arrays), ids[asked], asked + batch.start, buried
