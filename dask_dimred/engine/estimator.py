"""The base of every estimator: check, plan, run the stages, keep the results."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from dask_dimred.engine.budget import Budget, current_budget
from dask_dimred.engine.matrix import Matrix, as_matrix
from dask_dimred.engine.stages import Plan, run_stages
from dask_dimred.engine.workers import check_cluster
from dask_dimred.errors import InputError, QualityWarning, warn
from dask_dimred.numerics.blocks import Array


class NotConvergedWarning(QualityWarning, ConvergenceWarning):
    """An iteration stopped short of its tolerance."""


def is_fitted_name(name: str) -> bool:
    """Tell whether an attribute is a result of `fit`, by scikit-learn's convention."""
    return name.endswith("_") and not name.startswith("_")


def _check_names(names: Array | None, known: Array | None) -> None:
    if names is not None and known is not None and (names != known).any():
        first = int(np.argmax(names != known))
        raise InputError(
            f"The feature names should match those that were passed during fit: column {first} "
            f"is {names[first]!r}, and was {known[first]!r}. Select the columns in the order "
            "of the training data."
        )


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

    @abstractmethod
    def _conclude(self, results: Mapping[str, Any]) -> dict[str, Any]:
        """Turn the stages' results into fitted attributes, `empty_features_` among them."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the model now, on the active Dask scheduler.

        Parameters
        ----------
        X : dask array, zarr.Array, NumPy array, SciPy sparse or data frame
            Of shape (n_samples, n_features), in any chunking.
        y : array of shape (n_samples,) or (n_samples, n_targets), optional
            The labels or values for a supervised method, chunked in any way. Others ignore it.

        Returns
        -------
        self
            A fit that fails leaves the estimator as it was.
        """
        with self._training_data(X, y) as matrix:
            self._check(matrix)
            if matrix.lazy:
                check_cluster(matrix.source.inputs)
            budget = current_budget(lazy=matrix.lazy, threaded=self._threaded)
            plan = self._plan(matrix, budget)
            fitted = {**plan.choices, **self._conclude(run_stages(plan.stages, budget))}
        fitted |= {"n_features_in_": matrix.n_features, "n_passes_": matrix.passes}
        if matrix.source.features.names is not None:
            fitted["feature_names_in_"] = matrix.source.features.names
        if (empty := fitted["empty_features_"]).size:
            warn(
                f"{empty.size:,} column(s) are NaN in every row, and were left out: "
                f"{np.array2string(empty, threshold=10, separator=', ')}. See empty_features_."
            )
        for name in list(filter(is_fitted_name, vars(self))):
            delattr(self, name)
        for name, value in fitted.items():
            setattr(self, name, value)
        return self

    def _new_rows(self, X: Any) -> Matrix:
        """Wrap the input of a fitted model, which must have the training features."""
        check_is_fitted(self)
        matrix = as_matrix(X)
        self._check_width(matrix, self.n_features_in_)
        _check_names(matrix.source.features.names, getattr(self, "feature_names_in_", None))
        return matrix

    def _check_width(self, matrix: Matrix, expected: int) -> None:
        if matrix.n_features != expected:
            raise InputError(
                f"X has {matrix.n_features} features, but {type(self).__name__} is expecting "
                f"{expected} features as input. Check that the data and the model belong together."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        if tags.transformer_tags:
            tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def check_before_fit(estimator: Estimator, X: Any, y: Any = None) -> None:
    """Raise now what `fit` would raise before it reads anything."""
    estimator._check(estimator._training_data(X, y))


def check_same_features(X: Any, new_rows: Any, label: str) -> None:
    """Raise now what a model of X would raise on `new_rows`, after its fit."""
    known, matrix = as_matrix(X), as_matrix(new_rows)
    if matrix.n_features != known.n_features:
        raise InputError(
            f"{label} has {matrix.n_features} features, and the training data have "
            f"{known.n_features}. Check that they belong together."
        )
    _check_names(matrix.source.features.names, known.source.features.names)


def check_before_transform(model: Any, X: Any) -> None:
    """Raise now if a fitted estimator, or the first of a pipeline, does not suit the features."""
    while hasattr(model, "steps"):
        model = model[0]
    model._new_rows(X)
