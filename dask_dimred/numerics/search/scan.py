"""Comparing queries with rows exactly, to keep the nearest, those within a radius, or counts."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import BudgetError
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.search import nndescent, pairs
from dask_dimred.numerics.search.bounds import Bounds, Workspace, tile_of
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.pairs import GIVEN, NumbaRows, for_numba, frozen

EUCLIDEAN = Metric()
NO_ROW = np.iinfo(np.int64).max
# An edge's query, row and distance, while they are gathered, sorted and copied.
EDGE_BYTES = 80

# Bounds for this many pairs stay in a core's cache. Wide rows gain more from a larger product.
_PAIRS_IN_CACHE = 2**17
_TILE_ROWS = 1024


class Keeper(Protocol):
    @property
    def limits(self) -> Array:
        """Its last column is the distance beyond which a query wants no row."""

    def take(
        self, metric: Metric, bounds: Bounds, Q: NumbaRows, X: NumbaRows, labels: Array
    ) -> int:
        """Take in a tile, and give the number of pairs that were measured in vain."""


class Nearest:
    """The k nearest rows so far, ascending. Places not yet filled hold infinity and `NO_ROW`."""

    def __init__(self, n: int, k: int) -> None:
        self.limits, self.ids = np.full((n, k), np.inf), np.full((n, k), NO_ROW)

    def take(
        self, metric: Metric, bounds: Bounds, Q: NumbaRows, X: NumbaRows, labels: Array
    ) -> int:
        who, *rest = bounds
        measured = pairs.keep_nearest(metric.kind, *rest, Q, who, X, labels, self.limits, self.ids)  # type: ignore[call-arg, arg-type]
        return measured - 2 * self.ids.shape[1] * who.size


class Within:
    """The rows within `radius`, up to `most` pairs in all."""

    def __init__(self, n: int, metric: Metric, radius: float, most: int) -> None:
        self.limits = np.full((n, 1), metric.as_measured(radius))
        self._radius, self._room = radius, most
        self._edges = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]

    def take(
        self, metric: Metric, bounds: Bounds, Q: NumbaRows, X: NumbaRows, labels: Array
    ) -> int:
        at, rows = np.divmod(np.flatnonzero(bounds.lower <= self.limits[0, 0]), labels.size)
        who = bounds.who[at]
        given = metric.kind == GIVEN
        measured = bounds.lower[at, rows] if given else nndescent.measure(metric, Q, who, X, rows)
        distances = metric.reported(measured)
        near = distances <= self._radius
        self._edges.append((who[near], labels[rows[near]], distances[near]))
        self._room -= near.sum()
        if self._room < 0:
            raise BudgetError(
                f"A radius of {self._radius:g} gives one block of rows more neighbours than a task "
                "can hold, though a sample did not show it. Use a smaller `radius`."
            )
        return int(near.size - near.sum())

    def edges(self) -> tuple[Array, Array, Array]:
        """Give the queries, rows and distances, by query and then nearest first."""
        who, ids, distances = map(np.concatenate, zip(*self._edges, strict=True))
        order = np.lexsort((ids, distances, who))
        return who[order], ids[order], distances[order]


class Ranks:
    """How many rows come before each of a query's marks, which are ascending (distance, row)."""

    def __init__(self, marks: Array, ids: Array) -> None:
        self.limits, self._ids = np.array(marks, np.float64), np.array(ids, np.int64)
        self._between = np.zeros(marks.shape, np.int64)

    def take(
        self, metric: Metric, bounds: Bounds, Q: NumbaRows, X: NumbaRows, labels: Array
    ) -> int:
        who, *rest = bounds
        state = self.limits, self._ids, self._between
        return pairs.count_nearer(metric.kind, *rest, Q, who, X, labels, *state)  # type: ignore[call-arg, arg-type]

    @property
    def counts(self) -> Array:
        return self._between.cumsum(axis=1)


@dataclass(frozen=True)
class Scanner:
    """Prepared queries, on their way past tiles of prepared rows."""

    metric: Metric
    queries: NumbaRows
    keeper: Keeper
    tile_bytes: int
    _space: Workspace = field(default_factory=Workspace)

    def scan(self, who: Array, rows: Block, labels: Array) -> None:
        """Show `rows` to the queries `who`. A query must see no row twice."""
        n, width = rows.shape
        width = 1 if sp.issparse(rows) else width + 2
        fitting = max(1, self.tile_bytes // (8 * width))
        height = -(-n // -(-n // min(_TILE_ROWS, fitting))) if n else 1
        in_tile = min(_PAIRS_IN_CACHE * max(1, width // 64), self.tile_bytes // 16)
        at_once = min(fitting, max(1, in_tile // height))
        for span in spans(n, height):
            part = rows if height == n else rows[span]
            tile = tile_of(part, self.metric, self._space)
            X, names = for_numba(part), frozen(labels[span])
            for some in spans(who.size, at_once):
                bounds = tile.bounds(self.queries, who[some], self.keeper.limits)
                in_vain = self.keeper.take(self.metric, bounds, self.queries, X, names)
                if in_vain > bounds.lower.size // 16:  # tight clusters, far apart within the tile
                    tile.sharpen()


def by_choice(choices: Array) -> dict[int, Array]:
    """Turn each query's choices into each choice's queries, ascending. `NO_ROW` is no choice."""
    flat = choices.ravel()
    valid = flat != NO_ROW
    starts = np.concatenate([[0], valid.reshape(choices.shape).sum(axis=1).cumsum()])
    chosen = flat[valid]
    shape = (len(choices), int(chosen.max(initial=0)) + 1)
    # Transposing a sparse matrix is a counting sort.
    lists = sp.csr_array((np.ones(chosen.size, bool), chosen, starts), shape).tocsc()
    who, edges = lists.indices.astype(np.int64), lists.indptr.tolist()
    return {at: who[a:b] for at, (a, b) in enumerate(itertools.pairwise(edges)) if b > a}


def in_rounds(choices: Array) -> Iterator[dict[int, Array]]:
    """Group by the first choice, and then by the rest, which then meet a tight limit."""
    yield by_choice(choices[:, :1])
    if choices.shape[1] > 1:
        yield by_choice(choices[:, 1:])


def nearest(
    queries: Block, rows: Block, k: int, tile_bytes: int, metric: Metric = EUCLIDEAN
) -> Nearest:
    """Find the k nearest `rows` of each query, by default by squared Euclidean distance."""
    found = Nearest(queries.shape[0], k)
    scanner = Scanner(metric, for_numba(queries), found, tile_bytes)
    scanner.scan(np.arange(queries.shape[0]), rows, np.arange(rows.shape[0]))
    return found


def nearer_half(earlier: tuple[Array, ...], later: tuple[Array, ...]) -> tuple[Array, ...]:
    """Merge two lists of distances and rows, and keep as many as each has."""
    both = [np.hstack(pair) for pair in zip(earlier, later, strict=True)]
    order = np.lexsort(both[::-1])[:, : earlier[0].shape[1]]
    return tuple(np.take_along_axis(values, order, axis=1) for values in both)


def without_own(distances: Array, ids: Array, own: Array) -> tuple[Array, Array]:
    """Drop each query's own row, or else its last neighbour, as after many equal rows."""
    dropped = ids == own[:, None]
    dropped[:, -1] |= ~dropped.any(axis=1)
    shape = (len(ids), ids.shape[1] - 1)
    return distances[~dropped].reshape(shape), ids[~dropped].reshape(shape)
