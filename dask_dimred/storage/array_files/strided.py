"""Values that lie in a file uncompressed, at even steps along each axis.

They are not mapped into memory, as mapped pages count towards a worker's limit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.boxes import Box, extent
from dask_dimred.storage.input_file import REMOTE_BUFFERS, InputFile
from dask_dimred.storage.overlap import overlapped

_LARGEST_PIECE = 2**22
# Reading this many bytes in vain costs less than one more request, on a disk and at a URL.
_LOCAL_GAP, _REMOTE_GAP = 2**13, 2**18
# Rows come from Fortran order with a read for each column, of at least this many bytes.
FORTRAN_RUN = 2**14


def c_strides(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _reach(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> int:
    """Give the bytes from the first value of a box to the end of its last."""
    return itemsize + sum((size - 1) * step for size, step in zip(shape, strides, strict=True))


@dataclass(frozen=True)
class Strided:
    """With `fortran`, the `strides` are those of the transpose, so that they always descend."""

    offset: int
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran: bool = False

    def end(self, shape: Sequence[int]) -> int:
        """Give the size that the file must have."""
        shape = shape[::-1] if self.fortran else shape
        return self.offset + _reach(shape, self.strides, self.dtype.itemsize) if all(shape) else 0

    @property
    def unit(self) -> tuple[int, ...]:
        first = max(1, FORTRAN_RUN // self.dtype.itemsize) if self.fortran else 1
        return (first, *[1] * len(self.strides))[: len(self.strides)]

    def footprint(self, file: InputFile, nbytes: float) -> float:
        buffers = REMOTE_BUFFERS if file.remote else min(_LARGEST_PIECE, 2 * nbytes)
        return nbytes * (1 + self.fortran) + buffers

    def _pieces(self, out: Array, region: Box, gap: int) -> Iterator[tuple[int, Array]]:
        """Cut `out` into parts that each take one read. Give them with their offsets."""
        size = self.dtype.itemsize
        offset = self.offset + sum(a.start * b for a, b in zip(region, self.strides, strict=True))
        out, strides = out[..., None], (*self.strides, size)
        axis, reach = out.ndim - 1, size
        while axis and reach <= _LARGEST_PIECE and strides[axis - 1] - reach <= gap:
            axis -= 1
            reach += (out.shape[axis] - 1) * strides[axis]
        cuts = list(spans(out.shape[axis], max(1, _LARGEST_PIECE // strides[axis])))
        for index in np.ndindex(out.shape[:axis]):
            start = offset + sum(at * step for at, step in zip(index, strides, strict=False))
            yield from ((start + cut.start * strides[axis], out[index][cut]) for cut in cuts)

    def _fill(self, file: InputFile, opened: Any, offset: int, part: Array) -> None:
        strides = (*self.strides, self.dtype.itemsize)[-part.ndim :]
        size = _reach(part.shape, strides, self.dtype.itemsize)
        stored: Any
        if file.remote:
            stored = file.fetch(offset, offset + size)
        else:
            in_place = size == part.nbytes and self.dtype == part.dtype
            stored = part.reshape(-1).view(np.uint8) if in_place else np.empty(size, np.uint8)
            opened.seek(offset)
            if opened.readinto(stored) != size:
                raise EOFError("it ends early")
            if in_place:
                return
        part[...] = np.ndarray(part.shape, self.dtype, stored, strides=strides)

    def read(self, file: InputFile, region: Box) -> Array:
        region = region[::-1] if self.fortran else region
        out = np.empty(extent(region), self.dtype.newbyteorder("="))
        gap = _REMOTE_GAP if file.remote else _LOCAL_GAP
        with file.opened() as opened:
            steps = (*self.strides, self.dtype.itemsize)
            requests = (
                (partial(self._fill, file, opened, offset, part), len(part) * steps[-part.ndim])
                for offset, part in (self._pieces(out, region, gap) if out.size else ())
            )
            for _ in overlapped(requests, remote=file.remote):
                pass
        return np.ascontiguousarray(out.T) if self.fortran else out
