"""The `y` of a supervised method: checked, and stored by row number without being gathered."""

import math
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
import zarr
from dask.task_spec import TaskRef

from dask_dimred import settings
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.screening import MissingValueError
from dask_dimred.engine.compute.stages import Counts, task_counts
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, ranges, regular
from dask_dimred.numerics.spots import Spot
from dask_dimred.private_names import meta_of
from dask_dimred.storage.scratch import Files, Scratch
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

TARGETS = "targets"
# The code of a row with no label.
MISSING = -1
# Follows an error about a row, where the missing samples had been left out before it.
NOT_COUNTED = "Any missing samples, which are NaN throughout, are left out and not counted here."

# A text label is a Python object.
BYTES_PER_LABEL = 64


class MissingTargetError(MissingValueError):
    """y has no value in some row. A fit then looks whether X lacks that sample too."""


def _unmasked(y: Any) -> Array:
    return np.where(np.ma.getmaskarray(y), None, np.ma.getdata(y))  # type: ignore[call-overload]


def _in_memory(y: Any) -> Array:
    """Convert to NumPy, which by itself would drop a mask, and spell a NaN among text as 'nan'."""
    if np.ma.is_masked(y):
        return _unmasked(y)
    if hasattr(y, "isna") and (absent := np.asarray(y.isna())).any():
        return _unmasked(np.ma.masked_array(y.astype(object), absent))
    values = np.asarray(y)
    listed_text = values.dtype.kind in "SU" and isinstance(y, list | tuple)
    return np.asarray(y, object) if listed_text else values


def as_targets(y: Any, name: str = "y") -> Array | da.Array:
    """Give labels or values as a NumPy or dask array of one or two dimensions."""
    if isinstance(y, str | os.PathLike | zarr.Group) or sp.issparse(y):
        raise InputError(
            f"{name} is a {type(y).__name__}. Pass a dense array, such as open_labels gives."
        )
    if isinstance(y, zarr.Array):
        y = da.from_zarr(y)
    elif hasattr(y, "to_dask_array"):
        y = y.to_dask_array()
    elif hasattr(y, "dims"):
        y = y.data
    if not dask.is_dask_collection(y):
        y = _in_memory(y)
    elif np.ma.isMaskedArray(meta_of(y)):
        y = y.map_blocks(_unmasked, meta=np.empty((0,) * y.ndim, object))
    if y.ndim not in (1, 2) or 0 in y.shape[1:]:
        raise InputError(
            f"{name} has shape {y.shape}. Give one value or one row for each row of X."
        )
    if y.dtype.kind not in "biufOSTU":
        kind = "Complex data" if y.dtype.kind == "c" else f"The type {y.dtype} is"
        raise InputError(f"{kind} not supported: {name} must hold real numbers or text.")
    return y


def counted(y: Any) -> Any:
    return y.copy().compute_chunk_sizes() if math.isnan(y.size) else y


def required_targets(y: Any, user: str) -> Any:
    if y is None:
        raise InputError(
            f"{user} requires y to be passed, but the target y is None. Read it from a store with "
            "open_labels."
        )
    return as_targets(y)


def check_length(y: Any, n_rows: int | None, name: str = "y") -> None:
    if n_rows is not None and not math.isnan(y.shape[0]) and y.shape[0] != n_rows:
        raise InputError(
            f"X has {n_rows:,} rows and {name} has {y.shape[0]:,}: inconsistent numbers of "
            "samples. Check that they come from the same store and selection."
        )


def _refuse_missing(missing: Array, rows: int | Array) -> None:
    """`rows` is the number of the first row, or that of each."""
    if missing.any():
        at = int(missing.argmax())
        spot = Spot(int(rows[at] if isinstance(rows, np.ndarray) else rows + at))
        raise MissingTargetError(
            f"y is missing, NaN or infinite at {spot}. Drop such rows, or fill them in."
        ).at(spot)


def _is_present(value: object) -> bool:
    if isinstance(value, numbers.Real):
        return math.isfinite(value)
    if isinstance(value, str | bytes | np.bool_):
        return True
    if value is None or type(value).__name__ in ("NAType", "NaTType"):  # pandas is optional
        return False
    raise InputError(
        f"Unknown label type: y holds {type(value).__name__} objects. Labels are whole numbers or "
        "text, as y.astype(str) gives."
    )


def plain_labels(column: Array, rows: int | Array = 0) -> Array:
    """Bring one column of labels to a type that sorts quickly, and refuse what is no label."""
    if column.dtype.kind in "OT":
        values = column.tolist()
        _refuse_missing(np.array([not _is_present(value) for value in values], bool), rows)
        if len({isinstance(value, str | bytes) for value in values}) > 1:
            raise InputError("Unknown label type: y mixes text and numbers. Make it all text.")
        column = np.array(values)
    if column.dtype.kind == "f":
        _refuse_missing(~np.isfinite(column), rows)
        if (column != np.round(column)).any():
            raise InputError(
                "Unknown label type: continuous. Classes need whole numbers or text as "
                "labels. Cut other values into classes, or use a regressor."
            )
    return np.char.decode(column, "utf-8") if column.dtype.kind == "S" else column


