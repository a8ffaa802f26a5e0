"""The lengths of the shortest paths from some landmarks to all rows, by Dijkstra's method."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Counts, Stage, task_counts
from dask_dimred.graph.capacity import Capacity, usual_length_bytes
from dask_dimred.graph.distance_table import BATCH_TILES, DistanceTable, batches_of
from dask_dimred.graph.fit import GraphFit, MarkedRows
from dask_dimred.graph.light_steps import run_light_steps
from dask_dimred.graph.symmetric import SymmetricGraph, WholeGraph
from dask_dimred.numerics.blocks import Array, ranges, spans
from dask_dimred.numerics.graph import path_lengths
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

GEODESICS = "geodesics"
# The rows through which no path may lead, if none are pruned.
NO_BRIDGES = np.empty(0, np.int64)

# Over all its searches, a task settles about so many rows; fewer if that leaves less than a round
# of tasks. Its worker may have to read the graph for it, so it makes at least two searches.
_USUAL_ROWS, _FEWEST_ROWS, _ROUND_OF_TASKS, _FEWEST_SEARCHES = 8_000_000, 400_000, 16, 2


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
    cost = cost.counting(_counts(fit, count))
    return Stage("shortest-paths", _find, fit, graph, landmarks, closed, cost=cost)


def _find(
    fit: GraphFit, graph: SymmetricGraph, landmarks: MarkedRows, closed: Array
) -> ShortestPaths:
    budget, lazy, kept = fit.budget, fit.matrix.lazy, fit.matrix.kept
    positions_of = graph.directed.positions_of
    sources = landmarks.numbers[~np.isin(positions_of(landmarks.numbers), closed)]
    wanted = positions_of(np.concatenate([sources, landmarks.trial_numbers]))
    search = partial(_search, WholeGraph(graph.table), closed, wanted, budget.tile)
    groups = groups_of_searches(sources.size, graph.n_rows)
    results = for_each("shortest-paths", search, list(zip(groups))).run(lazy=lazy)
    del search  # without a cluster, it holds the graph

    layouts = {name: layout for own, _ in results for name, layout in own.items()}
    columns = DistanceTable(Table(graph.table.files, layouts), list(layouts))
    batches = list(enumerate(columns.batches(budget)))
    keep, nbytes = partial(_keep, columns, kept), BATCH_TILES * budget.tile
    by_row = run_light_steps("keep-paths", keep, batches, graph.table, nbytes, budget)
    sampled = np.vstack([lengths for _, lengths in results])
    return ShortestPaths(Table(kept, end_to_end(by_row)), sources, closed, sampled)


def groups_of_searches(count: int, n: int) -> list[slice]:
    """Share `count` searches of n rows among tasks, by the work and never by the workers present.

    Where it can be, their number is a power of two or a multiple of 16, as those of threads are.
    """
    few = 2 ** math.ceil(math.log2(max(2, count * n / _FEWEST_ROWS)))
    usual = _ROUND_OF_TASKS * math.ceil(count * n / _USUAL_ROWS / _ROUND_OF_TASKS)
    tasks = min(few, usual, math.ceil(count / _FEWEST_SEARCHES))
    return ranges(np.diff(np.arange(tasks + 1) * count // tasks).tolist())


def _columns_per_file(n: int, length_bytes: int, tile_bytes: int) -> int:
    return max(1, tile_bytes // (n * length_bytes))


def path_counts(fit: GraphFit, count: int) -> Counts:
    """Count the tasks of some searches, and a reading of the graph by each worker that has any."""
    tasks = len(groups_of_searches(count, fit.n_rows))
    workers = min(tasks, math.ceil(fit.budget.threads / fit.budget.together))
    return Counts(tasks, 3 * fit.n_batches * workers)


def _counts(fit: GraphFit, count: int) -> Counts:
    n, searches = fit.n_rows, path_counts(fit, count)
    width = _columns_per_file(n, usual_length_bytes(n), fit.budget.tile)
    files = searches.tasks * math.ceil(count / searches.tasks / width)
    by_row = task_counts(len(batches_of(n, count, fit.budget)), reads=files, writes=1)
    return searches + Counts(0, 2 * files) + by_row


def _search(
    whole: WholeGraph, closed: Array, wanted: Array, tile_bytes: int, group: slice
) -> tuple[dict[str, Layout], Array]:
    """Search from a group of the `wanted` positions. Store all lengths, and give the wanted."""
    layouts: dict[str, Layout] = {}
    graph, sampled = whole.adjacency, []
    n, real, sources = graph.starts.size - 1, graph.lengths.dtype, wanted[group]
    found = np.empty(n)
    for some in spans(sources.size, _columns_per_file(n, real.itemsize, tile_bytes)):
        columns = np.empty((n, some.stop - some.start), real)
        for column, source in zip(columns.T, sources[some].tolist(), strict=True):
            path_lengths(graph, source, closed, found)
            column[:] = found
            sampled.append(column[wanted])
        layouts |= write_segment(whole.table.files, 0, {f"from{group.start + some.start}": columns})
        del columns, column
    return layouts, np.array(sampled, np.float64)


def _keep(columns: DistanceTable, files: Files, segment: int, rows: slice) -> dict[str, Layout]:
    return write_segment(files, segment, {GEODESICS: columns.read(rows)})
