"""Answering one batch of queries from an index, inside one task."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import Budget
from dask_dimred.neighbors.index import LINKED, Criterion, Index
from dask_dimred.neighbors.probing import Prober, prober_bytes
from dask_dimred.neighbors.walking import ENTRY_LEAVES, candidates_along_graph, nearest_of
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.search import nndescent
from dask_dimred.numerics.search.pairs import for_numba, frozen
from dask_dimred.numerics.search.scan import (
    EDGE_BYTES,
    NO_ROW,
    Nearest,
    Scanner,
    Within,
    by_choice,
    nearer_half,
    without_own,
)
from dask_dimred.numerics.search.sketch import SKETCH_WIDTH
from dask_dimred.numerics.search.walk import DEGREE, walk

_BYTES_PER_NEIGHBOUR = 64
_BYTES_PER_PROBE = 64
_LEAST_BEAM = 10
_MOST_WALKING_BYTES = 2**29


@dataclass(frozen=True)
class Search:
    """A criterion, and the probes and the memory for it.

    Attributes
    ----------
    probes : int
        0 compares each query with every row that could be near enough. Later parts of the index
        have their own.
    edges_per_row : int
        For a radius, the most neighbours that a query is expected to have.
    as_new : bool
        Whether training rows do without their own links, so as to show the recall of new rows.
    """

    index: Index
    criterion: Criterion
    probes: int
    budget: Budget
    edges_per_row: int = 0
    as_new: bool = False

    @property
    def parts(self) -> list["Search"]:
        first, *later = self.index.parts
        searches = (replace(self, index=part, probes=part.probes) for part in later)
        return [replace(self, index=first), *searches]

    @property
    def algorithm(self) -> str:
        """How it searches. Links lead to the nearest rows, and not to all within a radius."""
        if not self.probes:
            return "brute"
        return self.index.algorithm if self.criterion.radius is None else "partition"

    @property
    def sought(self) -> int:
        """The neighbours that it looks for, of which it gives the nearest.

        A walk for fewer than its graph was made for would be narrower than the one whose recall was
        measured, and miss more.
        """
        graph = self.index.graph if self.algorithm == "graph" else None
        return max(self.criterion.k, graph.k if graph else 0)

    @property
    def walking_bytes(self) -> int:
        """What is set aside for walks along a graph, which divide a batch to fit in it."""
        return min(_MOST_WALKING_BYTES, (self.budget.task - self.budget.temporaries) // 5)

    @property
    def fixed_bytes(self) -> int:
        """What a task needs for a batch of any size, beside its tiles."""
        index = self.index
        if index.additions:
            return max(part.fixed_bytes for part in self.parts)
        nbytes = 32 * index.n_leaves + (prober_bytes(index.table) if self.probes else 0)
        if self.algorithm == "graph":
            nbytes += self.walking_bytes
        elif self.probes > 1:  # the leaves that wait for the second round
            nbytes += min(self.budget.tile, index.n_rows * (index.row_bytes + 8))
        if self.algorithm == "nndescent":
            nbytes += int(np.diff(index.segment_edges).max()) * (index.row_bytes + 4 * DEGREE + 24)
        return nbytes

    @property
    def bytes_per_query(self) -> int:
        if self.index.additions:
            merging = _BYTES_PER_NEIGHBOUR * self.criterion.k
            return merging + max(part.bytes_per_query for part in self.parts)
        sketched = 8 * SKETCH_WIDTH * self.index.metric.sparse
        found = _BYTES_PER_NEIGHBOUR * (self.sought + 1) + EDGE_BYTES * self.edges_per_row
        probed = _BYTES_PER_PROBE * self.probes * (1 + (self.algorithm == "nndescent"))
        if self.algorithm == "graph":
            found, probed = 2 * found, _BYTES_PER_PROBE * ENTRY_LEAVES
        return 2 * self.index.row_bytes + sketched + found + probed

    def answer(
        self, queries: Block, own: Array | None = None, positions: Array | None = None
    ) -> tuple[Block, ...]:
        """Give distances and row numbers, or for a radius one CSR block of distances.

        The prepared `queries` that are training rows leave out their `own` row numbers. An index
        with a graph also needs their `positions`. They are all of one part.
        """
        home = self.index.part_at(own[0]) if own is not None and own.size else None
        found: list[tuple[Array, ...]] = []
        for at, (part, first) in enumerate(zip(self.parts, self.index.part_edges, strict=False)):
            local = (
                None if at != home or each is None else each - first for each in (own, positions)
            )
            held = sum(each[0].size for each in found)
            distances, ids, *who = part._in_part(queries, held, *local)
            found.append((distances, np.where(ids == NO_ROW, ids, ids + first), *who))
        if self.criterion.radius is None:
            return reduce(nearer_half, found)
        distances, ids, asking = map(np.concatenate, zip(*found, strict=True))
        order = np.lexsort((ids, distances, asking)) if found[1:] else slice(None)
        starts = np.searchsorted(asking[order], np.arange(queries.shape[0] + 1))
        shape = (queries.shape[0], self.index.n_total)
        return (sp.csr_array((distances[order], ids[order], starts), shape),)

    def _in_part(
        self,
        queries: Block,
        held_edges: int,
        own: Array | None = None,
        positions: Array | None = None,
    ) -> tuple[Array, ...]:
        """Give distances and row numbers. For a radius they are flat, and their queries follow."""
        run, index = Run(self, queries, own is not None, held_edges), self.index
        if self.algorithm == "graph":
            run.follow_links(positions)
        elif self.probes:
            run.probe()
        else:
            run.scan_all(np.arange(queries.shape[0]), range(index.n_leaves))
        if isinstance(run.keeper, Nearest):
            found = index.metric.reported(run.keeper.limits), run.keeper.ids
            return found if own is None else without_own(*found, own)
        who, ids, distances = run.keeper.edges()
        others = slice(None) if own is None else ids != own[who]
        return distances[others], ids[others], who[others]


class Run:
    """One batch on its way through the leaves."""

    def __init__(self, search: Search, queries: Block, one_more: bool, held_edges: int = 0) -> None:
        self._search, self._index, self._queries = search, search.index, queries
        self._tile_bytes, metric = search.budget.tile, search.index.metric
        (k, radius), n = search.criterion, queries.shape[0]
        self._k = k + one_more
        self.keeper: Nearest | Within
        if radius is None:
            self.keeper = Nearest(n, self._k)
        else:
            room = search.budget.task - search.budget.temporaries - search.fixed_bytes
            self.keeper = Within(n, metric, radius, room // EDGE_BYTES - held_edges)
        self._scanner = Scanner(metric, for_numba(queries), self.keeper, self._tile_bytes)
        self._starts, self._stops = self._index.leaf_ranges(self._k if radius is None else None)

    def _read(self, leaves: Iterable[int]) -> Iterator[tuple[int, Block, Array]]:
        """Yield the rows and row numbers of some leaves, each after its place among those."""
        at = np.fromiter(leaves, np.int64)
        wanted = zip(itertools.count(), self._starts[at].tolist(), self._stops[at].tolist())
        return self._index.read_leaves(wanted, self._tile_bytes)

    def scan_all(self, who: Array, leaves: range, *, tagged: bool = False) -> None:
        """Show every one of `leaves` to `who`. A `tagged` label is `row * n_leaves + leaf`."""
        for at, rows, ids in self._read(leaves if who.size else ()):
            labels = ids * self._index.n_leaves + leaves[at] if tagged else ids
            self._scanner.scan(who, rows, labels)

    def probe(self) -> None:
        chosen = Prober(self._index.table, self._tile_bytes, self._index.metric).choose(
            self._queries, self._search.probes
        )
        if self._search.algorithm == "nndescent":
            kinds = self._index.table.read("cell_kinds")
            linked = (chosen != NO_ROW) & (kinds.take(chosen, mode="clip") == LINKED)
            self._walk(np.where(linked, chosen, -1))
            chosen[linked] = NO_ROW
        self._scan_chosen(chosen)
        self._complete()

    def follow_links(self, own: Array | None) -> None:
        search, queries, tile = self._search, self._scanner.queries, self._tile_bytes
        assert isinstance(self.keeper, Nearest)
        if not len(queries):
            return
        asked = self._index, queries, own, search.sought, search.probes
        found = candidates_along_graph(
            *asked, as_new=search.as_new, tile_bytes=tile, room=search.walking_bytes
        )
        found = found if own is None else np.column_stack([own, found])
        self.keeper.limits, self.keeper.ids = nearest_of(self._index, queries, found, self._k, tile)
        self._complete()

    def _complete(self) -> None:
        """Search exactly for the queries that have met fewer than k rows."""
        if isinstance(self.keeper, Nearest):
            short = np.flatnonzero(self.keeper.ids[:, -1] == NO_ROW)
            self.keeper.limits[short], self.keeper.ids[short] = np.inf, NO_ROW
            self.scan_all(short, range(self._index.n_leaves))

    def _scan_chosen(self, chosen: Array) -> None:
        """Scan the first choices, and then the rest, which then meet a tight limit.

        Leaves that come in both rounds are kept, up to a tile, and the others are read ahead.
        """
        first, rest = by_choice(chosen[:, :1]), by_choice(chosen[:, 1:])
        both = np.array([leaf for leaf in first if leaf in rest], np.int64)
        held = np.cumsum(self._stops[both] - self._starts[both]) * (self._index.row_bytes + 8)
        kept, later = set(both[held <= self._tile_bytes].tolist()), []
        visits = [*first.items(), *(each for each in rest.items() if each[0] not in kept)]
        for visit, rows, ids in self._read(leaf for leaf, _ in visits):
            leaf, who = visits[visit]
            self._scanner.scan(who, rows, ids)
            if leaf in kept:
                later.append((rest[leaf], rows.copy(), ids.copy()))
        for each in later:
            self._scanner.scan(*each)

    def _walk(self, leaves: Array) -> None:
        """Enter the graph of each segment that holds some of a query's `leaves`, from those."""
        index, probes = self._index, self._search.probes
        assert isinstance(self.keeper, Nearest)
        segment_of = np.searchsorted(index.segment_edges, self._starts, side="right") - 1
        segments = np.where(leaves < 0, NO_ROW, segment_of[leaves])
        distinct = np.sort(segments, axis=1)
        distinct[:, 1:][distinct[:, 1:] == distinct[:, :-1]] = NO_ROW
        spread = np.linspace(0, 1, 1 + math.ceil(math.log2(1 + probes) / 2), endpoint=False)
        for segment, who in by_choice(distinct).items():
            start, stop = index.segment_edges[segment : segment + 2]
            (rows, ids), links = index.read(start, stop), index.table.read("links", start, stop)
            first, size = (
                self._starts[leaves[who]] - start,
                (self._stops - self._starts)[leaves[who]],
            )
            entries = (first[..., None] + size[..., None] * spread).astype(np.int32)
            entries[segments[who] != segment] = -1
            walk(
                nndescent.pair_function(index.metric),
                self._scanner.queries,
                who,
                frozen(entries.reshape(who.size, -1)),
                for_numba(rows),
                frozen(ids),
                frozen(links),
                max(self._k, _LEAST_BEAM) + probes,
                self.keeper.limits,
                self.keeper.ids,
            )
