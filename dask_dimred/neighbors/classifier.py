"""Classifying by the vote of the nearest training rows."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred.engine.compute.batches import map_results
from dask_dimred.engine.compute.targets import Targets, label_type, labels_of, plain_labels
from dask_dimred.errors import InputError
from dask_dimred.neighbors import answers, scoring
from dask_dimred.neighbors.predictor import Predictor, classes_of
from dask_dimred.neighbors.tuning import Tuned
from dask_dimred.numerics.blocks import Array


class KNeighborsClassifier(ClassifierMixin, Predictor):
    """Classify by the vote of the nearest training rows, in data larger than memory.

    `fit` takes two passes over X and two over y, and keeps both in scratch storage if X is lazy.
    Labels are whole numbers or text, in one column or several.

    Parameters
    ----------
    n_neighbors : int, default=5
    weights : {"uniform", "distance"} or callable, default="uniform"
        Equal votes, or votes by inverse distance. A function gets an array of distances and gives
        weights of the same shape; a model with one cannot be saved.
    algorithm, metric, p, target_recall, random_state, metric_params, leaf_size, n_jobs
        As for `NearestNeighbors`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,), or a list of them for several targets
    outputs_2d_ : bool
        Whether there are several targets.
    targets_ : object
        Opaque, like `index_`.
    recall_, and the other attributes of `NearestNeighbors`

    Examples
    --------
    >>> model = KNeighborsClassifier(3).fit([[0], [1], [2], [9]], ["B", "B", "T", "T"])
    >>> model.predict([[0.5]]), model.predict_proba([[0.5]]).round(2)
    (array(['B'], dtype='<U1'), array([[0.67, 0.33]]))
    """

    def _conclude(self, targets: Targets, tuned: Tuned) -> dict[str, Any]:
        assert targets.classes is not None
        classes = targets.classes if targets.classes[1:] else targets.classes[0]
        return super()._conclude(targets, tuned) | {"classes_": classes}

    def _target_attributes(
        self, parts: Sequence[Targets], *classes: Sequence[Array]
    ) -> dict[str, Any]:
        known = classes_of(parts, *classes)
        assert known
        return super()._target_attributes(parts) | {"classes_": known if known[1:] else known[0]}

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None) -> Self:
        """Add rows and their labels, as `NearestNeighbors.partial_fit` does. Classes may be new.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        y : array of shape (n_samples,) or (n_samples, n_targets)
        classes : array of shape (n_classes,), or a list of them for several targets, optional
            Classes that get a place in `classes_` now, though no row may have them yet.

        Returns
        -------
        self
        """
        if classes is None:
            return super().partial_fit(X, y)
        grown = copy.copy(self).partial_fit(X, y)
        columns = classes if grown.outputs_2d_ else [classes]
        if len(columns) != len(grown._classes()) or any(np.ndim(own) != 1 for own in columns):
            raise InputError("classes must be a list of labels, or one for each column of y.")
        named = [plain_labels(np.asarray(own)) for own in columns]
        known = grown._target_attributes(grown._stored_targets(), grown._classes(), named)
        self.__dict__.update(vars(grown) | known)
        return self

    def _classes(self) -> list[Array]:
        check_is_fitted(self)
        return self.classes_ if self.outputs_2d_ else [self.classes_]

    def _codes(self, X: Any) -> Any:
        """Give the position of each row's winner among the classes, or `MISSING`."""
        classes = self._classes()
        tail = (len(classes),) if self.outputs_2d_ else ()
        empty, label_bytes = np.empty((0, *tail), np.int64), label_type(classes).itemsize
        return self._predict(X, answers.as_codes, not tail, [empty], label_bytes * len(classes))[0]

    def predict(self, X: Any) -> Any:
        """Give the class with the most votes; of equals, the first in `classes_`.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), or None
            None stands for the training rows, each predicted without itself.

        Returns
        -------
        array of shape (n_queries,) or (n_queries, n_targets)
            Lazy if the queries are. A missing sample gets "" among text, NaN among floats, and
            the least value of an integer type, or the greatest of an unsigned one.
        """
        return map_results(partial(labels_of, self._classes()), self._codes(X))

    def predict_proba(self, X: Any) -> Any:
        """Give each class's share of the votes.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), or None
            As for `predict`.

        Returns
        -------
        array of shape (n_queries, n_classes), or a list of them for several targets
            Lazy if the queries are, and NaN for a missing sample.
        """
        classes = self._classes()
        empties = [np.empty((0, known.size)) for known in classes]
        shares = self._predict(X, answers.as_probabilities, classes, empties)
        return shares if self.outputs_2d_ else shares[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the share of rows whose labels are all predicted, in one pass.

        Missing samples are left out, and need no label.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), or None
            None gives the leave-one-out accuracy of the training rows.
        y : array of shape (n_queries,) or (n_queries, n_targets)
        sample_weight : array of shape (n_queries,), optional
        """
        codes = self._codes(scoring.with_lengths(X))
        return scoring.accuracy(self._classes(), codes, y, sample_weight)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
