"""The arrays that name rows and features."""

import base64
import struct
from typing import Any

import numpy as np
import zarr

from dask_dimred.engine import stores
from dask_dimred.engine.absence import label_of
from dask_dimred.errors import InputError, RunError
from dask_dimred.numerics.blocks import Array


def read_labels(array: zarr.Array[Any], rows: Any = slice(None), field: str | None = None) -> Array:
    """Read labels as they are stored, except that bytes become text."""
    try:
        with stores.reaching(array.store):
            values = np.asarray(array[rows])
        values = values[field] if field else values
        return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
    except (InputError, RunError):
        raise
    except Exception as error:  # codecs and stores share no narrower type
        raise RunError(
            f"Cannot read the labels in {label_of(array)}: {error}. Restore that array, with any "
            "text in UTF-8, or remove it."
        ) from error


def portable_attributes(array: zarr.Array[Any]) -> dict[str, Any]:
    """Give the attributes with which xarray decodes a format 3 copy as it does the original."""
    attributes: dict[str, Any] = dict(array.attrs)
    attributes.pop("_ARRAY_DIMENSIONS", None)
    # In format 2 the fill value marks what is missing. Format 3 has an attribute for that.
    if array.metadata.zarr_format == 2 and array.fill_value is not None:
        if array.dtype.kind in "iu":
            attributes["_FillValue"] = int(array.fill_value)
        elif array.dtype.kind == "f":
            attributes["_FillValue"] = base64.b64encode(
                struct.pack("<d", array.fill_value)
            ).decode()
    return attributes
