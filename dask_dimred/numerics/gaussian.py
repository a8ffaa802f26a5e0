"""Probabilistic PCA: a normal distribution with a few axes of its own, and even noise elsewhere."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.affine import project
from dask_dimred.numerics.blocks import Array, Block, Tiling, spans, sparse_spans
from dask_dimred.numerics.boxes import Columns
from dask_dimred.numerics.extent import squared_radii


@dataclass(frozen=True)
class Gaussian:
    """The distribution of rows x, given as that of `(x - mean) / scale`.

    Attributes
    ----------
    mean, scale : ndarray of shape (d,)
        A feature whose mean is NaN has no part in it.
    axes, variances : ndarray of shapes (k, d) and (k,)
        Orthonormal directions, and the variance along each.
    noise : float
        The variance along every other direction.
    """

    mean: Array
    scale: Array
    axes: Array
    variances: Array
    noise: float

    @classmethod
    def of(
        cls, mean: Array, scale: Array, components: Array, variances: Array, noise: float
    ) -> "Gaussian":
        """Find the axes anew, since components may be rotated, null, or rounded to float32."""
        real = variances > 0
        loadings = components[real] * np.sqrt(variances[real, None], dtype=np.float64)
        _, deviations, axes = np.linalg.svd(loadings, full_matrices=False)
        return cls(mean, scale, axes, np.maximum(deviations**2, noise), noise)

    @property
    def used(self) -> Array:
        return np.isfinite(self.mean)

    @property
    def n_other(self) -> int:
        """The number of directions that hold only noise."""
        return int(self.used.sum()) - len(self.axes)

    @property
    def _noise_precision(self) -> float:
        return 1 / self.noise if self.n_other else 0.0

    def _matrix(self, along_axes: Array, elsewhere: float, units: Array) -> Array:
        axes = self.axes * units
        matrix = (axes.T * (along_axes - elsewhere)) @ axes
        matrix[np.diag_indices_from(matrix)] += elsewhere * units**2
        matrix[~self.used] = matrix[:, ~self.used] = np.nan
        return matrix

    def covariance(self) -> Array:
        return self._matrix(self.variances, self.noise, self.scale)

    def precision(self) -> Array:
        return self._matrix(1 / self.variances, self._noise_precision, 1 / self.scale)

    def operands(self) -> dict[str, Array]:
        """Give those of `coordinates`."""
        factor = self.used / self.scale
        weights = np.ascontiguousarray((self.axes * factor).T)
        return {"weights": weights, "centre": np.nan_to_num(self.mean), "factor": factor}

    def log_density(self) -> "LogDensity":
        log_determinant = np.log(self.variances).sum() + 2 * np.log(self.scale[self.used]).sum()
        log_determinant += self.n_other * np.log(self.noise) if self.n_other else 0
        peak = -(self.used.sum() * np.log(2 * np.pi) + log_determinant) / 2
        return LogDensity(float(peak), 1 / self.variances, self._noise_precision)


def coordinates(
    block: Block, columns: Columns, tile_bytes: int, weights: Array, centre: Array, factor: Array
) -> Array:
    """Give a block's share of each row's places on the axes and, last, of its squared length.

    They are float64 for any block, because the noise is the small difference between the two.
    """
    own = columns if isinstance(columns, slice) else columns.numbers
    weights, centre, factor = weights[own], centre[own], factor[own]
    (n, d), width = block.shape, weights.shape[1] + 1
    nbytes = tile_bytes // 2  # a tile is alive as it is, and centred
    if sp.issparse(block):
        tiles = sparse_spans(block, nbytes // 2, width)
    else:
        tiles = spans(n, Tiling(np.float64, nbytes).rows(max(d, width)))
    out = np.empty((n, width))
    for rows in tiles:
        tile = block[rows].astype(np.float64, copy=False)
        out[rows, :-1] = project(tile, slice(0, d), nbytes, weights, centre)
        out[rows, -1] = squared_radii(tile, centre, factor)
    return out


@dataclass(frozen=True)
class LogDensity:
    """The logarithm of the density, as a function of the rows' `coordinates`."""

    peak: float
    precisions: Array
    noise_precision: float

    def log_likelihood(self, rows: Array) -> Array:
        squares = rows[:, :-1] ** 2
        off_axes = (rows[:, -1] - squares.sum(axis=1)).clip(0)
        return self.peak - (squares @ self.precisions + off_axes * self.noise_precision) / 2
