"""Kernel values between rows and landmarks. A distance d counts as the kernel -d**2 / 2.

Scaling centres them, so values may be off by a constant for each row and for each landmark.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block, dense
from dask_dimred.numerics.search import nndescent
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.pairs import for_numba

DISTANCE = "distance"
# The metric by which rows are prepared for each kernel.
KERNELS = {
    "cosine": "cosine",
    "laplacian": "manhattan",
    "linear": "euclidean",
    "poly": "euclidean",
    "polynomial": "euclidean",
    "rbf": "euclidean",
    "sigmoid": "euclidean",
}
# A pair's value, its two indices while it is measured, and a copy.
BYTES_PER_PAIR = 32

_UNMOVED_BY_A_SHIFT = ("cosine", "linear", "rbf", DISTANCE)
# The exponents of the RBF kernel between which float32 keeps five digits of its variation.
_SINGLE_EXPONENTS = (0.05, 20.0)


@dataclass(frozen=True, eq=False)
class Similarity:
    """A kernel by its name, or a function of two blocks of rows.

    Attributes
    ----------
    single : bool
        Whether to compute in float32.
    """

    kernel: str | Callable[..., Any]
    metric: Metric
    gamma: float = 1.0
    degree: float = 3.0
    coef0: float = 1.0
    single: bool = False

    @property
    def linear(self) -> bool:
        """Whether the feature space is that of the rows themselves, so that PCA is exact."""
        return self.kernel in ("linear", DISTANCE) and self.metric.name == "euclidean"


def _each_pair(function: Callable[..., Any], rows: Block, others: Block) -> Array:
    """Apply a function of two rows to two blocks."""
    others = dense(others)
    values = [[function(row, other) for other in others] for row in dense(rows)]
    return np.array(values, np.float64).reshape(rows.shape[0], len(others))


def for_blocks(function: Callable[..., Any], rows: Block) -> Callable[..., Any]:
    """Find out on a few rows whether a kernel takes blocks, or single rows as in scikit-learn."""
    few, others = (rows[np.arange(count) % rows.shape[0]].astype(np.float64) for count in (2, 3))
    try:
        takes_blocks = np.shape(function(few, others)) == (2, 3)
    except (ValueError, TypeError, IndexError):
        takes_blocks = False
    return function if takes_blocks else partial(_each_pair, function)


def distances(metric: Metric, rows: Block, others: Block) -> Array:
    """Measure every pair of prepared rows, one pair at a time and so without cancellation."""
    n, m = rows.shape[0], others.shape[0]
    first, second = np.repeat(np.arange(n), m), np.tile(np.arange(m), n)
    measured = nndescent.measure(metric, for_numba(rows), first, for_numba(others), second)
    return metric.reported(measured).reshape(n, m)


def check_finite(values: Array) -> None:
    if not np.isfinite(values).all():
        raise InputError(
            "The kernel values or distances between the rows of X overflow, or are NaN. Scale X "
            "down first, or check the kernel's parameters."
        )


def _squares(rows: Block) -> Array:
    if sp.issparse(rows):
        return np.ravel(rows.multiply(rows).sum(axis=1))
    return np.asarray(np.einsum("ij,ij->i", rows, rows))


class Comparer:
    """Prepared landmarks, ready to give the kernel values of prepared rows."""

    def __init__(self, similarity: Similarity, landmarks: Block) -> None:
        self.similarity, self._as_given = similarity, landmarks
        self.dtype = np.dtype(np.float32 if similarity.single else np.float64)
        self._origin = None
        if similarity.kernel in _UNMOVED_BY_A_SHIFT and not sp.issparse(landmarks):
            self._origin = landmarks.mean(axis=0, dtype=np.float64).astype(self.dtype)
        self._landmarks = self._shifted(landmarks)
        self._squares = _squares(self._landmarks)

    @property
    def suits_float32(self) -> bool:
        similarity, (low, high) = self.similarity, _SINGLE_EXPONENTS
        if similarity.kernel != "rbf" or similarity.metric.stored_as != "float32":
            return False
        exponents = similarity.gamma * self._squares
        in_range = 1e-20 < similarity.gamma < 1e20
        return bool(in_range and low < np.median(exponents) and exponents.max() < high)

    def _shifted(self, rows: Block) -> Block:
        if self._origin is None:
            return rows.astype(self.dtype, copy=False)
        return np.subtract(rows, self._origin, dtype=self.dtype)

    def __call__(self, rows: Block) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):  # the callers check what they sum
            return self._values(rows)

    def _values(self, rows: Block) -> Array:
        kernel, metric = self.similarity.kernel, self.similarity.metric
        if callable(kernel):
            # Copies, as stored rows are read-only and compiled kernels may refuse those.
            given = self._shifted(rows).copy(), self._landmarks.copy()
            return np.array(dense(kernel(*given)), np.float64)
        gamma, coef0 = self.similarity.gamma, self.similarity.coef0
        if kernel == "laplacian":
            return np.expm1(-gamma * distances(metric, rows, self._as_given))
        if kernel == DISTANCE and metric.name != "euclidean":
            return distances(metric, rows, self._as_given) ** 2 / -2
        rows = self._shifted(rows)
        values = dense(rows @ self._landmarks.T)
        if kernel == "rbf":
            values *= 2 * gamma
            values -= gamma * _squares(rows)[:, None]
            values -= gamma * self._squares
            # Under a small gamma the values differ from 1 in their last digits only.
            return (np.exp if self.similarity.single else np.expm1)(values, out=values)
        if kernel == "sigmoid":
            return np.tanh(gamma * values + coef0)
        if kernel in ("poly", "polynomial"):
            return (gamma * values + coef0) ** self.similarity.degree
        return values
