"""Taking the labels of a fit: checked with its arguments, and stored as its first stage."""

from dataclasses import replace
from typing import Any

from sklearn.utils.validation import column_or_1d

from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Cost, Stage, task_counts
from dask_dimred.engine.compute.targets import check_length, counted, target_counts, target_segments
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.storage.scratch import places_of
from dask_dimred.supervised.labels import Labels, as_labels


def given_labels(y: Any, user: str) -> Any:
    y = as_labels(y, user)
    if y.ndim == 2:
        column_or_1d([[0]], warn=True)  # scikit-learn's warning, without reading y
    return y


def with_labels(X: Any, y: Any, user: str) -> Matrix:
    y = given_labels(y, user)
    return replace(as_matrix(X), targets=y)


def store_labels(matrix: Matrix, *, batch: bool = False) -> Stage[Labels]:
    y = counted(matrix.targets)
    check_length(y, count_rows(matrix))
    counts = target_counts(y, classes=True) + task_counts(target_segments(y), reads=1)
    cost = Cost(scratch=4 * len(y) * matrix.lazy).counting(counts)
    return Stage("store-labels", _store, matrix, y, batch, cost=cost)


def _store(matrix: Matrix, y: Any, batch: bool) -> Labels:
    if matrix.lazy:
        check_cluster(places_of(matrix.working))
    return Labels.store(y, matrix.working, batch=batch)
