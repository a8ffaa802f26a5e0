"""Kernel ridge regression: targets `X` as `K @ C`, for kernel values `K` against m landmarks.

The coefficients `C` minimise `|X - K @ C|**2 + alpha * trace(C.T @ L @ C)`, where `L` is the kernel
between the landmarks. If they are all the rows, that is `(L + alpha * I) @ C = X`. Otherwise it is
plain ridge regression on the coordinates `K @ whitening`, whose sums merge over blocks of rows.
"""

from typing import NamedTuple

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.moments import Moments

_EPS = float(np.finfo(np.float64).eps)


class Ridge(NamedTuple):
    """The coefficients, and the training rows' squared errors as a share of their variance."""

    coefficients: Array
    error: float


class RidgeSums(NamedTuple):
    """The products of some rows' coordinates with themselves and with the targets."""

    gram: Array
    products: Array
    targets: Moments

    def merge(self, other: "RidgeSums") -> "RidgeSums":
        targets = self.targets.merge(other.targets)
        return RidgeSums(self.gram + other.gram, self.products + other.products, targets)


def _rounding(spectrum: Array) -> float:
    return _EPS * spectrum.size * float(np.abs(spectrum).max(initial=0))


def _solve(matrix: Array, alpha: float, right: Array) -> Array:
    """Solve `(matrix + alpha * I) @ x = right`, by least squares where that is singular."""
    spectrum, vectors = np.linalg.eigh(matrix)
    shifted = spectrum + alpha
    usable = np.abs(shifted) > _rounding(spectrum)
    inverse = np.divide(1, shifted, out=np.zeros(shifted.size), where=usable)
    return np.asarray(vectors @ (inverse[:, None] * (vectors.T @ right)))


def exact(kernel: Array, targets: Array, alpha: float) -> Ridge:
    coefficients = _solve(kernel, alpha, targets)
    missed = np.square(targets - kernel @ coefficients).sum()
    return Ridge(coefficients, float(missed / (len(targets) * targets.var(axis=0).sum())))


def whitening_of(kernel: Array) -> Array:
    """Give the map from kernel values to orthonormal coordinates in the landmarks' span."""
    spectrum, vectors = np.linalg.eigh(kernel)
    # As in `Basis`, a direction no stronger than the negative ones is mostly distortion.
    strong = spectrum > max(_rounding(spectrum), -spectrum[0])
    return np.asarray(vectors[:, strong] / np.sqrt(spectrum[strong]))


def from_sums(sums: RidgeSums, whitening: Array, alpha: float) -> Ridge:
    gram, products, targets = sums
    weights, variance = _solve(gram, alpha, products), targets.squares.sum()
    squares = variance + targets.count * (targets.mean @ targets.mean)
    missed = squares + np.vdot(weights, gram @ weights - 2 * products)
    return Ridge(whitening @ weights, float(max(0, missed) / variance))
