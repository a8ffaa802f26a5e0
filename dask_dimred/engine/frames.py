"""The axes that were flattened into the rows or the columns of a matrix, and their coordinates."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.engine.readers.decoding import as_marker
from dask_dimred.errors import InputError, optional

_TIME_CODING = ("units", "calendar")
_SCALING = ["scale_factor", "add_offset"]
_MARKERS = ("_FillValue", "missing_value")
_USUAL_NAMES = {"latitude": "lat", "nav_lat": "lat", "longitude": "lon", "nav_lon": "lon"}


def _as_json(value: Any) -> Any:
    """Give an attribute as strict JSON holds it, or None if it cannot."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda each: each.tolist()))
    except (ValueError, TypeError, AttributeError):
        return None


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Values along some axes, undecoded.

    Attributes
    ----------
    values : NumPy or dask array
        Those of features are in memory. Those of samples may be lazy.
    notes : str
        The attributes, as JSON text, which a saved model keeps as it is.
    """

    name: str
    dims: Sequence[str]
    values: Any
    notes: str = "{}"

    @classmethod
    def of(
        cls, name: str, dims: Sequence[str], values: Any, attributes: Mapping[str, Any]
    ) -> "Coordinate":
        known = {str(at): _as_json(value) for at, value in attributes.items() if at != "bounds"}
        notes = json.dumps({at: value for at, value in known.items() if value is not None})
        return cls(name, tuple(dims), values, notes)

    @classmethod
    def of_variable(cls, name: str, variable: Any) -> "Coordinate":
        """Take an xarray variable, with its times as the numbers that a store would hold."""
        coders = optional("xarray", "xarray", "A DataArray").coders
        for coder in (coders.CFDatetimeCoder(), coders.CFTimedeltaCoder()):
            variable = coder.encode(variable)
        values = variable.data if variable.chunks else variable.to_numpy()
        if values.dtype.kind in "OSTU":
            values = np.asarray(values).astype(str).astype(object)
        return cls.of(name, list(map(str, variable.dims)), values, variable.attrs)

    @property
    def usual_name(self) -> str:
        """One name for the several that latitude and longitude go by."""
        return _USUAL_NAMES.get(self.name.lower(), self.name.lower())

    @property
    def attributes(self) -> dict[str, Any]:
        return json.loads(self.notes)

    @property
    def time_coding(self) -> dict[str, Any]:
        """The units and the calendar, if the values are times; otherwise nothing."""
        known = self.attributes
        is_time = " since " in str(known.get("units"))
        return {name: known[name] for name in _TIME_CODING if is_time and name in known}

    @property
    def packing(self) -> dict[str, Any]:
        """The attributes by which the values are scaled, or marked as missing."""
        known = self.attributes
        found = {name: known[name] for name in _SCALING if name in known}
        for name in _MARKERS if self.values.dtype.kind in "iuf" else ():
            marker = as_marker(known.get(name, 0), self.values.dtype)
            # Zarr's default fill would mark the zeros, which are common in a coordinate.
            if np.nan_to_num(marker).any():
                found[name] = marker
        return found

    def variable(self, *, use_cftime: bool | None = None) -> Any:
        """Give an xarray variable, with packed values and times decoded."""
        xr = optional("xarray", "xarray", f"Decoding the coordinate {self.name!r}")
        known = {name: value for name, value in self.attributes.items() if name not in _MARKERS}
        known |= self.packing
        times = xr.coders.CFDatetimeCoder(use_cftime=use_cftime)
        axes = [f"axis{axis}" for axis in range(len(self.dims))]
        values = np.asarray(self.values) if self.time_coding else self.values
        try:
            stored = xr.Dataset({"values": (axes, values, known)})
            decoded = xr.decode_cf(stored, decode_times=times)["values"]
            return xr.Variable(self.dims, decoded.data, decoded.attrs)
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"xarray cannot decode the coordinate {self.name!r}, whose attributes are {known}. "
                "Correct its units or calendar."
            ) from error


@dataclass(frozen=True, eq=False)
class Frame:
    """Named axes, which are flattened in C order."""

    dims: Sequence[str]
    shape: Sequence[int]
    coordinates: Sequence[Coordinate] = ()

    def __str__(self) -> str:
        return " x ".join(f"{dim} {size:,}" for dim, size in self.sizes.items())

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    def along(self, dim: str) -> Coordinate | None:
        """Give the coordinate that is named after an axis."""
        return next((each for each in self.coordinates if each.name == dim), None)

    def spread(self, dims: Sequence[str], values: Any) -> Any:
        """Give a value for each flattened position, from values along some of the axes."""
        turned = np.transpose(values, np.argsort([list(self.dims).index(dim) for dim in dims]))
        shape = [size if dim in dims else 1 for dim, size in self.sizes.items()]
        return np.broadcast_to(turned.reshape(shape), self.shape).ravel()
