"""The one kind of graph that the engine builds: a reduction on blocks, and a tree of merges."""

import contextlib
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
from dask_dimred.cluster.workers import Place, active_client, reading
from dask_dimred.engine.compute import screening
from dask_dimred.engine.compute.block_sources import Region
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.screening import Survey
from dask_dimred.engine.compute.stages import Counts
from dask_dimred.engine.data.drift import Watch
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.places import Places, naming
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.storage.tables import Table
from dask_dimred.version import __version__

_MAX_LEAVES = 20_000
_MAX_FAN_IN = 16
# A task reads this many times the size of its partial result, so that merging stays cheap.
_READ_PER_PARTIAL = 16
# The running total, the newest partial result and their merger.
PARTIALS_ALIVE = 3
_CENTRE, _FACTOR = "training-centre", "training-factor"


@dataclass(frozen=True)
class Reduction:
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
    position : {"rows", "columns", "region"} or None
        Also hands `step` the range of the block's rows or columns, or both, under that name.
    screened : bool
        Whether NaN and infinity are kept from `step`.
    effort : float
        The time that a block takes, against that of reading it. Heavy work makes more tasks.
    """

    name: str
    step: Callable[..., Any]
    merge: Callable[[Any, Any], Any] | None = None
    partial_bytes: int = 0
    operands: Mapping[str, Array] = field(default_factory=dict)
    position: Literal["rows", "columns", "region"] | None = None
    screened: bool = True
    effort: float = 1.0

    @property
    def bytes_per_task(self) -> float:
        """What a task should read, so that merging its result stays cheap beside its work."""
        return _READ_PER_PARTIAL * self.partial_bytes / self.effort


@dataclass(frozen=True)
class _Job:
    """A reduction as the workers run it.

    When training (`left_out` is None), a partial result is a `Survey` and the reduction's result.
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
    watch: Watch | None = None
    places: Places | None = None
    version: str = __version__

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        threads = one_blas_thread() if self.in_parallel else contextlib.nullcontext()
        # A sum that overflows is found in the result, where it can be redone or refused.
        with threads, np.errstate(over="ignore", invalid="ignore"):
            yield

    def apply(self, block: Block, region: Region, operands: Mapping[str, Array]) -> Any:
        where = {self.position: getattr(region, self.position, region)} if self.position else {}
        how = {"in_place": self.fresh, "gaps": self.gaps}
        if not self.screened:
            return self.step(block, **where, **operands)
        if self.left_out is not None:
            block = screening.admit(block, region, self.left_out, **how)
            if self.watch:
                operands = dict(operands)
                extent = operands.pop(_CENTRE), operands.pop(_FACTOR)
                self.watch.look(block, region.rows, region.columns, *extent)
            return self.step(block, **where, **operands)
        block, survey = screening.survey(block, region, **how)
        return survey, None if block is None else self.step(block, **where, **operands)

    def combine(self, earlier: Any, later: Any) -> Any:
        if self.left_out is not None or not self.screened:
            return self.merge(earlier, later)
        values = [partial[1] for partial in (earlier, later) if partial[1] is not None]
        return Survey.merge(earlier[0], later[0]), reduce(self.merge, values) if values else None


def _load_operands(table: Table, key: str, forms: Mapping[str, Any]) -> dict[str, Array]:
    return {
        name: table.read(f"{key}.{name}").copy().reshape(shape, order=order)
        for name, (shape, order) in forms.items()
    }


def _ship(key: str, operands: Mapping[str, Array], matrix: Matrix) -> GraphNode:
    """Put arrays into a graph once. Large ones go through scratch storage, not the scheduler.

    Either way they are a task's result, which Dask can make again after losing a worker.
    """
    small = sum(array.nbytes for array in operands.values()) <= LARGEST_INLINE_OPERAND
    if small or not matrix.lazy or active_client() is None:
        return DataNode(key, dict(operands))
    # Each keeps its order in memory, which decides how products round.
    forms = {name: (a.shape, "F" if np.isfortran(a) else "C") for name, a in operands.items()}
    table = Table(matrix.scratch, {})
    for name, array in operands.items():
        flat = array.ravel("A").astype(array.dtype.name, copy=False)
        table = table.extended({f"{key}.{name}": flat})
    return Task(key, _load_operands, DataNode(None, table), key, DataNode(None, forms))


