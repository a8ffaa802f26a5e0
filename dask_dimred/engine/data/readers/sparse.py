"""A CSR or CSC matrix, stored as the three arrays `data`, `indices` and `indptr`.

A "line" is a row of the first and a column of the second. The chunks follow the stored values
and not the lines, so blocks end at the first line that starts in a new chunk. Two neighbouring
blocks then share one chunk, and no other is read twice.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
import zarr

from dask_dimred.engine.data.chunk_edges import MAX_CHUNKS_IN_BLOCK, ChunkEdges
from dask_dimred.engine.data.readers.regions import RegionReader
from dask_dimred.engine.data.stored import StoredMatrix, check_matrix, signature_of
from dask_dimred.errors import InputError, RunError
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.boxes import Columns

_LINES_AT_ONCE = 2**22
_INDEX_BYTES = 4


class SparseMatrix(StoredMatrix):
    sparse = True

    def __init__(
        self,
        label: str,
        shape: tuple[int, int],
        arrays: tuple[zarr.Array[Any], zarr.Array[Any], zarr.Array[Any]],
        *,
        by_columns: bool,
    ) -> None:
        self.label, self.shape, self._by_columns = label, shape, by_columns
        check_matrix(f"The sparse matrix {label}", shape, arrays[0].dtype)
        self._data, self._indices = map(RegionReader, arrays[:2])
        self._indptr = RegionReader(arrays[2], expect_gaps=True)  # its values show a loss
        # SciPy has no half precision.
        self.dtype = np.dtype(float) if self._data.dtype == np.float16 else self._data.dtype
        self.signatures = (replace(signature_of(self._data.array), subject=label),)
        self._n_lines, self._line_length = shape[::-1] if by_columns else shape
        data, indices, indptr = arrays
        whole = indices.dtype.kind in "iu" and indptr.dtype.kind in "iu"
        if not (whole and data.shape == indices.shape and indptr.shape == (self._n_lines + 1,)):
            raise InputError(self._damage(f"its three arrays do not suit its shape, {shape}"))
        self._check_presence()
        self._edges = self._find_edges()

    def _damage(self, fault: str) -> str:
        return f"The sparse matrix {self.label} is damaged: {fault}. Copy or write it again."

    def _check_presence(self) -> None:
        self._data.inventory.report()
        found = self._indices.inventory
        # Zarr omits a chunk of zeros, which only a very short one can rightly be.
        short_end = self._indices.array.shape[0] % self._indices.units[0][0] == 1
        if self._line_length > 1 and found.absent > short_end:
            count = f"{found.absent:,} of the {found.expected:,}"
            raise InputError(
                self._damage(f"{count} chunks of its indices are absent")
                + " If their values all lie at index 0, set dimred.absent-chunks to 'ignore'."
            )
        if self._line_length > 1 and not short_end and found.policy == "warn":
            self._indices.inventory = replace(found, policy="raise")  # where nothing was listed

    def _find_edges(self) -> list[tuple[Array, Array]]:
        """Check `indptr`. Give for each unit the lines at which to cut, and the values before."""
        units = [unit[0] for unit in self._data.units]
        lines: list[list[Array]] = [[np.zeros(1, int)] for _ in units]
        offsets: list[list[Array]] = [[np.zeros(1, int)] for _ in units]
        height, last = self._indptr.units[0][0], np.zeros(1, int)
        for span in spans(self._n_lines + 1, height * max(1, _LINES_AT_ONCE // height)):
            starts = np.append(last, self._indptr.read((span,)).astype(int))
            if (np.diff(starts) < 0).any() or (span.start == 0 and starts[1] != 0):
                raise InputError(self._damage("its indptr does not rise from 0"))
            for place, unit in enumerate(units):
                entering = np.flatnonzero(np.diff(starts // unit))
                lines[place].append(span.start + entering)
                offsets[place].append(starts[entering + 1])
            last = starts[-1:]
        if last[0] != self._data.array.shape[0]:
            counts = f"{last[0]:,} values, and it has {self._data.array.shape[0]:,}"
            raise InputError(self._damage(f"its indptr counts {counts}"))
        edges = []
        for own_lines, own_offsets in zip(lines, offsets, strict=True):
            found, first = np.unique(np.hstack([*own_lines, self._n_lines]), return_index=True)
            edges.append((found, np.hstack([*own_offsets, last])[first]))
        return edges

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        each, found = self.dtype.itemsize + _INDEX_BYTES, []
        most = MAX_CHUNKS_IN_BLOCK * each * self._data.array.chunks[0]
        for lines, offsets in self._edges:
            before, ends = 1.0 * each * offsets + _INDEX_BYTES * lines, np.array([0, 1])
            if self._by_columns:
                sides = ends * self.shape[0], lines, ends * before[-1], before / before[-1]
            else:
                sides = lines, ends * self.shape[1], before, ends
            found.append(ChunkEdges(*sides, most))
        return found

    def footprint(self, block_bytes: float) -> float:
        count = block_bytes / (self.dtype.itemsize + _INDEX_BYTES)
        parts = (self._data, self._indices)
        read = sum(part.footprint(count * part.dtype.itemsize) for part in parts)
        turned = self._by_columns * (block_bytes + _INDEX_BYTES * self.shape[0])
        return read + self._indptr.footprint(0) + _INDEX_BYTES * count + turned

    def read(self, rows: slice, columns: Columns) -> Block:
        assert isinstance(columns, slice)
        lines, within = (columns, rows) if self._by_columns else (rows, columns)
        starts = self._indptr.read((slice(lines.start, lines.stop + 1),))
        stored = (slice(int(starts[0]), int(starts[-1])),)
        indices, count = self._indices.read(stored), stored[0].stop - stored[0].start
        # SciPy trusts these, and would read and write out of bounds.
        if (starts[1:] < starts[:-1]).any() or indices.size != count:
            raise RunError(self._damage("its indptr has changed"))
        if count and not 0 <= indices.min() <= indices.max() < self._line_length:
            raise RunError(self._damage(f"an index lies outside its shape, {self.shape}"))
        shape = lines.stop - lines.start, self._line_length
        index = np.int32 if max(count, *shape) < 2**31 else np.int64
        values = self._data.read(stored).astype(self.dtype, copy=False)
        parts = values, indices.astype(index, copy=False), (starts - starts[0]).astype(index)
        block = sp.csr_array(parts, shape)
        if within.stop - within.start < self._line_length:
            block = block[:, within]
        if self._by_columns:
            block = block.T.tocsr()
        block.sum_duplicates()
        return block
