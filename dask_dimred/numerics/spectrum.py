"""Choosing, orienting and judging the leading eigenpairs of a scatter matrix."""

import numpy as np
import scipy.linalg

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.krylov import BlockKrylov

_EPS = float(np.finfo(np.float64).eps)

# How far `leading_eigenpairs` may be off, as a fraction of the largest eigenvalue.
EIGH_ERROR = 64 * _EPS
# From this order on, LAPACK takes seconds however few pairs are wanted.
_LARGE = 2500


def _by_iteration(matrix: Array, k: int) -> tuple[Array, Array] | None:
    """Find a few pairs to within rounding, or give up before that costs what LAPACK would."""
    size, width = len(matrix), k + 12
    krylov = BlockKrylov(size, 4 * _EPS, np.random.default_rng(0))
    for _ in range(size // (4 * width)):
        block = krylov.propose(width)
        krylov.accept(block, matrix @ block)
        if krylov.judge(k, 0)[1]:
            return krylov.values[:k], (krylov.basis @ krylov.coordinates[:, :k]).T
    return None


def leading_eigenpairs(matrix: Array, k: int | None) -> tuple[Array, Array]:
    """Give the k largest eigenvalues (all for None) and their vectors as rows.

    The matrix is overwritten.
    """
    size = matrix.shape[0]
    if k and size >= _LARGE and 60 * k < size and (found := _by_iteration(matrix, k)):
        return found
    subset = None if k is None or 4 * k > size else (size - k, size - 1)
    # The transpose of a symmetric matrix is itself, in the order that spares LAPACK a copy.
    values, vectors = scipy.linalg.eigh(
        matrix.T, subset_by_index=subset, overwrite_a=True, check_finite=False
    )
    return values[::-1][:k].clip(0), vectors[:, ::-1].T[:k]


def count_reaching(spreads: Array, total: float, fraction: float) -> int | None:
    """Count the leading `spreads` that reach `fraction` of `total`; None if they all fall short."""
    reached = np.flatnonzero(np.cumsum(spreads) >= fraction * total * (1 - 8 * _EPS))
    return int(reached[0]) + 1 if reached.size else None


def signs_of(vectors: Array) -> Array:
    """Give the factors that make the largest entry of each row positive.

    Of entries that are equal in size to rounding the first decides, or the chunking would.
    """
    signs = np.ones(len(vectors))
    for at, vector in enumerate(vectors):
        size = np.abs(vector)
        if vector[np.argmax(size >= (1 - 1e-5) * size.max())] < 0:
            signs[at] = -1
    return signs


def product_error(vectors: Array, squares: Array, eps: float) -> Array:
    """Estimate how far forming `X.T @ X` at precision `eps` moves each vector's eigenvalue.

    Entry (i, j) is off by about `eps * sqrt(squares[i] * squares[j])`, so a component that lies
    along small columns stays accurate beside large ones.
    """
    lengths = np.sqrt(squares)
    weighted = (np.abs(vector) * lengths for vector in vectors)
    return 8 * eps * np.array([row.sum() * np.linalg.norm(row) for row in weighted])


def storage_error(vectors: Array, mean: Array, squares: Array, count: int, eps: float) -> Array:
    """Estimate the eigenvalue that rounding the data to precision `eps` alone would produce."""
    noise = eps**2 * (count * mean**2 / 4 + 4 * squares)
    largest = (1 + np.sqrt(mean.size / count)) ** 2  # of a noise matrix, against its average
    return largest * np.array([vector**2 @ noise for vector in vectors])
