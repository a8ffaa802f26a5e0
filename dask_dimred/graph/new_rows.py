"""Placing new rows in an embedding, from their neighbours among the training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.engine.compute.batches import Batches, map_batches
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.graph.listed_neighbours import ListedSearch, nearest_listed
from dask_dimred.graph.precomputed import listing_height
from dask_dimred.graph.search import GraphSearch, room_for_lookups
from dask_dimred.graph.shortest_paths import GEODESICS
from dask_dimred.neighbors.index import Criterion
from dask_dimred.neighbors.queries import batch_height
from dask_dimred.neighbors.routing import Question, ask
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, result_dtype
from dask_dimred.storage.tables import Table

# Gives the scores of some prepared rows, from the model's table and its search.
Rule = Callable[[Table, Search, Block], Array]


def place_rows(fitted: GraphSearch, table: Table, rule: Rule, k: int, matrix: Matrix) -> Batches:
    """Make the tasks that give k scores for each row of `matrix`."""
    if matrix.lazy:
        fitted, table = replace(fitted, index=fitted.index.for_workers()), for_workers(table)
    budget = current_budget(lazy=matrix.lazy, threaded=True)
    if fitted.index.metric.precomputed:
        return _place_listed(fitted, partial(rule, table), k, matrix, budget)
    search = fitted.within(budget)
    extra = 24 * k + 16 * search.index.width * (matrix.sparse != search.index.metric.sparse)
    room, none = (budget.task - budget.temporaries) // 3, _no_scores(matrix, k)
    height, tallest = (batch_height(search, n, extra, room) for n in (matrix.n_rows, None))
    place = partial(_place, partial(rule, table, search), none)
    paths = table.layouts.get(GEODESICS)
    looked_up = paths.shape[0] * paths.row_bytes if paths else 0
    question = Question(search, place, _as_they_are, height, tallest, k * none.itemsize, looked_up)
    return ask(question, matrix, "place-rows", extra, room_for_lookups(budget))


def _place_listed(
    fitted: GraphSearch, rule: Callable[..., Array], k: int, matrix: Matrix, budget: Budget
) -> Batches:
    """Place rows that list their distances to the training rows."""
    search = ListedSearch(fitted.index, Criterion(fitted.k, fitted.radius), 0, budget)
    room = (budget.task - budget.temporaries) // 4
    height, reserve = listing_height(search.criterion, room, 24 * k)
    step = partial(_from_lists, search, partial(rule, search), _no_scores(matrix, k))
    work = matrix, budget, "place-rows", step, fitted.index.metric.left_out
    return map_batches(*work, height=height, reserve=reserve + room_for_lookups(budget))


def _from_lists(
    search: Search, scores: Callable[[Block], Array], none: Array, batch: Block, numbers: Any
) -> tuple[Array]:
    near = nearest_listed(batch, search.criterion, numbers, search.budget.tile, own=False)
    return _place(scores, none, near)


def transform_rows(fitted: GraphSearch, table: Table, rule: Rule, k: int, matrix: Matrix) -> Any:
    """Give those scores as an array, which is lazy if the matrix is."""
    return place_rows(fitted, table, rule, k, matrix).arrays([_no_scores(matrix, k)])[0]


def _no_scores(matrix: Matrix, k: int) -> Array:
    return np.empty((0, k), result_dtype(matrix.dtype))


def _place(scores: Callable[[Block], Array], none: Array, queries: Block) -> tuple[Array]:
    return (scores(queries).astype(none.dtype) if queries.shape[0] else none,)


def _as_they_are(scores: Array) -> tuple[Array]:
    return (scores,)
