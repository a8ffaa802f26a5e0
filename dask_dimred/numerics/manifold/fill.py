"""Predicting the size and the work of a sparse factorisation, before it starts."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse.linalg import spilu

from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.search.pairs import compiled

# Without pivoting the factors have the predicted pattern.
ON_THE_DIAGONAL: dict[str, Any] = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}


class Fill(NamedTuple):
    """An order of elimination, the entries of one triangular factor, and the operations."""

    order: Array
    entries: int
    operations: float


def pattern_of(matrix: Block) -> Block:
    """Give ones wherever a square CSR matrix or its transpose stores an entry."""
    ones = sp.csr_array((np.ones(matrix.nnz, bool), matrix.indices, matrix.indptr), matrix.shape)
    return (ones + ones.T).astype(np.float32)


def widest_front(pattern: Block) -> int:
    """Give the most nodes at one number of steps from some node: a quick sign of heavy fill."""
    start = int(np.diff(pattern.indptr).argmax())
    steps = csgraph.dijkstra(pattern, indices=start, unweighted=True)
    return int(np.bincount(steps[np.isfinite(steps)].astype(np.int64)).max())


@compiled
def _column_counts(starts: Array, columns: Array, order: Array, places: Array, most: int) -> Array:
    """Walk each row's subtree of the elimination tree. Stop once there are `most` entries."""
    n, total = order.size, 0
    parents, marks, counts = np.full(n, -1, np.int32), np.empty(n, np.int32), np.ones(n, np.int64)
    for row in range(n):
        marks[row] = row
        for entry in range(starts[order[row]], starts[order[row] + 1]):
            node = places[columns[entry]]
            while node < row and marks[node] != row:
                if parents[node] < 0:
                    parents[node] = row
                marks[node] = row
                counts[node] += 1
                total += 1
                node = parents[node]
        if total > most:
            break
    return counts


def predict(pattern: Block, most: int) -> Fill:
    """Order by minimum degree, and count. Beyond `most` entries the counts are lower bounds."""
    n = pattern.shape[0]
    dominant = pattern + sp.diags_array(np.full(n, 4.0 * n, np.float32), format="csr")
    # SciPy offers SuperLU's ordering only with a factorisation, so this one drops every entry.
    places = spilu(
        dominant.T, drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A", **ON_THE_DIAGONAL
    ).perm_c.copy()
    order = np.argsort(places)
    counts = _column_counts(pattern.indptr, pattern.indices, order, places, most)
    return Fill(order, int(counts.sum()), 2 * float(np.square(counts, dtype=np.float64).sum()))
