"""A field from its scores, as a lazy array with the axes of both the samples and the grid.

Its chunks are equal boxes, as Zarr needs, and each is a range of rows and of columns.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.execution import one_blas_thread
from dask_dimred.cluster.layers import task_name
from dask_dimred.cluster.shared_tables import table_of
from dask_dimred.engine.compute.grid import usual_block_bytes
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.tables import Table

# A chunk, its scores and patterns, the copies that a writer encodes, and a chunk that waits.
_CHUNKS_ALIVE = 8


@dataclass(frozen=True)
class _Expansion:
    """`operands` has the `patterns` by cell, and the `means` period after period."""

    operands: Table
    shape: tuple[int, ...]
    logged: bool


def _chunk(own: _Expansion, scores: Array, periods: Array, *places: Array) -> Array:
    box = [len(along) for along in places]
    start = int(np.ravel_multi_index([along[0] for along in places], own.shape))
    stop, width = start + math.prod(box), math.prod(own.shape)
    with one_blas_thread():
        values = scores.reshape(periods.size, -1) @ own.operands.read("patterns", start, stop).T
    for period in np.unique(periods).tolist():
        means = own.operands.read("means", period * width + start, period * width + stop)
        np.add(values, means, out=values, where=(periods == period).reshape(-1, 1))
    return (np.expm1(values, out=values) if own.logged else values).reshape(*periods.shape, *box)


def _box(shape: Sequence[int], most: float) -> list[int]:
    """Give the largest box that is a range in C order, of at most so many places or else one."""
    inner = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return [int(np.clip(most // each, 1, size)) for size, each in zip(shape, inner, strict=True)]


def expand(
    scores: Any, periods: Array | None, patterns: Array, means: Array, *, logged: bool
) -> da.Array:
    """Give `scores @ patterns + means[periods]`, or with `logged` its `expm1`.

    Parameters
    ----------
    scores : array of shape (*samples, k)
    periods : ndarray of shape (*samples,), or None if `means` has one row
    patterns : ndarray of shape (k, *grid)
    means : ndarray of shape (n_periods, *grid)
    """
    (*samples, k), grid, dtype = scores.shape, patterns.shape[1:], scores.dtype
    total = math.prod(samples) * math.prod(grid) * dtype.itemsize
    nbytes = min(usual_block_bytes(total), current_budget(lazy=True).task / _CHUNKS_ALIVE)
    across = _box(grid, nbytes / dtype.itemsize / k)
    down = _box(samples, nbytes / dtype.itemsize / max(k, math.prod(across)))

    arrays = {"patterns": patterns.reshape(k, -1).T, "means": means.ravel()}
    arrays = {name: np.ascontiguousarray(values, dtype) for name, values in arrays.items()}
    own = _Expansion(table_of(arrays, lazy=True), grid, logged)
    if isinstance(scores, da.Array):
        scores = scores.rechunk((*down, -1), method="tasks")
    else:
        scores = da.from_array(scores, (*down, -1), name=False)
    if periods is None:
        rows = da.zeros(samples, dtype=np.int8, chunks=down)
    else:
        rows = da.from_array(periods, down, name=False)
    axes, inner = tuple(range(len(samples) + len(grid))), len(samples)
    places = [
        argument
        for axis, size, step in zip(axes[inner:], grid, across, strict=True)
        for argument in (da.arange(size, chunks=step), (axis,))
    ]
    # Dask fuses a blockwise layer with the one that writes it, so that no chunk waits in memory.
    return da.blockwise(
        _chunk,
        axes,
        *(dask.delayed(own, name=task_name("patterns"), traverse=False), None),
        *(scores, (*axes[:inner], len(axes))),
        *(rows, axes[:inner]),
        *places,
        name=task_name("reconstruct"),
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * len(axes), dtype),
    )
