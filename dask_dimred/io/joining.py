"""The descriptions of several stores as that of one, and the samples that those repeat."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from dask_dimred import settings
from dask_dimred.engine.compute.targets import BYTES_PER_LABEL, lazy_labels
from dask_dimred.engine.data.coordinates import Coordinate, Domain, as_text
from dask_dimred.engine.data.features import (
    Features,
    check_features,
    domains_differ,
    names_differ,
    scalars_differ,
)
from dask_dimred.engine.data.readers.joined import JoinedMatrix
from dask_dimred.engine.data.realigning import check_related, places_of, realigned
from dask_dimred.engine.data.samples import Samples, StoredRows
from dask_dimred.engine.data.source import Source
from dask_dimred.errors import InputError, LeftOutWarning, optional, warn
from dask_dimred.numerics.blocks import Array, ranges

_MOST_COMPARED = 10**6
_CODING = ("units", "calendar")
_STORE = "store"
JOINS = ("exact", "inner", "outer")


def _coding(coordinate: Coordinate) -> tuple[Any, ...]:
    is_text = coordinate.values.dtype.kind == "O"
    return *map(coordinate.attributes.get, _CODING), coordinate.packing, is_text


def _joined_coordinate(parts: Sequence[Coordinate], axis: int) -> Coordinate | None:
    first = parts[0]
    if all(_coding(part) == _coding(first) for part in parts):
        return replace(first, values=da.concatenate([lazy_labels(at.values) for at in parts], axis))
    variables = [part.variable() for part in parts]
    if {own.dtype.kind for own in variables} == {"M", "O"}:  # NumPy's times end in 2262
        variables = [part.variable(use_cftime=True) for part in parts]
    kinds = {
        (own.dtype.kind, own.attrs.get("units"), getattr(own.values.flat[0], "calendar", None))
        for own in variables
    }
    if len(kinds) > 1:
        return None
    # Each yearly store tends to count its times from its own first day.
    xr = optional("xarray", "xarray", "Joining coordinates")
    return Coordinate.of_variable(first.name, xr.Variable.concat(variables, first.dims[axis]))


def _other_axes(domain: Domain) -> Domain:
    own = [each for each in domain.coordinates if domain.dims[0] not in each.dims]
    return Domain(domain.dims[1:], domain.shape[1:], own)


def _varying(domains: Sequence[Domain], labels: Sequence[str]) -> set[str]:
    """Name the coordinates of a single value that differ among the stores, or that some lack."""
    names = {name for domain in domains for name in domain.scalars}
    unlike: dict[str, str] = {}
    for domain, label in zip(domains, labels, strict=True):
        for name, found in scalars_differ(domain, domains[0]).items():
            own = domain.scalars[name]
            if name not in unlike and not (own.is_time or own.is_member):
                warn(
                    f"{label} may not hold the same quantity as {labels[0]}: {found}. Check that "
                    "they belong together. If so, drop that coordinate from either."
                )
            unlike[name] = found
    return {name for name in names if name in unlike or any(name not in f.scalars for f in domains)}


def _by_sample(domain: Domain, names: set[str], everywhere: set[str]) -> Domain:
    """Give each sample the value of its store, for those of `names` that all stores have."""
    own = [domain.scalars[name] for name in sorted(names & everywhere)]
    lines = [each.repeated(domain.dims[0], domain.shape[0]) for each in own if not each.role]
    rest = domain.without(names & domain.scalars.keys())
    return replace(rest, coordinates=[*rest.coordinates, *lines])


def _joined_domain(domains: Sequence[Domain], labels: Sequence[str]) -> Domain:
    first, dim = domains[0], domains[0].dims[0]
    rest = _other_axes(first)
    for domain, label in zip(domains, labels, strict=True):
        unlike = [*domain.shape[1:]] != [
            *rest.shape
        ] and f"its samples are {domain}, and not {first}"
        if found := unlike or domains_differ(_other_axes(domain), rest):
            raise InputError(
                f"{label} cannot be joined to {labels[0]} along {dim!r}: {found}. Put the "
                "dimension in which the stores differ first in sample_dims."
            )
    coordinates = list(rest.coordinates)
    for own in first.coordinates:
        if dim not in own.dims or own.name == _STORE:
            continue
        parts = [part for domain in domains if (part := domain.along(own.name))]
        alike = [list(part.dims) for part in parts] == [list(own.dims)] * len(domains)
        if joined := alike and _joined_coordinate(parts, list(own.dims).index(dim)):
            coordinates.append(joined)
        else:
            warn(
                f"The stores do not all have the same kind of {own.name!r}, so outputs lack it. "
                "Give it the same units and calendar in each."
            )
    height = max(1, settings.block_size() // BYTES_PER_LABEL)
    homes = [
        da.full(domain.shape[0], label, dtype=object, chunks=height)
        for domain, label in zip(domains, labels, strict=True)
    ]
    coordinates.append(Coordinate(_STORE, [dim], da.concatenate(homes)))
    return Domain(
        first.dims, [sum(domain.shape[0] for domain in domains), *rest.shape], coordinates
    )


def _detail(features: Features) -> tuple[bool, int]:
    return features.names is not None, len(features.domain.coordinates) if features.domain else 0


def _without(features: Features, scalars: set[str]) -> Features:
    domain = features.domain
    return replace(features, domain=domain and domain.without(scalars & domain.scalars.keys()))


def _joined_names(lists: Sequence[Array], labels: Sequence[str], join: str) -> Array:
    """Give the names of the joined features, in the order in which they first occur."""
    first, sets = lists[0], [set(own) for own in lists]
    for own, members, label in zip(lists, sets, labels, strict=True):
        check_related(own, first, label, labels[0])
        if join == "exact" and members != sets[0]:
            raise InputError(
                f"The features of {label} should match those of {labels[0]}, but "
                f"{names_differ(own, first)}. Pass join='inner' to keep those that all stores "
                "have, or join='outer' to give a store zeros for those that it lacks."
            )
    every = dict.fromkeys(name for own in lists for name in own)
    shared = set.intersection(*sets)
    if join == "inner" and not shared:
        raise InputError("No feature is in all of the stores. Use join='outer', or fewer stores.")
    return np.array([name for name in every if join == "outer" or name in shared], object)


def _aligned(
    features: Sequence[Features], labels: Sequence[str], join: str | Features
) -> tuple[Features, list[Array | None]]:
    """Give the joined features, and each store's columns for them unless those are in place."""
    best = max(range(len(features)), key=lambda at: _detail(features[at]))
    known, lists = features[best], [own.names for own in features if own.names is not None]
    if len(lists) < len(features) or all(np.array_equal(own, lists[0]) for own in lists):
        for own, label in zip(features, labels, strict=True):
            check_features(own, known, label, labels[best])
        return known, [None] * len(features)
    if isinstance(join, Features):
        assert join.names is not None
        return join, [places_of(join.names, own, "", "", vital=own[:0]) for own in lists]
    names = _joined_names(lists, labels, join)
    places = [
        places_of(names, own, label, "the other stores")
        for own, label in zip(lists, labels, strict=True)
    ]
    for own, at, label in zip(features, places, labels, strict=True):
        both = (at >= 0) & (places[best] >= 0)
        check_features(own.take(at[both]), known.take(places[best][both]), label, labels[best])
    sets = [set(own) for own in lists]
    if count := (every := len(set.union(*sets))) - len(set.intersection(*sets)):
        done = "are left out" if join == "inner" else "are zero in the others"
        fact = f"{count:,} of the {every:,} features are in only some of the stores"
        warn(f"{fact}, and {done}.", LeftOutWarning)
    joined = replace(known.take(places[best]), names=names)
    if joined.domain and (places[best] < 0).any():  # its coordinates do not cover the others
        along = {own.name for own in joined.domain.coordinates if own.dims}
        joined = replace(joined, domain=joined.domain.without(along))
    in_place = [np.array_equal(own, names) for own in lists]
    return joined, [None if same else at for at, same in zip(places, in_place, strict=True)]


