"""Reading regions of one Zarr array, with a damaged chunk named."""

import math
from typing import Any

import numpy as np
import zarr
from zarr.storage import StorePath

from dask_dimred.engine import stores
from dask_dimred.engine.absence import label_of
from dask_dimred.engine.readers.chunks import DamagedChunk, DirectReader, overlapping_chunks
from dask_dimred.errors import RunError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import Box


class RegionReader:
    def __init__(self, array: zarr.Array[Any]) -> None:
        at = StorePath(stores.anchored(array.store), array.path)
        self.array = zarr.Array(zarr.AsyncArray(array.metadata, at))  # type: ignore[type-var]
        self.label = label_of(array)
        self.dtype = array.dtype.newbyteorder("=")
        self._direct = DirectReader.of(self.array)

    @property
    def units(self) -> list[tuple[int, ...]]:
        """The shapes in which the array can be read with nothing decoded twice, best first."""
        return list(filter(None, [self.array.shards, self.array.chunks]))

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.array.chunks) * self.dtype.itemsize

    def footprint(self, nbytes: float) -> float:
        """Give the peak bytes of reading a region: itself, and chunks encoded and decoded."""
        chunk = self.chunk_bytes
        if self._direct:
            return nbytes + 2 * chunk
        if self.array.shards:
            return 3 * max(nbytes, chunk)
        at_once = zarr.config.get("async.concurrency") or math.inf
        return nbytes + 2 * max(chunk, min(nbytes, at_once * chunk))

    def read(self, region: Box) -> Array:
        """Read a region into a new array."""
        try:
            return self._direct.read(region) if self._direct else self._read_by_zarr(region)
        except DamagedChunk as error:
            remedy = "Restore or rewrite that chunk, and check that its codec is installed."
            if not self._direct and stores.is_remote(self.array.store):
                remedy = f"Check the connection, and run again. If it recurs: {remedy}"
            raise RunError(
                f"Cannot read chunk {error.args[0]} of {self.label}: {error.__cause__}. {remedy}"
            ) from error.__cause__

    def _read_by_zarr(self, region: Box) -> Array:
        try:
            values = np.asarray(self.array[region], self.dtype)
        except Exception:  # codecs and stores share no narrower type
            self._blame_a_chunk(region)
            raise
        if self.array.shards:
            self._refuse_empty_shards(region, values, self.array.shards)
        return values

    def _refuse_empty_shards(self, region: Box, values: Array, shards: tuple[int, ...]) -> None:
        """Zarr takes a shard of zero bytes for an absent one, and reads it as the fill value."""
        for index, _, outside in overlapping_chunks(region, shards):
            part, key = values[outside], self.array.metadata.encode_chunk_key(index)
            uniform = part[0].tobytes() == part[-1].tobytes() and not part.max() > part.min()
            if uniform and stores.is_empty(
                self.array.store, stores.join_keys(self.array.path, key)
            ):
                raise DamagedChunk(key) from ValueError("the file is empty")

    def _blame_a_chunk(self, region: Box) -> None:
        unit = self.array.shards or self.array.chunks
        for index, _, outside in overlapping_chunks(region, unit):
            part = zip(region, outside, strict=True)
            try:
                self.array[tuple(slice(a.start + b.start, a.start + b.stop) for a, b in part)]
            except Exception as error:
                raise DamagedChunk(self.array.metadata.encode_chunk_key(index)) from error
