"""Finding NaN and infinity in a block, and blanking the columns that hold nothing else."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, spans

_SCAN_VALUES = 1 << 20


class Fault(NamedTuple):
    """A value that is not finite, and where it is."""

    row: int
    column: int
    value: float


def suspect_columns(block: Block) -> Array:
    """List the columns that may hold NaN or infinity, in one sweep and with no copy.

    A column whose sum merely overflows is listed too; `first_fault` clears it.
    """
    if block.dtype.kind != "f":
        return np.empty(0, np.intp)
    if sp.issparse(block):
        return np.unique(block.indices[~np.isfinite(block.data)]).astype(np.intp)
    with np.errstate(over="ignore", invalid="ignore"):
        if block.dtype in (np.float32, np.float64):
            sums = np.ones(block.shape[0], block.dtype) @ block
        else:
            sums = block.sum(axis=0, dtype=np.float64)
    return np.flatnonzero(~np.isfinite(sums))


def all_nan(block: Block, columns: Array) -> Array:
    """Keep those of `columns` that are NaN in every row."""
    if columns.size == 0:
        return columns
    if sp.issparse(block):
        counts = np.bincount(block.indices[np.isnan(block.data)], minlength=block.shape[1])
        return columns[counts[columns] == block.shape[0]]
    return columns[np.isnan(np.fmax.reduce(block, axis=0)[columns])]


def rows_of_nan(block: Array, columns: Array) -> Array:
    """List the rows of a dense block that are NaN in all of `columns`."""
    rows = np.flatnonzero(np.isnan(block[:, columns[0]]))
    runs = (rows[own] for own in spans(rows.size, max(1, _SCAN_VALUES // columns.size)))
    return np.concatenate(
        [rows[:0], *(own[np.isnan(block[np.ix_(own, columns)]).all(1)] for own in runs)]
    )


def first_fault(block: Block, columns: Array) -> Fault | None:
    """Find the earliest value in `columns` that is not finite."""
    if columns.size == 0:
        return None
    if sp.issparse(block):
        hits = np.flatnonzero(~np.isfinite(block.data) & np.isin(block.indices, columns))
        row = np.searchsorted(block.indptr, hits[0], side="right") - 1
        return Fault(int(row), int(block.indices[hits[0]]), float(block.data[hits[0]]))
    for rows in spans(block.shape[0], max(1, _SCAN_VALUES // columns.size)):
        values = block[rows][:, columns]
        bad = ~np.isfinite(values)
        if bad.any():
            i, j = np.unravel_index(bad.argmax(), bad.shape)
            return Fault(rows.start + int(i), int(columns[j]), float(values[i, j]))
    return None


def blank(block: Block, columns: Array, *, in_place: bool) -> Block:
    """Set `columns` to zero."""
    if columns.size == 0:
        return block
    block = block if in_place else block.copy()
    if sp.issparse(block):
        block.data[np.isin(block.indices, columns)] = 0
    else:
        block[:, columns] = 0
    return block


def count_and_sum(values: Array) -> tuple[int, float]:
    """Count the values that are not NaN, and add them up."""
    return int(np.count_nonzero(~np.isnan(values))), float(np.nansum(values))
