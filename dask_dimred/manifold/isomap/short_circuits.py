"""Finding short circuits. Nothing near a bridge gives it away, but most shortest paths cross it."""

import logging
from functools import partial

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.graph.symmetric import load
from dask_dimred.manifold.distances import basis_of
from dask_dimred.manifold.isomap.geodesics import Sampled, groups_of
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.graph import add_traffic
from dask_dimred.storage.tables import Table

logger = logging.getLogger(__name__)

NONE = np.empty(0, np.int64)

_SOURCES, _ROWS_PER_ROUND, _ROUNDS = 32, 8, 11
_CLEAN = 1e-3
# Mending a bridged Swiss roll lowers the residual variance over 250-fold. Without a bridge,
# dropping as many rows lowers it 4-fold at most.
_LEAST_FALL = 20


def _count(table: Table, closed: Array, wanted: Array, group: slice) -> tuple[Array, Array]:
    graph, lengths = load(table), []
    found, traffic = np.empty(graph.starts.size - 1), np.zeros(graph.starts.size - 1, np.float32)
    for source in wanted[group].tolist():
        add_traffic(graph, source, closed, found, traffic)
        lengths.append(found[wanted])
    return traffic, np.array(lengths)


def _add(first: tuple[Array, Array], second: tuple[Array, Array]) -> tuple[Array, Array]:
    return first[0] + second[0], np.vstack([first[1], second[1]])


def _busiest(closed: Array, _: int, counted: tuple[Array, Array]) -> tuple[Array, Array]:
    traffic = counted[0].copy()
    traffic[closed] = 0
    return np.argpartition(traffic, -_ROWS_PER_ROUND)[-_ROWS_PER_ROUND:].copy(), counted[1]


def find_bridges(graph: Table, landmarks: Array, trial: Array, k: int, budget: Budget) -> Array:
    """Give the ascending positions to close, if closing them lowers the residual variance far."""
    n = graph.layouts["both_degrees"].shape[0]
    closed, tried = NONE, []
    rounds = min(_ROUNDS, n // (10 * _ROWS_PER_ROUND), (landmarks.size - k - 1) // _ROWS_PER_ROUND)
    for _ in range(rounds + 1 if rounds > 0 else 0):
        sources = landmarks[~np.isin(landmarks, closed)]
        sources = sources[:: max(1, sources.size // max(_SOURCES, 2 * k))][: max(_SOURCES, 2 * k)]
        count = partial(_count, graph, closed, np.concatenate([sources, trial]))
        tasks = for_each("count-traffic", count, list(zip(groups_of(sources.size, n, budget))))
        last = tasks.merged(_add).then("find-busiest", partial(_busiest, closed))
        ((busiest, lengths),) = last.run(lazy=graph.lazy)
        sampled = Sampled.of(lengths)
        residual = sampled.residual_variances(basis_of(sampled.between, k).axes(k))[-1]
        logger.info("Residual variance %.2g with %d row(s) pruned", residual, closed.size)
        tried.append((residual, closed))
        if residual < _CLEAN:
            break
        closed = np.union1d(closed, busiest)
    least = min((residual for residual, _ in tried), default=0)
    if not tried or tried[0][0] <= _LEAST_FALL * least:
        return NONE
    return next(closed for residual, closed in tried if residual <= 2 * least)
