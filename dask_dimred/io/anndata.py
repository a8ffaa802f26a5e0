"""AnnData's layout: sparse matrices, data frames, and the tables that name their cells and genes.

The anndata package is not needed to read it. Its lazy reader cuts a sparse matrix by rows, with no
regard to the stored chunks, and does not take the oldest stores.
"""

import copy
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from zarr.abc.store import Store

from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.readers.sparse import SparseMatrix
from dask_dimred.engine.data.stored import StoredMatrix, check_matrix
from dask_dimred.errors import InputError
from dask_dimred.io.catalog import Node, read_node, require_array
from dask_dimred.io.columns import Column, open_column
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import Columns, flat_edges, numbers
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
    shape = int(node.shape[0]), int(node.shape[1])
    return SparseMatrix(label, shape, (data, indices, indptr), by_columns=node.by_columns)


class DataFrameMatrix(StoredMatrix):
    """Columns that are each an array, side by side, with NaN where a nullable one has no value."""

    def __init__(self, label: str, columns: Sequence[Column]) -> None:
        self.label, self._columns = label, columns
        self.shape = columns[0].shape[0], len(columns)
        kinds = [np.dtype(float) if own.mask else own.dtype for own in columns]
        self._decoder = Decoder.plain(label, np.result_type(*kinds))
        self.dtype = self._decoder.dtype
        self.signatures = (replace(columns[0].signature, subject=label),)
        check_matrix(f"The data frame {label}", self.shape, self.dtype)
        self._height = max((own.values.shards or own.values.chunks)[0] for own in columns)

    def marking(self, missing_values: Sequence[float]) -> "DataFrameMatrix":
        marked = copy.copy(self)
        marked._decoder = self._decoder.marking(missing_values)
        marked.dtype = marked._decoder.dtype
        return marked

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        (n, d), size = self.shape, float(self.dtype.itemsize)
        rows, columns = flat_edges([n], [self._height]), np.arange(d + 1)
        return [ChunkEdges(rows, columns, rows * d * size, columns / d)]

    def footprint(self, block_bytes: float) -> float:
        return 3 * block_bytes + 24 * self._height

    def read(self, rows: slice, columns: Columns) -> Array:
        wanted = numbers(columns)
        block = np.empty((rows.stop - rows.start, wanted.size), self._decoder.given)
        for place, number in enumerate(wanted):
            block[:, place] = self._columns[number][rows]  # NumPy stores None as NaN
        return self._decoder(block)


def open_data_frame(store: Store, node: Node) -> DataFrameMatrix:
    label = stores.join_keys(stores.address(store), node.path)
    found = {name: open_column(store, f"{node.path}/{name}") for name in node.columns}
    numeric = {
        name: own
        for name, own in found.items()
        if own and own.categories is None and own.values.dtype.kind in "biuf"
    }
    if others := [name for name in found if name not in numeric]:
        raise InputError(
            f"The data frame {label} has {len(others):,} column(s) that are not numbers, such as "
            f"{others[0]!r}. Store the numeric ones as an entry of their own."
        )
    if len({own.shape for own in numeric.values()}) != 1:
        raise InputError(
            f"The data frame {label} has no columns, or they differ in length. Write the store "
            "again."
        )
    return DataFrameMatrix(label, list(numeric.values()))
