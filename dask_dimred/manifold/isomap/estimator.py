"""Isomap: landmarks, neighbours, graph, shortest paths, scaling.

`_stages` picks the landmarks and `_isomap` lists the other steps. `GeodesicMap` places new rows.
"""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn, warn_of_difference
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
from dask_dimred.manifold.isomap.attributes import KernelEigenpairs, all_path_lengths, search_of
from dask_dimred.manifold.isomap.diagnosis import report_components, report_distortion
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
from dask_dimred.neighbors.index import Criterion
from dask_dimred.neighbors.nearest import NearestNeighbors
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_choice, check_count, check_jobs, is_number, require

_USUAL_LANDMARKS = 200


class Isomap(GraphEstimator):
    """Classical scaling of the shortest paths through the graph of near neighbours.

    A fit takes three passes, a neighbour search, and one search of the graph from each landmark.
    A task holds the whole graph, about 120 bytes a row at 10 neighbours. If that is too much, the
    graph is of as many rows as fit, the others are placed as new rows, and a warning says so.

    Parameters
    ----------
    n_neighbors : int or None, default=5
        The graph joins each row to so many of its nearest, apart from itself.
    radius : float, optional
        The graph joins all rows within this distance instead. It needs `n_neighbors=None`.
    n_components : int, default=2
        The columns of the embedding.
    metric : str, default="euclidean"
        Any of `NearestNeighbors` but "inner_product", or "precomputed". X then holds distances: a
        square sparse graph, in which each row lists at least its `n_neighbors` nearest others, or
        a dense matrix. That is read in one pass. A function is refused.
    p : float, default=2
        The power of the metric "minkowski". Any other power than 2 also turns "euclidean" into
        that, with a warning: scikit-learn uses `p` by default, but not if "euclidean" is named. At
        2, "minkowski" takes the power of a search that is given to `fit`.
    metric_params : dict, optional
        It may hold "p", which then prevails. Any other key is refused.
    n_landmarks : int, optional
        The rows from which the shortest paths are found. By default every row up to 2,000, which
        is the exact method, and beyond that 200.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
        How they are chosen. Precomputed distances allow only "uniform".
    disconnected : {"connect", "raise"}, default="connect"
        For several connected components: join them by their shortest links and warn, or refuse.
        Stray ones near the largest, with under 1% of the rows in all, get no warning. A sparse
        precomputed graph cannot be joined.
    short_circuits : {"warn", "prune", "ignore"}, default="warn"
        "warn" reports a residual variance above 0.01 if it has a remedy. "prune" first looks for
        rows that bridge distant regions: it closes the 8 rows that most shortest paths cross, in
        each of up to 11 rounds, and keeps them closed if that lowers the residual variance 20-fold.
    neighbors_algorithm : str, default="auto"
        Any `algorithm` of `NearestNeighbors`. "kd_tree" and "ball_tree" select exact search.
    target_recall : float, default=0.99
        The share of the true neighbours that the search must find. At 1 it is exact.
    random_state : int, RandomState or None
        Seeds the search and the choice of landmarks.
    eigen_solver : {"auto", "arpack", "dense"}, default="auto"
        Each selects the same dense solver, which works on the landmarks to full precision.
    tol : float, default=0
        Has no bearing on the result, since that solver does not iterate.
    max_iter : int, optional
        Has no bearing on the result, for the same reason.
    path_method : {"auto", "FW", "D"}, default="auto"
        Each selects Dijkstra's method, which finds the same lengths as Floyd and Warshall's.
    n_jobs : int, optional
        Has no bearing on the result. Dask's scheduler shares out the work.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : ndarray of shape (n_components,)
    residual_variances_ : ndarray of shape (n_components,)
        `1 - r**2` of path lengths and embedded distances, for 1, 2, ... components, from 1,000
        rows to the landmarks. It stops falling at the dimension of the data.
    reconstruction_error_ : float
        What `reconstruction_error` gives.
    part_sizes_ : ndarray of int
        The rows in each connected component of the graph before they were joined, largest first.
    pruned_indices_ : ndarray of int
        The rows through which no path leads. They are embedded, but do not set the axes.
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
    eigenvalues_: Array
    reconstruction_error_: float
    n_samples_fit_: int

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
        p: float = 2,
        metric_params: dict[str, float] | None = None,
        eigen_solver: str = "auto",
        tol: float = 0,
        max_iter: int | None = None,
        path_method: str = "auto",
        n_jobs: int | None = None,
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
        self.p = p
        self.metric_params = metric_params
        self.eigen_solver = eigen_solver
        self.tol = tol
        self.max_iter = max_iter
        self.path_method = path_method
        self.n_jobs = n_jobs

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
        results = neighbours, components, links, geodesics, scaling, embedding
        return Stage("summarise", summarise, *results)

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

    @property
    def _powered(self) -> bool:
        """scikit-learn's default metric takes a power, so a script may give that alone."""
        return self.metric == "euclidean" and (self.p != 2 or "p" in (self.metric_params or {}))

    def _search(self, matrix: Matrix) -> SearchRequest:
        require(is_number(self.p) and self.p >= 1, "p", self.p, "a number from 1")
        asked = self._criterion(matrix), "minkowski" if self._powered else self.metric
        return search_request(self, matrix, *asked, p=self.p, metric_params=self.metric_params)

    def _criterion(self, matrix: Matrix) -> Criterion:
        if self.radius is None:
            return nearest_others(self.n_neighbors, matrix)
        if self.n_neighbors is not None:
            raise InputError(
                f"A graph cannot have both n_neighbors={self.n_neighbors!r} and "
                f"radius={self.radius!r}. To use the radius, set n_neighbors=None."
            )
        holds = is_number(self.radius) and self.radius >= 0
        require(holds, "radius", self.radius, "a number from 0")
        return Criterion(0, float(self.radius))

    def _check(self, matrix: Matrix) -> None:
        check_choice("disconnected", self.disconnected, ("connect", "raise"))
        check_choice("short_circuits", self.short_circuits, ("warn", "prune", "ignore"))
        check_count("n_components", self.n_components)
        check_choice("eigen_solver", self.eigen_solver, ("auto", "arpack", "dense"))
        check_choice("path_method", self.path_method, ("auto", "FW", "D"))
        require(is_number(self.tol) and self.tol >= 0, "tol", self.tol, "a number from 0")
        if self.max_iter is not None:
            check_count("max_iter", self.max_iter)
        check_jobs(self.n_jobs)
        check_landmarks(self, matrix)
        self._search(matrix)

    def _report(self, found: IsomapResult) -> None:
        n = found.embedding.layouts[EMBEDDING].shape[0]
        in_graph = found.geodesic_map.neighbourhood.index.n_rows
        reach = "n_neighbors" if self.radius is None else "radius"
        if self._powered:
            warn_of_difference(
                "`p` is used, so distances are Minkowski's, although `metric` is 'euclidean'. Set "
                "metric='minkowski' to confirm that, or leave `p` out for Euclidean distances."
            )
        if in_graph < n:
            warn(
                f"The graph of all {n:,} rows would not fit in one task. It has a random "
                f"{in_graph:,} of them, and the others were placed as new rows. For a graph of "
                "all, give each worker thread more memory."
            )
        told = report_components(found.components, found.diagnosis, reach)
        report_null_components(found.geodesic_map.axes.eigenvalues)
        if self.short_circuits != "ignore":
            known = {"pruned": self.short_circuits == "prune", "clusters_told": told}
            report_distortion(found.residual_variances, found.diagnosis, reach, **known)

    def _conclude(self, found: IsomapResult) -> dict[str, Any]:
        self._report(found)
        index = found.geodesic_map.neighbourhood.index
        return {
            "atlas_": found.geodesic_map,
            "embedding_table_": found.embedding,
            "eigenvalues_": found.geodesic_map.axes.eigenvalues,
            "residual_variances_": found.residual_variances,
            "reconstruction_error_": found.reconstruction_error,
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

    @property
    def dist_matrix_(self) -> Array:
        """The lengths of the shortest paths between all training rows, as a NumPy array.

        Only a model in which every row is a landmark has it, as by default up to 2,000 rows.
        """
        check_is_fitted(self)
        n = self.n_samples_fit_
        return all_path_lengths(self.atlas_, n, self._present_samples(n))

    @property
    def kernel_pca_(self) -> KernelEigenpairs:
        """A record with the `eigenvalues_` and `eigenvectors_` of scikit-learn's, and no methods.

        The eigenvectors are lazy if `embedding_` is.
        """
        embedding = self.embedding_
        return KernelEigenpairs.of(self.eigenvalues_, embedding)

    @property
    def nbrs_(self) -> NearestNeighbors:
        """A `NearestNeighbors` of the training rows, which shares the index of this model.

        There is none for precomputed distances, or if the graph has only some of the rows.
        """
        check_is_fitted(self)
        return search_of(self)

    def reconstruction_error(self) -> float:
        """Give what the embedding misses of the path lengths, in their units squared.

        This is `norm(K(D) - K(E)) / n_samples`, where D has the path lengths, E the distances in
        the embedding, and K centres `-D**2 / 2`. The fit has measured it, so it takes no pass.

        Returns
        -------
        float
            scikit-learn's value if every row is a landmark. Otherwise it is an estimate, from the
            pairs of the landmarks with 1,000 random rows.
        """
        check_is_fitted(self)
        if not hasattr(self, "reconstruction_error_"):
            raise InputError(
                "This model was saved by a release that did not measure the reconstruction error. "
                "Fit it again, or use residual_variances_."
            )
        return self.reconstruction_error_

    def transform(self, X: Any) -> Any:
        """Place new rows through their nearest training rows, in one pass.

        A row with no training row within `radius` goes through the nearest one.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            Precomputed distances have a column for each training row.

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        return self.atlas_.transform(matrix)
