"""Kaiser's varimax: the rotation that makes the squared loadings of each component vary most."""

import numpy as np

from dask_dimred.numerics.blocks import Array, spans

MAX_ITERATIONS = 3000
# The iteration ends when a step changes the criterion by this share, as in xeofs by default.
_TOLERANCE = 1e-8
# A steep slope shows that such a step only crossed the maximum. One of rounding gives no direction.
_STEEP, _ROUNDING = 1e-3, 1e-13
# A tile of this many loadings stays in the cache.
_VALUES_IN_TILE = 2**15


def _sums(rows: Array, turn: Array, first: int, second: int) -> Array:
    """Give `(B ** first).T @ B ** second` for the rotated loadings B, with powers from 1 to 3."""
    total = np.zeros(turn.shape)
    for span in spans(len(rows), max(len(turn), _VALUES_IN_TILE // len(turn))):
        turned = rows[span] @ turn
        squares = turned * turned
        total += (turned if first == 1 else squares).T @ (
            squares if second == 2 else squares * turned
        )
    return total


def _nearest_rotation(matrix: Array) -> Array:
    left, _, right = np.linalg.svd(matrix)
    return left @ right


def _off_a_saddle(rows: Array, turn: Array, inner: Array) -> Array | None:
    """Where the slope is zero, give a turn by 45 degrees of the pair that gains most, if any."""
    fourths, squares = _sums(rows, turn, 2, 2), inner.diagonal()
    own = fourths.diagonal()
    curvature = own + own[:, None] - 6 * fourths
    curvature -= ((squares - squares[:, None]) ** 2 - 4 * inner**2) / len(rows)
    np.fill_diagonal(curvature, 0)
    if curvature.min() >= -_STEEP * own.mean():
        return None
    pair, step = np.unravel_index(curvature.argmin(), curvature.shape), np.eye(len(turn))
    step[np.ix_(pair, pair)] = np.array([[1, -1], [1, 1]]) / np.sqrt(2)
    return step


def varimax(rows: Array) -> tuple[Array, bool]:
    """Give the orthogonal k x k matrix that rotates d x k loadings, and whether it converged."""
    (d, k), products = rows.shape, rows.T @ rows
    turn = before = np.eye(k)
    height = 0.0
    for _ in range(MAX_ITERATIONS):
        inner = turn.T @ products @ turn
        gradient = _sums(rows, turn, 1, 3) - inner * inner.diagonal() / d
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
            if (step := _off_a_saddle(rows, turn, turn.T @ products @ turn)) is None:
                return turn, True
            before, turn = turn, turn @ step
    return turn, False
