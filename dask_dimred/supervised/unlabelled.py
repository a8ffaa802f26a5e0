"""Finding the training rows that have no label, and so no vote."""

from functools import partial

import dask.array as da
import numpy as np

from dask_dimred.engine.compute.targets import plain_labels, plain_values
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.blocks import Array


def _has_label(classes: bool, block: Array) -> Array:
    """Also refuse labels that the last step would, before the earlier steps are fitted."""
    known = np.isfinite(block) if block.dtype.kind == "f" else np.ones(block.shape, bool)
    if block.dtype.kind == "O":
        known = np.not_equal(block, np.array(None)) & (block != "")
    rows = np.asarray(known.all(axis=1))
    if classes:
        for column in block[rows].T:
            plain_labels(column)
    else:
        plain_values(block[rows])
    return rows


def labelled_rows(y: da.Array, *, classes: bool) -> Array | None:
    """Say which rows have all their targets, unless all rows have. Empty text is no label."""
    columns = y[:, None] if y.ndim == 1 else y.rechunk({1: -1})
    known = columns.map_blocks(partial(_has_label, classes), drop_axis=1, meta=np.empty(0, bool))
    count = int(known.sum().compute())
    if count == len(y):
        return None
    if not count:
        raise InputError(f"None of the {len(y):,} rows has a label. Name another array or column.")
    warn(
        f"{len(y) - count:,} of the {len(y):,} rows have no label, and were left out of the last "
        "step's fit. Label them, or select the others by obs_mask."
    )
    return np.asarray(known.compute())
