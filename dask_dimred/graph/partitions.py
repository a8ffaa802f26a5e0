"""The fuzzy graph in partitions, and rounds in which each partition updates its rows' values.

A partition is a run of positions, so most of its edges stay inside it. Its *halo* is the rows of
other partitions that its edges reach. After a round, each partition sends its new values through a
shuffle to those in whose halo they are. So a task holds one partition and its halo, and no more.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.tasks import Tasks, for_each
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle, receipt_bytes, shuffle_counts
from dask_dimred.engine.compute.stages import Cost, Counts, Stage, task_counts
from dask_dimred.graph import fuzzy
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.numerics.blocks import Array, Block, even, ranges, spans
from dask_dimred.numerics.manifold.forces import LEVELS, Neighbourhoods
from dask_dimred.numerics.search.pairs import frozen
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

FEWER_NEIGHBOURS = "use a smaller n_neighbors or n_components"

_MOST_ROWS_IN_ONE, _USUAL_ROWS, _MOST_EDGES = 30_000, 45_000, 1_250_000
_FEWEST, _ROUND_NUMBER, _MOST_OF_USUAL_ROWS = 4, 16, 64
# A row that is repeated very often is the neighbour of all its copies. It keeps this many of the
# edges that come from each other partition.
_MOST_ARRIVING = 256
_WORKING_BYTES_PER_EDGE, _STORED_BYTES_PER_EDGE = 80, 16
# The rows in a halo for each row of its partition, as is usual, and at worst for each edge.
_USUAL_HALO, _LARGEST_HALO = 2, 2
_WEIGHED_AT_ONCE = 2**16
VALUES = "values"


def partition_heights(n: int, k: int) -> tuple[int, ...]:
    """Cut n rows of k edges each. The cut shapes the result, so nothing else has a say in it.

    The count is a power of two or a multiple of 16, so that usual numbers of workers end together.
    """
    if n <= _MOST_ROWS_IN_ONE and n * k <= _MOST_EDGES:
        return (n,)
    wanted = max(_FEWEST, min(n / _USUAL_ROWS, _MOST_OF_USUAL_ROWS), n * k / _MOST_EDGES)
    step = min(_ROUND_NUMBER, 2 ** math.ceil(math.log2(wanted)))
    return even(n, math.ceil(n / (step * math.ceil(wanted / step))))


@dataclass(frozen=True)
class Sizes:
    """What the stages on a fit's partitions cost."""

    fit: GraphFit

    @property
    def heights(self) -> tuple[int, ...]:
        return partition_heights(self.fit.n_rows, self.fit.k)

    @property
    def count(self) -> int:
        return len(self.heights)

    @property
    def edges(self) -> int:
        """Those that leave the rows of a partition in the kNN graph."""
        return self.heights[0] * self.fit.k

    def stored(self, width: int) -> int:
        """Give the bytes that a round leaves, with `width` values for each row."""
        return 4 * width * self.fit.n_rows * (1 + _USUAL_HALO * (self.count > 1))

    def rounds(self, number: float) -> Counts:
        own = task_counts(self.count, reads=6, writes=1) + shuffle_counts(self.count, self.count)
        return own * number

    def cost(self, counts: Counts, width: int, stored: int = 0, client: int = 0) -> Cost:
        """Give the cost of tasks that each hold a partition, and `width` values for each row."""
        rows = min(self.fit.n_rows, self.heights[0] + _LARGEST_HALO * self.edges)
        return self.fit.cost(
            stored,
            task_memory=self.fit.budget.temporaries + 24 * self.edges + 12 * width * rows,
            client_memory=client + 2 * receipt_bytes(self.count, self.count),
            remedy=FEWER_NEIGHBOURS,
        ).counting(counts)


@dataclass(frozen=True)
class FuzzyGraph:
    """An undirected graph, whose weights are the chances that two rows are neighbours.

    Attributes
    ----------
    table : Table
        It has a segment for each partition. The targets count its rows and then those of its halo,
        by position. `lent_rows` are in the halos of the partitions `lent_to`.
    k, n_buried : int
        The neighbours of a row that it was made from, which may be fewer than were searched for,
        and the rows for which all of those are copies. Both are 0 in a graph of groups.
    """

    table: Table
    k: int = 0
    n_buried: int = 0

    @property
    def partitions(self) -> list[slice]:
        return ranges((np.diff(self.table.layouts["fuzzy_starts"].edges) - 1).tolist())

    def read(self, number: int) -> Neighbourhoods:
        names = (f"fuzzy_{name}" for name in Neighbourhoods._fields)
        return Neighbourhoods(*map(frozen, self.table.segments(names, number)))


