"""Isomap by landmarks."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.manifold import distances
from dask_dimred.manifold.base import recorded, report_null_components
from dask_dimred.manifold.embedding import EMBEDDING
from dask_dimred.manifold.graph_estimator import GraphEstimator
from dask_dimred.manifold.isomap import fallback
from dask_dimred.manifold.isomap.fallback import UNROLLED, Unrolled
from dask_dimred.manifold.isomap.geodesic_map import GeodesicMap
from dask_dimred.neighbors.base import check_radius
from dask_dimred.neighbors.index import Criterion
from dask_dimred.parameters import check_choice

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
        For a graph in several parts: join them by their shortest links and warn, or refuse.
    short_circuits : {"warn", "prune", "ignore"}, default="warn"
        "warn" reports a high residual variance. "prune" first looks for rows that bridge distant
        regions, and leads no path through them if that lowers the residual variance 20-fold.
    neighbors_algorithm : {"auto", "brute", "partition", "nndescent"}, default="auto"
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
        The rows in each connected part of the graph before they were joined, largest first.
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

    atlas_: GeodesicMap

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

    def _metric_name(self) -> str:
        return self.metric

    def _criterion(self, n: int | None) -> Criterion:
        if self.radius is None:
            return super()._criterion(n)
        if self.n_neighbors is not None:
            raise InputError(
                f"Both n_neighbors ({self.n_neighbors!r}) and radius are set, and a graph has only "
                "one of them. To use the radius, set n_neighbors=None."
            )
        check_radius(self.radius)
        return Criterion(0, float(self.radius))

    def _check(self, matrix: Matrix) -> None:
        check_choice("disconnected", self.disconnected, ("connect", "raise"))
        check_choice("short_circuits", self.short_circuits, ("warn", "prune", "ignore"))
        super()._check(matrix)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        n = count_rows(matrix)

        def fits(m: int) -> bool:
            here = 2 * fallback.in_memory_bytes(n, m) * (not matrix.lazy)
            return distances.fits(n, budget, m) and here <= budget.client

        choice, prunes = (
            self._choice(matrix, _USUAL_LANDMARKS, fits),
            self.short_circuits == "prune",
        )
        k = int(self.n_components)
        options = fallback.Options(self._wanted(matrix), k, self.disconnected, prunes)
        return Plan(fallback.stages(matrix, budget, options, choice), recorded(choice), "landmark")

    def _report(self, fit: Unrolled) -> None:
        near = fit.atlas.neighbourhood
        n, in_graph = fit.embedding.layouts[EMBEDDING].shape[0], near.index.n_rows
        reach = "n_neighbors" if self.radius is None else "radius"
        if in_graph < n:
            warn(
                f"The graph of all {n:,} rows would not fit in one task. It has a random "
                f"{in_graph:,} of them, and the others were placed as new rows. For a graph of "
                "all, give each worker thread more memory."
            )
        if fit.parts.count > 1:
            warn(
                f"{fit.parts}. They were joined by their shortest links, so distances between "
                f"parts mean little. Use a larger {reach}, or embed each part alone."
            )
        report_null_components(fit.atlas.axes.eigenvalues)
        residual = fit.residual_variances[-1]
        if residual > _HIGH_RESIDUAL and self.short_circuits != "ignore":
            prune = " or short_circuits='prune'" * (self.short_circuits != "prune")
            warn(
                f"The residual variance is {residual:.3f} with {self.n_components} component(s), "
                "so the embedding distorts the distances along the data. They may have more "
                "dimensions (raise n_components, and see residual_variances_); edges may "
                f"short-circuit distant regions (try a smaller {reach}{prune}); or they may be "
                "curved, as a sphere is, or have holes. short_circuits='ignore' silences this."
            )

    def _conclude(self, results: Mapping[str, Any]) -> dict[str, Any]:
        fit: Unrolled = results[UNROLLED]
        self._report(fit)
        index = fit.atlas.neighbourhood.index
        return {
            "atlas_": fit.atlas,
            "embedding_table_": fit.embedding,
            "eigenvalues_": fit.atlas.axes.eigenvalues,
            "residual_variances_": fit.residual_variances,
            "part_sizes_": np.sort(fit.parts.sizes)[::-1].astype(np.int64),
            "pruned_indices_": fit.pruned,
            "n_samples_in_graph_": index.n_rows,
            "recall_": fit.effort.recall,
            "landmark_indices_": fit.landmarks,
            "n_landmarks_": fit.landmarks.size,
            "empty_features_": index.metric.left_out,
        }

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
