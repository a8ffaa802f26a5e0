"""Classical multidimensional scaling by landmarks: of features, or of stored distances."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.stages import Cost, Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.errors import InputError, warn
from dask_dimred.graph.embedding import EMBEDDING, keep_embedding
from dask_dimred.manifold import classical_scaling, nystrom, precomputed
from dask_dimred.manifold.base import EmbeddingMixin
from dask_dimred.manifold.classical_scaling import (
    as_kernel,
    basis_of,
    report_null_components,
    scale_rows,
)
from dask_dimred.manifold.landmarks import (
    LandmarkChoice,
    Landmarks,
    check_landmarks,
    choose_landmarks,
    plan_landmarks,
)
from dask_dimred.manifold.nystrom import LandmarkKernel, PrincipalAxes, Projection, principal_axes
from dask_dimred.manifold.precomputed import DISTANCES, LandmarkRows, read_landmark_rows
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.manifold.scaling import Axes, Basis
from dask_dimred.numerics.manifold.similarity import (
    DISTANCE,
    Similarity,
    distances,
    for_blocks,
    of_distance,
)
from dask_dimred.numerics.search.metric import Metric, resolve_metric
from dask_dimred.parameters import check_count, check_keywords, minkowski_power
from dask_dimred.storage.tables import Table

_USUAL_LANDMARKS = 1000


@dataclass(frozen=True)
class _Embedded:
    """A finished fit. `spectrum` is that of the landmarks, and `landmarks` are row numbers."""

    projection: Projection | Axes
    embedding: Table
    eigenvalues: Array
    spectrum: Array
    stress: float
    landmarks: Array
    left_out: Array


def _of_features(
    matrix: Matrix,
    budget: Budget,
    choice: LandmarkChoice,
    metric: Metric,
    function: Callable[..., Any] | None,
    k: int,
) -> Stage[_Embedded]:
    landmarks = choose_landmarks(matrix, budget, metric, choice)
    kernel = Stage("landmark-kernel", _squared_distances, landmarks, function, k)
    axes = principal_axes(matrix, budget, kernel, choice, k)
    grid = nystrom.grid_for_placing(matrix, budget, choice.count, k)
    cost = Cost((1, 1), scratch=8 * k * choice.n_rows * matrix.lazy, room=grid.memory)
    cost = cost.counting(nystrom.counts_for_placing(grid, choice.count, k))
    return Stage("place-rows", _place_features, matrix, kernel, axes, cost=cost)


def _squared_distances(
    landmarks: Landmarks, function: Callable[..., Any] | None, k: int
) -> LandmarkKernel:
    if function is None:
        return LandmarkKernel.of(landmarks, Similarity(DISTANCE, landmarks.metric), k)
    kernel = partial(of_distance, for_blocks(function, landmarks.rows))
    found = LandmarkKernel.of(landmarks, Similarity(kernel, landmarks.metric), k)
    precomputed.check_distances(np.sqrt(-2 * found.basis.kernel), landmarks.numbers)
    return found


def _place_features(matrix: Matrix, kernel: LandmarkKernel, found: PrincipalAxes) -> _Embedded:
    (fitted, axes, _), basis, chosen = found, kernel.basis, kernel.landmarks
    table = keep_embedding(nystrom.place(fitted, matrix).tasks, matrix.kept, lazy=matrix.lazy)
    matrix.passes += 1
    values = kernel.values(chosen.trial)
    if callable(kernel.similarity.kernel):
        true = np.sqrt(-2 * values)
    else:
        true = distances(chosen.metric, chosen.trial, chosen.rows)
    stress = _stress(axes, basis, values, true)
    left_out = chosen.metric.left_out
    return _Embedded(
        fitted, table, axes.eigenvalues, basis.spectrum, stress, chosen.numbers, left_out
    )


def _of_distances(
    matrix: Matrix, budget: Budget, choice: LandmarkChoice, k: int
) -> Stage[_Embedded]:
    rows = read_landmark_rows(matrix, budget, choice, DISTANCES)
    cost = precomputed.cost_of_scaling(matrix, budget, choice)
    return Stage("classical-scaling", _scale_distances, matrix, budget, rows, k, cost=cost)


def _scale_distances(matrix: Matrix, budget: Budget, rows: LandmarkRows, k: int) -> _Embedded:
    basis = basis_of(rows.between, k)
    scaling = scale_rows(rows.distances, basis, k, budget)
    axes, table = scaling.axes, precomputed.embed_rows(scaling, matrix)
    stress = _stress(axes, basis, as_kernel(rows.from_trial), rows.from_trial)
    none = np.empty(0, np.int64)
    return _Embedded(axes, table, axes.eigenvalues, basis.spectrum, stress, rows.numbers, none)


def _stress(axes: Axes, basis: Basis, values: Array, true: Array) -> float:
    """Measure it from the trial rows' kernel `values` and `true` distances to the landmarks."""
    unit = true.max()
    shown = cdist(axes.place(values) / unit, axes.place(basis.kernel) / unit)
    return float(np.linalg.norm(shown - true / unit) / np.linalg.norm(true / unit))