def join_sources(sources: Sequence[Source], join: str | Features = "exact") -> Source:
    """Match the features. The coordinate "store" then says where each row is from.

    `join` may be a model's features, to which stores that differ are then brought unchecked.
    """
    if len(sources) == 1:
        return sources[0]
    parts = [source.stored for source in sources if source.stored]
    recipes = [source.recipe for source in sources if source.recipe]
    domains = [source.samples.domain for source in sources if source.samples.domain]
    labels = [part.label for part in parts]
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{label} is listed {count} times. List each store once.")
    varying = _varying(domains, labels)
    everywhere = set.intersection(*(set(domain.scalars) for domain in domains))
    domains = [_by_sample(domain, varying, everywhere) for domain in domains]
    recipes = [replace(each, features=_without(each.features, varying)) for each in recipes]
    features, places = _aligned([recipe.features for recipe in recipes], labels, join)
    parts = [
        own if at is None else realigned(own, at) for own, at in zip(parts, places, strict=True)
    ]
    best = max(recipes, key=lambda recipe: _detail(recipe.features))
    if len(keys := {recipe.key for recipe in recipes if recipe.key}) > 1:
        warn(f"The stores hold arrays of different names, {sorted(keys)}. Check that they agree.")
    if len({recipe.features.logged for recipe in recipes}) > 1:
        warn("Only some of the stores have uns/log1p. Check that all hold the same kind of values.")
    whole, first = _joined_domain(domains, labels), sources[0].samples.stored
    heights = [domain.shape[0] for domain in domains]
    stored = first and StoredRows(whole, first.order, heights)
    samples = Samples(whole, gaps=any(own.samples.gaps for own in sources), stored=stored)
    inputs = tuple(signature for source in sources for signature in source.inputs)
    return Source(
        JoinedMatrix(parts), inputs, samples, features.names, replace(best, features=features)
    )


