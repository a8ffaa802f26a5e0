"""Isomap: landmarks, neighbours, graph, shortest paths, scaling.

`_stages` picks the landmarks and `_isomap` lists the other steps. `GeodesicMap` places new rows.
"""

from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.graph.capacity import Capacity
from dask_dimred.graph.components import connected_components
from dask_dimred.graph.distance_table import batches_of
from dask_dimred.graph.embedding import EMBEDDING, in_row_order
from dask_dimred.graph.fit import GraphFit, SearchRequest
from dask_dimred.graph.joining import join_components
from dask_dimred.graph.knn import knn_graph
from dask_dimred.graph.request import nearest_others, search_request
from dask_dimred.graph.search import GraphSearch
from dask_dimred.graph.shortest_paths import NO_BRIDGES, shortest_paths, stored_bytes
from dask_dimred.graph.symmetric import symmetrise
from dask_dimred.manifold.base import GraphEstimator
from dask_dimred.manifold.classical_scaling import fits, report_null_components
from dask_dimred.manifold.isomap.geodesic_map import GeodesicMap
from dask_dimred.manifold.isomap.scaling import IsomapResult, classical_scaling, summarise
from dask_dimred.manifold.isomap.short_circuits import find_bridges
from dask_dimred.manifold.isomap.sizing import IsomapPlan, Sizing
from dask_dimred.manifold.landmarks import (
    Landmarks,
    check_landmarks,
    landmarks_for_graph,
    plan_landmarks,
)
from dask_dimred.neighbors.base import check_radius
from dask_dimred.neighbors.index import Criterion
from dask_dimred.parameters import check_choice, check_count

_USUAL_LANDMARKS = 200
# A clean Swiss roll stays below 0.002, and one with a bridge is above 0.02.
_HIGH_RESIDUAL = 0.01


