"""Principal component analysis."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from dask_dimred.cluster.budget import Budget
from dask_dimred.decomposition import likelihood
from dask_dimred.decomposition.linear import CHOSEN_FOR, LinearReduction, Variant
from dask_dimred.decomposition.rotation import ONE_COMPONENT, Rotated, rotate, rotated
from dask_dimred.decomposition.scaler import warn_of_lost_weights
from dask_dimred.decomposition.solvers.from_sums import SOLVER_OF, spectrum_of, summing
from dask_dimred.decomposition.solvers.problem import Problem, Spectrum, check_size
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.estimator import NotConvergedWarning
from dask_dimred.engine.fit.incremental import Incremental, TooFewRowsError, WherePossible
from dask_dimred.engine.fit.sums import Sums
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.evidence import most_evident
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.gaussian import Gaussian
from dask_dimred.parameters import (
    check_choice,
    check_flag,
    is_fraction,
    is_number,
    is_whole,
    require,
)


def _check_enough_rows(n: int, d: int) -> None:
    if n < d:
        raise InputError(
            f"n_components='mle' needs at least as many rows as features, and X has {n:,} rows of "
            f"{d:,}. Give a count, or a fraction of the variance."
        )


class PCA(LinearReduction, Incremental):
    """Principal component analysis of a matrix that need not fit in memory.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        A count, the fraction of the variance to reach (such as 0.95), or None for all. "mle" finds
        all, and keeps the number for which Minka's estimate has the most evidence; it needs at
        least as many rows as features. With 0 the model is noise alone, as a baseline for `score`.
    svd_solver : {"auto", "covariance_eigh", "gram", "randomized", "full", "arpack"}, default="auto"
        See the notes. "auto" takes the cheapest of the first three that fits the memory budget,
        and logs why. scikit-learn's "arpack" selects "auto" with `tol=0`, which is as exact.
    whiten : bool, default=False
        Scale each score to unit variance.
    scale : bool, default=False
        Divide each feature by its standard deviation first, as `StandardScaler` does. The
        `weights` of `open_matrix` apply after that.
    max_value : float, optional
        With `scale`, clip the scaled values to this on both sides and centre them again, as
        scanpy's `pp.scale` and `pp.pca` do. The deviations are then scanpy's too, over n - 1.
        Sparse data stay sparse.
    rotation : {"varimax"} or None, default=None
        Rotate the kept components, times the roots of their variances and with Kaiser's
        normalisation, so that each has a few large loadings. They are sorted again by variance.
        The scores stay uncorrelated, but the components are no longer orthogonal.
    tol : float, default=0.01
        The randomized solver stops when `residual_` is this small. The relative error of the
        variances is then near its square. With 0 it goes on until only rounding is left, "auto"
        leans to the exact solvers, and all products are in float64.
    max_iter : int, default=30
        The most passes that the randomized solver iterates for.
    random_state : int, NumPy generator or None, default=None
        Seeds the randomized solver.
    iterated_power : int or "auto", default="auto"
        The randomized solver is at least as accurate as this many power iterations. For that it
        takes one pass more than this number, whatever `tol` and `max_iter` are, unless only
        rounding is left before. "auto" leaves the passes to `tol`.
    n_oversamples : int, default=10
        The randomized solver iterates on at least this many vectors beyond the components. It
        never takes fewer than 14.
    power_iteration_normalizer : {"auto", "QR", "LU", "none"}, default="auto"
        Has no bearing on the result. The solver always uses QR, the most accurate of these.
    copy : bool, default=True
        Has no bearing on the result. X is never changed.

    Attributes
    ----------
    components_ : ndarray of shape (n_components, n_features)
        The largest loading of each is positive. Those beyond the rank of the data are zero.
    projection_ : ndarray of shape (n_components, n_features), or None without `rotation`
        What `transform` multiplies the rows by, in place of `components_`.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray (n_components,)
    explained_variance_error_ : ndarray of shape (n_components,)
        North's sampling error of each variance. It assumes independent samples, and after a
        rotation takes the component as given.
    mean_, var_ : ndarray of shape (n_features,)
        Each feature's mean, and its variance over n before any scaling.
    scale_ : ndarray of shape (n_features,), or None without `scale`
    bounds_ : ndarray of shape (2, n_features), or None without `max_value`
        The least and the greatest value of each feature that `transform` lets through. `mean_`
        and `var_` are those of the clipped values.
    noise_variance_ : float
        The mean variance of the components that were not kept.
    n_components_, n_samples_, n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the features have names.
    empty_features_ : ndarray of int
        The columns that were NaN in every row. They have zero loadings and a NaN mean.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    sums_ : record or None
        What `partial_fit` adds to. `fit` keeps it up to 1,024 features. Its fields are private.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.
    svd_solver_ : str
        The solver that ran.
    n_passes_ : int
        How often `fit` read the data.
    residual_ : float
        For the randomized solver, the worst `|C v - variance * v| / variance` in its last pass,
        with C the covariance. It is 0 for the exact solvers.
    n_iter_, seed_ : int
        The iterations and the seed of the randomized solver; otherwise 1 and None.

    Notes
    -----
    For n rows, d features and k components:

    =================  ===========================  ================================
    Solver             Passes                       Memory of a task, beside a block
    =================  ===========================  ================================
    "covariance_eigh"  1                            32 d^2 bytes
    "gram"             2                            32 n^2 bytes
    "randomized"       about 6; one more to scale   about 60 d max(k, 32) bytes
    "full" (TSQR)      1                            56 d^2 bytes
    =================  ===========================  ================================

    With `max_value`, "covariance_eigh" and "full" take a pass more, for the bounds.
    Chunks that run against the solver's direction add a pass that copies the data to scratch.
    Large float32 data are read again in float64 if that is needed to resolve a component.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import load_iris
    >>> X = da.from_array(load_iris().data, chunks=(50, 4))
    >>> pca = PCA(n_components=0.95).fit(X)
    >>> pca.explained_variance_.round(3)
    array([4.228, 0.243])
    >>> pca.transform(X).shape
    (150, 2)
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        svd_solver: str = "auto",
        whiten: bool = False,
        scale: bool = False,
        max_value: float | None = None,
        rotation: str | None = None,
        tol: float = 0.01,
        max_iter: int = 30,
        random_state: Any = None,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        copy: bool = True,
    ) -> None:
        self.n_components = n_components
        self.svd_solver = svd_solver
        self.whiten = whiten
        self.scale = scale
        self.max_value = max_value
        self.rotation = rotation
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.copy = copy

    @property
    def _variant(self) -> Variant:
        return Variant(
            "svd_solver",
            self.svd_solver,
            "iterated_power",
            self.iterated_power,
            centre=True,
            scale=bool(self.scale),
            whiten=bool(self.whiten),
            max_value=self.max_value,
        )

    def _check_parameters(self, matrix: Matrix) -> None:
        check_flag("whiten", self.whiten)
        check_flag("scale", self.scale)
        check_flag("copy", self.copy)
        if (most := self.max_value) is not None:
            holds = is_number(most) and 0 < most < np.inf
            require(holds, "max_value", most, "a finite number above 0, or None")
            require(self.scale, "scale", self.scale, "True for max_value to clip scaled values")
        super()._check_parameters(matrix)
        if self.rotation is not None:
            check_choice("rotation", self.rotation, ["varimax"])
            if self.n_components in (0, 1) or matrix.n_features == 1:
                raise InputError(f"{ONE_COMPONENT}. Ask for more, or leave out rotation.")

    @property
    def _estimates(self) -> bool:
        return isinstance(self.n_components, str) and self.n_components == "mle"

    @property
    def _solved_for(self) -> Any:
        if is_whole(self.n_components) and self.n_components == 0:
            return 1
        return None if self._estimates else self.n_components

    def _check(self, matrix: Matrix) -> None:
        super()._check(matrix)
        if self._estimates and matrix.n_rows:
            _check_enough_rows(matrix.n_rows, matrix.n_features)

    def _finish(self, problem: Problem, found: Spectrum) -> Spectrum:
        found = super()._finish(problem, found)
        if not self._estimates:
            return found.first(0) if self.n_components == 0 else found
        n, d = found.moments.count, found.divisor.size
        _check_enough_rows(n, d)  # uncounted rows are known only now
        return found.first(most_evident(found.values[: d - found.left_out.size], n))

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        plan = super()._plan(matrix, budget)
        if self.rotation is None:
            return plan
        (spectrum,), d = plan.outputs, matrix.n_features
        chosen_later = self._estimates or is_fraction(self.n_components)
        k = 2 if chosen_later else self.n_components or min(matrix.n_rows or d, d)
        return replace(plan, outputs=[spectrum, rotated(spectrum, int(k), d, budget)])

    def _conclude(self, found: Spectrum, turned: Rotated | None = None) -> dict[str, Any]:
        n, mean = found.moments.count, found.moments.mean.copy()
        variance = found.moments.squares / n
        variance[np.sqrt(variance) <= found.moments.rounding] = 0
        mean[found.left_out] = variance[found.left_out] = np.nan
        dropped = min(n, mean.size - found.left_out.size) - len(found.values)
        rest = max(0.0, found.total - float(found.values.sum()))
        fitted = super()._conclude(found) | {
            "explained_variance_": found.values / (n - 1),
            "noise_variance_": rest / (n - 1) / dropped if dropped > 0 else 0.0,
            "mean_": mean,
            "var_": variance,
            "scale_": found.divisor if self.scale else None,
            "bounds_": found.bounds,
            "projection_": None,
            "sums_": found.sums,
        }
        if turned is None:
            return fitted
        if not turned.converged:
            warn(
                "The varimax rotation did not converge, so its components are not the simplest "
                "that there are. That happens where some are noise. Rotate fewer.",
                NotConvergedWarning,
            )
        return fitted | {
            "components_": turned.patterns,
            "projection_": turned.projection,
            "singular_values_": np.sqrt(turned.values),
            "explained_variance_": turned.values / (n - 1),
            "explained_variance_ratio_": turned.values / (found.total or 1),
        }

    @WherePossible
    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows to those of earlier calls or of `fit`, with the result of one fit on them all.

        It takes one pass over X, and keeps a matrix of 8 d^2 bytes for d features. The solvers
        "gram" and "randomized" and `max_value` do not allow it, nor does preprocessing that
        learns from the rows.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            After the first call, it is matched and prepared as by `transform`. It may have fewer
            rows than there are components, and the model is usable once enough have come.
        y : ignored

        Returns
        -------
        self
            A call that fails leaves the estimator as it was.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> rows = load_iris().data
        >>> PCA(2).fit(rows[:50]).partial_fit(rows[50:]).explained_variance_.round(3)
        array([4.228, 0.243])
        """
        return self._partial_fit(X)

    def _obstacle(self) -> str | None:
        if self.max_value is not None:
            return "max_value, whose bounds move with every new row. Leave that out"
        if (solver := str(self.svd_solver)) in ("gram", "randomized"):
            return f"svd_solver={solver!r}, which must see the earlier rows again. Use 'auto'"
        return None

    def _check_batch(self, matrix: Matrix) -> None:
        self._check_parameters(matrix)
        check_size(self.n_components, None, matrix.n_features)

    def _summing(self, matrix: Matrix, budget: Budget) -> Stage[Sums]:
        earlier = getattr(self, "sums_", None)
        usual = SOLVER_OF[type(earlier.totals)] if earlier else "covariance_eigh"
        solver = usual if self.svd_solver in CHOSEN_FOR else self.svd_solver
        if earlier and solver != usual:
            raise InputError(
                f"svd_solver is {solver!r}, and the earlier rows were summed by {usual!r}. Set "
                "it back, or start a new model."
            )
        if self.scale:
            warn_of_lost_weights(matrix)
        return summing(self._problem(matrix, budget), solver, earlier)

    def _solve(self, sums: Sums, matrix: Matrix, budget: Budget) -> dict[str, Any]:
        needed = matrix.n_features if self._estimates else self._solved_for
        if sums.n_rows < (fewest := max(2, needed or 0)):
            raise TooFewRowsError(f"it has had {sums.n_rows:,} row(s), and needs {fewest:,}")
        problem = replace(self._problem(matrix, budget), sums=sums)
        found = self._finish(problem, spectrum_of(problem, sums))
        fitted = self._conclude(found, rotate(found, budget) if self.rotation else None)
        return fitted | {"svd_solver_": SOLVER_OF[type(sums.totals)], "seed_": None}

    @property
    def explained_variance_error_(self) -> Array:
        """North's sampling error: each variance times the root of 2 / n, for n independent rows."""
        return self.explained_variance_ * np.sqrt(2 / self.n_samples_)

    def _gaussian(self, name: str, *, square: bool = False) -> Gaussian:
        check_is_fitted(self)
        likelihood.check_memory(name, *self.components_.shape, square=square)
        spectrum = self.components_, self.explained_variance_, self.noise_variance_
        return Gaussian.of(self.mean_, self._units()[1], *spectrum)

    def get_covariance(self) -> Array:
        """Give the covariance under probabilistic PCA: that of the components, and even noise.

        It is in the units of X, also with `scale`, and includes the `weights` of `open_matrix`.
        `whiten` and `rotation` do not change it. With `max_value` it is that of the clipped values.
        It reads no data, and takes 8 d^2 bytes for d features, which must fit the memory budget.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            NaN in the rows and columns of `empty_features_`.

        Examples
        --------
        >>> PCA().fit([[0, 0], [2, 2], [4, 1]]).get_covariance().round(6)
        array([[4., 1.],
               [1., 1.]])
        """
        return self._gaussian("get_covariance", square=True).covariance()

    def get_precision(self) -> Array:
        """Give the inverse of `get_covariance`, at the same cost.

        There is none if the components hold all the variance and are fewer than the features.

        Returns
        -------
        ndarray of shape (n_features, n_features)
            NaN in the rows and columns of `empty_features_`.

        Examples
        --------
        >>> 3 * PCA().fit([[0, 0], [2, 2], [4, 1]]).get_precision()
        array([[ 1., -1.],
               [-1.,  4.]])
        """
        gaussian = self._gaussian("get_precision", square=True)
        likelihood.check_regular(gaussian, "get_precision")
        return gaussian.precision()

    def score_samples(self, X: Any) -> Any:
        """Give each row's log-likelihood under probabilistic PCA, in one pass.

        The distribution is the normal one with `mean_` and `get_covariance`, over the features
        that are not empty. That matrix is never formed, so the memory is that of `transform`.
        A model with `max_value` is refused, as clipped values have no density.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)

        Returns
        -------
        float64 array of shape (n_samples,)
            Lazy for dask or Zarr input, and NaN for a missing sample.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> rows = load_iris().data
        >>> PCA(2).fit(rows).score_samples(rows[:2]).round(2)
        array([-1.78, -2.18])
        """
        gaussian = self._gaussian("score_samples")
        if getattr(self, "bounds_", None) is not None:
            raise InputError(
                "With max_value, all values beyond a bound count as the same, so a row has no "
                "likelihood. Fit without max_value."
            )
        likelihood.check_regular(gaussian, "a likelihood")
        return likelihood.log_likelihoods(gaussian, self._new_rows(X), self.empty_features_)

    def score(self, X: Any, y: Any = None) -> float:
        """Compute the mean of `score_samples` now, in one pass. Missing samples are left out.

        On rows that the fit has not seen, it is highest near the right number of components.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        y : ignored

        Returns
        -------
        float

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> rows = load_iris().data
        >>> round(PCA(2).fit(rows).score(rows), 2)
        -2.7
        """
        return likelihood.mean_of_present(self.score_samples(X))

    def _units(self) -> tuple[Array, Array]:
        """Give the unit of each score, as a column, and the unit of each feature."""
        variance = self.explained_variance_
        scores = np.sqrt(np.where((variance > 0) & self.whiten, variance, 1))
        return scores[:, None], np.ones(self.n_features_in_) if self.scale_ is None else self.scale_

    def _extent(self) -> Extent | None:
        total = self.explained_variance_.sum() / (self.explained_variance_ratio_.sum() or 1)
        if self.max_value is not None:  # new rows are measured before they are clipped
            total = max(total, np.isfinite(self.mean_).sum())
        return Extent.of(self.n_samples_, self.mean_, total, self.scale_)

    def _to_scores(self) -> dict[str, Array]:
        score_units, feature_units = self._units()
        # Formats before 4 have neither attribute.
        onto, bounds = getattr(self, "projection_", None), getattr(self, "bounds_", None)
        onto = self.components_ if onto is None else onto
        weights = np.ascontiguousarray((onto / score_units / feature_units).T)
        operands = {"weights": weights, "centre": np.nan_to_num(self.mean_)}
        return operands if bounds is None else operands | {"bounds": bounds}

    def _to_features(self) -> dict[str, Array]:
        score_units, feature_units = self._units()
        weights = self.components_ * score_units * feature_units
        return {"weights": weights, "offset": self.mean_.copy()}
