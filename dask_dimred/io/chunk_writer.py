"""Writing an array's chunks so that no two tasks ever touch the same one."""

import contextlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef
from zarr.abc.store import Store

from dask_dimred import settings
from dask_dimred.cluster.execution import compute
from dask_dimred.cluster.layers import task_name, with_layer
from dask_dimred.cluster.workers import Place, check_here
from dask_dimred.errors import RunError
from dask_dimred.numerics.blocks import Array, as_block, check_declared, dense
from dask_dimred.numerics.boxes import Box, boxes, extent, flat_edges
from dask_dimred.storage import stores
from dask_dimred.version import __version__

_SMALLEST_CHUNK = 2**16
_LARGEST_CHUNK = 2**25


@dataclass(frozen=True)
class Values:
    """A NumPy or dask array, whose first axis is to be stored as the axes of the shape `lead`."""

    array: Any
    lead: tuple[int, ...]

    @classmethod
    def of(cls, array: Any, lead: Sequence[int] | None = None) -> "Values":
        return cls(array, tuple(lead or array.shape[:1]))

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.lead, *self.array.shape[1:]

    @property
    def chunks(self) -> tuple[int, ...]:
        """The shape of a stored chunk. Each is a run of the array's rows."""
        rows, unit = _chunk_rows(self.array), []
        for size in reversed(self.lead):
            unit.append(max(1, min(size, rows)))
            rows //= max(1, size)
        return *reversed(unit), *self.array.shape[1:]

    @property
    def runs(self) -> list[tuple[slice, Box]]:
        """The rows of each stored chunk, and its place."""
        edges = flat_edges(self.lead, self.chunks[: len(self.lead)]).tolist()
        pieces = itertools.starmap(slice, itertools.pairwise(edges))
        return [(rows, next(boxes(self.lead, rows))) for rows in pieces]


def _chunk_rows(values: Any) -> int:
    """Choose the height of a stored chunk: that of the blocks, if they are of a useful size."""
    row_bytes = max(1, math.prod(values.shape[1:]) * values.dtype.itemsize)
    most = max(1, min(_LARGEST_CHUNK, settings.block_size()) // row_bytes)
    rows = max(1, *values.chunks[0]) if isinstance(values, da.Array) else most
    # A whole fraction or multiple of a block, so that no chunk draws on two blocks needlessly.
    rows = math.ceil(rows / math.ceil(rows / most))
    return rows * max(1, min(_SMALLEST_CHUNK // (rows * row_bytes), most // rows))


@contextlib.contextmanager
def storing(store: Store) -> Iterator[None]:
    """Explain a failure to write."""
    try:
        with stores.reaching(store):
            yield
    except OSError as error:
        raise RunError(
            f"Cannot write in {stores.address(store)}: {error}. Check the free space and the "
            "permissions there."
        ) from error


def _store_rows(target: zarr.Array[Any], box: Box, values: Any) -> None:
    shaped = values.reshape(*extent(box), *values.shape[1:])
    with storing(target.store):
        target[box] = shaped.astype(target.dtype, copy=False)


def checked_block(block: Any, dtype: Any, rows: slice, tail: Sequence[int]) -> Array:
    """Give a block as a dense array, if it is what its dask array declares."""
    values = dense(check_declared(as_block(block), dtype))
    expected = (rows.stop - rows.start, *tail)
    if values.shape != expected:  # Zarr would broadcast some of these
        raise RunError(
            f"The block at row {rows.start} has shape {values.shape}, and its array declares "
            f"{expected}. Correct the chunks of the dask array."
        )
    return values


def _write_task(
    shared: tuple[zarr.Array[Any], list[Place], str], run: tuple[slice, Box], block: Any
) -> None:
    (target, places, version), (rows, box) = shared, run
    values = checked_block(block, target.dtype, rows, target.shape[len(box) :])
    check_here(places, version)
    with stores.fence(target.store, target.path, lambda: check_here(places, version)):
        _store_rows(target, box, values)


def _write_tasks(
    name: str, target: zarr.Array[Any], values: Values, places: list[Place]
) -> tuple[list[GraphNode], HighLevelGraph]:
    """Give an opening task, then one for each chunk, and the graph that they stand on."""
    runs, tail = values.runs, values.array.shape[1:]
    shared = DataNode(task_name("open-output"), (target, places, __version__))
    heights = tuple(rows.stop - rows.start for rows, _ in runs)
    aligned = values.array.rechunk((heights, *zip(tail)), method="tasks")
    writes = [
        Task(
            (name, target.path, index),
            _write_task,
            shared.ref(),
            DataNode(None, run),
            TaskRef((aligned.name, index, *(0 for _ in tail))),
        )
        for index, run in enumerate(runs)
    ]
    return [shared, *writes], aligned.dask


def write_chunks(
    jobs: Sequence[tuple[zarr.Array[Any], Values]], places: list[Place], label: str = ""
) -> None:
    """Fill each target, which has the chunks of its values. Workers must see `places`.

    Lazy values are computed together, so that what they share is computed once.
    """
    label = label or f"write-{jobs[-1][0].basename or 'rows'}"
    name, tasks, keys, below = task_name(label), [], [], []
    for target, values in jobs:
        if isinstance(values.array, np.ndarray):
            for rows, box in values.runs:
                _store_rows(target, box, values.array[rows])
        else:
            own, graph = _write_tasks(name, target, values, places)
            tasks += own
            keys += [task.key for task in own[1:]]
            below.append(graph)
    if keys:
        compute(with_layer(name, tasks, *below), keys, label, name, len(keys), lazy=True)
    for target, _ in jobs:
        _check_arrived(target)


def _check_arrived(target: zarr.Array[Any]) -> None:
    keys = set(map(target.metadata.encode_chunk_key, np.ndindex(target.cdata_shape)))
    if lost := keys.difference(stores.keys_under(target.store, target.path)):
        raise RunError(
            f"{len(lost)} of the {len(keys)} chunks that the workers wrote are not in "
            f"{stores.address(target.store)}. Write to storage that the workers share with this "
            "process."
        )
