"""Pools: random rows from across the store, gathered in one pass and kept in scratch.

Each is a fair sample, so a task fills many batches from one read, however the store is sorted.
"""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import run_pass
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import (
    Array,
    Block,
    Tiling,
    count_distinct,
    dense,
    even,
    ranges,
    spans,
)
from dask_dimred.numerics.moments import moments
from dask_dimred.numerics.supervised.descent import Pool
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment
from dask_dimred.supervised.faint import report_faint, separates_rows

# None of these may depend on the memory or the workers, or the result would.
_POOL_VALUES, _POOL_ROWS = 2**22, (4096, 16_384)
_MOST_VALUES, _MOST_ROWS = 2**28, 2**19
_HELD_SHARE, _HELD_ROWS = 0.1, (30, 2048)
# A value is an outlier this many times the range of the others beyond that range, which leaves
# out this share at each end.
_FENCE, _TRIMMED = 2, 0.02
_ROWS_FOR_REPEATS = 3000


def pool_rows(width: int) -> int:
    return int(np.clip(_POOL_VALUES // width, *_POOL_ROWS))


def sample_size(n: int, width: int, anchors: int) -> int:
    """Give how many of n rows, or pairs, are worth gathering for so many anchors in all."""
    return min(n, max(2 * pool_rows(width), min(anchors, _MOST_ROWS, _MOST_VALUES // width)))


@dataclass(frozen=True)
class Draw:
    """Rows or pairs: a line of one or two row numbers for each, and a code."""

    numbers: Array
    codes: Array
    holds_out: bool = True

    def dealt(self, rng: np.random.Generator) -> "Draw":
        """Reorder a random draw so that every stretch of it has its share of each code."""
        counts, order = np.bincount(self.codes), np.argsort(self.codes, kind="stable")
        codes = self.codes[order]
        ranks = np.arange(codes.size) - (counts.cumsum() - counts)[codes]
        order = order[np.argsort((ranks + rng.random(codes.size)) / counts[codes])]
        return replace(self, numbers=self.numbers[order], codes=self.codes[order])

    @property
    def n_held(self) -> int:
        """How many of the first are held out of the training. Too few would judge nothing."""
        count = min(int(_HELD_SHARE * self.codes.size), _HELD_ROWS[1])
        return count if self.holds_out and count >= _HELD_ROWS[0] else 0


@dataclass(frozen=True)
class Pools:
    """A table of `rows` and `codes`, divided by `scale`. Segment 0 is held out, or empty.

    `repeated` is the share of a batch's rows that repeat another of it. Differences of pairs have
    no `centre`.
    """

    table: Table
    scale: Array
    left_out: Array
    repeated: float
    centre: Array | None

    @property
    def sizes(self) -> Array:
        return np.diff(self.table.layouts["codes"].edges)


def read_pool(table: Table, segment: int) -> Pool:
    return Pool(table.segment("rows", segment), table.segment("codes", segment))


def _send(
    shuffle: Shuffle,
    tile: int,
    block: Block,
    rows: slice,
    numbers: Array,
    slots: Array,
    edges: Array,
) -> list[Receipt]:
    start, stop = np.searchsorted(numbers, [rows.start, rows.stop])
    receipts = []
    # A row may be in any number of pairs, so the picks can outgrow the block.
    for some in spans(stop - start, max(block.shape[0] // 2, tile // (8 * block.shape[1]), 1)):
        own = slice(start + some.start, start + some.stop)
        pools = np.searchsorted(edges, slots[own], "right") - 1
        picked = block[numbers[own] - rows.start]
        receipts.append(shuffle.send(own.start, pools, [picked, slots[own]]))
    return receipts


class _Spread(NamedTuple):
    """Each feature's limits, and its centre and scale within them. A constant one has scale 0.

    `telling` marks those that differ between the codes.
    """

    limits: tuple[Array, Array]
    centre: Array
    scale: Array
    repeated: float
    telling: Array


def _limits(values: Array) -> tuple[Array, Array]:
    """Fence off outliers such as a stray fill value, which would flatten their feature.

    A feature that mostly has one value, as sparse ones do, has no others to judge them by.
    """
    n, ordered = len(values), np.sort(values, axis=0)
    trimmed = min(int(np.ceil(_TRIMMED * n)), n // 4)
    low, high = ordered[trimmed], ordered[-1 - trimmed]
    varies, reach = ordered[n // 4] < ordered[-1 - n // 4], _FENCE * (high - low)
    return np.where(varies, low - reach, ordered[0]), np.where(varies, high + reach, ordered[-1])


@dataclass(frozen=True)
class _Collector:
    shuffle: Shuffle
    buckets: Sequence[Bucket]
    edges: Array
    arity: int
    width: int
    tile: int

    def _values(self, pool: int) -> Array:
        """Give a pool's rows, or the differences of its pairs."""
        first, last = self.edges[pool : pool + 2]
        values = np.zeros(((last - first) // self.arity, self.width))
        for rows, slots in self.shuffle.parts(self.buckets[pool]):
            for side, sign in enumerate((1.0, -1.0)[: self.arity]):
                own = np.flatnonzero(slots % self.arity == side)
                for some in spans(own.size, max(1, self.tile // (8 * self.width))):
                    values[(slots[own[some]] - first) // self.arity] += sign * dense(
                        rows[own[some]]
                    )
        return values

    def measure(self, codes: Array) -> _Spread:
        """Measure the first pool, whose rows have the `codes`."""
        values = self._values(1)
        batch = values[:_ROWS_FOR_REPEATS]
        repeated = 1 - count_distinct(batch) / len(batch)
        with np.errstate(over="ignore", invalid="ignore"):
            limits = _limits(values)
            found = moments(values.clip(*limits, out=values), Tiling(np.float64, self.tile))
            squares = found.squares / found.count + (self.arity == 2) * found.mean**2
        if not np.isfinite(squares).all():
            raise InputError("The squares of the values in X overflow. Scale X down first.")
        centre = found.mean * (self.arity == 1)
        scale = np.sqrt(squares)
        values -= found.mean
        values /= np.where(scale > 0, scale, np.inf)
        return _Spread(limits, centre, scale, repeated, separates_rows(values, codes))

    def write(self, spread: _Spread, pool: int, codes: Array) -> dict[str, Layout]:
        values = self._values(pool)
        values.clip(*spread.limits, out=values)
        values -= spread.centre
        values /= np.where(spread.scale > 0, spread.scale, np.inf)
        arrays = {"rows": values.astype(np.float32), "codes": codes.astype(np.int32)}
        return write_segment(self.shuffle.files, pool, arrays)


def gather(grid: Grid, draw: Draw, files: Files) -> Pools:
    """Fill the pools in one pass, which also screens all rows."""
    matrix, (size, arity), tile = grid.matrix, draw.numbers.shape, grid.budget.tile
    heights = draw.n_held, *even(size - draw.n_held, pool_rows(matrix.n_features))
    edges, slots = arity * np.cumsum([0, *heights]), np.argsort(draw.numbers, axis=None)
    operands = {"numbers": draw.numbers.ravel()[slots], "slots": slots, "edges": edges}
    shuffle = Shuffle(files, "drawn", len(heights))
    send = partial(_send, shuffle, tile)
    sent = run_pass(grid, Reduction("draw-rows", send, operator.add, 0, operands, "rows"))
    buckets = shuffle.buckets(sent.result)
    collector = _Collector(shuffle, buckets, edges, arity, matrix.n_features, tile)
    codes = [draw.codes[own] for own in ranges(heights)]
    (spread,) = for_each("measure-scale", collector.measure, [(codes[1],)]).run(lazy=matrix.lazy)
    if not spread.scale.any():
        raise InputError(
            "All rows drawn from X are equal, so there is no metric to learn. Check the selection "
            "that made X."
        )
    report_faint(matrix, spread.scale, spread.centre, spread.telling)
    written = for_each("fill-pools", partial(collector.write, spread), list(enumerate(codes)))
    table = Table(files, end_to_end(written.run(lazy=matrix.lazy)))
    centre = spread.centre if arity == 1 else None
    return Pools(table, spread.scale, sent.left_out, spread.repeated, centre)
