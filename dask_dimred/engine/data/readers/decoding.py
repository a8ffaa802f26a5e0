"""From stored numbers to values, with NaN for what is missing. xarray decodes what it knows."""

import base64
import posixpath
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import zarr

from dask_dimred.cluster.notices import Notice
from dask_dimred.engine.data.readers import markers
from dask_dimred.engine.data.readers.inventory import label_of
from dask_dimred.engine.data.readers.markers import Markers, Variable
from dask_dimred.errors import InputError, optional
from dask_dimred.numerics.blocks import Array, result_dtype

PACKING = ("scale_factor", "add_offset")
MARKERS = ("_FillValue", "missing_value")

# In place of `missing_values`: mark only what xarray does, as for the models of format 2.
AS_FORMAT_2: list[float] = []


def as_marker(value: Any, dtype: np.dtype[Any]) -> Any:
    """Give a marker as a number. In format 3, xarray writes a float as base 64."""
    if isinstance(value, str):
        packed = value.endswith("=") and dtype.kind == "f"
        return struct.unpack("<d", base64.b64decode(value))[0] if packed else float(value)
    return value


def _coding(array: zarr.Array[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {name: array.attrs.get(name) for name in (*PACKING, *MARKERS)}
    packed = any(found[name] is not None for name in PACKING)
    # In format 2 the fill value is the marker. But 0 is also Zarr's default, and a common value.
    if "_ARRAY_DIMENSIONS" in array.attrs and (array.fill_value or packed):
        found["_FillValue"] = found[MARKERS[0]] if array.fill_value is None else array.fill_value
    if array.dtype.kind in "iu":
        found["_Unsigned"] = array.attrs.get("_Unsigned")
    for name in MARKERS:
        marker = None if found[name] is None else as_marker(found[name], array.dtype)
        found[name] = None if marker is None or np.isnan(marker).all() else marker
    return {name: value for name, value in found.items() if value is not None}


def _meant_type(dtype: np.dtype[Any], attributes: Mapping[str, Any]) -> np.dtype[Any]:
    unsigned = dtype.kind == "i" and attributes.get("_Unsigned") == "true"
    return np.dtype(f"u{dtype.itemsize}") if unsigned else dtype.newbyteorder("=")


def _variable(array: zarr.Array[Any], coding: Mapping[str, Any], in_vcf: bool) -> Variable:
    attributes, label = dict(array.attrs), label_of(array)
    dims: Any = getattr(array.metadata, "dimension_names", None)
    dims = dims or attributes.get("_ARRAY_DIMENSIONS")
    dtype = _meant_type(array.dtype, attributes)
    named = Variable(label, posixpath.basename(label), dims or (), dtype, attributes, in_vcf=in_vcf)
    fill = None if array.fill_value is None else named.number(array.fill_value)
    silent = {*MARKERS, "nodata"}.isdisjoint({*coding, *attributes})
    return replace(named, fill=fill, fill_marks=silent and "_ARRAY_DIMENSIONS" in attributes)


@dataclass(frozen=True, eq=False)
class Decoder:
    """Decodes blocks of the type `given`. It is true if that changes them.

    Attributes
    ----------
    coding : dict
        The attributes that xarray decodes.
    declared, implied
        Further markers, in stored numbers: those that are stated, and those of a whole format.
    doubts : tuple
        Numbers that may be markers, and the warning to give if they occur.
    unpacked : bool
        Whether the blocks have been unpacked already, as those of a DataArray have.
    """

    variable: Variable
    given: np.dtype[Any]
    coding: dict[str, Any] = field(default_factory=dict)
    declared: Markers = field(default_factory=Markers)
    implied: tuple[float, ...] = ()
    doubts: tuple[tuple[Markers, Notice], ...] = ()
    unpacked: bool = False

    @classmethod
    def of(cls, array: zarr.Array[Any], *, in_vcf: bool = False) -> "Decoder":
        given = array.dtype.newbyteorder("=") if array.dtype.kind in "biuf" else array.dtype
        if given.kind not in "iuf":
            return cls.plain(label_of(array), given)
        try:
            coding = _coding(array)
            _by_xarray(np.zeros(1, given), coding)  # refuses now what would fail in a task
            return cls._reading(_variable(array, coding, in_vcf), given, coding)
        except InputError:
            raise
        except (ValueError, TypeError, IndexError, struct.error) as error:
            raise _no_numbers(label_of(array), error) from error

    @classmethod
    def of_labelled(cls, X: Any) -> "Decoder":
        """Take a DataArray, which xarray has decoded as far as it does."""
        kept = {at: X.encoding[at] for at in (*PACKING, "_Unsigned") if at in X.encoding}
        dtype = _meant_type(np.dtype(X.encoding.get("dtype", X.dtype)), kept)
        variable = Variable("X", str(X.name), X.dims, dtype, {**X.attrs, **kept})
        variable = replace(variable, derived="dtype" not in X.encoding)
        try:
            return replace(cls._reading(variable, X.dtype, {}), unpacked=True)
        except (ValueError, TypeError, IndexError) as error:
            raise _no_numbers("X", error) from error

    @classmethod
    def plain(cls, label: str, given: np.dtype[Any]) -> "Decoder":
        return cls(Variable(label, "", (), given, {}), given)

    @classmethod
    def _reading(cls, variable: Variable, given: Any, coding: dict[str, Any]) -> "Decoder":
        found = markers.declared(variable), markers.implied(variable)
        return cls(variable, given, coding, *found, tuple(markers.doubts(variable)))

    def marking(self, missing_values: Sequence[float] | None) -> "Decoder":
        """Take the user's word, which ends all doubt. An empty list sets `implied` aside."""
        if missing_values is None:
            return self
        if missing_values is AS_FORMAT_2:
            told = Notice(
                f"{self.variable.label} holds values that it marks as missing. The model is from "
                "a release that took those for data, and still does. Fit it again. Opening "
                "the data with missing_values applies their valid range, and ends this warning."
            )
            doubts = (*self.doubts, (self.markers, told)) if self.markers else self.doubts
            return replace(self, declared=Markers(), implied=(), doubts=doubts)
        values = (*self.declared.values, *map(self.variable.number, missing_values))
        implied = self.implied if missing_values else ()
        return replace(
            self, declared=replace(self.declared, values=values), implied=implied, doubts=()
        )

    @property
    def markers(self) -> Markers:
        """All that marks a missing value, beside what xarray knows."""
        return replace(self.declared, values=(*self.declared.values, *self.implied))

    def __bool__(self) -> bool:
        return bool(self.coding or self.markers)

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        dtype = _by_xarray(np.zeros(1, self.given), self.coding).dtype
        return np.dtype(result_dtype(dtype)) if self.markers and dtype.kind != "f" else dtype

    def _as_stored(self, block: Array) -> Array:
        known, dtype = self.variable.attributes, self.variable.dtype
        if not self.unpacked:
            return block if block.dtype == dtype else block.astype(dtype)
        if known.keys().isdisjoint(PACKING):
            return block
        packed = (block.astype(float) - known.get("add_offset", 0)) / known.get("scale_factor", 1)
        return packed.astype(dtype) if dtype.kind == "f" else np.rint(packed)

    def __call__(self, block: Array) -> Array:
        """Give the values of a block, which stays as it is."""
        values = _by_xarray(block, self.coding)
        stored = self._as_stored(block) if self.markers or self.doubts else block
        if self.markers:
            values = np.where(self.markers.find(stored), np.array(np.nan, self.dtype), values)
        for suspects, notice in self.doubts:
            if suspects.may_be_in(stored) and np.isfinite(values[suspects.find(stored)]).any():
                notice.give()
        return values


def _no_numbers(label: str, error: Exception) -> InputError:
    return InputError(
        f"The attributes that say how {label} is packed or masked are no numbers: {error}. "
        "Correct them."
    )


def _by_xarray(values: Array, coding: Mapping[str, Any]) -> Array:
    if not coding:
        return values
    xr = optional("xarray", "xarray", "Decoding packed or masked values")
    axes = [f"axis{axis}" for axis in range(values.ndim)]
    # xarray warns if there are several markers, and silencing that is not safe in a thread.
    first, *others = [each for at in MARKERS for each in np.ravel(coding.get(at, []))] or [None]
    known = {name: value for name, value in coding.items() if name not in MARKERS}
    known |= {} if first is None else {"_FillValue": first}
    decoded = xr.decode_cf(xr.Dataset({"values": (axes, values, known)}))["values"].to_numpy()
    if others:
        missing = Markers(tuple(each.item() for each in others)).find(values)
        decoded = np.where(missing, np.array(np.nan, decoded.dtype), decoded)
    return decoded
