"""The map from which metric learning starts."""

import numpy as np
import scipy.linalg

from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.supervised.classes import class_scatter
from dask_dimred.numerics.supervised.descent import Pool, apply
from dask_dimred.numerics.supervised.discriminant import discriminant, scaled_covariance
from dask_dimred.numerics.supervised.losses import Linked, Loss

_ANCHORS, _AT_ONCE, _RIDGE = 2048, 128, 0.05
_TILE_BYTES = 2**22
# LDA is a second start for maps of few rows, and of so few features that it takes little memory.
_PICTURE_ROWS, _WIDEST_FOR_LDA = 3, 1000
# With fewer, LDA fits the noise of the sample, and its low loss there misleads.
_ROWS_PER_FEATURE = 10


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


def _principal(pool: Pool, scale: Array, k: int) -> Array:
    """Give the principal components of the rows in their own units, for standardised rows."""
    width, together = scale.size, np.zeros_like(pool.codes)
    scatter = class_scatter(pool.rows, together, 1, _TILE_BYTES).within * scale * scale[:, None]
    return scipy.linalg.eigh(scatter, subset_by_index=(width - k, width - 1))[1].T[::-1] * scale


def _discriminating(pool: Pool, scale: Array, k: int) -> Array:
    """Give LDA's directions, and then principal ones, since a row of zeros would never move."""
    classes, codes = np.unique(pool.codes, return_inverse=True)
    found, ones = class_scatter(pool.rows, codes, classes.size, _TILE_BYTES), np.ones(scale.size)
    shares = found.counts / codes.size
    directions = discriminant(found, shares, scaled_covariance(found, ones), ones).directions[:k]
    lacking = k - len(directions)
    return np.vstack([directions, _principal(pool, ones, lacking)]) if lacking else directions


def named_map(name: str, pool: Pool, scale: Array, k: int | None, seed: list[int]) -> Array:
    """Give one of scikit-learn's starts, for rows that have been divided by `scale`."""
    if k is None:
        return scale
    if name == "auto" and k < np.unique(pool.codes).size:
        name = "lda"
    elif name == "auto":
        name = "pca" if k < min(pool.rows.shape) else "identity"
    match name:
        case "lda":
            return _discriminating(pool, scale, k)
        case "pca":
            return _principal(pool, scale, k)
        case "random":
            return np.random.default_rng(seed).normal(size=(k, scale.size)) * scale
    return np.eye(k, scale.size) * scale


def may_try_lda(loss: Loss, k: int | None, width: int) -> bool:
    is_picture = k is not None and k <= _PICTURE_ROWS and k < width
    return is_picture and width <= _WIDEST_FOR_LDA and not isinstance(loss, Linked)


def usual_maps(pool: Pool, loss: Loss, k: int | None) -> list[Array]:
    """Give the maps to choose from: k rows of about unit length, or a weight for each feature.

    In a picture of many classes, no descent can undo a poor arrangement of those. LDA's directions
    often give a better one.
    """
    width = pool.rows.shape[1]
    if k is None or k == width:
        return [np.ones(width) if k is None else np.eye(width)]
    maps = [_directions(pool, loss, k)]
    ample = len(pool.rows) >= _ROWS_PER_FEATURE * width
    if may_try_lda(loss, k, width) and ample and k + 1 < np.unique(pool.codes).size:
        maps.append(with_length(_discriminating(pool, np.ones(width), k))[0])
    return maps


def with_length(weights: Array) -> tuple[Array, float]:
    """Split a map into one with rows of about unit length, and their length."""
    length = float(np.sqrt(np.square(weights).sum() / len(weights)))
    return (weights / (length or 1)).astype(np.float32), length


def with_factor(weights: Array, pool: Pool, loss: Loss) -> tuple[Array, float]:
    """Give a map and the factor with which the distances that decide the loss are near 1."""
    weights = weights.astype(np.float32)
    offsets = pool.rows
    if not isinstance(loss, Linked):
        offsets = _to_nearest(pool, apply(weights, pool.rows[: loss.references]), loss, alike=False)
    squares = np.square(apply(weights, offsets), dtype=np.float64).sum(axis=1)
    usual = np.median(squares[squares > 0]) if squares.any() else 1
    return weights, float(usual**-0.5)
