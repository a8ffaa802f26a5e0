"""The ids of an index's rows, stored by row number: numbers, or text as padded UTF-8."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from dask_dimred import settings
from dask_dimred.cluster.progress import as_one
from dask_dimred.cluster.tasks import blockwise, for_each
from dask_dimred.engine.compute.targets import BYTES_PER_LABEL, lazy_labels
from dask_dimred.engine.data.coordinates import Coordinate
from dask_dimred.errors import InputError
from dask_dimred.neighbors.stacks import Stack, parts_kept
from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.storage.scratch import Files, check_space, new_files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

_IDS = "ids"


def _is_text(ids: Any) -> bool:
    return ids.dtype.kind not in "iuf"


def _holds_text(tables: Sequence[Table]) -> bool:
    return tables[0].layouts[_IDS].dtype == "uint8"


def _widest(dtype: Any) -> str:
    return "float64" if dtype.kind == "f" else "uint64" if dtype == np.uint64 else "int64"


def _encoded(ids: Array) -> Array:
    return np.array([str(each).encode() for each in ids.tolist()], "S")


def _write(files: Files, width: int, segment: int, ids: Array) -> dict[str, Layout]:
    values = (
        _encoded(ids).astype(f"S{width}").view("u1") if width else ids.astype(_widest(ids.dtype))
    )
    return write_segment(files, segment, {_IDS: values.reshape(len(ids), -1)})


def _longest(ids: Array) -> Array:
    return np.array([_encoded(ids).itemsize])


def values_of(ids: Coordinate, tables: Sequence[Table] = ()) -> Any:
    """Give times as text, since each store counts them in units of its own.

    They stay numbers to follow those in `tables`, as formats before 5 stored them.
    """
    if not ids.time_coding or (tables and not _holds_text(tables)):
        return ids.values
    return np.array([time.isoformat() for time in ids.variable().to_index()], object)


def store_ids(ids: Any) -> Table:
    """Write a lazy column to scratch storage. Text takes one more pass, to find the longest."""
    ids, width = lazy_labels(ids), 0
    if _is_text(ids):
        longest = ids.map_blocks(_longest, chunks=(1,), meta=np.empty(0, np.int64))
        width = max(1, int(longest.max().compute()))
    check_space(len(ids) * (width or 8))
    ids = ids.rechunk(
        max(1, settings.block_size() // (BYTES_PER_LABEL + 4 * width)), method="tasks"
    )
    files, blocks = (
        new_files(lazy=True),
        [(at, TaskRef((ids.name, at))) for at in range(ids.npartitions)],
    )
    tasks = for_each("store-ids", partial(_write, files, width), blocks, ids.dask)
    return Table(files, end_to_end(tasks.run(lazy=True)))


def check_like(tables: Sequence[Table], ids: Any) -> None:
    """Refuse new rows whose `ids`, which may be None, cannot follow those in `tables`."""
    if ids is None:
        raise InputError(
            "The rows of the index have ids, and the new ones none. Name their column with `ids`."
        )
    known = "text" if _holds_text(tables) else tables[0].layouts[_IDS].dtype
    if (given := "text" if _is_text(ids) else _widest(ids.dtype)) != known:
        raise InputError(
            f"The ids of the index are {known}, and the new ones {given}. Use one type."
        )


def _height(stack: Stack) -> int:
    """Give the ids that make a block, once they are Python's objects."""
    return max(1, settings.block_size() // (BYTES_PER_LABEL + 3 * stack.layout.row_bytes))


def _first_among(wanted: Stack, stack: Stack, rows: slice) -> list[Any]:
    among = set(_looked_up(wanted, np.arange(wanted.sizes[0])).tolist())
    own = _looked_up(stack, np.arange(rows.start, rows.stop)).tolist()
    return [each for each in own if each in among][:1]


def _repeated(stack: Stack, ids: Any) -> list[Any]:
    """Find an earlier id among the last table's `ids`, or among an even sample of very many."""
    height = max(1, _height(stack) // 2)
    step = math.ceil(len(ids) / height)
    wanted = Stack(_IDS, [stack.tables[-1] if step == 1 else store_ids(ids[::step])])
    find = partial(_first_among, wanted.for_workers(), stack.for_workers())
    tasks = for_each("compare-ids", find, list(zip(spans(sum(stack.sizes[:-1]), height))))
    return tasks.merged(lambda first, later: first or later).run(lazy=True)[0]


@as_one("store-ids")
def last_table(tables: Sequence[Table], ids: Any) -> tuple[int, Table, list[Any]]:
    """Count the tables that stay, and give one with the others' ids and the new ones.

    Also give a list with one of the new ids that an earlier row has, if there is any.
    """
    stack = Stack(_IDS, [*tables, store_ids(ids)])
    kept = parts_kept(stack.sizes[:-1], len(ids))
    return kept, stack.merged(kept), _repeated(stack, ids)


def _looked_up(stack: Stack, numbers: Array, *_: slice) -> Array:
    if (outside := numbers[(numbers < -1) | (numbers >= sum(stack.sizes))]).size:
        raise InputError(
            f"The index has {sum(stack.sizes):,} rows, and none has the number {outside[0]:,}. "
            "Give the indices that a search of this index gave."
        )
    found = stack.take(numbers.clip(0))
    if not _holds_text(stack.tables):
        return np.where(numbers < 0, np.array(-1).astype(found.dtype), found[..., 0])
    found[numbers < 0] = 0
    text = np.ascontiguousarray(found).view(f"S{found.shape[-1]}").ravel().tolist()
    return np.array([each.decode() for each in text], object).reshape(numbers.shape)


def ids_at(tables: Sequence[Table], numbers: Any) -> Any:
    """Give the ids of some row numbers, lazily if those are. -1 gives -1, or empty text."""
    stack = Stack(_IDS, tables)
    if not isinstance(numbers, da.Array) or not (numbers.ndim and numbers.size):
        numbers = np.asarray(numbers)
        return _looked_up(stack, numbers.ravel()).reshape(numbers.shape)
    meta = np.empty((0,) * numbers.ndim, object if _holds_text(tables) else stack.layout.dtype)
    # Smaller blocks, since an id takes many times the memory of a number.
    height = max(1, _height(stack) // int(np.prod(numbers.shape[1:])))
    if max(numbers.chunks[0]) > height:
        numbers = numbers.rechunk({0: height}, method="tasks")
    look_up = partial(_looked_up, stack.for_workers())
    return blockwise("look-up-ids", look_up, numbers, numbers.chunks, meta)
