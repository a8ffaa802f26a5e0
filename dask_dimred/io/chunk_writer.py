"""Writing an array's chunks so that no two tasks ever touch the same one."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import zarr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task, TaskRef

from dask_dimred.engine import settings, stores
from dask_dimred.engine.execution import compute
from dask_dimred.engine.grid import regular
from dask_dimred.engine.supplies import task_name, with_layer
from dask_dimred.engine.workers import Place, check_here
from dask_dimred.errors import RunError
from dask_dimred.io.labels import read_labels
from dask_dimred.numerics.blocks import Array, as_block, check_declared, dense, spans
from dask_dimred.version import __version__

Values: TypeAlias = Array | da.Array | zarr.Array[Any]

_SMALLEST_CHUNK = 2**16
_LARGEST_CHUNK = 2**25


def chunk_rows(values: Values) -> int:
    """Choose the height of a stored chunk: that of the blocks, if they are of a useful size."""
    row_bytes = max(1, math.prod(values.shape[1:]) * values.dtype.itemsize)
    most = max(1, min(_LARGEST_CHUNK, settings.block_size()) // row_bytes)
    rows = max(1, *values.chunks[0]) if isinstance(values, da.Array) else most
    # A whole fraction or multiple of a block, so that no chunk draws on two blocks needlessly.
    rows = math.ceil(rows / math.ceil(rows / most))
    rows *= max(1, min(_SMALLEST_CHUNK // (rows * row_bytes), most // rows))
    return max(1, min(rows, values.shape[0]))


def _store_rows(target: zarr.Array[Any], rows: slice, values: Any) -> None:
    try:
        target[rows] = values.astype(target.dtype, copy=False)
    except OSError as error:
        raise RunError(
            f"Cannot write in {stores.address(target.store)}: {error}. Check the free space and "
            "the permissions there."
        ) from error


def _write_task(shared: tuple[zarr.Array[Any], list[Place], str], rows: slice, block: Any) -> None:
    target, places, version = shared
    values = dense(check_declared(as_block(block), target.dtype))
    expected = (rows.stop - rows.start, *target.shape[1:])
    if values.shape != expected:  # Zarr would broadcast some of these
        raise RunError(
            f"The block at row {rows.start} has shape {values.shape}, and its array declares "
            f"{expected}. Correct the chunks of the dask array."
        )
    check_here(places, version)
    _store_rows(target, rows, values)


def _write_tasks(
    name: str, target: zarr.Array[Any], values: da.Array | zarr.Array[Any], places: list[Place]
) -> tuple[list[GraphNode], HighLevelGraph]:
    """Give an opening task, then one for each chunk, and the graph that they stand on."""
    height = target.chunks[0]
    pieces = list(spans(values.shape[0], height))
    shared = DataNode(task_name("open-output"), (target, places, __version__))
    if isinstance(values, da.Array):
        chunks = (regular(values.shape[0], height), *((size,) for size in values.shape[1:]))
        aligned = values.rechunk(chunks, method="tasks")
        rest = (0,) * (values.ndim - 1)
        below = aligned.dask
        blocks: list[Any] = [TaskRef((aligned.name, i, *rest)) for i in range(len(pieces))]
    else:
        origin = DataNode(task_name("open-input"), values)
        below = with_layer(str(origin.key), [origin])
        blocks = [Task(None, read_labels, origin.ref(), rows) for rows in pieces]
    writes = [
        Task((name, target.basename, index), _write_task, shared.ref(), rows, block)
        for index, (rows, block) in enumerate(zip(pieces, blocks, strict=True))
    ]
    return [shared, *writes], below


def write_chunks(jobs: Sequence[tuple[zarr.Array[Any], Values]], places: list[Place]) -> None:
    """Fill each target, whose chunks span every axis but the first. Workers must see `places`.

    Lazy values are computed together, so that what they share is computed once.
    """
    label = f"write-{jobs[-1][0].basename}"
    name, tasks, keys, below = task_name(label), [], [], []
    for target, values in jobs:
        if isinstance(values, np.ndarray):
            for rows in spans(values.shape[0], target.chunks[0]):
                _store_rows(target, rows, values[rows])
        else:
            own, graph = _write_tasks(name, target, values, places)
            tasks += own
            keys += [task.key for task in own[1:]]
            below.append(graph)
    if keys:
        compute(with_layer(name, tasks, *below), keys, label, name, len(keys), lazy=True)
