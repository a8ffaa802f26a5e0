"""Placing new rows in an embedding, from their neighbours among the training rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.engine.compute.batches import Batches, map_batches
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.graph.search import GraphSearch, room_for_lookups
from dask_dimred.neighbors.queries import batch_height
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, result_dtype, spans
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
    height = batch_height(search, matrix.n_rows, extra, (budget.task - budget.temporaries) // 3)
    reserve = room_for_lookups(budget) + search.fixed_bytes
    reserve += height * (search.bytes_per_query + extra)
    work = partial(_place, partial(rule, table), search, _no_scores(matrix, k), height)
    left_out = search.index.metric.left_out
    return map_batches(matrix, budget, "place-rows", work, left_out, height=height, reserve=reserve)


def transform_rows(fitted: GraphSearch, table: Table, rule: Rule, k: int, matrix: Matrix) -> Any:
    """Give those scores as an array, which is lazy if the matrix is."""
    return place_rows(fitted, table, rule, k, matrix).arrays([_no_scores(matrix, k)])[0]


def _no_scores(matrix: Matrix, k: int) -> Array:
    return np.empty((0, k), result_dtype(matrix.dtype))


def _place(
    scores: Callable[[Search, Block], Array],
    search: Search,
    none: Array,
    height: int,
    batch: Block,
    numbers: range | None,
) -> tuple[Array]:
    prepare = search.index.metric.prepare
    parts = [
        scores(search, prepare(batch[rows], numbers and numbers[rows])).astype(none.dtype)
        for rows in spans(batch.shape[0], height)
    ]
    return (np.concatenate([none, *parts]),)
