"""The losses of metric learning, with their gradients by the mapped rows of a batch.

The first rows of a batch are anchors. Each is compared with every other row of the batch.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import scipy.special

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search.pairs import compiled

# A row that is this much farther than the nearest, in squared distance, is never drawn by NCA.
_BEYOND_NOTICE = 14.0
# Beyond this, an anchor's LMNN loss grows only as its logarithm. An outlier or a mislabelled row
# has whole classes for impostors, and a few would otherwise outweigh all other rows.
_KNEE = 10.0
_SOFTENING = 1e-3
# Up to this squared length, float32 products give squared distances to about 0.001.
_LONGEST_SINGLE = 1e4


class Loss(Protocol):
    @property
    def references(self) -> int:
        """The rows that a batch should have beside its anchors."""

    def __call__(self, mapped: Array, codes: Array, n_anchors: int) -> tuple[float, Array]:
        """Give the mean loss of the anchors, and its gradient by `mapped`."""


def _precise(mapped: Array, n_anchors: int) -> Array:
    """Widen the type where groups lie so far apart that rounding would hide a distance of 1."""
    longest = np.square(mapped[:n_anchors], dtype=np.float64).sum(axis=1).max()
    return mapped.astype(np.float64) if longest > _LONGEST_SINGLE else mapped


def _squares(mapped: Array, n_anchors: int) -> Array:
    """Give the anchors' squared distances, with each very far from itself."""
    lengths, ones = np.einsum("ij,ij->i", mapped, mapped), np.ones(len(mapped), mapped.dtype)
    anchors = np.column_stack([-2 * mapped[:n_anchors], ones[:n_anchors], lengths[:n_anchors]])
    squares = anchors @ np.column_stack([mapped, lengths, ones]).T
    np.fill_diagonal(squares, 1e30)
    return squares


def _chained(slopes: Array, mapped: Array) -> Array:
    """Turn the slopes of the anchors' losses by their squared distances into the gradient."""
    n = len(slopes)
    extended = np.column_stack([mapped, np.ones(len(mapped), mapped.dtype)])
    inward, outward = slopes.T @ extended[:n], slopes @ extended
    gradient = inward[:, -1:] * mapped - inward[:, :-1]
    gradient[:n] += outward[:, -1:] * mapped[:n] - outward[:, :-1]
    return gradient * (2 / n)


@compiled
def _drawn_neighbour(squares: Array, least: Array, codes: Array) -> float:
    """Sum the chances of drawing another class, and replace `squares` by the slopes."""
    loss, near, weights = 0.0, np.empty(codes.size, np.int64), np.empty(codes.size)
    for anchor, row in enumerate(squares):
        count, total, alike = 0, 0.0, 0.0
        for other in range(codes.size):
            near[count] = other
            count += row[other] <= least[anchor] + _BEYOND_NOTICE
        for at in range(count):
            weights[at] = np.exp(least[anchor] - row[near[at]])
            total += weights[at]
            alike += weights[at] * (codes[near[at]] == codes[anchor])
        row[:] = 0
        for at in range(count):
            row[near[at]] = (
                weights[at] / total * ((codes[near[at]] == codes[anchor]) - alike / total)
            )
        loss += 1 - alike / total
    return loss


@compiled
def _margins(squares: Array, codes: Array, k: int) -> float:
    """Sum the pull on each anchor's targets and the push on impostors; leave the slopes."""
    total, targets, reaches, pulls = 0.0, np.empty(k, np.int64), np.empty(k), np.empty(k)
    for anchor, row in enumerate(squares):
        count, loss = 0, 0.0
        for other in range(codes.size):
            alike = codes[other] == codes[anchor] and other != anchor
            if alike and (count < k or row[other] < reaches[k - 1]):
                at, count = min(count, k - 1), min(count + 1, k)
                while at and reaches[at - 1] > row[other]:
                    targets[at], reaches[at], at = targets[at - 1], reaches[at - 1], at - 1
                targets[at], reaches[at] = other, row[other]
        pulls[:], border = 1, reaches[count - 1] + 1 if count else -np.inf
        for other in range(codes.size):
            square, row[other] = row[other], 0
            if square < border and codes[other] != codes[anchor]:
                for at in range(count):
                    if square < reaches[at] + 1:
                        loss += (reaches[at] + 1 - square) / k
                        pulls[at] += 1
                        row[other] -= 1 / k
        for at in range(count):
            loss += reaches[at] / k
            row[targets[at]] = pulls[at] / k
        if loss > _KNEE:
            row *= _KNEE / loss
            loss = _KNEE * (1 + np.log(loss / _KNEE))
        total += loss
    return total


@dataclass(frozen=True)
class DrawnNeighbour:
    """NCA: the chance that a row drawn with the weight `exp(-d**2)` is of another class."""

    references: int = 3000

    def __call__(self, mapped: Array, codes: Array, n_anchors: int) -> tuple[float, Array]:
        mapped = _precise(mapped, n_anchors)
        squares = _squares(mapped, n_anchors)
        loss = _drawn_neighbour(squares, squares.min(axis=1), codes)
        return loss / n_anchors, _chained(squares, mapped)


@dataclass(frozen=True)
class LargeMargin:
    """LMNN: the squared distance to k targets, and how far other classes come within 1 of that.

    An anchor's targets are the nearest rows of its class in the batch, under the present map.
    """

    k: int
    references: int = 8000

    def __call__(self, mapped: Array, codes: Array, n_anchors: int) -> tuple[float, Array]:
        mapped = _precise(mapped, n_anchors)
        squares = _squares(mapped, n_anchors)
        return _margins(squares, codes, self.k) / n_anchors, _chained(squares, mapped)


@dataclass(frozen=True)
class Linked:
    """The log loss of taking a pair that must link for closer than one that cannot.

    The log-odds are the difference of their distances. A row is the difference of a pair, and its
    code is 1 if that must link. Every pair of the batch meets every pair of the other kind.
    """

    references: int = 256

    def __call__(self, mapped: Array, codes: Array, n_anchors: int) -> tuple[float, Array]:
        lengths, must = np.sqrt(np.einsum("ij,ij->i", mapped, mapped) + _SOFTENING), codes == 1
        excess, slopes = lengths[must, None] - lengths[~must], np.zeros_like(lengths)
        chances, count = scipy.special.expit(excess), max(1, excess.size)
        slopes[must], slopes[~must] = chances.sum(axis=1), -chances.sum(axis=0)
        loss = excess.clip(0).sum() - np.log(np.maximum(chances, 1 - chances)).sum()
        return float(loss / count), (slopes / lengths / count)[:, None] * mapped
