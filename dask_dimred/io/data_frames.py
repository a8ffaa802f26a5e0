"""AnnData's data frames as matrices. Each column is an array of its own."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from zarr.abc.store import Store

from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.stored import StoredMatrix, check_matrix
from dask_dimred.errors import InputError
from dask_dimred.io.catalog import Node
from dask_dimred.io.columns import Column, open_column
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import Columns, flat_edges, numbers
from dask_dimred.storage import stores


class DataFrameMatrix(StoredMatrix):
    """The columns side by side, with NaN where a nullable one has no value."""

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
        raise InputError(f"The data frame {label} has no columns, or they differ in length.")
    return DataFrameMatrix(label, list(numeric.values()))
