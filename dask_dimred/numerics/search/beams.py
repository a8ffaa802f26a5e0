"""Compiled: comparing rows by their 8-bit codes, and keeping the nearest in each query's beam.

A code is a row as signed bytes, padded to whole steps, and then two float32: the size of one unit,
and the row's squared length. It is a quarter of the row, and its products are exact in int32.

A beam is an ascending list of keys. A key holds a distance, a position, and in its last bit whether
that row's links have been followed. A pair of rows always gets the same key, so a beam does not
depend on the order in which rows are offered to it.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.intrinsics import STEP, inner_products

_Function = TypeVar("_Function", bound=Callable[..., Any])

# Beyond these, a sum of products would overflow int32, and a position its place in a key.
MOST_FEATURES, MOST_ROWS = 2**17, 2**31 - 1
EMPTY = np.iinfo(np.int64).max
_POSITION_BITS = 2**32 - 2
_TAIL = 8
# With a unit up to this, no distance overflows float32.
_LARGEST_UNIT = 1e12
_PAIRS_AHEAD = 3


def _compiled(function: _Function) -> _Function:
    """Compile with no reordering of sums, which could give one pair two keys."""
    return cast(_Function, numba.njit(nogil=True, cache=True)(function))


def code_bytes(width: int) -> int:
    return -(-width // STEP) * STEP + _TAIL


@_compiled
def fill_codes(rows: Array, origin: Array, spread: float, codes: Array) -> None:
    """Write the codes of `(rows - origin) / spread` into zeros."""
    tails, offsets = codes.view(np.float32), np.empty(origin.size, np.float64)
    sizes = offsets.view(np.int64)  # compared as integers, which can be done in SIMD
    for i in range(len(rows)):
        row, code, largest, squares = rows[i], codes[i], 0, 0
        for c in range(origin.size):
            offsets[c] = row[c] - origin[c]
        for c in range(origin.size):
            largest = max(largest, sizes[c] & EMPTY)
        unit = max(np.int64(largest).view(np.float64), 1e-300) / 127
        scale = 1 / unit
        for c in range(origin.size):
            level = np.int32(np.rint(offsets[c] * scale))
            code[c] = level
            squares += int(level) ** 2
        tails[i, -2] = min(unit / spread, _LARGEST_UNIT)
        tails[i, -1] = np.float64(tails[i, -2]) ** 2 * squares


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _distance(product: int, unit: Any, length: Any, other_unit: Any, other_length: Any) -> Any:
    """Give the bits of a squared distance in float32, which sort as it does."""
    distance = length + other_length - unit * other_unit * np.float32(2) * np.float32(product)
    return np.float32(max(distance, np.float32(0))).view(np.int32)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _place(beams: Array, who: int, key: int) -> int:
    """Find the first place whose key is not below `key`, or else the last."""
    at, span = 0, beams.shape[1]
    while span > 1:
        half = span >> 1
        at += half * (beams[who, at + half - 1] < key)
        span -= half
    return at


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _offer(beams: Array, who: int, key: Any) -> None:
    if key < beams[who, -1]:
        at = _place(beams, who, key)
        if beams[who, at] >> 1 != key >> 1:
            while at < beams.shape[1] and key != EMPTY:
                beams[who, at], key = key, beams[who, at]
                at += 1


@_compiled
def offer_keys(beams: Array, who: Array, keys: Array) -> None:
    for n in range(who.size):
        _offer(beams, who[n], keys[n])


@_compiled
def offer_all(
    beams: Array, Q: Array, barred: Array, who: Array, X: Array, positions: Array
) -> None:
    """Offer all the codes `X`, which are of `positions`, to each of the queries `who`."""
    tails, last = Q.view(np.float32), len(X) - 1
    units, lengths = X.view(np.float32)[:, -2].copy(), X.view(np.float32)[:, -1].copy()
    products, distances = np.empty((2, len(X) + 3), np.int32), np.empty(len(X), np.int32)
    for n in range(0, who.size, 2):
        queries = Q[who[n]], Q[who[min(n + 1, who.size - 1)]]
        for j in range(0, len(X), 4):
            rows = X[j], X[min(j + 1, last)], X[min(j + 2, last)], X[min(j + 3, last)]
            block = inner_products(queries, rows, ())
            for at in range(8):
                products[at >> 2, j + (at & 3)] = block[at]
        for half, i in enumerate(who[n : n + 2]):
            unit, length, limit = tails[i, -2], tails[i, -1], beams[i, -1] >> 32
            for j in range(len(X)):
                distances[j] = _distance(products[half, j], unit, length, units[j], lengths[j])
            for j in range(len(X)):
                if distances[j] <= limit and positions[j] != barred[i]:
                    _offer(beams, i, np.int64(distances[j]) << 32 | positions[j] << 1)
                    limit = beams[i, -1] >> 32


@_compiled
def offer_pairs(
    beams: Array, limits: Array, Q: Array, who: Array, X: Array, places: Array, positions: Array
) -> None:
    """Offer each of the codes `X[places]` to its query, if its key is within the query's limit."""
    Q_tails, X_tails = Q.view(np.float32), X.view(np.float32)
    for n in range(who.size):
        i, j, later = who[n], places[n], min(n + _PAIRS_AHEAD, who.size - 1)
        (product,) = inner_products((Q[i],), (X[j],), (Q[who[later]], X[places[later]]))
        distance = _distance(
            product, Q_tails[i, -2], Q_tails[i, -1], X_tails[j, -2], X_tails[j, -1]
        )
        key = np.int64(distance) << 32 | np.int64(positions[n]) << 1
        if key < limits[i]:
            _offer(beams, i, key)


