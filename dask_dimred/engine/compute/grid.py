"""Cutting a matrix into blocks that follow its chunks and fit the budget."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import dask.array as da

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.block_sources import (
    BlockSource,
    ChunkSource,
    MemoryReader,
    ReaderSource,
    Region,
)
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.engine.data.chunk_edges import MAX_CHUNKS_IN_BLOCK, Direction
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.numerics.blocks import ranges, regular
from dask_dimred.numerics.boxes import Columns

# A small matrix is still cut into many blocks, so that all threads have work.
_BLOCKS_WANTED = 64
_SMALLEST_BLOCK = 4 * 2**20
# A block may cost five tasks on its way to an output, and a scheduler slows beyond 100,000.
_MOST_BLOCKS = 8000

# A chunk of a dask array, its copy in the joined block, and the next one that Dask has ready.
_COPIES_OF_A_CHUNK = 3
# A reader that decodes and prepares its blocks holds more copies, and gets smaller blocks.
_HALVINGS = 3


@dataclass(frozen=True, eq=False)
class Grid:
    """A matrix cut into bands of rows and stripes of columns.

    Attributes
    ----------
    heights, widths : tuple
        The sizes of the bands and stripes. Unknown heights are NaN, as in Dask.
    memory : int
        The peak bytes of a task that holds one block, with its `reserve`.
    stages : tuple of Stage
        What must run before the first pass.
    requests : int
        What a pass asks of scratch storage, if the blocks come from there.
    """

    matrix: Matrix
    budget: Budget
    heights: tuple[Any, ...]
    widths: tuple[int, ...]
    blocks_from: BlockSource
    memory: int
    stages: tuple[Stage[Any], ...] = ()
    given_columns: Sequence[Columns] | None = None
    requests: int = 0

    @property
    def fits(self) -> bool:
        return self.memory <= self.budget.task

    @property
    def n_blocks(self) -> int:
        return len(self.heights) * len(self.widths)

    @cached_property
    def columns(self) -> Sequence[Columns]:
        """The columns of each stripe. Results that run through them all need `boxes.in_order`."""
        return self.given_columns or ranges(self.widths)

    @cached_property
    def bands(self) -> list[list[Region]]:
        """The regions, band by band."""
        known = self.matrix.n_rows is not None
        rows = ranges(self.heights) if known else [None] * len(self.heights)
        columns = list(enumerate(self.columns))
        return [[Region(i, j, r, c) for j, c in columns] for i, r in enumerate(rows)]

    @property
    def stripes(self) -> list[list[Region]]:
        """The regions, stripe by stripe."""
        return [list(stripe) for stripe in zip(*self.bands, strict=True)]

    @property
    def regions(self) -> list[Region]:
        return list(itertools.chain.from_iterable(self.bands))


def usual_block_bytes(total: float) -> float:
    """Give the size of a block, of a matrix of `total` bytes, where memory is no concern.

    It exceeds the default block size for a huge matrix, but never one that the user has set.
    """
    usual = min(settings.block_size(), max(_SMALLEST_BLOCK, total / _BLOCKS_WANTED))
    return min(max(usual, total / _MOST_BLOCKS), settings.largest_block())


def target_bytes(matrix: Matrix, budget: Budget, reserve: int, wish: float) -> float:
    """Give the size up to which blocks grow: the usual or the wished one, if there is room."""
    total = (matrix.n_rows or 0) * matrix.n_features * matrix.value_bytes
    room = budget.task - budget.temporaries - reserve
    return min(max(usual_block_bytes(total), wish), room / _COPIES_OF_A_CHUNK)


def block_shape(shape: tuple[int, ...], direction: Direction, values: float) -> tuple[int, int]:
    """Give a block of about `values` entries that has every row, or else every column."""
    if direction == "columns":
        return shape[0], min(shape[1], max(1, int(values // shape[0])))
    return min(shape[0], max(1, int(values // shape[1]))), shape[1]


def cut(
    matrix: Matrix,
    budget: Budget,
    direction: Direction,
    reserve: int = 0,
    *,
    wish: float = 0,
    keep_rows: bool = False,
    patches: bool = True,
) -> Grid:
    """Cut a matrix along its own chunks. The result may not fit; see `Grid.fits`.

    Parameters
    ----------
    reserve : int
        The bytes that a task needs besides its block and its tiles.
    wish : float
        The block size in bytes that would suit the work, if larger than the usual.
    keep_rows : bool
        Keep the row chunks of a dask array, so that a lazy result lines up with it.
    patches : bool
        Let a stripe be a patch of a map, whose columns are no range. See `Grid.columns`.
    """
    nbytes = target_bytes(matrix, budget, reserve, wish)
    reserve += budget.temporaries
    if isinstance(matrix.data, StoredMatrix):
        return _cut_stored(matrix, budget, direction, reserve, nbytes, patches)
    if isinstance(matrix.data, da.Array):
        return _cut_dask(matrix, budget, direction, reserve, nbytes, keep_rows)
    return _cut_in_memory(matrix, budget, direction, reserve, nbytes)


def _cut_stored(
    matrix: Matrix, budget: Budget, direction: Direction, reserve: int, nbytes: float, patches: bool
) -> Grid:
    stored: StoredMatrix = matrix.data
    chunk_edges = stored.chunk_edges(patches=patches and direction != "rows")
    # Blocks that must span a direction are better served by a copy than by cutting chunks.
    usable = [each for each in chunk_edges if direction == "any" or not each.wasteful]
    for cuts, halvings in itertools.product(usable, range(_HALVINGS + 1)):
        blocks = cuts.grown(direction, nbytes / 2**halvings)
        memory = reserve + int(stored.footprint(blocks.block_bytes))
        if memory <= budget.task:
            break
    blocks_from = ReaderSource(stored, fresh=True)
    return Grid(
        matrix, budget, blocks.heights, blocks.widths, blocks_from, memory, (), blocks.stripes
    )


def _cut_in_memory(
    matrix: Matrix, budget: Budget, direction: Direction, reserve: int, nbytes: float
) -> Grid:
    values = matrix.data
    each = values.dtype.itemsize
    if matrix.sparse:
        each = (each + values.indices.itemsize) * max(1, values.nnz) / math.prod(values.shape)
    height, width = block_shape(values.shape, direction, nbytes / each)
    heights, widths = regular(values.shape[0], height), regular(values.shape[1], width)
    blocks_from = ReaderSource(MemoryReader(values), fresh=False)
    return Grid(
        matrix, budget, heights, widths, blocks_from, reserve + int(2 * height * width * each)
    )


def _runs(sizes: Sequence[Any], limit: float) -> list[range]:
    """Group neighbouring chunks up to `limit`, with empty ones in a neighbour's group."""
    if limit == math.inf:
        return [range(len(sizes))]
    starts, filled = [0], 0
    for index, size in enumerate(sizes):
        full = filled + size > limit or index - starts[-1] >= MAX_CHUNKS_IN_BLOCK
        if full and filled and size:
            starts.append(index)
            filled = 0
        filled += size
    return [range(start, stop) for start, stop in itertools.pairwise([*starts, len(sizes)])]


