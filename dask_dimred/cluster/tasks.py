"""Tasks that are no fold over the input: one function, called for each of some arguments."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import dask.array as da
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, GraphNode, List, Task, TaskRef

from dask_dimred.cluster.execution import compute, one_blas_thread
from dask_dimred.cluster.layers import task_name, with_layer
from dask_dimred.cluster.workers import check_here
from dask_dimred.numerics.blocks import Block, ranges
from dask_dimred.private_names import DATA_PRODUCER
from dask_dimred.version import __version__


@dataclass(frozen=True)
class _Work:
    function: Callable[..., Any]
    version: str = __version__


def _call(work: _Work, *arguments: Any) -> Any:
    check_here([], work.version)
    with one_blas_thread():
        return work.function(*arguments)


@dataclass(frozen=True)
class Tasks:
    """A graph, whose last tasks are called `name`."""

    graph: HighLevelGraph
    name: str
    count: int

    @property
    def label(self) -> str:
        return self.name.rpartition("-")[0]

    @property
    def keys(self) -> list[tuple[str, int]]:
        return [(self.name, index) for index in range(self.count)]

    def as_array(self, heights: tuple[Any, ...], meta: Block, pick: Any = None) -> da.Array:
        """Stack the results, or what `pick` takes of each, as blocks like `meta` but taller."""
        name, rest = task_name(self.label), (0,) * (meta.ndim - 1)
        blocks = [
            Task((name, index, *rest), pick, TaskRef(key))
            if pick
            else Alias((name, index, *rest), key)
            for index, key in enumerate(self.keys)
        ]
        chunks = (heights, *((size,) for size in meta.shape[1:]))
        return da.Array(with_layer(name, blocks, self.graph), name, chunks, meta=meta)

    def merged(self, merge: Callable[[Any, Any], Any]) -> "Tasks":
        """Give one task, whose result is that of all these, merged pair by pair in their order."""
        tasks = self
        while tasks.count > 1:
            refs = [TaskRef(key) for key in tasks.keys]
            pairs = [(List(*refs[at : at + 2]),) for at in range(0, len(refs), 2)]
            tasks = for_each(f"merge-{self.label}", partial(reduce, merge), pairs, tasks.graph)
        return tasks

    def then(self, label: str, step: Callable[[int, Any], Any]) -> "Tasks":
        """Call `step` with the number and the result of each task."""
        return for_each(label, step, list(enumerate(map(TaskRef, self.keys))), self.graph)

    def run(self, *, lazy: bool) -> list[Any]:
        """Compute the results: on the active scheduler if `lazy`, or else on threads here."""
        return compute(
            self.graph, self.keys, self.label, self.name, self.count, lazy=lazy, threaded=True
        )


def blockwise(
    label: str, step: Callable[..., Any], array: da.Array, chunks: Any, meta: Block
) -> da.Array:
    """Call `step(chunk, *its_ranges)` for each chunk of an array, which gives one of `chunks`."""
    name, work = task_name(label), DataNode(task_name("function"), _Work(step))
    places = itertools.product(*map(ranges, array.chunks))
    tasks = [
        Task((name, *index), _call, work.ref(), TaskRef((array.name, *index)), *place)
        for index, place in zip(np.ndindex(array.numblocks), places, strict=True)
    ]
    return da.Array(with_layer(name, [work, *tasks], array.dask), name, chunks, meta=meta)


def for_each(
    label: str,
    function: Callable[..., Any],
    arguments: Sequence[Sequence[Any]],
    *below: HighLevelGraph,
) -> Tasks:
    """Make a task for each list of arguments, which may refer to tasks `below`.

    The function enters the graph once, with whatever it holds.
    """
    name, work = task_name(label), DataNode(task_name("function"), _Work(function))

    def node(value: Any) -> Any:
        return value if isinstance(value, GraphNode | TaskRef) else DataNode(None, value)

    # Unless they are marked as sources, a few tasks all go to the worker that holds the function.
    marked = {DATA_PRODUCER: not below}
    tasks = [
        Task((name, index), _call, work.ref(), *map(node, own), **marked)
        for index, own in enumerate(arguments)
    ]
    return Tasks(with_layer(name, [work, *tasks], *below), name, len(tasks))