def _share(names: Array, share: float) -> set[str]:
    """Pick by the name alone, so that every store picks the same."""
    limit = share * 2**32
    return {name for name in map(str, names) if zlib.crc32(name.encode()) < limit}


def _shared_names(parts: Sequence[Any]) -> list[str]:
    """List names that several of the parts have. Of over a million, a fair share is compared."""
    share = _MOST_COMPARED / sum(map(len, parts))
    pick = dask.delayed(_share)
    blocks = [[pick(own, share) for own in lazy_labels(part).to_delayed()] for part in parts]
    counts = Counter(name for own in dask.compute(*blocks) for name in set().union(*own))
    return sorted(name for name, count in counts.items() if count > 1)


def _first_time(times: Coordinate) -> object:
    try:
        return as_text(times.variable().values[0])
    except InputError:
        return f"{times.values[0]} {times.time_coding['units']}"


def _by_member(whole: Domain, spans: Sequence[slice]) -> list[list[slice]]:
    """Group the stores by the one member of an ensemble that each holds, if they say so."""
    along = [own for own in whole.coordinates if own.is_member and [*own.dims] == [whole.dims[0]]]
    columns = [np.asarray(own.values) for own in along]
    found = [[frozenset(column[span]) for span in spans] for column in columns]
    steady = [members for members in found if all(len(each) == 1 for each in members)]
    groups = defaultdict(list)
    for span, *members in zip(spans, *steady, strict=True):
        groups[tuple(members)].append(span)
    return list(groups.values())


def _repeated(times: Array, spans: Sequence[slice]) -> Array:
    distinct = np.hstack([np.unique(times[own]) for own in spans])
    values, counts = np.unique(distinct, return_counts=True)
    return values[counts > 1]


def report_repeats(whole: Domain, heights: Sequence[int]) -> None:
    """Warn of samples that several stores have, by their times or their names."""
    index = whole.ids or whole.along(whole.dims[0])
    spans = ranges([height for height in heights if height])
    if index and index.time_coding:
        times = np.asarray(index.values)
        found = [_repeated(times, own) for own in _by_member(whole, spans)]
        if (repeated := np.unique(np.hstack(found))).size:
            warn(
                f"The stores overlap: {repeated.size:,} time(s) are in more than one, from "
                f"{_first_time(replace(index, values=repeated))}, and count as often. Cut them to "
                "separate periods. If they are members of an ensemble, give each a coordinate "
                "'member' with a single value."
            )
    elif index and (whole.ids or index.values.dtype.kind == "O"):
        names = _shared_names([index.values[own] for own in spans])
        for name in names[:1]:
            warn(
                f"The stores repeat the names of some rows, such as {name!r}. If those are the "
                "same samples, they count twice: keep each in one store. If not, make the names "
                "unique, or tell them apart in the output by its coordinate 'store'."
            )
