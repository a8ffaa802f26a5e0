"""Distances that depend only on the gaps between two rows, in float64.

pynndescent has these too, but rounds sparse rows to float32, and its powers underflow. The merge
of two sparse rows is not shared with `pairs`, whose inner loop must not allocate the gaps.
"""

from typing import Any

import numba
import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.pairs import NumbaRows


def _dense_gaps(A: NumbaRows, i: int, B: NumbaRows, j: int) -> tuple[Array, int]:
    return np.abs(A[i] - B[j]), A.shape[1]


def _sparse_gaps(A: NumbaRows, i: int, B: NumbaRows, j: int) -> tuple[Array, int]:
    a, a_end, b, b_end, width = A[0][i], A[0][i + 1], B[0][j], B[0][j + 1], A[3]
    gaps = np.zeros(1 + a_end - a + b_end - b)
    for at in range(gaps.size):
        left, right = A[1][a] if a < a_end else width, B[1][b] if b < b_end else width
        if left <= right and left < width:
            gaps[at], a = A[2][a], a + 1
        if right <= left and right < width:
            gaps[at], b = gaps[at] - B[2][b], b + 1
    return np.abs(gaps), width


def _chebyshev(p: float, gaps: Array, width: int) -> float:
    return float(gaps.max())


def _hamming(p: float, gaps: Array, width: int) -> float:
    return float(np.count_nonzero(gaps) / width)


def _minkowski(p: float, gaps: Array, width: int) -> float:
    largest = gaps.max()
    return float(largest * ((gaps / largest) ** p).sum() ** (1 / p)) if largest else 0.0


OF_GAPS = {"chebyshev": _chebyshev, "hamming": _hamming, "minkowski": _minkowski}


def pair_function(name: str, p: float, sparse: bool) -> Any:
    """Compile `distance(A, i, B, j)` for `NumbaRows`."""
    gaps, total = numba.njit(_sparse_gaps if sparse else _dense_gaps), numba.njit(OF_GAPS[name])
    return numba.njit(lambda A, i, B, j: total(p, *gaps(A, i, B, j)))
