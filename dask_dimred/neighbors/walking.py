"""Walking the proximity graph of an index, whose links cross its segments.

Each query keeps a beam of the nearest rows so far, and follows their links. All queries of a batch
take each step together, so that a block of the index is read once for the step and then dropped.
Rows are compared by their 8-bit codes, and only the last few are measured exactly.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from dask_dimred.errors import InputError
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.probing import Prober
from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.search import beams
from dask_dimred.numerics.search.pairs import SQUARED, frozen, measure_pairs
from dask_dimred.numerics.search.scan import NO_ROW, in_rounds
from dask_dimred.storage.tables import READ_THROUGH, Table

# A new row starts from this many leaves. A walk follows this many of a row's links.
ENTRY_LEAVES, FOLLOWED = 4, 48
# A walk from a row's own links begins where it should end. One from leaves has a way to go.
STEPS_FROM_LINKS, STEPS_FROM_LEAVES = 8, 12
# In a step, a query follows the links of this many rows, or of this share of its beam.
_FOLLOWS, _SHARE = 8, 1 / 8
# The slack on a squared distance, for the root of each spare place. On embeddings of words, it
# halves the comparisons that a beam alone needs for one recall.
_SLACK = 0.005
# A block of this size stays in the processor's cache.
_BLOCK_BYTES = 2**23


def n_measured(k: int) -> int:
    """Count the rows that are measured exactly, since codes may misplace some of the nearest k."""
    return k + 4 + k // 4


def block_bits(row_bytes: int, nbytes: int = _BLOCK_BYTES) -> int:
    return max(1, min(nbytes, _BLOCK_BYTES) // row_bytes).bit_length() - 1


@dataclass(frozen=True)
class Walk:
    """Some `steps` towards the k nearest rows, with a beam that has `spare` places for others.

    It starts from the nearest `leaves`, or with none from the row's own links.
    """

    k: int
    spare: int
    steps: int
    leaves: int = 0

    @property
    def width(self) -> int:
        return self.least + self.spare

    @property
    def least(self) -> int:
        """The places that stay in use, however far their rows are."""
        return max(FOLLOWED // 2, n_measured(self.k)) + self.spare // 16

    @property
    def seen_bits(self) -> int:
        return max(10, (12 * self.width).bit_length())

    def query_bytes(self, n_features: int) -> int:
        """Give what one query takes: its code, its beam, what it has seen, and its pairs."""
        pairs = 16 * _FOLLOWS * FOLLOWED
        return beams.code_bytes(n_features) + 10 * self.width + (2 << self.seen_bits) + pairs


def encode(rows: Array, origin: Array, spread: float) -> Array:
    codes = np.zeros((len(rows), beams.code_bytes(origin.size)), np.int8)
    beams.fill_codes(frozen(rows), frozen(origin), spread, codes)
    return frozen(codes)


class Blocks:
    """An array of a table, for visits to scattered rows. Up to `room` bytes of it are kept."""

    def __init__(self, table: Table, name: str, tile_bytes: int, room: int = 0) -> None:
        self._table, self._name, self._layout, self._room = table, name, table.layouts[name], room
        self._bits = block_bits(self._layout.row_bytes, tile_bytes)
        self._kept: dict[int, Array] = {}

    def _fetch(self, number: int, positions: Array) -> tuple[Array, Array]:
        start, stop = number << self._bits, min(number + 1 << self._bits, self._layout.shape[0])
        if (rows := self._kept.get(number)) is None:
            nbytes = (stop - start) * self._layout.row_bytes
            if positions.size * READ_THROUGH < nbytes:
                rows = self._table.take(self._name, positions)
                return frozen(rows), np.arange(positions.size, dtype=np.int32)
            rows = frozen(self._table.read(self._name, start, stop))
            if nbytes <= self._room:
                self._kept[number], self._room = rows, self._room - nbytes
        return rows, positions - np.int32(start)

    def visit(
        self, positions: Array, labels: Array | None = None
    ) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Go through some positions block by block. Unless given, their labels are their numbers.

        Yield the labels of some, their positions, stored rows, and their places in those.
        """
        if labels is None:
            labels = np.flatnonzero(positions >= 0).astype(np.int32)
            positions = positions.ravel()[labels].astype(np.int32)
        if positions.max(initial=0) >= self._layout.shape[0]:  # the kernels check no bounds
            raise InputError("The index links to a row that it lacks. Fit the model again.")
        n_blocks = (self._layout.shape[0] >> self._bits) + 1
        who, found, edges = beams.by_block(positions, labels, self._bits, n_blocks)
        parts = {at: slice(*edges[at : at + 2]) for at in np.flatnonzero(np.diff(edges)).tolist()}
        reads = ((partial(self._fetch, at, found[parts[at]]), 1 << self._bits) for at in parts)
        fetched = self._table.each(reads, self._layout.row_bytes)
        for part, (rows, places) in zip(parts.values(), fetched, strict=True):
            yield who[part], found[part], rows, places

    def look_up(self, positions: Array, count: int | None) -> Array:
        """Give the first `count` links of the rows at some positions."""
        links = np.full((positions.size, count or self._layout.tail[0]), -1, np.int32)
        for slots, _, rows, places in self.visit(positions):
            beams.copy_rows(links, slots, rows, places)
        return links


