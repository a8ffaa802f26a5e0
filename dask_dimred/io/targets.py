"""Opening stored labels or values, one for each row of a matrix."""

import math
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.abc.store import Store

from dask_dimred.engine import settings, stores
from dask_dimred.engine.absence import label_of, report_absent_chunks
from dask_dimred.engine.readers.decoding import Decoder
from dask_dimred.engine.stored import witness_of
from dask_dimred.engine.supplies import task_name
from dask_dimred.engine.targets import BYTES_PER_LABEL
from dask_dimred.engine.workers import Witness, check_here
from dask_dimred.errors import InputError
from dask_dimred.io.catalog import Node, find_arrays, listing, open_array, path_of, read_node
from dask_dimred.io.labels import read_labels
from dask_dimred.io.locations import Location, StorageOptions, open_input
from dask_dimred.io.publication import check_finished
from dask_dimred.numerics.blocks import Array


@dataclass(frozen=True, eq=False)
class _Reader:
    """Gives Dask the slices of an array, with codes looked up and missing values as None."""

    values: zarr.Array[Any]
    witness: Witness
    categories: Array | None = None
    mask: zarr.Array[Any] | None = None
    decoder: Decoder | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.decoder:
            return self.decoder.dtype
        plain = self.categories is None and self.mask is None and self.values.dtype.kind in "biuf"
        return self.values.dtype.newbyteorder("=") if plain else np.dtype(object)

    def __getitem__(self, key: Any) -> Array:
        values = read_labels(self.values, key)
        if self.decoder:
            values = self.decoder(values)
        if self.categories is not None:
            values = np.array([*self.categories, None], object)[values]  # code -1 is the last
        if self.mask is not None:
            values = np.where(read_labels(self.mask, key), np.array(None), values.astype(object))
        check_here([self.witness])
        return values.astype(self.dtype)


def _open(store: Store, path: str) -> zarr.Array[Any]:
    node = read_node(store, path)
    if node is None or not node.is_array:
        raise InputError(f"{stores.address(store)} lacks the array {path}. Restore the store.")
    return open_array(store, node)


def _reader(store: Store, node: Node) -> _Reader | None:
    """Open a plain array, or a column as AnnData stores categories and nullable values."""
    encoding = str(node.attributes.get("encoding-type"))
    categories = mask = None
    if encoding == "categorical":
        values, categories = (_open(store, f"{node.path}/{at}") for at in ("codes", "categories"))
    elif encoding.startswith("nullable-"):
        values, mask = (_open(store, f"{node.path}/{at}") for at in ("values", "mask"))
    elif node.is_array:
        values = open_array(store, node)
        if isinstance(beside := node.attributes.get("categories"), str):  # before anndata 0.8
            categories = _open(store, stores.join_keys(node.path.rpartition("/")[0], beside))
    else:
        return None
    known = None if categories is None else read_labels(categories).astype(object)
    plain = known is None and mask is None
    decoder = Decoder.of(values, label_of(values)) if plain else None
    return _Reader(values, witness_of(values), known, mask, decoder)


def open_labels(
    store: Location | zarr.Group, key: str, *, storage_options: StorageOptions = None
) -> da.Array:
    """Open stored labels or target values as a lazy array, for the `y` of an estimator.

    Their chunks need not match those of the matrix.

    Parameters
    ----------
    store : path, URL, or Zarr store or group
    key : str
        The path in the store of a 1-D array, a 2-D one with several targets, or an AnnData column
        such as "obs/cell_type". It is "" if the store is the array.
    storage_options : dict, optional
        Passed to fsspec for a URL.

    Returns
    -------
    dask array of shape (n_samples,) or (n_samples, n_targets)
        Text, categories and nullable columns are objects, with None where one is missing.

    Examples
    --------
    >>> store = zarr.storage.MemoryStore()
    >>> zarr.create_array(store, name="kind", shape=3, dtype=str)[:] = ["B", "T", "B"]
    >>> open_labels(store, "kind").compute()
    array(['B', 'T', 'B'], dtype=object)
    """
    if isinstance(store, zarr.Group):
        opened, root = open_input(store.store)[0], store.path
    else:
        opened, root = open_input(store, storage_options)
    check_finished(opened, root)
    node = read_node(opened, path_of(root, key))
    reader = _reader(opened, node) if node else None
    if reader is None:
        found = sorted(find_arrays(opened, root), key=lambda node: len(node.shape) != 1)
        raise InputError(
            f"There are no labels {key!r} in {stores.address(opened)}. Choose another key. "
            f"{listing(found, root)}"
        )
    values = reader.values
    if values.ndim not in (1, 2) or not values.size or values.dtype.kind not in "biufOSTU":
        raise InputError(
            f"{label_of(values)} holds {values.dtype} in the shape {values.shape}. Choose an array "
            "of numbers or text with one entry or one row for each sample."
        )
    report_absent_chunks(values)
    unit = (values.shards or values.chunks)[0]
    wanted = settings.block_size() // (BYTES_PER_LABEL * math.prod(values.shape[1:]))
    chunks = (unit * max(1, wanted // unit), *values.shape[1:])
    meta = np.empty((0,) * values.ndim, reader.dtype)
    return da.from_array(reader, chunks, name=task_name("read-labels"), fancy=False, meta=meta)
