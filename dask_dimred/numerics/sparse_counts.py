"""Compiled sums over sparse counts. It is imported on first use, as Numba is slow to import."""

import numba
import numpy as np

from dask_dimred.numerics.blocks import Array

# Nearly all counts are whole numbers below this, so a row has few logarithms that differ.
_REMEMBERED = 64


@numba.njit(nogil=True, cache=True)
def gene_sums(starts: Array, columns: Array, values: Array, factors: Array, width: int) -> Array:
    """Sum by column the values times their row's factor, their squares, and the same of log1p."""
    sums = np.zeros((width, 4))
    logarithms, rows = np.zeros(_REMEMBERED), np.full(_REMEMBERED, -1)
    for row in range(starts.size - 1):
        for at in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            value, column = values[at] * factors[row], np.uint32(columns[at])
            count = np.uint64(values[at]) if 0 <= values[at] < _REMEMBERED else np.uint64(0)
            if count != values[at]:
                logarithm = np.log1p(value)
            else:
                if rows[count] != row:
                    rows[count], logarithms[count] = row, np.log1p(value)
                logarithm = logarithms[count]
            sums[column, 0] += value
            sums[column, 1] += value * value
            sums[column, 2] += logarithm
            sums[column, 3] += logarithm * logarithm
    return sums.T
