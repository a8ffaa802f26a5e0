"""Classical multidimensional scaling by landmarks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Plan, listed_stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.manifold import distances, embedding, nystrom, precomputed
from dask_dimred.manifold.base import EmbeddingMixin, recorded, report_null_components
from dask_dimred.manifold.landmarks import CHOSEN, FEWER, landmark_stages
from dask_dimred.manifold.nystrom import AXES, SCALED, Projection, Scaled
from dask_dimred.numerics.blocks import Array, result_dtype
from dask_dimred.numerics.manifold import similarity
from dask_dimred.numerics.manifold.scaling import Axes, Basis
from dask_dimred.numerics.manifold.similarity import DISTANCE, Similarity
from dask_dimred.numerics.search.metric import Metric, resolve_metric
from dask_dimred.storage.tables import Table

_USUAL_LANDMARKS = 1000
_PLACED = "place-rows"


@dataclass(frozen=True)
class _Scaling:
    """A finished fit, with the kernel values and the distances from trial rows to landmarks."""

    embedding: Table
    basis: Basis
    axes: Axes
    trial_values: Array
    trial_distances: Array
    attributes: dict[str, Any]

    @property
    def stress(self) -> float:
        true, place = self.trial_distances, self.axes.place
        unit = true.max()
        shown = cdist(place(self.trial_values) / unit, place(self.basis.kernel) / unit)
        return float(np.linalg.norm(shown - true / unit) / np.linalg.norm(true / unit))


def _place_features(matrix: Matrix, done: Mapping[str, Any]) -> _Scaling:
    scaled, (fitted, axes, _) = done[SCALED], done[AXES]
    table = embedding.store(nystrom.place(fitted, matrix).tasks, matrix.kept, lazy=matrix.lazy)
    matrix.passes += 1
    chosen = scaled.landmarks
    true = similarity.distances(chosen.metric, chosen.trial, chosen.rows)
    attributes = {
        "projection_": fitted,
        "landmark_indices_": chosen.numbers,
        "empty_features_": chosen.metric.left_out,
    }
    return _Scaling(table, scaled.basis, axes, scaled.values(chosen.trial), true, attributes)


def _place_distances(matrix: Matrix, budget: Budget, k: int, done: Mapping[str, Any]) -> _Scaling:
    read: precomputed.LandmarkRows = done[precomputed.READ]
    basis = distances.basis_of(read.between, k)
    axes = read.distances.axes(basis, k, budget)
    step = partial(read.distances.scores, axes, result_dtype(matrix.dtype))
    tasks = for_each(_PLACED, step, list(zip(read.distances.parts(budget))))
    table = embedding.store(tasks, matrix.kept, lazy=matrix.lazy)
    attributes = {
        "projection_": axes,
        "landmark_indices_": read.numbers,
        "empty_features_": np.empty(0, np.int64),
    }
    values = distances.as_kernel(read.from_trial)
    return _Scaling(table, basis, axes, values, read.from_trial, attributes)


class ClassicalMDS(EmbeddingMixin):
    """Classical scaling, or principal coordinates, from each row's distances to landmarks.

    A fit on features takes three passes, or two if every row is a landmark, which is the exact
    method. Of a distance matrix it reads the chunks that hold landmarks' rows, once.

    Parameters
    ----------
    n_components : int, default=2
    metric : str, default="euclidean"
        Any of `NearestNeighbors`, or "precomputed" if X is a square matrix of distances.
    n_landmarks : int, optional
        By default every row up to 2,000, and beyond that 1,000, or as many as the memory holds.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
        "kmeans" needs features.
    random_state : int, RandomState or None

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
        metric: str = "euclidean",
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.random_state = random_state

    def _metric(self, matrix: Matrix) -> Metric:
        return resolve_metric(self.metric, 2, matrix.dtype, matrix.n_features, sparse=matrix.sparse)

    def _check(self, matrix: Matrix) -> None:
        super()._check(matrix)
        if self.metric != "precomputed":
            self._metric(matrix)
            return
        precomputed.check_square(matrix)
        if self.landmarks == "kmeans":
            raise InputError(
                "landmarks='kmeans' needs features, and X holds distances. Use 'uniform' or "
                "'farthest'."
            )

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        k = int(self.n_components)
        if self.metric == "precomputed":
            fits = partial(distances.fits, matrix.n_features, budget)
            choice = self._choice(matrix, _USUAL_LANDMARKS, fits)
            place = listed_stage(
                _PLACED,
                partial(_place_distances, matrix, budget, k),
                task_memory=distances.task_bytes(choice.count, choice.n_rows, budget),
                client_memory=distances.client_bytes(choice.count),
                remedy=FEWER,
            )
            return Plan(
                [precomputed.read_stage(matrix, budget, choice), place],
                recorded(choice),
                "landmark",
            )

        def scale(done: Mapping[str, Any]) -> Scaled:
            return Scaled.of(done[CHOSEN], Similarity(DISTANCE, done[CHOSEN].metric), k)

        choice = self._choice(matrix, _USUAL_LANDMARKS, partial(nystrom.fits, matrix, budget))
        kept = 8 * k * choice.n_rows * matrix.lazy
        room = nystrom.grid_for_placing(matrix, budget, choice.count, k).memory
        stages = [
            *landmark_stages(matrix, budget, self._metric(matrix), choice),
            listed_stage(SCALED, scale),
            *nystrom.axis_stages(matrix, budget, choice, k),
            listed_stage(
                _PLACED, partial(_place_features, matrix), (1, 1), scratch=kept, room=room
            ),
        ]
        return Plan(stages, recorded(choice), "landmark")

    def _conclude(self, results: Mapping[str, Any]) -> dict[str, Any]:
        scaling: _Scaling = results[_PLACED]
        spectrum, eigenvalues = scaling.basis.spectrum, scaling.axes.eigenvalues
        report_null_components(eigenvalues)
        sound = int((spectrum[: eigenvalues.size] > -spectrum[-1]).sum())
        if sound < np.count_nonzero(eigenvalues):
            warn(
                f"The distances are far from Euclidean: only {sound} component(s) have an "
                "eigenvalue larger than the most negative one, and the others may be distortion. "
                "See negative_eigenvalues_; the square roots of the distances often scale better."
            )
        n_rows = scaling.embedding.layouts[embedding.EMBEDDING].shape[0]
        return {
            "embedding_table_": scaling.embedding,
            "eigenvalues_": eigenvalues,
            "negative_eigenvalues_": spectrum[spectrum < 0][::-1] * (n_rows / spectrum.size),
            "stress_": scaling.stress,
            **scaling.attributes,
        }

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
            return precomputed.transform(self.projection_, self.landmark_indices_, matrix)
        return nystrom.transform(self.projection_, matrix)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        given = self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = given
        tags.input_tags.sparse = not given
        return tags
