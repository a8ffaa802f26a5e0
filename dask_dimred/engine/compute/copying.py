"""Blocks that run across the stored chunks, by way of a copy in scratch storage.

The copy has one uncompressed file for each tile of the input, laid out so that any run of the
wanted direction is one range of bytes. So it is written in one pass, whatever the chunking.
"""

import bisect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.execution import compute
from dask_dimred.cluster.layers import task_name, with_layer
from dask_dimred.cluster.workers import Place, check_cluster, check_here
from dask_dimred.engine.compute.block_sources import Region, fetch_from
from dask_dimred.engine.compute.grid import Grid, block_shape, cut, target_bytes
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.data.chunk_edges import Direction
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.numerics.blocks import Block, dense, join, ranges, regular
from dask_dimred.numerics.boxes import Columns, in_order
from dask_dimred.storage.scratch import Scratch

COPY = "copy-to-scratch"

_OFFSET = np.dtype(np.int64)
# Some lines of a sparse matrix are taken to be this many times as full as the mean.
_UNEVEN_LINES = 2


@dataclass(frozen=True)
class _Copy:
    """The files of a copy. A "line" is a row if it is cut into rows, and otherwise a column."""

    scratch: Scratch
    name: str
    transposed: bool
    lines: list[slice]
    widths: tuple[int, ...]
    columns: Sequence[Columns]
    dtype: np.dtype[Any]
    sparse: bool

    @property
    def _entry(self) -> np.dtype[Any]:
        return np.dtype([("index", np.int32), ("value", self.dtype)])

    def write(self, block: Block, region: Region) -> None:
        along, across = (
            (region.stripe, region.band) if self.transposed else (region.band, region.stripe)
        )
        tile = block.T if self.transposed else block
        if self.sparse:
            tile = sp.csr_array(tile)
            entries = np.empty(tile.nnz, self._entry)
            entries["index"], entries["value"] = tile.indices, tile.data
            data = memoryview(tile.indptr.astype(_OFFSET).tobytes() + entries.tobytes())
        else:
            data = np.ascontiguousarray(dense(tile), self.dtype).reshape(-1).view(np.uint8).data
        self.scratch.write(f"{self.name}.{along}.{across}", data)

    def _values(self, file: str, dtype: np.dtype[Any], start: int, stop: int, skip: int = 0) -> Any:
        size = dtype.itemsize
        data = (
            self.scratch.read(file, skip + start * size, skip + stop * size)
            if stop > start
            else b""
        )
        return np.frombuffer(data, dtype)

    def _read_tile(self, along: int, across: int, wanted: slice) -> Block:
        file, held, width = f"{self.name}.{along}.{across}", self.lines[along], self.widths[across]
        start = max(wanted.start, held.start) - held.start
        stop = min(wanted.stop, held.stop) - held.start
        if not self.sparse:
            values = self._values(file, self.dtype, start * width, stop * width)
            return values.reshape(stop - start, width)
        offsets = self._values(file, _OFFSET, start, stop + 1)
        header = (held.stop - held.start + 1) * _OFFSET.itemsize
        entries = self._values(file, self._entry, int(offsets[0]), int(offsets[-1]), header)
        parts = (entries["value"].copy(), entries["index"].copy(), offsets - offsets[0])
        return sp.csr_array(parts, shape=(stop - start, width))

    def read(self, rows: slice, columns: slice) -> Block:
        wanted = columns if self.transposed else rows
        first = bisect.bisect_right(self.lines, wanted.start, key=lambda lines: lines.stop)
        last = bisect.bisect_left(self.lines, wanted.stop, key=lambda lines: lines.start)
        runs = [
            join([self._read_tile(along, across, wanted) for across in range(len(self.widths))], 1)
            for along in range(first, last)
        ]
        block = join(runs, axis=0)
        if not self.transposed:
            return in_order(block, self.columns)  # only dense blocks come in patches
        return sp.csr_array(block.T) if self.sparse else block.T


def _write_tile(
    copy: _Copy, inputs: Sequence[Place], region: Region, blocks: Iterator[Block]
) -> None:
    try:
        copy.write(next(blocks), region)
    finally:  # also after an error, which a missing store would explain
        check_here(inputs)


