"""Blocks that run across the stored chunks, by way of a copy in scratch storage.

The copy is a `Table` with a segment for each tile of the input, laid out so that any run of the
wanted direction is one range of it. So it is written in one pass, whatever the chunking.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.execution import compute
from dask_dimred.cluster.layers import task_name, with_layer
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import Place, check_cluster, reading
from dask_dimred.engine.compute.block_sources import Region, fetch_from
from dask_dimred.engine.compute.grid import Grid, block_shape, cut, target_bytes
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Cost, Stage, task_counts
from dask_dimred.engine.data.chunk_edges import Direction
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.numerics.blocks import Block, dense, join, regular
from dask_dimred.numerics.boxes import Columns, in_order
from dask_dimred.storage.tables import (
    Layout,
    Table,
    end_to_end,
    files_of_rows,
    row_arrays,
    write_segment,
)

COPY = "copy-to-scratch"

# Some lines of a sparse matrix are taken to be this many times as full as the mean.
_UNEVEN_LINES = 2


@dataclass(frozen=True)
class _Copy:
    """A matrix, or its transpose, with an array for each stripe of `widths` columns.

    The `table` has no layouts until all tiles are written.
    """

    table: Table
    name: str
    transposed: bool
    widths: tuple[int, ...]
    columns: Sequence[Columns]
    dtype: str
    sparse: bool

    def write(self, block: Block, region: Region) -> dict[str, Layout]:
        segment, stripe = (region.band, region.stripe)[:: -1 if self.transposed else 1]
        name, tile = f"{self.name}.{stripe}", block.T if self.transposed else block
        if self.sparse:
            arrays = row_arrays(name, sp.csr_array(tile, dtype=self.dtype))
            # Every stripe has a span for every row, which in thin stripes outweigh the values.
            arrays[f"{name}_spans"] = arrays[f"{name}_spans"].astype(np.uint32)
        else:
            arrays = row_arrays(name, np.ascontiguousarray(dense(tile), self.dtype))
        return write_segment(self.table.files, segment, arrays)

    def read(self, rows: slice, columns: slice) -> Block:
        run = columns if self.transposed else rows
        stripes = [
            self.table.read_rows(f"{self.name}.{stripe}", width, run.start, run.stop)
            for stripe, width in enumerate(self.widths)
        ]
        block = join(stripes, axis=1)
        if self.transposed:
            return sp.csr_array(block.T) if self.sparse else block.T
        if self.sparse:  # SciPy sorts and sums in place, and stored bytes are read-only
            return block if block.data.flags.writeable else block.copy()
        return in_order(block, self.columns)


def _write_tile(
    copy: _Copy, inputs: Sequence[Place], region: Region, blocks: Iterator[Block]
) -> dict[str, Layout]:
    with reading(inputs):
        return copy.write(next(blocks), region)


def _when_written(copy: _Copy, tiles: Sequence[Mapping[str, Layout]]) -> _Copy:
    """Give the copy its layouts. Within each stripe, the `tiles` are in the order of segments."""
    stripes = defaultdict(list)
    for tile in tiles:
        stripes[tuple(tile)].append(tile)
    layouts = {name: each for own in stripes.values() for name, each in end_to_end(own).items()}
    return replace(copy, table=Table(copy.table.files, layouts))


@dataclass(eq=False)
class _CopySource:
    """Blocks from a copy. Until its `stage` has run, the graph holds the tasks that make it."""

    tiles: Grid
    transposed: bool
    name: str = field(default_factory=lambda: task_name("open-copy"))
    writers: str = field(default_factory=lambda: task_name("copy-to-scratch"))
    streams = True
    fresh = False

    def _unwritten(self) -> _Copy:
        tiles, matrix = self.tiles, self.tiles.matrix
        widths = tiles.heights if self.transposed else tiles.widths
        table, dtype = Table(matrix.scratch, {}), matrix.dtype.name
        return _Copy(table, self.name, self.transposed, widths, tiles.columns, dtype, matrix.sparse)

    def graph(self) -> HighLevelGraph:
        if self.stage.done:
            return with_layer(self.name, [DataNode(self.name, self.stage.result)])
        tiles, matrix = self.tiles, self.tiles.matrix
        shared = DataNode(task_name("copy-layout"), self._unwritten())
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
        counts = task_counts(self.tiles.n_blocks, writes=files_of_rows(matrix.sparse))
        cost = Cost((1, 1), self.tiles.memory, scratch=size).counting(counts)
        return Stage(COPY, self._write, cost=cost)

    def _write(self) -> _Copy:
        matrix = self.tiles.matrix
        check_cluster([matrix.scratch])
        matrix.passes += 1
        title = f"copy-to-scratch (pass {matrix.passes})"
        count = len(self.tiles.regions)
        (copy,) = compute(self.graph(), [self.name], title, self.writers, count, lazy=True)
        # The handle that a worker sends back would not keep the folder alive.
        return replace(copy, table=Table(matrix.scratch, copy.table.layouts))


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
    tiles = blocks_from.tiles
    stripes = len(tiles.heights if blocks_from.transposed else tiles.widths)
    # A block takes a range of each stripe, and another wherever it crosses into the next tile.
    reads = stripes * (len(heights) * len(widths) - 1) + tiles.n_blocks
    grid = Grid(matrix, budget, heights, widths, blocks_from, memory, (blocks_from.stage,))
    return replace(grid, requests=reads * files_of_rows(matrix.sparse))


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


def in_whole_rows(matrix: Matrix, *, copy: bool = True) -> Any:
    """Give the data in a form whose blocks have every column, for a step that needs that.

    Where those would not fit, and `copy` allows, computing the result first copies the matrix.
    """
    stored = matrix.source.stored
    if not matrix.lazy or len(stored.finest.widths if stored else matrix.data.chunks[1]) == 1:
        return matrix.data
    budget = current_budget(lazy=True)
    grid = (oriented if copy else cut)(matrix, budget, "rows", 2 * budget.task // 3)
    if stored and not grid.stages:
        return stored
    blocks = [[grid.blocks_from.fetch(band)] for band in grid.bands]
    meta = np.empty((0, matrix.n_features), matrix.dtype)
    tasks = for_each("join-columns", next, blocks, grid.blocks_from.graph())
    return tasks.as_array(grid.heights, sp.csr_array(meta) if matrix.sparse else meta)
