"""Lower bounds on the distances from many queries to one tile of rows."""

from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.search import nndescent, operands
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.pairs import (
    ABSOLUTE,
    CENTRED,
    GIVEN,
    PRODUCT,
    NumbaRows,
    for_numba,
    frozen,
)

# Between these squared lengths, float32 neither overflows nor loses digits to underflow.
_SINGLE_RANGE = (1e-20, 1e30)
_UNDERFLOW = 1e-32
_WORST_SINGLE_ERROR = 0.01
_ROWS_FOR_CENTRE = 16


class Bounds(NamedTuple):
    """For query `who[i]` and row j: `lower[i, j]` <= distance <= `(that + slack[i]) * growth`."""

    who: Array
    lower: Array
    slack: Array
    growth: float


class Workspace:
    """Memory that one product after another is written to.

    A Dask worker gives freed memory back at once, and getting it again took a third of a search.
    """

    def __init__(self) -> None:
        self._buffers: dict[str, Array] = {}

    def array(self, name: str, rows: int, columns: int, dtype: Any) -> Array:
        """Give an array whose values last until its `name` is asked for again."""
        nbytes = rows * columns * np.dtype(dtype).itemsize
        if name not in self._buffers or self._buffers[name].size < nbytes:
            self._buffers[name] = np.empty(nbytes, np.uint8)
        return self._buffers[name][:nbytes].view(dtype).reshape(rows, columns)


def _rounding(width: int, dtype: Any) -> float:
    """Bound the relative error of a sum of `width` products, and of rounding their factors."""
    return (width + 8) * float(np.finfo(dtype).eps)


class Tile(Protocol):
    def bounds(self, Q: NumbaRows, who: Array, limits: Array) -> Bounds:
        """Bound the distances. Queries whose `limits[:, -1]` no row can meet may be left out."""

    def sharpen(self) -> None:
        """Spend more on the bounds from now on, if that can make them tighter."""
        return  # most are as tight as they get


