"""How large a graph may be, if a task must hold all of it to find shortest paths."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.neighbors.index import Index

# While a batch's edges are sorted, in both directions.
SORTING_BYTES_PER_EDGE = 64
# The edges of a row in both directions, over its neighbours: 1.15 on a surface, and at most 2.
USUAL_GROWTH = 1.6

# Up to here lengths are float64, and beyond it float32.
_ROWS_IN_FLOAT64 = 50_000
# Where a row's edges start, and its distance, place in the heap, heap entry and stored result.
_SEARCH_BYTES_PER_ROW = 28
# Its parent, rank, subtree and betweenness, the last also on its way between tasks.
_BETWEENNESS_BYTES_PER_ROW = 28
_MOST_EDGES = 2**32 - 1


class GraphTooLarge(Exception):
    """The graph would not fit in a task, but one of `rows` rows should."""

    def __init__(self, rows: int) -> None:
        self.rows = rows


def usual_length_bytes(n: int) -> int:
    return 8 if n <= _ROWS_IN_FLOAT64 else 4


def length_type(index: Index) -> np.dtype[Any]:
    """Give the type of edge and path lengths: the usual one, if the rows' values suit it."""
    if usual_length_bytes(index.n_rows) == 4:
        count = index.table.layouts["trial_ids"].shape[0]
        if 1e-20 < abs(index.table.read_rows("trial", index.width, 0, count)).max() < 1e20:
            return np.dtype(np.float32)
    return np.dtype(np.float64)


@dataclass(frozen=True)
class Capacity:
    """What a task can hold that searches a graph, and perhaps counts its `betweenness`."""

    budget: Budget
    betweenness: bool

    def _bytes_per_row(self, degree: float, length_bytes: int) -> float:
        counts = _BETWEENNESS_BYTES_PER_ROW * self.betweenness
        return _SEARCH_BYTES_PER_ROW + counts + degree * (4 + length_bytes)

    def expected_bytes(self, n: int, k: int) -> int:
        each = self._bytes_per_row(USUAL_GROWTH * k, usual_length_bytes(n))
        return 3 * self.budget.tile + int(n * each)

    def rows(self, degree: float, length_bytes: int) -> int:
        fitting = (self.budget.task - 3 * self.budget.tile) / self._bytes_per_row(
            degree, length_bytes
        )
        return int(min(fitting, _MOST_EDGES / max(2, degree)))

    def check(self, n: int, degree: float, length_bytes: int) -> None:
        if n > (most := self.rows(degree, length_bytes)):
            raise GraphTooLarge(most)
