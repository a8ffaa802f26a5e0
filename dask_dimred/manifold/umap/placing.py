"""Placing new rows against the fixed layout of the training rows."""

from functools import partial
from typing import Any

import numpy as np

from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.graph.embedding import EMBEDDING, scores_at
from dask_dimred.graph.fuzzy import memberships
from dask_dimred.graph.new_rows import transform_rows
from dask_dimred.graph.search import GraphSearch, room_for_lookups
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.manifold.forces import Curve, settle
from dask_dimred.storage.tables import Table


def place_among_neighbours(
    search: GraphSearch, embedding: Table, curve: Curve, connectivity: float, matrix: Matrix
) -> Any:
    """Place each row by itself, where the places of its nearest training rows are densest."""
    width = embedding.layouts[EMBEDDING].shape[1]
    return transform_rows(search, embedding, partial(_place, curve, connectivity), width, matrix)


def _place(
    curve: Curve, connectivity: float, embedding: Table, search: Search, queries: Block
) -> Array:
    distances, positions = search.answer(queries)
    each, places = positions.shape[1] * (32 * embedding.layouts[EMBEDDING].shape[1] + 64), []
    for rows in spans(len(positions), max(1, room_for_lookups(search.budget) // each)):
        around = scores_at(embedding, search.index, positions[rows]).astype(np.float64)
        settled = settle(around, memberships(distances[rows], connectivity), curve)
        places.append(np.where(distances[rows, :1] == 0, around[:, 0], settled))
    return np.concatenate(places)
