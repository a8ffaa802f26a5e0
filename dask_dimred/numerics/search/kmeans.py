"""k-means that aims at clusters of like sizes, and gives one answer for one seed."""

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.scan import nearest

_ROWS_PER_CENTRE = 48
_LEAST_SAMPLE = 1024
_ROUNDS = 6
_CROWDED, _DESERTED = 1.7, 0.4


def assign(points: Array, centres: Array, tile_bytes: int) -> Array:
    """Give the nearest centre of each point; of equals, the first."""
    if len(centres) == 1:
        return np.zeros(len(points), np.int64)
    return nearest(points, centres, 1, tile_bytes).ids[:, 0]


def means(points: Array, labels: Array, count: int) -> Array:
    """Give the mean point under each label, and the first point for a label that is unused."""
    n, sizes = len(points), np.bincount(labels, minlength=count)
    members = sp.csc_array((np.ones(n, points.dtype), labels, np.arange(n + 1)), (count, n))
    # Summing offsets keeps float32 accurate far from the origin.
    offsets = members @ (points - points[0])
    return (points[0] + offsets / np.maximum(sizes, 1)[:, None]).astype(points.dtype)


def _rebalance(points: Array, labels: Array, centres: Array, rng: np.random.Generator) -> None:
    """Move centres that few points chose into the most crowded clusters."""
    sizes = np.bincount(labels, minlength=len(centres)) * len(centres) / len(points)
    order = np.argsort(sizes, kind="stable")
    for small, large in zip(order[: len(order) // 2], order[::-1], strict=False):
        if sizes[small] > _DESERTED and sizes[large] < _CROWDED:
            return
        member = points[rng.choice(np.flatnonzero(labels == large))] if sizes[large] else None
        if member is not None:
            # Two centres close together halve the cluster. A far one would win only itself.
            step = (member - centres[large]) / 16
            centres[small], centres[large] = centres[large] + step, centres[large] - step


def train(points: Array, count: int, rng: np.random.Generator, tile_bytes: int) -> Array:
    """Give `count` centres, from a sample of the points. Dense regions get more of them."""
    size = min(len(points), max(_LEAST_SAMPLE, _ROWS_PER_CENTRE * count))
    sample = points[rng.choice(len(points), size, replace=False)]
    centres = sample[:count].copy()
    for left in reversed(range(_ROUNDS if count > 1 else 0)):
        labels = assign(sample, centres, tile_bytes)
        centres = means(sample, labels, len(centres))
        if left > 1:
            _rebalance(sample, labels, centres, rng)
    return centres
