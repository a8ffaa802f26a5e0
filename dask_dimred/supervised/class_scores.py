"""What a fitted LDA says of new rows: each class's score, and the answers that follow from it."""

import inspect
from functools import partial
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin

from dask_dimred.engine.compute.batches import map_results
from dask_dimred.engine.compute.maps import project_rows
from dask_dimred.engine.compute.targets import labels_of
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.errors import warn_of_difference
from dask_dimred.neighbors import scoring
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.discriminant import best_class, decision_values

# Beyond this, float32 scores lose the differences between the nearer classes.
_LARGEST_SINGLE_SCORE = 1e4
_CENTRED = (
    "coef_ and intercept_ apply to X - xbar_ here, and have a row for each class even if there are "
    "two. So X @ coef_.T + intercept_ does not give the classes' scores, as it would in "
    "scikit-learn. For its coefficients, fit with solver='svd', or with solver='lsqr' under "
    "shrinkage. If your code subtracts xbar_, all is well."
)


class _Coefficients:
    """A fitted attribute that tells its reader when it is not what scikit-learn's would be."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type) -> Any:
        if model is None or self._name not in vars(model):
            raise AttributeError(f"{owner.__name__} has no {self._name} until it is fitted.")
        values = vars(model)[self._name]
        # A model from before format 5 has no `solver_`, and no reader who expects scikit-learn's.
        centred = "solver_" in vars(model) and model.solver_ is None
        # A notebook's display lists all attributes, and feature selection uses only their sizes.
        frame: Any = inspect.currentframe()
        idle = frame.f_back.f_globals.get("__name__", "").split(".")[0] in ("inspect", "sklearn")
        if centred and not idle and (self._name == "intercept_" or len(values) == 2):
            warn_of_difference(_CENTRED)
        return values

    def __set__(self, model: Any, values: Array) -> None:
        vars(model)[self._name] = values

    def __delete__(self, model: Any) -> None:
        del vars(model)[self._name]


class ClassScores(ClassifierMixin, Estimator):
    """The classifier's methods, for the attributes that `lda_solution.py` gives."""

    coef_ = _Coefficients()
    intercept_ = _Coefficients()

    @property
    def _baseline(self) -> Any:
        return getattr(self, "baseline_", 0.0)  # format 2 lacks it

    def _centred(self) -> tuple[Array, Array]:
        """Give each class's coefficients of `X - xbar_` and its intercept, without the baseline."""
        coef, intercept = vars(self)["coef_"], vars(self)["intercept_"]
        if getattr(self, "solver_", None) is None:
            return coef, intercept
        intercept = intercept + (coef - self.baseline_ / 2) @ self.xbar_
        if self.classes_.size == 2:
            return np.vstack([-coef, coef]) / 2, np.append(-intercept, intercept) / 2
        return coef - self.baseline_, intercept

    def _scores(self, X: Any, baseline: Any = 0.0) -> Any:
        """Give the log of each class's probability, up to a constant for each row."""
        matrix, (coef, intercept) = self._new_rows(X), self._centred()
        sizes = np.abs(intercept[self.priors_ > 0])
        if matrix.dtype == np.float32 and sizes.max() > _LARGEST_SINGLE_SCORE:
            matrix = matrix.widened()
        offset = intercept + np.sum(self.xbar_ * baseline) / 2
        operands = {"weights": (coef + baseline).T, "centre": self.xbar_, "offset": offset}
        return project_rows(matrix, "lda-scores", self.empty_features_, **operands)

    def decision_function(self, X: Any) -> Any:
        """Give scikit-learn's decision values, in one pass.

        They are the logs of the classes' probabilities, up to one number for each row.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_classes), or (n_rows,) for two classes
            For two, the second's value less the first's, which is the log of the odds of
            `classes_[1]`. Lazy if X is, and NaN for a missing sample.
        """
        scores = self._scores(X, self._baseline)
        return map_results(partial(decision_values, self.priors_ > 0), scores)

    def predict(self, X: Any) -> Any:
        """Give each row's most probable class, in one pass. The result is lazy if X is.

        A missing sample gets a missing label, as from `KNeighborsClassifier.predict`.
        """
        codes = map_results(best_class, self._scores(X))
        return map_results(partial(labels_of, [self.classes_]), codes)

    def predict_proba(self, X: Any) -> Any:
        """Give each class's probability, with a column for each of `classes_`. Lazy if X is."""
        return map_results(partial(softmax, axis=1), self._scores(X))

    def predict_log_proba(self, X: Any) -> Any:
        """Give the logarithm of `predict_proba`, which keeps the least probabilities apart."""
        return map_results(partial(log_softmax, axis=1), self._scores(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the share of rows whose label is predicted, in one pass.

        Missing samples are left out. Every other row needs a label.
        """
        codes = map_results(best_class, self._scores(scoring.with_lengths(X)))
        return scoring.accuracy([self.classes_], codes, y, sample_weight)
