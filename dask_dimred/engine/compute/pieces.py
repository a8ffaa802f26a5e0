"""A piece: the file in which one task of a shuffle leaves its rows, sorted into groups.

It is not a segment of a `Table`, which has a file for each array and is described by its handle.
A piece has all columns of a group in one range of bytes, called a part. It starts with a list of
its parts, so that a second computation of a lazy result can use it again.

A column is a line of JSON with the types and shapes of its arrays, and then their bytes. NumPy's
own format would not do: its header is read by Python's parser, which in 3.11 fails now and then
when two threads are in it.
"""

import io
import json
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, from_arrays, ranges, to_arrays

# A part's group, its piece, its range of bytes, its rows, and the values in their sparse columns.
PART = np.dtype(
    [(name, "i8") for name in ("group", "position", "start", "stop", "rows", "entries")]
)

# An array of `PART`: what some sendings have stored. Callers of the shuffle only hand it on.
Receipt: TypeAlias = Array


def encode(
    position: int, groups: Array, possible: range, columns: Sequence[Block]
) -> tuple[memoryview, Receipt]:
    """Give the piece for some equally tall blocks, each row of which is in one of `groups`."""
    places, order = groups - possible.start, np.argsort(groups, kind="stable")
    parts = np.zeros(len(possible), PART)
    parts["group"], parts["position"] = possible, position
    parts["rows"] = np.bincount(places, minlength=parts.size)
    for column in filter(sp.issparse, columns):
        parts["entries"] += np.bincount(places, np.diff(column.indptr), parts.size).astype("i8")

    file = io.BytesIO()
    file.write(bytes(parts.nbytes))
    for part, rows in zip(parts, ranges(parts["rows"].tolist()), strict=True):
        part["start"] = file.tell()
        for column in columns if part["rows"] else ():
            arrays = to_arrays(column[order[rows]])
            file.write(
                json.dumps([[each.dtype.str, each.shape] for each in arrays]).encode() + b"\n"
            )
            file.writelines(each.tobytes() for each in arrays)
        part["stop"] = file.tell()
    file.seek(0)
    file.write(parts.tobytes())
    return file.getbuffer(), parts[parts["rows"] > 0]


def decode(part: bytes | memoryview) -> list[Block]:
    """Give the columns of a part."""
    file, blocks = io.BytesIO(part), []
    while line := file.readline():
        arrays = [np.empty(shape, dtype) for dtype, shape in json.loads(line)]
        for array in arrays:
            file.readinto(array.reshape(-1).view("u1").data)
        blocks.append(from_arrays(arrays))
    return blocks
