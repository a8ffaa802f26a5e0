"""The axes that were flattened into the rows or the columns of a matrix, and their coordinates."""

import base64
import json
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_dimred.engine.data import calendars
from dask_dimred.engine.data.readers.decoding import MARKERS, PACKING, as_marker
from dask_dimred.errors import InputError, optional

# The roles of a coordinate: a level of a pandas MultiIndex, CF's grid mapping, or the rows' ids.
LEVEL, PROJECTION, IDS = "level", "projection", "ids"

_TIME_CODING = ("units", "calendar")
_USUAL_NAMES = {"latitude": "lat", "nav_lat": "lat", "longitude": "lon", "nav_lon": "lon"}
_DEGREES = {"lat": r"degrees?[_ ]?(north|n)", "lon": r"degrees?[_ ]?(east|e)"}
_MEMBERS = {"member", "member_id", "ensemble", "realization", "number"}
_HORIZONTAL = {"lat", "lon", "rlat", "rlon", "x", "y"}


def _as_json(value: Any) -> Any:
    """Give an attribute as strict JSON holds it, or None if it cannot."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, default=lambda each: each.tolist()))
    except (ValueError, TypeError, AttributeError):
        return None


def as_text(value: Any) -> str:
    """Write one decoded value for a message: text in quotes, and a time without its zeros."""
    if isinstance(value, str):
        return repr(str(value))
    if isinstance(value, np.datetime64):
        return str(np.datetime_as_string(value, unit="auto"))
    if isinstance(value, np.timedelta64):
        return str(value.astype("m8[us]").item())
    if isinstance(value, np.floating):
        return np.format_float_positional(value, precision=7, fractional=False, trim="-")
    return str(value).removesuffix(" 00:00:00")


def _marker(value: Any, dtype: np.dtype[Any]) -> Any:
    """Give the markers of a coordinate as a number or a list; None if they mark nothing."""
    try:
        numbers = np.ravel(as_marker(value, dtype)) if dtype.kind in "iuf" else np.empty(0)
        # Zarr's default fill would mark the zeros, which are common in a coordinate.
        numbers = numbers[np.isfinite(numbers) & (numbers != 0)]
    except (ValueError, TypeError, struct.error):
        return None
    return numbers.tolist() if numbers.size > 1 else numbers.item() if numbers.size else None


@dataclass(frozen=True, eq=False)
class Coordinate:
    """Values along some axes, or a single one, undecoded.

    Attributes
    ----------
    values : NumPy or dask array
        Those of features are in memory. Those of samples may be lazy.
    notes : str
        The attributes, as JSON text, which a saved model keeps as it is.
    role : str
        `LEVEL`, `PROJECTION`, `IDS`, or empty.
    """

    name: str
    dims: Sequence[str]
    values: Any
    notes: str = "{}"
    role: str = ""

    @classmethod
    def of(
        cls, name: str, dims: Sequence[str], values: Any, attributes: Mapping[str, Any]
    ) -> "Coordinate":
        if values.dtype.kind in "mM":
            values, coding = calendars.as_numbers(values)
            attributes = {at: attributes[at] for at in attributes if at not in MARKERS} | coding
        known = {str(at): _as_json(value) for at, value in attributes.items() if at != "bounds"}
        notes = json.dumps({at: value for at, value in known.items() if value is not None})
        return cls(name, tuple(dims), values if dims else np.asarray(values), notes)

    @classmethod
    def of_variable(cls, name: str, variable: Any) -> "Coordinate":
        """Take an xarray variable, with its times as the numbers that a store would hold."""
        xr = optional("xarray", "xarray", "A DataArray")
        if not isinstance(variable.dtype, np.dtype):  # one of pandas' own, such as a categorical
            variable = xr.Variable(variable.dims, variable.to_index().to_numpy(), variable.attrs)
        for coder in (xr.coders.CFDatetimeCoder(), xr.coders.CFTimedeltaCoder()):
            variable = coder.encode(variable)
        values = variable.data if variable.chunks else variable.to_numpy()
        if values.dtype.kind in "OSTU":
            # NumPy's text of variable length, which xarray reads from Zarr, has no cast to `str`.
            text = np.asarray(values, object if values.dtype.kind == "T" else None)
            values = text.astype(str).astype(object)
        return cls.of(name, list(map(str, variable.dims)), values, variable.attrs)

    @classmethod
    def projection(cls, name: str, attributes: Mapping[str, Any]) -> "Coordinate":
        """Take a grid mapping, which says all in its attributes."""
        return replace(cls.of(name, (), np.array(0), attributes), role=PROJECTION)

    @property
    def usual_name(self) -> str:
        """One name for the several that latitude and longitude go by."""
        return _USUAL_NAMES.get(self.name.lower(), self.name.lower())

    @property
    def geographic(self) -> str | None:
        """Tell "lat" or "lon" by the name, or as CF does by the units or the standard name."""
        known = self.attributes
        names = self.usual_name, _USUAL_NAMES.get(str(known.get("standard_name")))
        for axis, units in _DEGREES.items():
            if axis in names or re.fullmatch(units, str(known.get("units")).strip().lower()):
                return axis
        return None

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
    def is_time(self) -> bool:
        return bool(self.time_coding) or self.name == "time"

    @property
    def is_member(self) -> bool:
        """Whether the values name the members of an ensemble."""
        return not _MEMBERS.isdisjoint([self.name.lower(), self.attributes.get("standard_name")])

    @property
    def packing(self) -> dict[str, Any]:
        """The attributes by which the values are scaled, or marked as missing."""
        known = self.attributes
        found = {name: known.get(name) for name in PACKING}
        found |= {name: _marker(known.get(name, 0), self.values.dtype) for name in MARKERS}
        return {name: value for name, value in found.items() if value is not None}

    def _decoded(self, values: Any, times: Any) -> Any:
        xr = optional("xarray", "xarray", f"Decoding the coordinate {self.name!r}")
        known = {name: value for name, value in self.attributes.items() if name not in MARKERS}
        axes = [f"axis{axis}" for axis in range(len(self.dims))]
        stored = xr.Dataset({"values": (axes, values, known | self.packing)})
        decoded = xr.decode_cf(stored, decode_times=times, decode_coords=False)["values"]
        return xr.Variable(self.dims, decoded.data, decoded.attrs)

    def _in_days(self) -> "Coordinate":
        if not calendars.counts_months(self.attributes):
            return self
        months = self._decoded(np.asarray(self.values), times=False)
        days, coding = calendars.in_days(months.values, months.attrs)
        return replace(self, values=days, notes=json.dumps(months.attrs | coding))

    def _undated(self) -> "Coordinate":
        """Put aside units that look like a date's and are none, such as "days since start"."""
        known = self.attributes
        known["stated_units"] = known.pop("units", "")
        return replace(self, notes=json.dumps(known))

    def variable(self, *, use_cftime: bool | None = None) -> Any:
        """Give an xarray variable, with packed values and times decoded."""
        xr = optional("xarray", "xarray", f"Decoding the coordinate {self.name!r}")
        try:
            own = self._in_days()
            values = np.asarray(own.values) if own.time_coding else own.values
            return own._decoded(values, xr.coders.CFDatetimeCoder(use_cftime=use_cftime))
        except InputError:
            raise
        except (ValueError, OverflowError) as error:
            if not self.dims:
                return self._undated()._decoded(self.values, times=False)
            raise InputError(
                f"xarray cannot decode the coordinate {self.name!r}, whose attributes are "
                f"{self.attributes}. Correct its units or calendar."
            ) from error

    def for_zarr(self) -> tuple[Any, dict[str, Any]]:
        """Give the values and attributes from which xarray makes `variable` in Zarr format 3."""
        try:
            own = self._in_days()
            if own.time_coding and not own.dims and "stated_units" in own.variable().attrs:
                own = own._undated()
        except (ValueError, OverflowError):  # the output then has them as the input does
            own = self
        known = {name: value for name, value in own.attributes.items() if name not in MARKERS}
        known |= own.packing
        if "_FillValue" in known:
            fill = np.ravel(known["_FillValue"])[0]
            as_float = base64.b64encode(struct.pack("<d", fill)).decode()
            known["_FillValue"] = as_float if own.values.dtype.kind == "f" else int(fill)
        return own.values, known

    def repeated(self, dim: str, size: int) -> "Coordinate":
        """Give a single value for each place along an axis."""
        return replace(self, dims=(dim,), values=np.broadcast_to(self.values, size))


