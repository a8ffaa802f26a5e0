"""The steps of a recipe as one function of a block, and that function over a whole matrix."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.notices import Notice
from dask_dimred.cluster.tasks import blockwise
from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.stored import StoredMatrix, Unpacking
from dask_dimred.numerics import counts
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array, Block, as_block
from dask_dimred.numerics.boxes import Columns, numbers
from dask_dimred.private_names import meta_of
from dask_dimred.storage.tables import Table


@dataclass(frozen=True, eq=False)
class Steps:
    """What is done to each block, in this order.

    Attributes
    ----------
    total : float or None
        Rows are scaled to it.
    kept : BitMask or None
        The columns that remain.
    operands : Table
        For each row: `totals`, `present`, `lengths`, and the `periods` of a climatology. For each
        remaining column: `means` period after period, the `filling` of gaps, `factors`, and
        `stand_ins`, which replace it unless they are NaN. A step without its operand is skipped.
    whole_rows : bool
        Whether those for each row but `periods` come from the block, which then has every column.
    not_counts : Notice or None
        What to say if the stored values are not whole numbers.
    unit_length : bool
        Whether rows are then divided by their length.
    added : int
        The values that stand-ins add to each sparse row.
    """

    dtype: np.dtype[Any]
    width: int
    total: float | None
    log1p: bool
    kept: BitMask | None
    operands: Table
    whole_rows: bool = False
    not_counts: Notice | None = None
    unit_length: bool = False
    added: int = 0

    def _for_rows(self, name: str, rows: slice) -> Array:
        return self.operands.read(name, rows.start, rows.stop)

    def _for_columns(self, name: str, columns: Array, period: int = 0) -> Array:
        first, last = int(columns.min()), int(columns.max())
        start = period * self.width
        return self.operands.read(name, start + first, start + last + 1)[columns - first]

    def __call__(self, block: Block, rows: slice, columns: Columns) -> Block:
        """Prepare a block, which may be overwritten. `columns` are the stored ones."""
        totals = None
        if self.not_counts and counts.has_fractions(block):
            self.not_counts.give()
        if self.total is not None:
            whole = self.whole_rows
            totals = (
                counts.row_totals(block, rows, columns) if whole else self._for_rows("totals", rows)
            )
        stored = numbers(columns)
        if self.kept:
            assert isinstance(columns, slice)
            kept = np.flatnonzero(self.kept.mask(columns))
            block, stored = block[:, kept], stored[kept]
            columns = slice(*self.kept.ranks([columns.start, columns.stop]))
        block = block.astype(self.dtype, copy=False)
        if 0 in block.shape:
            return block
        if totals is not None and self.total is not None:
            counts.normalise(block, totals, self.total)
        if self.log1p:
            counts.log1p(block, rows, stored)
        self._remove_means_and_fill(block, rows, numbers(columns))
        if "factors" in self.operands:
            factors = self._for_columns("factors", numbers(columns))
            if sp.issparse(block):
                block.data *= factors[block.indices]
            else:
                block *= factors
        if self.unit_length:
            counts.normalise(block, self._lengths(block, rows), 1)
        if "stand_ins" in self.operands:
            block = self._stand_in(block, rows, self._for_columns("stand_ins", numbers(columns)))
        return block

    def _lengths(self, block: Block, rows: slice) -> Array:
        whole = self.whole_rows
        return np.sqrt(counts.row_squares(block)) if whole else self._for_rows("lengths", rows)

    def _stand_in(self, block: Block, rows: slice, values: Array) -> Block:
        if sp.issparse(block):  # in which those columns are empty
            row = sp.csr_array(np.nan_to_num(values)[None])
            return block + row[np.zeros(block.shape[0], int)]
        absent = ~np.isnan(values)
        if "present" in self.operands:
            absent = absent & self._for_rows("present", rows)[:, None]
        np.copyto(block, values, where=absent)
        return block

    def _present(self, block: Array, rows: slice) -> Any:
        return ~np.isnan(block).all(axis=1) if self.whole_rows else self._for_rows("present", rows)

    def _remove_means_and_fill(self, block: Array, rows: slice, columns: Array) -> None:
        if fill := "filling" in self.operands:
            present = self._present(block, rows)
        if "means" in self.operands:
            periods = self._for_rows("periods", rows)
            for period in np.unique(periods):
                block[periods == period] -= self._for_columns("means", columns, int(period))
        if fill:
            filling = self._for_columns("filling", columns)
            np.copyto(block, filling, where=np.isnan(block) & present[:, None])


class PreparedMatrix(StoredMatrix):
    def __init__(self, raw: StoredMatrix, steps: Steps) -> None:
        self._raw, self._steps = raw, steps
        self.shape, self.dtype = (raw.shape[0], steps.width), steps.dtype
        self.sparse, self.label, self.signatures = raw.sparse, raw.label, raw.signatures
        index = 4 * self.sparse
        self._growth = max(1, (self.dtype.itemsize + index) / (raw.dtype.itemsize + index))

    def _adapted(self, cuts: ChunkEdges) -> ChunkEdges:
        """Count the bytes of all stored columns, since they are read before some are picked."""
        cuts, kept = cuts.scaled(self._growth), self._steps.kept
        if added := self._steps.added * (self.dtype.itemsize + 4):
            cuts = replace(cuts, bytes_before=cuts.bytes_before + added * cuts.rows)
        if self._steps.whole_rows:
            cuts = cuts.at_columns(np.array([0, -1]))
        if kept:
            cuts = replace(cuts, columns=kept.ranks(cuts.columns))
            edges = np.unique(cuts.columns, return_index=True)[1]
            cuts = cuts.at_columns(np.append(edges[:-1], -1))
        return cuts

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        patches = patches and not (self._steps.kept or self._steps.whole_rows)
        return list(map(self._adapted, self._raw.chunk_edges(patches=patches)))

    def footprint(self, block_bytes: float) -> float:
        return max(self._raw.footprint(block_bytes / self._growth), 3 * block_bytes)

    def unpacking(self, rows: slice) -> list[Unpacking]:
        return self._raw.unpacking(rows)

    def read(self, rows: slice, columns: Columns) -> Block:
        steps = self._steps
        if steps.whole_rows:
            every = slice(0, self._raw.shape[1])
            block = steps(self._raw.read(rows, every), rows, every)
            return block if columns == slice(0, steps.width) else block[:, columns]
        if steps.kept:
            assert isinstance(columns, slice)
            columns = steps.kept.span(columns)
        return steps(self._raw.read(rows, columns), rows, columns)


def _on_a_copy(steps: Steps, block: Block, rows: slice, columns: slice) -> Block:
    return steps(as_block(block).copy(), rows, columns)


def apply_steps(values: Any, steps: Steps) -> Any:
    """Give a matrix of the same kind. Only one in memory is computed now."""
    if isinstance(values, StoredMatrix):
        return PreparedMatrix(values, steps)
    if not isinstance(values, da.Array):
        return _on_a_copy(steps, values, *(slice(0, size) for size in values.shape))
    edges = np.cumsum([0, *values.chunks[1]])
    widths = np.diff(steps.kept.ranks(edges) if steps.kept else edges)
    chunks, meta = (values.chunks[0], tuple(widths.tolist())), meta_of(values).astype(steps.dtype)
    return blockwise("prepare", partial(_on_a_copy, steps), values, chunks, meta)
