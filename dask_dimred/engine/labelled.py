"""Dividing named dimensions between the rows and the columns, and an xarray DataArray by that."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dask_dimred.engine.features import Features
from dask_dimred.engine.frames import Coordinate, Frame
from dask_dimred.engine.parameters import is_whole
from dask_dimred.engine.preparation.recipe import Preprocessing
from dask_dimred.engine.source import Samples, Source
from dask_dimred.engine.stored import check_matrix
from dask_dimred.errors import InputError, warn

SampleDims = Sequence[str | int] | None


def sample_axes(dims: Sequence[str], chosen: SampleDims) -> list[int]:
    """Give the axes that are named or numbered in `chosen`; by default the first."""
    if chosen is None:
        if "time" in dims[1:] and len(dims) > 2:
            warn(
                f"The samples are taken along {dims[0]!r}, the first of the dimensions "
                f"{list(dims)}. Give sample_dims (--sample-dims) to confirm that, or to choose "
                "'time'."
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


def divide(whole: Frame, axes: Sequence[int], units: Any) -> tuple[Frame, Features]:
    """Give the frame of the rows, and the features. A coordinate that spans both is dropped."""

    def part(own: Sequence[int]) -> Frame:
        dims = [whole.dims[axis] for axis in own]
        inside = [each for each in whole.coordinates if each.dims and set(each.dims) <= set(dims)]
        return Frame(dims, [whole.shape[axis] for axis in own], inside)

    grid = part([axis for axis in range(len(whole.dims)) if axis not in axes])
    loaded = [replace(each, values=np.asarray(each.values)) for each in grid.coordinates]
    grid = replace(grid, coordinates=loaded)
    names, index = None, grid.along(grid.dims[0])
    if index and len(grid.dims) == 1 and index.values.dtype.kind == "O":
        names = index.values
        grid = replace(grid, coordinates=[each for each in loaded if each is not index])
    units = units if isinstance(units, str) else None
    return part(axes), Features(math.prod(grid.shape), names, grid, units)


def is_labelled(X: Any) -> bool:
    return hasattr(X, "dims") and hasattr(X, "variable")


def flattened(X: Any, chosen: SampleDims) -> tuple[Any, Source]:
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
    stacked = {name for name, index in X.indexes.items() if index.nlevels > 1 and name in dims}
    coordinates = [
        Coordinate.of_variable(str(name), each.variable.to_base_variable())
        for name, each in X.coords.items()
        if each.ndim and name not in stacked
    ]
    rows, features = divide(Frame(dims, X.shape, coordinates), axes, X.attrs.get("units"))
    if X.ndim > 2 and not X.chunks and not X.variable._in_memory:
        X = X.chunk("auto")  # its store would otherwise be loaded whole
    order = [*axes, *(axis for axis in range(X.ndim) if axis not in axes)]
    values = X.data if order == [0, 1] else X.data.transpose(order).reshape(-1, features.count)
    recipe = Preprocessing(features, sample_dims=chosen)
    return values, Source(samples=Samples(rows, gaps=True), names=features.names, recipe=recipe)
