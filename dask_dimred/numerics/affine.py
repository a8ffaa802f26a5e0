"""Fitted maps that are applied to one block at a time."""

import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block, Tiling, result_dtype, spans, sparse_spans
from dask_dimred.numerics.boxes import Columns
from dask_dimred.numerics.clipping import clipped, clipped_zero


def project(
    block: Block,
    columns: Columns,
    tile_bytes: int,
    weights: Array,
    centre: Array | None = None,
    offset: Array | None = None,
    bounds: Array | None = None,
) -> Array:
    """Give the share of `(X - centre) @ weights + offset` from a block that holds `columns`.

    X is first clipped to the lower and upper `bounds`.
    """
    dtype = result_dtype(block.dtype)
    # Without centring, float32 products of data far from the origin lose their detail.
    tiling = Tiling(np.float64 if centre is None else dtype, tile_bytes)
    own = columns if isinstance(columns, slice) else columns.numbers
    weights = weights[own]
    centre = np.zeros(weights.shape[0]) if centre is None else centre[own]
    if bounds is not None:
        bounds = bounds[:, own]
        centre = centre - clipped_zero(bounds)
    width = weights.shape[1]
    out = np.empty((block.shape[0], width), dtype)
    if sp.issparse(block):
        shift = centre @ weights
        for rows in sparse_spans(block, tile_bytes, width):
            out[rows] = (
                clipped(block[rows], bounds).astype(np.float64, copy=False) @ weights - shift
            )
    else:
        near = centre.astype(tiling.dtype)
        shift = (centre - near) @ weights
        weights = weights.astype(tiling.dtype, copy=False)
        for rows in spans(block.shape[0], tiling.rows(max(weights.shape))):
            tile = clipped(block[rows], bounds)
            out[rows] = np.subtract(tile, near, dtype=tiling.dtype) @ weights - shift
    if offset is not None and columns.start == 0:
        out += offset
    return out


def rescale(
    block: Block, columns: slice, tile_bytes: int, centre: Array, factor: Array, offset: Array
) -> Block:
    """Give `(X - centre) * factor + offset` for a block that holds `columns`.

    A sparse block can only be multiplied.
    """
    dtype = result_dtype(block.dtype)
    centre, factor, offset = centre[columns], factor[columns], offset[columns]
    if sp.issparse(block):
        if centre.any() or np.nan_to_num(offset).any():
            raise InputError(
                "X declares dense blocks but has sparse ones, which centring would fill in. Pass "
                "with_mean=False, and give the dask array its true meta."
            )
        scaled = block.astype(dtype, copy=True)
        scaled.data *= factor[scaled.indices]
        return scaled
    out = np.empty(block.shape, dtype)
    for rows in spans(block.shape[0], Tiling(np.float64, tile_bytes).rows(block.shape[1])):
        out[rows] = (block[rows] - centre) * factor + offset
    return out
