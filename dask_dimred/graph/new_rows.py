"""Placing new rows in an embedding, from their neighbours among the training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.engine.compute.batches import Batches
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.graph.search import GraphSearch, room_for_lookups
from dask_dimred.graph.shortest_paths import GEODESICS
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
    search = fitted.within(budget)
    extra = 24 * k + 16 * search.index.width * (matrix.sparse != search.index.metric.sparse)
    room, none = (budget.task - budget.temporaries) // 3, _no_scores(matrix, k)
    height, tallest = (batch_height(search, n, extra, room) for n in (matrix.n_rows, None))
    place = partial(_place, partial(rule, table, search), none)
    paths = table.layouts.get(GEODESICS)
    looked_up = paths.shape[0] * paths.row_bytes if paths else 0
    question = Question(search, place, _as_they_are, height, tallest, k * none.itemsize, looked_up)
    return ask(question, matrix, "place-rows", extra, room_for_lookups(budget))


def transform_rows(fitted: GraphSearch, table: Table, rule: Rule, k: int, matrix: Matrix) -> Any:
    """Give those scores as an array, which is lazy if the matrix is."""
    return place_rows(fitted, table, rule, k, matrix).arrays([_no_scores(matrix, k)])[0]


def _no_scores(matrix: Matrix, k: int) -> Array:
    return np.empty((0, k), result_dtype(matrix.dtype))


def _place(scores: Callable[[Block], Array], none: Array, queries: Block) -> tuple[Array]:
    return (scores(queries).astype(none.dtype) if queries.shape[0] else none,)


def _as_they_are(scores: Array) -> tuple[Array]:
    return (scores,)
