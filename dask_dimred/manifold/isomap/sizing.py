"""Isomap on all rows or, if their graph outgrows a task, on as many as fit."""

from collections.abc import Callable
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.grid import cut
from dask_dimred.engine.compute.shuffle import levels_for, shuffle_counts
from dask_dimred.engine.compute.stages import (
    Counts,
    Plan,
    Stage,
    check_task_memory,
    explain,
    in_order,
    reasons,
    task_counts,
)
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.fit.running import run
from dask_dimred.errors import BudgetError
from dask_dimred.graph.capacity import USUAL_GROWTH, Capacity, GraphTooLarge, usual_length_bytes
from dask_dimred.graph.distance_table import batches_of
from dask_dimred.graph.embedding import keep_embedding
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.search import expected_build, index_request
from dask_dimred.graph.shortest_paths import stored_bytes
from dask_dimred.manifold import classical_scaling
from dask_dimred.manifold.isomap.scaling import IsomapResult
from dask_dimred.manifold.isomap.subset import Subset
from dask_dimred.manifold.landmarks import FEWER, LandmarkChoice, Landmarks, landmarks_for_graph
from dask_dimred.neighbors.build_costs import index_costs
from dask_dimred.neighbors.choice import expected_row_bytes
from dask_dimred.neighbors.queries import expected_room
from dask_dimred.neighbors.routing import routed_bytes
from dask_dimred.neighbors.search_costs import search_counts
from dask_dimred.storage.scratch import new_files

_MARGIN = 0.95
_LEAST_SUBSET = 500
# The subset is read three times, and then all rows are placed.
_PASSES = 4
# The most rows that are placed in one batch, and about what its task has for each, beside copies.
_BATCH_ROWS, _PLACING_BYTES = 2**17, 6000


@dataclass(frozen=True)
class IsomapPlan(Plan):
    """A plan with a way out, since a graph's size shows only in the fit: one on so many rows."""

    on_fewer_rows: Callable[[int], Stage[IsomapResult]] = field(kw_only=True)

    def run(self, budget: Budget, matrix: Matrix) -> IsomapResult:
        try:
            return run(self.outputs[0], budget, matrix)
        except GraphTooLarge as error:
            rows = error.rows
        return run(self.on_fewer_rows(rows), budget, matrix)


def _refuse_subset(fit: GraphFit, rows: int) -> Stage[IsomapResult]:
    raise BudgetError(
        f"The precomputed graph has {fit.n_rows:,} rows, and a task, which must hold all of it, "
        f"has room for about {rows:,} ({fit.budget.origin}). Allow more memory or fewer threads, "
        "ask for fewer neighbours, or give the features."
    )


