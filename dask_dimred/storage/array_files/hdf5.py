"""HDF5 files, such as those of AnnData and netCDF 4, through h5py.

h5py is handed an open Python file, and keeps it for one read. Given a path it would take a lock,
and clash with the user's own handle on the file. It also lets only one thread work, so values that
are stored in one piece are read without it.
"""

import contextlib
import functools
import math
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.errors import optional
from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.boxes import Box, extent
from dask_dimred.storage.array_files.entries import Group, Values, Variable, fill_in_doubt, plain
from dask_dimred.storage.array_files.strided import Strided, c_strides
from dask_dimred.storage.input_file import REMOTE_BUFFERS, InputFile

MAGIC = b"\x89HDF\r\n\x1a\n"

# How netCDF 4 keeps its dimensions.
_BOOKKEEPING = {"CLASS", "NAME", "DIMENSION_LIST", "REFERENCE_LIST", "_Netcdf4Coordinates"}
_BOOKKEEPING |= {"_Netcdf4Dimid", "_NCProperties", "_nc3_strict"}
_ONLY_A_DIMENSION = "This is a netCDF dimension but not a netCDF variable"
# Marks a variable that has the name of a dimension, and is not its coordinate.
_RENAMED = "_nc4_non_coord_"

# HDF5 keeps some kilobytes for each chunk of a read.
_CHUNKS_AT_ONCE = 512
# A chunk as it is stored, decompressed, and with its bytes put back in order.
_COPIES_OF_A_CHUNK = 3
_SMALLEST_CACHE = 2**16


def _h5py(file: InputFile) -> Any:
    extra = "netcdf" if ".nc" in posixpath.basename(file.address).lower() else "h5ad"
    return optional("h5py", extra, f"Reading {file.address}")


@contextlib.contextmanager
def _opened(file: InputFile, ahead: int = 0, cache: int = 0) -> Iterator[Any]:
    h5py = _h5py(file)
    with file.opened(ahead) as opened, h5py.File(opened, "r", rdcc_nbytes=cache) as root:
        yield root


@dataclass(frozen=True)
class _ByLibrary:
    """Values that only HDF5 can find or decode."""

    path: str
    unit: tuple[int, ...]
    dtype: np.dtype[Any]
    in_one_piece: bool

    @property
    def _chunk_bytes(self) -> int:
        return math.prod(self.unit) * self.dtype.itemsize

    def footprint(self, file: InputFile, nbytes: float) -> float:
        cache = max(_SMALLEST_CACHE, self._chunk_bytes)
        decoding = _COPIES_OF_A_CHUNK * self._chunk_bytes + cache
        return nbytes + decoding + REMOTE_BUFFERS * file.remote

    def read(self, file: InputFile, region: Box) -> Array:
        out = np.empty(extent(region), self.dtype)
        # Without room in its cache for a chunk, HDF5 reads each row of that by itself.
        with _opened(file, out.nbytes // 4, max(_SMALLEST_CACHE, self._chunk_bytes)) as root:
            dataset = root[self.path]
            if self.dtype.hasobject or self.in_one_piece or not out.size:
                return np.asarray(dataset[region], self.dtype)
            across = math.prod(-(-n // size) for n, size in zip(out.shape, self.unit, strict=True))
            layers = _CHUNKS_AT_ONCE * -(-len(out) // self.unit[0]) // across
            step, first = self.unit[0] * max(1, layers), region[0].start
            origin = first - first % self.unit[0]
            for span in spans(region[0].stop - origin, step):
                start, stop = max(first, origin + span.start), origin + span.stop
                part = out[start - first : stop - first]
                dataset.read_direct(part, (slice(start, stop), *region[1:]))
        return out


def _attributes(h5py: Any, node: Any) -> dict[str, Any]:
    found = {}
    for name in filter(lambda name: name not in _BOOKKEEPING, node.attrs):
        with contextlib.suppress(TypeError):  # NumPy has no such type
            value = node.attrs[name]
            if isinstance(value, h5py.Reference) and value:  # the categories of anndata 0.7
                value = posixpath.relpath(node.file[value].name, posixpath.dirname(node.name))
            found[name] = list(map(plain, value)) if name == "column-order" else plain(value)
    return {name: value for name, value in found.items() if value is not None}


def _dimensions(dataset: Any) -> list[str | None]:
    if "DIMENSION_LIST" in dataset.attrs:
        return [posixpath.basename(axis[0].name) if len(axis) else None for axis in dataset.dims]
    if not dataset.is_scale:
        return []
    own = posixpath.basename(dataset.name)
    return [own, *[None] * dataset.ndim][: dataset.ndim]


def _fault(h5py: Any, dataset: Any) -> str:
    if dataset.is_virtual or dataset.external:
        return "keeps its values in other files. Give those, or copy the values into it"
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(at) for at in range(settings.get_nfilters())]
    if not all(h5py.h5z.filter_avail(own[0]) for own in filters):
        with contextlib.suppress(ImportError):
            import hdf5plugin  # noqa: F401  # importing it adds its filters to HDF5
    for number, _, _, name in filters:
        if not h5py.h5z.filter_avail(number):
            which = f"{number} {plain(name)}".strip()
            return (
                f"needs HDF5's filter {which}. Install the usual ones with pip install hdf5plugin"
            )
    return ""


def _values(h5py: Any, dataset: Any, path: str) -> Values:
    dtype, offset = dataset.dtype, dataset.id.get_offset()
    is_plain = dtype.kind in "iuf" and dataset.id.get_type() == h5py.h5t.py_create(dtype)
    if is_plain and offset is not None and dataset.id.get_storage_size():
        return Strided(offset, c_strides(dataset.shape, dtype.itemsize), dtype)
    unit = dataset.chunks or (1,) * dataset.ndim
    return _ByLibrary(path, unit, dtype.newbyteorder("="), in_one_piece=not dataset.chunks)


def _member(h5py: Any, group: Any, name: str) -> Any:
    """Follow no link to another file, which h5py would look up in this one."""
    for own in (_RENAMED + name, name) if isinstance(group, h5py.Group) else ():
        if own in group and not isinstance(group.get(own, getlink=True), h5py.ExternalLink):
            return group.get(own)
    return None


@functools.lru_cache(4096)
def entry(file: InputFile, path: str) -> Group | Variable | None:
    h5py = _h5py(file)
    with _opened(file) as root:
        node = functools.reduce(
            functools.partial(_member, h5py), filter(None, path.split("/")), root
        )
        if isinstance(node, h5py.Group):
            members = sorted({name.removeprefix(_RENAMED) for name in node})
            return Group(_attributes(h5py, node), members)
        if not isinstance(node, h5py.Dataset) or node.shape is None:
            return None
        if str(plain(node.attrs.get("NAME"))).startswith(_ONLY_A_DIMENSION):
            return None
        attributes = _attributes(h5py, node)
        fill = node.fillvalue if node.dtype.kind in "iuf" else 0
        return Variable(
            node.shape,
            node.dtype,
            _values(h5py, node, node.name),
            attributes,
            _dimensions(node),
            fill_in_doubt(fill, node.dtype, attributes),
            _fault(h5py, node),
        )
