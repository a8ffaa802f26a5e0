"""Regrouping rows through files: one task writes a piece, and another reads its bucket of each.

Nothing waits in a worker's memory meanwhile, and a lost worker loses nothing.
"""

import io
import itertools
from collections.abc import Sequence

import numpy as np

from dask_dimred.numerics.blocks import Array, Block, from_arrays, to_arrays
from dask_dimred.storage.scratch import Files

_OFFSET = np.dtype(np.int64)


def write_piece(
    files: Files, name: str, buckets: Array, n_buckets: int, blocks: Sequence[Block]
) -> None:
    """Store the rows of some equally tall blocks by bucket. They keep their order within one."""
    order = np.argsort(buckets, kind="stable")
    cuts = np.searchsorted(buckets, np.arange(n_buckets + 1), sorter=order)
    file = io.BytesIO()
    offsets = [file.write(bytes((n_buckets + 1) * _OFFSET.itemsize))]
    for start, stop in itertools.pairwise(cuts):
        for block in blocks if stop > start else ():
            arrays = to_arrays(block[order[start:stop]])
            file.write(bytes([len(arrays)]))
            for array in arrays:
                np.save(file, array, allow_pickle=False)
        offsets.append(file.tell())
    file.seek(0)
    file.write(np.array(offsets, _OFFSET).tobytes())
    files.write(name, file.getbuffer())


def read_piece(files: Files, name: str, bucket: int) -> list[Block]:
    """Give one bucket's rows of each block in a piece; nothing if it has none."""
    size = _OFFSET.itemsize
    start, stop = np.frombuffer(files.read(name, bucket * size, (bucket + 2) * size), _OFFSET)
    file, blocks = io.BytesIO(files.read(name, int(start), int(stop))), []
    while count := file.read(1):
        blocks.append(from_arrays([np.load(file, allow_pickle=False) for _ in range(count[0])]))
    return blocks
