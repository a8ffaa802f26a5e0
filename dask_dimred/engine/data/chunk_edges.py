"""Where a stored matrix can be cut with no chunk decoded twice, and blocks grown from that."""

import itertools
import math
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.boxes import Columns, Patch, Tiles, TilesInTurn

# "rows" are blocks with every column, "columns" blocks with every row, and "any" the cheapest.
Direction: TypeAlias = Literal["rows", "columns", "any"]

MAX_CHUNKS_IN_BLOCK = 2048


def _cuts(totals: Array, limit: float) -> Array:
    """Choose among ascending `totals` so that each step is at most `limit`, or a single one."""
    cuts = [0]
    while cuts[-1] < totals.size - 1:
        reach = totals.searchsorted(totals[cuts[-1]] + limit * (1 + 1e-9), "right") - 1
        cuts.append(max(cuts[-1] + 1, int(reach)))
    return np.array(cuts)


@dataclass(frozen=True, eq=False)
class ChunkEdges:
    """Edges along both axes, and how the bytes in memory lie between them.

    Attributes
    ----------
    rows, columns : ndarray of int
        From 0 to the length of the axis.
    bytes_before : ndarray
        The bytes in all the rows ahead of each edge.
    share_before : ndarray
        The share of those bytes in the columns ahead of each edge.
    most : float
        The bytes beyond which a block would hold too many chunks.
    tiles : Tiles, TilesInTurn or None
        With them, the columns are counted tile after tile, and not in their own order.
    marks : ndarray of int or None
        The number of the tile at each edge.
    wasteful : bool
        Whether these cuts do go through chunks, as a last resort.
    """

    rows: Array
    columns: Array
    bytes_before: Array
    share_before: Array
    most: float = math.inf
    tiles: Tiles | TilesInTurn | None = None
    marks: Array | None = None
    wasteful: bool = False

    @property
    def heights(self) -> tuple[int, ...]:
        return tuple(np.diff(self.rows).tolist())

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(np.diff(self.columns).tolist())

    @property
    def stripes(self) -> list[Columns]:
        edges = self.columns if self.marks is None else self.marks
        spans = list(itertools.starmap(slice, itertools.pairwise(edges.tolist())))
        return [Patch(self.tiles, span) if self.tiles else span for span in spans]

    @property
    def block_bytes(self) -> float:
        """The size of the largest block."""
        return float(np.diff(self.bytes_before).max() * np.diff(self.share_before).max())

    def at_rows(self, chosen: Array) -> "ChunkEdges":
        return replace(self, rows=self.rows[chosen], bytes_before=self.bytes_before[chosen])

    def at_columns(self, chosen: Array) -> "ChunkEdges":
        marks = None if self.marks is None else self.marks[chosen]
        shares = self.share_before[chosen]
        return replace(self, columns=self.columns[chosen], share_before=shares, marks=marks)

    def scaled(self, growth: float) -> "ChunkEdges":
        return replace(self, bytes_before=growth * self.bytes_before, most=growth * self.most)

    def grown(self, direction: Direction, nbytes: float) -> "ChunkEdges":
        """Drop edges until a block has about `nbytes`, and in any case spans `direction`."""
        nbytes = min(nbytes, self.most)
        bands = self.at_rows(np.array([0, -1])) if direction == "columns" else self
        share = 1 if direction == "rows" else nbytes / np.diff(bands.bytes_before).max()
        wide = bands.at_columns(_cuts(self.share_before, share))
        return wide.at_rows(_cuts(wide.bytes_before, nbytes / np.diff(wide.share_before).max()))
