"""The base of every estimator: check, plan, run the stages, keep the results."""

import copy
import inspect
import warnings
from abc import ABC, abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.shared_tables import empty_on_workers
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.maps import grid_for_projection
from dask_dimred.engine.compute.screening import MissingValueError
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.places import Places
from dask_dimred.engine.data.subsets import select_rows
from dask_dimred.engine.fit import checkpoints
from dask_dimred.engine.fit.census import take_census
from dask_dimred.engine.fit.new_rows import Training, like_training
from dask_dimred.engine.fit.pickling import with_contents
from dask_dimred.engine.fit.preprocessing import record_of
from dask_dimred.engine.fit.provenance import as_html, handled_by, quality_of, steps_of
from dask_dimred.engine.fit.resuming import resumed
from dask_dimred.engine.fit.running import run_stages
from dask_dimred.errors import InputError, LeftOutWarning, QualityWarning, warn
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent


class NotConvergedWarning(QualityWarning, ConvergenceWarning):
    """An iteration stopped short of its tolerance."""


def is_fitted_name(name: str) -> bool:
    """Tell whether an attribute is a result of `fit`, by scikit-learn's convention."""
    return name.endswith("_") and not name.startswith("_")


def warn_of_gaps(matrix: Matrix, features: Array, samples: Array, first: int = 0) -> None:
    """Name the columns and rows that were left out. The model has `first` rows from before."""
    if features.size:
        warn(
            f"{features.size:,} column(s) are NaN in every row, and were left out: "
            f"{Places.of(matrix).columns(features)}. See empty_features_. If that is a mask such "
            "as land, all is well.",
            LeftOutWarning,
        )
    if samples.size:
        warn(
            f"{samples.size:,} row(s) are NaN in every column, and were left out: "
            f"{Places.of(matrix).samples(samples, first)}. Their results are NaN. See "
            "empty_samples_. If such gaps are expected, all is well.",
            LeftOutWarning,
        )


def description_of(matrix: Matrix) -> dict[str, Any]:
    """Give the attributes by which a model knows new rows for what they are."""
    found = {"n_features_in_": matrix.n_features, "preprocessing_": record_of(matrix)}
    names = matrix.source.names
    return found if names is None else found | {"feature_names_in_": names}