def positions_in(beams: Array) -> Array:
    """Give the position in each key, and -1 where there is none."""
    return np.where(beams == EMPTY, -1, (beams & _POSITION_BITS) >> 1).astype(np.int32)


def with_positions(keys: Array, positions: Array) -> Array:
    """Give keys of the same distances to other rows, whose links have not been followed."""
    return keys >> 32 << 32 | positions.astype(np.int64) << 1


@_compiled
def take_unfollowed(
    beams: Array, limits: Array, k: int, slack: float, least: int, count: int
) -> tuple[Array, Array]:
    """Mark up to `count` rows of each beam as followed, and give their queries and positions.

    A beam is first cut to its `least` rows and those within `slack` times its k-th distance.
    So a query searches longer where many rows are about as near. `limits` keeps the cut.
    """
    who, taken, n = (
        np.empty(len(beams) * count, np.int32),
        np.empty(len(beams) * count, np.int32),
        0,
    )
    for i in range(len(beams)):
        beam, left = beams[i], count
        if beam[least - 1] != EMPTY:
            reach = np.float32(np.int32(beam[k - 1] >> 32).view(np.float32) * slack)
            within = np.int64(np.float32(reach).view(np.int32)) << 32
            limits[i] = min(max(within, beam[least - 1] | 1), beam[-1])
        for at in range(beam.size):
            if beam[at] == EMPTY:
                break
            if beam[at] > limits[i]:
                beam[at] = EMPTY
            elif left and not beam[at] & 1:
                who[n], taken[n] = i, (beam[at] & _POSITION_BITS) >> 1
                beam[at] |= 1
                n, left = n + 1, left - 1
    return who[:n], taken[:n]


@_compiled
def unseen(
    candidates: Array, who: Array, barred: Array, seen: Array, bits: int
) -> tuple[Array, Array]:
    """Give the candidates that the queries `who` have not seen and may, each with its query.

    Each query has `2**bits` slots in `seen`. A position that loses its slot is only compared again.
    The `candidates` are overwritten.
    """
    flat, queries, count = candidates.ravel(), np.empty(candidates.size, np.int32), 0
    kept = np.empty(candidates.shape[1], np.bool_)
    for n in range(who.size):
        i, first = who[n], n * kept.size
        for at in range(kept.size):
            position = flat[first + at]
            slot, tag = position & ((1 << bits) - 1), np.uint16((position >> bits) + 1)
            kept[at] = (seen[i, slot] != tag) & (position != barred[i]) & (position >= 0)
            seen[i, slot] = tag
        for at in range(kept.size):  # with no branch, which would be mispredicted
            flat[count], queries[count] = flat[first + at], i
            count += kept[at]
    return flat[:count], queries[:count]


@_compiled
def by_block(
    positions: Array, labels: Array, bits: int, n_blocks: int
) -> tuple[Array, Array, Array]:
    """Sort labels and positions into blocks of `2**bits`, and give where each block's begin."""
    edges = np.zeros(n_blocks + 2, np.int64)
    for position in positions:
        edges[(position >> bits) + 2] += 1
    edges = np.cumsum(edges)
    who, found = np.empty_like(labels), np.empty_like(positions)
    for n in range(positions.size):
        block = (positions[n] >> bits) + 1
        at = edges[block]
        who[at], found[at], edges[block] = labels[n], positions[n], at + 1
    return who, found, edges[:-1]


@_compiled
def copy_rows(target: Array, at: Array, source: Array, places: Array) -> None:
    """Do `target[at] = source[places, : target.shape[1]]`, with no copy between."""
    for n in range(at.size):
        into, row = target[at[n]], source[places[n]]
        for c in range(into.size):
            into[c] = row[c]
