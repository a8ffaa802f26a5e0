"""The forms that an answer takes for users: arrays, graphs and predictions. These run in tasks."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import InputError
from dask_dimred.neighbors.stacks import Stack
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array, Block, spans

_VOTES_AT_ONCE = 2**18

Weights = str | Callable[[Array], Array] | None


def renumbered(present: BitMask, step: Callable[..., Any], *answer: Block) -> Any:
    """Call `step` on distances and ids, or on a graph, with the ids counted among all rows."""
    if len(answer) == 2:
        return step(answer[0], present.places(answer[1]))
    (graph,) = answer
    parts = graph.data, present.places(graph.indices), graph.indptr
    return step(sp.csr_array(parts, (graph.shape[0], present.total)))


def as_arrays(distances: Array, ids: Array) -> tuple[Array, Array]:
    return distances, ids


def as_lists(graph: Block) -> tuple[Array, Array]:
    """Give an array of each row's distances, and one of its neighbours."""
    results = np.empty(graph.shape[0], object), np.empty(graph.shape[0], object)
    for result, values in zip(results, (graph.data, graph.indices.astype(np.int64)), strict=True):
        for row in range(graph.shape[0]):
            result[row] = values[graph.indptr[row] : graph.indptr[row + 1]]
    return results


def as_graph(width: int, mode: str, distances: Block, ids: Array | None = None) -> tuple[Block]:
    """Give CSR rows, nearest first. An edge of length zero stays stored."""
    if ids is None:
        values, columns, starts = distances.data, distances.indices, distances.indptr
    else:
        values, columns = distances.ravel(), ids.ravel()
        starts = np.arange(len(ids) + 1) * ids.shape[1]
    values = values if mode == "distance" else np.ones_like(values)
    return (sp.csr_matrix((values, columns, starts), (distances.shape[0], width)),)


def _weights(weights: Weights, distances: Array) -> Array:
    """Give weights that sum to 1 in each row. By distance, equal rows alone count, if any."""
    distances = distances.astype(np.float64)
    if callable(weights):
        found = np.asarray(weights(distances), np.float64)
        usable = found.shape == distances.shape and np.isfinite(found).all() and (found >= 0).all()
        if not usable or not found.any(axis=1).all():
            raise InputError(
                "The function `weights` must give a finite weight from 0 for each distance, and "
                "not only zeros for any row."
            )
    elif weights == "distance":
        found = np.divide(
            distances[:, :1], distances, out=np.ones_like(distances), where=distances > 0
        )
    else:
        found = np.ones_like(distances)
    return found / found.sum(axis=1, keepdims=True)


def _shares(codes: Array, weights: Array, n_classes: int) -> Array:
    places = np.arange(len(codes))[:, None] * n_classes + codes
    totals = np.bincount(places.ravel(), weights.ravel(), len(codes) * n_classes)
    return totals.reshape(len(codes), n_classes).astype(np.float64, copy=False)


def winners(codes: Array, weights: Array) -> Array:
    """Give each row's code with the most weight, for each target; of equals, the lowest."""
    won, n_classes = np.empty(codes.shape[::2], np.int64), int(codes.max(initial=0)) + 1
    for rows in spans(len(codes), max(1, _VOTES_AT_ONCE // n_classes)):
        for target in range(codes.shape[2]):
            won[rows, target] = _shares(codes[rows, :, target], weights[rows], n_classes).argmax(1)
    return won


def as_probabilities(
    targets: Stack, classes: Sequence[Array], weights: Weights, distances: Array, ids: Array
) -> tuple[Array, ...]:
    codes, votes = targets.take(ids), _weights(weights, distances)
    return tuple(_shares(codes[..., i], votes, len(known)) for i, known in enumerate(classes))


def as_codes(
    targets: Stack, flat: bool, weights: Weights, distances: Array, ids: Array
) -> tuple[Array]:
    won = winners(targets.take(ids), _weights(weights, distances))
    return (won[:, 0] if flat else won,)


def as_means(
    targets: Stack, flat: bool, weights: Weights, distances: Array, ids: Array
) -> tuple[Array]:
    means = (targets.take(ids) * _weights(weights, distances)[..., None]).sum(axis=1)
    return (means[:, 0] if flat else means,)


def as_means_and_spreads(
    targets: Stack, _: None, weights: Weights, distances: Array, ids: Array
) -> tuple[Array]:
    """Give each target's weighted mean, and then each one's weighted standard deviation."""
    values, votes = targets.take(ids), _weights(weights, distances)[..., None]
    means = (values * votes).sum(axis=1)
    variances = (np.square(values - means[:, None]) * votes).sum(axis=1)
    return (np.hstack([means, np.sqrt(variances)]),)
