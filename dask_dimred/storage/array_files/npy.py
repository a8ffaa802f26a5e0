"""NumPy's file of one array."""

import functools

from numpy.lib import format as npy

from dask_dimred.errors import InputError
from dask_dimred.storage.array_files.entries import Variable
from dask_dimred.storage.array_files.strided import Strided, c_strides
from dask_dimred.storage.input_file import InputFile

MAGIC = b"\x93NUMPY"


@functools.lru_cache(1024)
def _array(file: InputFile) -> Variable:
    with file.opened() as opened:
        # Version 3 differs from 2 only in allowing UTF-8 in the names of fields.
        first = npy.read_magic(opened) == (1, 0)
        read = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = read(opened)
        offset = opened.tell()
    if dtype.hasobject:
        raise InputError(
            f"{file.address} holds Python objects, and loading those could run code. If they are "
            "rows of one length, save them again as numbers, with np.stack."
        )
    strides = c_strides(shape[::-1] if fortran else shape, dtype.itemsize)
    values = Strided(offset, strides, dtype, fortran)
    if (end := values.end(shape)) > file.size:
        raise EOFError(f"it has {file.size:,} bytes, and its shape {shape} needs {end:,}")
    return Variable(shape, dtype, values)


def entry(file: InputFile, path: str) -> Variable | None:
    return None if path else _array(file)