@dataclass(frozen=True, eq=False)
class Domain:
    """Named axes, which are flattened in C order."""

    dims: Sequence[str]
    shape: Sequence[int]
    coordinates: Sequence[Coordinate] = ()

    def __str__(self) -> str:
        return " x ".join(f"{dim} {size:,}" for dim, size in self.sizes.items())

    @property
    def sizes(self) -> dict[str, int]:
        return dict(zip(self.dims, self.shape, strict=True))

    @property
    def scalars(self) -> dict[str, Coordinate]:
        """The coordinates that hold for every place, by name."""
        return {each.name: each for each in self.coordinates if not each.dims}

    @property
    def projection(self) -> Coordinate | None:
        return next((each for each in self.coordinates if each.role == PROJECTION), None)

    @property
    def ids(self) -> Coordinate | None:
        return next((each for each in self.coordinates if each.role == IDS), None)

    @property
    def is_map(self) -> bool:
        """Whether any axis runs along the ground."""
        return not _HORIZONTAL.isdisjoint(map(str.lower, self.dims)) or any(
            each.geographic or each.attributes.get("axis") in ("X", "Y")
            for each in self.coordinates
            if each.dims
        )

    def along(self, dim: str) -> Coordinate | None:
        """Give the coordinate that is named after an axis."""
        return next((each for each in self.coordinates if each.name == dim), None)

    def without(self, names: Any) -> "Domain":
        own = [each for each in self.coordinates if each.name not in names]
        return replace(self, coordinates=own)

    def spread(self, dims: Sequence[str], values: Any) -> Any:
        """Give a value for each flattened position, from values along some of the axes."""
        order = np.argsort([list(self.dims).index(dim) for dim in dims]).tolist()
        turned = np.transpose(values, order)
        shape = [size if dim in dims else 1 for dim, size in self.sizes.items()]
        return np.broadcast_to(turned.reshape(shape), self.shape).ravel()
