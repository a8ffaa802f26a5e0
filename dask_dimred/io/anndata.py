"""AnnData's layout: sparse matrices, and the tables that name their cells and genes.

The anndata package is not needed to read it. Its lazy reader cuts a sparse matrix by rows, with no
regard to the stored chunks, and does not take the oldest stores.
"""

import posixpath
import re
from dataclasses import dataclass

import numpy as np
from zarr.abc.store import Store

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.engine.data.readers.sparse import SparseMatrix
from dask_dimred.errors import InputError
from dask_dimred.io.catalog import Node, read_node, require_array
from dask_dimred.io.columns import Column, open_column
from dask_dimred.storage import stores

_PLACES = re.compile(r"(?:(?P<home>.*?)/)??(?P<key>X|raw/X|(?:layers|obsm|obsp)/[^/]+)")


def home_of(path: str) -> str:
    """Give the AnnData that a matrix at this path would belong to, or else the group above it."""
    found = _PLACES.fullmatch(path)
    return (found["home"] or "") if found else posixpath.dirname(path)


def is_table(node: Node | None) -> bool:
    return node is not None and bool("_index" in node.attributes or node.fields)


def is_anndata(store: Store, path: str) -> bool:
    return is_table(read_node(store, stores.join_keys(path, "obs")))


def index_of(store: Store, table: str) -> Column | None:
    """Open the names of a table's rows."""
    node = read_node(store, table)
    if node is None or not is_table(node):
        return None
    name = node.fields[0] if node.fields else str(node.attributes["_index"])
    return open_column(store, f"{table}/{name}")


@dataclass(frozen=True)
class Home:
    """The AnnData group that a matrix belongs to, and the matrix's key within it."""

    path: str
    key: str

    @classmethod
    def of(cls, store: Store, node: Node) -> "Home | None":
        found = _PLACES.fullmatch(node.path)
        home = found and cls(found["home"] or "", found["key"])
        return home if home and is_anndata(store, home.path) else None

    @property
    def obs(self) -> str:
        return stores.join_keys(self.path, "obs")

    @property
    def var(self) -> str | None:
        """The table of the columns, if they are genes."""
        if self.key.startswith("obs"):
            return None
        return stores.join_keys(self.path, "raw/var" if self.key == "raw/X" else "var")

    def is_logged(self, store: Store) -> bool:
        """Tell whether scanpy has noted that it took the logarithm of this matrix."""
        return self.key == "X" and bool(read_node(store, stores.join_keys(self.path, "uns/log1p")))

    def domain(self, store: Store, node: Node) -> Domain:
        dims, coordinates = ("sample", "feature"), []
        for dim, table, size in zip(dims, (self.obs, self.var), node.shape, strict=False):
            if table is None or (names := index_of(store, table)) is None:
                continue
            if names.shape != (size,):
                raise InputError(
                    f"{table} in {stores.address(store)} has {names.shape[0]:,} rows, which does "
                    f"not suit {node.path} of shape {node.shape}. Write the store again."
                )
            values = (
                names.lazy() if table == self.obs else np.array([*map(str, names.load())], object)
            )
            coordinates.append(Coordinate(dim, [dim], values))
        if node.columns:
            coordinates.append(Coordinate(dims[1], dims[1:], np.array(node.columns, object)))
        return Domain(dims, node.shape, coordinates)


def open_sparse(store: Store, node: Node) -> SparseMatrix:
    label = stores.join_keys(stores.address(store), node.path)
    if len(node.shape) != 2:
        raise InputError(f"The sparse matrix {label} does not state its shape. Write it again.")
    data, indices, indptr = (
        require_array(store, posixpath.join(node.path, at)) for at in ("data", "indices", "indptr")
    )
    layout = str(node.attributes.get("h5sparse_format") or node.attributes["encoding-type"])
    shape = int(node.shape[0]), int(node.shape[1])
    return SparseMatrix(label, shape, (data, indices, indptr), by_columns=layout.startswith("csc"))