def write_partition(
    files: Files, number: int, weights: Block, lent_rows: Any = (), lent_to: Any = ()
) -> dict[str, Layout]:
    """Store a partition of a `FuzzyGraph`, from CSR weights up to 1."""
    weights.sort_indices()
    arrays = {
        "fuzzy_starts": weights.indptr.astype(np.uint32),
        "fuzzy_targets": weights.indices.astype(np.uint32),
        "fuzzy_weights": np.rint(LEVELS * weights.data).clip(1, LEVELS - 1).astype(np.uint8),
        "lent_rows": np.asarray(lent_rows, np.int32),
        "lent_to": np.asarray(lent_to, np.int32),
    }
    return write_segment(files, number, arrays)


def fuzzy_graph(
    fit: GraphFit, graph: Stage[KnnGraph], k: int, connectivity: float, mix: float
) -> Stage[FuzzyGraph]:
    """Declare the stage that weighs each row's first k edges, and joins their two directions.

    `connectivity` and `mix` are those of `graph/fuzzy.py`.
    """
    sizes, count = Sizes(fit), Sizes(fit).count
    reads = 1 + fit.n_batches / count
    counts = task_counts(count, reads=2 * reads, writes=2) + shuffle_counts(count, count)
    counts += task_counts(count, reads=reads + 2, writes=5)
    cost = fit.cost(
        (8 + _STORED_BYTES_PER_EDGE * fit.k) * fit.n_rows,
        task_memory=fit.budget.temporaries + _WORKING_BYTES_PER_EDGE * sizes.edges,
        client_memory=receipt_bytes(count, count),
        remedy=FEWER_NEIGHBOURS,
    )
    inputs = graph, k, connectivity, mix, sizes.heights
    return Stage("weigh-edges", _fuzzy, *inputs, cost=cost.counting(counts))


def _fuzzy(
    graph: KnnGraph, k: int, connectivity: float, mix: float, heights: tuple[int, ...]
) -> FuzzyGraph:
    table, edges = graph.table, np.cumsum([0, *heights])
    shuffle, work = Shuffle(table.files, "weighed", len(heights)), list(zip(range(len(heights))))
    sent = for_each("weigh-edges", partial(_weigh, table, k, connectivity, edges, shuffle), work)
    receipts, segments, buried = zip(*sent.run(lazy=table.lazy), strict=True)
    weighed = Table(table.files, {**table.layouts, **end_to_end(segments)})
    join = partial(_join, weighed, k, mix, edges, shuffle)
    joined = for_each("join-edges", join, list(zip(shuffle.buckets(receipts))))
    return FuzzyGraph(Table(table.files, end_to_end(joined.run(lazy=table.lazy))), k, sum(buried))


def _first(table: Table, name: str, k: int, first: int, last: int) -> Array:
    """Read one array of the first k edges of each of some rows."""
    searched = table.layouts[name].shape[0] // table.layouts["degrees"].shape[0]
    return table.read(name, searched * first, searched * last).reshape(-1, searched)[:, :k].ravel()


def _among_first(targets: Array, most: int) -> Array:
    """Tell which entries are among the first `most` of their value."""
    order = np.argsort(targets, kind="stable")
    ascending, found = targets[order], np.ones(targets.size, bool)
    found[order[most:]] = ascending[most:] != ascending[: max(0, targets.size - most)]
    return found


