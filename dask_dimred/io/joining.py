"""The descriptions of several stores as that of one, joined along the samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import dask.array as da

from dask_dimred import settings
from dask_dimred.engine.compute.targets import BYTES_PER_LABEL
from dask_dimred.engine.data.coordinates import Coordinate, Frame
from dask_dimred.engine.data.features import Features, check_features, frames_differ, scalars_differ
from dask_dimred.engine.data.readers.joined import JoinedMatrix
from dask_dimred.engine.data.samples import Samples, StoredRows
from dask_dimred.engine.data.source import Source
from dask_dimred.errors import InputError, optional, warn

_CODING = ("units", "calendar")
_STORE = "store"


def _coding(coordinate: Coordinate) -> tuple[Any, ...]:
    is_text = coordinate.values.dtype.kind == "O"
    return *map(coordinate.attributes.get, _CODING), coordinate.packing, is_text


def _joined_coordinate(parts: Sequence[Coordinate], axis: int) -> Coordinate | None:
    first = parts[0]
    if all(_coding(part) == _coding(first) for part in parts):
        return replace(first, values=da.concatenate([part.values for part in parts], axis))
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


def _other_axes(frame: Frame) -> Frame:
    own = [each for each in frame.coordinates if frame.dims[0] not in each.dims]
    return Frame(frame.dims[1:], frame.shape[1:], own)


def _varying(frames: Sequence[Frame], labels: Sequence[str]) -> set[str]:
    """Name the coordinates of a single value that differ among the stores, or that some lack."""
    names = {name for frame in frames for name in frame.scalars}
    unlike: dict[str, str] = {}
    for frame, label in zip(frames, labels, strict=True):
        for name, found in scalars_differ(frame, frames[0]).items():
            if name not in unlike and not frame.scalars[name].is_time:
                warn(
                    f"{label} may not hold the same quantity as {labels[0]}: {found}. Check that "
                    "they belong together. If so, drop that coordinate from either."
                )
            unlike[name] = found
    return {name for name in names if name in unlike or any(name not in f.scalars for f in frames)}


def _by_sample(frame: Frame, names: set[str], everywhere: set[str]) -> Frame:
    """Give each sample the value of its store, for those of `names` that all stores have."""
    own = [frame.scalars[name] for name in sorted(names & everywhere)]
    lines = [each.repeated(frame.dims[0], frame.shape[0]) for each in own if not each.role]
    rest = frame.without(names & frame.scalars.keys())
    return replace(rest, coordinates=[*rest.coordinates, *lines])


def _joined_frame(frames: Sequence[Frame], labels: Sequence[str]) -> Frame:
    first, dim = frames[0], frames[0].dims[0]
    rest = _other_axes(first)
    for frame, label in zip(frames, labels, strict=True):
        unlike = [*frame.shape[1:]] != [*rest.shape] and f"its samples are {frame}, and not {first}"
        if found := unlike or frames_differ(_other_axes(frame), rest):
            raise InputError(
                f"{label} cannot be joined to {labels[0]} along {dim!r}: {found}. Put the "
                "dimension in which the stores differ first in sample_dims."
            )
    coordinates = list(rest.coordinates)
    for own in first.coordinates:
        if dim not in own.dims or own.name == _STORE:
            continue
        parts = [part for frame in frames if (part := frame.along(own.name))]
        alike = [list(part.dims) for part in parts] == [list(own.dims)] * len(frames)
        if joined := alike and _joined_coordinate(parts, list(own.dims).index(dim)):
            coordinates.append(joined)
        else:
            warn(
                f"The stores do not all have the same kind of {own.name!r}, so outputs lack it. "
                "Give it the same units and calendar in each."
            )
    height = max(1, settings.block_size() // BYTES_PER_LABEL)
    homes = [
        da.full(frame.shape[0], label, dtype=object, chunks=height)
        for frame, label in zip(frames, labels, strict=True)
    ]
    coordinates.append(Coordinate(_STORE, [dim], da.concatenate(homes)))
    return Frame(first.dims, [sum(frame.shape[0] for frame in frames), *rest.shape], coordinates)


def _detail(features: Features) -> tuple[bool, int]:
    return features.names is not None, len(features.frame.coordinates) if features.frame else 0


def _without(features: Features, scalars: set[str]) -> Features:
    frame = features.frame
    return replace(features, frame=frame and frame.without(scalars & frame.scalars.keys()))


def join_sources(sources: Sequence[Source]) -> Source:
    """Check that the features agree. The coordinate "store" then says where each row is from."""
    if len(sources) == 1:
        return sources[0]
    parts = [source.stored for source in sources if source.stored]
    recipes = [source.recipe for source in sources if source.recipe]
    frames = [source.samples.frame for source in sources if source.samples.frame]
    labels = [part.label for part in parts]
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{label} is listed {count} times. List each store once.")
    varying = _varying(frames, labels)
    everywhere = set.intersection(*(set(frame.scalars) for frame in frames))
    frames = [_by_sample(frame, varying, everywhere) for frame in frames]
    recipes = [replace(each, features=_without(each.features, varying)) for each in recipes]
    best = max(range(len(recipes)), key=lambda at: _detail(recipes[at].features))
    for recipe, label in zip(recipes, labels, strict=True):
        check_features(recipe.features, recipes[best].features, label, labels[best])
    if len(keys := {recipe.key for recipe in recipes if recipe.key}) > 1:
        warn(f"The stores hold arrays of different names, {sorted(keys)}. Check that they agree.")
    if len({recipe.features.logged for recipe in recipes}) > 1:
        warn("Only some of the stores have uns/log1p. Check that all hold the same kind of values.")
    whole, first = _joined_frame(frames, labels), sources[0].samples.stored
    heights = [frame.shape[0] for frame in frames]
    stored = first and StoredRows(whole, first.order, heights)
    samples = Samples(whole, gaps=any(own.samples.gaps for own in sources), stored=stored)
    inputs = tuple(witness for source in sources for witness in source.inputs)
    return Source(JoinedMatrix(parts), inputs, samples, sources[best].names, recipes[best])
