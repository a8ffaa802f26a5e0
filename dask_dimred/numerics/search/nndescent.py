"""What pynndescent supplies: more metrics, and the neighbour graph of one segment.

It is slow to import and to compile, so that happens on first use. Kernels that take one of its
functions as an argument cannot be cached, and compile once in each process.
"""

import contextlib
import functools
import re
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.search import gaps, pairs
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.pairs import ABSOLUTE, CENTRED, GIVEN, SQUARED, NumbaRows, pair

# Two threads in one of its parallel functions abort the process.
_LOCK = threading.RLock()
_NAMES = {SQUARED: "euclidean", ABSOLUTE: "manhattan", CENTRED: "correlation"}


def _library() -> Any:
    with _LOCK:
        import pynndescent

    return pynndescent


@functools.cache
def _compile(kind: int, name: str, p: float, sparse: bool) -> Any:
    if kind != GIVEN:
        return numba.njit(lambda A, i, B, j: pair(kind, A, i, B, j))
    if name == "minkowski" or (sparse and name in gaps.OF_GAPS):
        return gaps.pair_function(name, p, sparse)
    if not sparse:
        of_rows = _library().distances.named_distances[name]
        return numba.njit(lambda A, i, B, j: of_rows(A[i], B[j]))
    of_entries = _library().sparse.sparse_named_distances[name]

    @numba.njit  # type: ignore[untyped-decorator]
    def entries(A: NumbaRows, i: int) -> tuple[Array, Array]:
        return A[1][A[0][i] : A[0][i + 1]], A[2][A[0][i] : A[0][i + 1]]

    if name in _library().sparse.sparse_need_n_features:
        return numba.njit(lambda A, i, B, j: of_entries(*entries(A, i) + entries(B, j) + A[3:]))
    return numba.njit(lambda A, i, B, j: of_entries(*entries(A, i) + entries(B, j)))


def pair_function(metric: Metric) -> Any:
    """Give the compiled `distance(A, i, B, j)` of two `NumbaRows`."""
    with _LOCK:
        return _compile(metric.kind, metric.name, metric.p, metric.sparse)


@numba.njit(nogil=True)  # type: ignore[untyped-decorator]
def _measure(distance: Any, A: NumbaRows, first: Array, B: NumbaRows, second: Array) -> Array:
    distances = np.empty(first.size)
    for n in range(first.size):
        distances[n] = distance(A, first[n], B, second[n])
    return distances


def measure(metric: Metric, A: NumbaRows, first: Array, B: NumbaRows, second: Array) -> Array:
    """Measure from each of the rows `first` of `A` to its partner among `second` of `B`."""
    if metric.kind != GIVEN:
        return pairs.measure_pairs(metric.kind, A, first, B, second)
    distances = _measure(pair_function(metric), A, first, B, second)
    if not np.isfinite(distances).all():
        raise InputError(
            f"The {metric.name} distance is undefined for some rows of X. Check that the metric "
            "suits the data."
        )
    return np.maximum(distances, 0)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Drop its warnings of gaps in a graph, since recall is measured.

    This runs in a worker's thread, where `catch_warnings` would undo other threads' filters.
    """
    filters: Any = warnings.filters
    own = ("ignore", None, Warning, re.compile("pynndescent"), 0)
    filters.insert(0, own)
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):  # the filters were reset meanwhile
            filters.remove(own)


def descend(rows: Block, metric: Metric, k: int, seed: int) -> Array:
    """Give about the k nearest rows of each row, itself among them. Gaps hold -1."""
    if metric.kind != GIVEN and not sp.issparse(rows):
        # It works in float32, which needs the rows near the origin and of a usual size.
        rows = rows - rows.mean(axis=0, dtype=np.float64).astype(rows.dtype)
        rows /= np.abs(rows).max() or 1
    elif sp.issparse(rows):
        parts = rows.data, rows.indices.astype(np.int32), rows.indptr.astype(np.int32)
        rows = sp.csr_matrix(parts, rows.shape)
    options = {"p": metric.p} if metric.name == "minkowski" else None
    with _LOCK, _quietly():
        ids, distances = (
            _library()
            .NNDescent(
                rows.astype(np.float32),
                metric=_NAMES.get(metric.kind, metric.name),
                metric_kwds=options,
                n_neighbors=k,
                random_state=seed,
                n_jobs=1,  # a seed reproduces only at one thread count
            )
            .neighbor_graph
        )
    return np.where(np.isfinite(distances), ids, -1).astype(np.int32)
