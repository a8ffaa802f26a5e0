"""A Zarr array seen as a matrix, with one row for each index of its first axis."""

import math
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.storage import StorePath, ZipStore

from dask_dimred.engine import stores
from dask_dimred.engine.absence import label_of, report_absent_chunks
from dask_dimred.engine.chunks import DamagedChunk, DirectReader, overlapping_chunks
from dask_dimred.engine.supplies import task_name
from dask_dimred.engine.workers import Witness, check_here
from dask_dimred.errors import InputError, RunError
from dask_dimred.numerics.blocks import Array


def check_matrix(what: str, shape: tuple[Any, ...], dtype: np.dtype[Any]) -> None:
    """Refuse an array that is not a table of real numbers."""
    if dtype.kind not in "biuf":
        kind = "text" if dtype.kind in "OSTU" else f"{dtype} values"
        raise InputError(f"{what} holds {kind}, not real numbers. Choose a numeric array.")
    if len(shape) < 2:
        raise InputError(
            f"{what} is {len(shape)}-D with shape {shape}. Choose a 2-D array with one row for "
            "each sample."
        )
    if 0 in shape:
        raise InputError(
            f"{what} has no {'rows' if shape[0] == 0 else 'columns'}: its shape is {shape}. "
            "Check the step that made it."
        )


def witness_of(node: zarr.Array[Any] | zarr.Group) -> Witness:
    """Give the document by which workers recognise an input."""
    store = stores.unwrap(node.store)
    if isinstance(store, ZipStore) and not store.read_only:
        raise InputError(
            f"The zip {store.path} is open for writing, and sending it to a worker would empty "
            "it. Close it, and pass its path to open_matrix."
        )
    in_format_2 = ".zgroup" if isinstance(node, zarr.Group) else ".zarray"
    name = "zarr.json" if node.metadata.zarr_format == 3 else in_format_2
    return Witness.of("input", node.store, stores.join_keys(node.path, name))


def encoding_marks(array: zarr.Array[Any]) -> list[str]:
    """Name any CF packing and missing-value markers, which would pass for measurements."""
    attributes: dict[str, Any] = dict(array.attrs)
    marks: list[str] = [name for name in ("scale_factor", "add_offset") if name in attributes]
    markers = {name: attributes.get(name) for name in ("_FillValue", "missing_value")}
    if "_ARRAY_DIMENSIONS" in attributes and array.fill_value:
        markers["fill_value"] = array.fill_value
    nan_in_base64 = "AAAAAAAA+H8="  # as xarray writes it in format 3
    harmless = ("None", "nan", "NaN", nan_in_base64)
    return marks + [name for name, marker in markers.items() if str(marker) not in harmless]


class StoredMatrix:
    """Reads blocks from a Zarr array of two or more dimensions."""

    ndim = 2

    def __init__(self, array: zarr.Array[Any]) -> None:
        at = StorePath(stores.anchored(array.store), array.path)
        self.array = zarr.Array(zarr.AsyncArray(array.metadata, at))  # type: ignore[type-var]
        self.label = label_of(array)
        check_matrix(f"The array {self.label}", array.shape, array.dtype)
        if marks := encoding_marks(array):
            raise InputError(
                f"The values in {self.label} are encoded ({', '.join(marks)}). Decode them with "
                "xarray.open_zarr, and pass the variable's data as a 2-D dask array."
            )
        self.witness = witness_of(self.array)
        self.dtype = array.dtype.newbyteorder("=")
        self._trailing = math.prod(array.shape[2:])
        self.shape = (array.shape[0], array.shape[1] * self._trailing)
        self._direct = DirectReader.of(self.array)
        report_absent_chunks(self.array)

    @property
    def units(self) -> list[tuple[int, int]]:
        """The shapes in which the matrix can be read with nothing decoded twice, best first."""
        shapes = filter(None, [self.array.shards, self.array.chunks])
        n_rows, width = self.array.shape[:2]
        return [(min(unit[0], n_rows), min(unit[1], width) * self._trailing) for unit in shapes]

    def footprint(self, block_bytes: float) -> float:
        """Give the peak bytes of reading a block: itself, and chunks encoded and decoded."""
        chunk = math.prod(self.array.chunks) * self.dtype.itemsize
        if self._direct:
            return block_bytes + 2 * chunk
        if self.array.shards:
            return 3 * max(block_bytes, chunk)
        at_once = zarr.config.get("async.concurrency") or math.inf
        return block_bytes + 2 * max(chunk, min(block_bytes, at_once * chunk))

    def read(self, rows: slice, columns: slice) -> Array:
        """Read a block into a new array."""
        first, last = columns.start // self._trailing, math.ceil(columns.stop / self._trailing)
        region = (rows, slice(first, last), *(slice(0, n) for n in self.array.shape[2:]))
        try:
            values = self._direct.read(region) if self._direct else self._read_by_zarr(region)
        except DamagedChunk as error:
            raise RunError(
                f"Cannot read chunk {error.args[0]} of {self.label}: {error.__cause__}. Restore "
                "or rewrite that chunk, and check that its codec is installed."
            ) from error.__cause__
        values = values.reshape(rows.stop - rows.start, (last - first) * self._trailing)
        skipped = first * self._trailing
        return values[:, columns.start - skipped : columns.stop - skipped]

    def _read_by_zarr(self, region: tuple[slice, ...]) -> Array:
        try:
            values = np.asarray(self.array[region], self.dtype)
        except Exception:  # codecs and stores share no narrower type
            self._blame_a_chunk(region)
            raise
        if self.array.shards:
            self._refuse_empty_shards(region, values, self.array.shards)
        return values

    def _refuse_empty_shards(
        self, region: tuple[slice, ...], values: Array, shards: tuple[int, ...]
    ) -> None:
        """Zarr takes a shard of zero bytes for an absent one, and reads it as the fill value."""
        for index, _, outside in overlapping_chunks(region, shards):
            part, key = values[outside], self.array.metadata.encode_chunk_key(index)
            uniform = part[0].tobytes() == part[-1].tobytes() and not part.max() > part.min()
            if uniform and stores.is_empty(
                self.array.store, stores.join_keys(self.array.path, key)
            ):
                raise DamagedChunk(key) from ValueError("the file is empty")

    def _blame_a_chunk(self, region: tuple[slice, ...]) -> None:
        unit = self.array.shards or self.array.chunks
        for index, _, outside in overlapping_chunks(region, unit):
            part = zip(region, outside, strict=True)
            try:
                self.array[tuple(slice(a.start + b.start, a.start + b.stop) for a, b in part)]
            except Exception as error:
                raise DamagedChunk(self.array.metadata.encode_chunk_key(index)) from error

    def to_dask(self, chunks: Any) -> da.Array:
        # A new name each time: Dask's own would stay the same after the stored values change.
        name, meta = task_name("read-zarr"), np.empty((0, 0), self.dtype)
        return da.from_array(self, chunks, name=name, fancy=False, meta=meta)

    def __getitem__(self, key: Any) -> Array:
        """Serve the slices and integers that Dask asks for."""
        bounds, within = [], []
        for index, length in zip((*key, slice(None))[:2], self.shape, strict=True):
            picked = range(length)[index]
            if isinstance(picked, int):
                bounds.append(slice(picked, picked + 1))
                within.append(0)
            else:
                ends = sorted((picked[0], picked[-1])) if picked else (0, -1)
                bounds.append(slice(ends[0], ends[1] + 1))
                within.append(slice(None, None, picked.step))  # type: ignore[arg-type]
        block = self.read(*bounds)
        check_here([self.witness])
        return block[tuple(within)]
