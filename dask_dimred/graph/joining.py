"""Joining the connected components of a graph by their shortest links, in Borůvka's rounds."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.errors import InputError
from dask_dimred.graph.components import MOST_COMPONENTS, ConnectedComponents, label_rows
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import Edges, KnnGraph
from dask_dimred.graph.precomputed import Reading
from dask_dimred.graph.search import room_for_lookups, rows_at
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, even, ranges, spans
from dask_dimred.numerics.search.pairs import for_numba
from dask_dimred.numerics.search.scan import Nearest, Scanner
from dask_dimred.storage.tables import Table

# The rows that are compared with all others in a round. Larger components send a sample.
_PROBES, _PROBES_PER_TASK = 4000, 1000
# A task compares its probes with one stretch of the rows: this long, unless that makes too many.
_STRETCH, _MOST_STRETCHES = 2**15, 32

_NO_LINKS = Edges(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def join_components(
    fit: GraphFit, graph: Stage[KnnGraph], components: Stage[ConnectedComponents], *, allowed: bool
) -> Stage[Edges]:
    """Declare the search for links that connect the graph, or its refusal if none are `allowed`."""
    # A connected graph needs no tasks. Each round halves the groups, and reads a dense matrix.
    rounds = fit.n_rows.bit_length() * (
        allowed and fit.request.precomputed and not fit.matrix.sparse
    )
    cost = fit.cost(room=fit.budget.temporaries, tasks=0, passes=(0, rounds))
    return Stage("join-components", _spanning_links, fit, graph, components, allowed, cost=cost)


def _check_joinable(fit: GraphFit, components: ConnectedComponents, allowed: bool) -> None:
    more = "a larger n_neighbors" if fit.k else "a larger `radius`"
    if components.count > 1 and fit.request.precomputed and fit.matrix.sparse:
        raise InputError(
            f"{components}, and X has no distances by which to join them. Use {more}, with a graph "
            "that lists so many neighbours; or give the features, or all the distances."
        )
    if components.count > MOST_COMPONENTS:
        raise InputError(f"{components}. Up to {MOST_COMPONENTS:,} can be joined. Use {more}.")
    if components.count > 1 and not allowed:
        raise InputError(
            f"{components}. Use {more}, embed each alone, or let disconnected='connect' join them."
        )


def _spanning_links(
    fit: GraphFit, graph: KnnGraph, components: ConnectedComponents, allowed: bool
) -> Edges:
    """Give links that connect all components, as a minimum spanning tree of them would."""
    _check_joinable(fit, components, allowed)
    if components.count == 1:
        return _NO_LINKS
    table, count, found = label_rows(components), components.count, []
    groups = np.arange(count, dtype=np.int32)
    while count > 1:
        sizes = np.bincount(groups, components.sizes).astype(np.int64)
        if fit.request.precomputed:
            links = _listed_links(fit, groups[table.read("labels")], sizes)
        else:
            links = _Round(graph.index, table, groups, fit.budget).links(sizes)
        ends = tuple(groups[table.take("labels", end)] for end in links[:2])
        joined = sp.coo_array((np.ones(links.lengths.size), ends), (count, count))
        count, merged = csgraph.connected_components(joined, directed=False)
        groups = merged[groups]
        found.append(links)
    return Edges(*map(np.concatenate, zip(*found, strict=True)))


def _shortest(own: Array, lengths: Array) -> Array:
    """Say where each group in `own` has its least length."""
    order = np.lexsort((lengths, own))
    return order[np.unique(own[order], return_index=True)[1]]


def _listed_links(fit: GraphFit, own: Array, sizes: Array) -> Edges:
    """Find the shortest link out of every group but the largest, in a matrix of all distances."""
    targets, lengths = Reading.of(fit).nearest_outside(own)
    best = np.delete(_shortest(own, lengths), sizes.argmax())
    return Edges(best, targets[best], lengths[best])


def _probes(table: Table, groups: Array, strides: Array) -> Array:
    """Give every `strides[g]`-th position of each group g; none where that is 0."""
    seen, found = np.zeros(strides.size, np.int64), []
    for rows in spans(table.layouts["labels"].shape[0], 2**18):
        own = groups[table.read("labels", rows.start, rows.stop)]
        at = np.flatnonzero(strides[own])
        at = at[np.argsort(own[at], kind="stable")]
        own = own[at]
        ranks = seen[own] + np.arange(own.size) - np.searchsorted(own, own)
        found.append(at[ranks % strides[own] == 0] + rows.start)
        seen += np.bincount(own, minlength=strides.size)
    return np.concatenate(found)


@dataclass(frozen=True)
class _Round:
    """The components, merged so far into `groups`."""

    index: Index
    table: Table
    groups: Array
    budget: Budget

    def _scan(
        self, inside: bool, positions: Array, own: Array, stretch: slice
    ) -> tuple[Array, Array]:
        index, tile = self.index, self.budget.tile
        rows, places = rows_at(index, positions)
        found = Nearest(positions.size, 1)
        scanner = Scanner(index.metric, for_numba(rows[places]), found, tile)
        for part in spans(stretch.stop - stretch.start, max(1, tile // (4 * index.row_bytes))):
            span = slice(stretch.start + part.start, stretch.start + part.stop)
            rows = index.table.read_rows("rows", index.width, span.start, span.stop)
            groups = self.groups[self.table.read("labels", span.start, span.stop)]
            present = np.isin(own, groups)
            if not (inside or present.all()):
                scanner.scan(np.flatnonzero(~present), rows, np.arange(span.start, span.stop))
            for group in np.unique(own[present]):
                if (at := np.flatnonzero((groups == group) == inside)).size:
                    scanner.scan(np.flatnonzero(own == group), rows[at], at + span.start)
        return found.ids[:, 0], found.limits[:, 0]

    def nearest(self, positions: Array, own: Array, *, inside: bool) -> tuple[Array, Array]:
        """For each position, find the nearest row inside or outside its group in `own`."""
        index, nearest = self.index, []
        fitting = max(1, room_for_lookups(self.budget) // (3 * index.row_bytes + 64))
        probes = ranges(even(positions.size, min(fitting, _PROBES_PER_TASK)))
        stretches = ranges(even(index.n_rows, max(_STRETCH, index.n_rows // _MOST_STRETCHES + 1)))
        work = [(positions[some], own[some], rows) for some in probes for rows in stretches]
        tasks = for_each("join-components", partial(self._scan, inside), work)
        results = tasks.run(lazy=self.table.lazy)
        for same_probes in spans(len(work), len(stretches)):
            ids, limits = map(np.array, zip(*results[same_probes], strict=True))
            best = limits.argmin(axis=0), np.arange(ids.shape[1])
            nearest.append((ids[best], index.metric.reported(limits[best])))
        found, lengths = zip(*nearest, strict=True)
        return np.concatenate(found), np.concatenate(lengths)

    def links(self, sizes: Array) -> Edges:
        """Find the shortest link out of every group but the largest."""
        others = np.arange(sizes.size) != sizes.argmax()
        most = _PROBES if sizes[others].sum() <= _PROBES else max(1, _PROBES // others.sum())
        strides = -(-sizes // most) * others
        task = for_each("pick-probes", _probes, [(self.table, self.groups, strides)])
        (probes,) = task.run(lazy=self.table.lazy)
        own = self.groups[self.table.take("labels", probes)]
        targets, lengths = self.nearest(probes, own, inside=False)
        best = _shortest(own, lengths)
        links, own = Edges(probes[best], targets[best], lengths[best]), own[best]
        # The link from a sample is shortened by going back and forth between its two sides.
        sampled = np.flatnonzero(strides[own] > 1)
        for _ in range(2 if sampled.size else 0):
            sources = self.nearest(links.targets[sampled], own[sampled], inside=True)[0]
            found = sources, *self.nearest(sources, own[sampled], inside=False)
            for column, values in zip(links, found, strict=True):
                column[sampled] = values
        return links
