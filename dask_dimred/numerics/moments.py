"""The count, mean and centred scatter of rows, in forms that merge.

The scatter is `S = Xc.T @ Xc` for the centred rows `Xc`. It is kept as its diagonal (`Moments`),
whole (`Scatter`), applied to a few vectors (`ProbedScatter`) or as a triangular factor
(`ScatterFactor`). Two sets of rows merge by adding their scatters and the outer product of
`Moments.bridge`, so no step subtracts one large sum from another.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from dask_dimred.numerics.blocks import Array, Block, Tiling, spans, sparse_spans
from dask_dimred.numerics.boxes import Columns, in_order
from dask_dimred.numerics.clipping import clipped
from dask_dimred.numerics.symmetric import add_inner_products, mirrored

_SHIFT_SAMPLE = 8
# An operation on stored values takes about as long as this many in a dense product.
SPARSE_PRICE = 30


def _bridge_weight(n_first: int, n_second: int) -> float:
    return float(np.sqrt(n_first * n_second / (n_first + n_second)))


@dataclass(frozen=True)
class Moments:
    """The number of rows, and each column's mean and centred sum of squares."""

    count: int
    mean: Array
    squares: Array

    def bridge(self, other: "Moments") -> Array:
        """Give the vector whose outer product is the scatter between the two means."""
        return _bridge_weight(self.count, other.count) * (other.mean - self.mean)

    def merge(self, other: "Moments") -> "Moments":
        count = self.count + other.count
        mean = self.mean + (other.mean - self.mean) * (other.count / count)
        return Moments(count, mean, self.squares + other.squares + self.bridge(other) ** 2)

    @property
    def rounding(self) -> Array:
        """The standard deviation up to which a column is constant, but for rounding."""
        return 4 * np.finfo(np.float64).eps * np.abs(self.mean)

    def scale(self, weights: Array | None = None, ddof: int = 0) -> Array:
        """Give each column's standard deviation, or 1 where it is constant to rounding.

        For columns that have been multiplied by `weights` it is the deviation before that, so that
        dividing by it leaves the weights in force.
        """
        deviation = np.sqrt(self.squares / max(1, self.count - ddof))
        constant = deviation <= self.rounding
        if weights is not None:
            deviation = deviation / np.where(weights > 0, weights, 1)
        return np.where(constant, 1.0, deviation)

    def bounds(self, max_value: float) -> Array:
        """Give the values that scanpy's scaling takes to minus and plus `max_value`, in 2 rows."""
        return self.mean + np.outer([-max_value, max_value], self.scale(ddof=1))


def in_column_order(found: Moments, stripes: Sequence[Columns]) -> Moments:
    return Moments(found.count, in_order(found.mean, stripes), in_order(found.squares, stripes))


def side_by_side(parts: list[Moments]) -> Moments:
    """Join the moments of neighbouring groups of columns over the same rows."""
    return Moments(
        parts[0].count,
        np.concatenate([part.mean for part in parts]),
        np.concatenate([part.squares for part in parts]),
    )


