"""Compiled sums over the stored values of CSR rows, in float64. Indices are sorted in each row.

Importing Numba costs a worker a second and some memory, so this module is imported on first use.
"""

import numba
import numpy as np

from dask_dimred.numerics.blocks import Array

# A run of rows with this many values stays in the cache while each column goes through it.
_VALUES_IN_RUN = 2**16
# The rows of a probe, and of its image, that stay in the cache together.
_BYTES_IN_STRIPE = 2**18


@numba.njit(nogil=True, cache=True)
def column_sums(columns: Array, values: Array, about: Array) -> Array:
    """Give each column's count, and the sums of `value - about` and of its square."""
    sums = np.zeros((about.size, 3))
    for at in range(columns.size):
        column = np.uint32(columns[at])
        offset = values[at] - about[column]
        sums[column, 0] += 1
        sums[column, 1] += offset
        sums[column, 2] += offset * offset
    return sums.T


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def add_upper_products(starts: Array, columns: Array, values: Array, products: Array) -> None:
    """Add the upper triangle of `X.T @ X` to `products`.

    It goes column by column, so that all additions of a step fall in one row of the result.
    """
    width, first = len(products), 0
    while first < starts.size - 1:
        reach = starts[first] + max(_VALUES_IN_RUN, 64 * width)
        last = min(max(first + 1, np.searchsorted(starts, reach)), starts.size - 1)
        edges = np.zeros(width + 2, np.int64)
        for at in range(starts[first], starts[last]):
            edges[columns[at] + 2] += 1
        edges = np.cumsum(edges)
        tails = np.empty((starts[last] - starts[first], 2), np.uint32)
        for row in range(first, last):
            for at in range(starts[row], starts[row + 1]):
                place = edges[columns[at] + 1]
                tails[place, 0], tails[place, 1] = at, starts[row + 1]
                edges[columns[at] + 1] += 1
        for column in range(width):
            line = products[column]
            for place in range(edges[column], edges[column + 1]):
                start, stop = np.uint64(tails[place, 0]), np.uint64(tails[place, 1])
                value = values[start]
                for other in range(start, stop):
                    line[np.uint32(columns[other])] += value * values[other]
        first = last


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def add_product(
    starts: Array, columns: Array, values: Array, by_row: Array, by_column: Array, transposed: bool
) -> None:
    """Do `by_row += X @ by_column`, or if `transposed`, `by_column += X.T @ by_row`."""
    (width, count), reached = by_column.shape, starts[:-1].copy()
    stripe = max(1, _BYTES_IN_STRIPE // (8 * count))
    for limit in range(stripe, width + stripe, stripe):
        for row in range(reached.size):
            at, own = reached[row], by_row[row]
            while at < starts[row + 1] and columns[at] < limit:
                value, theirs = values[at], by_column[columns[at]]
                if transposed:
                    for vector in range(count):
                        theirs[vector] += value * own[vector]
                else:
                    for vector in range(count):
                        own[vector] += value * theirs[vector]
                at += 1
            reached[row] = at
