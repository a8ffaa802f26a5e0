"""Locally linear embedding: neighbours, weights, eigenvectors. `_stages` lists the steps."""

from functools import partial
from typing import Any

from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.graph.components import ConnectedComponents, connected_components
from dask_dimred.graph.embedding import Embedding, in_row_order
from dask_dimred.graph.fit import GraphFit, SearchRequest
from dask_dimred.graph.knn import KnnGraph, knn_graph
from dask_dimred.graph.request import nearest_others, search_request
from dask_dimred.manifold.barycentres import place_by_barycentres
from dask_dimred.manifold.base import GraphEstimator
from dask_dimred.manifold.eigenvectors.results import Remedies, eigenmap_attributes, report_flaws
from dask_dimred.manifold.eigenvectors.solver import (
    Eigenvectors,
    bottom_eigenvectors,
    check_eigenproblem,
    plan_eigenproblem,
)
from dask_dimred.manifold.landmarks import landmarks_for_graph
from dask_dimred.manifold.lle.weights import LocalProblem, local_weights
from dask_dimred.numerics.manifold.local import METHODS, barycentres
from dask_dimred.parameters import (
    check_at_least,
    check_choice,
    check_components,
    check_count,
    check_jobs,
)

_LEAST_REG = 1e-12
# The sums that `hessian_tol` judges are 0 but for rounding. Below this, scikit-learn divides by it.
_LEAST_HESSIAN_TOL = 1e-12