@dataclass(frozen=True)
class Sizing:
    """Decides on which rows Isomap's `stages` run."""

    stages: Callable[[GraphFit, Stage[Landmarks], int, Capacity], Stage[IsomapResult]]
    n_components: int
    capacity: Capacity

    def plan(
        self, fit: GraphFit, choice: LandmarkChoice, landmarks: Stage[Landmarks]
    ) -> IsomapPlan:
        each = usual_length_bytes(fit.n_rows)
        on_fewer_rows = partial(self._on_fewer_rows, fit, choice, landmarks)
        most = self.capacity.rows(fit.k, each)
        rows = max(1, self.capacity.rows(USUAL_GROWTH * fit.k, each))
        if fit.request.precomputed:  # a subset would lack most of its rows' neighbours
            on_fewer_rows = partial(_refuse_subset, fit)
            if fit.n_rows > most:
                on_fewer_rows(most)
            outputs = [self.stages(fit, landmarks, choice.count, self.capacity)]
        elif fit.n_rows <= max(_LEAST_SUBSET, most):
            outputs = [self.stages(fit, landmarks, choice.count, self.capacity)]
            if fit.n_rows > max(_LEAST_SUBSET, rows):
                explain("The graph may not fit in one task. If so, it is made again of fewer rows")
                outputs.append(on_fewer_rows(fit.n_rows))  # only for its cost
                outputs[1].cost = replace(outputs[1].cost, passes=(0, _PASSES))
        else:
            explain(f"The graph has about {rows:,} rows: that of all would not fit in one task")
            outputs = [on_fewer_rows(rows)]
        return IsomapPlan(outputs, choice.attributes, "landmark", on_fewer_rows=on_fewer_rows)

    def _on_fewer_rows(
        self, fit: GraphFit, choice: LandmarkChoice, landmarks: Stage[Landmarks], rows: int
    ) -> Stage[IsomapResult]:
        """Declare one stage for it all: its matrix is known only once X has been screened."""
        n, m, budget = fit.n_rows, choice.count, fit.budget
        in_graph = self.capacity.expected_bytes(rows, fit.k)
        index = index_costs(fit.matrix, budget, index_request(fit, rows), rows)
        row_bytes = expected_row_bytes(fit.matrix, fit.request.metric)
        batches = max(n // _BATCH_ROWS, n * (8 * row_bytes + _PLACING_BYTES) // budget.task)
        routed = levels_for(batches) * routed_bytes(n, row_bytes, 8 * self.n_components)
        copied = routed if fit.matrix.lazy else 2 * rows * row_bytes
        tables = stored_bytes(rows, m) + rows * (12 + 40 * fit.k) + 16 * n * self.n_components
        cost = replace(fit).cost(  # a copy, which has counted no tables of other stages
            tables + copied + sum(each.scratch for each in index),
            passes=(_PASSES, _PASSES),
            task_memory=classical_scaling.task_bytes(m, n, budget),
            client_memory=max(
                classical_scaling.client_bytes(m), *(each.client_memory for each in index)
            ),
            remedy=FEWER,
            room=max(in_graph, expected_room(fit.matrix, fit.k, budget), index[-1].task_memory),
        )
        cost = cost.counting(self._counts(fit, choice, rows, batches))
        return Stage("fit-subset", self._fit_subset, fit, choice, landmarks, rows, cost=cost)

    def _counts(self, fit: GraphFit, choice: LandmarkChoice, rows: int, batches: int) -> Counts:
        """Count the stages of a subset, as if it were the first rows, and the placing of all."""
        matrix, budget = fit.matrix, fit.budget
        rows = min(fit.n_rows, max(rows, _LEAST_SUBSET))
        first = replace(fit, matrix=as_matrix(matrix.as_array()[:rows]))
        first.request = replace(fit.request, reused=None)
        choice = replace(choice, count=min(choice.count, rows), n_rows=rows)
        unexplained = copy_context()  # the reasons are those that were given for all rows
        unexplained.run(reasons.set, [])
        last = unexplained.run(
            lambda: self.stages(
                first, landmarks_for_graph(first, choice), choice.count, self.capacity
            )
        )
        costs = [stage.cost for stage in in_order([last])]
        fitting = sum((Counts(cost.tasks or 0, cost.requests) for cost in costs), Counts())

        blocks = cut(matrix, budget, "rows").n_blocks
        batches, geodesics = max(1, batches), len(batches_of(rows, choice.count, budget))
        asking = search_counts(expected_build(first), batches) + Counts(0, batches + geodesics)
        routing = task_counts(blocks, reads=2) + shuffle_counts(blocks, batches)
        restoring = (
            shuffle_counts(batches, blocks) + task_counts(blocks) + task_counts(blocks, writes=1)
        )
        # Each pass reads a block in one task, and picks its rows in another.
        return fitting + Counts(2 * blocks * _PASSES) + routing + asking + restoring

    def _fit_subset(
        self, fit: GraphFit, choice: LandmarkChoice, screened: Landmarks, rows: int
    ) -> IsomapResult:
        """Fit on about so many random rows, and then place all rows as new ones."""
        matrix, budget, left_out = fit.matrix, fit.budget, screened.metric.left_out
        least = max(_LEAST_SUBSET, 2 * fit.k, 2 * self.n_components)
        if rows < least:
            needed = budget.task * least // max(1, rows) + 1
            check_task_memory("shortest-paths", needed, budget, "ask for fewer neighbours")
        matrix.kept.close()  # the index of all rows, if one was built
        subset = Subset(fit.n_rows, _MARGIN * rows / fit.n_rows, fit.seed)
        with as_matrix(subset.of(matrix, budget, left_out)) as fewer:
            own = replace(fit, matrix=fewer, request=replace(fit.request, reused=None))
            choice = replace(choice, count=min(choice.count, own.n_rows), n_rows=own.n_rows)
            found = self.plan(own, choice, landmarks_for_graph(own, choice)).run(budget, fewer)
        fitted = found.geodesic_map.leaving_out(left_out)
        tasks, files = fitted.place(matrix).tasks, new_files(lazy=matrix.lazy)
        embedding = keep_embedding(tasks, files, lazy=matrix.lazy)
        matrix.passes += 1 + (fewer.passes if matrix.lazy else 1)
        landmarks, pruned = map(subset.numbers_of, (found.landmarks, found.pruned))
        return replace(
            found, geodesic_map=fitted, embedding=embedding, landmarks=landmarks, pruned=pruned
        )
