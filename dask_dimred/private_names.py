"""The private names of other libraries that have no public equivalent. No other module uses any.

Each has a test in `tests/test_private_names.py`, which fails when its library changes it.
"""

from collections.abc import Coroutine
from typing import Any, TypeVar

from zarr.core.sync import sync

_Result = TypeVar("_Result")

# The keyword of a Dask task that makes the scheduler spread it over the workers, as it does reads.
DATA_PRODUCER = "_data_producer"


def meta_of(values: Any) -> Any:
    """Give the empty block that shows the type of a dask array's blocks. Other arrays stay."""
    return getattr(values, "_meta", values)


def origin_layer(array: Any) -> str:
    """Name the layer in which `da.from_zarr` keeps the Zarr array that a dask array reads."""
    return f"original-{array.name}"


def is_loaded(data_array: Any) -> bool:
    """Tell whether xarray holds the values in memory. Its public attributes would load them."""
    return bool(data_array.variable._in_memory)


def on_zarr_loop(action: Coroutine[Any, Any, _Result]) -> _Result:
    """Run a coroutine on Zarr's event loop, to which the connections of its stores are bound."""
    return sync(action)


def wrapped_store(wrapper: Any) -> Any:
    """Give the store inside one of Zarr's `WrapperStore`."""
    return wrapper._store


def coroutine_name(method: str) -> str:
    """Name the coroutine behind a blocking method of fsspec, which Zarr calls."""
    return f"_{method}"


def coroutine_of(filesystem: Any, method: str) -> Any:
    """Give a method of fsspec as a coroutine. The blocking one refuses to run on Zarr's loop."""
    return getattr(filesystem, coroutine_name(method))
