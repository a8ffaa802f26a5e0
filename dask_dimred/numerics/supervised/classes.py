"""Each class's count and mean, and one scatter pooled over the classes, in a form that merges."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, Tiling, dense, spans


@dataclass(frozen=True)
class ClassScatter:
    """`within` is the scatter of the rows about their own class's mean."""

    counts: Array
    means: Array
    within: Array

    def among(self, places: Array, n_classes: int) -> "ClassScatter":
        """Put the classes at these places among more, of which the others have no rows."""
        counts, means = np.zeros(n_classes, np.int64), np.zeros((n_classes, len(self.within)))
        counts[places], means[places] = self.counts, self.means
        return ClassScatter(counts, means, self.within)

    def merge(self, other: "ClassScatter") -> "ClassScatter":
        counts, steps = self.counts + other.counts, other.means - self.means
        shares = other.counts / np.maximum(counts, 1)
        shared = np.flatnonzero(self.counts * shares)
        bridges = steps[shared] * np.sqrt(self.counts * shares)[shared, None]
        within = bridges.T @ bridges
        within += self.within
        within += other.within
        steps *= shares[:, None]
        return ClassScatter(counts, np.add(steps, self.means, out=steps), within)

    def centre(self, shares: Array) -> Array:
        """Average the means, so that a feature in which they are equal keeps that very value."""
        return self.means[0] + shares @ (self.means - self.means[0])


def _offsets(
    block: Block, codes: Array, centres: Array, tile_bytes: int
) -> Iterator[tuple[Array, Array]]:
    """Yield tiles of the labelled rows less their class's centre, with their codes."""
    for rows in spans(codes.size, Tiling(np.float64, tile_bytes).rows(block.shape[1])):
        known = codes[rows] >= 0
        values = block[rows] if known.all() else block[rows][np.flatnonzero(known)]
        tile = centres[own := codes[rows][known]]
        yield np.subtract(dense(values), tile, out=tile), own


def class_scatter(block: Block, codes: Array, n_classes: int, tile_bytes: int) -> ClassScatter:
    """Sum up a block. Rows with a negative code are left out."""
    width, known = block.shape[1], np.flatnonzero(codes >= 0)
    counts = np.bincount(codes[known], minlength=n_classes)
    means, sums = np.zeros((2, n_classes, width))
    # Offsets from a row of the class leave a feature that is constant in it at exactly zero.
    present, first = np.unique(codes[known], return_index=True)
    means[present] = dense(block[known[first]])
    for tile, own in _offsets(block, codes, means, tile_bytes):
        members = np.ones(own.size), own, np.arange(own.size + 1)
        sums += sp.csc_array(members, (n_classes, own.size)) @ tile
    means = means + sums / np.maximum(counts, 1)[:, None]
    within = np.zeros((width, width))
    for tile, _ in _offsets(block, codes, means, tile_bytes):
        within += tile.T @ tile
    return ClassScatter(counts, means, within)


def fourth_powers(block: Block, codes: Array, means: Array, scale: Array, tile_bytes: int) -> float:
    """Sum the fourth power of each row's scaled distance from its class's mean."""
    total = 0.0
    for tile, _ in _offsets(block, codes, means, tile_bytes):
        tile /= scale
        total += np.square(np.einsum("ij,ij->i", tile, tile)).sum()
    return total


def weighted_scatter(
    block: Block, codes: Array, means: Array, weights: Array, tile_bytes: int
) -> Array:
    """Give the scatter within the classes, with each row counted by its class's weight."""
    total = np.zeros((block.shape[1], block.shape[1]))
    for tile, own in _offsets(block, codes, means, tile_bytes):
        tile *= np.sqrt(weights)[own, None]
        total += tile.T @ tile
    return total


def class_products(block: Block, codes: Array, means: Array, tile_bytes: int) -> Array:
    """Give each class's scatter, and the same sum of products for the squares of its offsets.

    From the second follow the `fourth_powers` under any scale. The shape is (classes, 2, d, d).
    """
    total = np.zeros((len(means), 2, block.shape[1], block.shape[1]))
    for tile, own in _offsets(block, codes, means, tile_bytes):
        for code in np.unique(own):
            offsets = tile[own == code]
            total[code, 0] += offsets.T @ offsets
            offsets *= offsets
            total[code, 1] += offsets.T @ offsets
    return total


def likeliest(shares: Array) -> Array:
    """Give each row's greatest share after its column, or twice NaN for a missing sample."""
    most = shares.max(axis=1)
    return np.column_stack([np.where(np.isnan(most), most, shares.argmax(axis=1)), most]).astype(
        shares.dtype
    )
