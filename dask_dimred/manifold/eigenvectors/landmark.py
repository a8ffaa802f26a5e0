"""The eigenproblem on landmarks (Vladymyrov and Carreira-Perpiñán).

Each row is written as weights P on its nearest landmarks. The embedding is `P @ Z`, where Z holds
the bottom eigenvectors of `P.T @ M @ P` against `P.T @ P`, or for a normalised form against
`P.T @ diag(M) @ P`. All are sums over batches.
"""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.quadratic_form import QuadraticForm, compacted, diagonal_of
from dask_dimred.graph.search import room_for_lookups, rows_at
from dask_dimred.manifold.barycentres import tile_height
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.manifold import bottom, local
from dask_dimred.numerics.search.pairs import for_numba
from dask_dimred.numerics.search.scan import Nearest, Scanner
from dask_dimred.numerics.spectrum import signs_of
from dask_dimred.storage.tables import Layout, Table, end_to_end, row_arrays, write_segment

# A sum is sparse, at 12 bytes an entry, and at worst full.
_BYTES_PER_SUM = 12


def _names(count: int) -> tuple[str, str]:
    """Name P's columns and values by the number of landmarks, since a fit may solve twice."""
    return f"nearest{count}", f"shares{count}"


@dataclass(frozen=True)
class _Shares:
    """The matrix P, as two arrays of a table."""

    table: Table
    count: int

    def _block(self, nearest: Array, shares: Array) -> Block:
        starts = np.arange(0, nearest.size + 1, nearest.shape[1], dtype=np.int32)
        return sp.csr_array((shares.ravel(), nearest.ravel(), starts), (len(nearest), self.count))

    def read(self, positions: slice) -> Block:
        start, stop = positions.start, positions.stop
        return self._block(*(self.table.read(name, start, stop) for name in _names(self.count)))

    def take(self, positions: Array) -> Block:
        return self._block(*(self.table.take(name, positions) for name in _names(self.count)))


@dataclass(frozen=True)
class MixedVectors:
    """Eigenvectors as `P @ Z`, by position."""

    shares: _Shares
    at_landmarks: Array

    def read(self, positions: slice) -> Array:
        return np.asarray(self.shares.read(positions) @ self.at_landmarks)

    def take(self, positions: Array) -> Array:
        return np.asarray(self.shares.take(positions) @ self.at_landmarks)


def solve(
    form: QuadraticForm, graph: KnnGraph, numbers: Array, k: int, budget: Budget
) -> tuple[Array, MixedVectors]:
    """Give k eigenvalues and their vectors, with the rows `numbers` as landmarks."""
    shares = _find_shares(graph, graph.positions_of(numbers), k, budget)
    segments = list(zip(range(form.n_segments)))
    cost = for_each("landmark-cost", partial(_cost, shares, form, budget), segments)
    if form.normalised:
        mass = for_each("landmark-mass", partial(_weighted_mass, shares, form, budget), segments)
    else:
        mass = for_each("landmark-mass", partial(_mass, shares), list(zip(graph.batches)))
    sums = (each.merged(operator.add).run(lazy=form.table.lazy)[0] for each in (cost, mass))
    found = bottom.of_dense(next(sums).toarray(), next(sums).toarray(), k)
    return found.values, MixedVectors(shares, found.vectors * signs_of(found.vectors.T))


def _with_shares(
    shares: _Shares, form: QuadraticForm, budget: Budget, segment: int
) -> Iterator[tuple[Block, Block]]:
    """Yield some of a segment's constraints at a time, with the rows of P that they involve."""
    block, k = form.segment(segment), shares.table.layouts[_names(shares.count)[0]].tail[0]
    width = max(1, block.nnz // max(1, block.shape[0]))
    # A constraint meets at most `width * k` landmarks, and usually a third as many.
    for rows in spans(block.shape[0], max(1, room_for_lookups(budget) // (48 * width * k))):
        constraints, positions = compacted(block[rows])
        yield constraints, shares.take(positions)


def _cost(shares: _Shares, form: QuadraticForm, budget: Budget, segment: int) -> Block:
    total = sp.csr_array((shares.count, shares.count))
    for constraints, own in _with_shares(shares, form, budget, segment):
        errors = constraints @ own
        total = total + errors.T.tocsr() @ errors
    return total


def _mass(shares: _Shares, batch: slice) -> Block:
    own = shares.read(batch)
    return own.T.tocsr() @ own


def _weighted_mass(shares: _Shares, form: QuadraticForm, budget: Budget, segment: int) -> Block:
    total = sp.csr_array((shares.count, shares.count))
    for constraints, own in _with_shares(shares, form, budget, segment):
        total = total + own.T.tocsr() @ (sp.diags_array(diagonal_of(constraints)) @ own)
    return total


def _find_shares(graph: KnnGraph, positions: Array, n_components: int, budget: Budget) -> _Shares:
    rows, places = rows_at(graph.index, positions)
    table = Table(graph.table.files, {}).extended(
        row_arrays(f"landmarks{positions.size}", rows[places])
    )
    sharer = _Sharer(graph.index, table, positions, n_components, budget)
    tasks = for_each("landmark-weights", sharer, list(enumerate(graph.batches)))
    return _Shares(replace(table, layouts=end_to_end(tasks.run(lazy=table.lazy))), positions.size)


def _landmarks_per_row(n_components: int) -> int:
    """Landmarks lie far apart, so more than the dimension needs would reach across folds."""
    return 1 + max(6, n_components + 2, min(3 * n_components, 20))


@dataclass(frozen=True)
class _Sharer:
    """Writes a batch's rows of P."""

    index: Index
    table: Table
    positions: Array
    n_components: int
    budget: Budget

    def __call__(self, segment: int, batch: slice) -> dict[str, Layout]:
        index, m = self.index, self.positions.size
        landmarks = self.table.read_rows(f"landmarks{m}", index.width, 0, m)
        rows = index.read(batch.start, batch.stop)[0]
        k = min(m, _landmarks_per_row(self.n_components))
        n = rows.shape[0]
        found, shares = Nearest(n, k), np.empty((n, k))
        scanner = Scanner(index.metric, for_numba(rows), found, self.budget.tile)
        scanner.scan(np.arange(n), landmarks, np.arange(m))
        for some in spans(n, tile_height(k, self.budget)):
            grams = local.local_grams(rows[some], landmarks, found.ids[some])
            shares[some] = local.fading_barycentres(grams)
        # A landmark stands for itself alone, so that P has full rank, also where rows repeat.
        own = np.flatnonzero((batch.start <= self.positions) & (self.positions < batch.stop))
        at = self.positions[own] - batch.start
        found.ids[at], shares[at] = (own[:, None] + np.arange(k)) % m, np.eye(1, k)
        arrays = dict(zip(_names(m), (found.ids.astype(np.int32), shares), strict=True))
        return write_segment(self.table.files, segment, arrays)


# What the solver costs, for m landmarks among n rows.


def task_bytes(m: int, row_bytes: int, budget: Budget) -> int:
    sums = (PARTIALS_ALIVE + 1) * _BYTES_PER_SUM * m**2
    return budget.temporaries + room_for_lookups(budget) + m * row_bytes + sums


def client_bytes(m: int) -> int:
    return (4 * 8 + _BYTES_PER_SUM) * m**2


def stored_bytes(n: int, n_components: int) -> int:
    return 12 * n * _landmarks_per_row(n_components)