class Walker:
    """Walks in one task, which keeps up to `room` bytes of what it reads."""

    def __init__(self, index: Index, tile_bytes: int, room: int) -> None:
        assert index.graph
        self._index, self._graph, self._tile_bytes = index, index.graph, tile_bytes
        self._for_links = min(room, 4 * FOLLOWED * index.n_rows)
        self._codes = Blocks(index.graph.codes, "codes", tile_bytes, room - self._for_links)

    @cached_property
    def _links(self) -> Blocks:
        return Blocks(self._graph.links, "links", self._tile_bytes, self._for_links)

    def read_codes(self, start: int, stop: int) -> tuple[Array, Array]:
        return frozen(self._graph.codes.read("codes", start, stop)), np.arange(start, stop)

    def links_of(self, positions: Array, count: int | None = None) -> Array:
        return self._links.look_up(positions, count)

    def from_leaves(self, codes: Array, own: Array, walk: Walk, leaves: Array) -> Array:
        """Give the beams of some queries, after some steps from the nearest rows of `leaves`.

        A query is never offered its `own` position, which is -1 for a new row.
        """
        found = np.full((len(codes), walk.least), beams.EMPTY)
        starts, stops = self._index.leaf_ranges(walk.least + 1)
        table, most = self._graph.codes, max(1, self._tile_bytes // codes.shape[1])
        visits = [
            (who, starts[leaf] + part.start, starts[leaf] + part.stop)
            for groups in in_rounds(leaves)
            for leaf, who in groups.items()
            for part in spans(stops[leaf] - starts[leaf], most)
        ]
        reads = ((partial(self.read_codes, start, stop), stop - start) for _, start, stop in visits)
        for (who, *_), leaf in zip(visits, table.each(reads, codes.shape[1]), strict=True):
            beams.offer_all(found, codes, own, who, *leaf)
        # A tight cluster can be near a query though its centre is not, and no link need lead to it.
        rows, positions = table.read_all(("scouts", "scout_positions"))
        beams.offer_all(found, codes, own, np.arange(len(codes)), frozen(rows), positions.copy())
        if not walk.steps:
            return found
        found = np.pad(found, [(0, 0), (0, walk.spare)], constant_values=beams.EMPTY)
        return self._advance(found, codes, own, walk)

    def from_links(self, codes: Array, own: Array, walk: Walk) -> Array:
        """Give the beams of the rows at the positions `own`, after some steps from their links."""
        found = np.full((len(codes), walk.width), beams.EMPTY)
        return self._advance(found, codes, own, walk, self.links_of(own))

    def _advance(
        self, found: Array, codes: Array, own: Array, walk: Walk, first: Array | None = None
    ) -> Array:
        n, count = len(found), max(_FOLLOWS, math.ceil(_SHARE * walk.width))
        seen, limits = np.zeros((n, 1 << walk.seen_bits), np.uint16), np.full(n, beams.EMPTY)
        cut = walk.k, 1 + _SLACK * math.sqrt(walk.spare), walk.least

        def offer(candidates: Array, queries: Array) -> None:
            pairs = beams.unseen(candidates, queries, own, seen, walk.seen_bits)
            for who, positions, rows, places in self._codes.visit(*pairs):
                beams.offer_pairs(found, limits, codes, who, rows, places, positions)

        if first is not None:
            offer(first, np.arange(n, dtype=np.int32))
        for _ in range(walk.steps):
            queries, followed = beams.take_unfollowed(found, limits, *cut, count)
            for some in spans(queries.size, _FOLLOWS * n):
                offer(self.links_of(followed[some], FOLLOWED), queries[some])
        return found


def candidates_along_graph(
    index: Index,
    queries: Array,
    own: Array | None,
    k: int,
    probes: int,
    *,
    as_new: bool,
    tile_bytes: int,
    room: int,
) -> Array:
    """Give positions among which are about the k nearest of each query, other than its `own`.

    A training row starts from its links, unless it is to be searched for `as_new`.
    """
    graph = index.graph
    assert graph
    linked = own is not None and not as_new
    if own is not None and linked and k <= graph.k:
        return Walker(index, tile_bytes, 0).links_of(own, n_measured(graph.k))
    own = np.full(len(queries), -1) if own is None else np.array(own, np.int64)
    steps, entries = (STEPS_FROM_LINKS, 0) if linked else (STEPS_FROM_LEAVES, ENTRY_LEAVES)
    walk = Walk(k, probes, steps, entries)
    origin, each, found = graph.codes.read("origin"), walk.query_bytes(index.width), []
    height = max(1, min(len(queries), room // each))
    walker = Walker(index, tile_bytes, max(0, room - height * each))
    leaves = None if linked else Prober(index.table, tile_bytes).choose(queries, walk.leaves)
    for rows in spans(len(queries), height):
        asked = encode(queries[rows], origin, graph.spread), own[rows], walk
        if leaves is None:
            best = walker.from_links(*asked)
        else:
            best = walker.from_leaves(*asked, leaves[rows])
        found.append(beams.positions_in(best[:, : n_measured(k)]))
    return np.concatenate(found)


def nearest_of(
    index: Index, queries: Array, candidates: Array, k: int, tile_bytes: int
) -> tuple[Array, Array]:
    """Measure each query's candidates exactly, and give the k nearest, as `Nearest` holds them."""
    distances, ids = np.full(candidates.size, np.inf), np.full(candidates.size, NO_ROW)
    stored = Blocks(index.table, "rows", tile_bytes)
    for slots, _, rows, places in stored.visit(candidates):
        who = slots.astype(np.int64) // candidates.shape[1]
        distances[slots] = measure_pairs(SQUARED, queries, who, rows, places.astype(np.int64))
    found = candidates.ravel() >= 0
    ids[found] = index.ids_at(candidates.ravel()[found])
    order = np.lexsort([each.reshape(candidates.shape) for each in (ids, distances)])[:, :k]
    order += candidates.shape[1] * np.arange(len(candidates))[:, None]
    return distances[order], ids[order]