def centre(values: Array, out: Array) -> Array:
    """Write `values` less their column means into `out`, and return the means in float64.

    A rough shift comes first, so that the exact mean is summed from small numbers. The shift is
    built from differences, which leaves a constant column at exactly zero.
    """
    n_rows = values.shape[0]
    sample = values[:: max(1, n_rows // _SHIFT_SAMPLE)].astype(out.dtype)
    shift = sample[0] + (sample - sample[0]).mean(axis=0)
    np.subtract(values, shift, out=out, dtype=out.dtype)
    rest = (np.ones(n_rows, out.dtype) @ out) / n_rows
    out -= rest
    return shift.astype(np.float64) + rest


def _pieces(block: Block, tiling: Tiling, fewest: int = 1) -> Iterator[Block]:
    height = max(tiling.rows(block.shape[1]), fewest)
    return (clipped(block[rows], tiling.bounds) for rows in spans(block.shape[0], height))


def _feed(
    pieces: Iterable[Block], width: int, dtype: DTypeLike, consume: Callable[[Array], None]
) -> tuple[int, Array]:
    """Call `consume` on tiles `T` whose `T.T @ T` sum to the scatter. Give the count and the mean.

    A tile is a piece centred on its own mean, and one more row that bridges that mean to
    the mean of the rows before. All tiles share one buffer, so the first piece must be the tallest.
    """
    count, mean = 0, np.zeros(width)
    for values in pieces:
        size = values.shape[0]
        if not count:
            buffer = np.empty((size + 1, width), dtype)
        if sp.issparse(values):
            values = values.astype(dtype).toarray(out=buffer[:size])
        step = centre(values, buffer[:size]) - mean
        buffer[size] = _bridge_weight(count, size) * step
        count += size
        mean += step * (size / count)
        consume(buffer[: size + 1])
    return count, mean


def column_squares(tile: Array) -> Array:
    """Sum the squares in each column."""
    return np.einsum("ij,ij->j", tile, tile)


def _runs(block: Block, tiling: Tiling, width: int = 0) -> Iterator[Block]:
    """Cut a sparse block into float64 copies, with room for `width` results in each row."""
    for rows in sparse_spans(block, tiling.nbytes, width):
        yield clipped(block[rows], tiling.bounds).astype(np.float64, copy=False).sorted_indices()


def _sparse_moments(rows: Block) -> Moments:
    from dask_dimred.numerics.sparse_products import column_sums

    count, width = rows.shape
    stored, sums, _ = column_sums(rows.indices, rows.data, np.zeros(width))
    mean, unstored = sums / count, count - stored
    # The second round removes the rounding error of the first from a constant column.
    mean += (column_sums(rows.indices, rows.data, mean)[1] - unstored * mean) / count
    return Moments(count, mean, column_sums(rows.indices, rows.data, mean)[2] + unstored * mean**2)


def moments(block: Block, tiling: Tiling) -> Moments:
    """Measure each column of a block that has at least one row."""
    if sp.issparse(block):
        return reduce(Moments.merge, map(_sparse_moments, _runs(block, tiling)))
    squares = np.zeros(block.shape[1])

    def consume(tile: Array) -> None:
        squares[:] += column_squares(tile)

    width = block.shape[1]
    count, mean = _feed(_pieces(block, tiling), width, tiling.dtype, consume)
    return Moments(count, mean, squares)


@dataclass(frozen=True)
class Scatter:
    """The whole d x d scatter."""

    moments: Moments
    matrix: Array

    def merge(self, other: "Scatter") -> "Scatter":
        bridge = self.moments.bridge(other.moments)
        matrix = np.outer(bridge, bridge)
        matrix += self.matrix
        matrix += other.matrix
        return Scatter(self.moments.merge(other.moments), matrix)

    def through(self, weights: Array) -> "Scatter":
        """Give the scatter of `X @ weights`."""
        count, mean = self.moments.count, self.moments.mean @ weights
        matrix = weights.T @ self.matrix @ weights
        return Scatter(Moments(count, mean, matrix.diagonal().copy()), matrix)


def _sparse_scatter(block: Block, tiling: Tiling) -> Scatter:
    """Subtract the means' products from those of the stored values.

    That would cancel in a column that is mostly filled, so those few are centred first.
    """
    from dask_dimred.numerics.sparse_products import add_upper_products

    columns, (count, width) = moments(block, tiling), block.shape
    shift = np.where(count * columns.mean**2 > 4 * columns.squares, columns.mean, 0)
    shifts, matrix = sp.csr_array(shift[None]), np.zeros((width, width))
    for rows in _runs(block, tiling):
        if shifts.nnz:
            rows = (rows - shifts[np.zeros(rows.shape[0], int)]).sorted_indices()
        add_upper_products(rows.indptr, rows.indices, rows.data, matrix)
    matrix -= np.outer(count * (columns.mean - shift), columns.mean - shift)
    return Scatter(columns, mirrored(matrix))


def scatter(block: Block, tiling: Tiling) -> Scatter:
    """Form the scatter of a block. A sparse one with many values is made dense a tile at a time."""
    n_rows, width = block.shape
    if sp.issparse(block):
        pairs = np.square(np.diff(block.indptr), dtype=float).sum()
        if SPARSE_PRICE * pairs < n_rows * width**2:
            return _sparse_scatter(block, tiling)
    return scatter_of_pieces(_pieces(block, tiling), width, tiling.dtype)


def scatter_of_pieces(pieces: Iterable[Block], width: int, dtype: DTypeLike) -> Scatter:
    """Form the scatter of rows that come a tile at a time, the tallest first."""
    matrix = np.zeros((width, width))
    count, mean = _feed(pieces, width, dtype, lambda tile: add_inner_products(matrix, tile.T))
    return Scatter(Moments(count, mean, matrix.diagonal().copy()), mirrored(matrix))


@dataclass(frozen=True)
class ProbedScatter:
    """`S @ probe` for a d x b probe, with `mean @ probe`, which merging needs."""

    moments: Moments
    image: Array
    probed_mean: Array

    def merge(self, other: "ProbedScatter") -> "ProbedScatter":
        first, second = self.moments, other.moments
        step = other.probed_mean - self.probed_mean
        image = np.outer(_bridge_weight(first.count, second.count) * step, first.bridge(second)).T
        image += self.image
        image += other.image
        merged = first.merge(second)
        return ProbedScatter(merged, image, self.probed_mean + step * (second.count / merged.count))


def _probe_sparse(block: Block, tiling: Tiling, probe: Array) -> ProbedScatter:
    from dask_dimred.numerics.sparse_products import add_product

    # A copy, so that the kernel is compiled for one kind of array.
    columns, probe = moments(block, tiling), np.array(probe, np.float64, order="C")
    probed_mean, image, total = columns.mean @ probe, np.zeros(probe.shape), 0
    for rows in _runs(block, tiling, probe.shape[1]):
        scores = np.tile(-probed_mean, (rows.shape[0], 1))
        add_product(rows.indptr, rows.indices, rows.data, scores, probe, False)
        add_product(rows.indptr, rows.indices, rows.data, scores, image, True)
        total += scores.sum(axis=0)
    image -= np.outer(columns.mean, total)
    return ProbedScatter(columns, image, probed_mean)


def probe_scatter(block: Block, tiling: Tiling, probe: Array) -> ProbedScatter:
    """Apply the scatter of a block to `probe`. A sparse block is centred implicitly."""
    width, n_vectors = probe.shape
    if sp.issparse(block):
        return _probe_sparse(block, tiling, probe)
    # Summed as its transpose, the form of the product that OpenBLAS runs faster.
    image = np.zeros((n_vectors, width))
    squares = np.zeros(width)

    def consume(tile: Array) -> None:
        squares[:] += column_squares(tile)
        image[:] += (tile @ probe).T @ tile

    # With fewer rows than vectors, adding to `image` would cost more than the products.
    pieces = _pieces(block, tiling, n_vectors)
    count, mean = _feed(pieces, width, tiling.dtype, consume)
    return ProbedScatter(Moments(count, mean, squares), image.T, mean @ probe)


def _triangle(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, mode="r"))


@dataclass(frozen=True)
class ScatterFactor:
    """A triangular `R` with `R.T @ R = S`, found without squaring the condition number."""

    moments: Moments
    factor: Array

    def merge(self, other: "ScatterFactor") -> "ScatterFactor":
        stacked = np.vstack([self.factor, other.factor, self.moments.bridge(other.moments)])
        return ScatterFactor(self.moments.merge(other.moments), _triangle(stacked))


def factor_scatter(block: Block, tiling: Tiling) -> ScatterFactor:
    """Factorise the scatter of a block by QR, a tile at a time."""
    factor = np.empty((0, block.shape[1]))

    def consume(tile: Array) -> None:
        nonlocal factor
        factor = _triangle(np.vstack([factor, tile]))

    width = block.shape[1]
    count, mean = _feed(_pieces(block, tiling), width, tiling.dtype, consume)
    return ScatterFactor(Moments(count, mean, column_squares(factor)), factor)
