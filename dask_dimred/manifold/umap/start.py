"""The layout of the coarse graph, in one task. Where each row is a node, that is the result."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage, task_counts
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.partitions import FEWER_NEIGHBOURS, FuzzyGraph, Sizes
from dask_dimred.graph.search import rows_at
from dask_dimred.manifold.umap.coarse import DRAWN_EDGES, CoarseGraph, count_groups
from dask_dimred.neighbors.choice import expected_row_bytes
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, dense, ranges, spans
from dask_dimred.numerics.manifold import arrangement
from dask_dimred.numerics.manifold.forces import Descent, Neighbourhoods
from dask_dimred.storage.tables import READ_THROUGH

# Wider rows are folded into this many columns, with random signs, which about keeps distances.
_FOLDED_WIDTH = 128
_BYTES_PER_EDGE = 48
_JITTER = 1e-3
# A component of so few nodes finds its shape from any start.
_FEW_NODES = 32


def lay_out_coarse(
    fit: GraphFit,
    graph: Stage[KnnGraph],
    coarse: Stage[CoarseGraph],
    init: str | Array,
    width: int,
    descent: Descent,
) -> Stage[Array]:
    """Declare the stage that gives the place of each node. An `init` has one for each row."""
    sizes = Sizes(fit)
    nodes = count_groups(sizes)
    edges = 2 * (sizes.edges if sizes.count == 1 else min(DRAWN_EDGES, fit.n_rows * fit.k))
    columns = width + min(fit.matrix.n_features, _FOLDED_WIDTH)
    cost = fit.cost(
        task_memory=fit.budget.temporaries + _BYTES_PER_EDGE * edges + 40 * nodes * columns,
        client_memory=8 * nodes * width,
        remedy=FEWER_NEIGHBOURS,
    )
    apart = fit.n_rows * expected_row_bytes(fit.matrix, fit.request.metric) > nodes * READ_THROUGH
    counts = task_counts(1, reads=nodes if apart else 4 + fit.n_batches)
    inputs = fit, graph, coarse, init, width, descent
    return Stage("lay-out-coarse", _run, *inputs, cost=cost.counting(counts))


def _run(
    fit: GraphFit,
    graph: KnnGraph,
    coarse: CoarseGraph,
    init: str | Array,
    width: int,
    descent: Descent,
) -> Array:
    if not isinstance(init, str):
        init = init[graph.index.table.take("ids", coarse.founders)]
    points = partial(_points, graph.index, coarse.founders, fit.budget.tile)
    if fit.request.precomputed:  # with no features, the components get places at random
        points = partial(
            np.random.default_rng([fit.seed, 26]).random, (coarse.founders.size, width)
        )
        init = "spectral" if isinstance(init, str) and init == "pca" else init
    step = partial(_lay_out, coarse.graph, points, init, width, descent, fit.seed)
    return for_each("lay-out-coarse", step, [()]).run(lazy=fit.matrix.lazy)[0]


def _lay_out(
    graph: FuzzyGraph,
    points: Callable[[], Array],
    init: str | Array,
    width: int,
    descent: Descent,
    seed: int,
) -> Array:
    edges, rng = graph.read(0), np.random.default_rng([seed, 22])
    shape = edges.starts.size - 1, width
    if not isinstance(init, str):
        start = arrangement.in_unit_cube(init)
    else:
        start = rng.random(shape) if init == "random" else _start(edges, points(), init, width, rng)
    # Rows at one point would exert no force on each other.
    places = (arrangement.EXTENT * start + _JITTER * rng.random(shape)).astype(np.float32)
    descent.run(places, edges, places, slice(0, descent.n_epochs), rng)
    return places


def _start(
    edges: Neighbourhoods, points: Array, init: str, width: int, rng: np.random.Generator
) -> Array:
    """Give each connected component a box by where it is in the data, and lay it out in that."""
    n, indices = len(points), (each.astype(np.int32) for each in (edges.targets, edges.starts))
    weights = sp.csr_array((edges.weights.astype(np.float64), *indices), (n, n))
    labels = connected_components(weights, directed=False)[1]
    order, sizes = np.argsort(labels, kind="stable"), np.bincount(labels)
    weights, members = weights[order][:, order], ranges(sizes.tolist())
    centres = np.array([points[order[own]].mean(axis=0) for own in members])
    boxes = arrangement.boxes(arrangement.principal_coordinates(centres, width), sizes)
    places = np.empty((n, width))
    for own, corner, sides in zip(members, *boxes, strict=True):
        if own.stop - own.start <= _FEW_NODES:
            inside = rng.random((own.stop - own.start, width))
        elif init == "spectral":
            inside = arrangement.eigenmap(weights[own, own], width, rng)
        else:
            inside = arrangement.smoothed_projection(weights[own, own], points[order[own]], width)
        places[order[own]] = corner + sides * inside
    return places


def _points(index: Index, positions: Array, tile: int) -> Array:
    """Give the rows at some ascending positions, as dense points of a bounded width."""
    columns, width = np.arange(index.width), min(index.width, _FOLDED_WIDTH)
    signs = np.random.default_rng(0).choice([-1.0, 1.0], index.width)
    fold, points = (
        sp.csr_array((signs, (columns, columns % width))),
        np.empty((positions.size, width)),
    )
    for some in spans(positions.size, max(1, tile // (2 * index.row_bytes + 8 * width))):
        points[some] = dense(rows_at(index, positions[some])[0] @ fold)
    return points
