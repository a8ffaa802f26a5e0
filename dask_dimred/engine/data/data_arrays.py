"""Dividing named dimensions between the rows and the columns, and an xarray DataArray by that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.cluster.layers import task_name
from dask_dimred.engine.data.coordinates import LEVEL, PROJECTION, Coordinate, Domain
from dask_dimred.engine.data.features import Features
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.engine.data.stored import check_matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.parameters import is_whole
from dask_dimred.private_names import is_loaded, meta_of

SampleDims = Sequence[str | int] | None


def sample_axes(dims: Sequence[str], chosen: SampleDims) -> list[int]:
    """Give the axes that are named or numbered in `chosen`; by default the first."""
    if chosen is None:
        if "time" in dims[1:] and len(dims) > 2:
            warn(
                f"The samples are taken along {dims[0]!r}, the first of the dimensions "
                f"{list(dims)}. Give sample_dims to confirm that, or to choose 'time', or "
                f"['time', {dims[0]!r}] if that is an ensemble."
            )
        elif sorted(dim.lower()[:3] for dim in dims) == ["lat", "lon"]:
            warn(
                f"This is a single map, and its rows along {dims[0]!r} are taken for the samples. "
                "Give it a dimension of time, as xarray's expand_dims does, or give sample_dims to "
                "confirm that."
            )
        return [0]
    axes = []
    for dim in chosen:
        if isinstance(dim, str) and dim in dims:
            axes.append(list(dims).index(dim))
        elif not isinstance(dim, str) and is_whole(dim) and -len(dims) <= dim < len(dims):
            axes.append(int(dim) % len(dims))
        else:
            raise InputError(
                f"sample_dims has {dim!r}, and the dimensions are {list(dims)}. Give some of "
                "these names, or their positions from 0."
            )
    if not 0 < len(set(axes)) == len(axes) < len(dims):
        raise InputError(
            f"sample_dims is {list(chosen)}. Name each of its dimensions once, and leave at least "
            f"one of {list(dims)} for the features."
        )
    return axes


def divide(whole: Domain, axes: Sequence[int], about: Mapping[Any, Any]) -> tuple[Domain, Features]:
    """Give the domain of the rows, and the features. A coordinate that spans both is dropped.

    A single value holds for both, but a date only for the samples, and a projection for the side
    that is a map.
    """

    def part(own: Sequence[int]) -> Domain:
        dims = [whole.dims[axis] for axis in own]
        inside = [each for each in whole.coordinates if each.dims and set(each.dims) <= set(dims)]
        return Domain(dims, [whole.shape[axis] for axis in own], inside)

    rows, grid = part(axes), part([axis for axis in range(len(whole.dims)) if axis not in axes])
    scalars = [each for each in whole.scalars.values() if each.role != PROJECTION]
    timeless = [each for each in scalars if not each.is_time]
    if whole.projection:
        scalars += [whole.projection] * rows.is_map
        timeless += [whole.projection] * (grid.is_map or not rows.is_map)
    rows = replace(rows, coordinates=[*rows.coordinates, *scalars])
    grid = replace(grid, coordinates=[*grid.coordinates, *timeless])
    loaded = [replace(each, values=np.asarray(each.values)) for each in grid.coordinates]
    grid = replace(grid, coordinates=loaded)
    names, index = None, grid.along(grid.dims[0])
    if index and len(grid.dims) == 1 and index.values.dtype.kind == "O":
        names = index.values
        grid = replace(grid, coordinates=[each for each in loaded if each is not index])
    labels = {at: about[at] for at in ("units", "long_name") if isinstance(about.get(at), str)}
    count = math.prod(grid.shape)
    return rows, Features(count, names, grid, stored_dims=list(whole.dims), **labels)


def is_labelled(X: Any) -> bool:
    return hasattr(X, "dims") and hasattr(X, "variable")


def decoded(values: Any, decoder: Decoder) -> Any:
    """Apply a decoder to a NumPy or dask array."""
    if not isinstance(values, da.Array):
        return decoder(values) if decoder or decoder.doubts else values
    if decoder or (decoder.doubts and not source_of(values).stored):  # a reader has its own
        name, meta = task_name("mark-missing"), meta_of(values).astype(decoder.dtype)
        return values.map_blocks(decoder, name=name, meta=meta)
    return values


def _coordinates(X: Any) -> list[Coordinate]:
    """Take those of a DataArray. A MultiIndex goes by its levels, in their order."""
    stacked = {dim: X.indexes[dim].names for dim in X.dims if dim in X.indexes}
    stacked = {dim: names for dim, names in stacked.items() if len(names) > 1}
    levels = [name for names in stacked.values() for name in names]
    named = str(X.attrs.get("grid_mapping") or X.encoding.get("grid_mapping")).split()[0]
    found = []
    for name in [*levels, *(name for name in X.coords if name not in (*levels, *stacked))]:
        variable = X.coords[name].variable.to_base_variable()
        mapping = name == named.removesuffix(":") or "grid_mapping_name" in variable.attrs
        if mapping and not variable.ndim:
            found.append(Coordinate.projection(str(name), variable.attrs))
        elif variable.ndim or not isinstance(variable.item(), tuple):  # one entry of a MultiIndex
            own = Coordinate.of_variable(str(name), variable)
            found.append(replace(own, role=LEVEL) if name in levels else own)
    return found


def flattened(
    X: Any, chosen: SampleDims, missing_values: Sequence[float] | None
) -> tuple[Any, Source]:
    """Give the values of a DataArray in two dimensions, and their description."""
    check_matrix("X", X.shape, X.dtype)
    markers = [X.attrs.get(name) for name in ("_FillValue", "missing_value")]
    masked = any(each is not None and np.any(each == each) for each in markers)
    if masked or {"scale_factor", "add_offset"} & X.attrs.keys():
        raise InputError(
            "X is still packed, or has a marker for missing values. Decode it first, as "
            "xarray.decode_cf does."
        )
    dims = list(map(str, X.dims))
    axes = sample_axes(dims, chosen)
    rows, features = divide(Domain(dims, X.shape, _coordinates(X)), axes, X.attrs)
    features = replace(features, name=None if X.name is None else str(X.name))
    decoder = Decoder.of_labelled(X)
    if X.ndim > 2 and not X.chunks and not is_loaded(X):
        X = X.chunk("auto")  # its store would otherwise be loaded whole
    order = [*axes, *(axis for axis in range(X.ndim) if axis not in axes)]
    values = X.data if order == [0, 1] else X.data.transpose(order).reshape(-1, features.count)
    recipe = Preprocessing.of(features, sample_dims=chosen)
    samples = Samples.of(rows, dims, gaps=True)
    source = Source(samples=samples, names=features.names, recipe=recipe, decoder=decoder)
    return decoded(values, decoder.marking(missing_values)), source
