"""A file as a read-only Zarr store, so that the conventions of AnnData and CF are read in one way.

The metadata are made from the file's header when they are asked for. Labels and coordinates come
through Zarr as chunks. The matrix does not: `read` brings a whole region, with no copy.
"""

import asyncio
import contextlib
import json
import posixpath
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numcodecs
import numpy as np
from zarr.abc.store import Store

from dask_dimred.errors import InputError, RunError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import Box
from dask_dimred.storage import urls
from dask_dimred.storage.array_files import hdf5, netcdf3, npy
from dask_dimred.storage.array_files.entries import Group, Variable, plain
from dask_dimred.storage.input_file import InputFile

_Lookup: TypeAlias = Callable[[InputFile, str], Group | Variable | None]

# By these a URL is taken for a file. On a disk, any name will do.
SUFFIXES = (".h5ad", ".h5", ".hdf5", ".nc", ".nc3", ".nc4", ".cdf", ".netcdf", ".npy")

# A chunk's name is in Zarr's older spelling, which has no folders.
_CHUNK = re.compile(r"\d+(\.\d+)*")
_DAMAGE = (OSError, EOFError, ValueError, LookupError, RuntimeError, SyntaxError)


def _described(variable: Variable) -> dict[str, Any]:
    dims = variable.dimensions[: len(variable.shape)]
    numbers = {"name": "bytes", "configuration": {"endian": "little"}}
    fill = variable.fill if variable.dtype.kind in "iuf" else 0
    return {
        "node_type": "array",
        "shape": variable.shape,
        "data_type": "string" if variable.is_text else variable.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": variable.chunks}},
        "chunk_key_encoding": {"name": "v2", "configuration": {"separator": "."}},
        "fill_value": ""
        if variable.is_text
        else {"b": False, "c": [0, 0]}.get(variable.dtype.kind, fill),
        "codecs": [{"name": "vlen-utf8", "configuration": {}} if variable.is_text else numbers],
        **({"dimension_names": dims} if dims else {}),
    }


def _documents(entry: Group | Variable) -> dict[str, dict[str, Any]]:
    """Give a node's metadata by key. Only format 2 has the tables of the oldest AnnData."""
    if isinstance(entry, Variable) and (fields := entry.dtype.fields):
        types = [[name, fields[name][0].newbyteorder("<").str] for name in entry.dtype.names or ()]
        array = {"zarr_format": 2, "shape": entry.shape, "chunks": entry.chunks, "dtype": types}
        array |= {"order": "C", "compressor": None, "filters": None, "fill_value": None}
        return {".zarray": array, ".zattrs": entry.attributes}
    own = _described(entry) if isinstance(entry, Variable) else {"node_type": "group"}
    # Text is decoded here, and xarray would try that again.
    attributes = {name: value for name, value in entry.attributes.items() if name != "_Encoding"}
    return {"zarr.json": {"zarr_format": 3, **own, "attributes": attributes}}


def _encoded(variable: Variable, values: Array) -> bytes:
    """Give the values as a whole chunk, which at the array's edge is larger."""
    within = tuple(map(slice, values.shape))
    if variable.is_text:
        chunk = np.full(variable.chunks, "", object)
        chunk[within] = np.frompyfunc(lambda text: str(plain(text)), 1, 1)(values)
        return bytes(numcodecs.VLenUTF8().encode(chunk.ravel()))
    fields = _documents(variable).get(".zarray", {}).get("dtype")
    dtype = list(map(tuple, fields)) if fields else values.dtype.newbyteorder("<")
    chunk = np.zeros(variable.chunks, dtype)
    chunk[within] = values
    return chunk.tobytes()


class FileStore(Store):
    """It holds only the file's name and stamp. Each process reads what it needs of the header."""

    supports_writes = supports_deletes = False
    supports_listing = True

    def __init__(self, file: InputFile, lookup: _Lookup) -> None:
        super().__init__(read_only=True)
        self.file, self._lookup = file, lookup

    @classmethod
    def of(cls, file: InputFile) -> "FileStore | None":
        """Tell the format by the first bytes; None if it is none of these."""
        try:
            with file.opened() as opened:
                start = opened.read(8)
        except PermissionError as error:
            if file.remote:
                raise
            raise InputError(f"Cannot read {file.address}. Check its permissions.") from error
        for module in (hdf5, netcdf3, npy):
            if start.startswith(module.MAGIC):
                store = cls(file, module.entry)
                store.entry("")  # refuses a file that is cut short
                return store
        return None

    def __str__(self) -> str:
        return self.file.address

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FileStore) and self.file == other.file

    @contextlib.contextmanager
    def _blaming(self, path: str, kind: type[Exception]) -> Iterator[None]:
        try:
            yield
        except (InputError, RunError):
            raise
        except _DAMAGE as error:
            raise kind(
                f"Cannot read {f'{path!r} in ' if path else ''}{self}, which is cut short or "
                f"damaged: {urls.public(error)}. Copy or write it again."
            ) from error

    def entry(self, path: str) -> Group | Variable | None:
        with self._blaming(path, InputError):
            return self._lookup(self.file, path)

    def variable(self, path: str) -> Variable:
        """Give an array that is known to be there, if its values can be read."""
        found = self.entry(path)
        assert isinstance(found, Variable)
        if found.fault:
            raise InputError(f"{path!r} in {self} {found.fault}.")
        return found

    def read(self, path: str, region: Box) -> Array:
        with self._blaming(path, RunError):
            return self.variable(path).read(self.file, region)

    def _value(self, key: str) -> bytes | None:
        path, name = posixpath.split(key)
        if (found := self.entry(path)) is None:
            return None
        if not (isinstance(found, Variable) and _CHUNK.fullmatch(name)):
            document = _documents(found).get(name)
            return None if document is None else json.dumps(document).encode()
        sides = zip(map(int, name.split(".")), found.chunks, found.shape, strict=False)
        region = tuple(slice(at * size, min((at + 1) * size, end)) for at, size, end in sides)
        return _encoded(found, self.read(path, region))

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        assert byte_range is None  # Zarr asks for ranges only of shards
        value = await asyncio.to_thread(self._value, key)
        return None if value is None else prototype.buffer.from_bytes(value)

    async def get_partial_values(self, prototype: Any, key_ranges: Iterable[Any]) -> list[Any]:
        return [await self.get(key, prototype, part) for key, part in key_ranges]

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread(self._value, key) is not None

    async def set(self, key: str, value: Any) -> None:
        raise ValueError("A file is only read.")

    async def delete(self, key: str) -> None:
        raise ValueError("A file is only read.")

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        found = await asyncio.to_thread(self.entry, prefix.strip("/"))
        for name in found.members if isinstance(found, Group) else ():
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        """List no chunks. None can be absent, so there is nothing to count."""
        return
        yield

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")
