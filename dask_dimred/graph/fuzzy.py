"""UMAP's edge weights (McInnes, Healy and Melville, 2018), which scanpy calls connectivities."""

import numpy as np

from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.graph import decay_to_sum

# The least bandwidth, as a share of a row's mean distance.
_FLOOR = 1e-3


def memberships(distances: Array) -> Array:
    """Weigh the edges to each row's k nearest others, which come nearest first.

    A weight falls off exponentially beyond the nearest distinct row, at the rate for which a row's
    weights sum to log2(k + 1).
    """
    distances, k = distances.astype(np.float64), distances.shape[1]
    nearest = distances[np.arange(len(distances)), (distances > 0).argmax(axis=1)]
    mean = distances.sum(axis=1, keepdims=True) / (k + 1)
    beyond = (distances - nearest[:, None]).clip(0) / np.where(mean > 0, mean, 1)
    return decay_to_sum(beyond, np.log2(k + 1), 1 / _FLOOR)


def union(outgoing: Block, incoming: Block) -> Block:
    """Give the probability that at least one of the two directed edges exists."""
    return outgoing + incoming - outgoing.multiply(incoming)
