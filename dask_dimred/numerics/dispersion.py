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
from dask_dimred.numerics.boxes import Columns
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
        Of the normalised counts, and of their log1p.
    totals : list of ndarray
        Those of the cells, if the total to bring them to was not known.
    fractions : bool
        Whether a block of "logarithms" had a value that is not whole.
    """

    linear: Moments
    logged: Moments
    totals: list[Array]
    fractions: bool = False

    def merge(self, later: "Expression") -> "Expression":
        return Expression(
            self.linear.merge(later.linear),
            self.logged.merge(later.logged),
            self.totals + later.totals,
            self.fractions or later.fractions,
        )


def _from_sums(count: int, sums: Array, squares: Array) -> Moments:
    """Counts spread about as far as their mean, so little cancels here."""
    centred = squares - sums**2 / count
    return Moments(count, sums / count, np.where(centred > 1e-12 * squares, centred, 0))


def _moments(block: Block, factors: Array, tiling: Tiling) -> tuple[Moments, Moments]:
    """Measure the rows times their factors, and the log1p of those."""
    count, width = block.shape
    if sp.issparse(block):
        from dask_dimred.numerics.sparse_counts import gene_sums

        values = block.data.astype(result_dtype(block.dtype), copy=False)
        sums = gene_sums(block.indptr, block.indices, values, factors, width)
        return _from_sums(count, sums[0], sums[1]), _from_sums(count, sums[2], sums[3])
    tiles = (block[rows] * factors[rows, None] for rows in spans(count, tiling.rows(width)))
    pairs = ((moments(own, tiling), moments(np.log1p(own, out=own), tiling)) for own in tiles)
    return reduce(lambda one, other: (one[0].merge(other[0]), one[1].merge(other[1])), pairs)


def expression(
    block: Block,
    rows: slice | None,
    columns: Columns,
    holds: Holds,
    total: float | None,
    tile_bytes: int,
) -> Expression:
    """Measure a block. One of "counts" has whole rows, and is brought to `total` or else to 1."""
    factors, totals, fractions = np.ones(block.shape[0]), [], False
    if holds == "counts":
        own = counts.row_totals(block, rows, columns)
        factors, totals = (total or 1) / np.where(own > 0, own, 1), [] if total else [own]
    elif holds == "normalised":
        counts.check_above_minus_one(block, rows, columns)
    else:
        fractions, block = counts.has_fractions(block), block.astype(result_dtype(block.dtype))
        block = block.expm1() if sp.issparse(block) else np.expm1(block, out=block)
    linear, logged = _moments(block, factors, Tiling(np.float64, tile_bytes))
    return Expression(linear, logged, totals, fractions)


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
