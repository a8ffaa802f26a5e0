"""Standardising features."""

from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.grid import Grid, cut
from dask_dimred.engine.compute.maps import rescale_columns
from dask_dimred.engine.compute.passes import Pass, run_pass
from dask_dimred.engine.compute.reductions import Reduction, pass_counts
from dask_dimred.engine.compute.stages import Cost, Plan, Stage
from dask_dimred.engine.data.features import Features, check_features
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.fit.incremental import Incremental
from dask_dimred.engine.fit.sums import Sums
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.blocks import Array, Tiling
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.moments import Moments, in_column_order, moments, side_by_side
from dask_dimred.parameters import check_flag


def _joined(grid: Grid, stripes: Pass) -> Sums:
    found = in_column_order(side_by_side(stripes.results), grid.columns)
    return Sums.of(replace(stripes, results=[found]), grid.matrix)


def warn_of_lost_weights(matrix: Matrix) -> None:
    if matrix.source.recipe and matrix.source.recipe.variable_scale:
        warn("Scaling each feature cancels variable_scale. Leave out one of the two.")
    if matrix.source.weighted:
        warn(
            "X was changed after open_matrix had weighted it, so its weights are not known, and "
            "scaling cancels them. Pass X just as open_matrix gave it."
        )


def _refuse_row_weights(sample_weight: Any = None) -> None:
    if sample_weight is not None:
        raise InputError(
            "StandardScaler takes no sample_weight, and counts each row once. Leave it out, repeat "
            "the rows that should count more, or use scikit-learn's class on data in memory."
        )