def _weigh(
    table: Table, k: int, connectivity: float, edges: Array, shuffle: Shuffle, number: int
) -> tuple[Receipt, dict[str, Layout], int]:
    """Weigh a partition's edges, tell others of those that end there, and count buried rows."""
    first, last = edges[number : number + 2].tolist()
    targets, lengths = (_first(table, name, k, first, last) for name in ("targets", "lengths"))
    tiles = spans(last - first, max(1, _WEIGHED_AT_ONCE // k))
    parts = [fuzzy.memberships(lengths.reshape(-1, k)[at], connectivity) for at in tiles]
    weights = np.concatenate(parts).ravel().clip(fuzzy.FAINTEST)
    told = np.flatnonzero((targets < first) | (targets >= last))
    told = told[_among_first(targets[told], _MOST_ARRIVING)].astype(np.int32)
    columns = [targets[told], first + told // k, weights[told]]
    receipt = shuffle.send(number, np.searchsorted(edges, targets[told], "right") - 1, columns)
    segment = write_segment(table.files, number, {"memberships": weights, "told": told})
    return receipt, segment, int(np.count_nonzero(lengths[k - 1 :: k] == 0))


def _join(
    table: Table, k: int, mix: float, edges: Array, shuffle: Shuffle, bucket: Bucket
) -> dict[str, Layout]:
    """Take the fuzzy union of the edges that leave a partition's rows and those that arrive."""
    first, last = edges[bucket.number : bucket.number + 2].tolist()
    n, targets = last - first, _first(table, "targets", k, first, last)
    weights, told = table.segments(("memberships", "told"), bucket.number)
    none = np.empty(0, np.int32)
    ends, origins, arriving = shuffle.read(bucket) or (none, none, none.view(np.float32))

    outside = (targets < first) | (targets >= last)
    halo, in_halo = np.unique(np.concatenate([targets[outside], origins]), return_inverse=True)
    columns, shape = targets - first, (n, n + halo.size)
    columns[outside], senders = np.split(n + in_halo, [np.count_nonzero(outside)])
    outgoing = sp.csr_array((weights.copy(), columns, k * np.arange(n + 1)), shape)
    outgoing.sort_indices()
    inside = outgoing[:, :n].T.tocsr()
    inside.resize(shape)
    incoming = inside + sp.csr_array((arriving, (ends - first, senders)), shape)

    # A row is in the halo of each partition that it told of an edge, or had one from.
    borrowers = np.searchsorted(edges, np.concatenate([targets[told], origins]), "right") - 1
    lent = np.unique(borrowers * n + np.concatenate([told // k, ends - first]))
    both = fuzzy.union(outgoing, incoming, mix)
    return write_partition(table.files, bucket.number, both, lent % n, lent // n)


@dataclass(frozen=True)
class RowValues:
    """Some values for each row after a round, and where each partition finds those of its halo."""

    table: Table
    shuffle: Shuffle
    halos: list[Bucket]

    def of(self, number: int) -> Array:
        return self.table.segment(VALUES, number)

    def at(self, positions: Array) -> Array:
        return self.table.take(VALUES, positions)

    def for_each(self, label: str, visit: Callable[[int, Array], Any]) -> Tasks:
        """Call `visit` with each partition's number, and the values of its rows and its halo."""
        step = partial(_visit, self.table, self.shuffle, visit)
        return for_each(label, step, list(zip(self.halos)))


def _visit(table: Table, shuffle: Shuffle, visit: Callable[..., Any], halo: Bucket) -> Any:
    own = table.segment(VALUES, halo.number)
    return visit(halo.number, np.concatenate([own, *(part for (part,) in shuffle.parts(halo))]))


# From a partition's number, and its values and its halo's: its new values, and a small note.
Update: TypeAlias = Callable[..., tuple[Array, Any]]


def run_round(
    name: str, graph: FuzzyGraph, update: Update, before: RowValues | None, files: Files
) -> tuple[RowValues, list[Any]]:
    """Update all partitions, into `files` that hold no other round. Also give their notes.

    If there are no values `before`, the update gets only the partition's number.
    """
    count = len(graph.partitions)
    shuffle = Shuffle(files, "halos", count)
    step = partial(_update, graph.table, shuffle, update)
    tasks = before.for_each(name, step) if before else for_each(name, step, list(zip(range(count))))
    segments, receipts, notes = zip(*tasks.run(lazy=graph.table.lazy), strict=True)
    values = RowValues(Table(files, end_to_end(segments)), shuffle, shuffle.buckets(receipts))
    return values, list(notes)


def _update(
    graph: Table, shuffle: Shuffle, update: Update, number: int, *before: Array
) -> tuple[dict[str, Layout], Receipt, Any]:
    values, note = update(number, *before)
    rows, borrowers = graph.segments(("lent_rows", "lent_to"), number)
    receipt = shuffle.send(number, borrowers, [values[rows]])
    return write_segment(shuffle.files, number, {VALUES: values}), receipt, note
