"""`partial_fit` for the methods that need only sums of their rows: sum, merge, and solve again."""

import functools
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.preprocessing.recipe import MEDIAN, Preprocessing
from dask_dimred.engine.fit.estimator import Estimator, description_of, is_fitted_name, warn_of_gaps
from dask_dimred.engine.fit.new_rows import Training, like_training
from dask_dimred.engine.fit.sums import OVERFLOW, WIDEST_KEPT, Sums
from dask_dimred.errors import InputError

FIT_ON_ALL = "call fit on all the rows, which open_matrix joins from a list of stores"
# The steps that learn from all the rows, each with a way to do without that.
_LEARNT = {
    "normalize_total='median'": "Give normalize_total a number",
    "highly_variable": "Name the genes by var_mask",
    "climatology": "Subtract a fixed climatology beforehand",
    "missing='fill'": "Fill the gaps beforehand",
    "variable_scale": "Scale the variables by fixed numbers beforehand",
}


class NotIncrementalError(InputError, AttributeError):
    """These parameters allow no `partial_fit`. As scikit-learn asks, `hasattr` denies it too."""


class TooFewRowsError(InputError):
    """There can be no model until more rows come."""


class WaitingError(InputError, NotFittedError):
    """`partial_fit` has had too few rows so far."""


class WherePossible:
    """Offer a method unless the estimator has an `_obstacle`, which `available_if` would hide."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        functools.update_wrapper(self, method)  # type: ignore[arg-type]

    def __get__(self, model: "Incremental | None", owner: type) -> Any:
        if model is not None and (obstacle := model._obstacle()):
            raise NotIncrementalError(f"partial_fit cannot work with {obstacle}, or {FIT_ON_ALL}.")
        return self._method.__get__(model, owner)


def _learnt_step(recipe: Preprocessing | None) -> str | None:
    if recipe is None:
        return None
    used = {*recipe.steps, f"missing={recipe.missing!r}"}
    used |= {"normalize_total='median'"} if recipe.normalize_total == MEDIAN else set()
    return next((step for step in _LEARNT if step in used), None)


class Incremental(Estimator):
    """A method supplies `_summing` and `_solve`, and its `_conclude` gives `sums_` or None."""

    sums_: Sums | None

    def _obstacle(self) -> str | None:
        """Name a parameter under which sums do not suffice, and say how to do without it."""
        return None

    def _check_batch(self, matrix: Matrix) -> None:
        """Do as `_check`, but allow any number of rows."""
        self._check(matrix)

    @abstractmethod
    def _summing(self, matrix: Matrix, budget: Budget) -> Stage[Sums]:
        """Declare the pass over new rows, with the memory that merging and solving will take."""

    @abstractmethod
    def _solve(self, sums: Sums, matrix: Matrix, budget: Budget) -> dict[str, Any]:
        """Give the attributes that `_conclude` would on all the rows, or raise TooFewRowsError."""

    def _run(self, matrix: Matrix, given: dict[str, Any]) -> dict[str, Any]:
        fitted = super()._run(matrix, given)
        useless = self._obstacle() or _learnt_step(matrix.source.recipe)
        return fitted | {"sums_": None} if useless else fitted

    def _check_continues(self, recipe: Preprocessing | None, *, first: bool) -> None:
        if step := _learnt_step(recipe):
            raise InputError(
                f"{step} learns from all the rows, so new ones would change how the earlier ones "
                f"are prepared, and partial_fit cannot follow that. {_LEARNT[step]}, or "
                f"{FIT_ON_ALL}."
            )
        if first or getattr(self, "sums_", None):
            return
        why = "its parameters at that time allowed none"
        if "sums_" not in vars(self):
            why = "it was saved in a format before 4"
        elif (solver := getattr(self, "svd_solver_", None)) in ("gram", "randomized"):
            why = f"the {solver} solver makes none"
        elif self.n_features_in_ > WIDEST_KEPT:
            why = f"fit keeps them only up to {WIDEST_KEPT:,} features"
        raise InputError(
            f"This {type(self).__name__} has no sums of its training rows to add to, since {why}. "
            f"Start a new one with partial_fit, which always keeps them, or {FIT_ON_ALL}."
        )

    def _partial_fit(
        self, X: Any, targets: Any = None, amend: Callable[[Sums], Sums] = lambda sums: sums
    ) -> Self:
        """Take more rows. `amend` sees their sums before those are merged."""
        if first := not any(map(is_fitted_name, vars(self))):
            matrix = as_matrix(X)
            self._check_continues(matrix.source.recipe, first=True)
        else:
            self._check_continues(getattr(self, "preprocessing_", None), first=False)
            matrix = like_training(X, Training.of(self), run=True)
        matrix = replace(matrix, targets=targets)
        self._check_batch(matrix)
        fitted = _Batch(self, amend)._fit_present_rows(matrix, {})
        if first:
            warn_of_gaps(matrix, fitted["empty_features_"], fitted["empty_samples_"])
            return self._keep(fitted | description_of(matrix))
        assert self.sums_ is not None
        earlier = self.sums_.n_rows + self.empty_samples_.size
        warn_of_gaps(matrix, np.empty(0, int), fitted["empty_samples_"], earlier)
        empty = fitted["empty_samples_"] + earlier
        same = {"n_features_in_", "feature_names_in_", "preprocessing_"} & vars(self).keys()
        fitted |= {name: getattr(self, name) for name in same}
        return self._keep(fitted | {"empty_samples_": np.append(self.empty_samples_, empty)})

    def __sklearn_is_fitted__(self) -> bool:
        if reason := getattr(self, "waiting_for_", None):
            raise WaitingError(
                f"This {type(self).__name__} is not fitted yet: {reason}. Give partial_fit more."
            )
        return any(map(is_fitted_name, vars(self)))


class _Batch(Estimator):
    """One call of `partial_fit` as a fit, which leaves out missing samples as any does."""

    def __init__(self, model: Incremental, amend: Callable[[Sums], Sums]) -> None:
        self.model, self.amend, self._threaded = model, amend, model._threaded

    def _check(self, matrix: Matrix) -> None:
        self.model._check_batch(matrix)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        return Plan(
            [Stage("solve", self._solve, self.model._summing(matrix, budget), matrix, budget)]
        )

    def _solve(self, new: Sums, matrix: Matrix, budget: Budget) -> dict[str, Any]:
        earlier, new = getattr(self.model, "sums_", None), self.amend(new)
        sums = earlier.merge(new) if earlier else new
        if sums.overflows:  # a model that is waiting would keep that, and never recover
            raise InputError(OVERFLOW)
        try:
            fitted = self.model._solve(sums, matrix, budget)
        except TooFewRowsError as reason:
            fitted = {"waiting_for_": str(reason), "empty_features_": sums.left_out}
        return fitted | {"sums_": sums}

    def _conclude(self, fitted: dict[str, Any]) -> dict[str, Any]:
        return fitted