def _fold_blocks(
    job: _Job, operands: Mapping[str, Array], regions: Sequence[Region], blocks: Iterator[Block]
) -> Any:
    with job.running(), reading(job.inputs, job.version), naming(job.places):
        # No name holds a block, so each is freed before the next is read.
        return reduce(
            job.combine, (job.apply(next(blocks), region, operands) for region in regions)
        )


def _merge_partials(job: _Job, partials: Sequence[Any]) -> Any:
    with job.running():
        return reduce(job.combine, partials)


def _regions_per_task(grid: Grid, bytes_per_task: float, n_regions: int) -> int:
    """Go by the work alone, so that workers who join during a pass find some."""
    if not grid.blocks_from.streams:
        return 1
    block = max(grid.heights) * max(grid.widths) * grid.matrix.value_bytes
    for_merging = math.ceil(bytes_per_task / block)
    # Few blocks share the want of tasks and the cost of merging: 64 make 16 tasks, and 1,024 64.
    for_spreading = math.ceil(math.sqrt(n_regions) / 2)
    return max(min(for_merging, for_spreading), math.ceil(n_regions / _MAX_LEAVES))


def _fan_in(grid: Grid, partial_bytes: int) -> int:
    room = grid.budget.task // max(1, 2 * partial_bytes)
    return int(np.clip(room - 2, 2, _MAX_FAN_IN))


def pass_counts(grid: Grid, reduction: Reduction | None = None, n_groups: int = 1) -> Counts:
    """Count one pass, whose blocks are merged in equal groups. A dask array's own tasks are extra.

    Without a `reduction`, its results are taken to be small.
    """
    partial_bytes = reduction.partial_bytes if reduction else 0
    per_task = _regions_per_task(grid, reduction.bytes_per_task if reduction else 0, grid.n_blocks)
    tasks = level = math.ceil(grid.n_blocks / n_groups / per_task)
    while level > 1:
        level = math.ceil(level / _fan_in(grid, partial_bytes))
        tasks += level
    return Counts(n_groups * tasks, grid.requests)


@dataclass(frozen=True)
class Folding:
    """A graph, and the name and number of its tasks that read blocks."""

    graph: HighLevelGraph
    readers: str
    n_readers: int


def fold(
    grid: Grid,
    reduction: Reduction,
    groups: Mapping[tuple[Any, ...], Sequence[Region]],
    left_out: Array | None = None,
    *,
    lazy: bool = True,
) -> Folding:
    """Build a graph in which each key of `groups` is the merged result for its regions, in order.

    All keys start with the same name. A `lazy` result is computed by its holder, so the tasks
    themselves must name the place of a bad value.
    """
    matrix, operands, watch = grid.matrix, reduction.operands, None
    if (extent := matrix.source.extent) and reduction.screened and left_out is not None:
        operands = {**operands, _CENTRE: extent.centre, _FACTOR: extent.factor}
        watch = Watch(matrix.n_rows, extent.prepare, extent.logged)
    job = _Job(
        reduction.step,
        reduction.merge,
        reduction.position,
        left_out,
        matrix.source.stored.signatures if matrix.source.stored else matrix.source.inputs,
        grid.blocks_from.fresh,
        matrix.lazy or grid.budget.threads > 1,
        reduction.screened,
        matrix.gaps,
        watch,
        Places.of(matrix).for_tasks() if lazy else None,
    )
    job_key, operands_key = task_name("reduction"), task_name("operands")
    tasks: list[GraphNode] = [
        DataNode(job_key, job),
        _ship(operands_key, operands, matrix),
    ]
    per_task = _regions_per_task(grid, reduction.bytes_per_task, sum(map(len, groups.values())))
    fan_in = _fan_in(grid, reduction.partial_bytes)

    final_name = next(iter(groups))[0]
    merging = any(len(regions) > per_task for regions in groups.values())
    readers = task_name(reduction.name) if merging else final_name
    mergers = task_name(f"{reduction.name}-merge")
    n_readers = 0
    for final, regions in groups.items():
        level: list[Any] = []
        for span in spans(len(regions), per_task):
            key = (readers, n_readers) if merging else final
            own = DataNode(None, regions[span])
            blocks = grid.blocks_from.fetch(regions[span])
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
    return Folding(with_layer(final_name, tasks, grid.blocks_from.graph()), readers, n_readers)
