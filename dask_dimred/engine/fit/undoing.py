"""What a model's preprocessing has done to each feature, for results in the stored units."""

import warnings
from typing import Any

import numpy as np

from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import QualityWarning
from dask_dimred.numerics.blocks import Array

# In floating point the root of the cosine of 90 degrees is 8e-9, which stands for zero.
_NO_WEIGHT = 1e-7


def prepared_for(model: Any, X: Any) -> Matrix:
    """Give the rows as the first step of a model sees them."""
    with warnings.catch_warnings(action="ignore", category=QualityWarning):  # `transform` warns
        return steps_of(model)[0]._new_rows(X)


def recipe_in_force(model: Any, prepared: Matrix | None = None) -> Preprocessing | None:
    """Give the steps that some rows have been through. They may have their own climatology."""
    own = prepared.source.recipe if prepared else None
    return own if own and own.steps else getattr(steps_of(model)[0], "preprocessing_", None)


def reciprocal_factors(recipe: Preprocessing | None, width: int) -> Array:
    """Give what undoes the factors of each kept feature. Nothing undoes zero, so that gives NaN."""
    if recipe is None:
        return np.ones(width)
    weights = np.ones(width) if recipe.feature_weights is None else recipe.feature_weights.copy()
    for own in (weights[span] for span in recipe.variable_spans):
        own[~(own > _NO_WEIGHT * np.nanmax(own, initial=0))] = np.nan
    return recipe.feature_divisors / weights


def steps_that_divide_rows(recipe: Preprocessing | None) -> list[str]:
    return [name for name in (recipe.steps if recipe else ()) if name.startswith("normalize")]


def keeps_units(recipe: Preprocessing | None) -> bool:
    """Tell whether the prepared values, apart from any factors, have the stored units."""
    return not (recipe and (recipe.log1p or recipe.lost or steps_that_divide_rows(recipe)))
