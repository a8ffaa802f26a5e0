"""The one kind of graph that the engine builds: a kernel on blocks, and a tree of merges."""

import contextlib
import io
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, Literal

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef

from dask_dimred.cluster.execution import LARGEST_INLINE_OPERAND, one_blas_thread
from dask_dimred.cluster.layers import task_name, with_layer
from dask_dimred.cluster.workers import Place, active_client, check_here
from dask_dimred.engine.compute import screening
from dask_dimred.engine.compute.block_sources import Cell
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.screening import Survey
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.storage.scratch import Scratch
from dask_dimred.version import __version__

_MAX_LEAVES = 20_000
_MAX_FAN_IN = 16
# A task reads this many times the size of its partial result, so that merging stays cheap.
_READ_PER_PARTIAL = 16
# The running total, the newest partial result and their merger.
PARTIALS_ALIVE = 3


@dataclass(frozen=True)
class Kernel:
    """Work on one block, and how two of its results combine.

    Attributes
    ----------
    name : str
        Shown on the dashboard and in the progress.
    step : callable
        `step(block, **operands)`. It changes neither.
    merge : callable or None
        `merge(earlier, later)`. It changes neither.
    partial_bytes : int
        The size of a result.
    operands : dict of arrays
        Sent to each worker once.
    position : {"rows", "columns", "cell"} or None
        Also hands `step` the range of the block's rows or columns, or both, under that name.
    screened : bool
        Whether NaN and infinity are kept from `step`.
    """

    name: str
    step: Callable[..., Any]
    merge: Callable[[Any, Any], Any] | None = None
    partial_bytes: int = 0
    operands: Mapping[str, Array] = field(default_factory=dict)
    position: Literal["rows", "columns", "cell"] | None = None
    screened: bool = True


@dataclass(frozen=True)
class _Job:
    """A kernel as the workers run it.

    When training (`left_out` is None), a partial result is a `Survey` and the kernel's result.
    """

    step: Callable[..., Any]
    merge: Any
    position: str | None
    left_out: Array | None
    inputs: Sequence[Place]
    fresh: bool
    in_parallel: bool
    screened: bool
    gaps: bool
    version: str = __version__

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threads = one_blas_thread() if self.in_parallel else contextlib.nullcontext()
        # A sum that overflows is found in the result, where it can be redone or refused.
        with threads, np.errstate(over="ignore", invalid="ignore"):
            yield

    def apply(self, block: Block, cell: Cell, operands: Mapping[str, Array]) -> Any:
        where = {self.position: getattr(cell, self.position, cell)} if self.position else {}
        how = {"in_place": self.fresh, "gaps": self.gaps}
        if not self.screened:
            return self.step(block, **where, **operands)
        if self.left_out is not None:
            block = screening.admit(block, cell, self.left_out, **how)
            return self.step(block, **where, **operands)
        block, survey = screening.survey(block, cell, **how)
        return survey, None if block is None else self.step(block, **where, **operands)

    def combine(self, earlier: Any, later: Any) -> Any:
        if self.left_out is not None or not self.screened:
            return self.merge(earlier, later)
        values = [partial[1] for partial in (earlier, later) if partial[1] is not None]
        return Survey.merge(earlier[0], later[0]), reduce(self.merge, values) if values else None


def _load_operands(scratch: Scratch, name: str, size: int) -> dict[str, Array]:
    with np.load(io.BytesIO(scratch.read(name, 0, size)), allow_pickle=False) as arrays:
        return dict(arrays)


def _ship(key: str, operands: Mapping[str, Array], matrix: Matrix) -> GraphNode:
    """Put arrays into a graph once. Large ones go through scratch storage, not the scheduler.

    Either way they are a task's result, which Dask can make again after losing a worker.
    """
    small = sum(array.nbytes for array in operands.values()) <= LARGEST_INLINE_OPERAND
    if small or not matrix.lazy or active_client() is None:
        return DataNode(key, dict(operands))
    packed = io.BytesIO()
    np.savez(packed, allow_pickle=False, **operands)
    matrix.scratch.write(key, packed.getbuffer())
    return Task(key, _load_operands, matrix.scratch, key, packed.tell())


def _fold_blocks(
    job: _Job, operands: Mapping[str, Array], cells: Sequence[Cell], blocks: Iterator[Block]
) -> Any:
    with job.running():
        try:
            # No name holds a block, so each is freed before the next is read.
            return reduce(job.combine, (job.apply(next(blocks), cell, operands) for cell in cells))
        finally:
            # After the read, to catch a store that went away during it; and after an error too,
            # which a missing store would explain.
            check_here(job.inputs, job.version)


def _merge_partials(job: _Job, partials: Sequence[Any]) -> Any:
    with job.running():
        return reduce(job.combine, partials)


def _cells_per_task(grid: Grid, kernel: Kernel, n_cells: int) -> int:
    if not grid.supply.streams:
        return 1
    block = max(grid.heights) * max(grid.widths) * grid.matrix.value_bytes
    for_merging = math.ceil(_READ_PER_PARTIAL * kernel.partial_bytes / block)
    for_threads = math.ceil(n_cells / (4 * grid.budget.threads))
    return max(min(for_merging, for_threads), math.ceil(n_cells / _MAX_LEAVES))


@dataclass(frozen=True)
class Folding:
    """A graph, and the name and number of its tasks that read blocks."""

    graph: HighLevelGraph
    readers: str
    n_readers: int


def fold(
    grid: Grid,
    kernel: Kernel,
    groups: Mapping[tuple[Any, ...], Sequence[Cell]],
    left_out: Array | None = None,
) -> Folding:
    """Build a graph in which each key of `groups` is the merged result for its cells, in order.

    All keys start with the same name.
    """
    matrix = grid.matrix
    job = _Job(
        kernel.step,
        kernel.merge,
        kernel.position,
        left_out,
        matrix.source.stored.witnesses if matrix.source.stored else matrix.source.inputs,
        grid.supply.fresh,
        matrix.lazy or grid.budget.threads > 1,
        kernel.screened,
        matrix.gaps,
    )
    job_key, operands_key = task_name("kernel"), task_name("operands")
    tasks: list[GraphNode] = [DataNode(job_key, job), _ship(operands_key, kernel.operands, matrix)]
    per_task = _cells_per_task(grid, kernel, sum(map(len, groups.values())))
    room = grid.budget.task // max(1, 2 * kernel.partial_bytes)
    fan_in = int(np.clip(room - 2, 2, _MAX_FAN_IN))

    final_name = next(iter(groups))[0]
    merging = any(len(cells) > per_task for cells in groups.values())
    readers = task_name(kernel.name) if merging else final_name
    mergers = task_name(f"{kernel.name}-merge")
    n_readers = 0
    for final, cells in groups.items():
        level: list[Any] = []
        for span in spans(len(cells), per_task):
            key = (readers, n_readers) if merging else final
            own = DataNode(None, cells[span])
            blocks = grid.supply.fetch(cells[span])
            tasks.append(
                Task(key, _fold_blocks, TaskRef(job_key), TaskRef(operands_key), own, blocks)
            )
            level.append(key)
            n_readers += 1
        while level != [final]:
            batches, level = [level[span] for span in spans(len(level), fan_in)], []
            for batch in batches:
                key = final if len(batches) == 1 else (mergers, len(tasks))
                partials = List(*map(TaskRef, batch))
                tasks.append(Task(key, _merge_partials, TaskRef(job_key), partials))
                level.append(key)
    return Folding(with_layer(final_name, tasks, grid.supply.graph()), readers, n_readers)
