"""Regression by the mean of the nearest training rows."""

from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred.engine.compute.targets import TARGETS
from dask_dimred.neighbors import answers, scoring
from dask_dimred.neighbors.predictor import Predictor


class KNeighborsRegressor(RegressorMixin, Predictor):
    """Predict the mean target of the nearest training rows, in data larger than memory.

    `fit` takes two passes over X and one over y, and keeps both in scratch storage if X is lazy.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        As for `KNeighborsClassifier`.
    algorithm, metric, p, target_recall, random_state, metric_params, leaf_size, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    outputs_2d_ : bool
        Whether y had columns.
    targets_ : object
        Opaque, like `index_`.
    recall_, and the other attributes of `NearestNeighbors`

    Examples
    --------
    >>> KNeighborsRegressor(2).fit([[0], [1], [9]], [10, 20, 90]).predict([[0.2]])
    array([15.])
    """

    def predict(self, X: Any) -> Any:
        """Give the weighted mean of the neighbours' targets, in float64.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), or None
            None stands for the training rows, each predicted without itself.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_targets)
            Lazy if the queries are, and NaN for a missing sample.
        """
        check_is_fitted(self)
        tail = self.targets_.layouts[TARGETS].tail if self.outputs_2d_ else ()
        return self._predict(X, answers.as_means, not tail, [np.empty((0, *tail))])[0]

    def _means_and_spreads(self, X: Any) -> Any:
        """Give `predict` in columns, and beside them the deviation of the neighbours' targets."""
        (count,) = self.targets_.layouts[TARGETS].tail
        return self._predict(X, answers.as_means_and_spreads, None, [np.empty((0, 2 * count))])[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute R², averaged over the targets, in one pass.

        Missing samples are left out, and need no target.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), or None
            None gives the leave-one-out score of the training rows.
        y : array of shape (n_queries,) or (n_queries, n_targets)
        sample_weight : array of shape (n_queries,), optional
        """
        return scoring.determination(self.predict(scoring.with_lengths(X)), y, sample_weight)
