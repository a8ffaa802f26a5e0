"""Isomap's undirected graph: made from the lists by a shuffle, and read whole by a task."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.shuffle import read_piece, write_piece
from dask_dimred.graph.joining import Links
from dask_dimred.graph.knn import Lists
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.graph import Adjacency
from dask_dimred.numerics.search.pairs import frozen
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

# While a batch's edges are sorted, in both directions.
SORTING_BYTES_PER_EDGE = 64

# Where a row's edges start, and its distance, place in the heap, heap entry and stored result.
_SEARCH_BYTES_PER_ROW = 28
# Its parent, rank, subtree and traffic, the last also on its way between tasks.
_TRAFFIC_BYTES_PER_ROW = 28
_MOST_EDGES = 2**32 - 1


class TooLarge(Exception):
    """The graph would not fit in a task, but one of `rows` rows should."""

    def __init__(self, rows: int) -> None:
        self.rows = rows


@dataclass(frozen=True)
class Capacity:
    """What a task that searches a graph can hold."""

    budget: Budget
    length_bytes: int
    counts_traffic: bool

    def bytes_per_row(self, degree: float) -> float:
        traffic = _TRAFFIC_BYTES_PER_ROW * self.counts_traffic
        return _SEARCH_BYTES_PER_ROW + traffic + degree * (4 + self.length_bytes)

    def rows(self, degree: float) -> int:
        room = self.budget.task - 3 * self.budget.tile
        return int(min(room / self.bytes_per_row(degree), _MOST_EDGES / max(2, degree)))

    def check(self, n: int, degree: float) -> None:
        if n > self.rows(degree):
            raise TooLarge(self.rows(degree))


def _edges_of(table: Table, segment: int) -> Links:
    first, last = table.layouts["degrees"].edges[segment : segment + 2]
    sources = np.repeat(np.arange(first, last, dtype=np.int32), table.segment("degrees", segment))
    return Links(sources, table.segment("targets", segment), table.segment("lengths", segment))


def _send(table: Table, segment: int) -> tuple[Array, Array]:
    """Hand each edge that leaves a batch, reversed, to its target's. Count them by batch."""
    edges, (sources, targets, lengths) = table.layouts["degrees"].edges, _edges_of(table, segment)
    leaving = (targets < edges[segment]) | (targets >= edges[segment + 1])
    buckets = np.searchsorted(edges, targets[leaving], "right") - 1
    blocks = [column[leaving] for column in (targets, sources, lengths)]
    write_piece(table.files, f"reversed.{segment}", buckets, edges.size - 1, blocks)
    return np.unique(buckets, return_counts=True)


def _merge(table: Table, links: Links, segment: int, senders: Sequence[int]) -> dict[str, Layout]:
    edges, own = table.layouts["degrees"].edges, _edges_of(table, segment)
    first, last, n = edges[segment], edges[segment + 1], edges[-1]
    pieces = [read_piece(table.files, f"reversed.{sender}", segment) for sender in senders]
    for a, b, lengths in (own, links):
        for sources, targets in ((a, b), (b, a)):
            here = (first <= sources) & (sources < last)
            pieces.append([sources[here], targets[here], lengths[here].astype(own.lengths.dtype)])
    keys = np.concatenate([(a.astype(np.int64) - first) * n + b for a, b, _ in pieces])
    lengths = np.concatenate([piece[2] for piece in pieces])
    del pieces
    order = np.argsort(keys)
    order = order[np.diff(keys[order], prepend=-1) > 0]
    sources, targets = np.divmod(keys[order], n)
    arrays = {
        "both_degrees": np.bincount(sources, minlength=last - first).astype(np.uint32),
        "both_targets": targets.astype(np.int32),
        "both_lengths": lengths[order],
    }
    return write_segment(table.files, segment, arrays)


def undirected(lists: Lists, links: Links, capacity: Capacity) -> Table:
    """Give each edge, and each link, both directions. Edges of length 0 stay edges."""
    table, count, n = lists.table, len(lists.batches), int(lists.edges[-1])
    sent = for_each("reverse-edges", partial(_send, table), list(zip(range(count))))
    senders: list[list[int]] = [[] for _ in range(count)]
    sizes = 2 * np.diff(table.layouts["targets"].edges)
    for sender, (buckets, counts) in enumerate(sent.run(lazy=table.lazy)):
        sizes[buckets] += counts
        for bucket in buckets:
            senders[bucket].append(sender)
    # A row that is repeated very often draws the edges of all its copies into one batch.
    if (crowding := SORTING_BYTES_PER_EDGE * sizes.max() / capacity.budget.task) > 1:
        raise TooLarge(int(n / crowding))
    merged = for_each("merge-edges", partial(_merge, table, links), list(enumerate(senders)))
    graph = Table(table.files, end_to_end(merged.run(lazy=table.lazy)))
    capacity.check(n, graph.layouts["both_targets"].shape[0] / n)
    return graph


def load(graph: Table) -> Adjacency:
    starts = np.zeros(graph.layouts["both_degrees"].shape[0] + 1, np.uint32)
    np.cumsum(graph.read("both_degrees"), dtype=np.uint32, out=starts[1:])
    return Adjacency(*map(frozen, (starts, graph.read("both_targets"), graph.read("both_lengths"))))
