"""The stages of Isomap: on all rows or, if their graph outgrows a task, on as many as fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import (
    Stage,
    check_client_memory,
    check_task_memory,
    explain,
    listed_stage,
)
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.fit.checkpoints import checkpointed
from dask_dimred.engine.fit.running import run_stages
from dask_dimred.errors import InputError
from dask_dimred.graph import joining, knn, symmetric
from dask_dimred.graph.search import SETTLED, Settled, Wanted, search_stages
from dask_dimred.manifold import distances, embedding
from dask_dimred.manifold.distances import Distances
from dask_dimred.manifold.isomap import short_circuits
from dask_dimred.manifold.isomap.geodesic_map import GeodesicMap
from dask_dimred.manifold.isomap.geodesics import GEODESICS, find_geodesics
from dask_dimred.manifold.isomap.subset import Subset
from dask_dimred.manifold.landmarks import CHOSEN, FEWER, Choice, Landmarks, landmark_stages
from dask_dimred.neighbors.index import Effort
from dask_dimred.neighbors.queries import expected_room
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.scratch import Files, new_files
from dask_dimred.storage.tables import Table

UNROLLED = "unroll"

# Up to here path lengths are float64, and beyond it float32.
_ROWS_IN_FLOAT64 = 50_000
# The edges of a row in both directions, over its neighbours: 1.15 on a surface, and at most 2.
_USUAL_GROWTH = 1.6
_MARGIN = 0.95
_LEAST_SUBSET = 500


@dataclass(frozen=True)
class Options:
    wanted: Wanted
    n_components: int
    disconnected: str
    prunes: bool


@dataclass(frozen=True)
class Unrolled:
    """A finished fit. `landmarks` and `pruned` are row numbers."""

    atlas: GeodesicMap
    embedding: Table
    residual_variances: Array
    landmarks: Array
    pruned: Array
    parts: knn.Parts
    effort: Effort


def more_neighbours(wanted: Wanted) -> str:
    return "a larger n_neighbors" if wanted.criterion.radius is None else "a larger radius"


def in_memory_bytes(n: int, m: int) -> int:
    """Give the size of the path lengths, by landmark and by row."""
    return 2 * n * m * (8 if n <= _ROWS_IN_FLOAT64 else 4)


@dataclass(frozen=True)
class _Fit:
    matrix: Matrix
    budget: Budget
    options: Options
    choice: Choice

    def _capacity(self, length_bytes: int) -> symmetric.Capacity:
        return symmetric.Capacity(self.budget, length_bytes, self.options.prunes)

    def stages(self) -> list[Stage[Any]]:
        matrix, budget, choice, wanted = self.matrix, self.budget, self.choice, self.options.wanted
        n, m, k = choice.n_rows, choice.count, wanted.criterion.k
        capacity = self._capacity(8 if n <= _ROWS_IN_FLOAT64 else 4)
        if n <= max(_LEAST_SUBSET, capacity.rows(k)):
            first, run, rows = search_stages(matrix, budget, wanted, choice), self._any_size, n
        else:
            rows = max(1, capacity.rows(_USUAL_GROWTH * k))
            first = landmark_stages(matrix, budget, wanted.metric, choice)
            run = partial(self._on_subset, rows)
            explain(f"The graph has about {rows:,} rows: that of all would not fit in one task")
        files = in_memory_bytes(rows, m) + 40 * rows * k + 16 * n * self.options.n_components
        in_graph = 3 * budget.tile + int(rows * capacity.bytes_per_row(_USUAL_GROWTH * k))
        last = listed_stage(
            UNROLLED,
            run,
            (0, 0) if rows == n else (4, 4),
            distances.task_bytes(m, n, budget),
            distances.client_bytes(m) + files * (not matrix.lazy),
            files * matrix.lazy,
            FEWER if matrix.lazy else f"{FEWER}, or open X from a store",
            room=max(in_graph, expected_room(matrix, k, budget)),
        )
        return [*first, last]

    def _any_size(self, done: Mapping[str, Any]) -> Unrolled:
        try:
            return self._on_all_rows(done[SETTLED], done[CHOSEN])
        except symmetric.TooLarge as error:
            rows = error.rows
        return self._on_subset(rows, done)

    def _links(self, settled: Settled, parts: knn.Parts) -> joining.Links:
        more = more_neighbours(self.options.wanted)
        if parts.count > knn.MOST_PARTS:
            raise InputError(f"{parts}. Up to {knn.MOST_PARTS:,} can be joined. Use {more}.")
        if parts.count > 1 and self.options.disconnected == "raise":
            raise InputError(
                f"{parts}. Use {more}, embed each part alone, or let disconnected='connect' join "
                "them."
            )
        return joining.shortest_links(settled.neighbourhood.index, parts, self.budget)

    def _real(self, chosen: Landmarks) -> np.dtype[Any]:
        in_range = 1e-20 < abs(chosen.trial).max() < 1e20
        return np.dtype("f4" if self.choice.n_rows > _ROWS_IN_FLOAT64 and in_range else "f8")

    def _on_all_rows(self, settled: Settled, chosen: Landmarks) -> Unrolled:
        near, budget, k = settled.neighbourhood, self.budget, self.options.n_components
        real, files = self._real(chosen), self.matrix.working
        capacity = self._capacity(real.itemsize)
        capacity.check(self.choice.n_rows, settled.mean_degree)
        if not self.matrix.lazy:
            needed = int(40 * self.choice.n_rows * settled.mean_degree)
            check_client_memory("find-neighbours", needed, budget, "open X from a store")
        numbers = np.union1d(chosen.numbers, self.choice.trial)
        extra = 3 * symmetric.SORTING_BYTES_PER_EDGE * (near.k + near.edges_per_row)
        search = partial(knn.find_lists, near, budget, files, numbers, real, extra)
        found = checkpointed("find-neighbours", search)
        parts = checkpointed("find-parts", partial(knn.find_parts, found))
        edges = checkpointed(
            "join-graph", lambda: symmetric.undirected(found, self._links(settled, parts), capacity)
        )

        landmarks, trial = map(found.positions_of, (chosen.numbers, self.choice.trial))
        closed = short_circuits.NONE
        if self.options.prunes:
            prune = partial(short_circuits.find_bridges, edges, landmarks, trial, k, budget)
            closed = checkpointed("prune", prune)
        sound, kept = ~np.isin(landmarks, closed), self.matrix.kept
        walk = partial(find_geodesics, edges, landmarks[sound], trial, closed, budget, kept)
        table, sampled = checkpointed("shortest-paths", walk)
        lengths = Distances(table, [GEODESICS])
        axes = lengths.axes(distances.basis_of(sampled.between, k), k, budget, closed.tolist())
        scores, _ = embedding.from_positions(
            near.index,
            partial(lengths.place, axes),
            lengths.parts(budget),
            k,
            budget,
            (files, kept),
        )
        return Unrolled(
            GeodesicMap(near, table, axes, closed),
            scores,
            sampled.residual_variances(axes),
            chosen.numbers[sound],
            np.sort(near.index.table.take("ids", closed)),
            parts,
            settled.effort,
        )

    def _on_subset(self, rows: int, done: Mapping[str, Any]) -> Unrolled:
        matrix, budget, choice, wanted = self.matrix, self.budget, self.choice, self.options.wanted
        least = max(_LEAST_SUBSET, 2 * wanted.criterion.k, 2 * self.options.n_components)
        if rows < least:
            needed = budget.task * least // max(1, rows) + 1
            check_task_memory("shortest-paths", needed, budget, "ask for fewer neighbours")
        matrix.kept.close()  # the index of all rows, if one was built
        left_out = done[CHOSEN].metric.left_out
        subset = Subset(choice.n_rows, _MARGIN * rows / choice.n_rows, choice.seed)
        with as_matrix(subset.of(matrix, budget, left_out)) as fewer:
            size = fewer.data.shape[0]
            own = replace(choice, count=min(choice.count, size), n_rows=size)
            options = replace(self.options, wanted=replace(wanted, reused=None))
            fit: Unrolled = run_stages(stages(fewer, budget, options, own), budget, fewer)[UNROLLED]
        near = fit.atlas.neighbourhood
        index = replace(near.index, metric=replace(near.index.metric, left_out=left_out))
        atlas = replace(fit.atlas, neighbourhood=replace(near, index=index))
        files: Files = new_files(lazy=matrix.lazy)
        scores = embedding.store(atlas.place(matrix)[0].tasks, files, lazy=matrix.lazy)
        matrix.passes += 1 + (fewer.passes if matrix.lazy else 1)
        landmarks, pruned = map(subset.numbers_of, (fit.landmarks, fit.pruned))
        return replace(fit, atlas=atlas, embedding=scores, landmarks=landmarks, pruned=pruned)


def stages(matrix: Matrix, budget: Budget, options: Options, choice: Choice) -> list[Stage[Any]]:
    """Declare the stages. That named `UNROLLED` gives the fit."""
    return _Fit(matrix, budget, options, choice).stages()
