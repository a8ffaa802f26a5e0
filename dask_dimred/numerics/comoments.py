"""How columns vary with scores, in a form that merges as `Moments` do."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, Tiling, spans
from dask_dimred.numerics.moments import Moments, moments


@dataclass(frozen=True)
class Comoments:
    """The moments of k scores and of d columns, and their k x d centred sums of products."""

    scores: Moments
    columns: Moments
    products: Array

    def merge(self, other: "Comoments") -> "Comoments":
        products = np.outer(self.scores.bridge(other.scores), self.columns.bridge(other.columns))
        products += self.products
        products += other.products
        scores, columns = self.scores.merge(other.scores), self.columns.merge(other.columns)
        return Comoments(scores, columns, products)

    def covariance(self) -> Array:
        """Give each column's covariance with each score, if that is scaled to unit variance."""
        return self.products / (lengths(self.scores) * np.sqrt(self.scores.count - 1))[:, None]

    def correlation(self) -> Array:
        return self.products / lengths(self.scores)[:, None] / lengths(self.columns)


def lengths(found: Moments) -> Array:
    """Give the length of each centred column, and NaN for one that is constant to rounding."""
    length = np.sqrt(found.squares)
    return np.where(length > found.rounding * np.sqrt(found.count), length, np.nan)


def comoments(scores: Array, block: Block, tile_bytes: int) -> Comoments:
    """Sum in float64. The scores are centred, so the columns need not be."""
    tiling = Tiling(np.float64, tile_bytes)
    own = moments(scores, tiling=tiling)
    centred = scores - own.mean
    if sp.issparse(block):
        products = (block.T @ centred).T
    else:
        products = np.empty((scores.shape[1], block.shape[1]))
        for columns in spans(block.shape[1], tiling.rows(len(block))):
            products[:, columns] = centred.T @ block[:, columns].astype(np.float64, copy=False)
    return Comoments(own, moments(block, tiling=tiling), products)
