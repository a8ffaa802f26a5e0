"""NCA and LMNN: metrics under which a row's near neighbours share its class."""

from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.compute.targets import check_length
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.supervised.losses import DrawnNeighbour, LargeMargin, Loss
from dask_dimred.parameters import check_count
from dask_dimred.supervised.label_input import store_labels, with_labels
from dask_dimred.supervised.labels import Labels
from dask_dimred.supervised.learner import MetricLearner
from dask_dimred.supervised.pools import Draw, Pools
from dask_dimred.supervised.training import Trained

_FEW_PARTNERS, _MANY_REPEATS = 0.2, 0.3


def _check_partners(labels: Labels, loss: Loss) -> None:
    """An anchor teaches nothing unless its batch has another row of its class."""
    counts, n = labels.counts, labels.n_labelled
    if counts.max() < 2:
        raise InputError("Every class has 1 sample. Give several rows of each class.")
    share = counts @ (1 - max(0, 1 - loss.references / n) ** (counts - 1)) / n
    if share < _FEW_PARTNERS:
        warn(
            f"The classes are so small that only {share:.1%} of the rows meet another of their "
            "class in a batch, so the metric may be poor. Use PairwiseMetricLearner, on pairs "
            "within and between the classes."
        )


def _draw_rows(loss: Loss, labels: Labels, size: int, rng: np.random.Generator) -> Draw:
    _check_partners(labels, loss)
    numbers, codes = labels.sample(min(size, labels.n_labelled), rng)
    return Draw(numbers[:, None], codes)


class _FromLabels(MetricLearner):
    @abstractmethod
    def _loss(self) -> Loss: ...

    def _training_data(self, X: Any, y: Any) -> Matrix:
        return with_labels(X, y, type(self).__name__)

    def _check(self, matrix: Matrix) -> None:
        check_length(matrix.targets, matrix.n_rows)
        super()._check(matrix)
        self._loss()

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        labels, loss = store_labels(matrix), self._loss()
        draw = partial(_draw_rows, loss)
        return self._learning(matrix, budget, loss, draw, labels, (count_rows(matrix), 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class NeighborhoodComponentsAnalysis(_FromLabels):
    """A linear map under which a neighbour drawn at random by nearness has a row's class.

    A fit takes one pass, which keeps a random sample in scratch storage. A step compares
    `batch_size` rows with 3,000 others, whatever the size of X. The features are standardised on
    the way. Rows with a missing label are left out, with a warning.

    Parameters
    ----------
    n_components : int, optional
        By default as many as the features.
    diagonal : bool, default=False
        Learn only a weight for each feature. `n_components` then keeps the weightiest features.
    max_iter : int, default=2000
        The most steps. A fit stops earlier once the loss of held-out rows has settled.
    batch_size : int, default=512
        A task takes 128 of these rows, so a larger batch uses more workers.
    random_state : int, RandomState or None

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The map with the least loss on held-out rows.
    loss_history_ : ndarray
        The mean training loss in each round of 25 steps.
    validation_history_ : ndarray
        The loss of held-out rows at the start, and after each round. Below 300 rows it is empty,
        and the training rows judge the map.
    extent_ : ndarray of shape (2, n_features)
        The centre of each feature, and its root mean square about that. They tell far new rows.
    n_iter_, n_samples_used_, n_features_in_, n_passes_, seed_ : int
    empty_features_ : ndarray of int
        The columns that are NaN in every row, and were left out.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.pipeline import make_pipeline
    >>> from dask_dimred import KNeighborsClassifier, NeighborhoodComponentsAnalysis
    >>> X, y = load_wine(return_X_y=True)
    >>> learner = NeighborhoodComponentsAnalysis(2, random_state=0)
    >>> make_pipeline(learner, KNeighborsClassifier()).fit(X[::2], y[::2]).score(X, y) > 0.95
    True
    """

    def _loss(self) -> Loss:
        return DrawnNeighbour()

    def _conclude(self, drawn: Pools, trained: Trained) -> dict[str, Any]:
        if drawn.repeated > _MANY_REPEATS:
            warn(
                f"{drawn.repeated:.0%} of the rows repeat another, which is their nearest "
                "neighbour under any metric, so they teach little. Drop the repeats, or use "
                "LargeMarginNearestNeighbor."
            )
        return super()._conclude(drawn, trained)


class LargeMarginNearestNeighbor(_FromLabels):
    """A linear map that pulls near rows of a class together, and pushes others a margin beyond.

    A step compares `batch_size` rows with 8,000 others. The other parameters and the attributes
    are those of `NeighborhoodComponentsAnalysis`.

    Parameters
    ----------
    n_components : int, optional
    n_neighbors : int, default=3
        The rows of its own class that each row pulls. They are chosen anew in each batch.
    diagonal : bool, default=False
    max_iter : int, default=2000
    batch_size : int, default=512
    random_state : int, RandomState or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from dask_dimred import LargeMarginNearestNeighbor
    >>> X, y = load_wine(return_X_y=True)
    >>> LargeMarginNearestNeighbor(2, random_state=0).fit_transform(X, y).shape
    (178, 2)
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_neighbors: int = 3,
        diagonal: bool = False,
        max_iter: int = 2000,
        batch_size: int = 512,
        random_state: Any = None,
    ) -> None:
        super().__init__(
            n_components,
            diagonal=diagonal,
            max_iter=max_iter,
            batch_size=batch_size,
            random_state=random_state,
        )
        self.n_neighbors = n_neighbors

    def _loss(self) -> Loss:
        check_count("n_neighbors", self.n_neighbors)
        return LargeMargin(int(self.n_neighbors))
