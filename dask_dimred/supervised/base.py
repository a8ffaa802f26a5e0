"""What the estimators that learn from labels share."""

from dataclasses import replace
from typing import Any

from sklearn.utils.validation import column_or_1d

from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Stage, listed_stage
from dask_dimred.engine.compute.targets import check_length, counted
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.storage.scratch import places_of
from dask_dimred.supervised.labels import Labels, as_labels

LABELLED = "store-labels"


class LabelledEstimator(Estimator):
    _threaded = True

    def _training_data(self, X: Any, y: Any) -> Matrix:
        y = as_labels(y, type(self).__name__)
        if y.ndim == 2:
            column_or_1d([[0]], warn=True)  # scikit-learn's warning, without reading y
        return replace(as_matrix(X), targets=y)

    def _check(self, matrix: Matrix) -> None:
        check_length(matrix.targets, matrix.n_rows)

    def _label_stage(self, matrix: Matrix) -> Stage[Any]:
        y = counted(matrix.targets)
        check_length(y, count_rows(matrix))

        def store(_: object) -> Labels:
            if matrix.lazy:
                check_cluster(places_of(matrix.working))
            return Labels.store(y, matrix.working)

        return listed_stage(LABELLED, store, scratch=4 * len(y) * matrix.lazy)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags
