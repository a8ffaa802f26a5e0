"""Predictions of any fitted classifier or regressor, with how sure each is, from one pass."""

from typing import Any

import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted

from dask_dimred.engine.compute.batches import map_results
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.subsets import restore_rows, select_rows
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.io.matrix import as_dask
from dask_dimred.io.predictions import Targets
from dask_dimred.methods import method_of
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.classes import likeliest


def can_predict(model: Any) -> bool:
    last = steps_of(model)[-1]
    return bool(method_of(last).name) and hasattr(last, "predict")


def targets_of(model: Any) -> Targets:
    last = steps_of(model)[-1]
    check_is_fitted(last)
    classes, several = getattr(last, "classes_", None), getattr(last, "outputs_2d_", False)
    return Targets(classes if several or classes is None else [classes], several)


def predictions(model: Any, X: Any) -> Any:
    """Give the table that `io/predictions.py` describes. It is lazy if X is.

    For a neighbour estimator, None stands for its training rows, each predicted without itself.
    """
    *first, last = steps_of(model)
    for step in first:
        X = step.transform(X)
    targets = targets_of(last)
    if targets.classes is None:
        return last._means_and_spreads(X)
    if not targets.several:
        return map_results(likeliest, last.predict_proba(X))
    pairs = [map_results(likeliest, shares) for shares in last.predict_proba(X)]
    table = np.concatenate([pair[:, at : at + 1] for at in (0, 1) for pair in pairs], axis=1)
    return table.rechunk({1: -1}) if isinstance(table, da.Array) else table


def rows_where(X: da.Array, wanted: Array) -> da.Array:
    """Give some rows, of which a model still learns how they were opened and prepared."""
    matrix = as_matrix(X)
    fewer, samples = select_rows(matrix.data, BitMask.of(wanted)), Samples(gaps=matrix.gaps)
    return as_dask(matrix.with_data(fewer, samples=samples, raw=None))


def held_out_predictions(predictor: Any, X: da.Array, labelled: Array | None) -> da.Array:
    """Predict each row of X from the others, with a predictor fitted on the `labelled` ones."""
    own = predictions(predictor, None)
    if labelled is None:
        return own
    others = predictions(predictor, rows_where(X, ~labelled))
    own = restore_rows(own, BitMask.of(labelled))
    return da.fmax(own, restore_rows(others, BitMask.of(~labelled)))  # one of the two is NaN
