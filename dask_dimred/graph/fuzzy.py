"""UMAP's edge weights (McInnes, Healy and Melville, 2018), which scanpy calls connectivities."""

import numpy as np

from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.graph import decay_to_sum

# The least bandwidth, as a share of a row's mean distance.
_FLOOR = 1e-3
# A sum of sparse matrices would drop a weight of 0, and so change which rows are joined.
FAINTEST = 1e-6


def memberships(distances: Array, connectivity: float = 1.0) -> Array:
    """Weigh the edges to each row's k nearest others, which come nearest first.

    The nearest distinct rows weigh 1, as many as `connectivity` says. Beyond them a weight falls
    off exponentially, at the rate for which a row's weights sum to log2(k + 1).
    """
    distances, k = distances.astype(np.float64), distances.shape[1]
    whole, fraction = divmod(connectivity, 1)
    ranks = (distances > 0).argmax(axis=1)[:, None] + [int(whole), int(whole) + 1]
    low, high = np.take_along_axis(np.pad(distances, ((0, 0), (1, 0))), ranks.clip(max=k), 1).T
    nearest = low + fraction * (high - low)
    mean = distances.sum(axis=1, keepdims=True) / (k + 1)
    beyond = (distances - nearest[:, None]).clip(0) / np.where(mean > 0, mean, 1)
    return decay_to_sum(beyond, np.log2(k + 1), 1 / _FLOOR)


def union(outgoing: Block, incoming: Block, mix: float = 1.0) -> Block:
    """Give the probability that at least one of the two directed edges exists.

    A `mix` below 1 leans to the probability that both do.
    """
    both = outgoing.multiply(incoming)
    either = outgoing + incoming - both
    return either if mix == 1 else max(mix, FAINTEST) * either + (1 - mix) * both
