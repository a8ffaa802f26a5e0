"""Tables on their way to the workers, and as dask arrays."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.execution import LARGEST_INLINE_OPERAND
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import active_client
from dask_dimred.numerics.blocks import Array, ranges, regular
from dask_dimred.storage.scratch import MemoryFiles, Scratch, check_space, new_files
from dask_dimred.storage.tables import Table

# A disk takes about a twentieth of a second to free this much.
_REMOVED_AT_ONCE, _MOST_REMOVING_TASKS = 2**27, 256


def table_of(arrays: Mapping[str, Array], *, lazy: bool) -> Table:
    """Hold arrays of this process. If `lazy` work needs large ones, they go to scratch."""
    nbytes = sum(each.nbytes for each in arrays.values())
    large = lazy and nbytes > LARGEST_INLINE_OPERAND // 2
    check_space(nbytes * large)
    return Table(new_files(lazy=large), {}).extended(arrays)


def for_workers(table: Table) -> Table:
    """Give a table that can enter a graph. A large one in memory goes through scratch."""
    files = table.files
    if isinstance(files, MemoryFiles) and files.nbytes > LARGEST_INLINE_OPERAND and active_client():
        return Table(files.spilled(), table.layouts)
    return table


def as_array(table: Table, name: str, nbytes: int) -> Any:
    """Give a dask array in chunks of `nbytes`, or for a table in memory a NumPy array."""
    layout = table.layouts[name]
    if not table.lazy or not layout.shape[0]:
        return table.read(name)
    heights = regular(layout.shape[0], max(1, nbytes // layout.row_bytes))
    parts = [(rows.start, rows.stop) for rows in ranges(heights)]
    tasks = for_each("read-table", partial(table.read, name), parts)
    return tasks.as_array(heights, np.empty((0, *layout.tail), layout.dtype))


def empty_on_workers(folder: Scratch) -> None:
    """Remove the files of a large folder in tasks, which the client would do one after another."""
    sizes = folder.sizes_on_disk() if active_client() else {}
    count = min(_MOST_REMOVING_TASKS, len(sizes), sum(sizes.values()) // _REMOVED_AT_ONCE)
    if count > 1:
        names = sorted(sizes, key=sizes.__getitem__)
        shares = [(names[first::count],) for first in range(count)]
        for_each("remove-scratch", folder.remove, shares).run(lazy=True)
