"""Models as Zarr groups."""

import contextlib
import json
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store

from dask_dimred.cluster.progress import as_one
from dask_dimred.errors import InputError, RunError
from dask_dimred.io.catalog import open_array, read_node
from dask_dimred.io.fingerprint import digest
from dask_dimred.io.locations import Location, StorageOptions, open_input
from dask_dimred.io.publication import Publication, check_finished, check_version
from dask_dimred.numerics.blocks import Array
from dask_dimred.persistence.records import Contents, from_record, to_record
from dask_dimred.persistence.tables import LOAD_INDEX, add_table, checksum, open_table
from dask_dimred.storage import stores
from dask_dimred.storage.atomic_group import is_array_name
from dask_dimred.storage.stores import read_json
from dask_dimred.storage.tables import Table

KIND = "model"

_postponed: ContextVar[list[Callable[[], None]] | None] = ContextVar("postponed", default=None)


def _checksum(values: Array) -> int:
    """Sum the values and not their chunks: an absent chunk would read as the fill value."""
    if values.dtype.kind == "O":
        return zlib.crc32(json.dumps(values.tolist()).encode())
    return checksum(values)


def add_model(output: Publication, model: Any) -> None:
    """Put a fitted model into an open publication."""
    contents = Contents()
    output.attributes["dimred_model"] = to_record(model, contents)
    with as_one("save-model"):
        for name, (table, record) in contents.tables.items():
            record.update(add_table(output, name, table))
    for name, values in contents.arrays.items():
        dimensions = [f"{name}axis{axis}" for axis in range(values.ndim)]
        output.add(name, values, dimensions, {"crc32": _checksum(values)})


def identity(attributes: Mapping[str, Any], arrays: Mapping[str, Any]) -> str:
    """Sum up a model from its record, and from the checksums in its arrays' metadata."""
    return digest(attributes["dimred_model"], {at: arrays[at]["attributes"] for at in arrays})


def identity_of(store: Store, root: str) -> str:
    """Give the identity of a model that has been loaded from there."""
    node = read_node(store, root)
    assert node is not None
    attributes = node.attributes
    names = filter(is_array_name, attributes["dimred_arrays"])
    arrays = {at: read_json(store, stores.join_keys(root, at, "zarr.json")) for at in names}
    return identity(attributes, arrays)


def save_model(
    model: Any, store: Location, *, overwrite: bool = False, storage_options: StorageOptions = None
) -> None:
    """Save a fitted model as a versioned Zarr group, without pickle.

    Parameters
    ----------
    model : estimator
        One of this library's, or a scikit-learn `Pipeline` of them.
    store : path, URL or Zarr store
    overwrite : bool, default=False
        Replace an earlier model. Nothing else is ever replaced.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Examples
    --------
    >>> from dask_dimred import PCA
    >>> store = zarr.storage.MemoryStore()
    >>> save_model(PCA(n_components=1).fit([[0, 0], [3, 4]]), store)
    >>> load_model(store).components_.round(6)
    array([[0.6, 0.8]])
    """
    with Publication(store, KIND, overwrite=overwrite, storage_options=storage_options) as output:
        add_model(output, model)


@contextlib.contextmanager
def postponing_tables() -> Iterator[list[Callable[[], None]]]:
    """Have `load_model` list the calls that copy a model's tables, which it needs before use."""
    copies: list[Callable[[], None]] = []
    token = _postponed.set(copies)
    try:
        yield copies
    finally:
        _postponed.reset(token)


@contextlib.contextmanager
def _reporting_damage(store: Store) -> Iterator[None]:
    try:
        yield
    except (InputError, RunError):
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"The model in {stores.address(store)} is damaged: {error}. Restore it, or fit and "
            "save it again."
        ) from error


def _copy_tables(store: Store, copies: list[Callable[[], None]]) -> None:
    with _reporting_damage(store), as_one(LOAD_INDEX):
        for copy in copies:
            copy()


def _leaves(store: Store, root: str, copies: list[Callable[[], None]]) -> dict[str, Any]:
    """Give the functions that load what a record points to, by its tag. Tables add to `copies`."""

    def open_named(name: str) -> zarr.Array[Any]:
        node = read_node(store, stores.join_keys(root, name)) if is_array_name(name) else None
        if node is None:
            raise ValueError(f"the array {name!r} is missing")
        return open_array(store, node)

    def load_array(name: str) -> Array:
        stored = open_named(name)
        values = np.asarray(stored[...])
        values = values.astype(object) if values.dtype.kind in "TU" else values
        if _checksum(values) != stored.attrs["crc32"]:
            raise ValueError(f"the array {name!r} does not match its checksum")
        return values

    def load_table(record: Mapping[str, Any]) -> Table:
        table, copy = open_table(record, open_named)
        copies.append(copy)
        return table

    return {
        "array": load_array,
        "text": lambda name: load_array(name).astype(str),
        "table": load_table,
    }


def load_model(store: Location, *, storage_options: StorageOptions = None) -> Any:
    """Load a model that `save_model` wrote. No code from the store is run.

    Parameters
    ----------
    store : path, URL or Zarr store
        A folder, or a zip of one.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    estimator
        Fitted, and independent of the store from here on. For that, a neighbour index that was
        in scratch storage is copied there again.
    """
    opened, root = open_input(store, storage_options)
    where = stores.address(opened)
    check_finished(opened, root)
    node = read_node(opened, root)
    if node is None or node.attributes.get("dimred_format") != KIND:
        raise InputError(
            f"{where} is not a saved model. Give the store to which a fitted model was saved, and "
            "not that of its results."
        )
    check_version(node.attributes, where)
    copies: list[Callable[[], None]] = []
    with _reporting_damage(opened):
        model = from_record(node.attributes["dimred_model"], _leaves(opened, root, copies))
    if (later := _postponed.get()) is None:
        _copy_tables(opened, copies)
    else:
        later.append(partial(_copy_tables, opened, copies))
    return model
