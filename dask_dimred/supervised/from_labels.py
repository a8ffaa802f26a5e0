"""NCA and LMNN: metrics under which a row's near neighbours share its class."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.digests import digest_of
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.compute.targets import check_length
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.checkpoints import check_same_plan
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.losses import DrawnNeighbour, LargeMargin, Loss
from dask_dimred.parameters import check_count, check_flag, check_verbose, is_number, require
from dask_dimred.supervised.label_input import store_labels, with_labels
from dask_dimred.supervised.labels import Labels
from dask_dimred.supervised.learner import MetricLearner
from dask_dimred.supervised.pools import Draw, Pools
from dask_dimred.supervised.starts import check_enough_classes, start_of
from dask_dimred.supervised.training import Start, Trained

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


class _FromLabels(MetricLearner):
    @abstractmethod
    def _loss(self) -> Loss: ...

    def _training_data(self, X: Any, y: Any) -> Matrix:
        return with_labels(X, y, type(self).__name__)

    def _check(self, matrix: Matrix) -> None:
        check_length(matrix.targets, matrix.n_rows)
        super()._check(matrix)
        self._loss()

    def _start(self, width: int) -> Start:
        return None

    def _draw(self, width: int, labels: Labels, size: int, rng: np.random.Generator) -> Draw:
        check_enough_classes(self._start(width), self.n_components or width, labels.classes.size)
        _check_partners(labels, self._loss())
        numbers, codes = labels.sample(min(size, labels.n_labelled), rng)
        return Draw(numbers[:, None], codes)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        labels, draw = store_labels(matrix), partial(self._draw, matrix.n_features)
        shape, start = (count_rows(matrix), 1), self._start(matrix.n_features)
        return self._learning(matrix, budget, self._loss(), draw, labels, shape, start)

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
    init : {"auto", "pca", "lda", "identity", "random"} or array, optional
        The map to start from. By default it is the identity for standardised features or, for fewer
        components, the directions in which rows differ most against near rows of their class.
        For a picture of many classes, with up to 3 components and 1,000 features and ten rows for
        each feature, it is LDA's directions if those have the lower loss. scikit-learn's default
        is "auto".

        - "pca" and "lda" take those methods' components, from a sample of up to 16,384 rows. "lda"
          gives at most one fewer than there are classes.
        - "identity" takes the first features, and "random" standard normal weights, both in the
          units of X.
        - "auto" is "lda" if that can give `n_components`; else "pca" if they are fewer than the
          features and the rows; else "identity".
        - An array of shape (n_components, n_features) is taken as it is. The named maps are first
          multiplied by one number, so that near rows lie about 1 apart.

        With `diagonal`, only "identity" is allowed, and "auto" for the same.
    warm_start : bool, default=False
        If the estimator is fitted, start from its `components_`, whatever `init` is. Without
        `diagonal`, their number also overrides `n_components`.
    diagonal : bool, default=False
        Learn only a weight for each feature. `n_components` then keeps the weightiest features.
    max_iter : int, default=2000
        The most steps. A fit stops earlier once the loss of held-out rows has settled. A step sees
        one batch, where an iteration of scikit-learn sees all pairs of rows, so its 50 are too few.
    tol : float, optional
        The fit ends at the fourth round of 25 steps that does not lower the loss by more than this.
        The loss is a chance, from 0 to 1. By default a round must lower it by 0.2% and 0.0003 more.
    callback : callable, optional
        Called in this process after each round, with the flattened map and the number of steps so
        far. Set the parameter to None before `save_model`.
    verbose : int or bool, default=0
        Unless it is 0, print the loss at the start and after each round.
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

    def __init__(
        self,
        n_components: int | None = None,
        *,
        init: Any = None,
        warm_start: bool = False,
        diagonal: bool = False,
        max_iter: int = 2000,
        tol: float | None = None,
        callback: Callable[[Array, int], object] | None = None,
        verbose: int = 0,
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
        self.init = init
        self.warm_start = warm_start
        self.tol = tol
        self.callback = callback
        self.verbose = verbose

    def _loss(self) -> Loss:
        return DrawnNeighbour()

    def _check(self, matrix: Matrix) -> None:
        super()._check(matrix)
        check_flag("warm_start", self.warm_start)
        holds = self.tol is None or (is_number(self.tol) and 0 <= self.tol < np.inf)
        require(holds, "tol", self.tol, "None, or a number from 0")
        holds = self.callback is None or callable(self.callback)
        require(holds, "callback", self.callback, "None, or a function of a map and a step")
        check_verbose(self.verbose)
        self._start(matrix.n_features)

    @property
    def _carried_over(self) -> Array | None:
        return getattr(self, "components_", None) if self.warm_start else None

    @property
    def _tolerance(self) -> float | None:
        return self.tol

    def _start(self, width: int) -> Start:
        return start_of(self.init, self._carried_over, self.n_components, width, self.diagonal)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        if self._carried_over is not None:  # no parameter tells it from an earlier try's start
            check_same_plan([digest_of(self._carried_over)])
        return super()._plan(matrix, budget)

    def _watch(self, drawn: Pools, steps: int, loss: float, weights: Array) -> None:
        if self.verbose:
            print(f"{type(self).__name__}: loss {loss:.4g} after {steps:,} steps", flush=True)
        if self.callback is not None and steps:
            self.callback(self._components(drawn, weights).ravel(), steps)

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