class LocallyLinearEmbedding(GraphEstimator):
    """An embedding in which each row is the same mixture of its neighbours as in the data.

    A fit takes three passes and a neighbour search. The exact solver then factorises a sparse
    matrix in one task, which is quick for data of few dimensions. The landmark solver is
    distributed, and linear in the rows.

    Parameters
    ----------
    n_neighbors : int, default=5
        The rows from which each row is rebuilt. The row itself does not count.
    n_components : int, default=2
        The columns of the embedding.
    reg : float, default=1e-3
        Regularises each local problem, in proportion to its size.
    method : {"standard", "modified", "hessian", "ltsa"}, default="standard"
        As in scikit-learn. For d components, "modified" needs more than d neighbours, "ltsa" more
        than d + 1, and "hessian" more than d (d + 3) / 2. The last two give one embedding, as they
        do in scikit-learn.
    eigen_solver : {"auto", "exact", "landmark", "dense", "arpack"}, default="auto"
        "exact" factorises a sparse matrix in one task. "landmark" solves only for some rows, and
        writes each other row as a mixture of the nearest of those. "auto" is exact if the factors,
        which are counted first, fit in a task and are quick. scikit-learn's "dense" and
        "arpack" select "exact".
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
    tol : float, default=1e-6
        Has no bearing on the result. Where a solver iterates, its tolerance is always 1e-11.
    max_iter : int, default=100
        Has no bearing on the result. A solver iterates until it has converged.
    hessian_tol : float, default=1e-4
        Has no bearing on the result, since the sums that scikit-learn compares with it are 0 but
        for rounding. Under "hessian" it must be at least 1e-12.
    modified_tol : float, default=1e-12
        Under "modified", a neighbourhood's weight vectors are reflected so that all have one sum,
        unless their sums are already this close to it.
    n_jobs : int, optional
        Has no bearing on the result. Dask's scheduler shares out the work.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        Each column has mean 0 and length 1.
    reconstruction_error_ : float
        The objective over all rows, under either solver: the sum of `eigenvalues_`.
    eigenvalues_ : ndarray of shape (n_components,)
    eigen_solver_ : {"exact", "landmark"}
    recall_ : float
        The measured share of true neighbours that the search finds.
    landmark_indices_ : ndarray of shape (n_landmarks_,)
        Empty after the exact solver.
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
    >>> from dask_dimred import LocallyLinearEmbedding
    >>> X = da.from_array(make_swiss_roll(3000, random_state=0)[0], chunks=1000)
    >>> model = LocallyLinearEmbedding(n_neighbors=12, method="modified", random_state=0)
    >>> model.fit_transform(X).shape
    (3000, 2)
    >>> model.eigen_solver_
    'exact'
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        method: str = "standard",
        eigen_solver: str | None = "auto",
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        neighbors_algorithm: str = "auto",
        target_recall: float = 0.99,
        random_state: Any = None,
        tol: float = 1e-6,
        max_iter: int = 100,
        hessian_tol: float = 1e-4,
        modified_tol: float = 1e-12,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.method = method
        self.eigen_solver = eigen_solver
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.neighbors_algorithm = neighbors_algorithm
        self.target_recall = target_recall
        self.random_state = random_state
        self.tol = tol
        self.max_iter = max_iter
        self.hessian_tol = hessian_tol
        self.modified_tol = modified_tol
        self.n_jobs = n_jobs

    def _stages(self, fit: GraphFit) -> Plan:
        problem = plan_eigenproblem(self, fit)
        reg, tolerance = float(self.reg), float(self.modified_tol)
        local = LocalProblem(self.method, fit.k, problem.n_components, reg, tolerance)

        # Even the exact solver takes this pass, as it screens the rows.
        landmarks = landmarks_for_graph(fit, problem.landmarks)
        graph = knn_graph(fit, landmarks, room=local.room_per_row)
        components = connected_components(fit, graph, count_closed=self.method == "standard")
        weights = local_weights(fit, graph, components, local)
        vectors = bottom_eigenvectors(fit, problem, weights, graph, landmarks)
        embedding = in_row_order(fit, graph, vectors, problem.n_components)
        outputs = graph, components, vectors, embedding
        return Plan(outputs, problem.landmarks.attributes, problem.solver)

    def _search(self, matrix: Matrix) -> SearchRequest:
        return search_request(self, matrix, nearest_others(self.n_neighbors, matrix))

    def _check(self, matrix: Matrix) -> None:
        check_choice("method", self.method, METHODS)
        check_at_least("reg", self.reg, _LEAST_REG)
        check_at_least("tol", self.tol, 0)
        check_count("max_iter", self.max_iter)
        hessian = self.method == "hessian"
        check_at_least("hessian_tol", self.hessian_tol, _LEAST_HESSIAN_TOL if hessian else 0)
        check_at_least("modified_tol", self.modified_tol, 0)
        check_jobs(self.n_jobs)
        check_eigenproblem(self, matrix)
        self._search(matrix)
        k = self.n_components
        check_components(k, matrix.n_features)
        needs = {"standard": 1, "modified": k + 1, "hessian": k * (k + 3) // 2 + 1, "ltsa": k + 2}
        if self.n_neighbors < (least := needs[self.method]):
            raise InputError(
                f"n_neighbors is {self.n_neighbors}, and method={self.method!r} needs at least "
                f"{least} for {k} component(s). Use more neighbours."
            )

    def _conclude(
        self,
        graph: KnnGraph,
        components: ConnectedComponents,
        vectors: Eigenvectors,
        embedding: Embedding,
    ) -> dict[str, Any]:
        other = "reg" if self.method == "standard" else "method='standard'"
        tangent = self.method in ("hessian", "ltsa")
        remedies = Remedies(
            # A neighbourhood of copies has no tangent space to misjudge.
            buried=None if tangent else "Drop repeated rows, or use method='ltsa'",
            localised="Use a larger n_neighbors or `reg`",
            collapsed=f"Use a larger n_neighbors or {other}",
            inaccurate="Use a larger `reg`, or eigen_solver='landmark'",
        )
        report_flaws(graph, components, vectors, embedding, remedies)
        return eigenmap_attributes(graph, vectors, embedding)

    def transform(self, X: Any) -> Any:
        """Place each new row by the weights that rebuild it from training rows, in one pass.

        As in scikit-learn, a training row lands near its place in `embedding_`, and not on it.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        weigh = partial(barycentres, reg=float(self.reg))
        return place_by_barycentres(self.neighbourhood_, self.embedding_table_, matrix, weigh)
