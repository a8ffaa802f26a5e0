"""Work that is heavy for each row, on batches of whole rows, with several arrays as its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.task_spec import TaskRef

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.layers import task_name
from dask_dimred.cluster.tasks import Tasks, for_each
from dask_dimred.engine.compute.copying import through_copy
from dask_dimred.engine.compute.grid import Grid, cut, target_bytes
from dask_dimred.engine.compute.reductions import Reduction, fold
from dask_dimred.engine.compute.stages import check_stages, check_task_memory
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.source import Source, describe, source_of
from dask_dimred.numerics.bitmask import spread
from dask_dimred.numerics.blocks import Array, Block, even, join


@dataclass(frozen=True)
class Batches:
    """Tasks that each give a tuple of blocks, for one run of rows after another."""

    tasks: Tasks
    heights: tuple[Any, ...]
    source: Source
    lazy: bool

    def arrays(self, empties: Sequence[Block]) -> list[Any]:
        """Give an array for each place in the tuples: lazy, or computed now.

        `empties` are the blocks that no rows would give.
        """
        if not self.lazy:
            return [
                join(blocks, axis=0) for blocks in zip(*self.tasks.run(lazy=False), strict=True)
            ]
        return [
            describe(self.tasks.as_array(self.heights, empty, itemgetter(place)), self.source)
            for place, empty in enumerate(empties)
        ]


def map_results(step: Callable[[Array], Array], results: Any) -> Any:
    """Apply a light step to the whole rows of dense results, which stay lazy if they are."""
    if not isinstance(results, da.Array):
        return step(results)
    meta = step(np.zeros((1, *results.shape[1:]), results.dtype))[:0]
    dropped, chunks = range(meta.ndim, results.ndim), (results.chunks[0], *zip(meta.shape[1:]))
    mapped = results.map_blocks(step, drop_axis=list(dropped), chunks=chunks, meta=meta)
    return describe(mapped, source_of(results))


def _unchanged(block: Block) -> Block:
    return block


def _on_batch(
    step: Callable[..., Any], blanks: bool, block: Block, rows: slice, first: int | None
) -> Any:
    batch = block if rows == slice(None) else block[rows]
    numbers = None if first is None else range(first, first + batch.shape[0])
    # Screening lets NaN through only in the rows of missing samples.
    if sp.issparse(batch) or batch.dtype.kind != "f" or not np.isnan(batch[:, 0]).any():
        return step(batch, numbers)
    present = ~np.isnan(batch[:, 0])
    results = step(batch[present], numbers and np.array(numbers)[present].tolist())
    return tuple(spread(result, present) for result in results) if blanks else results


def whole_rows(matrix: Matrix, budget: Budget, reserve: int, height: int) -> Grid:
    wish = height * matrix.n_features * matrix.value_bytes
    grid = cut(matrix, budget, "rows", reserve, wish=wish)
    if grid.fits or not matrix.lazy or matrix.n_rows is None:
        return grid
    nbytes = target_bytes(matrix, budget, reserve, wish)
    copied = through_copy(matrix, budget, "rows", reserve, nbytes)
    return copied if max(copied.memory, copied.stages[0].cost.task_memory) < grid.memory else grid


def map_batches(
    matrix: Matrix,
    budget: Budget,
    label: str,
    step: Callable[..., Any],
    left_out: Array,
    *,
    height: int,
    reserve: int,
    blanks: bool = True,
) -> Batches:
    """Call `step(batch, row_numbers)` on screened batches of up to `height` rows.

    `reserve` is what it needs beside the batch. Chunks of unknown length are not cut, and have no
    row numbers. Missing samples are kept from `step`, and are blank in its results. Without
    `blanks`, its result may be anything, and is left as it is.
    """
    grid = whole_rows(matrix, budget, reserve, height)
    check_stages(grid.stages, budget)
    check_task_memory(label, grid.memory, budget)
    read = task_name("read-rows")
    groups = {(read, band): regions for band, regions in enumerate(grid.bands)}
    below = fold(grid, Reduction("read-rows", _unchanged), groups, left_out).graph

    arguments: list[tuple[Any, ...]] = []
    heights: list[Any] = []
    for key, (region,) in groups.items():
        if region.rows is None:
            arguments.append((TaskRef(key), slice(None), None))
            heights.append(np.nan)
            continue
        start = 0
        for size in even(region.rows.stop - region.rows.start, height):
            arguments.append((TaskRef(key), slice(start, start + size), region.rows.start + start))
            heights.append(size)
            start += size
    tasks = for_each(label, partial(_on_batch, step, blanks), arguments, below)
    return Batches(tasks, tuple(heights), matrix.source.of_results(), matrix.lazy)
