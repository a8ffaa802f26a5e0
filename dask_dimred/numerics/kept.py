"""A selection of rows or columns, at one bit for each, and putting selected rows back."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block

_RUN = 2**12


@dataclass(frozen=True, eq=False)
class Kept:
    """Which of `total` places are kept. `before` counts them ahead of each run of places."""

    total: int
    bits: Array
    before: Array

    @classmethod
    def of(cls, mask: Array) -> "Kept":
        bits = np.packbits(mask)
        counts = np.add.reduceat(np.bitwise_count(bits), range(0, bits.size, _RUN // 8), dtype=int)
        return cls(mask.size, bits, np.append(0, counts.cumsum()))

    @classmethod
    def without(cls, numbers: Array, total: int) -> "Kept":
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

    def _place(self, rank: int) -> int:
        run = int(self.before.searchsorted(rank, "right")) - 1
        own = np.flatnonzero(self.mask(slice(run * _RUN, (run + 1) * _RUN)))
        return run * _RUN + int(own[rank - self.before[run]])

    def span(self, ranks: slice) -> slice:
        """Give the shortest range of places that holds a range, not empty, of the kept ones."""
        return slice(self._place(ranks.start), self._place(ranks.stop - 1) + 1)


def original_numbers(ranks: Array, left_out: Array) -> Array:
    """Turn numbers among the rows that remain into those among all, given the ascending others."""
    return ranks + np.searchsorted(left_out - np.arange(left_out.size), ranks, "right")


def spread(block: Block, present: Array) -> Block:
    """Put rows where `present` says. The others are NaN, empty, None, or -1 among row numbers."""
    if sp.issparse(block):
        starts = block.indptr[np.append(0, present.cumsum())]
        return type(block)((block.data, block.indices, starts), (present.size, block.shape[1]))
    blanks: dict[str, Any] = {"f": np.nan, "O": None, "i": -1}
    whole = np.full((present.size, *block.shape[1:]), blanks[block.dtype.kind], block.dtype)
    whole[present] = block
    return whole
