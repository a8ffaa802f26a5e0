"""Kaiser's varimax: the rotation that makes the squared loadings of each component vary most."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from dask_dimred.numerics.blocks import Array, spans

MAX_ITERATIONS = 3000
# The iteration ends when a step changes the criterion by this share, as in xeofs by default.
_TOLERANCE = 1e-8
# A steep slope shows that such a step only crossed the maximum. One of rounding gives no direction.
_STEEP, _ROUNDING = 1e-3, 1e-13
# A tile of this many loadings stays in the cache.
_VALUES_IN_TILE = 2**15


# `(B ** power).T @ B ** (4 - power)` for the rotated loadings B, given the turn and 1 or 2.
Sums = Callable[[Array, int], Array]


def _tiles(rows: Array) -> Iterator[Array]:
    d, k = rows.shape
    return (rows[span] for span in spans(d, max(k, _VALUES_IN_TILE // k)))


def _sums_over_rows(rows: Array, turn: Array, power: int) -> Array:
    total = np.zeros(turn.shape)
    for tile in _tiles(rows):
        turned = tile @ turn
        squares = turned * turned
        total += turned.T @ (squares * turned) if power == 1 else squares.T @ squares
    return total


def _fourth_moments(rows: Array) -> Array:
    """Sum the products of every four columns, into a k x k x k x k array."""
    k = rows.shape[1]
    first, second = np.triu_indices(k)
    total, pair = np.zeros((first.size, first.size)), np.empty((k, k), np.intp)
    for tile in _tiles(rows):
        products = tile.T[first] * tile.T[second]
        total += products @ products.T
    pair[first, second] = pair[second, first] = np.arange(first.size)
    return total[pair[:, :, None, None], pair]


def _sums_from_moments(moments: Array, turn: Array, power: int) -> Array:
    # For each rotated column, the products of the rows when they are weighted by its squares.
    weighted = turn.T @ np.tensordot(turn[:, None] * turn, moments, ([0, 1], [0, 1])) @ turn
    return np.einsum("bab->ab" if power == 1 else "baa->ab", weighted)


def _sums_of(rows: Array) -> Sums:
    """With the fourth moments, a step needs no rows. Take them if they are the smaller array."""
    if rows.shape[1] ** 4 <= rows.size:
        return partial(_sums_from_moments, _fourth_moments(rows))
    return partial(_sums_over_rows, rows)


def _nearest_rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _off_a_saddle(fourths: Array, inner: Array, d: int) -> Array | None:
    """Where the slope is zero, give a turn by 45 degrees of the pair that gains most, if any."""
    own, squares = fourths.diagonal(), inner.diagonal()
    curvature = own + own[:, None] - 6 * fourths
    curvature -= ((squares - squares[:, None]) ** 2 - 4 * inner**2) / d
    np.fill_diagonal(curvature, 0)
    if curvature.min() >= -_STEEP * own.mean():
        return None
    pair, step = np.unravel_index(curvature.argmin(), curvature.shape), np.eye(len(inner))
    step[np.ix_(pair, pair)] = np.array([[1, -1], [1, 1]]) / np.sqrt(2)
    return step


def varimax(rows: Array) -> tuple[Array, bool]:
    """Give the orthogonal k x k matrix that rotates d x k loadings, and whether it converged."""
    (d, k), products, sums = rows.shape, rows.T @ rows, _sums_of(rows)
    turn = before = np.eye(k)
    height = 0.0
    for _ in range(MAX_ITERATIONS):
        inner = turn.T @ products @ turn
        gradient = sums(turn, 1) - inner * inner.diagonal() / d
        slope = np.abs(gradient - gradient.T).max()
        if not (settled := slope <= _ROUNDING * d):
            earlier, height = height, float(np.linalg.norm(gradient, "nuc"))
            settled = abs(height - earlier) < _TOLERANCE * height and slope < _STEEP * height / k
            after = turn @ _nearest_rotation(gradient)
            # Where the structure is very simple, full steps jump to and fro across the maximum.
            if np.linalg.norm(after - before) < np.linalg.norm(after - turn) / 2:
                after = _nearest_rotation(after + turn)
            before, turn = turn, after
        if settled:
            if (step := _off_a_saddle(sums(turn, 2), turn.T @ products @ turn, d)) is None:
                return turn, True
            before, turn = turn, turn @ step
    return turn, False
