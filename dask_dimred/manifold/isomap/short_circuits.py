"""Finding short circuits. Nothing near a bridge gives it away, but most shortest paths cross it."""

import logging

import numpy as np

from dask_dimred.engine.compute.stages import Counts, Stage
from dask_dimred.graph.betweenness import most_between
from dask_dimred.graph.capacity import Capacity
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.shortest_paths import NO_BRIDGES, path_counts
from dask_dimred.graph.symmetric import SymmetricGraph
from dask_dimred.manifold.classical_scaling import basis_of
from dask_dimred.manifold.isomap.residuals import residual_variances
from dask_dimred.manifold.landmarks import Landmarks
from dask_dimred.numerics.blocks import Array

logger = logging.getLogger(__name__)

_SOURCES, _ROWS_PER_ROUND, _ROUNDS = 32, 8, 11
_CLEAN = 1e-3
# Mending a bridged Swiss roll lowers the residual variance over 250-fold. Without a bridge,
# dropping as many rows lowers it 4-fold at most.
_LEAST_FALL = 20


def find_bridges(
    fit: GraphFit,
    graph: Stage[SymmetricGraph],
    landmarks: Stage[Landmarks],
    k: int,
    capacity: Capacity,
) -> Stage[Array]:
    """Declare the stage that gives the ascending positions through which no path should lead."""
    cost = fit.cost(room=capacity.expected_bytes(fit.n_rows, fit.k))
    searches = path_counts(fit, min(fit.n_rows, max(_SOURCES, 2 * k)))
    rounds = (searches + Counts(searches.tasks)) * (_ROUNDS + 1)  # at most, and each is merged
    return Stage("find-bridges", _close_busiest, graph, landmarks, k, cost=cost.counting(rounds))


def _close_busiest(graph: SymmetricGraph, chosen: Landmarks, k: int) -> Array:
    """Close the rows of highest betweenness in rounds, if that lowers the residual variance far."""
    landmarks, trial = map(graph.directed.positions_of, (chosen.numbers, chosen.trial_numbers))
    closed, tried, wanted = NO_BRIDGES, [], max(_SOURCES, 2 * k)
    rounds = min(_ROUNDS, min(graph.n_rows // 10, landmarks.size - k - 1) // _ROWS_PER_ROUND)
    for _ in range(rounds + 1 if rounds > 0 else 0):
        sources = landmarks[~np.isin(landmarks, closed)]
        sources = sources[:: max(1, sources.size // wanted)][:wanted]
        busiest, sampled = most_between(graph, sources, trial, closed, _ROWS_PER_ROUND)
        axes = basis_of(sampled[:, : sources.size], k).axes(k)
        residual = residual_variances(sampled, axes)[-1]
        logger.info("Residual variance %.2g with %d row(s) pruned", residual, closed.size)
        tried.append((residual, closed))
        if residual < _CLEAN:
            break
        closed = np.union1d(closed, busiest)
    least = min((residual for residual, _ in tried), default=0)
    if not tried or tried[0][0] <= _LEAST_FALL * least:
        return NO_BRIDGES
    return next(closed for residual, closed in tried if residual <= 2 * least)