class Isomap(GraphEstimator):
    """Classical scaling of the shortest paths through the graph of near neighbours.

    A fit takes three passes, a neighbour search, and one search of the graph from each landmark.
    A task holds the whole graph, about 120 bytes a row at 10 neighbours. If that is too much, the
    graph is of as many rows as fit, the others are placed as new rows, and a warning says so.

    Parameters
    ----------
    n_neighbors : int or None, default=5
    radius : float, optional
        Joins all rows within this distance. It needs `n_neighbors=None`.
    n_components : int, default=2
    metric : str, default="euclidean"
        Any of `NearestNeighbors`. "minkowski" has the `p` of the search given to `fit`, or else 2.
    n_landmarks : int, optional
        By default every row up to 2,000, which is the exact method, and beyond that 200.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
    disconnected : {"connect", "raise"}, default="connect"
        For several connected components: join them by their shortest links and warn, or refuse.
    short_circuits : {"warn", "prune", "ignore"}, default="warn"
        "warn" reports a high residual variance. "prune" first looks for rows that bridge distant
        regions, and leads no path through them if that lowers the residual variance 20-fold.
    neighbors_algorithm : {"auto", "brute", "partition", "graph", "nndescent"}, default="auto"
    target_recall : float, default=0.99
    random_state : int, RandomState or None

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : ndarray of shape (n_components,)
    residual_variances_ : ndarray of shape (n_components,)
        `1 - r**2` of path lengths and embedded distances, for 1, 2, ... components, from 1,000
        rows to the landmarks. It stops falling at the dimension of the data.
    part_sizes_ : ndarray of int
        The rows in each connected component of the graph before they were joined, largest first.
    pruned_indices_ : ndarray of int
    n_samples_in_graph_ : int
    recall_ : float
        The measured share of true neighbours that the search finds.
    landmark_indices_ : ndarray of shape (n_landmarks_,)
    n_landmarks_, n_samples_fit_, n_features_in_, n_passes_, seed_ : int
    empty_features_ : ndarray of int
        The columns that are NaN in every row, and were left out.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import make_swiss_roll
    >>> from dask_dimred import Isomap
    >>> X = da.from_array(make_swiss_roll(3000, random_state=0)[0], chunks=1000)
    >>> model = Isomap(n_neighbors=10, random_state=0)
    >>> model.fit_transform(X).shape
    (3000, 2)
    >>> bool(model.residual_variances_[1] < 0.001)
    True
    """

    atlas_: GeodesicMap  # saved models fix this name

    def __init__(
        self,
        *,
        n_neighbors: int | None = 5,
        radius: float | None = None,
        n_components: int = 2,
        metric: str = "euclidean",
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        disconnected: str = "connect",
        short_circuits: str = "warn",
        neighbors_algorithm: str = "auto",
        target_recall: float = 0.99,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.n_components = n_components
        self.metric = metric
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.disconnected = disconnected
        self.short_circuits = short_circuits
        self.neighbors_algorithm = neighbors_algorithm
        self.target_recall = target_recall
        self.random_state = random_state

    def _isomap(
        self, fit: GraphFit, landmarks: Stage[Landmarks], m: int, capacity: Capacity
    ) -> Stage[IsomapResult]:
        """Declare the method, for m landmarks and a graph that a task has the capacity for."""
        dims, connect = int(self.n_components), self.disconnected == "connect"
        prune = self.short_circuits == "prune"

        neighbours = knn_graph(fit, marked=landmarks, capacity=capacity)
        components = connected_components(fit, neighbours, reverse=True)
        links = join_components(fit, neighbours, components, allowed=connect)
        graph = symmetrise(fit, neighbours, components, links, capacity)
        bridges = find_bridges(fit, graph, landmarks, dims, capacity) if prune else NO_BRIDGES
        geodesics = shortest_paths(fit, graph, landmarks, m, bridges, capacity)
        scaling = classical_scaling(fit, geodesics, m, dims)
        n_batches = len(batches_of(fit.n_rows, m, fit.budget))
        embedding = in_row_order(fit, neighbours, scaling, dims, n_batches, for_new_rows=False)
        return Stage("summarise", summarise, neighbours, components, geodesics, scaling, embedding)

    def _stages(self, fit: GraphFit) -> Plan:
        """Pick as many landmarks as the memory allows, and then declare the method."""
        n, budget = fit.n_rows, fit.budget

        def affordable(m: int) -> bool:
            return fits(n, budget, m) and (
                fit.matrix.lazy or 2 * stored_bytes(n, m) <= budget.client
            )

        choice = plan_landmarks(self, fit.matrix, fit.seed, _USUAL_LANDMARKS, affordable)
        capacity = Capacity(budget, betweenness=self.short_circuits == "prune")
        landmarks = landmarks_for_graph(fit, choice)
        # This calls `_isomap` for all rows or, if their graph outgrows a task, for a subset.
        return Sizing(self._isomap, int(self.n_components), capacity).plan(fit, choice, landmarks)

    def _run_plan(self, plan: Plan, budget: Budget, matrix: Matrix) -> list[Any]:
        assert isinstance(plan, IsomapPlan)
        return [plan.run(budget, matrix)]

    def _search(self, matrix: Matrix) -> SearchRequest:
        if self.radius is None:
            return search_request(
                self, matrix, nearest_others(self.n_neighbors, matrix), self.metric
            )
        if self.n_neighbors is not None:
            raise InputError(
                f"Both n_neighbors ({self.n_neighbors!r}) and radius are set, and a graph has only "
                "one of them. To use the radius, set n_neighbors=None."
            )
        check_radius(self.radius)
        return search_request(self, matrix, Criterion(0, float(self.radius)), self.metric)

    def _check(self, matrix: Matrix) -> None:
        check_choice("disconnected", self.disconnected, ("connect", "raise"))
        check_choice("short_circuits", self.short_circuits, ("warn", "prune", "ignore"))
        check_count("n_components", self.n_components)
        check_landmarks(self, matrix)
        self._search(matrix)

    def _report(self, found: IsomapResult) -> None:
        n = found.embedding.layouts[EMBEDDING].shape[0]
        in_graph = found.geodesic_map.neighbourhood.index.n_rows
        reach = "n_neighbors" if self.radius is None else "radius"
        if in_graph < n:
            warn(
                f"The graph of all {n:,} rows would not fit in one task. It has a random "
                f"{in_graph:,} of them, and the others were placed as new rows. For a graph of "
                "all, give each worker thread more memory."
            )
        if found.components.count > 1:
            warn(
                f"{found.components}. They were joined by their shortest links, so distances "
                f"between them mean little. Use a larger {reach}, or embed each alone."
            )
        report_null_components(found.geodesic_map.axes.eigenvalues)
        residual = found.residual_variances[-1]
        if residual > _HIGH_RESIDUAL and self.short_circuits != "ignore":
            prune = " or short_circuits='prune'" * (self.short_circuits != "prune")
            warn(
                f"The residual variance is {residual:.3f} with {self.n_components} component(s), "
                "so the embedding distorts the distances along the data. They may have more "
                "dimensions (raise n_components, and see residual_variances_); edges may "
                f"short-circuit distant regions (try a smaller {reach}{prune}); or they may be "
                "curved, as a sphere is, or have holes. short_circuits='ignore' silences this."
            )

    def _conclude(self, found: IsomapResult) -> dict[str, Any]:
        self._report(found)
        index = found.geodesic_map.neighbourhood.index
        return {
            "atlas_": found.geodesic_map,
            "embedding_table_": found.embedding,
            "eigenvalues_": found.geodesic_map.axes.eigenvalues,
            "residual_variances_": found.residual_variances,
            "part_sizes_": np.sort(found.components.sizes)[::-1].astype(np.int64),
            "pruned_indices_": found.pruned,
            "n_samples_in_graph_": index.n_rows,
            "recall_": found.recall,
            "landmark_indices_": found.landmarks,
            "n_landmarks_": found.landmarks.size,
            "empty_features_": index.metric.left_out,
        }

    @property
    def _fitted_search(self) -> GraphSearch:
        return self.atlas_.neighbourhood

    def transform(self, X: Any) -> Any:
        """Place new rows through their nearest training rows, in one pass.

        A row with no training row within `radius` goes through the nearest one.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        return self.atlas_.transform(matrix)