class StandardScaler(OneToOneFeatureMixin, TransformerMixin, Incremental):
    """Give each feature mean 0 and variance 1.

    `fit` takes one pass in any chunking, and holds one block in each task.

    Parameters
    ----------
    with_mean : bool, default=True
        Subtract the mean. That would fill in sparse data, which therefore need False.
    with_std : bool, default=True
        Divide by the standard deviation. A constant feature is divided by 1. The `weights` of
        `open_matrix` stay in force: the deviation is that of the unweighted feature.
    copy : bool, default=True
        Has no bearing on the result. X is never scaled in place, so keep what `transform` returns.

    Attributes
    ----------
    mean_ : ndarray of shape (n_features,)
    var_, scale_ : ndarray of shape (n_features,), or None without `with_std`
    n_samples_seen_, n_features_in_, n_passes_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the features have names.
    empty_features_ : ndarray of int
        The columns that were NaN in every row. `transform` gives 0 for them, or NaN if some
        samples were missing too.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    sums_ : record or None
        What `partial_fit` adds to. Its fields are private.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> StandardScaler().fit_transform([[0, 10], [2, 30]])
    array([[-1., -1.],
           [ 1.,  1.]])
    """

    # `sample_weight` is kept out of the signatures, where scikit-learn would take it as supported.
    # These let a script say that the weights which it routes are for other steps.
    __metadata_request__fit: ClassVar = {"sample_weight": False}
    __metadata_request__partial_fit: ClassVar = {"sample_weight": False}

    def __init__(self, *, with_mean: bool = True, with_std: bool = True, copy: bool = True) -> None:
        self.with_mean = with_mean
        self.with_std = with_std
        self.copy = copy

    def _check(self, matrix: Matrix) -> None:
        check_flag("with_mean", self.with_mean)
        check_flag("with_std", self.with_std)
        check_flag("copy", self.copy)
        if matrix.sparse and self.with_mean:
            raise InputError(
                "Centring sparse data would make them dense. Pass with_mean=False, or use "
                "PCA(scale=True), which centres implicitly."
            )

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        return Plan([self._summing(matrix, budget)], solver="moments")

    def _summing(self, matrix: Matrix, budget: Budget) -> Stage[Sums]:
        grid = cut(matrix, budget, "any")
        step = partial(moments, tiling=Tiling(np.float64, budget.tile))
        reduction = Reduction("column-moments", step, Moments.merge, 16 * max(grid.widths))
        cost = Cost(passes=(1, 1), task_memory=grid.memory)
        cost = cost.counting(pass_counts(grid, reduction, len(grid.widths)))
        stripes = Stage(reduction.name, run_pass, grid, reduction, grid.stripes, cost=cost)
        if self.with_std:
            warn_of_lost_weights(matrix)
        return Stage("join", _joined, grid, stripes)

    def _solve(self, sums: Sums, matrix: Matrix, budget: Budget) -> dict[str, Any]:
        return self._conclude(sums)

    def _conclude(self, found: Sums) -> dict[str, Any]:
        columns, weights = found.totals, found.weights
        if not np.isfinite(columns.squares).all():
            raise InputError("The squares of the values in X overflow float64. Scale X down first.")
        mean, variance = columns.mean.copy(), columns.squares / columns.count
        variance /= 1 if weights is None else np.where(weights > 0, weights, 1) ** 2
        mean[found.left_out] = variance[found.left_out] = np.nan
        return {
            "mean_": mean,
            "var_": variance if self.with_std else None,
            "scale_": columns.scale(weights) if self.with_std else None,
            "n_samples_seen_": columns.count,
            "empty_features_": found.left_out,
            "sums_": found,
        }

    def fit(self, X: Any, y: Any = None, **metadata: Any) -> Self:
        """Measure each feature now, in one pass.

        Parameters
        ----------
        X : dask array, zarr.Array, NumPy array, SciPy sparse, data frame or DataArray
            Of shape (n_samples, n_features), in any chunking.
        y : ignored
        **metadata
            scikit-learn's `sample_weight` is refused, unless it is None.

        Returns
        -------
        self
            A fit that fails leaves the estimator as it was.
        """
        _refuse_row_weights(**metadata)
        return super().fit(X, y)

    def partial_fit(self, X: Any, y: Any = None, **metadata: Any) -> Self:
        """Add rows to those of earlier calls or of `fit`, with the result of one fit on them all.

        It takes one pass over X. Preprocessing that learns from the rows does not allow it.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            After the first call, it is matched and prepared as by `transform`.
        y : ignored
        **metadata
            As for `fit`.

        Returns
        -------
        self
            A call that fails leaves the estimator as it was.

        Examples
        --------
        >>> StandardScaler().partial_fit([[0, 10]]).partial_fit([[2, 30]]).scale_
        array([ 1., 10.])
        """
        _refuse_row_weights(**metadata)
        return self._partial_fit(X)

    def _extent(self) -> Extent | None:
        if self.var_ is None:
            return None
        recipe = getattr(self, "preprocessing_", None)
        weights = recipe.feature_weights if recipe else None
        deviations = np.sqrt(self.var_) * (1 if weights is None else weights)
        varies = np.isclose(self.scale_**2, self.var_, atol=0)  # a constant one has a scale of 1
        return Extent.of_features(self.n_samples_seen_, np.stack([self.mean_, deviations * varies]))

    def _to_features(self) -> dict[str, Array]:
        """Give new arrays of the `factor` and the `offset` that undo the scaling."""
        shift = self.mean_ * self.with_mean  # keeps the NaN of the features left out
        factor = np.ones_like(shift) if self.scale_ is None else self.scale_.copy()
        return {"factor": factor, "offset": shift}

    def transform(self, X: Any, copy: bool | None = None) -> Any:
        """Standardise rows, in one pass.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        copy : ignored

        Returns
        -------
        array of shape (n_samples, n_features)
            Lazy for dask or Zarr input, and sparse for sparse input.
        """
        matrix = self._new_rows(X)
        self._check(matrix)
        divisor, shift = self._to_features().values()
        return rescale_columns(
            matrix,
            "standardise",
            self.empty_features_,
            centre=np.nan_to_num(shift),
            factor=np.isfinite(shift) / divisor,
            # Zeros would hide from the next step that a sample is missing.
            offset=shift * 0 if self._empty_samples.size else np.zeros_like(shift),
        )

    def inverse_transform(self, X: Any, copy: bool | None = None) -> Any:
        """Undo `transform`. In dense data, the features that were left out come back as NaN.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
        copy : ignored

        Returns
        -------
        array of shape (n_samples, n_features)
        """
        check_is_fitted(self)
        matrix = as_matrix(X)
        known = Features(self.n_features_in_, getattr(self, "feature_names_in_", None))
        check_features(matrix.features, known, "X", type(self).__name__)
        self._check(matrix)
        operands = self._to_features() | {"centre": np.zeros(self.n_features_in_)}
        return rescale_columns(matrix, "unstandardise", self.empty_features_, **operands)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = not self.with_mean
        return tags
