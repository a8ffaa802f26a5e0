"""The count, mean and centred scatter of rows, in forms that merge.

The scatter is `S = Xc.T @ Xc` for the centred rows `Xc`. It is kept as its diagonal (`Moments`),
whole (`Scatter`), applied to a few vectors (`ProbedScatter`) or as a triangular factor
(`ScatterFactor`). Two sets of rows merge by adding their scatters and the outer product of
`Moments.bridge`, so no step subtracts one large sum from another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, Tiling, spans, sparse_spans
from dask_dimred.numerics.boxes import Columns, in_order

_SHIFT_SAMPLE = 8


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

    def scale(self) -> Array:
        """Give each column's standard deviation, or 1 where it is constant to rounding."""
        deviation = np.sqrt(self.squares / self.count)
        constant = deviation <= 4 * np.finfo(np.float64).eps * np.abs(self.mean)
        return np.where(constant, 1.0, deviation)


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


def _feed(block: Block, tiling: Tiling, tile_rows: int, consume: Callable[[Array], None]) -> Array:
    """Call `consume` on tiles `T` whose `T.T @ T` sum to the scatter, and return the mean.

    A tile is some rows centred on their own mean, and one more row that bridges that mean to
    the mean of the rows before. All tiles share one buffer.
    """
    n_rows, width = block.shape
    buffer = np.empty((min(tile_rows, n_rows) + 1, width), tiling.dtype)
    mean = np.zeros(width)
    for rows in spans(n_rows, tile_rows):
        size = rows.stop - rows.start
        values = block[rows]
        if sp.issparse(values):
            values = values.astype(tiling.dtype).toarray(out=buffer[:size])
        step = centre(values, buffer[:size]) - mean
        buffer[size] = _bridge_weight(rows.start, size) * step
        mean += step * (size / rows.stop)
        consume(buffer[: size + 1])
    return mean


def column_squares(tile: Array) -> Array:
    """Sum the squares in each column."""
    return np.einsum("ij,ij->j", tile, tile)


def _sparse_moments(rows: Block) -> Moments:
    count, width = rows.shape
    unstored = count - np.bincount(rows.indices, minlength=width)
    mean = np.bincount(rows.indices, rows.data, width) / count
    # The second round removes the rounding error of the first from a constant column.
    drift = np.bincount(rows.indices, rows.data - mean[rows.indices], width) - unstored * mean
    mean += drift / count
    squares = np.bincount(rows.indices, (rows.data - mean[rows.indices]) ** 2, width)
    return Moments(count, mean, squares + unstored * mean**2)


def moments(block: Block, tiling: Tiling) -> Moments:
    """Measure each column of a block that has at least one row."""
    if sp.issparse(block):
        runs = (block[rows].astype(np.float64) for rows in sparse_spans(block, tiling.nbytes, 0))
        return reduce(Moments.merge, map(_sparse_moments, runs))
    squares = np.zeros(block.shape[1])

    def consume(tile: Array) -> None:
        squares[:] += column_squares(tile)

    mean = _feed(block, tiling, tiling.rows(block.shape[1]), consume)
    return Moments(block.shape[0], mean, squares)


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


def scatter(block: Block, tiling: Tiling) -> Scatter:
    """Form the scatter of a block. A sparse one is made dense a tile at a time."""
    width = block.shape[1]
    matrix = np.zeros((width, width))
    product = np.empty((width, width), tiling.dtype)

    def consume(tile: Array) -> None:
        matrix[:] += np.matmul(tile.T, tile, out=product)

    mean = _feed(block, tiling, tiling.rows(width), consume)
    return Scatter(Moments(block.shape[0], mean, matrix.diagonal().copy()), matrix)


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


def _probe_sparse(rows: Block, probe: Array) -> ProbedScatter:
    columns = _sparse_moments(rows)
    probed_mean = columns.mean @ probe
    scores = rows @ probe - probed_mean
    image = rows.T @ scores
    image -= np.outer(columns.mean, scores.sum(axis=0))
    return ProbedScatter(columns, image, probed_mean)


def probe_scatter(block: Block, tiling: Tiling, probe: Array) -> ProbedScatter:
    """Apply the scatter of a block to `probe`. A sparse block is centred implicitly."""
    width, n_vectors = probe.shape
    if sp.issparse(block):
        runs = sparse_spans(block, tiling.nbytes, n_vectors)
        parts = (_probe_sparse(block[rows].astype(np.float64), probe) for rows in runs)
        return reduce(ProbedScatter.merge, parts)
    # Summed as its transpose, the form of the product that OpenBLAS runs faster.
    image = np.zeros((n_vectors, width))
    squares = np.zeros(width)

    def consume(tile: Array) -> None:
        squares[:] += column_squares(tile)
        image[:] += (tile @ probe).T @ tile

    # With fewer rows than vectors, adding to `image` would cost more than the products.
    mean = _feed(block, tiling, max(tiling.rows(width), n_vectors), consume)
    return ProbedScatter(Moments(block.shape[0], mean, squares), image.T, mean @ probe)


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

    mean = _feed(block, tiling, tiling.rows(block.shape[1]), consume)
    return ScatterFactor(Moments(block.shape[0], mean, column_squares(factor)), factor)
