"""Stored labels, masks and coordinates, in each of the forms that AnnData and xarray give them."""

import math
import posixpath
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.abc.store import Store

from dask_dimred import settings
from dask_dimred.cluster.layers import task_name
from dask_dimred.cluster.workers import StoreSignature, reading
from dask_dimred.engine.compute.targets import BYTES_PER_LABEL
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.readers.inventory import Inventory, label_of
from dask_dimred.engine.data.stored import signature_of
from dask_dimred.errors import InputError, RunError
from dask_dimred.io.catalog import Node, open_array, read_node, require_array
from dask_dimred.io.watching import note_correction
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage import stores


def _read(stored: Inventory, rows: Any, field: str | None = None) -> Array:
    """Read labels as they are stored, except that bytes become text."""
    try:
        with stores.reaching(stored.array.store):
            values = stored.read(rows)
        values = values[field] if field else values
        return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values
    except (InputError, RunError):
        raise
    except Exception as error:  # codecs and stores share no narrower type
        raise RunError(
            f"Cannot read the labels in {label_of(stored.array)}: {error}. Restore that array, "
            "with any text in UTF-8, or remove it."
        ) from error


@dataclass(frozen=True, eq=False)
class Column:
    """Gives the slices of an array, with codes looked up and missing values as None or NaN.

    Attributes
    ----------
    field : str or None
        The part to take of a structured array.
    """

    inventory: Inventory
    signature: StoreSignature
    categories: Array | None = None
    mask: Inventory | None = None
    decoder: Decoder | None = None
    field: str | None = None

    @classmethod
    def of(cls, values: zarr.Array[Any], *, expect_gaps: bool, **details: Any) -> "Column":
        """Open an array, and report its absent chunks unless those are usual for its kind."""
        inventory = Inventory.of(values, expect_gaps=expect_gaps)
        inventory.report()
        return cls(inventory, signature_of(values), **details)

    @property
    def values(self) -> zarr.Array[Any]:
        return self.inventory.array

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

    @property
    def plain_dtype(self) -> np.dtype[Any]:
        """The type that holds every stored value, if none is missing."""
        if self.categories is not None:
            whole = all(isinstance(each, int) for each in self.categories)
            return np.dtype(np.int64 if whole else object)
        return replace(self, mask=None, decoder=None).dtype

    def undecoded(self) -> "Column":
        """Give the numbers as stored. Decoding makes floats of them, which round large ones."""
        return replace(self, decoder=None)

    def __getitem__(self, key: Any) -> Array:
        with reading([self.signature]):
            values = _read(self.inventory, key, self.field)
            absent = _read(self.mask, key) if self.mask else None
        if self.decoder:
            values = self.decoder(values)
        if self.categories is not None:
            values = np.array([*self.categories, None], object)[values]  # code -1 is the last
        if absent is not None:
            values = np.where(absent, np.array(None), values.astype(object))
        return values.astype(self.dtype)

    def load(self) -> Array:
        return self[...]

    def lazy(self) -> da.Array:
        axis = next((at for at, size in enumerate(self.shape) if size > 1), 0)
        unit, tail = (self.values.shards or self.values.chunks)[axis], self.shape[axis + 1 :]
        wanted = settings.block_size() // (BYTES_PER_LABEL * math.prod(tail))
        chunks = (*self.shape[:axis], unit * max(1, wanted // unit), *tail)
        meta = np.empty((0,) * self.ndim, self.dtype)
        return da.from_array(self, chunks, name=task_name("read-labels"), fancy=False, meta=meta)


def _categories(store: Store, path: str) -> Array:
    node = read_node(store, path)
    if node and not node.is_array and (nullable := _of_node(store, node)):
        return nullable.load()
    return Column.of(require_array(store, path), expect_gaps=True).load().astype(object)


def decoder_for(store: Store, node: Node, array: zarr.Array[Any]) -> Decoder:
    """Give the decoder of an array, whose group may have a say in what is missing."""
    named_as_vcf = posixpath.basename(node.path).startswith(("call_", "variant_"))
    group = read_node(store, posixpath.dirname(node.path)) if named_as_vcf else None
    decoder = Decoder.of(array, in_vcf=group is not None and "vcf_zarr_version" in group.attributes)
    if decoder.markers:
        note_correction("markers", store)
    return decoder


def _of_node(store: Store, node: Node) -> Column | None:
    # AnnData's writer omits the chunks of False, of "" and of the first category.
    encoding, path = str(node.attributes.get("encoding-type", "")), node.path
    if encoding == "categorical":
        known = _categories(store, stores.join_keys(path, "categories"))
        return Column.of(
            require_array(store, stores.join_keys(path, "codes")),
            expect_gaps=True,
            categories=known,
        )
    if encoding.startswith("nullable-"):
        values, mask = (
            require_array(store, stores.join_keys(path, at)) for at in ("values", "mask")
        )
        return Column.of(values, expect_gaps=True, mask=Inventory.of(mask, expect_gaps=True))
    if not node.is_array:
        return None
    values = open_array(store, node)
    expect_gaps = bool(encoding) or values.dtype == bool
    if isinstance(beside := node.attributes.get("categories"), str):  # before anndata 0.8
        known = _categories(store, stores.join_keys(posixpath.dirname(path), beside))
        return Column.of(values, expect_gaps=expect_gaps, categories=known)
    decoder = decoder_for(store, node, values)
    # No option says what is missing among labels, so a doubt could not be settled.
    return Column.of(values, expect_gaps=expect_gaps, decoder=replace(decoder, doubts=()))


def _of_field(store: Store, path: str) -> Column | None:
    """Before anndata 0.7, a table was one structured array, with its categories under `uns`."""
    table, field = posixpath.split(path)
    node = read_node(store, table)
    if node is None or field not in node.fields:
        return None
    listed = stores.join_keys(posixpath.dirname(table), "uns", f"{field}_categories")
    known = _categories(store, listed) if read_node(store, listed) else None
    return Column.of(open_array(store, node), expect_gaps=True, categories=known, field=field)


def open_column(store: Store, *paths: str) -> Column | None:
    """Open the first of `paths` at which there is an array or an AnnData column."""
    for path in paths:
        node = read_node(store, path)
        if found := (_of_node(store, node) if node else _of_field(store, path)):
            return found
    return None
