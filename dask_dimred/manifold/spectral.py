"""Laplacian eigenmaps: neighbours, the graph's Laplacian, its bottom eigenvectors."""

from dataclasses import replace
from typing import Any

from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.graph.components import ConnectedComponents, connected_components
from dask_dimred.graph.embedding import Embedding, in_row_order
from dask_dimred.graph.fit import GraphFit, SearchRequest
from dask_dimred.graph.knn import KnnGraph, knn_graph
from dask_dimred.graph.laplacian import ROOM_PER_EDGE, normalised_laplacian
from dask_dimred.graph.request import nearest_with_itself, search_request
from dask_dimred.manifold.barycentres import place_by_barycentres
from dask_dimred.manifold.base import GraphEstimator
from dask_dimred.manifold.eigenvectors.accuracy import landmark_error, report_landmark_error
from dask_dimred.manifold.eigenvectors.results import eigenmap_attributes, report_flaws
from dask_dimred.manifold.eigenvectors.solver import (
    Eigenvectors,
    bottom_eigenvectors,
    check_eigenproblem,
    plan_eigenproblem,
)
from dask_dimred.manifold.landmarks import landmarks_for_graph
from dask_dimred.parameters import check_at_least, check_choice, check_jobs

_PRECOMPUTED = "precomputed_nearest_neighbors"
# A tenth of the rows as neighbours makes a graph that grows with their square.
_ROWS_PER_NEIGHBOUR, _MOST_ROWS_FOR_A_TENTH = 10, 20_000


