"""The ways to mark a value as missing that xarray does not decode.

Some are certain, such as CF's valid range. For others only the user can know, and they are read as
values, with a warning if they occur.
"""

import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.cluster.notices import Notice
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array

# VCF Zarr's integers for a missing value and for padding.
_VCF = (-1, -2)
# netCDF fills floats that were never written with 9.97e36.
_NETCDF_FILL = 9.9e36


@dataclass(frozen=True)
class Markers:
    """Some values, and all that lie below `low` or above `high`."""

    values: tuple[float, ...] = ()
    low: float = -math.inf
    high: float = math.inf

    def __bool__(self) -> bool:
        return self != Markers()

    def may_be_in(self, block: Array) -> bool:
        """Rule out an upper bound in one sweep. Every field of floats is searched for one."""
        if self != Markers(high=self.high) or not block.size:
            return True
        with np.errstate(over="ignore"):
            return bool(np.fmax.reduce(block, axis=None) > self.high)

    def find(self, block: Array) -> Array:
        found = np.zeros(block.shape, bool)
        # Python's numbers take the block's type, so 1e20 finds its float32 neighbour.
        with np.errstate(over="ignore", invalid="ignore"):
            for value in self.values:
                found |= block == value
            if self.low > -math.inf:
                found |= block < self.low
            if self.high < math.inf:
                found |= block > self.high
        return found


@dataclass(frozen=True)
class Variable:
    """What a store or a DataArray says of its values.

    Attributes
    ----------
    dtype : dtype
        As stored, and unsigned where the attribute `_Unsigned` says so.
    fill : number or None
        Zarr's fill value, unless xarray takes it for the marker.
    fill_marks : bool
        Whether xarray would take even a fill of zero for the marker, as in Zarr format 2.
    derived : bool
        Whether it may have been computed from other values, and have kept their attributes.
    in_vcf : bool
        Whether its group says that it is VCF Zarr.
    """

    label: str
    name: str
    dims: Sequence[Any]
    dtype: np.dtype[Any]
    attributes: Mapping[str, Any]
    fill: float | None = None
    fill_marks: bool = False
    derived: bool = False
    in_vcf: bool = False

    def number(self, value: Any) -> float:
        """Give a value that is written for a signed type as the unsigned type holds it."""
        value = value.item() if isinstance(value, np.generic) else value
        value = value if isinstance(value, int) else float(value)
        wrapped = self.dtype.kind == "u" and "_Unsigned" in self.attributes and value < 0
        return value + 2 ** (8 * self.dtype.itemsize) if wrapped else value

    def number_in(self, attribute: Any) -> float | None:
        """Give the number that an attribute holds; None for NaN, or for words such as "none"."""
        try:
            value = self.number(np.ravel(attribute)[0])
        except (ValueError, TypeError, IndexError):
            return None
        return None if math.isnan(value) else value


def as_missing_values(given: Any) -> list[float] | None:
    """Check the option `missing_values`, and give it as a sorted list."""
    if given is None:
        return None
    values = np.ravel(np.array(given, object)).tolist()
    if not all(isinstance(each, numbers.Real) and not isinstance(each, bool) for each in values):
        raise InputError(f"missing_values is {given!r}. Give a number, a list of them, or [].")
    plain = (each.item() if isinstance(each, np.generic) else each for each in values)
    return sorted({each for each in plain if not math.isnan(each)})


def _stated_range(variable: Variable) -> list[Any]:
    """Give the two ends, of which either may be None. A range in words has neither."""
    known = variable.attributes
    ends = known.get("valid_range")
    if ends is None:
        ends = known.get("valid_min"), known.get("valid_max")
    try:
        text = ends.replace(" to ", " ").replace(",", " ") if isinstance(ends, str) else None
        low, high = ends if text is None else text.strip("[]").split()
    except (ValueError, TypeError):
        return [None, None]
    return [variable.number_in(end) for end in (low, high)]


def _outside(low: float | None, high: float | None) -> Markers:
    low, high = -math.inf if low is None else low, math.inf if high is None else high
    return Markers((), *sorted((low, high)))


