"""A region given by ranges of coordinates, as text that suits Python, a flag and a job alike."""

import re
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array

BOX_EXAMPLE = "'lat=-20/20,lon=120/280'"
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_RANGE = re.compile(rf"\s*(\w+)\s*=\s*({_NUMBER})\s*/\s*({_NUMBER})\s*")


def is_box(value: Any) -> bool:
    return isinstance(value, str) and all(map(_RANGE.fullmatch, value.split(",")))


def _coordinate(domain: Domain, name: str) -> Coordinate:
    """Find a coordinate by its name, or as the "lat" or "lon" under whatever name."""
    usable = [
        own
        for own in domain.coordinates
        if own.dims and own.values.dtype.kind in "iuf" and not own.time_coding
    ]
    found = [own for own in usable if own.name == name]
    found = found or [own for own in usable if own.geographic == name]
    if not found:
        raise InputError(
            f"var_mask has a range of {name!r}, and the numeric coordinates of the features are "
            f"{[own.name for own in usable]}. Use those."
        )
    return found[0]


def _within(coordinate: Coordinate, start: float, stop: float) -> Array:
    decoded = coordinate.variable().values if coordinate.packing else coordinate.values
    values = np.asarray(decoded, float)
    # An end such as 0.1 must include the float32 that stands for it.
    slack = float(np.finfo(np.float32).eps) * np.nanmax(np.abs(values))
    if coordinate.geographic == "lon" and "rad" not in str(coordinate.attributes.get("units")):
        width = stop - start if stop >= start else (stop - start) % 360
        inside = (values - start + slack) % 360 <= width + 2 * slack
    else:
        inside = (values >= min(start, stop) - slack) & (values <= max(start, stop) + slack)
    if not inside.any():
        raise InputError(
            f"No {coordinate.name!r} lies from {start:g} to {stop:g}, as var_mask asks. Its values "
            f"run from {np.nanmin(values):g} to {np.nanmax(values):g}."
        )
    return inside


def box_mask(domain: Domain, box: str) -> Array:
    """Tell for each flattened place whether it is in all ranges. Longitudes run eastward."""
    mask = np.ones(np.prod(domain.shape), bool)
    for name, start, stop in _RANGE.findall(box):
        coordinate = _coordinate(domain, name)
        mask &= domain.spread(coordinate.dims, _within(coordinate, float(start), float(stop)))
    return mask
