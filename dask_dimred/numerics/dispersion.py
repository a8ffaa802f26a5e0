"""Highly variable genes by their dispersion, as in Seurat 1 and by scanpy's default.

A gene's dispersion is the logarithm of its variance over its mean, both of normalised counts. It
grows with the mean, so it is compared among the genes of about the same mean.
"""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics import counts
from dask_dimred.numerics.blocks import Array, Block, Tiling, result_dtype, spans
from dask_dimred.numerics.moments import Moments, moments

# What a block holds: counts that have yet to be normalised, normalised ones, or their log1p.
Holds: TypeAlias = Literal["counts", "normalised", "logarithms"]

_BINS = 20
# Equal scores, as of all genes that share a bin with just one other, stay equal in any chunking.
_DECIMALS = 9


@dataclass(frozen=True)
class Expression:
    """The moments of each gene in some cells.

    Attributes
    ----------
    linear, logged : Moments
        Of the normalised counts, and of their log1p. For a block of "counts" the first are those
        at a total of 1, and the second are None.
    totals : list of ndarray
        Those of the cells, for a block of "counts".
    fractions : bool
        Whether a block of "logarithms" had a value that is not whole.
    """

    linear: Moments
    logged: Moments | None
    totals: list[Array]
    fractions: bool = False

    def merge(self, later: "Expression") -> "Expression":
        return Expression(
            self.linear.merge(later.linear),
            self.logged and later.logged and self.logged.merge(later.logged),
            self.totals + later.totals,
            self.fractions or later.fractions,
        )


def _moments_of(function: np.ufunc, block: Block, tiling: Tiling) -> Moments:
    """Measure a function of the values that keeps zero at zero, with no copy of the block."""
    count, width = block.shape
    dtype = result_dtype(block.dtype)
    if not sp.issparse(block):
        tiles = (function(block[rows], dtype=dtype) for rows in spans(count, tiling.rows(width)))
        return reduce(Moments.merge, (moments(tile, tiling) for tile in tiles))
    from dask_dimred.numerics.sparse_products import column_sums

    # One sweep suffices: counts spread about as far as their mean, so little cancels.
    sums, origin = np.zeros((2, width)), np.zeros(width)
    for own in spans(block.nnz, max(1, tiling.nbytes // 8)):
        values = function(block.data[own], dtype=dtype).astype(np.float64, copy=False)
        sums += column_sums(block.indices[own], values, origin)[1:]
    squares = sums[1] - sums[0] ** 2 / count
    return Moments(count, sums[0] / count, np.where(squares > 1e-12 * sums[1], squares, 0))


def expression(block: Block, holds: Holds, tile_bytes: int) -> Expression:
    tiling = Tiling(np.float64, tile_bytes)
    if holds == "counts":
        totals, shares = counts.row_totals(block), block.astype(result_dtype(block.dtype))
        counts.normalise(shares, totals, 1)
        return Expression(_moments_of(np.positive, shares, tiling), None, [totals])
    if holds == "normalised":
        counts.check_above_minus_one(block)
        linear, logged = (_moments_of(own, block, tiling) for own in (np.positive, np.log1p))
        return Expression(linear, logged, [])
    linear, logged = (_moments_of(own, block, tiling) for own in (np.expm1, np.positive))
    return Expression(linear, logged, [], counts.has_fractions(block))


def scaled(found: Moments, factor: float) -> Moments:
    return replace(found, mean=factor * found.mean, squares=factor**2 * found.squares)


def dispersions(found: Moments) -> Array:
    """Give NaN for a gene that does not vary."""
    varies = (found.squares > 0) & (found.mean > 0)
    ratio = found.squares / max(1, found.count - 1) / np.where(varies, found.mean, np.nan)
    return np.log(ratio)


def normalised(dispersion: Array, mean: Array) -> Array:
    """Standardise within 20 equal ranges of log1p(mean). A gene alone in its range gets 1."""
    level = np.log1p(mean.clip(0))
    bins = np.linspace(level.min(), level.max(), _BINS + 1)[1:-1].searchsorted(level)
    scores, known = np.full(mean.size, np.nan), ~np.isnan(dispersion)
    for number in np.unique(bins[known]):
        own = known & (bins == number)
        if own.sum() == 1:
            scores[own] = 1
        elif deviation := dispersion[own].std(ddof=1):
            scores[own] = (dispersion[own] - dispersion[own].mean()) / deviation
    return scores.round(_DECIMALS)


def highest(scores: Array, count: int) -> Array:
    """Mark the `count` highest scores that are not NaN, and any that tie with the last."""
    return scores >= np.sort(scores[~np.isnan(scores)])[-count:].min(initial=np.inf)
