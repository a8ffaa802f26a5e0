"""Rows normalised by their total or length, and taken to the logarithm. Zeros stay zeros."""

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, result_dtype
from dask_dimred.numerics.boxes import Columns, numbers
from dask_dimred.numerics.spots import BadValueError, Spot

_SAMPLE = 2**18
# Counts that were recovered from logarithms are whole only to about this.
_ROUNDING = 0.01
_LARGEST_WHOLE = 2**24  # in float32


def _values(block: Block) -> Array:
    return block.data if sp.issparse(block) else block


def _least(block: Block) -> float:
    return float(np.fmin.reduce(_values(block), axis=None, initial=0))


def _spot_of(value: float, block: Block, rows: slice | None, columns: Columns | Array) -> Spot:
    """Find a value in a block that has these of the stored rows and columns."""
    at = int((_values(block) == value).argmax())
    if sp.issparse(block):
        row, column = block.indptr.searchsorted(at, "right") - 1, block.indices[at]
    else:
        row, column = divmod(at, block.shape[1])
    among = columns if isinstance(columns, np.ndarray) else numbers(columns)
    return Spot(rows and rows.start + int(row), int(among[column]), stored=True)


def has_fractions(block: Block) -> bool:
    """Look for values that are not whole. Normalising changes nearly all, so a sample shows it."""
    values = _values(block)
    if values.dtype.kind != "f":
        return False
    sample = values[:: max(1, values.size // _SAMPLE)]  # whole rows of a dense block
    with np.errstate(invalid="ignore"):
        return bool((np.abs(sample - np.rint(sample)) > _ROUNDING).any())


def row_totals(block: Block, rows: slice | None, columns: Columns) -> Array:
    """Sum each row. NaN is skipped here, for screening to find."""
    if (least := _least(block)) < 0:
        spot = _spot_of(least, block, rows, columns)
        raise BadValueError(
            f"normalize_total is for counts, and X has the value {least:g} at {spot}. Choose the "
            "raw counts by `key`, such as 'layers/counts' or 'raw/X', or leave out normalize_total."
        ).at(spot)
    if not sp.issparse(block):
        return block.sum(axis=1, dtype=np.float64, where=np.isfinite(block))
    totals, filled = np.zeros(block.shape[0]), np.diff(block.indptr) > 0
    starts = block.indptr[:-1][filled]
    # Sums in the values' own precision are several times as fast, and exact for usual counts.
    with np.errstate(over="ignore", invalid="ignore"):
        totals[filled] = np.add.reduceat(block.data, starts, dtype=result_dtype(block.dtype))
    if not (totals < _LARGEST_WHOLE).all():
        values = np.nan_to_num(block.data, posinf=0)
        totals[filled] = np.add.reduceat(values, starts, dtype=np.float64)
    return totals


def row_squares(block: Block) -> Array:
    """Sum the squares in each row in float64. NaN is skipped here too."""
    if sp.issparse(block):
        squares = np.square(np.nan_to_num(block.data, posinf=0, neginf=0), dtype=np.float64)
        return sp.csr_array((squares, block.indices, block.indptr), block.shape).sum(axis=1)
    sums = np.einsum("ij,ij->i", block, block, dtype=np.float64)
    for row in np.flatnonzero(~np.isfinite(sums)):
        sums[row] = np.square(block[row][np.isfinite(block[row])], dtype=np.float64).sum()
    return sums


def normalise(block: Block, totals: Array, target: float) -> None:
    """Bring the rows of a block of floats from `totals` to `target`. An empty row stays so."""
    factors = (target / np.where(totals > 0, totals, target)).astype(block.dtype)
    if sp.issparse(block):
        block.data *= np.repeat(factors, np.diff(block.indptr))
    else:
        block *= factors[:, None]


def check_above_minus_one(block: Block, rows: slice | None, columns: Columns | Array) -> None:
    if (least := _least(block)) <= -1:
        spot = _spot_of(least, block, rows, columns)
        raise BadValueError(
            f"log1p needs values above -1, and X has {least:g} at {spot}. Choose the raw counts by "
            "`key`, such as 'layers/counts' or 'raw/X', or leave out log1p."
        ).at(spot)


def log1p(block: Block, rows: slice | None, columns: Array) -> None:
    check_above_minus_one(block, rows, columns)
    np.log1p(_values(block), out=_values(block))
