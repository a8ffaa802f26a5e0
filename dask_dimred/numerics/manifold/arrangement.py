"""Where the descent starts: each connected component in a box, and a smooth map within it."""

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block

# The side of the cube that a start fills.
EXTENT = 10.0

_SOLVED_DENSELY = 200
_SPARE_VECTORS, _FILTERS, _DEGREE = 4, 6, 25
_SMOOTHINGS, _FILLED = 4, 0.8
# A chaotic descent follows, so the last digits, which depend on the processor, are dropped.
_DIGITS = 3


def _upright(vectors: Array) -> Array:
    """Fix each column's sign by a sum in which no symmetry of the graph makes terms cancel."""
    return vectors * np.where(np.sqrt(np.arange(len(vectors))) @ vectors < 0, -1, 1)


def _top_vectors(matrix: Block, count: int, rng: np.random.Generator) -> Array:
    """Approach the top eigenvectors of a matrix whose spectrum lies between -1 and 1.

    Chebyshev polynomials damp all below a block of vectors. That takes a fixed time and cannot
    fail, and a start needs no more: what has not converged is still smooth over the graph.
    """
    n, size = matrix.shape[0], count + _SPARE_VECTORS
    if n <= max(_SOLVED_DENSELY, 2 * size):
        return np.linalg.eigh(matrix.toarray())[1][:, : -count - 1 : -1]
    vectors, cut = rng.standard_normal((n, size)), 0.8
    for _ in range(_FILTERS):
        shifted = (4 * matrix + sp.diags_array(np.full(n, 2 - 2 * cut))) / (1 + cut)
        before, vectors = vectors, shifted @ vectors / 2
        for _ in range(_DEGREE - 1):
            before, vectors = vectors, shifted @ vectors - before
        vectors = np.linalg.qr(vectors)[0]
        values, turn = np.linalg.eigh(vectors.T @ (matrix @ vectors))
        vectors, cut = vectors @ turn, max(0.8, values[0])
    return vectors[:, : -count - 1 : -1]


def eigenmap(weights: Block, width: int, rng: np.random.Generator) -> Array:
    """Lay a connected graph out in the unit cube, by the normalised Laplacian's bottom vectors."""
    places = rng.random((weights.shape[0], width))
    if weights.shape[0] > width + 1:
        scale = sp.diags_array(weights.sum(axis=1) ** -0.5)
        places = _upright(_top_vectors(scale @ weights @ scale, width + 1, rng)[:, 1:])
        places = (places - places.min(axis=0)) / np.ptp(places, axis=0)
    return places.round(_DIGITS)


def principal_coordinates(points: Array, width: int) -> Array:
    """Give some points on their leading principal axes, as shares of the largest coordinate."""
    points = points - points.mean(axis=0)
    points = points / (np.abs(points).max() or 1)
    found = _upright(points @ np.linalg.eigh(points.T @ points)[1][:, : -width - 1 : -1])
    found = (found / (np.abs(found).max() or 1)).round(_DIGITS)
    return np.pad(found, [(0, 0), (0, width - found.shape[1])])


def smoothed_projection(weights: Block, points: Array, width: int) -> Array:
    """Lay a connected graph out in the unit cube, by its nodes' points on their principal axes.

    Each point is first drawn towards its neighbours, so that no outlier sets the axes.
    """
    points, degrees = points - points[0], weights.sum(axis=1)[:, None] + 1
    for _ in range(_SMOOTHINGS):
        points = (weights @ points + points) / degrees
    return in_unit_cube(principal_coordinates(points, width))


def in_unit_cube(points: Array) -> Array:
    """Shift and scale some points, alike along all axes."""
    low, sides = points.min(axis=0), np.ptp(points, axis=0)
    return 0.5 + (points - low - sides / 2) / (sides.max() or 1)


def boxes(centres: Array, sizes: Array) -> tuple[Array, Array]:
    """Give each of some points a box in the unit cube, as its lowest corner and its sides.

    The cube is halved again and again across its longest side, so the boxes keep the order of the
    points and never overlap. Their volumes go with the `sizes`.
    """
    count, width = centres.shape
    corners, sides = np.zeros((count, width)), np.ones((count, width))
    waiting = [np.arange(count)]
    while waiting:
        if (group := waiting.pop()).size == 1:
            continue
        axis = sides[group[0]].argmax()
        group = group[np.argsort(centres[group, axis], kind="stable")]
        shares = np.cumsum(sizes[group])[:-1] / sizes[group].sum()
        # Of the cuts that are about even, that at the widest gap parts no close points.
        at = int((shares * (1 - shares) * (np.diff(centres[group, axis]) + 1e-3)).argmax())
        lower, upper = group[: at + 1], group[at + 1 :]
        corners[upper, axis] += shares[at] * sides[upper, axis]
        sides[lower, axis] *= shares[at]
        sides[upper, axis] *= 1 - shares[at]
        waiting += [lower, upper]
    filled = _FILLED * np.minimum(sides, ((sizes / sizes.sum()) ** (1 / width))[:, None])
    return corners + (sides - filled) / 2, filled
