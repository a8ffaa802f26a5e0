"""The neighbour search of Isomap and LLE, which names a row by its position in the index.

Rows that are near each other have near positions, so their graph and tables are read in order.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.batches import Batches, map_batches
from dask_dimred.engine.compute.stages import Stage, listed_stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.manifold.landmarks import SAMPLED, Choice, landmark_stages
from dask_dimred.neighbors.building import BUILT, Request, build_stages
from dask_dimred.neighbors.choice import choose_algorithm
from dask_dimred.neighbors.index import Criterion, Effort, Index
from dask_dimred.neighbors.queries import batch_height, plan_search
from dask_dimred.neighbors.recall import calibrate
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, result_dtype, spans
from dask_dimred.numerics.search.metric import Metric

SETTLED = "measure-recall"

_K_FOR_A_RADIUS = 10


class _Positioned(Index):
    def read(self, start: int, stop: int) -> tuple[Block, Array]:
        return self.table.read_rows("rows", self.width, start, stop), np.arange(start, stop)


@dataclass(frozen=True, eq=False)
class GraphSearch:
    """An index with the effort that was settled for `k` neighbours, or for a `radius`."""

    index: Index
    k: int
    radius: float | None
    edges_per_row: int

    def search(self, budget: Budget) -> Search:
        index = _Positioned(
            **{f.name: getattr(self.index, f.name) for f in fields(Index) if f.init}
        )
        return Search(
            index, Criterion(self.k, self.radius), index.probes, budget, self.edges_per_row
        )

    def for_workers(self) -> "GraphSearch":
        return replace(self, index=self.index.for_workers())


def rows_at(index: Index, positions: Array) -> tuple[Block, Array]:
    """Give the distinct rows at some positions, and where each position's is among them."""
    distinct, places = np.unique(positions, return_inverse=True)
    rows = index.table.take_rows("rows", index.width, distinct, index.row_bytes)
    return rows, places.reshape(positions.shape)


@dataclass(frozen=True)
class Wanted:
    """What an estimator asks of its search. `reused` is the index of one that is fitted."""

    criterion: Criterion
    metric: Metric
    algorithm: str
    target_recall: float
    reused: Index | None


@dataclass(frozen=True)
class Settled:
    neighbourhood: GraphSearch
    effort: Effort
    mean_degree: float


def _settle(wanted: Wanted, budget: Budget, done: Mapping[str, Any]) -> Settled:
    index, criterion = wanted.reused or done[BUILT], wanted.criterion
    if wanted.reused and not index.holds(done[SAMPLED]):
        raise InputError(
            "neighbors was fitted on other rows than those of X, or in another order. Fit it on "
            "X, or leave it out."
        )
    search, mean = plan_search(replace(index, probes=0), criterion, budget)
    effort = calibrate(index, criterion, budget, edges_per_row=search.edges_per_row)
    found = GraphSearch(replace(index, probes=effort.probes), *criterion, search.edges_per_row)
    return Settled(found, effort, mean)


def search_stages(
    matrix: Matrix, budget: Budget, wanted: Wanted, choice: Choice
) -> list[Stage[Any]]:
    """Declare the stages that choose the landmarks and make the search. `SETTLED` gives that."""
    metric, target, n = wanted.metric, wanted.target_recall, choice.n_rows
    also, building = None, []
    if wanted.reused:
        also = wanted.reused.table.read("trial_ids")
    else:
        algorithm = choose_algorithm(wanted.algorithm, n, matrix.n_features, metric, target)
        k = wanted.criterion.k or _K_FOR_A_RADIUS
        building = build_stages(matrix, budget, Request(algorithm, metric, k, target, choice.seed))
    settle = listed_stage(SETTLED, partial(_settle, wanted, budget), room=budget.temporaries)
    return [*landmark_stages(matrix, budget, metric, choice, also), *building, settle]


def _place(
    search: Search,
    step: Callable[[Search, Block], Array],
    none: Array,
    height: int,
    batch: Block,
    numbers: range | None,
) -> tuple[Array]:
    prepare = search.index.metric.prepare
    parts = [
        step(search, prepare(batch[rows], numbers and numbers[rows])).astype(none.dtype)
        for rows in spans(batch.shape[0], height)
    ]
    return (np.concatenate([none, *parts]),)


def room_for_lookups(budget: Budget) -> int:
    """Give the bytes that a task may spend on what it looks up about its rows' neighbours."""
    return min(8 * budget.tile, (budget.task - budget.temporaries) // 4)


def place_new(
    search: Search, step: Callable[[Search, Block], Array], k: int, matrix: Matrix
) -> tuple[Batches, Array]:
    """Make the tasks that give k scores for prepared rows by `step`, and the scores of no rows."""
    budget, none = search.budget, np.empty((0, k), result_dtype(matrix.dtype))
    extra = 24 * k + 16 * search.index.width * (matrix.sparse != search.index.metric.sparse)
    height = batch_height(search, matrix.n_rows, extra, (budget.task - budget.temporaries) // 3)
    reserve = room_for_lookups(budget) + search.fixed_bytes
    reserve += height * (search.bytes_per_query + extra)
    work, left_out = partial(_place, search, step, none, height), search.index.metric.left_out
    batches = map_batches(
        matrix, budget, "place-rows", work, left_out, height=height, reserve=reserve
    )
    return batches, none
