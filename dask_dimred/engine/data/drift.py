"""The warning that new rows lie far from the training data, from the blocks that are read anyway.

Distances are in radii: the root mean square distance of the training rows from their centre. The
far rows of an evenly spaced sample add their squared distances to a tally. All training rows
together come to 1 for each row, so they stay well below the tally that warns, whatever their
distribution, while data in the wrong units pass it many times over.
"""

import uuid
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.notices import Notice, Share
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.boxes import Columns, numbers
from dask_dimred.numerics.counts import has_fractions
from dask_dimred.numerics.extent import Prepare, squared_radii

_FAR = 5
# The tally that warns, for each sampled row.
_TOO_MUCH = 2.5
# No row adds more than this, and it takes nearly three such rows, so that a stray does not warn.
_MOST_FOR_A_ROW, _LEAST_FAR_ROWS = 200, 3
_SAMPLE_ROWS, _SAMPLE_VALUES, _TILE_VALUES = (64, 1024), 2**24, 2**17

_WARNING = (
    f"New rows lie far from the training data: more than {_FAR} times as far from its centre as a "
    "typical training row, so their results may mean little. Check that they have the units and "
    "the preparation of the training data, such as Celsius or kelvin, full values or anomalies, "
    "and counts or their logarithms. If they really are of another kind, fit a model on that kind."
)
# Most counts are 0 or 1, and so are often no farther from the centre than their logarithms.
_COUNTS = (
    "New rows lie far from the training data: they hold whole numbers, as counts do, and the model "
    "was fitted on a store of logarithms (it had uns/log1p). Prepare them as that store was, or "
    "fit on its raw counts with normalize_total and log1p, which the model then applies itself."
)


def _are_counts(block: Block) -> bool:
    """A few logarithms to the base 2 may be whole by chance, but those are small."""
    return not has_fractions(block) and block.max() > 2


@dataclass(frozen=True)
class Watch:
    """Looks at the blocks of one matrix. The arrays of the extent travel as operands."""

    n_rows: int | None
    prepare: Prepare | None
    logged: bool
    notice: Notice = field(default_factory=lambda: Notice(_WARNING))
    tally: str = field(default_factory=lambda: uuid.uuid4().hex)

    def look(
        self, block: Block, rows: slice | None, columns: Columns, centre: Array, factor: Array
    ) -> None:
        """Add a screened block to the tally. One with no known place is judged by itself."""
        placed = rows is not None and self.n_rows is not None
        first, n = (rows.start, self.n_rows) if rows and self.n_rows else (0, block.shape[0])
        stride = max(1, n // int(np.clip(_SAMPLE_VALUES // centre.size, *_SAMPLE_ROWS)))
        sampled = np.arange(-first % stride, block.shape[0], stride)
        if self.logged and sampled.size and _are_counts(block):
            replace(self.notice, message=_COUNTS).give()
        share = 1.0
        if self.prepare is None:  # a stripe of the columns is held to its share of the radius
            own = numbers(columns)
            share, centre, factor = own.size / centre.size, centre[own], factor[own]
        amount = 0.0
        for tile in spans(sampled.size, max(1, _TILE_VALUES // block.shape[1])):
            some = self._prepared(block, sampled[tile], first if placed else None)
            squares = squared_radii(some, centre, factor)
            amount += np.minimum(squares[squares > _FAR**2 * share], _MOST_FOR_A_ROW * share).sum()
        if amount:
            size = -(-n // stride)
            needed = max(_TOO_MUCH * size, 0.9 * _MOST_FOR_A_ROW * min(size, _LEAST_FAR_ROWS))
            tally = self.tally if placed else uuid.uuid4().hex
            self.notice.give(Share(tally, f"{first} {columns.start}", float(amount / needed)))

    def _prepared(self, block: Block, some: Array, first: int | None) -> Block:
        if self.prepare is None:
            return block[some]
        if not sp.issparse(block):
            some = some[~np.isnan(block[some, 0])]
        return self.prepare(block[some], None if first is None else first + some)