def _when_written(copy: _Copy, writes: Sequence[None]) -> _Copy:
    return copy


@dataclass(eq=False)
class _CopySource:
    """Blocks from a copy. Until its `stage` has run, the graph holds the tasks that make it."""

    tiles: Grid
    transposed: bool
    name: str = field(default_factory=lambda: task_name("open-copy"))
    writers: str = field(default_factory=lambda: task_name("copy-to-scratch"))
    streams = True
    fresh = False

    def _layout(self) -> _Copy:
        tiles, matrix = self.tiles, self.tiles.matrix
        lines, widths = (tiles.heights, tiles.widths)[:: -1 if self.transposed else 1]
        layout = (
            self.transposed,
            ranges(lines),
            widths,
            tiles.columns,
            matrix.dtype,
            matrix.sparse,
        )
        return _Copy(matrix.scratch, self.name, *layout)

    def graph(self) -> HighLevelGraph:
        if self.stage.done:
            return with_layer(self.name, [DataNode(self.name, self.stage.result)])
        tiles, matrix = self.tiles, self.tiles.matrix
        shared = DataNode(task_name("copy-layout"), self._layout())
        inputs = DataNode(None, matrix.source.inputs)
        writes = [
            Task(
                (self.writers, index),
                _write_tile,
                shared.ref(),
                inputs,
                DataNode(None, region),
                tiles.blocks_from.fetch([region]),
            )
            for index, region in enumerate(tiles.regions)
        ]
        done = List(*(TaskRef(task.key) for task in writes))
        opened = Task(self.name, _when_written, shared.ref(), done)
        return with_layer(self.name, [shared, *writes, opened], tiles.blocks_from.graph())

    def fetch(self, regions: Sequence[Region]) -> GraphNode:
        return fetch_from(self.name, regions)

    @cached_property
    def stage(self) -> Stage[_Copy]:
        matrix = self.tiles.matrix
        unknown = matrix.sparse and not matrix.source.stored
        size = 0 if unknown else int(math.prod(matrix.data.shape) * matrix.value_bytes)
        return Stage(COPY, self._write, cost=Cost((1, 1), self.tiles.memory, scratch=size))

    def _write(self) -> _Copy:
        matrix = self.tiles.matrix
        check_cluster([matrix.scratch])
        matrix.passes += 1
        title = f"copy-to-scratch (pass {matrix.passes})"
        compute(self.graph(), [self.name], title, self.writers, len(self.tiles.regions), lazy=True)
        return self._layout()


def through_copy(
    matrix: Matrix, budget: Budget, direction: Direction, reserve: int, nbytes: float
) -> Grid:
    """Cut a lazy matrix of known shape into blocks of about `nbytes`, whatever its chunks."""
    if direction not in matrix.copies:
        tiles = cut(matrix, budget, "any", patches=direction == "rows")
        matrix.copies[direction] = _CopySource(tiles, direction == "columns")
    blocks_from: _CopySource = matrix.copies[direction]
    shape, each = matrix.data.shape, matrix.value_bytes
    uneven = _UNEVEN_LINES if matrix.sparse and matrix.source.stored else 1
    height, width = block_shape(shape, direction, nbytes / (each * uneven))
    memory = reserve + budget.temporaries + int(2 * height * width * each * uneven)
    heights, widths = regular(shape[0], height), regular(shape[1], width)
    return Grid(matrix, budget, heights, widths, blocks_from, memory, (blocks_from.stage,))


def oriented(
    matrix: Matrix, budget: Budget, direction: Direction, reserve: int = 0, *, wish: float = 0
) -> Grid:
    """Cut a matrix as `cut` does, but through a copy where only that fits the budget."""
    if matrix.n_rows is None and matrix.data.numblocks[1] > 1:
        count_rows(matrix)  # chunks that are to be joined cannot be taken on trust
    direct = cut(matrix, budget, direction, reserve, wish=wish)
    if direct.fits or not matrix.lazy or matrix.n_rows is None:
        return direct
    nbytes = target_bytes(matrix, budget, reserve, wish)
    copied = through_copy(matrix, budget, direction, reserve, nbytes)
    peak = max(copied.memory, copied.stages[0].cost.task_memory)
    return copied if peak < direct.memory else direct
