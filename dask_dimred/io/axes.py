"""The dimensions and coordinates of a result, and a linear model's components on their grid."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.features import Features, named_grid
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError
from dask_dimred.methods import SHARES, method_of
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.atomic_group import is_array_name


def names_in(domain: Domain) -> list[str]:
    return [*domain.dims, *(each.name for each in domain.coordinates)]


def apart_from(domain: Domain, taken: Collection[str]) -> Domain:
    """Rename what an output has another use for, or cannot store under its name."""
    own = names_in(domain)
    names = {name: name for name in own}
    for place, name in enumerate(names):
        if name in taken or not is_array_name(name):
            new = name if is_array_name(name) else f"axis_{place}"
            new = "sample" if place == 0 and "sample" not in {*taken, *own} else new
            while new in taken or new in own:
                new += "_"
            names[name] = new
    coordinates = [
        replace(each, name=names[each.name], dims=[names[dim] for dim in each.dims])
        for each in domain.coordinates
    ]
    return Domain([names[dim] for dim in domain.dims], domain.shape, coordinates)


@dataclass(frozen=True)
class Maps:
    """Components over all stored features, NaN where one was left out, and the grid of those."""

    values: Array
    domain: Domain
    variance_ratio: Array | None


def maps_of(model: Any) -> Maps | None:
    """Give the components of a linear model, which scalers may come before; None for any other."""
    *before, last = steps = steps_of(model)
    if not hasattr(last, "n_features_in_"):
        raise InputError(f"model is a {type(last).__name__} that is not fitted. Fit it first.")
    method = method_of(last)
    if not method.linear or not all(method_of(step).keeps_features for step in before):
        return None
    values = np.array(last.components_)
    for step in steps:
        values[:, getattr(step, "empty_features_", [])] = np.nan
    recipe = getattr(steps[0], "preprocessing_", None)
    names = getattr(steps[0], "feature_names_in_", None)
    if recipe and recipe.var_mask is not None:
        whole = np.full((len(values), recipe.var_mask.size), np.nan, values.dtype)
        whole[:, recipe.var_mask] = values
        values = whole
    domain = named_grid(recipe.features if recipe else Features(values.shape[1], names))
    ratio = last.explained_variance_ratio_ if SHARES in method.variances else None
    return Maps(values.reshape(len(values), *domain.shape), domain, ratio)
