"""From the sums of the classes to the fitted attributes of LDA."""

from typing import Any

import numpy as np

from dask_dimred.engine.fit.sums import WIDEST_KEPT, Sums
from dask_dimred.errors import warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.classes import ClassScatter
from dask_dimred.numerics.supervised.covariance import Covariances, shrunk
from dask_dimred.numerics.supervised.discriminant import (
    Discriminant,
    discriminant,
    feature_scale,
    scaled_covariance,
    widest_directions,
)
from dask_dimred.supervised.class_covariances import by_fixed_shrinkage
from dask_dimred.supervised.lda_options import Options

_MUCH_UNUSED = 1e-3
# Any log of a prior below this one gives a probability of 0, and stays finite in float32.
_NEVER = -1e30


def with_rows(found: ClassScatter) -> ClassScatter:
    """Leave out the classes that `partial_fit` has only been told of."""
    seen = found.counts > 0
    return ClassScatter(found.counts[seen], found.means[seen], found.within)


def _pooled(
    options: Options, found: ClassScatter, priors: Array, second: float | Covariances | None
) -> tuple[Discriminant, Covariances]:
    """Solve with one covariance of all rows, each taken about the mean of its class."""
    shrinkage = second if isinstance(second, float) else float(options.shrinkage or 0)
    scale = feature_scale(found) if options.standardises else np.ones(len(found.within))
    covariance = shrunk(scaled_covariance(found, scale), shrinkage)
    solved = discriminant(
        found, priors, covariance, scale, options.tol, against_first=options.solver == "svd"
    )
    if isinstance(second, Covariances):  # only to be stored, as in scikit-learn
        return solved, second
    covariance *= np.outer(scale, scale)
    return solved, Covariances(covariance, None, shrinkage)


def _components(
    options: Options, solved: Discriminant, total: Array | None, n_classes: int
) -> dict[str, Any]:
    directions, ratios = solved.directions, solved.ratios
    if total is not None:
        directions, ratios = widest_directions(solved.whitening, total)
    k = options.n_components or max(1, min(ratios.size, n_classes - 1))
    # Shrinkage can make some variances of "eigen" negative, and even their sum.
    whole = ratios.sum() if ratios.sum() > 0 else np.abs(ratios).sum() or 1
    if nulls := max(0, k - ratios.size):
        warn(
            f"The class means differ in {ratios.size} direction(s), so {nulls} of the {k} "
            "components were set to zero. Ask for fewer."
        )
    return {
        "components_": np.pad(directions[:k], ((0, nulls), (0, 0))),
        "scalings_": directions.T,
        "explained_variance_ratio_": np.pad(ratios[:k] / whole, (0, nulls)),
        "n_components_": k,
    }


def _coefficients(
    options: Options, solved: Discriminant, classes: ClassScatter, priors: Array
) -> dict[str, Array]:
    """Give the linear function of a row that is the log of each class's probability."""
    centre, whitening = solved.centre, solved.whitening
    axes = whitening if options.by_class else solved.directions.T
    places = (classes.means - centre) @ axes * (classes.counts > 0)[:, None]
    log_priors = np.log(priors, out=np.full(priors.size, _NEVER), where=priors > 0)
    coef, intercept = places @ axes.T, log_priors - np.square(places).sum(axis=1) / 2
    shared = priors.size > 2 and (options.by_class or options.shrinkage is not None)
    baseline = whitening @ (centre @ whitening) * shared
    if options.solver is not None:
        coef, intercept = coef + baseline, intercept - (coef + baseline / 2) @ centre
        if priors.size == 2:
            coef, intercept = np.diff(coef, axis=0), np.diff(intercept)
    return {"coef_": coef, "intercept_": intercept, "baseline_": baseline}


def solution(options: Options, sums: Sums, second: Any) -> dict[str, Any]:
    """`second` is the result of a second pass: the pooled shrinkage, the `Covariances`, or None."""
    found, seen = with_rows(sums.totals), sums.totals.counts > 0
    priors, n = options.priors_for(sums.totals.counts), int(found.counts.sum())
    if (
        options.priors is not None
        and abs((given := np.sum(options.priors, dtype=float)) - 1) > 1e-4
    ):
        warn(f"The priors have a sum of {given:.4g}, and were divided by it.", UserWarning)

    if options.by_class:
        covariances = second or by_fixed_shrinkage(options, sums, found.within / n)
        ones = np.ones(len(found.within))
        solved = discriminant(found, priors[seen], covariances.within, ones, tolerance=0)
    else:
        solved, covariances = _pooled(options, found, priors[seen], second)
    solved.directions[:, sums.left_out] = solved.whitening[sums.left_out] = 0
    if solved.unused > _MUCH_UNUSED:
        remedy = "Use shrinkage='auto', or a number"
        remedy += ", under another solver" * (options.solver == "svd")
        warn(
            f"{solved.unused:.1%} of the variance between the classes lies where the rows do "
            "not vary within them, and was left unused. That happens with few rows for the "
            f"features, or a feature that repeats the label. {remedy}."
        )

    squares = found.within.diagonal() + found.counts @ (found.means - solved.centre) ** 2
    stores = options.store_covariance or options.by_class
    return {
        **_components(options, solved, covariances.total, found.counts.size),
        **_coefficients(options, solved, sums.totals, priors),
        **({"covariance_": covariances.within} if stores else {}),
        "solver_": options.solver,
        "classes_": sums.classes,
        "priors_": priors,
        "means_": np.where(seen[:, None], sums.totals.means, np.nan),
        "xbar_": solved.centre,
        "extent_": np.stack([solved.centre, np.sqrt(squares / n)]),
        "shrinkage_": covariances.shrinkage,
        "n_samples_": n,
        "empty_features_": sums.left_out,
        "sums_": sums if len(found.within) <= WIDEST_KEPT else None,
    }
