"""Classical scaling of the geodesic distances, and how well it keeps them."""

import math
from dataclasses import dataclass

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Counts, Stage, task_counts
from dask_dimred.graph.components import ConnectedComponents
from dask_dimred.graph.distance_table import DistanceTable, batches_of
from dask_dimred.graph.embedding import Embedding
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.shortest_paths import GEODESICS, ShortestPaths
from dask_dimred.manifold.classical_scaling import (
    Scaling,
    as_kernel,
    basis_of,
    client_bytes,
    scale_rows,
    task_bytes,
)
from dask_dimred.manifold.isomap.geodesic_map import GeodesicMap
from dask_dimred.manifold.landmarks import FEWER
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.manifold.scaling import Axes
from dask_dimred.storage.tables import Table

_LANDMARKS_FOR_RESIDUALS = 200


@dataclass(frozen=True)
class IsomapResult:
    """A finished fit. `landmarks` and `pruned` are row numbers."""

    geodesic_map: GeodesicMap
    embedding: Table
    residual_variances: Array
    landmarks: Array
    pruned: Array
    components: ConnectedComponents
    recall: float


def classical_scaling(fit: GraphFit, paths: Stage[ShortestPaths], m: int, k: int) -> Stage[Scaling]:
    """Declare the stage that finds k axes from the path lengths to m landmarks."""
    in_task = task_bytes(m, fit.n_rows, fit.budget)
    cost = fit.cost(task_memory=in_task, client_memory=client_bytes(m), remedy=FEWER)
    batches = len(batches_of(fit.n_rows, m, fit.budget)) * (m < fit.n_rows)
    cost = cost.counting(task_counts(batches, reads=1) + Counts(batches))
    return Stage("classical-scaling", _scale, paths, k, fit.budget, cost=cost)


def _scale(paths: ShortestPaths, k: int, budget: Budget) -> Scaling:
    basis = basis_of(paths.sampled[:, : paths.sources.size], k)
    geodesics = DistanceTable(paths.table, [GEODESICS])
    return scale_rows(geodesics, basis, k, budget, skipped=paths.closed.tolist())


def residual_variances(sampled: Array, axes: Axes) -> Array:
    """Give 1 - r**2 of path lengths and embedded distances, for 1, 2, ... components.

    `sampled` has the lengths from each source to all sources, and then to the trial rows.
    """
    m = len(sampled)
    between, from_trial = sampled[:, :m], sampled[:, m:].T
    some, unit = slice(None, None, math.ceil(m / _LANDMARKS_FOR_RESIDUALS)), from_trial.max() or 1
    rows, ends = (axes.place(as_kernel(lengths)) / unit for lengths in (from_trial, between[some]))
    true = from_trial[:, some].ravel() / unit
    true -= true.mean()
    squares, residuals = np.zeros((len(rows), len(ends))), []
    for own, other in zip(rows.T, ends.T, strict=True):
        squares += (own[:, None] - other) ** 2
        shown = np.sqrt(squares.ravel())
        shown -= shown.mean()
        residuals.append(1 - (true @ shown) ** 2 / ((true @ true) * (shown @ shown) or 1))
    return np.maximum(residuals, 0)


def summarise(
    graph: KnnGraph,
    components: ConnectedComponents,
    paths: ShortestPaths,
    scaling: Scaling,
    embedding: Embedding,
) -> IsomapResult:
    """Measure the residual variances, and gather what the model keeps."""
    return IsomapResult(
        GeodesicMap(graph.search, paths.table, scaling.axes, paths.closed),
        embedding.table,
        residual_variances(paths.sampled, scaling.axes),
        paths.sources,
        np.sort(graph.index.table.take("ids", paths.closed)),
        components,
        graph.recall,
    )
