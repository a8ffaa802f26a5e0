"""Features that barely vary, whose noise a method that standardises would magnify."""

from typing import Any

import numpy as np

from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.places import Places
from dask_dimred.errors import warn
from dask_dimred.numerics.blocks import Array, result_dtype

_NARROW, _ROUNDING_STEPS = 1e-5, 2
# Five standard deviations of noise in two classes, and more than six odd rows can give.
_BEYOND_CHANCE = 2.5
_MOST_NAMED = 5


def separates(sums: Array, squares: Array) -> Array:
    """Tell which features differ between the classes in more than a few odd rows.

    Of the offsets from the mean, `sums` has each class's sum, and `squares` the sum of all squares.
    """
    return np.asarray(np.square(sums).sum(axis=0) > _BEYOND_CHANCE**2 * squares)


def separates_rows(rows: Array, codes: Array) -> Array:
    """Do as `separates`, also by the offsets' sizes, in which rings differ. Overwrites `rows`."""
    found = np.zeros(rows.shape[1], bool)
    for _ in ("values", "sizes"):
        rows -= rows.mean(axis=0)
        sums = np.zeros((codes.max() + 1, rows.shape[1]))
        np.add.at(sums, codes, rows)
        found |= separates(sums, np.einsum("ij,ij->j", rows, rows))
        np.abs(rows, out=rows)
    return found


def _faint_features(spread: Array, centre: Array, telling: Array, dtype: Any) -> Array:
    """List the features that vary by rounding alone, or far less than the others.

    One that is `telling` of the classes is merely in a small unit, and so may others be.
    """
    varies = spread > 0
    rounding = spread < _ROUNDING_STEPS * np.finfo(result_dtype(dtype)).eps * np.abs(centre)
    telling = telling & ~rounding
    usual = spread.min(where=telling, initial=np.quantile(spread[varies], 0.5, method="higher"))
    return np.flatnonzero(varies & ~telling & (rounding | (spread < _NARROW * usual)))


def report_faint(
    matrix: Matrix, spread: Array, centre: Array, telling: Array, other: str = ""
) -> None:
    """Name the `_faint_features`. `other` is a further remedy."""
    faint, places = _faint_features(spread, centre, telling, matrix.dtype), Places.of(matrix)
    if not faint.size:
        return
    listed = "; ".join(f"{places.column(at)} by {spread[at]:.2g}" for at in faint[:_MOST_NAMED])
    warn(
        f"{faint.size:,} feature(s) barely vary: {listed}{'; ...' * (faint.size > _MOST_NAMED)}. "
        "Each is divided by that spread, so a small change of it in a new row can outweigh all the "
        f"others. Drop such features{other}. If they are only in a small unit, put a "
        "StandardScaler first."
    )