def plain_values(block: Array, rows: int | Array = 0) -> Array:
    """Bring a 2-D block of regression targets to float64, and refuse what is no number."""
    try:
        values = block.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"y must hold numbers for a regressor: {error}. For labels use a classifier."
        ) from error
    _refuse_missing(np.asarray(~np.isfinite(values).all(axis=1)), rows)
    return values


def label_type(classes: Sequence[Array]) -> np.dtype[Any]:
    """Give a type for the labels of all targets, in which numbers do not turn into text."""
    mixed = len({known.dtype.kind == "U" for known in classes}) > 1
    return np.dtype(object) if mixed else np.result_type(*classes)


def _missing_label(classes: Array, dtype: np.dtype[Any]) -> Any:
    """Give the value of a type that stands for no class. It is not -1, which often is one."""
    if dtype.kind in "iu":
        blank: Any = np.iinfo(dtype).min or np.iinfo(dtype).max
    else:
        blank = {"U": "", "f": np.nan, "O": None, "b": False}[dtype.kind]
    if dtype.kind == "b" or blank in classes.tolist():
        remedy = "give that class a name" if dtype.kind == "U" else "use y.astype(float)"
        raise InputError(
            f"X has missing samples, which get the label {blank!r}, but that is a class of y. Fit "
            f"again, and {remedy}. predict_proba needs no such label."
        )
    return blank


def labels_of(classes: Sequence[Array], codes: Array) -> Array:
    """Turn positions in each target's `classes` into labels. `MISSING` gives a missing label."""
    labels = np.empty((len(codes), len(classes)), label_type(classes))
    for known, own, column in zip(classes, codes.reshape(labels.shape).T, labels.T, strict=True):
        column[:] = known[own]
        if (missing := own == MISSING).any():
            column[missing] = _missing_label(known, labels.dtype)
    return labels.reshape(codes.shape)


def _labelled(column: Array, first: int, missing: bool) -> tuple[Any, Array]:
    """Give the places of a column's labels, and those. Only with `missing` may some be absent."""
    if not missing or column.dtype.kind not in "fOT":
        return slice(None), plain_labels(column, first)
    if column.dtype.kind == "f":
        present = np.isfinite(column)
    else:
        present = np.array([_is_present(value) for value in column.tolist()], bool)
    return present, plain_labels(column[present])


def _classes_in(missing: bool, block: Array, first: int) -> list[Array]:
    return [np.unique(_labelled(column, first, missing)[1]) for column in block.T]


def all_classes(parts: Sequence[Array]) -> Array:
    parts = [part for part in parts if part.size] or parts[:1]
    if len({part.dtype.kind == "U" for part in parts}) > 1:
        raise InputError("Unknown label type: y mixes text and numbers. Make it all text.")
    return reduce(np.union1d, parts)


def _store(
    files: Files, classes: Sequence[Array] | None, segment: int, block: Array, first: int
) -> dict[str, Layout]:
    if classes is None:
        return write_segment(files, segment, {TARGETS: plain_values(block, first)})
    codes = np.full(block.shape, MISSING, np.int32)
    for known, column, own in zip(classes, block.T, codes.T, strict=True):
        places, labels = _labelled(column, first, missing=True)
        own[places] = np.searchsorted(known, labels)
    return write_segment(files, segment, {TARGETS: codes})


@dataclass(frozen=True)
class Targets:
    """A table with the 2-D array `TARGETS`: values, or positions in each column's `classes`."""

    table: Table
    classes: list[Array] | None


def _segment_height(y: Any) -> int:
    return max(1, settings.block_size() // (BYTES_PER_LABEL * math.prod(y.shape[1:])))


def lazy_labels(y: Any) -> da.Array:
    """Cut an array that is in memory. Dask cannot choose the chunks of text, for want of a size."""
    if isinstance(y, da.Array):
        return y
    return da.from_array(y, (_segment_height(y), *y.shape[1:]), name=False)


def target_segments(y: Any) -> int:
    return math.ceil(len(y) / _segment_height(y))


def target_counts(y: Any, *, classes: bool) -> Counts:
    """Count the work of `store_targets`, beside the tasks of a lazy y itself."""
    return (task_counts(1, writes=1) + Counts(classes)) * target_segments(y)


def store_targets(y: Any, files: Files, *, classes: bool, missing: bool = False) -> Targets:
    """Write `y`, of known length, to `files`. Classes take one more pass, and may be `missing`."""
    lazy = isinstance(files, Scratch) and isinstance(y, da.Array)
    y = (y if lazy else np.asarray(y)).reshape(len(y), -1)
    height = _segment_height(y)
    spans = ranges(regular(len(y), height))
    if lazy:
        y = y.rechunk((height, -1), method="tasks")
    blocks = [TaskRef((y.name, i, 0)) if lazy else y[rows] for i, rows in enumerate(spans)]
    below = [y.dask] if lazy else []
    arguments = [(block, rows.start) for block, rows in zip(blocks, spans, strict=True)]

    known = None
    if classes:
        found = for_each("find-classes", partial(_classes_in, missing), arguments, *below)
        known = [all_classes(each) for each in zip(*found.run(lazy=lazy), strict=True)]
    numbered = [(segment, *own) for segment, own in enumerate(arguments)]
    written = for_each("store-targets", partial(_store, files, known), numbered, *below)
    return Targets(Table(files, end_to_end(written.run(lazy=lazy))), known)
