"""A selection of rows or columns, at one bit for each, and putting selected rows back."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block

_RUN = 2**12


@dataclass(frozen=True, eq=False)
class BitMask:
    """Which of `total` places are kept. `before` counts them ahead of each run of places."""

    total: int
    bits: Array
    before: Array

    @classmethod
    def of(cls, mask: Array) -> "BitMask":
        bits = np.packbits(mask)
        counts = np.add.reduceat(np.bitwise_count(bits), range(0, bits.size, _RUN // 8), dtype=int)
        return cls(mask.size, bits, np.append(0, counts.cumsum()))

    @classmethod
    def without(cls, numbers: Array, total: int) -> "BitMask":
        mask = np.ones(total, bool)
        mask[numbers] = False
        return cls.of(mask)

    @property
    def count(self) -> int:
        return int(self.before[-1])

    def mask(self, span: slice | None = None) -> Array:
        """Tell for each place in a range, by default for all, whether it is kept."""
        span = span or slice(0, self.total)
        bits = np.unpackbits(self.bits[span.start // 8 : -(-span.stop // 8)])
        return bits[span.start % 8 :][: span.stop - span.start].view(bool)

    def rank(self, place: int) -> int:
        """Count the kept places ahead of one."""
        run = place // _RUN
        return int(self.before[run] + self.mask(slice(run * _RUN, place)).sum())

    def ranks(self, places: Iterable[int]) -> Array:
        return np.array([self.rank(int(place)) for place in places])

    def place(self, rank: int) -> int:
        """Give the kept place that has `rank` of them ahead of it."""
        return int(self.places(np.array([rank]))[0])

    def places(self, ranks: Array) -> Array:
        """Do as `place` for many ranks, in any order and shape."""
        shape, ranks = ranks.shape, ranks.ravel()
        order, found = np.argsort(ranks), np.empty(ranks.size, np.int64)
        cuts = ranks[order].searchsorted(self.before)
        for run in np.flatnonzero(np.diff(cuts)):
            own = order[cuts[run] : cuts[run + 1]]
            kept = np.flatnonzero(self.mask(slice(run * _RUN, (run + 1) * _RUN)))
            found[own] = run * _RUN + kept[ranks[own] - self.before[run]]
        return found.reshape(shape)

    def span(self, ranks: slice) -> slice:
        """Give the shortest range of places that holds a range, not empty, of the kept ones."""
        return slice(self.place(ranks.start), self.place(ranks.stop - 1) + 1)


def spread(block: Block, present: Array) -> Block:
    """Put rows where `present` says. The others are NaN, empty, None, or -1 among row numbers."""
    if sp.issparse(block):
        starts = block.indptr[np.append(0, present.cumsum())]
        return type(block)((block.data, block.indices, starts), (present.size, block.shape[1]))
    blanks: dict[str, Any] = {"f": np.nan, "O": None, "i": -1}
    whole = np.full((present.size, *block.shape[1:]), blanks[block.dtype.kind], block.dtype)
    whole[present] = block
    return whole
