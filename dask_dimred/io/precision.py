"""Storing an embedding in a smaller type of float, without turning values into infinity."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.cluster.notices import Notice
from dask_dimred.cluster.tasks import blockwise
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, as_block, dense

FLOATS = ("float16", "float32", "float64")


def float_type(dtype: Any) -> np.dtype[Any] | None:
    """Check the argument `dtype`."""
    if dtype is None:
        return None
    try:
        name = np.dtype(dtype).name
    except (TypeError, ValueError):
        name = None
    if name not in FLOATS:
        raise InputError(f"dtype is {dtype!r}. Choose from {', '.join(FLOATS)}.")
    return np.dtype(name)


def _cast(dtype: np.dtype[Any], small: Notice, block: Any, rows: slice, columns: slice) -> Array:
    values, limits = dense(as_block(block)), np.finfo(dtype)
    with np.errstate(over="ignore", under="ignore"):
        cast = values.astype(dtype)
    if (lost := np.isinf(cast) & np.isfinite(values)).any():
        row, column = np.argwhere(lost)[0]
        raise InputError(
            f"The embedding has {values[row, column]:g} in row {rows.start + row:,}, column "
            f"{columns.start + column:,}, and {dtype} ends at {float(limits.max):g}. Choose a "
            "larger `dtype`, or scale the data down."
        )
    if 0 < np.fmax.reduce(np.abs(values), axis=None, initial=0) < float(limits.tiny):
        small.give()
    return cast


def in_type(Z: Any, dtype: np.dtype[Any] | None) -> Any:
    """Round a NumPy or dask array of known shape. Only a value that is too large is an error."""
    if dtype is None or Z.dtype == dtype:
        return Z
    small = Notice(
        f"A whole block of the embedding lies below {float(np.finfo(dtype).tiny):.2g}, where "
        f"{dtype} keeps few digits or none. Choose a larger `dtype`, or scale the data up."
    )
    if isinstance(Z, da.Array):
        return blockwise(
            "round", partial(_cast, dtype, small), Z, Z.chunks, np.empty((0, 0), dtype)
        )
    return _cast(dtype, small, Z, slice(0, None), slice(0, None))
