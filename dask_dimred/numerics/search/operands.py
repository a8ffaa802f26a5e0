"""Compiled: the operands of the product that bounds Euclidean distances, and other bounds."""

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.pairs import NumbaRows, compiled


@compiled
def fill_rows(X: Array, centre: Array, error: float, out: Array) -> float:
    """Write `[-2x, |x|², 1]` for the centred rows, and give the largest `|x|²`."""
    width, real, largest = X.shape[1], out.dtype.type, 0.0
    for j in range(X.shape[0]):
        row, target, norm = X[j], out[j], real(0)
        for c in range(width):
            value = real(row[c] - centre[c])
            target[c] = real(-2) * value
            norm += value * value
        target[width], target[width + 1] = norm * (1 - error), 1
        largest = max(largest, np.float64(norm))
    return largest


@compiled
def fill_queries(
    Q: Array,
    who: Array,
    limits: Array,
    centre: Array,
    radius: float,
    error: float,
    out: Array,
    kept: Array,
    norms: Array,
) -> int:
    """Write `[q, 1, |q|²]` for the centred queries whose limit reaches the rows' ball."""
    width, real, n = Q.shape[1], out.dtype.type, 0
    for query in who:
        row, target, norm = Q[query], out[n], real(0)
        for c in range(width):
            value = real(row[c] - centre[c])
            target[c] = value
            norm += value * value
        reach = (radius + np.sqrt(limits[query, -1])) * (1 + error)
        if norm <= reach * reach or norm == np.inf:
            target[width], target[width + 1] = 1, norm * (1 - error)
            kept[n], norms[n] = query, norm
            n += 1
    return n


@compiled
def absolute_sums(Q: Array, who: Array, columns: Array, shrink: float, out: Array) -> None:
    """Write Manhattan distances to the rows whose transpose is `columns`, times `shrink`."""
    width, n = columns.shape
    factor = out.dtype.type(shrink)
    for i in range(who.size):
        q, sums = Q[who[i]], out[i]
        sums[:] = 0
        for c in range(0, width - 3, 4):
            w, x, y, z = columns[c], columns[c + 1], columns[c + 2], columns[c + 3]
            qw, qx, qy, qz = q[c], q[c + 1], q[c + 2], q[c + 3]
            for j in range(n):
                sums[j] += abs(w[j] - qw) + abs(x[j] - qx) + abs(y[j] - qy) + abs(z[j] - qz)
        for c in range(width - width % 4, width):
            w, qw = columns[c], q[c]
            for j in range(n):
                sums[j] += abs(w[j] - qw)
        for j in range(n):
            sums[j] *= factor


@compiled
def overlaps(absolute: bool, Q: NumbaRows, who: Array, columns: NumbaRows, out: Array) -> None:
    """Write what the columns that two sparse rows share take off the sum of their sizes."""
    for i in range(who.size):
        sums = out[i]
        sums[:] = 0
        for a in range(Q[0][who[i]], Q[0][who[i] + 1]):
            column, q = Q[1][a], Q[2][a]
            for b in range(columns[0][column], columns[0][column + 1]):
                x = columns[2][b]
                sums[columns[1][b]] += abs(q) + abs(x) - abs(q - x) if absolute else 2 * q * x


@compiled
def sparse_sizes(absolute: bool, rows: NumbaRows, who: Array) -> Array:
    """Give each row's sum of absolute or squared values, and below that its plain sum."""
    sums = np.zeros((2, who.size))
    for i in range(who.size):
        for value in rows[2][rows[0][who[i]] : rows[0][who[i] + 1]]:
            sums[0, i] += abs(value) if absolute else value * value
            sums[1, i] += value
    return sums
