"""Clipping each column to bounds of its own, such that sparse rows stay sparse.

`bounds` has the lower ones in its first row and the upper in its second. Where zero lies outside
them, clipping would fill in the column. So values are measured from `clipped_zero`, a shift that
centring removes.
"""

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block


def clipped_zero(bounds: Array) -> Array:
    return np.clip(0, *bounds)


def clipped(tile: Block, bounds: Array | None) -> Block:
    """Give `clip(tile) - clip(0)` as a float64 copy, or without bounds the tile itself."""
    if bounds is None:
        return tile
    sparse, zero = sp.issparse(tile), clipped_zero(bounds)
    columns = tile.indices.astype(np.intp) if sparse else slice(None)
    values = np.maximum(tile.data if sparse else tile, bounds[0][columns])
    np.minimum(values, bounds[1][columns], out=values)
    if zero.any():
        values -= zero[columns]
    return sp.csr_array((values, tile.indices, tile.indptr), tile.shape) if sparse else values
