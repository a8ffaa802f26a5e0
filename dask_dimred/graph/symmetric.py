"""The undirected graph: made from the kNN graph by a shuffle, and read whole by a task."""

import threading
import weakref
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dask_dimred.engine.compute.shuffle import Bucket
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.capacity import SORTING_BYTES_PER_EDGE, Capacity, GraphTooLarge
from dask_dimred.graph.components import ConnectedComponents, crossing_edges
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import Edges, KnnGraph, edges_of
from dask_dimred.graph.light_steps import run_light_steps
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.graph import Adjacency
from dask_dimred.numerics.search.pairs import frozen
from dask_dimred.storage.scratch import Scratch
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

# An edge of the kNN graph on its way through the shuffle, and then in both directions.
_STORED_BYTES_PER_EDGE = 24

# The arrays of the graphs that some task of this process holds now.
_in_use: weakref.WeakValueDictionary[tuple[object, str], Array] = weakref.WeakValueDictionary()
_reading = threading.Lock()


@dataclass(frozen=True)
class SymmetricGraph:
    """A kNN graph with each edge in both directions. Edges of length 0 stay edges."""

    directed: KnnGraph
    table: Table

    @property
    def n_rows(self) -> int:
        return self.directed.index.n_rows


@dataclass(frozen=True)
class WholeGraph:
    """The table of a `SymmetricGraph`, as part of the function of some tasks.

    A worker has that function for as long as the computation lasts, and so reads the graph once.
    """

    table: Table

    def __getstate__(self) -> dict[str, Table]:
        return {"table": self.table}

    @cached_property
    def adjacency(self) -> Adjacency:
        """All edges. The threads of a process share them, even if their handles differ."""
        table, files = self.table, self.table.files
        place = files.path if isinstance(files, Scratch) else files
        keys = [(place, name) for name in Adjacency._fields]
        with _reading:
            arrays = [array for key in keys if (array := _in_use.get(key)) is not None]
            if len(arrays) < len(keys):
                starts = np.zeros(table.layouts["both_degrees"].shape[0] + 1, np.uint32)
                np.cumsum(table.read("both_degrees"), dtype=np.uint32, out=starts[1:])
                edges = table.read("both_targets"), table.read("both_lengths")
                arrays = list(map(frozen, (starts, *edges)))
                _in_use.update(zip(keys, arrays, strict=True))
        return Adjacency(*arrays)


def symmetrise(
    fit: GraphFit,
    graph: Stage[KnnGraph],
    components: Stage[ConnectedComponents],
    links: Stage[Edges],
    capacity: Capacity,
) -> Stage[SymmetricGraph]:
    """Declare the stage that gives the graph's edges, and some further `links`, both directions.

    The `components` have sent the edges that leave a batch, to `reverse` them.
    """
    cost = fit.cost(_STORED_BYTES_PER_EDGE * fit.n_rows * fit.k, room=fit.budget.temporaries)
    counts = fit.per_batch(reads=3 + fit.lookups(1), writes=3)
    inputs = graph, components, links, capacity
    return Stage("symmetrise", _symmetrise, *inputs, cost=cost.counting(counts))


def _symmetrise(
    graph: KnnGraph, components: ConnectedComponents, links: Edges, capacity: Capacity
) -> SymmetricGraph:
    table, buckets, n = graph.table, components.incoming, graph.index.n_rows
    # A row that is repeated very often draws the edges of all its copies into one batch.
    sizes = 2 * np.diff(table.layouts["targets"].edges) + [bucket.n_rows for bucket in buckets]
    nbytes, budget = SORTING_BYTES_PER_EDGE * int(sizes.max()), capacity.budget
    if (crowding := nbytes / budget.task) > 1:
        raise GraphTooLarge(int(n / crowding))
    merge = partial(_merge, table, links)
    merged = run_light_steps("merge-edges", merge, list(zip(buckets)), table, nbytes, budget)
    both = Table(table.files, end_to_end(merged))
    lengths = both.layouts["both_lengths"]
    capacity.check(n, lengths.shape[0] / n, lengths.row_bytes)
    return SymmetricGraph(graph, both)


def _merge(table: Table, links: Edges, bucket: Bucket) -> dict[str, Layout]:
    """Sort all edges that start in a batch, and keep each once, at its least length."""
    segment, edges = bucket.number, table.layouts["degrees"].edges
    first, last, n = edges[segment], edges[segment + 1], edges[-1]
    own, incoming = table.together(
        partial(edges_of, table, segment), partial(crossing_edges(table).read, bucket)
    )
    pieces = [[incoming[0], *incoming[2:]]] if incoming else []
    for a, b, lengths in (own, links):
        for sources, targets in ((a, b), (b, a)):
            here = (first <= sources) & (sources < last)
            pieces.append([sources[here], targets[here], lengths[here].astype(own.lengths.dtype)])
    keys = np.concatenate([(a.astype(np.int64) - first) * n + b for a, b, _ in pieces])
    lengths = np.concatenate([piece[2] for piece in pieces])
    del pieces, incoming
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    lengths = np.minimum.reduceat(lengths[order], firsts)
    sources, targets = np.divmod(keys[order[firsts]], n)
    arrays = {
        "both_degrees": np.bincount(sources, minlength=last - first).astype(np.uint32),
        "both_targets": targets.astype(np.int32),
        "both_lengths": lengths,
    }
    return write_segment(table.files, segment, arrays)
