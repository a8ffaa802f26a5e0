"""What the classifier and the regressor share: storing the targets, and looking them up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Cost, Plan, Stage
from dask_dimred.engine.compute.targets import (
    TARGETS,
    Targets,
    all_classes,
    check_length,
    counted,
    required_targets,
    store_targets,
    target_counts,
)
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.errors import InputError
from dask_dimred.neighbors import answers
from dask_dimred.neighbors.base import NeighborsEstimator
from dask_dimred.neighbors.queries import Finish
from dask_dimred.neighbors.stacks import Stack, parts_kept
from dask_dimred.neighbors.tuning import Tuned
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.search.metric import check_is_distance
from dask_dimred.parameters import check_choice
from dask_dimred.storage.scratch import places_of
from dask_dimred.storage.tables import Table

# A neighbour's target, weight and place in the order of lookup.
_BYTES_PER_VOTE = 48


def _store(matrix: Matrix, y: Any, classes: bool) -> Targets:
    if matrix.lazy:
        check_cluster(places_of(matrix.kept))
    return store_targets(y, matrix.kept, classes=classes)


def _stack(parts: Sequence[Targets], classes: Sequence[Array] | None) -> Stack:
    """Give a lookup of values, or of positions in `classes`, of which each part may know fewer."""
    tables = [part.table for part in parts]
    sizes = list(map(len, classes or ()))
    if classes is None or all(list(map(len, part.classes or ())) == sizes for part in parts):
        return Stack(TARGETS, tables)
    recodings = [
        [
            np.searchsorted(known, own)
            for known, own in zip(classes, part.classes or (), strict=True)
        ]
        for part in parts
    ]
    return Stack(TARGETS, tables, recodings)


def _last_targets(earlier: Sequence[Targets], matrix: Matrix, y: Any) -> Targets:
    """Store new targets, together with the earlier ones that are merged with them."""
    if matrix.lazy:
        check_cluster(places_of(matrix.working))
    parts = [*earlier, store_targets(y, matrix.working, classes=earlier[0].classes is not None)]
    classes = classes_of(parts)
    stack = _stack(parts, classes)
    return Targets(stack.merged(parts_kept(stack.sizes[:-1], len(y))), classes)


def classes_of(parts: Sequence[Targets], *others: Sequence[Array]) -> list[Array] | None:
    known = [part.classes for part in parts if part.classes is not None]
    return list(map(all_classes, zip(*known, *others, strict=True))) or None


class Predictor(NeighborsEstimator):
    """Its targets are in `targets_`, and those that were added in `added_targets_`."""

    targets_: Table
    outputs_2d_: bool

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
        metric_params: dict[str, float] | None = None,
        leaf_size: int = 30,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.weights = weights
        self.algorithm = algorithm
        self.metric = metric
        self.p = p
        self.target_recall = target_recall
        self.random_state = random_state
        self.metric_params = metric_params
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    def _training_data(self, X: Any, y: Any) -> Matrix:
        y = required_targets(y, type(self).__name__)
        return replace(as_matrix(X), targets=y)

    def _check_weights(self, metric: str) -> None:
        if self.weights is not None and not callable(self.weights):
            check_choice("weights", self.weights, ("uniform", "distance"))
        if self.weights == "distance":
            check_is_distance(metric, "weights='distance'")

    def _check(self, matrix: Matrix) -> None:
        check_length(matrix.targets, matrix.n_rows)
        self._check_weights(self.metric)
        super()._check(matrix)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        y, classes = counted(matrix.targets), is_classifier(self)
        check_length(y, count_rows(matrix))
        cost = Cost(scratch=8 * y.size * matrix.lazy).counting(target_counts(y, classes=classes))
        targets = Stage("store-targets", _store, matrix, y, classes, cost=cost)
        search = super()._plan(matrix, budget)
        choices = {**search.choices, "outputs_2d_": y.ndim == 2 and y.shape[1] > classes}
        return Plan([targets, *search.outputs], choices, search.solver)

    def _conclude(self, targets: Targets, tuned: Tuned) -> dict[str, Any]:
        return self._search_attributes(tuned) | {"targets_": targets.table}

    def _classes(self) -> list[Array] | None:
        return None

    def _stored_targets(self) -> list[Targets]:
        tables = [self.targets_, *getattr(self, "added_targets_", ())]
        classes = getattr(self, "stored_classes_", [self._classes()])
        return list(map(Targets, tables, classes))

    def _target_attributes(
        self, parts: Sequence[Targets], *classes: Sequence[Array]
    ) -> dict[str, Any]:
        first, *added = (part.table for part in parts)
        stored = [part.classes for part in parts]
        return {"targets_": first, "added_targets_": added, "stored_classes_": stored}

    def _rows_to_add(self, X: Any, y: Any) -> Matrix:
        y, matrix = required_targets(y, type(self).__name__), self._new_rows(X)
        check_length(y, matrix.n_rows)
        (width,), given = self.targets_.layouts[TARGETS].tail, math.prod(y.shape[1:])
        if given != width:
            raise InputError(f"y has {given} column(s), and had {width} in the fit. Give the same.")
        return replace(matrix, targets=y)

    def _plan_addition(self, matrix: Matrix, budget: Budget) -> Plan:
        y = counted(matrix.targets)
        check_length(y, count_rows(matrix))
        store = partial(_last_targets, self._stored_targets(), matrix, y)
        targets = Stage("store-targets", store, cost=Cost(scratch=16 * y.size * matrix.lazy))
        search = super()._plan_addition(matrix, budget)
        return replace(search, outputs=[targets, *search.outputs])

    def _grown(self, n_new: int, *outputs: Any) -> dict[str, Any]:
        earlier = self._stored_targets()
        kept = earlier[: parts_kept(_stack(earlier, None).sizes, n_new)]
        targets = self._target_attributes([*kept, outputs[0]], *filter(None, [self._classes()]))
        return super()._grown(n_new, *outputs) | targets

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
        matrix = self._queries(X)
        self._check_weights(self.index_.metric.name)
        criterion = self._criterion(matrix)
        targets = _stack(self._stored_targets(), self._classes())
        targets = targets.for_workers() if (matrix or self.index_).lazy else targets
        row_bytes = _BYTES_PER_VOTE * criterion.k * targets.layout.tail[0]
        row_bytes += sum(2 * each.itemsize * math.prod(each.shape[1:]) for each in empties)
        finish = Finish(partial(form, targets, detail, self.weights), row_bytes + later_bytes)
        return self._ask(matrix, criterion, finish, empties)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
