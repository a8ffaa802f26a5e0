"""Values that are packed or masked by the CF conventions. xarray decodes them."""

import base64
import struct
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from dask_dimred.errors import InputError, optional
from dask_dimred.numerics.blocks import Array

_PACKING = ("scale_factor", "add_offset")
_MARKERS = ("_FillValue", "missing_value")


def as_marker(value: Any, dtype: np.dtype[Any]) -> Any:
    """Give a marker as a number. In format 3, xarray writes a float as base 64."""
    if isinstance(value, str):
        packed = value.endswith("=") and dtype.kind == "f"
        return struct.unpack("<d", base64.b64decode(value))[0] if packed else float(value)
    return value


def _coding(array: zarr.Array[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {name: array.attrs.get(name) for name in (*_PACKING, *_MARKERS)}
    packed = any(found[name] is not None for name in _PACKING)
    # In format 2 the fill value is the marker. But 0 is also Zarr's default, and a common value.
    if "_ARRAY_DIMENSIONS" in array.attrs and (array.fill_value or packed):
        found["_FillValue"] = (
            array.fill_value if array.fill_value is not None else found[_MARKERS[0]]
        )
    if array.dtype.kind in "iu":
        found["_Unsigned"] = array.attrs.get("_Unsigned")
    for name in _MARKERS:
        marker = None if found[name] is None else as_marker(found[name], array.dtype)
        found[name] = None if marker is None or np.isnan(marker).all() else marker
    return {name: value for name, value in found.items() if value is not None}


@dataclass(frozen=True)
class Decoder:
    attributes: dict[str, Any]
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, array: zarr.Array[Any], label: str) -> "Decoder | None":
        """Give a decoder if the numbers in an array need one."""
        try:
            attributes = _coding(array) if array.dtype.kind in "iuf" else {}
            if not attributes:
                return None
            return cls(attributes, _decode(np.zeros(1, array.dtype), attributes).dtype)
        except InputError:
            raise
        except (ValueError, TypeError, struct.error) as error:
            raise InputError(
                f"The attributes that say how {label} is packed or masked are no numbers: {error}. "
                "Correct them."
            ) from error

    def __call__(self, values: Array) -> Array:
        return _decode(values, self.attributes)


def _decode(values: Array, attributes: dict[str, Any]) -> Array:
    xr = optional("xarray", "xarray", "Decoding packed or masked values")
    axes = [f"axis{axis}" for axis in range(values.ndim)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", xr.SerializationWarning)  # that two markers both count
        decoded = xr.decode_cf(xr.Dataset({"values": (axes, values, attributes)}))
    return decoded["values"].to_numpy()
