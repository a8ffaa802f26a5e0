"""A row as a mixture of its neighbours. That gives LLE its weights, and a new row its place."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.graph.embedding import EMBEDDING, scores_at
from dask_dimred.graph.new_rows import transform_rows
from dask_dimred.graph.search import GraphSearch, room_for_lookups, rows_at
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.manifold import local
from dask_dimred.storage.tables import Table

_IN_CACHE = 2**22

# Gives the weights of some neighbourhoods from their Gram matrices.
Weigh = Callable[[Array], Array]


def tile_height(k: int, budget: Budget) -> int:
    """Give the number of neighbourhoods to solve at once."""
    return max(1, min(_IN_CACHE, budget.tile) // (local.MATRICES_ALIVE * 8 * k**2))


def gram_tiles(
    index: Index, centres: Block, positions: Array, budget: Budget
) -> Iterator[tuple[slice, Array]]:
    """Yield the Gram matrices of some `centres` at a time, with their neighbours at `positions`."""
    n, k = positions.shape
    for span in spans(n, max(1, room_for_lookups(budget) // (k * (2 * index.row_bytes + 32)))):
        (rows, places), own = rows_at(index, positions[span]), centres[span]
        for some in spans(len(places), tile_height(k, budget)):
            at = slice(span.start + some.start, span.start + some.stop)
            yield at, local.local_grams(own[some], rows, places[some])


def place_by_barycentres(
    search: GraphSearch,
    embedding: Table,
    matrix: Matrix,
    weigh: Weigh = local.interpolating_barycentres,
) -> Any:
    """Place each row where the weights that rebuild it put it among its neighbours' scores."""
    k = embedding.layouts[EMBEDDING].shape[1]
    return transform_rows(search, embedding, partial(_mix, weigh), k, matrix)


def _by_inverse_square(distances: Array) -> Array:
    """Weigh neighbours that have no features, nearest first. Those at 0 take all the weight."""
    ratios = np.divide(distances[:, :1], distances, np.ones(distances.shape), where=distances > 0)
    return ratios**2 / (ratios**2).sum(axis=1, keepdims=True)


def _mix(weigh: Weigh, embedding: Table, search: Search, queries: Block) -> Array:
    index, (distances, positions) = search.index, search.answer(queries)
    if index.metric.precomputed:
        weights = _by_inverse_square(distances)
    else:
        grams = gram_tiles(index, queries, positions, search.budget)
        weights = np.concatenate([weigh(each) for _, each in grams])
    each, scores = positions.shape[1] * (2 * embedding.layouts[EMBEDDING].row_bytes + 32), []
    for rows in spans(len(positions), max(1, room_for_lookups(search.budget) // each)):
        around = scores_at(embedding, index, positions[rows])
        scores.append(np.einsum("ij,ijk->ik", weights[rows], around))
    return np.concatenate(scores)
