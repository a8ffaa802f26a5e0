"""LLE's eigenproblem on landmarks (Vladymyrov and Carreira-Perpiñán).

Each row is written as weights P on its nearest landmarks. The embedding is `P @ Z`, where Z holds
the bottom eigenvectors of `P.T @ M @ P` against `P.T @ P`. Both are sums over batches.
"""

import operator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE
from dask_dimred.graph.knn import Lists
from dask_dimred.graph.search import room_for_lookups, rows_at
from dask_dimred.manifold.eigenvectors.exact import Solution
from dask_dimred.manifold.lle.weights import Constraints, Problem, tile_height
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.manifold import bottom, local
from dask_dimred.numerics.manifold.scaling import signs_of
from dask_dimred.numerics.search.pairs import packed
from dask_dimred.numerics.search.scan import Nearest, Scanner
from dask_dimred.storage.tables import Layout, Table, end_to_end, row_arrays, write_segment

# A sum is sparse, at 12 bytes an entry, and at worst full.
_BYTES_PER_SUM = 12


def _landmarks_per_row(n_components: int) -> int:
    """Landmarks lie far apart, so more than the dimension needs would reach across folds."""
    return 1 + max(6, n_components + 2, min(3 * n_components, 20))


def task_bytes(m: int, row_bytes: int, budget: Budget) -> int:
    sums = (PARTIALS_ALIVE + 1) * _BYTES_PER_SUM * m**2
    return budget.temporaries + room_for_lookups(budget) + m * row_bytes + sums


def client_bytes(m: int) -> int:
    return (4 * 8 + _BYTES_PER_SUM) * m**2


@dataclass(frozen=True)
class _Shares:
    """The matrix P, as the arrays `nearest` and `shares` of a table."""

    table: Table
    count: int

    def _block(self, nearest: Array, shares: Array) -> Block:
        starts = np.arange(0, nearest.size + 1, nearest.shape[1], dtype=np.int32)
        return sp.csr_array((shares.ravel(), nearest.ravel(), starts), (len(nearest), self.count))

    def rows(self, positions: slice) -> Block:
        start, stop = positions.start, positions.stop
        return self._block(*(self.table.read(name, start, stop) for name in ("nearest", "shares")))

    def mass(self, batch: slice) -> Block:
        own = self.rows(batch)
        return own.T.tocsr() @ own

    def cost(self, constraints: Constraints, budget: Budget, segment: int) -> Block:
        block, total = constraints.segment(segment), sp.csr_array((self.count, self.count))
        k, width = self.table.layouts["nearest"].tail[0], block.nnz // max(1, block.shape[0])
        # A constraint meets at most `width * k` landmarks, and usually a third as many.
        height = max(1, room_for_lookups(budget) // (48 * max(1, width) * k))
        for rows in spans(block.shape[0], height):
            some = block[rows]
            distinct, places = np.unique(some.indices, return_inverse=True)
            some = sp.csr_array((some.data, places, some.indptr), (some.shape[0], distinct.size))
            shares = self._block(
                *(self.table.take(name, distinct) for name in ("nearest", "shares"))
            )
            errors = some @ shares
            total = total + errors.T.tocsr() @ errors
        return total

    def scores(self, landmark_scores: Array, positions: slice) -> Array:
        return np.asarray(self.rows(positions) @ landmark_scores)


@dataclass(frozen=True)
class _Sharer:
    index: Index
    table: Table
    positions: Array
    problem: Problem
    budget: Budget

    def __call__(self, segment: int, batch: slice) -> dict[str, Layout]:
        index, m = self.index, self.positions.size
        landmarks = self.table.read_rows("landmarks", index.width, 0, m)
        rows = index.read(batch.start, batch.stop)[0]
        k = min(m, _landmarks_per_row(self.problem.n_components))
        n = rows.shape[0]
        found, shares = Nearest(n, k), np.empty((n, k))
        scanner = Scanner(index.metric, packed(rows), found, self.budget.tile)
        scanner.scan(np.arange(n), landmarks, np.arange(m))
        for some in spans(n, tile_height(k, self.budget)):
            grams = local.local_grams(rows[some], landmarks, found.ids[some])
            shares[some] = local.fading_barycentres(grams)
        # A landmark stands for itself alone, so that P has full rank, also where rows repeat.
        own = np.flatnonzero((batch.start <= self.positions) & (self.positions < batch.stop))
        at = self.positions[own] - batch.start
        found.ids[at], shares[at] = (own[:, None] + np.arange(k)) % m, np.eye(1, k)
        arrays = {"nearest": found.ids.astype(np.int32), "shares": shares}
        return write_segment(self.table.files, segment, arrays)


def solve_on_landmarks(
    index: Index,
    lists: Lists,
    constraints: Constraints,
    numbers: Array,
    problem: Problem,
    budget: Budget,
) -> Solution:
    """Solve with the rows `numbers` as landmarks."""
    positions, lazy = lists.positions_of(numbers), index.table.lazy
    rows, places = rows_at(index, positions)
    table = Table(lists.table.files, {}).extended(row_arrays("landmarks", rows[places]))
    sharer = _Sharer(index, table, positions, problem, budget)
    segments = for_each("landmark-weights", sharer, list(enumerate(lists.batches))).run(lazy=lazy)
    shares = _Shares(replace(table, layouts=end_to_end(segments)), numbers.size)
    sums = (
        for_each(
            "landmark-cost",
            partial(shares.cost, constraints, budget),
            list(zip(range(constraints.count))),
        ),
        for_each("landmark-mass", shares.mass, list(zip(lists.batches))),
    )
    cost, mass = (tasks.merged(operator.add).run(lazy=lazy)[0].toarray() for tasks in sums)
    found = bottom.of_dense(cost, mass, problem.n_components)
    scores_of = partial(shares.scores, found.vectors * signs_of(found.vectors))
    return Solution("landmark", found.values, scores_of)
