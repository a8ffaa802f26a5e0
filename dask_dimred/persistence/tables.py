"""Saving a table from its files, and copying it back, segment by segment."""

import zlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import zarr

from dask_dimred import settings
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.data.stored import signature_of
from dask_dimred.io.publication import Publication
from dask_dimred.numerics.blocks import Array, ranges
from dask_dimred.storage.atomic_group import is_array_name
from dask_dimred.storage.scratch import Files, check_space, new_files, places_of
from dask_dimred.storage.tables import Layout, Table, write_segment

LOAD_INDEX = "load-index"
_CHUNK_BYTES = 2**23


def checksum(values: Array) -> int:
    return zlib.crc32(np.ascontiguousarray(values, values.dtype.newbyteorder("<")).data)


def _segments(layouts: Mapping[str, Layout]) -> list[tuple[str, int, slice]]:
    return [
        (name, number, rows)
        for name, layout in layouts.items()
        for number, rows in enumerate(ranges(np.diff(layout.edges).tolist()))
    ]


def _checksum_of(table: Table, name: str, _: int, rows: slice) -> int:
    return checksum(table.read(name, rows.start, rows.stop))


def add_table(output: Publication, prefix: str, table: Table) -> dict[str, Any]:
    """Put a table's arrays into an open publication, and give its record."""
    if table.lazy:
        check_cluster([*places_of(table.files), output.signature])
    segments = _segments(table.layouts)
    sums = for_each("checksum", partial(_checksum_of, table), segments).run(lazy=table.lazy)
    for name, layout in table.layouts.items():
        own = [crc for (of, *_), crc in zip(segments, sums, strict=True) if of == name]
        dimensions = [f"{prefix}{name}_axis{axis}" for axis in range(len(layout.shape))]
        attributes = {"edges": layout.edges.tolist(), "crc32": own}
        values = as_array(table, name, min(_CHUNK_BYTES, settings.block_size()))
        output.add(prefix + name, values, dimensions, attributes)
    return {"arrays": {name: prefix + name for name in table.layouts}, "lazy": table.lazy}


def _restore(
    arrays: Mapping[str, zarr.Array[Any]], files: Files, name: str, segment: int, rows: slice
) -> None:
    stored: Any = arrays[name]
    values = np.asarray(stored[rows], stored.dtype.name)
    if checksum(values) != stored.attrs["crc32"][segment]:
        raise ValueError(f"the array {stored.basename!r} does not match its checksum")
    write_segment(files, segment, {name: values})


def open_table(
    record: Mapping[str, Any], open_array: Callable[[str], Any]
) -> tuple[Table, Callable[[], None]]:
    """Give a table whose files are yet to be written, and the call that writes them."""
    arrays = {name: open_array(stored) for name, stored in dict(record["arrays"]).items()}
    layouts, lazy = {}, bool(record["lazy"])
    for name, array in arrays.items():
        edges = np.array(array.attrs["edges"], np.int64)
        sound = edges.size == len(array.attrs["crc32"]) + 1 and edges[-1] == array.shape[0]
        if not (sound and is_array_name(name) and array.dtype.kind in "iuf"):
            raise ValueError(f"the array {array.basename!r} does not match its description")
        layouts[name] = Layout(array.dtype.name, array.shape[1:], edges)
    table = Table(new_files(lazy=lazy), layouts)
    return table, partial(_copy, arrays, table)


def _copy(arrays: Mapping[str, zarr.Array[Any]], table: Table) -> None:
    """Copy a table to scratch storage, or to memory if it was there, and check it on the way."""
    files, layouts, lazy = table.files, table.layouts, table.lazy
    try:
        check_space(lazy * sum(array.nbytes for array in arrays.values()))
        if lazy:
            check_cluster([*places_of(files), signature_of(next(iter(arrays.values())))])
        for_each(LOAD_INDEX, partial(_restore, arrays, files), _segments(layouts)).run(lazy=lazy)
    except BaseException:
        files.close()
        raise
