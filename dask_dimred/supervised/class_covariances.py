"""The covariances of scikit-learn's LDA: one for each class, shrunk, and averaged by the priors.

Features that are NaN in every row take no part in the shrinking, and have zeros in the results.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.sums import Sums
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.covariance import Covariances, estimated, shrunk
from dask_dimred.parameters import is_number
from dask_dimred.supervised import class_passes as passes
from dask_dimred.supervised.labels import Labels
from dask_dimred.supervised.lda_options import Options


def _used(sums: Sums) -> Array:
    return np.setdiff1d(np.arange(len(sums.totals.within)), sums.left_out)


def _among_all(covariance: Array, sums: Sums) -> Array:
    used, whole = _used(sums), np.zeros_like(sums.totals.within)
    whole[np.ix_(used, used)] = covariance
    return whole


def by_fixed_shrinkage(options: Options, sums: Sums, within: Array) -> Covariances:
    """Shrink the classes' average covariance, which is the same as shrinking each."""
    found, used, amount = sums.totals, np.ix_(_used(sums), _used(sums)), float(options.rule)
    total = None
    if options.solver == "eigen":
        shares = found.counts / found.counts.sum()
        apart = (found.means - shares @ found.means) * np.sqrt(shares)[:, None]
        total = found.within / found.counts.sum() + apart.T @ apart
        total = _among_all(shrunk(total[used], amount), sums)
    return Covariances(_among_all(shrunk(within[used], amount), sums), total, amount)


def _averaged(
    options: Options, sums: Sums, priors: Array, of_class: Callable[[int], tuple[Array, float]]
) -> Covariances:
    """`of_class` gives a covariance and its shrinkage, and takes -1 for all the rows."""
    within, shrinkage = np.zeros((_used(sums).size,) * 2), 0.0
    for code, prior in enumerate(priors):
        covariance, amount = of_class(code)
        within, shrinkage = within + prior * covariance, shrinkage + prior * amount
    total = _among_all(of_class(-1)[0], sums) if options.solver == "eigen" else None
    return Covariances(
        _among_all(within, sums), total, None if np.isnan(shrinkage) else float(shrinkage)
    )


def _from_products(rule: str, sums: Sums, products: Array, code: int) -> tuple[Array, float]:
    counts, used = sums.totals.counts, _used(sums)
    n = counts.sum() if code < 0 else counts[code]
    scatter, squares = products[code][:, used[:, None], used]
    if not np.isfinite(squares).all():
        raise InputError("The fourth powers of the values in X overflow. Scale X down first.")
    return estimated(rule, n, scatter, squares)


def _from_rows(
    estimator: Any, used: Array, rows: Array, codes: Array, code: int
) -> tuple[Array, float]:
    own = copy.deepcopy(estimator)
    own.fit(rows[np.ix_((codes == code) | (code < 0), used)])
    covariance = np.atleast_2d(getattr(own, "covariance_", np.nan))
    if covariance.shape != (used.size, used.size) or not np.isfinite(covariance).all():
        raise InputError(
            f"The covariance_estimator, a {type(own).__name__}, gave no finite covariance_ of "
            f"{used.size:,} x {used.size:,} values. Give one of sklearn.covariance's."
        )
    return covariance, np.nan


def _covariances(options: Options, grid: Grid, labels: Labels, sums: Sums) -> Covariances:
    priors, rule = options.priors_for(sums.totals.counts), options.rule
    if is_number(rule):
        return by_fixed_shrinkage(options, sums, passes.weighted_pass(grid, labels, sums, priors))
    if isinstance(rule, str):
        of_class = partial(_from_products, rule, sums, passes.products_pass(grid, labels, sums))
    else:
        of_class = partial(
            _from_rows, rule, _used(sums), *passes.gathering_pass(grid, labels, sums)
        )
    return _averaged(options, sums, priors, of_class)


def covariance_stages(
    options: Options, matrix: Matrix, budget: Budget, labels: Stage[Labels], n_classes: int
) -> list[Stage[Any]]:
    """Declare the pass for the sums, and that for the covariances."""
    width, gathered = matrix.n_features, 0
    if is_number(options.rule):
        nbytes, remedy = 8 * width**2, "reduce the features with PCA first"
    elif isinstance(options.rule, str):
        nbytes = passes.products_bytes(n_classes, width)
        remedy = "leave out `solver` and give shrinkage='auto', which pools the classes"
    else:
        nbytes, gathered = 0, 8 * count_rows(matrix) * (width + 1)
        remedy = "give LedoitWolf() or OAS() as covariance_estimator, which need only sums"
    grid, cost = passes.grid_and_cost(matrix, budget, n_classes, nbytes + gathered)
    cost = replace(cost, remedy=remedy)
    sums = Stage(
        "class-scatter", passes.scatter_pass, grid, labels, options.standardises, cost=cost
    )
    cost = cost.counting(passes.labelled_pass_counts(grid, nbytes))
    return [sums, Stage(passes.COVARIANCES, _covariances, options, grid, labels, sums, cost=cost)]
