"""Linear discriminant analysis."""

from dataclasses import fields, replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.maps import project_rows
from dask_dimred.engine.compute.stages import Plan, Stage, explain
from dask_dimred.engine.compute.targets import as_targets, check_length, plain_labels
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.incremental import Incremental, TooFewRowsError, WherePossible
from dask_dimred.engine.fit.running import run
from dask_dimred.engine.fit.sums import Sums
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.supervised.discriminant import USUAL_TOLERANCE
from dask_dimred.parameters import require
from dask_dimred.supervised.class_covariances import covariance_stages
from dask_dimred.supervised.class_passes import (
    check_scatter,
    class_sums,
    grid_and_cost,
    labelled_pass_counts,
    scatter_pass,
    shrinkage_pass,
)
from dask_dimred.supervised.class_scores import ClassScores
from dask_dimred.supervised.label_input import given_labels, store_labels, with_labels
from dask_dimred.supervised.labels import Labels, classes_in_a_sample
from dask_dimred.supervised.lda_options import Options
from dask_dimred.supervised.lda_solution import solution, with_rows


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
    ClassNamePrefixFeaturesOutMixin, ClassScores, TransformerMixin, Incremental
):
    """The directions that best separate the classes, and the classifier that goes with them.

    A fit takes one pass, or two where a parameter says so. For c classes and d features, a task
    holds a few times `8 d (c + d)` bytes. Rows with a missing label are left out, with a warning.

    Name a `solver` to get scikit-learn's `coef_` and `intercept_`. Without one, they apply to
    `X - xbar_`, and reading them gives a warning where scikit-learn's would differ.

    Parameters
    ----------
    n_components : int, optional
        The columns of `transform`; by default all, which is one fewer than the classes. `predict`
        always uses all.
    solver : {"svd", "lsqr", "eigen"}, optional
        Which of scikit-learn's solvers to give the results of. All work from sums of the rows.

        - By default, the covariance is pooled over the rows of all classes, and then shrunk.
          Without shrinkage, the predictions and `transform` are those of "svd".
        - "svd" takes no `shrinkage` and no `covariance_estimator`.
        - "lsqr" and "eigen" shrink each class's covariance, and average those by the priors. With
          `priors`, that takes a second pass. `transform` does not centre under "eigen", and works
          under "lsqr" too.
    shrinkage : float from 0 to 1, "auto" or None
        Moves the covariance within the classes towards a multiple of the identity. "auto" does so
        for standardised features, by Ledoit and Wolf's estimate, in a second pass. "lsqr" and
        "eigen" make that estimate for each class, so a task holds a few times `16 c d d` bytes.
    priors : array of shape (n_classes,), optional
        In the order of `classes_`. By default, the classes' shares of the rows. If their sum is not
        1, they are divided by it, with a warning.
    store_covariance : bool, default=False
        Keep `covariance_`, as "lsqr" and "eigen" always do. With `priors` and no shrinkage, that
        takes a second pass.
    tol : float, default=1e-4
        A direction is left out if the standardised rows spread less than this along it within the
        classes, or if the class means spread less than this share of their greatest spread. The
        default solver keeps the latter kind while it is above this share of the spread within the
        classes. Rounding sets a floor of about 1e-7. It has no bearing under "lsqr" and "eigen".
    covariance_estimator : estimator, optional
        Estimates each class's covariance under "lsqr" and "eigen", in place of `shrinkage`.
        scikit-learn's `EmpiricalCovariance` and `ShrunkCovariance` cost what a number as
        `shrinkage` does, and its `LedoitWolf` and `OAS` what "auto" does. Any other object with
        `fit` and `covariance_`, and any with `assume_centered`, needs all labelled rows in this
        process, and is refused unless they fit the memory budget. Set the parameter to None before
        `save_model`, which does not change the fitted model.

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        `transform` gives `(X - xbar_) @ components_.T`, in which each class has a variance of 1.
        Under "eigen" it gives `X @ components_.T`.
    scalings_ : ndarray of shape (n_features, n_directions)
        All the directions that were found, as columns, of which `components_` are the first.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Of the variance between the classes. "eigen" takes that to be the total less the variance
        within them, so under `priors` or an estimated shrinkage its shares need not add up to 1.
    classes_, priors_ : ndarray of shape (n_classes,)
    means_ : ndarray of shape (n_classes, n_features)
    coef_ : ndarray of shape (n_classes, n_features) or (1, n_features)
        With a named `solver`, `decision_function` is `X @ coef_.T + intercept_`, and two classes
        have one row. With none, every class has a row, and the log of its probability is
        `(X - xbar_) @ coef_.T + intercept_`, up to a constant. They are float64 for any X.
    intercept_ : ndarray of shape (n_classes,) or (1,)
    covariance_ : ndarray of shape (n_features, n_features)
        The classes' covariances, averaged by the priors. Under the default solver with shrinkage,
        it is the pooled and shrunk one. See `store_covariance`.
    xbar_ : ndarray of shape (n_features,)
        The class means, averaged by the priors.
    baseline_ : ndarray of shape (n_features,)
        `(X - xbar_ / 2) @ baseline_` is a part of `decision_function` that all classes share, as in
        scikit-learn. It is zero for two classes, under "svd", and by default without shrinkage.
    extent_ : ndarray of shape (2, n_features)
        The centre of each feature, and its root mean square about that. They tell far new rows.
    shrinkage_ : float or None
        If each class has its own, their average by the priors. None if the `covariance_estimator`
        was given the rows.
    solver_ : str or None
        The `solver` of the fit.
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
        solver: str | None = None,
        shrinkage: float | str | None = None,
        priors: Any = None,
        store_covariance: bool = False,
        tol: float = USUAL_TOLERANCE,
        covariance_estimator: Any = None,
    ) -> None:
        self.n_components = n_components
        self.solver = solver
        self.shrinkage = shrinkage
        self.priors = priors
        self.store_covariance = store_covariance
        self.tol = tol
        self.covariance_estimator = covariance_estimator

    @property
    def _options(self) -> Options:
        return Options(**{own.name: getattr(self, own.name) for own in fields(Options)})

    def _training_data(self, X: Any, y: Any) -> Matrix:
        return with_labels(X, y, type(self).__name__)

    def _check(self, matrix: Matrix) -> None:
        check_length(matrix.targets, matrix.n_rows)
        self._options.check(matrix.n_features)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        # The memory depends on the number of classes, so the labels are read first.
        labels = store_labels(matrix)
        count = run(labels, budget, matrix).classes.size
        self._options.check_classes(count, final=not matrix.gaps)
        return self._plan_for(matrix, budget, labels, count)

    def _foresee(self, matrix: Matrix, budget: Budget) -> Plan:
        count = max(classes_in_a_sample(matrix.targets), (self.n_components or 1) + 1)
        explain(f"The memory is for {count:,} classes, judging by a sample of the labels")
        return self._plan_for(matrix, budget, store_labels(matrix), count)

    def _plan_for(
        self, matrix: Matrix, budget: Budget, labels: Stage[Labels], n_classes: int
    ) -> Plan:
        options = self._options
        if options.second_pass and (options.by_class or self.shrinkage != "auto"):
            return Plan(
                covariance_stages(options, matrix, budget, labels, n_classes), solver="eigh"
            )
        grid, cost = grid_and_cost(matrix, budget, n_classes)
        scatter = Stage(
            "class-scatter", scatter_pass, grid, labels, options.standardises, cost=cost
        )
        if self.shrinkage != "auto":
            return Plan([scatter], solver="eigh")
        cost = cost.counting(labelled_pass_counts(grid))
        estimate = Stage("estimate-shrinkage", shrinkage_pass, grid, labels, scatter, cost=cost)
        return Plan([scatter, estimate], solver="eigh")

    def _conclude(self, sums: Sums, second: Any = None) -> dict[str, Any]:
        return solution(self._options, sums, second)

    @WherePossible
    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Add rows to those of earlier calls or of `fit`, with the result of one fit on them all.

        It takes one pass over X, and keeps `8 d (c + d)` bytes. Parameters that take a second
        pass, such as `shrinkage="auto"`, do not allow it. Nor does preprocessing that learns from
        the rows.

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
        self._options.check_classes(named.size)
        return self._partial_fit(X, y, partial(_within_classes, named))

    def _obstacle(self) -> str | None:
        return self._options.second_pass

    def _summing(self, matrix: Matrix, budget: Budget) -> Stage[Sums]:
        labels = store_labels(matrix, batch=True)
        count, earlier = run(labels, budget, matrix).classes.size, getattr(self, "sums_", None)
        grid, cost = grid_and_cost(matrix, budget, count)
        kept = earlier.totals.means.nbytes + earlier.totals.within.nbytes if earlier else 0
        cost = replace(cost, client_memory=cost.client_memory + 3 * kept)
        return Stage("class-scatter", class_sums, grid, labels, cost=cost)

    def _solve(self, sums: Sums, matrix: Matrix, budget: Budget) -> dict[str, Any]:
        options, found, seen = self._options, with_rows(sums.totals), sums.totals.counts > 0
        fewest = (self.n_components or 1) + 1
        if self.priors is not None:
            priors = options.given_priors()
            options.check_classes(max(seen.size, priors.size))
            if priors.size > seen.size or priors[~seen].any():
                fewest = max(fewest, priors.size)
        if seen.sum() < fewest:
            raise TooFewRowsError(f"it has had {seen.sum():,} class(es), and needs {fewest:,}")
        if not found.within.any():
            raise TooFewRowsError("no class has had two rows that differ")
        check_scatter(matrix, found, options.standardises)
        return self._conclude(sums)

    def _extent(self) -> Extent | None:
        known = getattr(self, "extent_", None)
        if known is None or self._options.standardises:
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
        if getattr(self, "solver_", None) == "eigen":
            operands["offset"] = self.components_ @ self.xbar_
        return project_rows(matrix, "lda", self.empty_features_, **operands)
