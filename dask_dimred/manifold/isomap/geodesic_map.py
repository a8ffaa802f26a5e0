"""What Isomap keeps, and how it places a new row: through its neighbours to each landmark."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.engine.compute.batches import Batches
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.graph.new_rows import place_rows, transform_rows
from dask_dimred.graph.search import GraphSearch, room_for_lookups
from dask_dimred.graph.shortest_paths import GEODESICS
from dask_dimred.manifold.classical_scaling import as_kernel
from dask_dimred.neighbors.index import Criterion
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.graph import Adjacency, through_neighbours
from dask_dimred.numerics.manifold.scaling import Axes
from dask_dimred.storage.tables import Table


@dataclass(frozen=True, eq=False)
class GeodesicMap:
    """The search, a table of each position's path lengths, and the positions that were pruned."""

    neighbourhood: GraphSearch
    table: Table
    axes: Axes
    closed: Array

    def leaving_out(self, columns: Array) -> "GeodesicMap":
        """Give the map for rows that have these empty columns too."""
        index = self.neighbourhood.index
        index = replace(index, metric=replace(index.metric, left_out=columns))
        return replace(self, neighbourhood=replace(self.neighbourhood, index=index))

    def place(self, matrix: Matrix) -> Batches:
        rule = partial(_scores, self.axes, self.closed)
        return place_rows(self.neighbourhood, self.table, rule, self.axes.offset.size, matrix)

    def transform(self, matrix: Matrix) -> Any:
        rule = partial(_scores, self.axes, self.closed)
        return transform_rows(self.neighbourhood, self.table, rule, self.axes.offset.size, matrix)


def _scores(axes: Axes, closed: Array, table: Table, search: Search, queries: Block) -> Array:
    edges, layout, scores = _edges(search, queries), table.layouts[GEODESICS], []
    edges = edges._replace(lengths=_avoiding(closed, edges))
    most = room_for_lookups(search.budget) // (layout.row_bytes + 40)
    for distinct, near in _sharing(edges, most):
        known = table.take(GEODESICS, distinct)
        for rows in spans(near.starts.size - 1, max(1, search.budget.tile // (8 * known.shape[1]))):
            some = near._replace(starts=near.starts[rows.start : rows.stop + 1])
            scores.append(axes.place(as_kernel(through_neighbours(some, known))))
        del known
    return np.concatenate(scores)


def _sharing(edges: Adjacency, most: int) -> Iterator[tuple[Array, Adjacency]]:
    """Yield runs of queries with up to `most` distinct neighbours: those, and the edges to them."""
    starts, targets, lengths = edges
    ascending = np.sort(targets)
    distinct = ascending[np.diff(ascending, prepend=-1) > 0]
    count = min(starts.size - 1, -(-distinct.size // max(1, most)))
    if count == 1:
        yield distinct, Adjacency(starts, distinct.searchsorted(targets), lengths)
        return
    del ascending, distinct
    for rows in spans(starts.size - 1, -(-(starts.size - 1) // count)):
        own = slice(starts[rows.start], starts[rows.stop])
        part = starts[rows.start : rows.stop + 1] - own.start
        yield from _sharing(Adjacency(part, targets[own], lengths[own]), most)


def _edges(search: Search, queries: Block) -> Adjacency:
    """Give each query's neighbours. One with none within the radius gets its nearest row."""
    answer = search.answer(queries)
    if search.criterion.radius is None:
        lengths, targets = answer
        return Adjacency(
            np.arange(0, targets.size + 1, targets.shape[1]), targets.ravel(), lengths.ravel()
        )
    within: sp.csr_array = answer[0]
    degrees = np.diff(within.indptr)
    targets, lengths = within.indices.astype(np.int64), within.data
    if (alone := np.flatnonzero(degrees == 0)).size:
        length, target = replace(search, criterion=Criterion(1)).answer(queries[alone])
        targets = np.insert(targets, within.indptr[alone], target[:, 0])
        lengths = np.insert(lengths, within.indptr[alone], length[:, 0])
    return Adjacency(np.append(0, np.maximum(degrees, 1).cumsum()), targets, lengths)


def _avoiding(closed: Array, edges: Adjacency) -> Array:
    """Make the edges to pruned rows endless, unless a query is that row or has no others."""
    avoided = np.isin(edges.targets, closed) & (edges.lengths > 0)
    trapped = np.logical_and.reduceat(avoided, edges.starts[:-1])
    return np.where(avoided & ~np.repeat(trapped, np.diff(edges.starts)), np.inf, edges.lengths)