class SpectralEmbedding(GraphEstimator):
    """An embedding that keeps each row close to its neighbours: Laplacian eigenmaps.

    The columns solve `L v = λ D v` for the least λ but the first, with the graph's Laplacian L and
    its degrees D. A fit takes three passes and a neighbour search, and has the solvers of
    `LocallyLinearEmbedding`.

    Parameters
    ----------
    n_components : int, default=2
        The columns of the embedding.
    affinity : {"nearest_neighbors", "precomputed_nearest_neighbors"}, default="nearest_neighbors"
        An edge weighs 1 if each of two rows is the other's neighbour, and 1/2 if only one is.
        Under the second, X is a square sparse graph or dense matrix of distances, which takes one
        pass and the exact solver. `transform` then takes the distances to the training rows.
        scikit-learn's "rbf", "precomputed" and functions weigh every pair of rows, and are refused.
    n_neighbors : int or None, default=15
        The row itself counts, as in scikit-learn. None, which is the default there, takes a tenth
        of the rows. Its cost grows with their square, so it is refused beyond 20,000 rows.
        Of a precomputed graph it counts the stored entries, again as there: a row that does not
        list itself gets so many others.
    eigen_solver : {"auto", "exact", "landmark", "arpack", "lobpcg", "amg", None}, default="auto"
        "exact" factorises a sparse matrix in one task. "landmark" solves only for some rows, and
        writes each other row as a mixture of the nearest of those. "auto" is exact if the factors,
        which are counted first, fit in a task and are quick. scikit-learn's "arpack",
        "lobpcg" and "amg" select "exact", and None selects "auto".
    n_landmarks : int, optional
        For the landmark solver. By default 3,000, or as many as the memory holds.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
        How the landmarks are chosen.
    neighbors_algorithm : str, default="auto"
        How neighbours are searched for: any `algorithm` of `NearestNeighbors`.
    target_recall : float, default=0.99
        The share of the true neighbours that the search must find. At 1 it is exact.
    random_state : int, RandomState or None
        Seeds the search and the choice of landmarks.
    gamma : float, optional
        Has no bearing on the result, since only scikit-learn's affinity "rbf" uses it.
    eigen_tol : float or "auto", default="auto"
        Has no bearing on the result. Where a solver iterates, its tolerance is always 1e-11.
    n_jobs : int, optional
        Has no bearing on the result. Dask's scheduler shares out the work.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        Each column has `v @ D @ v = 1`.
    eigenvalues_ : ndarray of shape (n_components,)
        Each column's `v @ L @ v` over all rows. The landmark solver's lie above the exact ones.
    reconstruction_error_ : float
        Their sum, which is what the method minimises.
    landmark_error_ : float
        From 0 to 1: the sine of the angle between the embedding and that from half of the
        landmarks, on 1,000 rows. A warning comes above 0.1. It is an estimate, which can be too
        low if the landmarks are very few. 0 after the exact solver.
    eigen_solver_ : {"exact", "landmark"}
    recall_ : float
        The measured share of true neighbours that the search finds.
    landmark_indices_ : ndarray of shape (n_landmarks_,)
        Empty after the exact solver.
    n_neighbors_, n_landmarks_, n_samples_fit_, n_features_in_, n_passes_, seed_ : int
    empty_features_, empty_samples_ : ndarray of int
        The columns that are NaN in every row, and the rows that are in every column.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import make_swiss_roll
    >>> from dask_dimred import SpectralEmbedding
    >>> X = da.from_array(make_swiss_roll(3000, random_state=0)[0], chunks=1000)
    >>> model = SpectralEmbedding(random_state=0)
    >>> model.fit_transform(X).shape
    (3000, 2)
    >>> model.eigen_solver_
    'exact'
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        affinity: str = "nearest_neighbors",
        n_neighbors: int | None = 15,
        eigen_solver: str | None = "auto",
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        neighbors_algorithm: str = "auto",
        target_recall: float = 0.99,
        random_state: Any = None,
        gamma: float | None = None,
        eigen_tol: float | str = "auto",
        n_jobs: int | None = None,
    ) -> None:
        self.n_components = n_components
        self.affinity = affinity
        self.n_neighbors = n_neighbors
        self.eigen_solver = eigen_solver
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.neighbors_algorithm = neighbors_algorithm
        self.target_recall = target_recall
        self.random_state = random_state
        self.gamma = gamma
        self.eigen_tol = eigen_tol
        self.n_jobs = n_jobs

    def _stages(self, fit: GraphFit) -> Plan:
        problem = plan_eigenproblem(self, fit)

        landmarks = landmarks_for_graph(fit, problem.landmarks)
        graph = knn_graph(fit, landmarks, room=ROOM_PER_EDGE * fit.k)
        components = connected_components(fit, graph)
        laplacian = normalised_laplacian(fit, graph)
        vectors = bottom_eigenvectors(fit, problem, laplacian, graph, landmarks)
        embedding = in_row_order(fit, graph, vectors, problem.n_components)
        error = landmark_error(fit, vectors, laplacian, graph, landmarks, problem)
        outputs = graph, components, vectors, embedding, error
        return Plan(outputs, problem.landmarks.attributes, problem.solver)

    @property
    def _precomputed(self) -> bool:
        return isinstance(self.affinity, str) and self.affinity == _PRECOMPUTED

    def _search(self, matrix: Matrix) -> SearchRequest:
        count = _tenth(matrix.n_rows) if self.n_neighbors is None else self.n_neighbors
        criterion = nearest_with_itself(count, matrix)
        metric = "precomputed" if self._precomputed else "euclidean"
        request = search_request(self, matrix, criterion, metric)
        return replace(request, weighted=False, by_entries=True)

    def _check(self, matrix: Matrix) -> None:
        _check_affinity(self.affinity)
        if self.gamma is not None:
            check_at_least("gamma", self.gamma, 0)
        if self.eigen_tol != "auto":
            check_at_least("eigen_tol", self.eigen_tol, 0)
        check_jobs(self.n_jobs)
        check_eigenproblem(self, matrix)
        self._search(matrix)

    def _conclude(
        self,
        graph: KnnGraph,
        components: ConnectedComponents,
        vectors: Eigenvectors,
        embedding: Embedding,
        error: float,
    ) -> dict[str, Any]:
        report_flaws(graph, components, vectors, embedding)
        report_landmark_error(error, vectors)
        own = {"landmark_error_": error, "n_neighbors_": graph.search.k + 1}
        return eigenmap_attributes(graph, vectors, embedding) | own

    def transform(self, X: Any) -> Any:
        """Place each new row by the weights that rebuild it from training rows, in one pass.

        A training row lands on its place in `embedding_`, or on the mean of its copies' places.
        Under precomputed distances, the weights are their inverse squares.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        return place_by_barycentres(self.neighbourhood_, self.embedding_table_, matrix)


def _check_affinity(affinity: Any) -> None:
    if callable(affinity) or (isinstance(affinity, str) and affinity in ("rbf", "precomputed")):
        named = "a function" if callable(affinity) else repr(affinity)
        raise InputError(
            f"affinity is {named}, which weighs every pair of rows, and is not offered. Use "
            f"affinity='nearest_neighbors', or {_PRECOMPUTED!r} for a graph of distances, or give "
            "it to KernelPCA as the kernel."
        )
    check_choice("affinity", affinity, ("nearest_neighbors", _PRECOMPUTED))


def _tenth(n_rows: int | None) -> int:
    """Give scikit-learn's default `n_neighbors`, or the least one until the rows are counted."""
    if n_rows is None:
        return 2
    if not 2 * _ROWS_PER_NEIGHBOUR <= n_rows <= _MOST_ROWS_FOR_A_TENTH:
        raise InputError(
            f"n_neighbors is None, which takes a tenth of the {n_rows:,} sample(s). That is "
            f"offered for {2 * _ROWS_PER_NEIGHBOUR} to {_MOST_ROWS_FOR_A_TENTH:,}. Give a number."
        )
    return n_rows // _ROWS_PER_NEIGHBOUR
