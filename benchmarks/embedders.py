"""Nonlinear embeddings, each to be run in a process of its own by `measure.isolated`.

This library starts from the store, and scikit-learn from memory. Both are warmed up on a few rows.
"""

import signal
from typing import Any

import numpy as np
import zarr
from sklearn.base import clone
from sklearn.manifold import LocallyLinearEmbedding

import dask_dimred as ddr
from benchmarks.measure import Run, timed

_WARM_UP = 2500
PATIENCE = 120


def ours(model: Any, store: str, rows: int | None = None) -> Run:
    def work(fitted: Any, count: int | None) -> np.ndarray:
        return fitted.fit_transform(ddr.open_matrix(store)[:count]).compute()

    # So few rows would get the exact search, whose code is not that which is timed.
    search = {"neighbors_algorithm": "partition"} if hasattr(model, "neighbors_algorithm") else {}
    work(clone(model).set_params(n_landmarks=100, **search), _WARM_UP)
    seconds, embedding = timed(lambda: work(model, rows))
    fitted = {name: value for name, value in vars(model).items() if isinstance(value, str | float)}
    return {"seconds": seconds, "embedding": embedding, **fitted}


def theirs(model: Any, store: str, rows: int | None = None) -> Run:
    X = zarr.open_array(store, mode="r")[:rows]
    if isinstance(model, LocallyLinearEmbedding):
        X = X.astype(np.float64)  # its factorisation is many times slower in float32
    clone(model).fit_transform(X[: _WARM_UP // 2])
    signal.alarm(PATIENCE)  # ends the process
    seconds, embedding = timed(lambda: model.fit_transform(X))
    error = getattr(model, "reconstruction_error_", None)
    return {"seconds": seconds, "embedding": embedding, "reconstruction_error_": error}
