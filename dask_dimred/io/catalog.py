"""Finding the arrays in a store from its raw metadata.

Zarr's own listing parses every node, and fails for a whole group if one has a type it does not
know. Only the array that is wanted is opened here, and never through consolidated metadata.
"""

import json
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numcodecs
import zarr
from zarr.abc.store import Store

from dask_dimred.errors import InputError, hint
from dask_dimred.io.watching import note_array
from dask_dimred.storage import stores
from dask_dimred.storage.stores import read_json

# A store may lack its upper metadata, but a folder that is no store must not be searched for long.
_LEVELS_WITHOUT_METADATA = 2
_MOST_LISTED = 20
_NUMERIC = re.compile(r"[<>|][biuf]\d+|bool|u?int\d+|float\d+")


@dataclass(frozen=True)
class Node:
    """An array or a group. A sparse matrix is a group that has a shape."""

    path: str
    zarr_format: int
    metadata: dict[str, Any]
    attributes: dict[str, Any]

    @property
    def is_array(self) -> bool:
        return "shape" in self.metadata

    @property
    def is_sparse(self) -> bool:
        encoding = self.attributes.get("encoding-type")
        return encoding in ("csr_matrix", "csc_matrix") or "h5sparse_format" in self.attributes

    @property
    def by_columns(self) -> bool:
        """Whether it is a sparse matrix in CSC form."""
        layout = self.attributes.get("h5sparse_format") or self.attributes.get("encoding-type")
        return str(layout).startswith("csc")

    @property
    def shape(self) -> tuple[int, ...]:
        stated = self.attributes.get("shape") or self.attributes.get("h5sparse_shape", ())
        return tuple(self.metadata["shape"] if self.is_array else stated)

    @property
    def fields(self) -> list[str]:
        """The names of the parts of a structured array in format 2."""
        dtype = self.metadata.get("dtype")
        return [field[0] for field in dtype] if isinstance(dtype, list) else []

    @property
    def columns(self) -> list[str]:
        """The names of the columns, if it is a data frame of AnnData."""
        is_frame = self.attributes.get("encoding-type") == "dataframe"
        return list(map(str, self.attributes.get("column-order", ()))) if is_frame else []

    @property
    def is_matrix(self) -> bool:
        dtype = str(self.metadata.get("data_type") or self.metadata.get("dtype"))
        return self.is_sparse or (len(self.shape) >= 2 and bool(_NUMERIC.fullmatch(dtype)))

    @property
    def dimensions(self) -> list[str | None]:
        return self.metadata.get("dimension_names") or self.attributes.get("_ARRAY_DIMENSIONS", [])


def read_node(store: Store, path: str) -> Node | None:
    if (metadata := read_json(store, stores.join_keys(path, "zarr.json"))) is not None:
        return Node(path, 3, metadata, metadata.get("attributes") or {})
    for name in (".zarray", ".zgroup"):
        if (metadata := read_json(store, stores.join_keys(path, name))) is not None:
            return Node(
                path, 2, metadata, read_json(store, stores.join_keys(path, ".zattrs")) or {}
            )
    return None


def find_arrays(store: Store, path: str, bare: int = _LEVELS_WITHOUT_METADATA) -> Iterator[Node]:
    """Yield the arrays and sparse matrices at or below `path`."""
    node = read_node(store, path)
    if node and (node.is_array or node.is_sparse):
        yield node
    elif store.supports_listing and (node or bare):
        for name in stores.children(store, path):
            if not name.startswith((".", "zarr.json")):
                yield from find_arrays(store, stores.join_keys(path, name), bare - (node is None))


def path_of(root: str, key: str | None) -> str:
    """Give the path in a store of a key as users type it."""
    parts = [part for part in (key or "").split("/") if part]
    if {".", ".."} & set(parts):
        raise InputError(f"The key {key!r} leaves its group. Name an array inside the store.")
    return stores.join_keys(root, *parts)


def listing(nodes: list[Node], root: str, wanted: str | None, *others: str) -> str:
    """Name the first of some arrays for an error, and what is most like the `wanted` name."""
    shapes = {node.path.removeprefix(root).strip("/"): node.shape for node in nodes}
    # AnnData keeps a column of categories as two arrays, and has only notes under uns.
    columns = {at.removesuffix("/categories") for at in shapes if at.endswith("/categories")}
    shapes = {
        at.removesuffix("/codes") if posixpath.dirname(at) in columns else at: shape
        for at, shape in shapes.items()
        if not at.startswith("uns/") and not at.endswith("/categories")
    }
    guess = hint(wanted or "", [*shapes, *"/".join(shapes).split("/"), *others])
    for at, shape in shapes.items():
        # A column is found by its name alone, and a matrix only by its path.
        name = posixpath.basename(at)
        if (len(shape) > 1 or name == wanted) and name not in shapes:
            guess = guess.replace(f" {name}? ", f" {at}? ")
    entries = [f"{repr(at) if at else '(the root)'} {shape}" for at, shape in shapes.items()]
    more = f", and {len(entries) - _MOST_LISTED} more" if len(entries) > _MOST_LISTED else ""
    return f"{guess}Arrays found: {', '.join(entries[:_MOST_LISTED]) or 'none'}{more}."


def open_array(store: Store, node: Node) -> zarr.Array[Any]:
    where = stores.join_keys(stores.address(store), node.path)
    codecs = [node.metadata.get(name) for name in ("codecs", "filters", "compressor")]
    if "pickle" in json.dumps(codecs):
        raise InputError(f"{where} is stored by pickle, which can run code. Use another codec.")
    try:
        array = zarr.open_array(store, path=node.path, mode="r", zarr_format=node.zarr_format)  # type: ignore[arg-type]
        for codec in (*array.filters, array.serializer, *array.compressors):
            if config := getattr(codec, "codec_config", None):  # else missed until the first read
                numcodecs.get_codec(config)
        note_array(store, node)
        return array
    except (ValueError, TypeError, KeyError, ImportError) as error:
        raise InputError(
            f"Zarr cannot open {where}: {error}. Install the codec if one is missing, or store "
            "the array with a standard type and codec."
        ) from error


def require_array(store: Store, path: str) -> zarr.Array[Any]:
    node = read_node(store, path)
    if node is None or not node.is_array:
        raise InputError(f"{stores.address(store)} lacks the array {path!r}. Restore the store.")
    return open_array(store, node)
