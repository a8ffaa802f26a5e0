"""The eigenproblem on landmarks (Vladymyrov and Carreira-Perpiñán).

Each row is written as weights P on its nearest landmarks. The embedding is `P @ Z`, where Z holds
the bottom eigenvectors of `P.T @ M @ P` against `P.T @ P`, or for a normalised form against
`P.T @ diag(M) @ P`. All are sums over batches.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE
from dask_dimred.engine.compute.stages import Counts
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.quadratic_form import QuadraticForm, compacted, diagonal_of
from dask_dimred.graph.search import room_for_lookups, rows_at
from dask_dimred.manifold.barycentres import tile_height
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.manifold import bottom, local
from dask_dimred.numerics.search.scan import nearest
from dask_dimred.numerics.spectrum import signs_of
from dask_dimred.storage.tables import (
    READ_THROUGH,
    Layout,
    Table,
    end_to_end,
    row_arrays,
    write_segment,
)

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

    def _block(self, columns: Array, shares: Array) -> Block:
        starts = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
        return sp.csr_array((shares.ravel(), columns.ravel(), starts), (len(columns), self.count))

    def read(self, positions: slice) -> Block:
        start, stop = positions.start, positions.stop
        return self._block(*self.table.read_all(_names(self.count), start, stop))

    def take(self, positions: Array) -> Block:
        takes = (partial(self.table.take, name, positions) for name in _names(self.count))
        return self._block(*self.table.together(*takes))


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
    step = partial(_sums, shares, form, budget)
    tasks = for_each("landmark-sums", step, list(enumerate(graph.batches))).merged(operator.add)
    (sums,), m = tasks.run(lazy=form.table.lazy), shares.count
    cost, mass = (upper + sp.triu(upper, 1).T for upper in (sums[:m], sums[m:]))
    found = bottom.of_pair(cost, mass, k)
    return found.values, MixedVectors(shares, found.vectors * signs_of(found.vectors.T))


def _sums(
    shares: _Shares, form: QuadraticForm, budget: Budget, segment: int, batch: slice
) -> Block:
    """Give a batch's terms of the cost and the mass: their upper triangles, one above the other."""
    block, k = form.segment(segment), shares.table.layouts[_names(shares.count)[0]].tail[0]
    width = max(1, block.nnz // max(1, block.shape[0]))
    cost = mass = sp.csr_array((shares.count, shares.count))
    # A constraint meets at most `width * k` landmarks, and usually a third as many.
    for rows in spans(block.shape[0], max(1, room_for_lookups(budget) // (48 * width * k))):
        constraints, positions = compacted(block[rows])
        own = shares.take(positions)
        errors = constraints @ own
        cost = cost + _upper_product(errors, errors)
        if form.normalised:
            mass = mass + _upper_product(own, sp.diags_array(diagonal_of(constraints)) @ own)
    if not form.normalised:
        own = shares.read(batch)
        mass = _upper_product(own, own)
    return sp.vstack([cost, mass], "csr")


def _upper_product(left: Block, right: Block) -> Block:
    return sp.triu(left.T.tocsr() @ right, format="csr")


def _find_shares(graph: KnnGraph, positions: Array, n_components: int, budget: Budget) -> _Shares:
    rows, places = rows_at(graph.index, positions)
    table = Table(graph.table.files, {}).extended(
        row_arrays(f"landmarks{positions.size}", rows[places])
    )
    k = min(positions.size, _landmarks_per_row(n_components))
    step = partial(_write_shares, graph.index, table, positions, k, budget)
    tasks = for_each("landmark-weights", step, list(enumerate(graph.batches)))
    return _Shares(replace(table, layouts=end_to_end(tasks.run(lazy=table.lazy))), positions.size)


def _landmarks_per_row(n_components: int) -> int:
    """Landmarks lie far apart, so more than the dimension needs would reach across folds."""
    return 1 + max(6, n_components + 2, min(3 * n_components, 20))


def _write_shares(
    index: Index, table: Table, positions: Array, k: int, budget: Budget, segment: int, batch: slice
) -> dict[str, Layout]:
    """Write a batch's rows of P, each on k of the landmarks at `positions`."""
    m, rows = positions.size, index.read(batch.start, batch.stop)[0]
    landmarks = table.read_rows(f"landmarks{m}", index.width, 0, m)
    ids = nearest(rows, landmarks, k, budget.tile, index.metric).ids
    shares: Array = np.empty(ids.shape)
    for some in spans(len(ids), tile_height(k, budget)):
        shares[some] = local.fading_barycentres(local.local_grams(rows[some], landmarks, ids[some]))
    # A landmark stands for itself alone, so that P has full rank, also where rows repeat.
    own = np.flatnonzero((batch.start <= positions) & (positions < batch.stop))
    at = positions[own] - batch.start
    ids[at], shares[at] = (own[:, None] + np.arange(k)) % m, np.eye(1, k)
    arrays = dict(zip(_names(m), (ids.astype(np.int32), shares), strict=True))
    return write_segment(table.files, segment, arrays)


# What the solver costs, for m landmarks among n rows.


def task_bytes(m: int, row_bytes: int, budget: Budget) -> int:
    sums = (PARTIALS_ALIVE + 1) * _BYTES_PER_SUM * m**2
    return budget.temporaries + room_for_lookups(budget) + m * row_bytes + sums


def counts(fit: GraphFit, m: int) -> Counts:
    """Count the lookup of the landmarks, the weights, and the sums with their merging."""
    stored = fit.n_rows * fit.matrix.n_features * fit.matrix.value_bytes
    lookup = Counts(0, min(m, stored // READ_THROUGH + 1) // 2 + 2)
    sums = fit.per_batch(reads=5 + fit.lookups(2)) + Counts(fit.n_batches)
    return lookup + fit.per_batch(reads=3, writes=2) + sums


def client_bytes(m: int) -> int:
    return (4 * 8 + _BYTES_PER_SUM) * m**2


def stored_bytes(n: int, n_components: int) -> int:
    return 12 * n * _landmarks_per_row(n_components)