class _EuclideanTile(Tile):
    """One float32 product gives `|q|² + |x|² - 2 q.x`, less its worst error.

    That error grows with the lengths, so both sides are first centred on the tile.
    """

    def __init__(self, rows: Array, space: Workspace) -> None:
        self._rows, self._space = frozen(rows), space
        some = rows[:: max(1, len(rows) // _ROWS_FOR_CENTRE)]
        self._mean = np.add.reduce(some, axis=0, dtype=np.float64) / len(some)
        self._fill(np.float32)
        in_range = self._largest == 0 or _SINGLE_RANGE[0] < self._largest < _SINGLE_RANGE[1]
        if not in_range or self._error > _WORST_SINGLE_ERROR:
            self.sharpen()

    def _fill(self, dtype: Any) -> None:
        n, width = self._rows.shape
        with np.errstate(over="ignore"):
            self._centre = self._mean.astype(np.promote_types(dtype, self._rows.dtype))
        self._error = _rounding(width, dtype)
        self._operand = self._space.array("rows", n, width + 2, dtype)
        self._largest = operands.fill_rows(self._rows, self._centre, self._error, self._operand)
        self._floor = _UNDERFLOW if dtype is np.float32 else 0.0
        self._operand[:, width] -= self._floor

    def sharpen(self) -> None:
        if self._operand.dtype == np.float32:
            self._fill(np.float64)

    def bounds(self, Q: NumbaRows, who: Array, limits: Array) -> Bounds:
        (height, width), dtype = self._operand.shape, self._operand.dtype
        queries = self._space.array("queries", who.size, width, dtype)
        kept, norms, error = np.empty_like(who), np.empty(who.size), self._error
        radius = (self._largest + self._floor) ** 0.5
        n = operands.fill_queries(Q, who, limits, self._centre, radius, error, queries, kept, norms)
        if n and self._floor and norms[:n].max() > _SINGLE_RANGE[1]:
            self.sharpen()
            return self.bounds(Q, who, limits)
        # A row's length is at most the query's plus their distance, which gives this slack.
        slack = 6 * error * norms[:n] + 2 * self._floor
        lower = self._space.array("lower", n, height, dtype)
        np.matmul(queries[:n], self._operand.T, out=lower)
        return Bounds(kept[:n], lower, slack, 1 + 5 * error)


def _squared_lengths(rows: Array) -> Array:
    return np.einsum("ij,ij->i", rows, rows, dtype=np.float64)


def _fits_single(squares: Array) -> bool:
    return bool(
        ((squares == 0) | ((_SINGLE_RANGE[0] < squares) & (squares < _SINGLE_RANGE[1]))).all()
    )


class _ProductTile(Tile):
    """One float32 product gives `-q.x`, less its worst error, which is a share of `|q| |x|`."""

    def __init__(self, rows: Array, space: Workspace) -> None:
        squares = _squared_lengths(rows)
        self._rows, self._space, self._lengths = rows, space, np.sqrt(squares)
        self._fill(np.float32 if _fits_single(squares) else np.float64)

    def _fill(self, dtype: Any) -> None:
        n, width = self._rows.shape
        self._error = _rounding(width, dtype)
        self._operand = self._space.array("rows", n, width + 1, dtype)
        self._operand[:, :width], self._operand[:, width] = self._rows, self._error * self._lengths
        np.negative(self._operand, out=self._operand)

    def sharpen(self) -> None:
        if self._operand.dtype == np.float32:
            self._fill(np.float64)

    def bounds(self, Q: NumbaRows, who: Array, limits: Array) -> Bounds:
        asked = Q[who]
        squares = _squared_lengths(asked)
        if not _fits_single(squares):
            self.sharpen()
        (height, width), dtype, lengths = self._operand.shape, self._operand.dtype, np.sqrt(squares)
        largest = lengths * self._lengths.max()
        kept = np.flatnonzero(-(1 + self._error) * largest <= limits[who, -1])
        queries = self._space.array("queries", kept.size, width, dtype)
        queries[:, :-1], queries[:, -1] = asked[kept], lengths[kept]
        lower = self._space.array("lower", kept.size, height, dtype)
        np.matmul(queries, self._operand.T, out=lower)
        return Bounds(who[kept], lower, 3 * self._error * largest[kept], 1.0)


class _ManhattanTile(Tile):
    def __init__(self, rows: Array, space: Workspace) -> None:
        self._columns, self._space = frozen(rows.T), space

    def bounds(self, Q: NumbaRows, who: Array, limits: Array) -> Bounds:
        width, n = self._columns.shape
        lower = self._space.array(
            "lower", who.size, n, np.promote_types(Q.dtype, self._columns.dtype)
        )
        error = _rounding(width, lower.dtype)
        operands.absolute_sums(Q, who, self._columns, 1 - error, lower)
        return Bounds(who, lower, np.zeros(who.size), 1 + 3 * error)


class _SparseTile(Tile):
    """Costs only the entries that two rows share."""

    def __init__(self, rows: Block, kind: int) -> None:
        self._kind, self._columns = kind, for_numba(sp.csc_array(rows).T)
        self._sizes = operands.sparse_sizes(
            kind == ABSOLUTE, for_numba(rows), np.arange(rows.shape[0])
        )

    def bounds(self, Q: NumbaRows, who: Array, limits: Array) -> Bounds:
        absolute, width = self._kind == ABSOLUTE, Q[3]
        (sizes, sums), (own_sizes, own_sums) = operands.sparse_sizes(absolute, Q, who), self._sizes
        error = 4 * _rounding(width, np.float64)
        lower = np.empty((who.size, own_sizes.size))
        operands.overlaps(absolute, Q, who, self._columns, lower)
        if self._kind == PRODUCT:
            lengths, own_lengths = error * np.sqrt(sizes), np.sqrt(own_sizes)
            lower *= -1 / 2
            lower -= np.outer(lengths, own_lengths)
            return Bounds(who, lower, 2 * lengths * own_lengths.max(), 1.0)
        np.subtract((1 - error) * own_sizes, lower, out=lower)
        lower += (1 - error) * sizes[:, None]
        if self._kind == CENTRED:
            lower -= np.subtract.outer(sums, own_sums) ** 2 / width
        return Bounds(who, lower, 2 * error * (sizes + own_sizes.max()), 1.0)


class _MeasuredTile(Tile):
    def __init__(self, rows: Block, metric: Metric) -> None:
        self._rows, self._n, self._metric = for_numba(rows), rows.shape[0], metric

    def bounds(self, Q: NumbaRows, who: Array, limits: Array) -> Bounds:
        first, second = np.repeat(who, self._n), np.tile(np.arange(self._n), who.size)
        distances = nndescent.measure(self._metric, Q, first, self._rows, second)
        return Bounds(who, distances.reshape(who.size, self._n), np.zeros(who.size), 1.0)


def tile_of(rows: Block, metric: Metric, space: Workspace) -> Tile:
    if metric.kind == GIVEN:
        return _MeasuredTile(rows, metric)
    if metric.sparse:
        return _SparseTile(rows, metric.kind)
    tile = {ABSOLUTE: _ManhattanTile, PRODUCT: _ProductTile}.get(metric.kind, _EuclideanTile)
    return tile(rows, space)