def _invalid(variable: Variable) -> tuple[Markers, Markers]:
    """Give what surely lies outside the valid range, and what may.

    CF states the range in the stored numbers. But many packed files give it in the unpacked ones,
    and then as floats. Whole floats may be meant either way.
    """
    ends, known = _stated_range(variable), variable.attributes
    stored, given = _outside(*ends), [end for end in ends if end is not None]
    if variable.derived:
        return Markers(), stored
    scale, offset = float(known.get("scale_factor", 1)), float(known.get("add_offset", 0))
    if variable.dtype.kind == "f" or all(isinstance(end, int) for end in given) or not scale:
        return stored, Markers()
    low, high = sorted((end - offset) / scale for end in (stored.low, stored.high))
    unpacked = Markers((), low - 0.5, high + 0.5)  # the ends themselves were rounded in packing
    if not all(float(end).is_integer() for end in given):
        return unpacked if (scale, offset) != (1, 0) else stored, Markers()
    reach = np.iinfo(variable.dtype)
    if not all(reach.min - 1 <= (end - offset) / scale <= reach.max + 1 for end in given):
        return stored, Markers()
    lows, highs = (stored.low, unpacked.low), (stored.high, unpacked.high)
    if not all(reach.min <= end <= reach.max for end in given):
        return unpacked, Markers()
    return Markers((), min(lows), max(highs)), Markers((), max(lows), min(highs))


def declared(variable: Variable) -> Markers:
    """Give what the attributes mark: CF's valid range, and the `nodata` of raster files."""
    invalid, _ = _invalid(variable)
    nodata = variable.number_in(variable.attributes.get("nodata"))
    return Markers(() if nodata is None else (nodata,), invalid.low, invalid.high)


def _is_vcf(variable: Variable) -> bool:
    is_field = variable.name.startswith(("call_", "variant_"))
    return variable.name == "call_genotype" or (is_field and variable.in_vcf)


def implied(variable: Variable) -> tuple[float, ...]:
    """Give the markers of a format that has them without saying so in each array."""
    return _VCF if variable.dtype.kind == "i" and _is_vcf(variable) else ()


def doubts(variable: Variable) -> Iterator[tuple[Markers, Notice]]:
    """Yield what may or may not mean missing, each with the warning that is due if it occurs."""

    def doubt(found: Markers, what: str, why: str, remedy: str) -> tuple[Markers, Notice]:
        return found, Notice(
            f"{variable.label} holds {what}, read as data. {why}. If it marks what is missing, "
            f"{remedy}. If not, give missing_values=[]."
        )

    if (fill := variable.fill) and math.isfinite(fill):
        why = "That is the array's fill value, which some programs use as their marker"
        yield doubt(Markers((fill,)), repr(fill), why, f"give missing_values={fill!r}")
    elif fill == 0 and variable.fill_marks:
        why = "That is Zarr's default fill, and in format 2 xarray reads the fill as missing"
        yield doubt(Markers((0,)), "0", why, "give missing_values=0")
    if variable.dtype.kind == "i" and "variants" in variable.dims and not _is_vcf(variable):
        why = "VCF Zarr writes those for a missing call and for padding"
        yield doubt(Markers(_VCF), "-1 or -2", why, "give missing_values=[-1, -2]")
    if variable.dtype.kind == "f" and variable.dtype.itemsize > 2 and variable.dims:
        why = "netCDF puts 9.969209968386869e36 wherever nothing was written"
        remedy = "give that number as missing_values"
        yield doubt(Markers(high=_NETCDF_FILL), "a huge value", why, remedy)
    if unsure := _invalid(variable)[1]:
        why = "The range is given in floats, which CF takes as packed and many files as unpacked"
        remedy = "write the range as packed whole numbers"
        if variable.derived:
            why = "xarray keeps valid_range, valid_min and valid_max on what is computed from data"
            remedy = "put NaN in its place with the method `where`"
        yield doubt(unsure, "a value that may lie outside its valid range", why, remedy)
