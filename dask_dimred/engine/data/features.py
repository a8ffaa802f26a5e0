"""What the columns of a matrix are, and how those of two matrices differ."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.blocks import Array

_MOST_NAMED = 5
_SAME_FEATURES = "Give the same features in the same order."
_SAME_GRID = "Give the same grid: select the same cells, or regrid."
# The attributes of a grid mapping that restate its parameters, or only describe it.
_NOT_COMPARED = {"crs_wkt", "spatial_ref", "GeoTransform", "proj4", "long_name", "comment"}


@dataclass(frozen=True, eq=False)
class Features:
    """`fit` records this, and `transform` compares it.

    Attributes
    ----------
    domain : Domain or None
        The grid, if the features have several axes or a named one.
    logged : bool
        Whether the store says that the values are logarithms.
    name, long_name : str or None
        Those of the variable.
    stored_dims : sequence of str
        Its dimensions, those of the samples among them, in their stored order.
    variables : sequence of Features
        Those of each variable, if several lie side by side. The whole then has no grid.
    """

    count: int
    names: Array | None = None
    domain: Domain | None = None
    units: str | None = None
    logged: bool = False
    name: str | None = None
    stored_dims: Sequence[str] = ()
    variables: Sequence["Features"] = ()
    long_name: str | None = None

    def take(self, places: Array) -> "Features":
        """Give some of these features, which have names and so lie along one axis."""
        assert self.names is not None
        domain = self.domain
        if domain:
            own = [replace(c, values=c.values[places]) if c.dims else c for c in domain.coordinates]
            domain = Domain(domain.dims, [places.size], own)
        return replace(self, count=places.size, names=self.names[places], domain=domain)


def named_grid(features: Features) -> Domain:
    """Give the axes of the features, with any names as a coordinate."""
    domain = features.domain or Domain(["feature"], [features.count])
    if features.names is None:
        return domain
    named = Coordinate(domain.dims[0], domain.dims, features.names)
    return replace(domain, coordinates=[named, *domain.coordinates])


def names_of(table: Any) -> Array | None:
    """Take a data frame's column names, if all are text, as scikit-learn does."""
    names = list(getattr(table, "columns", ()))
    named = names and all(isinstance(name, str) for name in names)
    return np.array(names, dtype=object) if named else None


def some_of(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_MOST_NAMED])) + ", ..." * (len(names) > _MOST_NAMED)


def names_differ(names: Array, known: Array) -> str | None:
    if np.array_equal(names, known):
        return None
    own, theirs = set(names), set(known)
    lacking = [name for name in known if name not in own]
    extra = [name for name in names if name not in theirs]
    found = [f"{len(lacking):,} are absent ({some_of(lacking)})"] if lacking else []
    found += [f"{len(extra):,} are new ({some_of(extra)})"] if extra else []
    if names.size == known.size:
        first = int(np.argmax(names != known))
        found = found or ["they are in another order"]
        found.append(f"column {first} is {names[first]!r}, and was {known[first]!r}")
    return "the names differ: " + "; ".join(found or ["some are repeated"])


def _slack(own: Array, theirs: Array) -> float:
    """Allow for rounding, but for no more than a small part of a cell."""
    size = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    theirs = np.atleast_1d(theirs)
    steps = np.hstack([np.abs(np.diff(theirs, axis=axis)).ravel() for axis in range(theirs.ndim)])
    cell = np.median(steps[steps > 0]) if (steps > 0).any() else np.inf
    rounding = np.finfo(np.float32).eps * (np.float32 in (own.dtype, theirs.dtype))
    return float(max(rounding * size, min(1e-6 * size, cell / 100)))


