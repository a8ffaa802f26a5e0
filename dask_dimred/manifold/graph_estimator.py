"""What Isomap and LLE share as estimators: a neighbour search, which may be given fitted."""

from dataclasses import replace
from typing import Any, Self

from sklearn.utils.validation import check_is_fitted

from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.errors import InputError
from dask_dimred.graph.search import Wanted
from dask_dimred.manifold.base import EmbeddingMixin
from dask_dimred.neighbors.base import (
    NeighborsEstimator,
    check_neighbour_count,
    check_target_recall,
)
from dask_dimred.neighbors.choice import ALGORITHMS
from dask_dimred.neighbors.index import Criterion, Index
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.metric import Metric, resolve_metric
from dask_dimred.parameters import check_choice


def _reusable(search: Any, matrix: Matrix, metric: Metric, asked: str) -> Index:
    if not isinstance(search, NeighborsEstimator):
        raise InputError(
            f"neighbors is a {type(search).__module__}.{type(search).__name__}. It must be a "
            "dask_dimred.NearestNeighbors that was fitted on X."
        )
    check_is_fitted(search)
    index, (n, width) = search.index_, (search.n_samples_fit_, search.n_features_in_)
    n += search._empty_samples.size * matrix.gaps
    if matrix.n_rows not in (None, n) or matrix.n_features != width:
        raise InputError(
            f"neighbors was fitted on {n:,} x {width:,} values, which is not the shape of X. Fit "
            "it on X, or leave it out."
        )
    if index.metric.name not in (metric.name, asked):
        raise InputError(
            f"neighbors uses the {index.metric.name} metric, and this method the {metric.name} "
            "one. Give both the same metric."
        )
    if index.table.lazy != matrix.lazy:
        raise InputError(
            "One of X and the training data of neighbors is in memory, and the other is lazy. "
            "Give both the same array."
        )
    return index


class GraphEstimator(EmbeddingMixin):
    """A subclass stores the parameters below."""

    n_neighbors: Any
    neighbors_algorithm: str
    target_recall: float

    def _metric_name(self) -> str:
        return "euclidean"

    def _criterion(self, n: int | None) -> Criterion:
        check_neighbour_count(self.n_neighbors, n, own_left_out=True)
        return Criterion(int(self.n_neighbors))

    def _wanted(self, matrix: Matrix) -> Wanted:
        name, criterion = self._metric_name(), self._criterion(matrix.n_rows)
        metric = resolve_metric(name, 2, matrix.dtype, matrix.n_features, sparse=matrix.sparse)
        wanted = Wanted(
            criterion, metric, self.neighbors_algorithm, float(self.target_recall), None
        )
        if matrix.targets is None:
            return wanted
        index = _reusable(matrix.targets, matrix, metric, name)
        metric = replace(index.metric, left_out=metric.left_out, origin=None)
        return replace(wanted, metric=metric, reused=index)

    def _check(self, matrix: Matrix) -> None:
        super()._check(matrix)
        check_choice("neighbors_algorithm", self.neighbors_algorithm, ALGORITHMS)
        check_target_recall(self.target_recall)
        self._wanted(matrix)

    def _training_data(self, X: Any, y: Any) -> Matrix:
        matrix = as_matrix(X)
        matrix.targets = y
        return matrix

    def _known_gaps(self, matrix: Matrix) -> Array:
        search = matrix.targets
        return super()._known_gaps(matrix) if search is None else search._empty_samples

    def fit(self, X: Any, y: Any = None, *, neighbors: Any = None) -> Self:
        """Fit the model now, on the active Dask scheduler.

        Parameters
        ----------
        X : dask array, zarr.Array, NumPy array, SciPy sparse or data frame
            Of shape (n_samples, n_features), in any chunking.
        y : ignored
        neighbors : NearestNeighbors, optional
            A search fitted on X, with any `n_neighbors`. Its index, algorithm and target recall
            are used, which saves two passes. A sample of the rows is compared with X.

        Returns
        -------
        self
            A fit that fails leaves the estimator as it was.
        """
        del y
        return super().fit(X, neighbors)
