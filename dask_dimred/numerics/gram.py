"""Inner products between rows, summed over blocks of columns that each hold every row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, Tiling, dense, spans
from dask_dimred.numerics.boxes import Columns, numbers
from dask_dimred.numerics.moments import Moments, centre, column_squares, side_by_side
from dask_dimred.numerics.symmetric import add_inner_products, mirrored


def _centred_tiles(
    block: Block, tiling: Tiling, columns: Columns, weights: Array | None, max_value: float | None
) -> Iterator[tuple[Array, Moments, Moments]]:
    """Yield runs of columns, centred, with their unscaled moments before and after clipping.

    With `weights` for all of X, each column is scaled so that its standard deviation is its weight.
    """
    n_rows, width = block.shape
    block = block.tocsc() if sp.issparse(block) else block
    weights = None if weights is None else weights[numbers(columns)]
    for run in spans(width, tiling.rows(n_rows)):
        values = dense(block[:, run])
        tile = np.empty_like(values, tiling.dtype)
        mean = centre(values, tile)
        raw = moments = Moments(n_rows, mean, column_squares(tile).astype(np.float64))
        if max_value is not None:
            np.clip(tile, *(raw.bounds(max_value) - mean), out=tile)
            mean = mean + centre(tile, tile)
            moments = Moments(n_rows, mean, column_squares(tile).astype(np.float64))
        if weights is not None:
            tile /= raw.scale(weights[run], ddof=max_value is not None).astype(tiling.dtype)
        yield tile, raw, moments


@dataclass(frozen=True)
class Gram:
    """`Xc @ Xc.T` and `Xc @ mean` for the centred columns `Xc`, and those columns' moments.

    The `raw` ones are from before any clipping.
    """

    matrix: Array
    along_mean: Array
    moments: Moments
    raw: Moments

    def merge(self, other: "Gram") -> "Gram":
        """Take in the neighbouring block of columns."""
        moments = side_by_side([self.moments, other.moments])
        raw = moments if self.raw is self.moments else side_by_side([self.raw, other.raw])
        return Gram(self.matrix + other.matrix, self.along_mean + other.along_mean, moments, raw)


def gram(
    block: Block,
    tiling: Tiling,
    columns: Columns,
    weights: Array | None = None,
    max_value: float | None = None,
) -> Gram:
    """Form a block's share of the Gram matrix, and measure its columns."""
    n_rows = block.shape[0]
    matrix, along_mean = np.zeros((n_rows, n_rows)), np.zeros(n_rows)
    # Adding a product to the matrix costs the same however wide the tile is, so take wide ones.
    # They fit in the room that merging this result will need later.
    tiling = replace(tiling, nbytes=max(tiling.nbytes, matrix.nbytes // 3))
    parts, raw_parts = [], []
    for tile, raw, moments in _centred_tiles(block, tiling, columns, weights, max_value):
        add_inner_products(matrix, tile)
        along_mean += tile @ moments.mean.astype(tiling.dtype)
        parts.append(moments)
        raw_parts.append(raw)
        del tile  # before the next is filled
    moments = side_by_side(parts)
    raw = moments if max_value is None else side_by_side(raw_parts)
    return Gram(mirrored(matrix), along_mean, moments, raw)


def loadings(
    block: Block,
    tiling: Tiling,
    columns: Columns,
    left: Array,
    weights: Array | None = None,
    max_value: float | None = None,
) -> Array:
    """Give `left.T @ Xc` for a block of columns and n x k left singular vectors."""
    left = left.astype(tiling.dtype)
    tiles = _centred_tiles(block, tiling, columns, weights, max_value)
    return np.hstack([left.T @ tile for tile, *_ in tiles])
