"""Classical scaling of the geodesic distances, and how well it keeps them."""

from dataclasses import dataclass

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Counts, Stage, task_counts
from dask_dimred.graph.components import ConnectedComponents
from dask_dimred.graph.distance_table import DistanceTable, batches_of
from dask_dimred.graph.embedding import Embedding
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import Edges, KnnGraph
from dask_dimred.graph.shortest_paths import GEODESICS, ShortestPaths
from dask_dimred.manifold.classical_scaling import (
    Scaling,
    basis_of,
    client_bytes,
    scale_rows,
    task_bytes,
)
from dask_dimred.manifold.isomap.diagnosis import Diagnosis, diagnose
from dask_dimred.manifold.isomap.geodesic_map import GeodesicMap
from dask_dimred.manifold.isomap.residuals import reconstruction_error, residual_variances
from dask_dimred.manifold.landmarks import FEWER
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.tables import Table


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
    reconstruction_error: float
    diagnosis: Diagnosis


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


def summarise(
    graph: KnnGraph,
    components: ConnectedComponents,
    links: Edges,
    paths: ShortestPaths,
    scaling: Scaling,
    embedding: Embedding,
) -> IsomapResult:
    """Measure the distortion, and gather what the model keeps."""
    return IsomapResult(
        GeodesicMap(graph.search, paths.table, scaling.axes, paths.closed),
        embedding.table,
        residual_variances(paths.sampled, scaling.axes),
        paths.sources,
        np.sort(graph.index.table.take("ids", paths.closed)),
        components,
        graph.recall,
        reconstruction_error(paths.sampled, scaling.axes, graph.index.n_rows),
        diagnose(paths.sampled, links.lengths, scaling.axes.offset.size),
    )
