"""A Zarr array as a matrix: some of its axes are flattened into rows, the others into columns."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from dask_dimred.engine.data.chunk_edges import MAX_CHUNKS_IN_BLOCK, ChunkEdges
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.readers.inventory import label_of
from dask_dimred.engine.data.readers.regions import RegionReader
from dask_dimred.engine.data.stored import StoredMatrix, check_matrix, signature_of
from dask_dimred.numerics.blocks import Array, ranges
from dask_dimred.numerics.boxes import Box, Columns, Patch, Tiles, boxes, extent, flat_edges

# The last resort decodes each chunk up to this many times.
_MOST_WASTE = 64


class DenseMatrix(StoredMatrix):
    def __init__(
        self,
        array: zarr.Array[Any],
        sample_axes: Sequence[int] = (0,),
        decoder: Decoder | None = None,
    ) -> None:
        self.label = label_of(array)
        check_matrix(f"The array {self.label}", array.shape, array.dtype)
        self._regions = RegionReader(array)
        self.signatures = (signature_of(self._regions.array),)
        self.decoder = Decoder.of(array) if decoder is None else decoder
        self.dtype = self.decoder.dtype
        self._axes = (*sample_axes, *(at for at in range(array.ndim) if at not in sample_axes))
        self._n_sample_axes = len(sample_axes)
        self._sides = self._split(array.shape)
        self.shape = math.prod(self._sides[0]), math.prod(self._sides[1])
        self._report_absent_chunks()

    def _report_absent_chunks(self) -> None:
        """Absent chunks show that the fill value occurs, so one warning serves for both."""
        inventory, fill = self._regions.inventory, (self.decoder.variable.fill,)
        doubts = tuple(each for each in self.decoder.doubts if each[0].values != fill)
        told = inventory.absent > 0 and doubts != self.decoder.doubts and not self.decoder
        inventory.report(" If that value marks what is missing, give it as missing_values." * told)
        if told:
            self.decoder = replace(self.decoder, doubts=doubts)

    def marking(self, missing_values: Sequence[float]) -> "DenseMatrix":
        marked = copy.copy(self)
        marked.decoder = self.decoder.marking(missing_values)
        marked.dtype = marked.decoder.dtype
        return marked

    def _split(self, sizes: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Give the sizes along the sample axes, and those along the others."""
        ordered = tuple(sizes[axis] for axis in self._axes)
        return ordered[: self._n_sample_axes], ordered[self._n_sample_axes :]

    def _edges_for(self, unit: Sequence[int], *, patches: bool) -> ChunkEdges:
        rows, columns = map(flat_edges, self._sides, self._split(unit))
        tiles: Tiles | None = Tiles(self._sides[1], self._split(unit)[1])
        if patches and tiles and tiles.sizes.size >= columns.size:
            columns = np.append(0, tiles.sizes.cumsum())
        else:
            tiles = None
        chunk = math.prod(map(min, self._regions.array.chunks, self._regions.array.shape))
        return ChunkEdges(
            rows,
            columns,
            rows * float(self.shape[1] * self.dtype.itemsize),
            columns / self.shape[1],
            MAX_CHUNKS_IN_BLOCK * chunk * self.dtype.itemsize,
            tiles,
            np.arange(columns.size) if tiles else None,
        )

    def _thinner(self, cuts: ChunkEdges) -> Iterator[ChunkEdges]:
        """Halve the bands again and again. One layer of a volume's chunks may be far too large."""
        array = self._regions.array
        chunk_rows = math.prod(self._split(list(map(min, array.chunks, array.shape)))[0])
        rows = cuts.rows
        while np.diff(rows).max() >= 2 * chunk_rows and rows.size < _MOST_WASTE * cuts.rows.size:
            rows = np.union1d(rows, (rows[:-1] + rows[1:]) // 2)
            before = rows * float(self.shape[1] * self.dtype.itemsize)
            yield replace(cuts, rows=rows, bytes_before=before, wasteful=True)

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        found = [self._edges_for(unit, patches=patches) for unit in self._regions.units]
        return [*found, *self._thinner(found[-1])]

    def footprint(self, block_bytes: float) -> float:
        stored = self._regions.footprint(
            block_bytes * self._regions.dtype.itemsize / self.dtype.itemsize
        )
        rearranged = len(self._axes) > 2 or self._axes[0] != 0
        flags = 2 / self.dtype.itemsize * bool(self.decoder.doubts)
        return stored + block_bytes * (3 if self.decoder else max(rearranged, flags))

    def _read_box(self, rows: Box, columns: Box) -> Array:
        region = tuple((*rows, *columns)[at] for at in np.argsort(self._axes))
        values = self._regions.read(region).transpose(self._axes)
        return values.reshape(math.prod(extent(rows)), -1)

    def read(self, rows: slice, columns: Columns) -> Array:
        down = list(boxes(self._sides[0], rows))
        across = columns.boxes if isinstance(columns, Patch) else [*boxes(self._sides[1], columns)]
        if len(down) == len(across) == 1:
            block = np.ascontiguousarray(self._read_box(*down, *across))
        else:
            heights, widths = ([math.prod(extent(box)) for box in side] for side in (down, across))
            block = np.empty((sum(heights), sum(widths)), self._regions.dtype)
            for band, own_rows in zip(ranges(heights), down, strict=True):
                for stripe, own_columns in zip(ranges(widths), across, strict=True):
                    block[band, stripe] = self._read_box(own_rows, own_columns)
        return self.decoder(block)
