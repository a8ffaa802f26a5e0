"""Kernel values between rows and landmarks. A distance d counts as the kernel -d**2 / 2.

Scaling centres them, so values may be off by a constant for each row and for each landmark.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block, Tiling, dense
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
# The kernels that fade from 1 with the distance.
FADING = ("rbf", "laplacian")
# A pair's value, and its two indices while it is measured or its place in a sparse product.
_BYTES_PER_PAIR = 16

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

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return np.float32 if self.single else np.float64

    @property
    def measured(self) -> bool:
        """Whether the values come from `distances`, and not from a matrix product."""
        other_distance = self.kernel == DISTANCE and self.metric.name != "euclidean"
        return other_distance or self.kernel == "laplacian"

    @property
    def by_dense_product(self) -> bool:
        return not (callable(self.kernel) or self.measured or self.metric.sparse)

    def tile_rows(self, n_landmarks: int, width: int, tile_bytes: int) -> int:
        """Count the rows, of `width` dense values, that make one tile with their kernel values."""
        if self.by_dense_product:
            return Tiling(self.dtype, tile_bytes).rows(max(n_landmarks, width))
        return Tiling(np.float64, tile_bytes).rows(max(_BYTES_PER_PAIR // 8 * n_landmarks, width))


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


def of_distance(function: Callable[..., Any], rows: Block, others: Block) -> Array:
    """Give the kernel values that stand for the distances which a function of two blocks gives."""
    return np.square(dense(function(rows, others)), dtype=np.float64) / -2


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


def _origin(similarity: Similarity, landmarks: Block) -> Array | None:
    """Give what is taken off all rows, so that their products do not cancel."""
    if similarity.kernel not in _UNMOVED_BY_A_SHIFT or sp.issparse(landmarks):
        return None
    return np.asarray(landmarks.mean(axis=0, dtype=np.float64), similarity.dtype)


def linear_map(similarity: Similarity, landmarks: Array, weights: Array) -> tuple[Array, Array]:
    """Give `origin` and `W` such that `values @ weights` is `(rows - origin) @ W`.

    That holds for dense rows under a `linear` similarity, which so needs no kernel values at all.
    """
    origin = _origin(similarity, landmarks)
    assert origin is not None
    return origin, (landmarks - origin).T @ weights


def suits_float32(similarity: Similarity, landmarks: Block) -> bool:
    if similarity.kernel != "rbf" or similarity.metric.stored_as != "float32":
        return False
    origin, (low, high) = _origin(similarity, landmarks), _SINGLE_EXPONENTS
    shifted = landmarks.astype(np.float64) if origin is None else landmarks - origin
    exponents = similarity.gamma * _squares(shifted)
    in_range = 1e-20 < similarity.gamma < 1e20
    return bool(in_range and low < np.median(exponents) and exponents.max() < high)


class Comparer:
    """Prepared landmarks, ready to give the kernel values of prepared rows.

    Under the RBF kernel, dense rows get two more columns, so that one product gives the exponent:
    `-gamma * |x - y|**2` is `[x, |x|**2, 1] @ [2 * gamma * y, -gamma, -gamma * |y|**2]`.
    """

    def __init__(self, similarity: Similarity, landmarks: Block) -> None:
        self.similarity, self._origin = similarity, _origin(similarity, landmarks)
        self._widened = similarity.by_dense_product and similarity.kernel == "rbf"
        self._landmarks = landmarks if similarity.measured else self._shifted(landmarks)
        if self._widened:
            own, gamma = self._landmarks, similarity.gamma
            with np.errstate(over="ignore", invalid="ignore"):
                own[:, :-2] *= 2 * gamma
                own[:, -1] = -gamma * own[:, -2]
                own[:, -2] = -gamma

    def _shifted(self, rows: Block, out: Array | None = None) -> Block:
        dtype, (n, width) = self.similarity.dtype, rows.shape
        if self._origin is None:
            return rows.astype(dtype, copy=False)
        out = np.empty((n, width + 2 * self._widened), dtype) if out is None else out[:n]
        # Rows in float64 are rounded after the shift, and so keep their digits far from zero.
        shifted = np.subtract(rows, self._origin, out=out[:, :width])
        if self._widened:
            out[:, -2], out[:, -1] = _squares(shifted), 1
        return out

    def __call__(self, rows: Block) -> Array:
        return next(self.in_turn([rows]))

    def in_turn(self, pieces: Iterable[Block]) -> Iterator[Array]:
        """Yield the values of each piece of rows, the tallest first. Each may overwrite the last.

        A worker gives freed memory back to the system at once, so new arrays cost page faults.
        """
        shifted: Array | None = None
        values: Array | None = None
        for rows in pieces:
            with np.errstate(over="ignore", invalid="ignore"):  # the callers check what they sum
                if self.similarity.by_dense_product:
                    shifted = self._shifted(rows, shifted)
                    out = None if values is None else values[: len(rows)]
                    values = self._of_products(np.matmul(shifted, self._landmarks.T, out=out))
                else:
                    values = self._otherwise(rows)
            yield values

    def _otherwise(self, rows: Block) -> Array:
        kernel, metric = self.similarity.kernel, self.similarity.metric
        gamma = self.similarity.gamma
        if callable(kernel):
            # Copies, as stored rows are read-only and compiled kernels may refuse those.
            given = self._shifted(rows).copy(), self._landmarks.copy()
            return np.array(dense(kernel(*given)), np.float64)
        if self.similarity.measured:
            apart = distances(metric, rows, self._landmarks)
            return apart**2 / -2 if kernel == DISTANCE else np.expm1(-gamma * apart)
        rows = self._shifted(rows)
        products = dense(rows @ self._landmarks.T)
        if kernel == "rbf":
            products *= 2 * gamma
            products -= gamma * _squares(rows)[:, None]
            products -= gamma * _squares(self._landmarks)
        return self._of_products(products)

    def _of_products(self, values: Array) -> Array:
        """Turn products, or the exponents of the RBF kernel, into kernel values in place."""
        similarity = self.similarity
        if similarity.kernel == "rbf":
            # Under a small gamma the values differ from 1 in their last digits only.
            (np.exp if similarity.single else np.expm1)(values, out=values)
        elif similarity.kernel in ("sigmoid", "poly", "polynomial"):
            values *= similarity.gamma
            values += similarity.coef0
            if similarity.kernel == "sigmoid":
                np.tanh(values, out=values)
            else:
                values **= similarity.degree
        return values


def _unit(rows: Array) -> Array:
    lengths = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.asarray(rows / np.where(lengths > 0, lengths, 1))


def true_values(similarity: Similarity, rows: Array, others: Array) -> Array:
    """Give the kernel between dense rows as they are, in float64 and off by no constant."""
    kernel = similarity.kernel
    rows, others = (np.ascontiguousarray(each, np.float64) for each in (rows, others))
    if kernel in ("linear", "cosine"):
        values = _unit(rows) @ _unit(others).T if kernel == "cosine" else rows @ others.T
    else:
        metric = Metric(similarity.metric.name, stored_as="float64")
        values = Comparer(replace(similarity, metric=metric, single=False), others)(rows)
        values += kernel in FADING
    check_finite(values)
    return np.asarray(values)
