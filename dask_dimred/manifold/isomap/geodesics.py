"""Shortest paths from the landmarks to all rows, and how well an embedding keeps their lengths."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.graph.symmetric import load
from dask_dimred.manifold.distances import Distances, as_kernel
from dask_dimred.numerics.blocks import Array, even, ranges, spans
from dask_dimred.numerics.graph import path_lengths
from dask_dimred.numerics.manifold.scaling import Axes
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

GEODESICS = "geodesics"

# A task reads the graph once, which costs about as much as a search.
_SEARCHES_PER_TASK, _ROWS_PER_TASK = 12, 2_000_000
_LANDMARKS_FOR_RESIDUALS = 200


@dataclass(frozen=True)
class Sampled:
    """Path lengths from some sources: to each other, and from trial rows."""

    between: Array
    from_trial: Array

    @classmethod
    def of(cls, lengths: Array) -> "Sampled":
        """Split the lengths from each source to all sources, followed by the trial rows."""
        return cls(lengths[:, : len(lengths)], lengths[:, len(lengths) :].T)

    def residual_variances(self, axes: Axes) -> Array:
        """Give 1 - r**2 of path lengths and embedded distances, for 1, 2, ... components."""
        some = slice(None, None, math.ceil(len(self.between) / _LANDMARKS_FOR_RESIDUALS))
        unit = self.from_trial.max() or 1
        rows, ends = (
            axes.place(as_kernel(d)) / unit for d in (self.from_trial, self.between[some])
        )
        true = self.from_trial[:, some].ravel() / unit
        true -= true.mean()
        squares, residuals = np.zeros((len(rows), len(ends))), []
        for own, other in zip(rows.T, ends.T, strict=True):
            squares += (own[:, None] - other) ** 2
            shown = np.sqrt(squares.ravel())
            shown -= shown.mean()
            residuals.append(1 - (true @ shown) ** 2 / ((true @ true) * (shown @ shown) or 1))
        return np.maximum(residuals, 0)


def groups_of(count: int, n: int, budget: Budget) -> list[slice]:
    """Share `count` searches of n rows among tasks, equally many for each thread."""
    rounds = math.ceil(count / budget.threads / max(_SEARCHES_PER_TASK, _ROWS_PER_TASK // n))
    return ranges(even(count, math.ceil(count / (rounds * budget.threads))))


def _search(
    table: Table, closed: Array, wanted: Array, tile_bytes: int, group: slice
) -> tuple[dict[str, Layout], Array]:
    layouts: dict[str, Layout] = {}
    graph, sampled = load(table), []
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


def _keep(columns: Distances, files: Files, segment: int, rows: slice) -> dict[str, Layout]:
    return write_segment(files, segment, {GEODESICS: columns.read(rows)})


def find_geodesics(
    graph: Table, landmarks: Array, trial: Array, closed: Array, budget: Budget, kept: Files
) -> tuple[Table, Sampled]:
    """Search from each landmark, and keep the lengths with a row for each position."""
    n, wanted = graph.layouts["both_degrees"].shape[0], np.concatenate([landmarks, trial])
    search = partial(_search, graph, closed, wanted, budget.tile)
    tasks = for_each("shortest-paths", search, list(zip(groups_of(landmarks.size, n, budget))))
    results = tasks.run(lazy=graph.lazy)
    layouts = {name: layout for own, _ in results for name, layout in own.items()}
    columns = Distances(Table(graph.files, layouts), list(layouts))
    turned = for_each(
        "keep-paths", partial(_keep, columns, kept), list(enumerate(columns.parts(budget)))
    )
    table = Table(kept, end_to_end(turned.run(lazy=graph.lazy)))
    return table, Sampled.of(np.vstack([lengths for _, lengths in results]))
