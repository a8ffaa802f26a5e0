"""The map from which metric learning starts."""

import numpy as np
import scipy.linalg

from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.supervised.descent import Pool, apply
from dask_dimred.numerics.supervised.losses import Linked, Loss

_ANCHORS, _AT_ONCE, _RIDGE = 2048, 128, 0.05


def _to_nearest(pool: Pool, mapped: Array, loss: Loss, *, alike: bool) -> Array:
    """Give the offsets of some rows from the nearest other row; with `alike`, of their class."""
    others, found = mapped[: loss.references], []
    lengths, codes = np.einsum("ij,ij->i", others, others), pool.codes[: len(others)]
    for some in spans(min(_ANCHORS, len(others)), _AT_ONCE):
        squares = lengths - 2 * mapped[some] @ others.T
        np.fill_diagonal(squares[:, some], np.inf)
        if alike:
            squares[codes[some, None] != codes] = np.inf
        offsets = pool.rows[some] - pool.rows[squares.argmin(axis=1)]
        found.append(offsets[np.isfinite(squares.min(axis=1))])
    return np.concatenate(found)


def _covariance(offsets: Array) -> Array:
    offsets = offsets.astype(np.float64)
    return offsets.T @ offsets / max(1, len(offsets))


def _directions(pool: Pool, loss: Loss, k: int) -> Array:
    """Give k directions in which rows vary much, against those that should be close."""
    if not isinstance(loss, Linked):
        close, apart = _to_nearest(pool, pool.rows, loss, alike=True), pool.rows[: 2 * _ANCHORS]
    else:
        close, apart = pool.rows[pool.codes == 1], pool.rows[pool.codes == 0]
    width = pool.rows.shape[1]
    noise = _covariance(close)
    noise += _RIDGE * (np.trace(noise) / width or 1) * np.eye(width)
    vectors = scipy.linalg.eigh(_covariance(apart), noise, subset_by_index=(width - k, width - 1))[
        1
    ]
    vectors = vectors.T[::-1]
    return vectors / np.sqrt(np.square(vectors).sum() / k)


def first_map(pool: Pool, loss: Loss, k: int | None) -> tuple[Array, float]:
    """Give a map with k rows of about unit length, or weights, and the factor that it needs.

    With the factor, the distances that decide the loss are near 1.
    """
    width = pool.rows.shape[1]
    if k is None or k == width:
        weights = np.ones(width) if k is None else np.eye(width)
    else:
        weights = _directions(pool, loss, k)
    weights = weights.astype(np.float32)
    offsets = pool.rows
    if not isinstance(loss, Linked):
        offsets = _to_nearest(pool, apply(weights, pool.rows[: loss.references]), loss, alike=False)
    squares = np.square(apply(weights, offsets), dtype=np.float64).sum(axis=1)
    usual = np.median(squares[squares > 0]) if squares.any() else 1
    return weights, float(usual**-0.5)
