"""Stored labels, masks and coordinates, in each of the forms that AnnData and xarray give them."""

import math
import posixpath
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
from dask_dimred.io.catalog import Node, open_array, read_node, require_array
from dask_dimred.io.labels import read_labels
from dask_dimred.numerics.blocks import Array


@dataclass(frozen=True, eq=False)
class Column:
    """Gives the slices of an array, with codes looked up and missing values as None or NaN.

    Attributes
    ----------
    field : str or None
        The part to take of a structured array.
    """

    values: zarr.Array[Any]
    witness: Witness
    categories: Array | None = None
    mask: zarr.Array[Any] | None = None
    decoder: Decoder | None = None
    field: str | None = None

    @classmethod
    def of(cls, values: zarr.Array[Any], **details: Any) -> "Column":
        return cls(values, witness_of(values), **details)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        stored = self.values.dtype[self.field] if self.field else self.values.dtype
        if self.categories is not None or self.mask is not None or stored.kind in "OSTU":
            return np.dtype(object)
        return self.decoder.dtype if self.decoder else stored.newbyteorder("=")

    def __getitem__(self, key: Any) -> Array:
        values = read_labels(self.values, key, self.field)
        if self.decoder:
            values = self.decoder(values)
        if self.categories is not None:
            values = np.array([*self.categories, None], object)[values]  # code -1 is the last
        if self.mask is not None:
            values = np.where(read_labels(self.mask, key), np.array(None), values.astype(object))
        check_here([self.witness])
        return values.astype(self.dtype)

    def load(self) -> Array:
        return self[...]

    def lazy(self) -> da.Array:
        unit = (self.values.shards or self.values.chunks)[0]
        wanted = settings.block_size() // (BYTES_PER_LABEL * math.prod(self.shape[1:]))
        chunks = (unit * max(1, wanted // unit), *self.shape[1:])
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=task_name("read-labels"), fancy=False, meta=meta)


def _categories(store: Store, path: str) -> Array:
    return read_labels(require_array(store, path)).astype(object)


def _of_node(store: Store, node: Node) -> Column | None:
    encoding, path = str(node.attributes.get("encoding-type")), node.path
    if encoding == "categorical":
        known = _categories(store, f"{path}/categories")
        return Column.of(require_array(store, f"{path}/codes"), categories=known)
    if encoding.startswith("nullable-"):
        values, mask = (require_array(store, f"{path}/{at}") for at in ("values", "mask"))
        return Column.of(values, mask=mask)
    if not node.is_array:
        return None
    values = open_array(store, node)
    if isinstance(beside := node.attributes.get("categories"), str):  # before anndata 0.8
        known = _categories(store, stores.join_keys(posixpath.dirname(path), beside))
        return Column.of(values, categories=known)
    return Column.of(values, decoder=Decoder.of(values, label_of(values)))


def _of_field(store: Store, path: str) -> Column | None:
    """Before anndata 0.7, a table was one structured array, with its categories under `uns`."""
    table, field = posixpath.split(path)
    node = read_node(store, table)
    if node is None or field not in node.fields:
        return None
    listed = stores.join_keys(posixpath.dirname(table), "uns", f"{field}_categories")
    known = _categories(store, listed) if read_node(store, listed) else None
    return Column.of(open_array(store, node), categories=known, field=field)


def open_column(store: Store, *paths: str) -> Column | None:
    """Open the first of `paths` at which there is an array or an AnnData column."""
    for path in paths:
        node = read_node(store, path)
        if found := (_of_node(store, node) if node else _of_field(store, path)):
            # AnnData's writer omits the chunks of False, of "" and of the first category.
            if not (node is None or "encoding-type" in node.attributes or found.dtype == bool):
                report_absent_chunks(found.values)
            return found
    return None
