"""Sparse rows as a few dense coordinates, by which they are placed in leaves."""

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block

SKETCH_WIDTH = 96
_BUCKETS = 2**14
_POWER_STEPS = 3
# Knuth's multiplicative hash. Saved models depend on it.
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def _folded(rows: Block) -> Block:
    """Add the columns of very wide rows into buckets, with random signs, to bound the basis."""
    if rows.shape[1] <= _BUCKETS:
        return rows
    hashed = (rows.indices.astype(np.uint64) * _MULTIPLIER >> np.uint64(49)).astype(np.int32)
    parts = rows.data * (1 - 2 * (hashed & 1)), hashed >> 1, rows.indptr
    return sp.csr_array(parts, (rows.shape[0], _BUCKETS))


def basis_bytes(width: int) -> int:
    return 8 * min(width, _BUCKETS) * SKETCH_WIDTH


def learn_basis(sample: Block, rng: np.random.Generator) -> Array:
    """Give orthonormal directions that span about the sample's leading singular vectors."""
    rows = _folded(sample)
    rows = rows / (np.abs(rows.data).max(initial=0) or 1)
    basis = rng.standard_normal((rows.shape[1], min(SKETCH_WIDTH, rows.shape[1])))
    for _ in range(_POWER_STEPS):
        basis = np.linalg.qr(rows.T @ (rows @ basis))[0]
    return np.ascontiguousarray(basis)


def sketch(rows: Block, basis: Array | None) -> Array:
    """Give the points that stand for `rows`. Dense rows have no basis, and stand for themselves."""
    return rows if basis is None else _folded(rows) @ basis