class Estimator(BaseEstimator, ABC):
    """A method supplies `_check`, `_plan` and `_conclude`, and gets `fit`."""

    # Whether data in memory are shared among threads. Otherwise BLAS alone uses the cores.
    _threaded = False

    def _training_data(self, X: Any, y: Any) -> Matrix:
        """Wrap the arguments of `fit`. A supervised method adds the targets."""
        return as_matrix(X)

    @abstractmethod
    def _check(self, matrix: Matrix) -> None:
        """Refuse wrong parameters, and a shape that they do not suit, without reading data."""

    @abstractmethod
    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        """Make the choices, and declare the stages."""

    def _foresee(self, matrix: Matrix, budget: Budget) -> Plan:
        """Give the plan without a pass, for a method whose `_plan` takes one."""
        return self._plan(matrix, budget)

    @abstractmethod
    def _conclude(self, *outputs: Any, **_: Any) -> dict[str, Any]:
        """Turn the plan's outputs into fitted attributes, `empty_features_` among them."""

    def _grid_for_transform(self, matrix: Matrix, budget: Budget, plan: Plan, width: int) -> Grid:
        """Say for `plan` how `transform` will cut the rows, to give `width` columns."""
        return grid_for_projection(matrix, budget, width)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model now, on the active Dask scheduler.

        Parameters
        ----------
        X : dask array, zarr.Array, NumPy array, SciPy sparse, data frame or DataArray
            Of shape (n_samples, n_features), in any chunking.
        y : array of shape (n_samples,) or (n_samples, n_targets), optional
            The labels or values for a supervised method, chunked in any way. Others ignore it.

        Returns
        -------
        self
            A fit that fails leaves the estimator as it was.
        """
        return self._fit(self._training_data(X, y))

    def _fit(self, matrix: Matrix, **given: Any) -> Self:
        """Fit. Any further arguments of a method's `fit` go to its `_known_gaps` and `_plan`."""
        self._check(matrix)
        description = description_of(matrix)

        def fit(model: Self) -> dict[str, Any]:
            work = partial(model._fit_present_rows, matrix, given)
            return checkpoints.checkpointed(type(self).__name__, work)

        resumes = not checkpoints.active.get() and settings.resume()
        fitted = resumed(self, matrix, given, fit) if resumes else fit(self)
        warn_of_gaps(matrix, fitted["empty_features_"], fitted["empty_samples_"])
        return self._keep(fitted | description)

    def _keep(self, fitted: dict[str, Any]) -> Self:
        """Replace all fitted attributes."""
        for name in list(filter(is_fitted_name, vars(self))):
            delattr(self, name)
        for name, value in fitted.items():
            setattr(self, name, value)
        return self

    def _run(self, matrix: Matrix, given: dict[str, Any]) -> dict[str, Any]:
        with matrix:
            if matrix.lazy:
                check_cluster(matrix.source.inputs)
            budget = checkpoints.same_budget(
                current_budget(lazy=matrix.lazy, threaded=self._threaded)
            )
            plan = self._plan(matrix, budget, **given)
            names = [stage.name for stage in plan.stages]
            checkpoints.check_same_plan([budget.task, budget.client, dict(plan.choices), names])
            fitted = {**plan.choices, **self._conclude(*self._run_plan(plan, budget, matrix))}
            if "scratch" in vars(matrix):
                empty_on_workers(matrix.scratch)
        return fitted | {"n_passes_": matrix.passes}

    def _run_plan(self, plan: Plan, budget: Budget, matrix: Matrix) -> list[Any]:
        """Give the results of the plan's outputs."""
        run_stages(plan.outputs, budget, matrix)
        return [stage.result for stage in plan.outputs]

    def _known_gaps(self, matrix: Matrix) -> Array:
        """List the missing samples, as far as that needs no pass."""
        return np.empty(0, np.int64)

    def _fit_present_rows(self, matrix: Matrix, given: dict[str, Any]) -> dict[str, Any]:
        """Fit. Most data have no missing samples, so they are looked for only after a NaN."""
        empty = self._known_gaps(matrix, **given)
        if not empty.size:
            try:
                return self._run(matrix, given) | {"empty_samples_": empty}
            except MissingValueError:
                if not matrix.gaps or matrix.n_rows is None:
                    raise
            matrix = matrix.with_data(matrix.data)  # the first one's scratch files are gone
            census = take_census(matrix)
            census.check_steady(Places.of(matrix))
            empty = np.flatnonzero(~census.present)
        present = BitMask.without(empty, matrix.data.shape[0])
        fewer = matrix.without_gaps().with_data(select_rows(matrix.data, present))
        fewer.present = present
        if isinstance(matrix.targets, np.ndarray | da.Array):
            fewer.targets = select_rows(counted(matrix.targets), present)
        self._check(fewer)
        fitted = self._run(fewer, given)
        for name, numbers in fitted.items():
            if name.endswith("_indices_") and numbers is not None:
                fitted[name] = present.places(numbers)
        return fitted | {"empty_samples_": empty}

    @property
    def _empty_samples(self) -> Array:
        # A model of format 1 lacks the attribute.
        return getattr(self, "empty_samples_", np.empty(0, np.int64))

    def _present_samples(self, count: int) -> BitMask | None:
        """Say which training rows are the `count` that were fitted, unless all are."""
        empty = self._empty_samples
        return BitMask.without(empty, count + empty.size) if empty.size else None

    def _new_rows(self, X: Any, *, prepare: bool = True) -> Matrix:
        """Wrap the input of a fitted model, and bring it to the training features."""
        check_is_fitted(self)
        matrix = handled_by(self, like_training(X, Training.of(self), run=prepare))
        extent = self._extent() if prepare else None  # it may be read from the model's tables
        if extent and (recipe := getattr(self, "preprocessing_", None)):
            extent = replace(extent, logged=recipe.features.logged)
        return replace(matrix, source=replace(matrix.source, extent=extent))

    def _extent(self) -> Extent | None:
        """Say where the training rows lie, so that new ones which lie far away get a warning."""
        return None

    def _check_width(self, matrix: Matrix, expected: int) -> None:
        if matrix.n_features != expected:
            raise InputError(
                f"X has {matrix.n_features} features, but {type(self).__name__} is expecting "
                f"{expected} features as input. Check that the data and the model belong together."
            )

    def __getstate__(self) -> dict[str, Any]:
        """Put the tables' contents into a pickle, since their files end with this process."""
        return with_contents(super().__getstate__(), type(self).__name__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Give their defaults to the parameters that are newer than the pickle."""
        known = inspect.signature(type(self).__init__).parameters.values()
        usual = {each.name: each.default for each in known if each.default is not each.empty}
        super().__setstate__(usual | state)

    def __copy__(self) -> Self:
        """Share the files, which `copy` would otherwise duplicate through `__getstate__`."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        twin.__dict__.update(copy.deepcopy(vars(self), memo))
        return twin

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Show a notebook the quality figures under scikit-learn's diagram."""
        shown = super()._repr_mimebundle_(**options)
        if "text/html" in shown and (figures := quality_of(self)):
            shown["text/html"] += as_html(figures)
        return shown

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def check_before_fit(estimator: Estimator, X: Any, y: Any = None) -> None:
    """Raise now what `fit` would raise before it reads anything."""
    estimator._check(estimator._training_data(X, y))


def check_before_transform(model: Any, X: Any) -> Matrix:
    """Raise now if a fitted estimator, or the first of a pipeline, does not suit the features."""
    with warnings.catch_warnings(action="ignore", category=QualityWarning):  # `transform` warns
        return steps_of(model)[0]._new_rows(X, prepare=False)
