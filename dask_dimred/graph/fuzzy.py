"""UMAP's edge weights (McInnes, Healy and Melville, 2018), which scanpy calls connectivities."""

import numpy as np

from dask_dimred.numerics.blocks import Array, Block

_BISECTIONS = 32
_SPAN = 40.0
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
    # The logarithm of the bandwidth, in units of the mean distance.
    low = np.full((len(distances), 1), np.log(_FLOOR))
    for halving in range(1, _BISECTIONS + 1):
        middle = low + _SPAN / 2**halving
        total = np.exp(beyond * -np.exp(-middle)).sum(axis=1, keepdims=True)
        low = np.where(total > np.log2(k + 1), low, middle)
    return np.exp(beyond * -np.exp(-low)).astype(np.float32)


def union(outgoing: Block, incoming: Block) -> Block:
    """Give the probability that at least one of the two directed edges exists."""
    return outgoing + incoming - outgoing.multiply(incoming)
