"""What a file's header says of its groups and arrays, whatever the format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import Box
from dask_dimred.storage.input_file import InputFile

# Reading is efficient in parts of this size. A huge array gets larger ones, to bound their number.
CHUNK_BYTES = 2**18
_MOST_CHUNKS = 10**5
_BYTES_OF_A_NAME = 32


class Values(Protocol):
    """How the values of one array lie in their file."""

    @property
    def unit(self) -> tuple[int, ...]:
        """The smallest shape that is worth reading by itself."""

    def footprint(self, file: InputFile, nbytes: float) -> float:
        """Give the peak bytes of reading a region, itself included."""

    def read(self, file: InputFile, region: Box) -> Array:
        """Read a region into a new array, in C order and in this machine's byte order."""


@dataclass(frozen=True)
class Group:
    attributes: dict[str, Any] = field(default_factory=dict)
    members: Sequence[str] = ()


@dataclass(frozen=True)
class Variable:
    """An array, as it is stored: nothing is unpacked or masked.

    Attributes
    ----------
    fill : number
        What an unwritten place holds, if no attribute says that this means missing.
    spelled : bool
        Whether its last axis is the characters of a text, as in netCDF.
    fault : str
        Why its values cannot be read here, and the remedy.
    """

    stored_shape: tuple[int, ...]
    dtype: np.dtype[Any]
    values: Values
    attributes: dict[str, Any] = field(default_factory=dict)
    dimensions: Sequence[str | None] = ()
    fill: float = 0
    fault: str = ""

    @property
    def spelled(self) -> bool:
        return self.dtype == "S1" and bool(self.dimensions)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored_shape[:-1] if self.spelled else self.stored_shape

    @property
    def is_text(self) -> bool:
        return self.dtype.kind in "OSU"

    @cached_property
    def chunks(self) -> tuple[int, ...]:
        """Give a multiple of the unit, which is grown along the last axes first."""
        each = _BYTES_OF_A_NAME if self.is_text else self.dtype.itemsize
        wanted = max(CHUNK_BYTES // each, math.prod(self.shape) // _MOST_CHUNKS)
        chunks = [max(1, min(pair)) for pair in zip(self.values.unit, self.shape, strict=False)]
        for axis in reversed(range(len(chunks))):
            grown = chunks[axis] * max(1, wanted // math.prod(chunks))
            chunks[axis] = max(1, min(grown, self.shape[axis]))
        return tuple(chunks)

    def read(self, file: InputFile, region: Box) -> Array:
        if not self.spelled:
            return self.values.read(file, region)
        length = self.stored_shape[-1]
        return self.values.read(file, (*region, slice(0, length))).view(f"S{length}")[..., 0]


def plain(value: Any) -> Any:
    """Give an attribute as JSON holds it. netCDF stores a single value as an array of one."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else value.tolist()
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, bytes):
        return value.rstrip(b"\0").decode("utf-8", "replace")
    return value if isinstance(value, str | int | float) else None


def fill_in_doubt(fill: Any, dtype: np.dtype[Any], attributes: dict[str, Any]) -> float:
    """Give a fill value that may be meant as missing, or 0.

    netCDF's default is a usual value for bytes, and is looked for in any array of floats.
    """
    is_number = dtype.kind in "iuf" and dtype.itemsize > 1 and abs(float(fill)) < 1e36
    return np.asarray(fill).item() if is_number and "_FillValue" not in attributes else 0
