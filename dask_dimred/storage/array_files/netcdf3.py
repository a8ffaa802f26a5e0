"""The classic formats of netCDF: CDF-1, CDF-2 with 64-bit offsets, and CDF-5 with 64-bit sizes.

The header gives each variable's place, and is read here. SciPy's reader loads all the values of a
remote file and lacks CDF-5, and netCDF's own library reads the end of a truncated file as zeros.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.array_files.entries import Group, Variable, fill_in_doubt, plain
from dask_dimred.storage.array_files.strided import Strided, c_strides
from dask_dimred.storage.input_file import InputFile

_Item = TypeVar("_Item")

MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
_CODES = ("i1", "S1", "i2", "i4", "f4", "f8", "u1", "u2", "u4", "i8", "u8")
_TYPES = {number: np.dtype(f">{code}") for number, code in enumerate(_CODES, 1)}
_DEFAULT_FILLS = {">i2": -32767, ">i4": -2147483647, ">u2": 65535, ">u4": 4294967295}


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % 4


class _Header:
    """Reads the parts of a header, in their order. The record dimension has the length 0."""

    def __init__(self, opened: Any, size: int) -> None:
        self._opened, self._size = opened, size
        version = self._take(4)[3]
        self._width, self._offset_width = 8 if version == 5 else 4, 4 if version == 1 else 8
        self.n_records = self._number()
        if self.n_records == 256**self._width - 1:
            raise ValueError("its writer has not recorded the number of records")
        self._dimensions = self._list(lambda: (self._name(), self._number()))
        self.attributes = self._attributes()
        self.variables = dict(self._list(self._variable))

    def _take(self, nbytes: int) -> bytes:
        if self._opened.tell() + _padded(nbytes) > self._size:
            raise EOFError("it ends within its header")
        return self._opened.read(_padded(nbytes))[:nbytes]

    def _number(self, width: int | None = None) -> int:
        return int.from_bytes(self._take(width or self._width), "big")

    def _name(self) -> str:
        return self._take(self._number()).decode()

    def _list(self, item: Callable[[], _Item]) -> list[_Item]:
        self._number(4)  # says which list this is, as its place does too
        return [item() for _ in range(self._number())]

    def _values(self) -> bytes | Array:
        dtype = _TYPES[self._number(4)]
        stored = self._take(self._number() * dtype.itemsize)
        return stored if dtype.kind == "S" else np.frombuffer(stored, dtype)

    def _attributes(self) -> dict[str, Any]:
        return dict(self._list(lambda: (self._name(), plain(self._values()))))

    def _variable(self) -> tuple[str, Variable]:
        name = self._name()
        sizes = [self._dimensions[self._number()] for _ in range(self._number())]
        attributes, dtype = self._attributes(), _TYPES[self._number(4)]
        self._number()  # its bytes, which overflow from 4 GB on
        shape = tuple(size for _, size in sizes)
        values = Strided(self._number(self._offset_width), c_strides(shape, dtype.itemsize), dtype)
        fill = fill_in_doubt(_DEFAULT_FILLS.get(dtype.str, 0), dtype, attributes)
        return name, Variable(shape, dtype, values, attributes, [at for at, _ in sizes], fill)


def _with_records(variables: dict[str, Variable], n_records: int) -> dict[str, Variable]:
    """A record holds a slice of each variable that grows, padded unless there is only one."""
    growing = {name: own for name, own in variables.items() if own.stored_shape[:1] == (0,)}
    slices = [math.prod(own.stored_shape[1:]) * own.dtype.itemsize for own in growing.values()]
    record = sum(slices if len(slices) == 1 else map(_padded, slices))
    for name, own in growing.items():
        assert isinstance(own.values, Strided)
        values = replace(own.values, strides=(record, *own.values.strides[1:]))
        growing[name] = replace(own, stored_shape=(n_records, *own.stored_shape[1:]), values=values)
    return variables | growing


@functools.lru_cache(256)
def _entries(file: InputFile) -> dict[str, Group | Variable]:
    with file.opened() as opened:
        header = _Header(opened, file.size)
    variables = _with_records(header.variables, header.n_records)
    for name, own in variables.items():
        assert isinstance(own.values, Strided)
        if (end := own.values.end(own.stored_shape)) > file.size:
            raise EOFError(f"it has {file.size:,} bytes, and its variable {name!r} needs {end:,}")
    return {**variables, "": Group(header.attributes, list(variables))}


def entry(file: InputFile, path: str) -> Group | Variable | None:
    return _entries(file).get(path)
