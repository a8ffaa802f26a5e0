"""Applying a fitted model to every row: lazily for a lazy input, and at once for one in memory."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.layers import task_name
from dask_dimred.engine.compute.block_sources import Region
from dask_dimred.engine.compute.copying import through_copy
from dask_dimred.engine.compute.grid import Grid, cut
from dask_dimred.engine.compute.passes import compute_groups
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction, fold
from dask_dimred.engine.compute.screening import FILL, MissingValueError
from dask_dimred.engine.compute.stages import check_stages, check_task_memory
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.source import describe
from dask_dimred.numerics import affine
from dask_dimred.numerics.blocks import Array, join, result_dtype
from dask_dimred.numerics.boxes import numbers


def _result(
    grid: Grid,
    reduction: Reduction,
    groups: Mapping[tuple[int, int], Sequence[Region]],
    widths: tuple[int, ...],
    left_out: Array,
    *,
    sparse: bool = False,
    dtype: DTypeLike | None = None,
) -> Any:
    """Make an array whose chunk (i, j) is the reduction's merged result for `groups[i, j]`."""
    matrix = grid.matrix
    if not matrix.lazy:
        return join(compute_groups(grid, reduction, list(groups.values()), left_out), axis=0)
    check_stages(grid.stages, grid.budget)
    check_task_memory(reduction.name, grid.memory, grid.budget)
    name = task_name(reduction.name)
    keyed = {(name, *index): regions for index, regions in groups.items()}
    meta = np.empty((0, 0), dtype or result_dtype(matrix.dtype))
    if sparse:
        meta = _csr_class(matrix)(meta)
    graph = fold(grid, reduction, keyed, left_out).graph
    source = matrix.source.of_results()
    result = da.Array(graph, name, (grid.heights, widths), meta=meta)
    if matrix.source.stored and matrix.row_chunks and max(matrix.row_chunks) <= max(grid.heights):
        result = result.rechunk({0: matrix.row_chunks}, method="tasks")
    return describe(result, source)


def _grid_for_results(matrix: Matrix, budget: Budget, reserve: int, row_bytes: int) -> Grid:
    """Cut the matrix along its chunks, or into shorter bands where their results are too large."""
    grid = cut(matrix, budget, "any", reserve, keep_rows=True)
    if not matrix.lazy or matrix.n_rows is None:
        return grid
    input_bytes = matrix.n_features * matrix.dtype.itemsize
    room = max(0, budget.task - grid.memory) // PARTIALS_ALIVE
    if row_bytes > 2 * input_bytes:
        room = min(room, settings.block_size())
    if max(grid.heights) * row_bytes > room and grid.fits:
        height = max(1, min(room, settings.block_size()) // row_bytes)
        if len(grid.widths) > 1:
            nbytes = min(height * input_bytes, settings.block_size(), room)
            grid = through_copy(matrix, budget, "rows", reserve, nbytes)
        else:
            array = matrix.data
            if matrix.source.stored:
                array = matrix.source.stored.to_dask((grid.heights, grid.widths))
            shorter = array.rechunk({0: _split(array.chunks[0], height)}, method="tasks")
            source = replace(matrix.source, stored=None)
            grid = cut(Matrix(shorter, source), budget, "rows", reserve, keep_rows=True)
    return replace(grid, memory=grid.memory + PARTIALS_ALIVE * max(grid.heights) * row_bytes)


def _split(sizes: Sequence[int], limit: int) -> tuple[int, ...]:
    return tuple(min(limit, size - start) for size in sizes for start in range(0, size, limit))


def _add_agreeing(earlier: Array, later: Array) -> Array:
    if (np.isnan(earlier).all(axis=1) != np.isnan(later).all(axis=1)).any():
        raise MissingValueError(f"Some rows of X are NaN in only a part of the columns. {FILL}")
    return earlier + later


def grid_for_projection(
    matrix: Matrix, budget: Budget, width: int, dtype: DTypeLike | None = None
) -> Grid:
    row_bytes = width * np.dtype(dtype or result_dtype(matrix.dtype)).itemsize
    return _grid_for_results(matrix, budget, 16 * matrix.n_features * width, row_bytes)


def project_rows(matrix: Matrix, name: str, left_out: Array, **operands: Array) -> Any:
    """Give `(X - centre) @ weights + offset`, with the operands of `affine.project`."""
    shape = operands["weights"].shape[1], result_dtype(matrix.dtype)
    return sum_over_stripes(matrix, name, affine.project, operands, left_out, *shape)


def sum_over_stripes(
    matrix: Matrix,
    name: str,
    step: Callable[..., Array],
    operands: Mapping[str, Array],
    left_out: Array,
    width: int,
    dtype: DTypeLike,
) -> Any:
    """Give `width` numbers for each row, of which `step` gives a block's share.

    They are summed over the stripes, so an input chunked by columns needs no copy.
    """
    budget = current_budget(lazy=matrix.lazy)
    grid = grid_for_projection(matrix, budget, width, dtype)
    row_bytes = width * np.dtype(dtype).itemsize
    reduction = Reduction(
        name,
        partial(step, tile_bytes=budget.tile),
        _add_agreeing if matrix.gaps else operator.add,
        0 if matrix.n_rows is None else max(grid.heights) * row_bytes,
        operands,
        "columns",
    )
    # A stripe that is left out altogether adds nothing, and cannot tell which samples are missing.
    idle = [matrix.gaps and np.isin(numbers(own), left_out).all() for own in grid.columns]
    groups = {
        (band, 0): [region for region in regions if not idle[region.stripe]]
        for band, regions in enumerate(grid.bands)
    }
    return _result(grid, reduction, groups, (width,), left_out, dtype=dtype)


def _csr_class(matrix: Matrix) -> Any:
    return sp.csr_matrix if matrix.sparse_matrix else sp.csr_array


def _rescale_as(kind: Any, block: Any, **arguments: Any) -> Any:
    scaled = affine.rescale(block, **arguments)
    return kind(scaled) if sp.issparse(scaled) else scaled


def rescale_columns(matrix: Matrix, name: str, left_out: Array, **operands: Array) -> Any:
    """Give `(X - centre) * factor + offset`, with the operands of `affine.rescale`."""
    budget = current_budget(lazy=matrix.lazy)
    growth = np.dtype(result_dtype(matrix.dtype)).itemsize // matrix.dtype.itemsize
    # The result shares the room with the input, in proportion to the sizes of their values.
    reserve = (budget.task - budget.temporaries) * growth // (growth + PARTIALS_ALIVE)
    grid = cut(matrix, budget, "any", reserve, keep_rows=True, patches=False)
    step = partial(_rescale_as, _csr_class(matrix), tile_bytes=budget.tile)
    reduction = Reduction(name, step, operands=operands, position="columns")
    groups = {(region.band, region.stripe): [region] for region in grid.regions}
    result = _result(grid, reduction, groups, grid.widths, left_out, sparse=matrix.sparse)
    if isinstance(result, da.Array):
        source = replace(matrix.source.of_results(), rescaled=True, weights=matrix.weights)
        return describe(result, replace(source, weighted=matrix.source.weighted))
    return _csr_class(matrix)(result) if sp.issparse(result) else result
