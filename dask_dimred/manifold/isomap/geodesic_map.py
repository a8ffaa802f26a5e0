"""What Isomap keeps, and how it places a new row: through its neighbours to each landmark."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.engine.compute.batches import Batches
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.graph.search import GraphSearch, place_new, room_for_lookups
from dask_dimred.manifold.distances import as_kernel
from dask_dimred.manifold.isomap.geodesics import GEODESICS
from dask_dimred.neighbors.index import Criterion
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.graph import Adjacency, through_neighbours
from dask_dimred.numerics.manifold.scaling import Axes
from dask_dimred.storage.tables import Table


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


@dataclass(frozen=True, eq=False)
class GeodesicMap:
    """The search, a table of each position's path lengths, and the positions that were pruned."""

    neighbourhood: GraphSearch
    table: Table
    axes: Axes
    closed: Array

    def _avoiding_closed(self, edges: Adjacency) -> Array:
        """Make the edges to pruned rows endless, unless a query is that row or has no others."""
        avoided = np.isin(edges.targets, self.closed) & (edges.lengths > 0)
        trapped = np.logical_and.reduceat(avoided, edges.starts[:-1])
        return np.where(avoided & ~np.repeat(trapped, np.diff(edges.starts)), np.inf, edges.lengths)

    def _scores(self, search: Search, queries: Block) -> Array:
        edges, layout, scores = _edges(search, queries), self.table.layouts[GEODESICS], []
        lengths, starts = self._avoiding_closed(edges), edges.starts
        each = int(np.diff(starts).max()) * (layout.row_bytes + 40) + 24 * layout.tail[0]
        for rows in spans(queries.shape[0], max(1, room_for_lookups(search.budget) // each)):
            own = slice(starts[rows.start], starts[rows.stop])
            distinct, places = np.unique(edges.targets[own], return_inverse=True)
            near = Adjacency(starts[rows.start : rows.stop + 1] - own.start, places, lengths[own])
            found = through_neighbours(near, self.table.take(GEODESICS, distinct))
            scores.append(self.axes.place(as_kernel(found)))
        return np.concatenate(scores)

    def place(self, matrix: Matrix) -> tuple[Batches, Array]:
        """Make the tasks that place the rows of `matrix`, and give the scores of no rows."""
        near, own = self.neighbourhood, self
        if matrix.lazy:
            own = replace(self, neighbourhood=near.for_workers(), table=for_workers(self.table))
        search = own.neighbourhood.search(current_budget(lazy=matrix.lazy, threaded=True))
        return place_new(search, own._scores, self.axes.offset.size, matrix)

    def transform(self, matrix: Matrix) -> Any:
        batches, none = self.place(matrix)
        return batches.arrays([none])[0]
