"""Compiled: the exact distance of one pair of rows, in float64, and what is done with many.

A scan gets a cheap lower bound for every pair, by a matrix product, and measures only the pairs
that the bound cannot rule out. So its results owe nothing to the rounding of that product.

Numba checks only a kernel's own file before it reuses the cache, so kernels that call each other
stay together here.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
import scipy.sparse as sp
from numba.extending import overload

from dask_dimred.numerics.blocks import Array, Block

_Function = TypeVar("_Function", bound=Callable[..., Any])

# A 2-D array, or the `indptr`, `indices`, `data` and width of CSR rows.
NumbaRows: TypeAlias = Any

# Sums of squared differences, of absolute ones, and of squared ones less their mean.
# With GIVEN, the bounds are the distances. PRODUCT is the negative inner product.
SQUARED, ABSOLUTE, CENTRED, GIVEN, PRODUCT = range(5)

# Sums may be reordered, for SIMD. Infinity keeps its meaning.
_REORDER = {"reassoc", "contract", "nsz"}
_MAX_HALVINGS = 40


def compiled(function: _Function) -> _Function:
    return cast(_Function, numba.njit(nogil=True, cache=True, fastmath=_REORDER)(function))


def frozen(values: Array, dtype: Any = None) -> Array:
    """Give a read-only view, as of stored bytes. A writable array would compile a second time."""
    view = np.ascontiguousarray(values, dtype).view()
    view.flags.writeable = False
    return view


def for_numba(rows: Block) -> NumbaRows:
    if not sp.issparse(rows):
        return frozen(rows)
    parts = frozen(rows.indptr, np.int64), frozen(rows.indices, np.int32), frozen(rows.data)
    return *parts, rows.shape[1]


def _dense_pair(kind: int, A: NumbaRows, i: int, B: NumbaRows, j: int) -> float:
    a, b, total = A[i], B[j], 0.0
    if kind == ABSOLUTE:
        for c in range(a.size):
            total += abs(np.float64(a[c]) - np.float64(b[c]))
    elif kind == PRODUCT:
        for c in range(a.size):
            total -= np.float64(a[c]) * np.float64(b[c])
    else:
        for c in range(a.size):
            gap = np.float64(a[c]) - np.float64(b[c])
            total += gap * gap
    return total


def _sparse_pair(kind: int, A: NumbaRows, i: int, B: NumbaRows, j: int) -> float:
    a, a_end, b, b_end, width = A[0][i], A[0][i + 1], B[0][j], B[0][j + 1], A[3]
    total = signed = 0.0
    while a < a_end or b < b_end:
        left = A[1][a] if a < a_end else width
        right = B[1][b] if b < b_end else width
        x = y = 0.0
        if left <= right:
            x, a = A[2][a], a + 1
        if right <= left:
            y, b = B[2][b], b + 1
        gap = x - y
        signed += gap
        total += abs(gap) if kind == ABSOLUTE else -x * y if kind == PRODUCT else gap * gap
    return max(0.0, total - signed * signed / width) if kind == CENTRED else total


def pair(kind: int, A: NumbaRows, i: int, B: NumbaRows, j: int) -> float:
    """Measure from row `i` of `A` to row `j` of `B`."""
    return (_sparse_pair if isinstance(A, tuple) else _dense_pair)(kind, A, i, B, j)


@overload(pair, jit_options={"fastmath": _REORDER}, strict=False)  # type: ignore[untyped-decorator]
def _pair_by_type(kind: Any, A: Any, i: Any, B: Any, j: Any) -> Any:
    return _dense_pair if isinstance(A, numba.types.Array) else _sparse_pair


@compiled
def measure_pairs(kind: int, A: NumbaRows, first: Array, B: NumbaRows, second: Array) -> Array:
    distances = np.empty(first.size)
    for n in range(first.size):
        distances[n] = pair(kind, A, first[n], B, second[n])
    return distances


@compiled
def _count(values: Array, limit: float) -> int:
    bar, total = values.dtype.type(limit), np.int32(0)
    for j in range(values.size):
        total = np.int32(total + np.int32(values[j] <= bar))
    return int(total)


@compiled
def _flag(values: Array, limit: float, flags: Array) -> int:
    bar, total = values.dtype.type(limit), np.int32(0)
    for j in range(values.size):
        passes = values[j] <= bar
        flags[j] = passes
        total = np.int32(total + np.int32(passes))
    return int(total)


@numba.njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def _least(values: Array) -> float:
    least = values[0]
    for j in range(values.size):
        least = values[j] if values[j] < least else least
    return least


@compiled
def _cut_for(values: Array, k: int, limit: float) -> float:
    """Find a value that k or a few more lie below. Counting is SIMD, and selecting is not."""
    low = np.float64(_least(values))
    if k == 1:
        return low
    high = min(limit, np.float64(values[:k].max()))
    for _ in range(_MAX_HALVINGS):
        middle = np.float64(values.dtype.type((low + high) / 2))
        below = _count(values, middle)
        if below < k:
            low = middle
        else:
            high = middle
            if below <= k + k // 4 + 1:
                break
    return high


@compiled
def insert(distances: Array, ids: Array, row: int, distance: float, label: int) -> None:
    """Put a neighbour into a sorted row, if it belongs there. Ties go to the lower label."""
    at = distances.shape[1] - 1
    if distance > distances[row, at] or (distance == distances[row, at] and label > ids[row, at]):
        return
    while at and (
        distance < distances[row, at - 1]
        or (distance == distances[row, at - 1] and label < ids[row, at - 1])
    ):
        distances[row, at], ids[row, at] = distances[row, at - 1], ids[row, at - 1]
        at -= 1
    distances[row, at], ids[row, at] = distance, label


@compiled
def keep_nearest(
    kind: int,
    lower: Array,
    slack: Array,
    growth: float,
    Q: NumbaRows,
    who: Array,
    X: NumbaRows,
    labels: Array,
    distances: Array,
    ids: Array,
) -> int:
    """Merge a tile into the nearest so far of the queries `who`. Give the pairs it measured.

    The distance of query `who[i]` and row j lies between `lower[i, j]` and
    `(lower[i, j] + slack[i]) * growth`.
    """
    k, measured = distances.shape[1], 0
    flags = np.zeros(8 * ((labels.size + 7) // 8), np.uint8)
    words = flags.view(np.uint64)  # to skip eight rows at a time
    for i in range(who.size):
        query, bounds = who[i], lower[i]
        passed = _flag(bounds, distances[query, k - 1], flags)
        if passed == 0:
            continue
        if passed > k + k // 2 + 2:
            cut = _cut_for(bounds, k, distances[query, k - 1])
            _flag(bounds, min(distances[query, k - 1], (cut + slack[i]) * growth), flags)
        for word in range(words.size):
            if words[word]:
                for j in range(8 * word, 8 * word + 8):
                    if flags[j] and bounds[j] <= distances[query, k - 1]:
                        exact = bounds[j] if kind == GIVEN else pair(kind, Q, query, X, j)
                        insert(distances, ids, query, exact, labels[j])
                        measured += 1
    return measured


@compiled
def count_nearer(
    kind: int,
    lower: Array,
    slack: Array,
    growth: float,
    Q: NumbaRows,
    who: Array,
    X: NumbaRows,
    labels: Array,
    marks: Array,
    mark_ids: Array,
    counts: Array,
) -> int:
    """Count each row under the first of a query's ascending marks that it comes before."""
    k, measured = marks.shape[1], 0
    for i in range(who.size):
        query, own = who[i], marks[who[i]]
        for j in range(labels.size):
            least = np.float64(lower[i, j])
            if least > own[k - 1]:
                continue
            at = np.searchsorted(own, least)
            if (least + slack[i]) * growth >= own[at]:
                exact = least if kind == GIVEN else pair(kind, Q, query, X, j)
                measured += 1
                while at < k and (
                    exact > own[at]
                    or labels[j] == mark_ids[query, at]
                    or (exact == own[at] and labels[j] > mark_ids[query, at])
                ):
                    at += 1
            if at < k:
                counts[query, at] += 1
    return measured
