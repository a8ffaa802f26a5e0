"""The dimensions and coordinates of a result, and a linear model's components on their grid."""

import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.features import (
    Features,
    coordinates_differ,
    named_grid,
    scalars_differ,
)
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.engine.fit.undoing import keeps_units, recipe_in_force
from dask_dimred.errors import InputError
from dask_dimred.methods import SHARES, method_of
from dask_dimred.numerics.blocks import Array, ranges
from dask_dimred.storage.atomic_group import is_array_name

COMPONENTS = "components"


def names_in(domain: Domain) -> list[str]:
    return [*domain.dims, *(each.name for each in domain.coordinates)]


def _renamed(domain: Domain, names: Mapping[str, str]) -> Domain:
    coordinates = [
        replace(each, name=names[each.name], dims=[names[dim] for dim in each.dims])
        for each in domain.coordinates
    ]
    return Domain([names[dim] for dim in domain.dims], domain.shape, coordinates)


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
    return _renamed(domain, names)


def _is_same(name: str, domain: Domain, other: Domain) -> bool:
    own, theirs = domain.along(name), other.along(name)
    if domain.sizes.get(name) != other.sizes.get(name) or (own is None) != (theirs is None):
        return False
    if own is None or theirs is None:
        return True
    alike = list(own.dims) == list(theirs.dims) and own.notes == theirs.notes
    along = all(_is_same(dim, domain, other) for dim in own.dims if dim != name)
    return alike and along and not coordinates_differ(own, theirs)


def grids_beside(features: Features, rows: Domain | None, taken: Collection[str]) -> list[Domain]:
    """Give the grid of each variable, under names that mean one thing in a whole result.

    Variables share the axes that are equal. Another axis of the same name gets its variable's.
    """
    grids: list[Domain] = []
    for variable in features.variables or [features]:
        grid = named_grid(variable)
        alike = grid.scalars.keys() & rows.scalars.keys() if rows else set()
        grid = grid.without(alike - scalars_differ(grid, rows or grid).keys())
        grid = apart_from(grid, [*taken, "sample", *(names_in(rows) if rows else ())])
        names = {name: name for name in names_in(grid)}
        for earlier, name in itertools.product(grids, names):
            if name in names_in(earlier) and not _is_same(name, grid, earlier):
                names[name] = f"{name}_{variable.name}"
        grids.append(_renamed(grid, names))
    return grids


def stored_features(model: Any) -> Features:
    """Describe the training features of a model or a pipeline, before any was left out."""
    first = steps_of(model)[0]
    if recipe := getattr(first, "preprocessing_", None):
        return recipe.features
    return Features(first.n_features_in_, getattr(first, "feature_names_in_", None))


def on_stored_features(values: Array, model: Any) -> Array:
    """Widen rows over a model's features to all stored ones, with NaN outside its `var_mask`."""
    recipe = getattr(steps_of(model)[0], "preprocessing_", None)
    if not recipe or recipe.var_mask is None:
        return values
    whole = np.full((len(values), recipe.var_mask.size), np.nan, values.dtype)
    whole[:, recipe.var_mask] = values
    return whole


def score_units(model: Any) -> str | None:
    """Give the units of the scores. Only those of PCA and SVD have any that can be named."""
    *before, last = steps_of(model)
    if before or "explained_variance" not in method_of(last).variances:
        return None
    if getattr(last, "scale_", None) is not None or getattr(last, "whiten", False):
        return "1"
    recipe = recipe_in_force(model)
    if recipe and recipe.variable_scale:
        return "1"
    return stored_features(model).units if keeps_units(recipe) else None


@dataclass(frozen=True)
class Maps:
    """For each component a value at each stored feature, NaN where that was left out.

    Attributes
    ----------
    values : ndarray
        Of the shape of `domain`, after the components.
    kind : {"components", "correlation", "covariance"}
    in_stored_units : bool
        Whether the values have the units of their variable, or else none.
    """

    values: Array
    features: Features
    variance_ratio: Array | None
    score_units: str | None
    kind: str = COMPONENTS
    in_stored_units: bool = False

    @classmethod
    def of(cls, model: Any, values: Array, **details: Any) -> "Maps":
        """Lay out values over the features that the model was given."""
        last, features = steps_of(model)[-1], stored_features(model)
        ratio = last.explained_variance_ratio_ if SHARES in method_of(last).variances else None
        values = on_stored_features(values, model).reshape(-1, *named_grid(features).shape)
        return cls(values, features, ratio, score_units(model), **details)

    @property
    def domain(self) -> Domain:
        return named_grid(self.features)

    @property
    def units(self) -> str | None:
        return self.features.units if self.in_stored_units else "1"

    def by_variable(self) -> list["Maps"]:
        variables = self.features.variables or [self.features]
        flat = self.values.reshape(len(self.values), -1)
        return [
            replace(self, values=flat[:, span].reshape(-1, *named_grid(own).shape), features=own)
            for own, span in zip(variables, ranges([own.count for own in variables]), strict=True)
        ]


def check_fitted(model: Any) -> None:
    if not hasattr(last := steps_of(model)[-1], "n_features_in_"):
        raise InputError(f"model is a {type(last).__name__} that is not fitted. Fit it first.")


def maps_of(model: Any) -> Maps | None:
    """Give the components of a linear model, which scalers may come before; None for any other."""
    check_fitted(model)
    *before, last = steps = steps_of(model)
    if not method_of(last).linear or not all(method_of(step).keeps_features for step in before):
        return None
    values = np.array(last.components_)
    for step in steps:
        values[:, getattr(step, "empty_features_", [])] = np.nan
    return Maps.of(model, values)