def _joined(sizes: Sequence[int], runs: list[range]) -> int:
    """Give the largest total among the runs that join several chunks with something in them."""
    groups = ([sizes[index] for index in run if sizes[index]] for run in runs)
    return max((sum(group) for group in groups if len(group) > 1), default=0)


def _cut_dask(
    matrix: Matrix,
    budget: Budget,
    direction: Direction,
    reserve: int,
    nbytes: float,
    keep_rows: bool,
) -> Grid:
    array: da.Array = matrix.data
    rows, columns = array.chunks
    values = nbytes / array.dtype.itemsize
    tallest = math.inf if matrix.n_rows is None else max(1, *rows)
    if direction == "columns":
        bands, stripes = _runs(rows, math.inf), _runs(columns, values / array.shape[0])
    else:
        stripes = _runs(columns, math.inf if direction == "rows" else values / tallest)
        widest = max(sum(columns[j] for j in stripe) for stripe in stripes)
        bands = [range(i, i + 1) for i in range(len(rows))]
        if not keep_rows and matrix.n_rows is not None:
            bands = _runs(rows, values / widest)
    heights = tuple(sum(rows[i] for i in band) for band in bands)
    widths = tuple(sum(columns[j] for j in stripe) for stripe in stripes)

    # The size of a sparse chunk, or of one with uncounted rows, is unknown before it is computed,
    # so it is taken on trust. Sparse chunks that are joined are charged as if they were dense.
    values = 0 if matrix.n_rows is None else max(heights) * max(widths)
    if values and matrix.sparse:
        values = max(_joined(rows, bands) * max(widths), max(heights) * _joined(columns, stripes))
    block = int(values) * array.dtype.itemsize
    blocks_from = ChunkSource(array, bands, stripes)
    return Grid(matrix, budget, heights, widths, blocks_from, reserve + _COPIES_OF_A_CHUNK * block)