def coordinates_differ(given: Coordinate, known: Coordinate) -> str | None:
    """Compare two coordinates, of which either may have been rounded to float32."""
    recoded = given.time_coding != known.time_coding or given.packing or known.packing
    own, theirs = (
        np.asarray(each.variable().values if recoded else each.values) for each in (given, known)
    )
    if own.shape != theirs.shape:
        return f"the coordinate {given.name!r} has the shape {own.shape}, and had {theirs.shape}"
    kinds = {own.dtype.kind, theirs.dtype.kind}
    if "f" in kinds and kinds <= {*"iuf"} and not known.time_coding:
        slack = _slack(own, theirs.astype(np.promote_types(theirs.dtype, np.float32)))
        unequal = ~np.isclose(own, theirs, rtol=0, atol=slack, equal_nan=True)
    else:
        unequal = own.astype(object) != theirs.astype(object)
    if not np.any(unequal):
        return None
    if not own.ndim:
        return f"the coordinate {given.name!r} is {own}, and was {theirs}"
    at = int(unequal.argmax())
    return (
        f"the coordinate {given.name!r} differs at {unequal.sum():,} of {unequal.size:,} places, "
        f"first at {at}, where it is {own.flat[at]} and was {theirs.flat[at]}"
    )


def _by_cell(coordinate: Coordinate, domain: Domain) -> Coordinate:
    values = domain.spread(coordinate.dims, np.asarray(coordinate.values))
    return replace(coordinate, dims=["cell"], values=values)


def _runs_in_time(domain: Domain) -> bool:
    return any(each.time_coding and each.name in domain.dims for each in domain.coordinates)


def domains_differ(given: Domain, known: Domain) -> str | None:
    turned = set(given.dims) == set(known.dims) and list(given.dims) != list(known.dims)
    alike = list(given.shape) == list(known.shape) and not turned
    # A flat matrix may well hold the same cells as a grid. Only its coordinates can tell.
    flat = 1 in (len(given.dims), len(known.dims))
    unrelated = set(given.dims).isdisjoint(known.dims) and "dim_1" not in {*given.dims, *known.dims}
    if not (alike or flat) or (unrelated and _runs_in_time(given) != _runs_in_time(known)):
        return f"the grid is {given}, and was {known}"
    if np.prod(given.shape) != np.prod(known.shape):
        return None
    renamed = dict(zip(given.dims, known.dims, strict=True)) if alike else {}
    given, known = given.without(given.scalars), known.without(known.scalars)
    by_name = {each.usual_name: each for each in known.coordinates}
    by_meaning = {each.geographic: each for each in known.coordinates if each.geographic}
    for own in given.coordinates:
        theirs = by_name.get(own.usual_name) or known.along(renamed.get(own.name, own.name))
        theirs = theirs or by_meaning.get(own.geographic or "")
        if theirs and [renamed.get(dim) for dim in own.dims] != list(theirs.dims):
            own, theirs = _by_cell(own, given), _by_cell(theirs, known)
        if theirs and (found := coordinates_differ(own, theirs)):
            return found
    return None


def _axis_remedy(own: Coordinate, theirs: Coordinate) -> str | None:
    """Say how to mend an axis that has the known places, but counts or orders them otherwise."""
    pair = [np.asarray(each.values) for each in (own, theirs)]
    plain = not (own.packing or theirs.packing or own.time_coding or theirs.time_coding)
    if not plain or any(each.dtype.kind not in "iuf" or each.size < 2 for each in pair):
        return None
    mine, known = (each.astype(float) for each in pair)
    near, name = np.abs(np.diff(known)).min() / 100, own.name
    if np.allclose(mine, known, rtol=0, atol=near):
        return f"They differ by rounding alone: copy {name!r} with xarray's assign_coords."
    if np.allclose(mine[::-1], known, rtol=0, atol=near):
        return f"It runs the other way: reverse {name!r} with xarray's isel or sortby."
    west = known.min() - near
    turned = np.sort((mine - west) % 360 + west)
    if own.geographic == "lon" and np.allclose(turned, known, rtol=0, atol=near):
        return (
            f"The longitudes start elsewhere: make {name!r} run from {known[0]:g} to "
            f"{known[-1]:g} with xarray's assign_coords and sortby."
        )
    return None


