"""Linear discriminant analysis."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.base import ClassifierMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.batches import map_results
from dask_dimred.engine.compute.maps import project_rows
from dask_dimred.engine.compute.stages import Plan, Stage, explain
from dask_dimred.engine.compute.targets import as_targets, check_length, labels_of, plain_labels
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.incremental import Incremental, TooFewRowsError, WherePossible
from dask_dimred.engine.fit.running import run
from dask_dimred.engine.fit.sums import WIDEST_KEPT, Sums
from dask_dimred.errors import InputError, warn
from dask_dimred.neighbors import scoring
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.supervised.classes import ClassScatter
from dask_dimred.numerics.supervised.discriminant import (
    best_class,
    decision_values,
    discriminant,
    feature_scale,
)
from dask_dimred.parameters import check_components, is_number, require
from dask_dimred.supervised.class_passes import (
    check_scatter,
    class_sums,
    grid_and_cost,
    labelled_pass_counts,
    scatter_pass,
    shrinkage_pass,
)
from dask_dimred.supervised.label_input import given_labels, store_labels, with_labels
from dask_dimred.supervised.labels import Labels, classes_in_a_sample

_MUCH_UNUSED = 1e-3
# Any log of a prior below this one gives a probability of 0, and stays finite in float32.
_NEVER = -1e30
# Beyond this, float32 scores lose the differences between the nearer classes.
_LARGEST_SINGLE_SCORE = 1e4


def _with_rows(found: ClassScatter) -> ClassScatter:
    """Leave out the classes that `partial_fit` has only been told of."""
    seen = found.counts > 0
    return ClassScatter(found.counts[seen], found.means[seen], found.within)


def _within_classes(named: Array, sums: Sums) -> Sums:
    wider = sums.with_classes(named)
    assert wider.classes is not None
    if (others := np.setdiff1d(wider.classes, named)).size:
        raise InputError(
            f"y has the label {others[0].item()!r}, which is not among classes. Add it there, or "
            "leave out classes."
        )
    return wider


class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, ClassifierMixin, TransformerMixin, Incremental
):
    """The directions that best separate the classes, and the classifier that goes with them.

    A fit takes one pass, or two with `shrinkage="auto"`. For c classes and d features, a task holds
    a few times `8 d (c + d)` bytes. Rows with a missing label are left out, with a warning.

    Parameters
    ----------
    n_components : int, optional
        Of `transform`; by default all, which is one fewer than the classes. `predict` uses all.
    shrinkage : float from 0 to 1, "auto" or None
        Moves the covariance within the classes towards a multiple of the identity. "auto" does so
        for standardised features, by Ledoit and Wolf's estimate.
    priors : array of shape (n_classes,), optional
        In the order of `classes_`. By default, the classes' shares of the rows. The covariance is
        always pooled over the rows, where under shrinkage scikit-learn weights it by the priors.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        `transform` gives `(X - xbar_) @ components_.T`, in which each class has a variance of 1.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Of the variance between the classes.
    classes_, priors_, intercept_ : ndarray of shape (n_classes,)
    means_, coef_ : ndarray of shape (n_classes, n_features)
        The log of a class's probability is `(X - xbar_) @ coef_.T + intercept_`, up to a constant.
        scikit-learn's are for X itself, and have one row for two classes. `decision_function` gives
        what `X @ coef_.T + intercept_` gives there.
    xbar_ : ndarray of shape (n_features,)
    baseline_ : ndarray of shape (n_features,)
        `decision_function` adds `(X - xbar_ / 2) @ baseline_` to every class, as scikit-learn's
        solvers do under shrinkage. It is zero without shrinkage, and for two classes.
    extent_ : ndarray of shape (2, n_features)
        The centre of each feature, and its root mean square about that. They tell far new rows.
    shrinkage_ : float
    n_components_, n_samples_, n_features_in_, n_passes_ : int
        `n_samples_` counts the labelled rows.
    empty_features_ : ndarray of int
        The columns that are NaN in every row, and were left out.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    sums_ : record or None
        What `partial_fit` adds to. `fit` keeps it up to 1,024 features. Its fields are private.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import load_iris
    >>> from dask_dimred import LinearDiscriminantAnalysis
    >>> rows, kinds = load_iris(return_X_y=True)
    >>> X = da.from_array(rows, chunks=50)
    >>> model = LinearDiscriminantAnalysis().fit(X, kinds)
    >>> model.transform(X).shape
    (150, 2)
    >>> model.score(X, kinds)
    0.98
    """

    _threaded = True

    def __init__(
        self,
        n_components: int | None = None,
        *,
        shrinkage: float | str | None = None,
        priors: Any = None,
    ) -> None:
        self.n_components = n_components
        self.shrinkage = shrinkage
        self.priors = priors

    def _given_priors(self) -> Array:
        try:
            priors = np.array(self.priors, np.float64)
        except (TypeError, ValueError):
            priors = np.empty(0)
        if priors.ndim != 1 or not (priors >= 0).all() or not abs(priors.sum() - 1) < 1e-4:
            raise InputError(
                f"priors is {self.priors!r}. Give a share from 0 for each class, with a sum of 1."
            )
        return priors / priors.sum()

    def _training_data(self, X: Any, y: Any) -> Matrix:
        return with_labels(X, y, type(self).__name__)

    def _check(self, matrix: Matrix) -> None:
        check_length(matrix.targets, matrix.n_rows)
        shrinkage: Any = self.shrinkage
        holds = 0 <= shrinkage <= 1 if is_number(shrinkage) else shrinkage in (None, "auto")
        require(holds, "shrinkage", shrinkage, "from 0 to 1, 'auto' or None")
        if self.priors is not None:
            self._given_priors()
        check_components(self.n_components, matrix.n_features)

    @property
    def _standardises(self) -> bool:
        return self.shrinkage in (None, 0, "auto")

    def _check_classes(self, count: int, *, final: bool = True) -> None:
        """Unless the classes are `final`, some may yet go with the missing samples."""
        if (self.n_components or 1) >= count:
            raise InputError(
                f"n_components is {self.n_components}, but {count:,} classes allow at most "
                f"{count - 1:,}. Ask for fewer, or use NeighborhoodComponentsAnalysis."
            )
        if self.priors is not None and len(self.priors) != count and final:
            raise InputError(
                f"There are {len(self.priors):,} priors and {count:,} classes. Give one for each "
                "class, in sorted order."
            )

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        # The memory depends on the number of classes, so the labels are read first.
        labels = store_labels(matrix)
        self._check_classes(run(labels, budget, matrix).classes.size, final=not matrix.gaps)
        return self._plan_for(matrix, budget, labels, labels.result.classes.size)

    def _foresee(self, matrix: Matrix, budget: Budget) -> Plan:
        count = max(classes_in_a_sample(matrix.targets), (self.n_components or 1) + 1)
        explain(f"The memory is for {count:,} classes, judging by a sample of the labels")
        return self._plan_for(matrix, budget, store_labels(matrix), count)

    def _plan_for(
        self, matrix: Matrix, budget: Budget, labels: Stage[Labels], n_classes: int
    ) -> Plan:
        grid, cost = grid_and_cost(matrix, budget, n_classes)
        scatter = Stage("class-scatter", scatter_pass, grid, labels, self._standardises, cost=cost)
        if self.shrinkage != "auto":
            return Plan([scatter], solver="eigh")
        cost = cost.counting(labelled_pass_counts(grid))
        estimate = Stage("estimate-shrinkage", shrinkage_pass, grid, labels, scatter, cost=cost)
        return Plan([scatter, estimate], solver="eigh")

    def _conclude(self, sums: Sums, estimate: float | None = None) -> dict[str, Any]:
        counts, seen = sums.totals.counts, sums.totals.counts > 0
        self._check_classes(counts.size)
        found = _with_rows(sums.totals)
        priors = counts / counts.sum() if self.priors is None else self._given_priors()
        shrinkage = float(self.shrinkage or 0) if estimate is None else estimate
        scale = feature_scale(found) if self._standardises else np.ones(len(found.within))
        solved = discriminant(found, priors[seen], shrinkage, scale)

        rank = solved.ratios.size
        k = self.n_components or max(1, rank)
        if solved.unused > _MUCH_UNUSED:
            warn(
                f"{solved.unused:.1%} of the variance between the classes lies where the rows do "
                "not vary within them, and was left unused. That happens with few rows for the "
                "features, or a feature that repeats the label. Use shrinkage='auto', or a number."
            )
        if rank < k:
            warn(
                f"The class means differ in {rank} direction(s), so {k - rank} of the {k} "
                "components were set to zero. Ask for fewer."
            )
        directions, nulls = solved.directions, max(0, k - rank)
        directions[:, sums.left_out] = 0
        places = (sums.totals.means - solved.centre) @ directions.T * seen[:, None]
        squares = found.within.diagonal() + found.counts @ (found.means - solved.centre) ** 2
        log_priors = np.log(priors, out=np.full(priors.size, _NEVER), where=priors > 0)
        return {
            "components_": np.pad(directions[:k], ((0, nulls), (0, 0))),
            "explained_variance_ratio_": np.pad(
                solved.ratios[:k] / solved.ratios.sum(), (0, nulls)
            ),
            "n_components_": k,
            "classes_": sums.classes,
            "priors_": priors,
            "means_": np.where(seen[:, None], sums.totals.means, np.nan),
            "xbar_": solved.centre,
            "extent_": np.stack([solved.centre, np.sqrt(squares / found.counts.sum())]),
            "coef_": places @ directions,
            "intercept_": log_priors - np.square(places).sum(axis=1) / 2,
            "baseline_": solved.baseline * (self.shrinkage is not None and priors.size > 2),
            "shrinkage_": shrinkage,
            "n_samples_": int(found.counts.sum()),
            "empty_features_": sums.left_out,
            "sums_": sums if len(found.within) <= WIDEST_KEPT else None,
        }

    @WherePossible
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add rows to those of earlier calls or of `fit`, with the result of one fit on them all.

        It takes one pass over X, and keeps `8 d (c + d)` bytes. `shrinkage="auto"` does not allow
        it, nor does preprocessing that learns from the rows.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)
            After the first call, it is matched and prepared as by `transform`.
        y : array of shape (n_rows,)
            It may have a single class, or new ones. The model is usable once enough have come.
        classes : array of shape (n_classes,), optional
            All the classes, as in scikit-learn, so that `predict_proba` has its columns from the
            start. One that has no rows yet has a probability of 0, and NaN in `means_`.

        Returns
        -------
        self
            A call that fails leaves the estimator as it was.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> rows, kinds = load_iris(return_X_y=True)
        >>> model = LinearDiscriminantAnalysis().fit(rows[:100], kinds[:100])
        >>> model.partial_fit(rows[100:], kinds[100:]).score(rows, kinds)
        0.98
        """
        y = given_labels(y, type(self).__name__)
        if classes is None:
            return self._partial_fit(X, y)
        named = np.unique(plain_labels(np.asarray(as_targets(classes, "classes")).ravel()))
        require(named.size > 1, "classes", classes, "a list of at least two classes")
        self._check_classes(named.size)
        return self._partial_fit(X, y, partial(_within_classes, named))

    def _obstacle(self) -> str | None:
        if str(self.shrinkage) == "auto":
            return "shrinkage='auto', which must see the earlier rows again. Give it a number"
        return None

    def _summing(self, matrix: Matrix, budget: Budget) -> Stage[Sums]:
        labels = store_labels(matrix, batch=True)
        count, earlier = run(labels, budget, matrix).classes.size, getattr(self, "sums_", None)
        grid, cost = grid_and_cost(matrix, budget, count)
        kept = earlier.totals.means.nbytes + earlier.totals.within.nbytes if earlier else 0
        cost = replace(cost, client_memory=cost.client_memory + 3 * kept)
        return Stage("class-scatter", class_sums, grid, labels, cost=cost)

    def _solve(self, sums: Sums, matrix: Matrix, budget: Budget) -> dict[str, Any]:
        found, seen = _with_rows(sums.totals), sums.totals.counts > 0
        fewest = (self.n_components or 1) + 1
        if self.priors is not None:
            priors = self._given_priors()
            self._check_classes(max(seen.size, priors.size))
            if priors.size > seen.size or priors[~seen].any():
                fewest = max(fewest, priors.size)
        if seen.sum() < fewest:
            raise TooFewRowsError(f"it has had {seen.sum():,} class(es), and needs {fewest:,}")
        if not found.within.any():
            raise TooFewRowsError("no class has had two rows that differ")
        check_scatter(matrix, found, self._standardises)
        return self._conclude(sums)

    def _extent(self) -> Extent | None:
        known = getattr(self, "extent_", None)
        if known is None or self._standardises:
            return Extent.of_features(self.n_samples_, known)
        return Extent.of(self.n_samples_, known[0], known[1] @ known[1], None)

    @property
    def _n_features_out(self) -> int:
        return int(self.n_components_)

    def transform(self, X: Any) -> Any:
        """Project rows on the components, in one pass.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components_)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        operands = {"weights": self.components_.T, "centre": self.xbar_}
        return project_rows(matrix, "lda", self.empty_features_, **operands)

    def _scores(self, X: Any, baseline: Any = 0.0) -> Any:
        """Give the log of each class's probability, up to a constant for each row."""
        matrix = self._new_rows(X)
        sizes = np.abs(self.intercept_[self.priors_ > 0])
        if matrix.dtype == np.float32 and sizes.max() > _LARGEST_SINGLE_SCORE:
            matrix = matrix.widened()
        offset = self.intercept_ + np.sum(self.xbar_ * baseline) / 2
        operands = {"weights": (self.coef_ + baseline).T, "centre": self.xbar_, "offset": offset}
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
        scores = self._scores(X, getattr(self, "baseline_", 0.0))  # format 2 lacks it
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
