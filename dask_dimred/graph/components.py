"""The connected components of a kNN graph, with its edges taken both ways.

Each batch contracts the rows that hang together within it into *pieces*. The edges that leave a
piece go to the batch of their target, which finds the pieces that they link. A batch holds near
rows, so it has few pieces, and one task can unite them all.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle
from dask_dimred.engine.compute.stages import Stage, task_counts
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph, edges_of
from dask_dimred.graph.light_steps import run_light_steps
from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.graph import number_trees, unite
from dask_dimred.numerics.manifold.bottom import closed_groups
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

MOST_COMPONENTS = 100_000

# A piece's component, and a component's size. At worst each row is a piece.
_BYTES_PER_PIECE = 8
# An edge while it is sorted, or while the closed groups are counted.
_BYTES_PER_LINK = 64
# What is stored of a row, and of an edge if half of them leave their batch.
_STORED_PER_ROW, _STORED_PER_EDGE = 8, 4
_SIZES_SHOWN = 8


@dataclass(frozen=True)
class ConnectedComponents:
    """Which rows hang together.

    Attributes
    ----------
    table : Table
        `piece` has the number of each position's piece within its batch, and `component` that of
        each piece's component.
    sizes : ndarray
        By component. Beyond `MOST_COMPONENTS`, those of the largest.
    closed_groups : int
        The groups of rows with no neighbour outside, if they were counted, and else 1.
    incoming : list of Bucket
        For each batch, the edges that enter its pieces, in the shuffle `crossing_edges`.
    """

    table: Table
    count: int
    sizes: Array
    closed_groups: int
    incoming: list[Bucket]

    def __str__(self) -> str:
        largest = ", ".join(f"{size:,}" for size in np.sort(self.sizes)[::-1][:_SIZES_SHOWN])
        rows = f"{largest}{' and fewer' * (self.count > _SIZES_SHOWN)} rows"
        return f"The neighbour graph has {self.count:,} connected components, of {rows}"


def crossing_edges(table: Table) -> Shuffle:
    """Give a `KnnGraph`'s shuffle of targets, their sources' pieces, sources and lengths."""
    return Shuffle(table.files, "crossing", len(table.layouts["degrees"].edges) - 1)


def connected_components(
    fit: GraphFit, graph: Stage[KnnGraph], *, reverse: bool = False, count_closed: bool = False
) -> Stage[ConnectedComponents]:
    """Declare two tasks for each batch, and one that unites their pieces.

    Only with `reverse` do the `incoming` edges have sources and lengths, for `symmetrise`.
    """
    per_batch = fit.per_batch(reads=3, writes=2) + fit.per_batch(reads=1, writes=1)
    counts = per_batch + fit.edge_shuffle() + task_counts(1, reads=2 * fit.n_batches, writes=1)
    cost = fit.cost(
        fit.n_rows * (_STORED_PER_ROW + _STORED_PER_EDGE * fit.k),
        task_memory=fit.budget.temporaries + _BYTES_PER_PIECE * fit.n_rows,
        remedy="fit on fewer rows, and transform the others",
    )
    inputs = graph, reverse, count_closed, fit.budget
    return Stage("find-components", _find, *inputs, cost=cost.counting(counts))


def _find(graph: KnnGraph, reverse: bool, strong: bool, budget: Budget) -> ConnectedComponents:
    files, lazy, shuffle = graph.table.files, graph.table.lazy, crossing_edges(graph.table)
    step = partial(_contract, graph.table, reverse, strong)
    edges, rows = (
        int(np.diff(graph.table.layouts[name].edges).max()) for name in ("targets", "degrees")
    )
    work, nbytes = list(enumerate(graph.batches)), _BYTES_PER_LINK * (rows + edges)
    sent = run_light_steps("contract-batches", step, work, graph.table, nbytes, budget)
    segments, receipts = zip(*sent, strict=True)
    pieces, incoming = Table(files, end_to_end(segments)), shuffle.buckets(receipts)

    # A row that is repeated very often draws the edges of all its copies into one batch.
    most = max(1, budget.temporaries // _BYTES_PER_LINK)
    runs = [run for each in incoming for run in (each.split(most) if each.n_rows else [each])]
    nbytes = 4 * rows + _BYTES_PER_LINK * max(run.n_rows for run in runs)
    link = partial(_link, pieces, shuffle)
    linked = run_light_steps("link-pieces", link, list(enumerate(runs)), pieces, nbytes, budget)
    links = Table(files, {**pieces.layouts, **end_to_end(linked)})
    (found,) = for_each("unite-pieces", _unite, [(links, strong, budget)]).run(lazy=lazy)
    # A handle that comes back from a worker does not keep its files alive.
    return replace(found, table=Table(files, found.table.layouts), incoming=incoming)


def _contract(
    table: Table, reverse: bool, strong: bool, segment: int, batch: slice
) -> tuple[dict[str, Layout], Receipt]:
    """Store a batch's pieces, and send on the edges that leave them.

    In a `strong` piece each row reaches every other, so contracting it keeps the closed groups.
    """
    first, size = batch.start, batch.stop - batch.start
    sources, targets, lengths = edges_of(table, segment)
    within = (first <= targets) & (targets < batch.stop)
    ends = sources[within] - first, targets[within] - first
    if strong:
        local = sp.csr_array((np.ones(ends[0].size), ends), (size, size))
        piece = csgraph.connected_components(local, connection="strong")[1]
        within[within] = piece[ends[0]] == piece[ends[1]]
    else:
        piece = np.arange(size, dtype=np.int32)
        unite(piece, *ends)
        number_trees(piece)
    sources, targets, lengths = sources[~within], targets[~within], lengths[~within]
    # The pieces of earlier batches are not counted yet, but are no more than their rows.
    columns = [targets, first + piece[sources - first], *([sources, lengths] if reverse else [])]
    buckets = np.searchsorted(table.layouts["degrees"].edges, targets, "right") - 1
    arrays = {"piece": piece, "piece_sizes": np.bincount(piece).astype(np.int32)}
    return table.together(
        partial(write_segment, table.files, segment, arrays),
        partial(crossing_edges(table).send, segment, buckets, columns),
    )


def _link(table: Table, shuffle: Shuffle, segment: int, bucket: Bucket) -> dict[str, Layout]:
    """Store the distinct pairs of pieces that some edges into a batch join."""
    batch, starts = bucket.number, table.layouts["piece"].edges
    before = table.layouts["piece_sizes"].edges
    piece, columns = table.together(
        partial(table.segment, "piece", batch), partial(shuffle.read, bucket)
    )
    targets, origins = columns[:2] or np.empty((2, 0), np.int32)
    homes = starts.searchsorted(origins, "right") - 1
    sources = before[homes] + origins - starts[homes]
    pairs = np.unique(sources * before[-1] + before[batch] + piece[targets - starts[batch]])
    links = np.column_stack(np.divmod(pairs, before[-1])).astype(np.int32)
    return write_segment(table.files, segment, {"piece_links": links})


def _unite(table: Table, strong: bool, budget: Budget) -> ConnectedComponents:
    n_pieces, n_links = (table.layouts[name].shape[0] for name in ("piece_sizes", "piece_links"))
    groups, most = 1, max(1, budget.tile // 16)
    if strong and _BYTES_PER_LINK * (n_pieces + n_links) <= budget.task:
        ends = tuple(table.read("piece_links").T)
        groups = closed_groups(sp.csr_array((np.ones(n_links), ends), (n_pieces, n_pieces)))
    component = np.arange(n_pieces, dtype=np.int32)
    for some in spans(n_links, most):
        unite(component, *table.read("piece_links", some.start, some.stop).T.copy())
    count = number_trees(component)
    sizes = np.zeros(count, np.int32)
    for some in spans(n_pieces, most):
        np.add.at(sizes, component[some], table.read("piece_sizes", some.start, some.stop))
    if count > MOST_COMPONENTS:
        sizes.sort()
        sizes = sizes[-_SIZES_SHOWN:].copy()
    return ConnectedComponents(table.extended({"component": component}), count, sizes, groups, [])


def unlisted_rows(edges: Table, incoming: Bucket, own_targets: Array) -> Array:
    """Mark the rows of a batch that are no row's neighbour."""
    first, last = edges.layouts["degrees"].edges[incoming.number : incoming.number + 2]
    unlisted = np.ones(last - first, bool)
    unlisted[own_targets[(first <= own_targets) & (own_targets < last)] - first] = False
    for targets, *_ in crossing_edges(edges).parts(incoming):
        unlisted[targets - first] = False
    return unlisted


def label_rows(components: ConnectedComponents) -> Table:
    """Give a table whose `labels` has the component of each position."""
    table = components.table
    tasks = for_each(
        "label-rows", partial(_label, table), list(zip(range(len(components.incoming))))
    )
    return Table(table.files, end_to_end(tasks.run(lazy=table.lazy)))


def _label(table: Table, segment: int) -> dict[str, Layout]:
    own = table.read("component", *table.layouts["piece_sizes"].edges[segment : segment + 2])
    return write_segment(table.files, segment, {"labels": own[table.segment("piece", segment)]})