def _grid_remedy(given: Domain, known: Domain) -> str:
    """Say how a map comes to lie on the known grid."""
    if not (given.is_map and known.is_map) or _runs_in_time(given) != _runs_in_time(known):
        return _SAME_FEATURES
    if given.sizes == known.sizes and list(given.dims) != list(known.dims):
        return f"Put the axes in the order {list(known.dims)} with xarray's transpose."
    single = [dim for dim, size in given.sizes.items() if size == 1 and dim not in known.dims]
    if single and len(given.dims) > len(known.dims):
        return f"Remove the axis {single[0]!r} with xarray's squeeze."
    if list(given.shape) == list(known.shape):
        for own, theirs in zip(
            map(given.along, given.dims), map(known.along, known.dims), strict=True
        ):
            if own and theirs and coordinates_differ(own, theirs):
                return _axis_remedy(own, theirs) or _SAME_GRID
    return _SAME_GRID


def _projections_differ(given: Coordinate, known: Coordinate) -> str | None:
    """Compare CF's parameters, or else the text that stands for them, which has many spellings."""
    own, theirs = given.attributes, known.attributes
    names = sorted(own.keys() & theirs.keys() - _NOT_COMPARED)
    for name in names if "grid_mapping_name" in names else {"crs_wkt"} & own.keys() & theirs.keys():
        values = own[name], theirs[name]
        numeric = all(np.asarray(value).dtype.kind in "iuf" for value in values)
        alike = np.size(values[0]) == np.size(values[1])
        if not (alike and np.allclose(*values) if numeric else values[0] == values[1]):
            return f"the map projection has the {name} {values[0]!r:.80}, and had {values[1]!r:.80}"
    return None


def scalars_differ(given: Domain, known: Domain) -> dict[str, str]:
    """Say how the coordinates of a single value differ, and the projections, by their names."""
    found = {
        name: coordinates_differ(own, known.scalars[name])
        for name, own in given.scalars.items()
        if name in known.scalars and not own.role
    }
    if given.projection and known.projection:
        found[given.projection.name] = _projections_differ(given.projection, known.projection)
    return {name: text for name, text in found.items() if text}


def _check_variables(given: Features, known: Features, who: str, whose: str) -> None:
    own, theirs = ([each.name for each in side.variables or [side]] for side in (given, known))
    moved = any(name in theirs and theirs.index(name) != at for at, name in enumerate(own))
    if moved or len(own) != len(theirs):
        raise InputError(
            f"{who} has {f'the variables {own}' if given.variables else 'one variable'}, and "
            f"{whose} has {theirs if known.variables else 'one'}. Give the same, in that order."
        )
    if own != theirs:
        warn(f"{who} has the variables {own}, and {whose} has {theirs}. Check that they agree.")
    for mine, other in zip(given.variables, known.variables, strict=True):
        check_features(mine, other, f"{mine.name!r} in {who}", f"{other.name!r} in {whose}")


def check_features(given: Features, known: Features, who: str, whose: str) -> None:
    """Refuse other features than the `known` ones. What either leaves unsaid is not compared."""
    if (given.variables or known.variables) and all(
        side.variables or (side.domain and len(side.domain.dims) > 1) for side in (given, known)
    ):
        _check_variables(given, known, who, whose)
    found, remedy = None, _SAME_FEATURES
    if given.names is not None and known.names is not None:
        found = names_differ(given.names, known.names)
    if not found and given.domain and known.domain:
        found = domains_differ(given.domain, known.domain)
        remedy = _grid_remedy(given.domain, known.domain) if found else remedy
    if found:
        raise InputError(
            f"The features of {who} should match those of {whose}, but {found}. {remedy}"
        )
    if given.count != known.count:
        raise InputError(
            f"{who} has {given.count} features, but {whose} is expecting {known.count} features "
            "as input. Check that they belong together."
        )
    if given.domain and known.domain:
        members = {name for name, own in given.domain.scalars.items() if own.is_member}
        if unlike := scalars_differ(given.domain.without(members), known.domain):
            warn(
                f"{who} may not hold the same quantity as {whose}: {'; '.join(unlike.values())}. "
                "Check that they belong together. If so, drop that coordinate from either."
            )
    if given.units and known.units and given.units != known.units:
        warn(
            f"The values of {who} are in {given.units!r}, and those of {whose} in {known.units!r}. "
            "Convert them, unless these are two names of one unit."
        )
