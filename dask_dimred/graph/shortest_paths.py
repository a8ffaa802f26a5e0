"""The lengths of the shortest paths from some landmarks to all rows, by Dijkstra's method."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.capacity import Capacity, usual_length_bytes
from dask_dimred.graph.distance_table import DistanceTable
from dask_dimred.graph.fit import GraphFit, MarkedRows
from dask_dimred.graph.symmetric import SymmetricGraph, adjacency
from dask_dimred.numerics.blocks import Array, even, ranges, spans
from dask_dimred.numerics.graph import path_lengths
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

GEODESICS = "geodesics"
# The rows through which no path may lead, if none are pruned.
NO_BRIDGES = np.empty(0, np.int64)

# A task reads the graph once, which costs about as much as a search.
_SEARCHES_PER_TASK, _ROWS_PER_TASK = 12, 2_000_000


@dataclass(frozen=True)
class ShortestPaths:
    """Path lengths from the landmarks that are not closed.

    Attributes
    ----------
    table : Table
        `GEODESICS` has a row for each position, and a column for each source. It outlives the fit.
    sources : ndarray of shape (m,)
        Their row numbers.
    closed : ndarray
        The ascending positions through which no path leads, unless there is no other.
    sampled : ndarray of shape (m, m + n_trial)
        The lengths to the sources themselves, and then to the trial rows.
    """

    table: Table
    sources: Array
    closed: Array
    sampled: Array


def stored_bytes(n: int, m: int) -> int:
    """Give the size of the path lengths: by landmark as they are found, and then by row."""
    return 2 * n * m * usual_length_bytes(n)


def shortest_paths(
    fit: GraphFit,
    graph: Stage[SymmetricGraph],
    landmarks: Stage[Any],
    count: int,
    closed: Stage[Array] | Array,
    capacity: Capacity,
) -> Stage[ShortestPaths]:
    """Declare the searches from `count` landmarks. Each task holds the whole graph."""
    cost = fit.cost(
        stored_bytes(fit.n_rows, count),
        room=capacity.expected_bytes(fit.n_rows, fit.k),
        remedy="use fewer landmarks (n_landmarks)",
    )
    return Stage("shortest-paths", _find, fit, graph, landmarks, closed, cost=cost)


def _find(
    fit: GraphFit, graph: SymmetricGraph, landmarks: MarkedRows, closed: Array
) -> ShortestPaths:
    budget, lazy, kept = fit.budget, fit.matrix.lazy, fit.matrix.kept
    positions_of = graph.directed.positions_of
    sources = landmarks.numbers[~np.isin(positions_of(landmarks.numbers), closed)]
    wanted = positions_of(np.concatenate([sources, landmarks.trial_numbers]))
    search = partial(_search, graph.table, closed, wanted, budget.tile)
    groups = groups_of_searches(sources.size, graph.n_rows, budget)
    results = for_each("shortest-paths", search, list(zip(groups))).run(lazy=lazy)

    layouts = {name: layout for own, _ in results for name, layout in own.items()}
    columns = DistanceTable(Table(graph.table.files, layouts), list(layouts))
    batches = list(enumerate(columns.batches(budget)))
    by_row = for_each("keep-paths", partial(_keep, columns, kept), batches).run(lazy=lazy)
    sampled = np.vstack([lengths for _, lengths in results])
    return ShortestPaths(Table(kept, end_to_end(by_row)), sources, closed, sampled)


def groups_of_searches(count: int, n: int, budget: Budget) -> list[slice]:
    """Share `count` searches of n rows among tasks, equally many for each thread."""
    rounds = math.ceil(count / budget.threads / max(_SEARCHES_PER_TASK, _ROWS_PER_TASK // n))
    return ranges(even(count, math.ceil(count / (rounds * budget.threads))))


def _search(
    table: Table, closed: Array, wanted: Array, tile_bytes: int, group: slice
) -> tuple[dict[str, Layout], Array]:
    """Search from a group of the `wanted` positions. Store all lengths, and give the wanted."""
    layouts: dict[str, Layout] = {}
    graph, sampled = adjacency(table), []
    n, real, sources = graph.starts.size - 1, graph.lengths.dtype, wanted[group]
    found = np.empty(n)
    for some in spans(sources.size, max(1, tile_bytes // (2 * n * real.itemsize))):
        columns = np.empty((some.stop - some.start, n), real)
        for column, source in zip(columns, sources[some].tolist(), strict=True):
            path_lengths(graph, source, closed, found)
            column[:] = found
            sampled.append(column[wanted])
        layouts |= write_segment(table.files, 0, {f"from{group.start + some.start}": columns.T})
        del columns, column
    return layouts, np.array(sampled, np.float64)


def _keep(columns: DistanceTable, files: Files, segment: int, rows: slice) -> dict[str, Layout]:
    return write_segment(files, segment, {GEODESICS: columns.read(rows)})
