"""From kernel values against m landmarks to principal axes over all rows (Nyström's method).

The landmarks' centred kernel gives orthonormal directions in feature space. The scatter of all
rows along those gives the axes. With every row a landmark, this is the exact method.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.manifold.similarity import check_finite
from dask_dimred.numerics.moments import Scatter, scatter_of_pieces
from dask_dimred.numerics.spectrum import leading_eigenpairs, signs_of

# The m x m float64 matrices that the client holds at its peak.
MATRICES_ALIVE = 6

_ROUNDING = 16 * float(np.finfo(np.float64).eps)
# Directions weaker than this, against the strongest, are used only if they are asked for.
_WEAKEST = 1e-10
# Up to this share of m, projecting kernel values first makes their scatter cheaper.
_FEW_DIRECTIONS = 0.41


def double_centred(kernel: Array) -> Array:
    centred = kernel - kernel.mean(axis=-2, keepdims=True)
    centred -= centred.mean(axis=-1, keepdims=True)
    return centred


@dataclass(frozen=True)
class Axes:
    """Rows with the kernel values `v` lie at `v @ weights - offset`."""

    weights: Array
    offset: Array
    eigenvalues: Array

    def place(self, values: Array) -> Array:
        scores = values @ self.weights.astype(values.dtype, copy=False) - self.offset
        check_finite(scores)
        return scores


@dataclass(frozen=True)
class Basis:
    """What the landmarks span.

    Attributes
    ----------
    kernel : ndarray of shape (m, m)
    spectrum : ndarray of shape (m,)
        The eigenvalues of the centred kernel, descending. Those within rounding of 0 are 0.
    whitening : ndarray of shape (m, r)
        Turns kernel values into coordinates along the directions.
    """

    kernel: Array
    spectrum: Array
    whitening: Array

    @classmethod
    def of(cls, kernel: Array, k: int | None) -> "Basis":
        """Find the directions: `k` of them at least, if so many have a positive eigenvalue."""
        noise = _ROUNDING * len(kernel) * np.abs(kernel).max()
        check_finite(noise)
        spectrum, vectors = scipy.linalg.eigh(
            double_centred(kernel).T, driver="evd", overwrite_a=True, check_finite=False
        )
        spectrum, vectors = spectrum[::-1], vectors[:, ::-1]
        spectrum[np.abs(spectrum) <= noise] = 0
        # A direction no stronger than the negative ones is mostly distortion, and whitening would
        # magnify that for every row that is no landmark.
        strong = (spectrum > max(_WEAKEST * spectrum[0], -spectrum[-1])).sum()
        r = min((spectrum > 0).sum(), max(strong, k or 1))
        whitening = vectors[:, :r] / np.sqrt(spectrum[:r])
        return cls(kernel, spectrum, whitening - whitening.mean(axis=0))

    @property
    def rank(self) -> int:
        return int(self.whitening.shape[1])

    @property
    def weakest(self) -> float:
        """The eigenvalue of the last direction, against that of the first."""
        return float(self.spectrum[self.rank - 1] / self.spectrum[0]) if self.rank else 0.0

    @property
    def negative_share(self) -> float:
        sizes = np.abs(self.spectrum)
        return float(sizes[self.spectrum < 0].sum() / (sizes.sum() or 1))

    @property
    def projection(self) -> Array | None:
        """What kernel values are multiplied by before their scatter is taken, if anything."""
        few = self.rank < _FEW_DIRECTIONS * len(self.kernel)
        return self.whitening if few or self.weakest < _WEAKEST else None

    def spanned(self, k: int | None) -> int:
        """Count those of k axes that are not zero, but at least one."""
        return max(1, min(k or self.rank, self.rank))

    def captured_share(self, values: Array, between: Array) -> float:
        """Give the share of some rows' variance that lies along the directions.

        The rows have kernel `values` against the landmarks, and the kernel `between` themselves.
        """
        total = np.trace(double_centred(between))
        captured = len(values) * (values @ self.whitening).var(axis=0).sum()
        return float(min(1, captured / total)) if total > 0 else 1.0

    def along_directions(self, of_values: Scatter) -> Scatter:
        """Give the scatter of the rows' coordinates, from the `summary` of their kernel values."""
        check_finite(of_values.matrix)
        return of_values.through(self.whitening) if self.projection is None else of_values

    def axes(self, k: int | None, of_all: Scatter | None = None) -> Axes:
        """Give k axes, from the scatter of all rows along the directions, or of the landmarks.

        Axes beyond the rank are zero.
        """
        k = k or self.spanned(k)
        found, whitening = min(k, self.rank), self.whitening
        weights, eigenvalues = np.zeros((len(whitening), k)), np.zeros(k)
        if of_all is None or not found:
            mean = self.kernel.mean(axis=0) @ whitening
            eigenvalues[:found], turn = self.spectrum[:found], np.eye(found, self.rank)
        else:
            mean = of_all.moments.mean
            eigenvalues[:found], turn = leading_eigenpairs(of_all.matrix, found)
        weights[:, :found], offset = whitening @ turn.T, np.pad(turn @ mean, (0, k - found))
        scores = self.kernel @ weights - offset
        signs = signs_of(scores.T)
        return Axes(weights * signs, offset * signs, eigenvalues)


def summary(tiles: Iterable[Array], m: int, projection: Array | None, dtype: DTypeLike) -> Scatter:
    """Sum up tiles of kernel values against m landmarks, for `Basis.along_directions`."""
    with np.errstate(over="ignore", invalid="ignore"):
        if projection is None:
            return scatter_of_pieces(tiles, m, dtype)
        onto = projection.astype(dtype, copy=False)
        return scatter_of_pieces((values @ onto for values in tiles), onto.shape[1], dtype)
