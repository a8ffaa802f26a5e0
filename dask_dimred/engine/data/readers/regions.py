"""Reading regions of one Zarr array, with a damaged chunk named."""

import math
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.storage import MemoryStore

from dask_dimred.engine.data.readers.chunks import DamagedChunk, DirectReader, overlapping_chunks
from dask_dimred.engine.data.readers.inventory import Inventory, in_store, label_of
from dask_dimred.errors import RunError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import Box
from dask_dimred.storage import stores, urls
from dask_dimred.storage.array_files.store import FileStore


class RegionReader:
    def __init__(self, array: zarr.Array[Any], *, expect_gaps: bool = False) -> None:
        self.array = in_store(array, stores.anchored(array.store))
        self.inventory = Inventory.of(self.array, expect_gaps=expect_gaps)
        self.label = label_of(array)
        self.dtype = array.dtype.newbyteorder("=")
        self._direct = DirectReader.of(self.array)
        self._remote = stores.is_remote(self.array.store)
        self._file = self.array.store if isinstance(self.array.store, FileStore) else None
        self._in_file = self._file and self._file.variable(array.path).values

    @property
    def units(self) -> list[tuple[int, ...]]:
        """The shapes in which the array can be read with nothing decoded twice, best first."""
        return list(filter(None, [self.array.shards, self.array.chunks]))

    def footprint(self, nbytes: float) -> float:
        """Give the peak bytes of reading a region: itself, and chunks encoded and decoded."""
        chunk = math.prod(self.array.chunks) * self.dtype.itemsize
        if self._file and self._in_file:
            return self._in_file.footprint(self._file.file, nbytes)
        if self._direct:
            return nbytes + 2 * chunk
        if self.array.shards:
            return 3 * max(nbytes, chunk)
        at_once = zarr.config.get("async.concurrency") or math.inf
        return nbytes + 2 * max(chunk, min(nbytes, at_once * chunk))

    def read(self, region: Box) -> Array:
        """Read a region into a new array."""
        if self._file:
            return self._file.read(self.array.path, region)
        try:
            if self._direct:
                return self._direct.read(region, self.inventory)
            return self._read_by_zarr(region)
        except DamagedChunk as error:
            remedy = "Restore or rewrite that chunk, and check that its codec is installed."
            if self._remote:
                remedy = f"Check the connection, and run again. If it recurs: {remedy}"
            raise RunError(
                f"Cannot read chunk {error.args[0]} of {self.label}: "
                f"{urls.public(error.__cause__)}. {remedy}"
            ) from (None if self._remote else error.__cause__)

    def _read_by_zarr(self, region: Box) -> Array:
        store = self._fetched(region) or self.array.store
        array = in_store(self.array, store)
        try:
            values = self.inventory.read(region, store)
        except Exception:  # codecs and stores share no narrower type
            _blame_a_chunk(array, region)
            values = self.inventory.read(region, store)  # each could be read, so it may have passed
        values = values.astype(self.dtype, copy=False)
        if array.shards:
            _refuse_empty_shards(array, region, values, array.shards)
        return values

    def _fetched(self, region: Box) -> Store | None:
        """Bring the remote shards that a region covers into memory, with one request for each.

        Zarr would ask for the index of a shard at the array's edge, and then for each chunk.
        """
        shards, shape = self.array.shards, self.array.shape
        if not (self._remote and shards):
            return None
        for span, size, end in zip(region, shards, shape, strict=True):
            if span.start % size or (span.stop % size and span.stop != end):
                return None
        held, metadata = MemoryStore(), self.array.metadata
        keys = [metadata.encode_chunk_key(at) for at, _, _ in overlapping_chunks(region, shards)]
        paths = [stores.join_keys(self.array.path, key) for key in keys]
        for path, value in zip(paths, stores.get_many(self.array.store, paths), strict=True):
            if value is not None:
                stores.put(held, path, value)
        return held


def _refuse_empty_shards(
    array: zarr.Array[Any], region: Box, values: Array, shards: tuple[int, ...]
) -> None:
    """Zarr takes a shard of zero bytes for an absent one, and reads it as the fill value."""
    for index, _, outside in overlapping_chunks(region, shards):
        part, key = values[outside], array.metadata.encode_chunk_key(index)
        uniform = part[0].tobytes() == part[-1].tobytes() and not part.max() > part.min()
        if uniform and stores.is_empty(array.store, stores.join_keys(array.path, key)):
            raise DamagedChunk(key) from ValueError("the file is empty")


def _blame_a_chunk(array: zarr.Array[Any], region: Box) -> None:
    unit = array.shards or array.chunks
    for index, _, outside in overlapping_chunks(region, unit):
        part = zip(region, outside, strict=True)
        try:
            array[tuple(slice(a.start + b.start, a.start + b.stop) for a, b in part)]
        except Exception as error:
            raise DamagedChunk(array.metadata.encode_chunk_key(index)) from error
