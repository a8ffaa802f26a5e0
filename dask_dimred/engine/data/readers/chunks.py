"""Decoding plain local chunks straight into a block.

Zarr's pipeline holds each chunk three times over (file, decoded bytes, result) and spends a
coroutine on it. For the common case of a folder of unsharded chunks with one compressor,
skipping that takes a third off a read, and most of the cost off a small chunk.
"""

import itertools
import math
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import zarr

from dask_dimred.engine.data.readers.inventory import Inventory
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage import stores

_COMPRESSORS = {"none": None, "zstd": numcodecs.Zstd(), "blosc": numcodecs.Blosc()}

# A decoder that is given a buffer does not say how much of it was filled.
_CANARY = np.frombuffer(os.urandom(16), np.uint8)


class DamagedChunk(Exception):
    """The chunk with the key in `args[0]` cannot be decoded."""


def _compressor_name(array: zarr.Array[Any]) -> str | None:
    """Name the one compressor between a C-ordered chunk and its file, if it is that simple."""
    metadata: dict[str, Any] = array.metadata.to_dict()
    if metadata["zarr_format"] == 2:
        if metadata["order"] != "C" or array.filters:
            return None
        return array.compressors[0].codec_id if array.compressors else "none"  # type: ignore[union-attr]
    first, *rest = metadata["codecs"]
    endian = first.get("configuration", {}).get("endian", "little")
    if first["name"] != "bytes" or endian != "little" or len(rest) > 1:
        return None
    return rest[0]["name"] if rest else "none"


def overlapping_chunks(region: tuple[slice, ...], chunks: tuple[int, ...]) -> Any:
    """Yield, for each chunk in `region`, its index, its part, and where that part belongs."""
    axes = []
    for span, size in zip(region, chunks, strict=True):
        cuts = []
        for index in range(span.start // size, math.ceil(span.stop / size)):
            origin = index * size
            start, stop = max(span.start, origin), min(span.stop, origin + size)
            inside = slice(start - origin, stop - origin)
            cuts.append((index, inside, slice(start - span.start, stop - span.start)))
        axes.append(cuts)
    return (zip(*cuts, strict=True) for cuts in itertools.product(*axes))


@dataclass(frozen=True)
class DirectReader:
    """Reads regions of one array from its files."""

    array: zarr.Array[Any]
    folder: Path
    compressor: str

    @classmethod
    def of(cls, array: zarr.Array[Any]) -> "DirectReader | None":
        """Give a reader if the array is of the plain kind, and otherwise None."""
        folder, compressor = stores.folder_of(array.store), _compressor_name(array)
        native = np.little_endian and array.dtype.isnative
        if folder is None or compressor not in _COMPRESSORS or not native:
            return None
        return cls(array, folder / array.path, compressor)

    def read(self, region: tuple[slice, ...], inventory: Inventory) -> Array:
        chunks, dtype = self.array.chunks, self.array.dtype
        out = np.empty([span.stop - span.start for span in region], dtype)
        spare, absent = np.empty(chunks, dtype), []
        for index, inside, outside in overlapping_chunks(region, chunks):
            key = self.array.metadata.encode_chunk_key(index)
            target = out[outside]
            whole = target.shape == chunks and target.flags.c_contiguous
            try:
                self._decode(np.fromfile(self.folder / key, np.uint8), target if whole else spare)
            except FileNotFoundError:
                absent.append(key)
                target[...] = self.array.fill_value or 0
            except (OSError, RuntimeError, ValueError, struct.error) as error:
                raise DamagedChunk(key) from error
            else:
                if not whole:
                    target[...] = spare[inside]
        inventory.check(absent)
        return out

    def _decode(self, encoded: Array, chunk: Array) -> None:
        raw = chunk.reshape(-1).view(np.uint8)
        codec = _COMPRESSORS[self.compressor]
        if self.compressor == "blosc":
            # Blosc trusts its header, and would read past the end of a file that is cut short.
            if struct.unpack_from("<4xI4xI", encoded.data) != (raw.size, encoded.size):
                raise ValueError("its header does not match its size")
        elif codec is None or raw.size < _CANARY.size:
            decoded = np.frombuffer(codec.decode(encoded) if codec else encoded, np.uint8)
            if decoded.size != raw.size:
                raise ValueError(f"it holds {decoded.size} bytes in place of {raw.size}")
            raw[:] = decoded
            return
        assert codec is not None
        tail = raw[-_CANARY.size :]
        tail[:] = _CANARY[: tail.size]
        codec.decode(encoded, raw)
        if tail.tobytes() == _CANARY.tobytes():
            raise ValueError("it holds too few values")