class ClassicalMDS(EmbeddingMixin, Estimator):
    """Classical scaling, or principal coordinates, from each row's distances to landmarks.

    A fit on features takes three passes, or two if every row is a landmark, which is the exact
    method. Of a distance matrix it reads the chunks that hold landmarks' rows, once.

    Parameters
    ----------
    n_components : int, default=2
        The number of coordinates for each row.
    metric : str or callable, default="euclidean"
        Any of `NearestNeighbors`, or "precomputed" if X is a square matrix of distances. A callable
        takes two blocks of rows and gives a matrix, as SciPy's `cdist` does, or, far more slowly,
        takes two rows and gives a number. It cannot be saved.
    metric_params : dict, optional
        `{"p": 3}` sets the power of "minkowski", and a callable gets all entries as keywords. Other
        entries, such as weights, are refused. It has no bearing on "precomputed".
    n_landmarks : int, optional
        By default every row up to 2,000, and beyond that 1,000, or as many as the memory holds.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
        Random rows, the rows nearest to k-means centres, or each time the row farthest from those
        chosen. "kmeans" needs features. Under a callable, both go by Euclidean distances.
    random_state : int, RandomState or None
        Seeds the choice of the landmarks.

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
    eigenvalues_ : ndarray of shape (n_components,)
        Each component's sum of squares over all rows.
    negative_eigenvalues_ : ndarray
        Those of the landmarks' scaling, largest in size first, scaled up to all rows. They
        measure how far the distances are from Euclidean ones.
    stress_ : float
        Kruskal's stress: the size of the errors in the embedded distances against that of the
        distances, from 1,000 rows to the landmarks.
    landmark_indices_ : ndarray of shape (n_landmarks_,)
    n_landmarks_, n_samples_fit_, n_features_in_, n_passes_, seed_ : int
    empty_features_ : ndarray of int
        The columns that are NaN in every row, and were left out.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Notes
    -----
    scikit-learn's `dissimilarity_matrix_` is not kept, since it has n x n values.

    Examples
    --------
    >>> from dask_dimred import ClassicalMDS
    >>> model = ClassicalMDS(1, metric="precomputed")
    >>> model.fit_transform([[0, 1, 5], [1, 0, 4], [5, 4, 0]]).round(6).ravel().tolist()
    [-2.0, -1.0, 3.0]
    """

    projection_: Projection | Axes
    landmark_indices_: Array

    def __init__(
        self,
        n_components: int = 2,
        *,
        metric: str | Callable[..., Any] = "euclidean",
        metric_params: dict[str, Any] | None = None,
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.metric_params = metric_params
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.random_state = random_state

    def _metric(self, matrix: Matrix) -> Metric:
        """Give the metric by which rows are prepared, and landmarks are chosen."""
        name, p = "euclidean", 2
        if not callable(self.metric):
            name, p = self.metric, minkowski_power(self.metric, p, self.metric_params)
        return resolve_metric(name, p, matrix.dtype, matrix.n_features, sparse=matrix.sparse)

    def _check(self, matrix: Matrix) -> None:
        check_count("n_components", self.n_components)
        check_keywords("metric_params", self.metric_params)
        check_landmarks(self, matrix)
        if self.metric != "precomputed":
            self._metric(matrix)
            return
        precomputed.check_square(matrix, DISTANCES)
        if self.landmarks == "kmeans":
            raise InputError(
                "landmarks='kmeans' needs features, and X holds distances. Use landmarks='uniform' "
                "or landmarks='farthest'."
            )

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        k, seed = int(self.n_components), resolve_seed(self.random_state)
        if self.metric == "precomputed":
            fits = partial(classical_scaling.fits, matrix.n_features, budget)
            choice = plan_landmarks(self, matrix, seed, _USUAL_LANDMARKS, fits)
            embedded = _of_distances(matrix, budget, choice, k)
        else:
            fits = partial(nystrom.fits, matrix, budget)
            choice = plan_landmarks(self, matrix, seed, _USUAL_LANDMARKS, fits)
            given = self.metric_params or {}
            function = partial(self.metric, **given) if callable(self.metric) else None
            embedded = _of_features(matrix, budget, choice, self._metric(matrix), function, k)
        return Plan([embedded], choice.attributes, "landmark")

    def _conclude(self, found: _Embedded) -> dict[str, Any]:
        spectrum, eigenvalues = found.spectrum, found.eigenvalues
        report_null_components(eigenvalues)
        sound = int((spectrum[: eigenvalues.size] > -spectrum[-1]).sum())
        if sound < np.count_nonzero(eigenvalues):
            warn(
                f"The distances are far from Euclidean: only {sound} component(s) have an "
                "eigenvalue larger than the most negative one, and the others may be distortion. "
                "See negative_eigenvalues_. The square roots of the distances often scale better."
            )
        n_rows = found.embedding.layouts[EMBEDDING].shape[0]
        return {
            "projection_": found.projection,
            "embedding_table_": found.embedding,
            "eigenvalues_": eigenvalues,
            "negative_eigenvalues_": spectrum[spectrum < 0][::-1] * (n_rows / spectrum.size),
            "stress_": found.stress,
            "landmark_indices_": found.landmarks,
            "empty_features_": found.left_out,
        }

    def _extent(self) -> Extent | None:
        return None if isinstance(self.projection_, Axes) else self.projection_.extent()

    def transform(self, X: Any) -> Any:
        """Place new rows from their distances to the landmarks, in one pass.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            For "precomputed", the distances from each new row to every training row. Only the
            landmarks' columns are read.

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        if isinstance(self.projection_, Axes):
            return precomputed.transform(
                self.projection_, self.landmark_indices_, matrix, DISTANCES
            )
        return nystrom.transform(self.projection_, matrix)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        given = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = given
        tags.input_tags.sparse = not given
        return tags
