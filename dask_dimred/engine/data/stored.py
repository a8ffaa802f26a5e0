"""What all matrices in stores have in common, whatever their format."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Protocol

import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr
from zarr.storage import ZipStore

from dask_dimred.cluster.layers import task_name
from dask_dimred.cluster.workers import StoreSignature, reading
from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Block
from dask_dimred.numerics.boxes import Columns
from dask_dimred.numerics.moments import Moments
from dask_dimred.storage import stores


def check_matrix(what: str, shape: tuple[Any, ...], dtype: np.dtype[Any]) -> None:
    """Refuse an array that is not a table of real numbers."""
    if dtype.kind not in "biuf":
        kind = "text" if dtype.kind in "OSTU" else f"{dtype} values"
        raise InputError(f"{what} holds {kind}, not real numbers. Choose a numeric array.")
    if len(shape) < 2:
        raise InputError(
            f"{what} is {len(shape)}-D with shape {shape}. Choose a 2-D array with one row for "
            "each sample."
        )
    if 0 in shape:
        raise InputError(
            f"{what} has no {'rows' if shape[0] == 0 else 'columns'}: its shape is {shape}. "
            "Check the step that made it."
        )


def signature_of(node: zarr.Array[Any] | zarr.Group) -> StoreSignature:
    """Give the document by which workers recognise an input."""
    store = stores.unwrap(node.store)
    if isinstance(store, ZipStore) and not store.read_only:
        raise InputError(
            f"The zip {store.path} is open for writing, and sending it to a worker would empty "
            "it. Close it, and pass its path to open_matrix."
        )
    in_format_2 = ".zgroup" if isinstance(node, zarr.Group) else ".zarray"
    name = "zarr.json" if node.metadata.zarr_format == 3 else in_format_2
    return StoreSignature.of("input", node.store, stores.join_keys(node.path, name))


class Unpacking(Protocol):
    """A part of a matrix that is too large for a block, and can only be decoded from its start."""

    @property
    def nbytes(self) -> int:
        """Its size in scratch storage."""

    @property
    def disk_bytes(self) -> int:
        """What it has yet to take of the scratch disk."""

    def unpack(self) -> None:
        """Decode it into scratch storage, from where `read` takes it, unless it is there."""


class StoredMatrix(ABC):
    """Reads blocks of a matrix. It is small, and travels in task graphs.

    It has the `moments` of its columns if a pass has measured just these values.
    """

    ndim = 2
    sparse = False
    moments: Moments | None = None
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    label: str
    signatures: tuple[StoreSignature, ...]

    @abstractmethod
    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        """List the ways to cut it, best first. With `patches`, columns may come out of order."""

    @abstractmethod
    def footprint(self, block_bytes: float) -> float:
        """Give the peak bytes of reading a block: itself, and all that is held on the way."""

    @abstractmethod
    def read(self, rows: slice, columns: Columns) -> Block:
        """Read a block, which is not empty, into a new array."""

    def marking(self, missing_values: Sequence[float]) -> "StoredMatrix":
        """Give the matrix with NaN for these stored values. A sparse one has no place for NaN."""
        return self

    def unpacking(self, rows: slice) -> list[Unpacking]:
        """List what tasks should unpack before others read these rows, to spare each the work."""
        return []

    @property
    def finest(self) -> ChunkEdges:
        """The chunk edges of the stored chunks, with the columns in order."""
        return [each for each in self.chunk_edges(patches=False) if not each.wasteful][-1]

    @property
    def nbytes(self) -> float:
        """The size of all the blocks."""
        return float(self.finest.bytes_before[-1])

    def _empty(self, shape: tuple[int, ...]) -> Block:
        return sp.csr_array(shape, dtype=self.dtype) if self.sparse else np.empty(shape, self.dtype)

    def to_dask(self, chunks: Any, label: str = "read-zarr") -> da.Array:
        # A new name each time: Dask's own would stay the same after the stored values change.
        name, meta = task_name(label), self._empty((0, 0))
        return da.from_array(self, chunks, name=name, asarray=False, fancy=False, meta=meta)

    def __getitem__(self, key: Any) -> Block:
        """Serve the slices and integers that Dask asks for."""
        bounds, within = [], []
        for index, length in zip((*key, slice(None))[:2], self.shape, strict=True):
            picked = range(length)[index]
            if isinstance(picked, int):
                bounds.append(slice(picked, picked + 1))
                within.append(0)
            else:
                ends = sorted((picked[0], picked[-1])) if picked else (0, -1)
                bounds.append(slice(ends[0], ends[1] + 1))
                within.append(slice(None, None, picked.step))  # type: ignore[arg-type]
        shape = tuple(span.stop - span.start for span in bounds)
        with reading(self.signatures):
            block = self.read(*bounds) if all(shape) else self._empty(shape)
        return block[tuple(within)]
