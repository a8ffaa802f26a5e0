"""What the classifier and the regressor share: storing the targets, and looking them up."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.base import is_classifier

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Plan, listed_stage
from dask_dimred.engine.compute.targets import (
    NOT_COUNTED,
    TARGETS,
    MissingTargetError,
    as_targets,
    check_length,
    counted,
    store_targets,
)
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.errors import InputError
from dask_dimred.neighbors import answers
from dask_dimred.neighbors.base import NeighborsEstimator
from dask_dimred.neighbors.queries import Finish
from dask_dimred.numerics.blocks import Block
from dask_dimred.parameters import check_choice
from dask_dimred.storage.scratch import places_of
from dask_dimred.storage.tables import Table

STORED = "store-targets"
# A neighbour's target, weight and place in the order of lookup.
_BYTES_PER_VOTE = 48


class Predictor(NeighborsEstimator):
    targets_: Table

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: answers.Weights = "uniform",
        algorithm: str = "auto",
        metric: str = "minkowski",
        p: float = 2,
        target_recall: float = 0.99,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.metric = metric
        self.p = p
        self.target_recall = target_recall
        self.random_state = random_state

    def _training_data(self, X: Any, y: Any) -> Matrix:
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None. Read "
                "it from a store with open_labels."
            )
        return replace(as_matrix(X), targets=as_targets(y))

    def _check_weights(self) -> None:
        if self.weights is not None and not callable(self.weights):
            check_choice("weights", self.weights, ("uniform", "distance"))

    def _check(self, matrix: Matrix) -> None:
        check_length(matrix.targets, matrix.n_rows)
        self._check_weights()
        super()._check(matrix)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        y, classes = counted(matrix.targets), is_classifier(self)
        check_length(y, count_rows(matrix))

        def store(_: object) -> Any:
            if matrix.lazy:
                check_cluster(places_of(matrix.kept))
            return store_targets(y, matrix.kept, classes=classes)

        plan, several = super()._plan(matrix, budget), y.ndim == 2 and y.shape[1] > classes
        first = listed_stage(STORED, store, scratch=8 * y.size * matrix.lazy)
        return Plan([first, *plan.stages], {**plan.choices, "outputs_2d_": several}, plan.solver)

    def _fit_present_rows(self, matrix: Matrix) -> dict[str, Any]:
        try:
            return super()._fit_present_rows(matrix)
        except MissingTargetError as error:
            if not matrix.gaps:
                raise
            raise MissingTargetError(f"{error} {NOT_COUNTED}") from None

    def _conclude(self, results: Mapping[str, Any]) -> dict[str, Any]:
        return {**super()._conclude(results), "targets_": results[STORED].table}

    def _predict(
        self,
        X: Any,
        form: Callable[..., Any],
        detail: Any,
        empties: Sequence[Block],
        later_bytes: int = 0,
    ) -> list[Any]:
        """Give the arrays whose blocks are `form(targets, detail, weights, distances, ids)`.

        The caller makes `later_bytes` more of each row.
        """
        self._check_weights()
        matrix = self._queries(X)
        criterion = self._criterion(matrix)
        targets = for_workers(self.targets_) if matrix and matrix.lazy else self.targets_
        row_bytes = _BYTES_PER_VOTE * criterion.k * targets.layouts[TARGETS].tail[0]
        row_bytes += sum(2 * each.itemsize * math.prod(each.shape[1:]) for each in empties)
        finish = Finish(partial(form, targets, detail, self.weights), row_bytes + later_bytes)
        return self._restored(matrix, self._ask(matrix, criterion, finish, empties))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
