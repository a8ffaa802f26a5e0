"""Accuracy and R² of predictions that may be lazy, from one small sum for each block."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.targets import (
    MISSING,
    as_targets,
    check_length,
    counted,
    plain_labels,
    plain_values,
)
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, ranges


def with_lengths(X: Any) -> Any:
    """Give a lazy X as a dask array whose chunks are counted, so that labels can line up."""
    X = X.to_dask_array(lengths=True) if hasattr(X, "to_dask_array") else X
    return counted(X) if isinstance(X, da.Array) else X


def _on_present(
    step: Callable[..., Any], predicted: Array, y: Array, weights: Array, first: int
) -> tuple[Any, ...]:
    """Count the rows that have a prediction, which is a number or a code, and sum up those."""
    own = predicted[:, 0]
    rows = np.flatnonzero(~np.isnan(own) if own.dtype.kind == "f" else own != MISSING)
    return rows.size, *step(predicted[rows], y[rows], weights[rows], first + rows)


def _by_block(step: Callable[..., Any], predicted: Any, y: Any, weights: Any) -> list[Array]:
    """Call `step(predicted, y, weights, row_numbers)` on 2-D blocks. Stack each of its results."""
    n = len(predicted)
    on_present: Callable[..., Any] = partial(_on_present, step)
    weights = da.ones(n) if weights is None else as_targets(weights, "sample_weight")
    arrays = [predicted, counted(as_targets(y)), counted(weights)]
    check_length(arrays[1], n)
    check_length(arrays[2], n, "sample_weight")
    arrays = [array.reshape(n, -1) for array in arrays]
    if arrays[1].shape != arrays[0].shape or arrays[2].shape[1] != 1:
        raise InputError(
            f"y has {arrays[1].shape[1]} column(s) and sample_weight {arrays[2].shape[1]}. Give "
            f"{arrays[0].shape[1]}, as in the fit, and 1."
        )
    if isinstance(predicted, np.ndarray):
        parts = [on_present(*map(np.asarray, arrays), 0)]
    else:
        chunks = (predicted.chunks[0], -1)
        arrays = [
            array.rechunk(chunks, method="tasks")
            if isinstance(array, da.Array)
            else da.from_array(array, chunks, name=False)
            for array in arrays
        ]
        blocks = [
            (*(TaskRef((array.name, i, 0)) for array in arrays), rows.start)
            for i, rows in enumerate(ranges(chunks[0]))
        ]
        graphs = (array.dask for array in arrays)
        parts = for_each("score", on_present, blocks, *graphs).run(lazy=True)
    counts, totals, *rest = map(np.array, zip(*parts, strict=True))
    if not counts.any():
        raise InputError("X is NaN everywhere, so no row has a score. Check the step that made it.")
    if not 0 < totals.sum() < np.inf:
        raise InputError(f"sample_weight sums to {totals.sum()}. Give finite, positive weights.")
    return [totals, *rest]


def _matches(
    classes: Sequence[Array], codes: Array, y: Array, weights: Array, rows: Array
) -> tuple[float, float]:
    right = np.ones(len(y), bool)
    for known, own, column in zip(classes, codes.T, y.T, strict=True):
        true = plain_labels(column, rows)
        if len(y) and (true.dtype.kind == "U") != (known.dtype.kind == "U"):
            raise InputError(
                "One of y and the fitted classes is text, and the other is numbers. Give labels of "
                "the kind that the fit had."
            )
        right &= known[own] == true
    return weights.sum(), weights[right].sum()


def accuracy(classes: Sequence[Array], codes: Any, y: Any, weights: Any) -> float:
    """Give the share of rows whose labels are all right, from positions in each one's `classes`."""
    totals, right = _by_block(partial(_matches, classes), codes, y, weights)
    return float(right.sum() / totals.sum())


def _squares(predicted: Array, y: Array, weights: Array, rows: Array) -> tuple[Any, ...]:
    y, total = plain_values(y, rows), weights.sum()
    # From the first row, so that the mean of a constant target is exact.
    mean = y[:1].sum(axis=0) + (weights * (y - y[:1])).sum(axis=0) / (total or 1)
    spread, misfit = ((weights * (y - other) ** 2).sum(axis=0) for other in (mean, predicted))
    return total, mean, spread, misfit


def determination(predicted: Any, y: Any, weights: Any) -> float:
    """Give R², averaged over the targets. A constant one scores 1 if it is met, and otherwise 0."""
    totals, means, spreads, misfits = _by_block(_squares, predicted, y, weights)
    means = means - means[totals.argmax()]
    spread = spreads.sum(axis=0) + totals @ (means - totals @ means / totals.sum()) ** 2
    misfit = misfits.sum(axis=0)
    unexplained = np.divide(misfit, spread, out=(misfit > 0).astype(float), where=spread > 0)
    return float(1 - unexplained.mean())
