"""Searching one segment along its neighbour graph.

pynndescent's own query draws random numbers from row to row, and lives in an object that only
pickle can store. This walk needs just the arrays, and gives a row one answer in any company.
"""

from typing import Any

import numba
import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.pairs import NumbaRows, compiled, insert

DEGREE = 32


@compiled
def both_ways(neighbours: Array) -> Array:
    """Give each row's links: to its neighbours, then to rows that chose it. -1 pads them."""
    n, k = neighbours.shape
    links, counts = np.full((n, DEGREE), -1, np.int32), np.zeros(n, np.int64)
    for backwards in (False, True):
        for rank in range(k):
            for row in range(n):
                a, b = row, neighbours[row, rank]
                a, b = (b, a) if backwards else (a, b)
                if min(a, b) >= 0 and a != b and counts[a] < DEGREE:
                    known = False
                    for link in links[a, : counts[a]]:
                        known |= link == b
                    if not known:
                        links[a, counts[a]] = b
                        counts[a] += 1
    return links


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def walk(
    distance: Any,
    Q: NumbaRows,
    who: Array,
    entries: Array,
    X: NumbaRows,
    labels: Array,
    links: Array,
    width: int,
    distances: Array,
    ids: Array,
) -> None:
    """Merge what a best-first search of `width` rows finds into the nearest so far.

    The search for query `who[i]` starts from the rows `entries[i]`, which -1 pads.
    """
    seen, expanded = np.full(len(links), -1), np.full(len(links), -1)
    near, rows = np.empty((1, width)), np.empty((1, width), np.int64)
    for i in range(who.size):
        near[:], rows[:] = np.inf, len(links)
        ahead = entries[i]
        while True:
            for row in ahead:
                if row >= 0 and seen[row] != i:
                    seen[row] = i
                    measured = max(0.0, np.float64(distance(Q, who[i], X, np.int64(row))))
                    if measured <= near[0, -1]:
                        insert(near, rows, 0, measured, row)
            at = 0
            while at < width and rows[0, at] < len(links) and expanded[rows[0, at]] == i:
                at += 1
            if at == width or rows[0, at] == len(links):
                break
            expanded[rows[0, at]] = i
            ahead = links[rows[0, at]]
        for at in range(width):
            if rows[0, at] < len(links):
                insert(distances, ids, who[i], near[0, at], labels[rows[0, at]])
