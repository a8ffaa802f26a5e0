"""The bottom eigenvectors of a quadratic form's matrix M, apart from the constant one."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.sparse.linalg import LinearOperator, eigsh, splu

from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.manifold.fill import ON_THE_DIAGONAL

# Just enough that no pivot is 0. The wanted singular values of I - W are about 1 / n or more.
_SHIFT_OF_FACTOR, _SHIFT_OF_SQUARE = 1e-13, 1e-14
# A graph's null vectors stay near enough to the others that Lanczos resolves both.
_SHIFT_OF_NORMALISED = 1e-10
# Far enough above rounding that Cholesky's method finds the sum positive definite.
_SHIFT_OF_PAIR = 1e-10
_TOLERANCE = 1e-11
# Lanczos pays from so many rows, and so many for each of its vectors.
_DENSE_PAIR, _ROWS_PER_VECTOR = 500, 20


class Bottom(NamedTuple):
    """Ascending eigenvalues, vectors as columns, and how far the solves were off, relatively."""

    values: Array
    vectors: Array
    error: float = 0.0


def lanczos_vectors(k: int) -> int:
    return 2 * k + 8


def of_dense(matrix: Array, mass: Array | None, k: int) -> Bottom:
    """Solve `matrix @ v = value * mass @ v`. Both are overwritten."""
    weights = np.ones(len(matrix)) if mass is None else mass.sum(axis=1)
    # The constant is lifted above all others: `mass` has no eigenvalue below 1 / 2.
    lift = 2 * np.abs(matrix).sum(axis=1).max() + 1
    matrix += np.outer(weights, weights * (lift / weights.sum()))
    values, vectors = scipy.linalg.eigh(
        matrix.T,
        None if mass is None else mass.T,
        subset_by_index=(0, k - 1),
        overwrite_a=True,
        overwrite_b=True,
    )
    return Bottom(values.clip(0), vectors)


def of_pair(matrix: Block, mass: Block, k: int) -> Bottom:
    """Solve `matrix @ v = value * mass @ v`, for sparse matrices that would fit as dense ones.

    Unless they are small, that is by shift-invert. The rows are ordered into a band, which is
    narrow for data of few dimensions, and at worst costs a tenth of a dense decomposition.
    """
    m = matrix.shape[0]
    if m <= max(_DENSE_PAIR, _ROWS_PER_VECTOR * lanczos_vectors(k)):
        return of_dense(matrix.toarray(), mass.toarray(), k)
    shift = _SHIFT_OF_PAIR * ((matrix.diagonal() / mass.diagonal()).max() or 1)
    solve, weights = _banded_solver((matrix + shift * mass).tocsr()), mass.sum(axis=1)
    shares = weights / weights.sum()

    def apply(vector: Array) -> Array:
        image = solve(vector - shares * vector.sum())
        return np.asarray(image - shares @ image)

    inverse = LinearOperator((m, m), apply, dtype=np.float64)
    options = {"v0": np.random.default_rng(0).normal(size=m), "ncv": 2 * lanczos_vectors(k)}
    vectors = eigsh(matrix, k, mass, -shift, OPinv=inverse, tol=_TOLERANCE, **options)[1]
    return _ascending((vectors * (matrix @ vectors)).sum(axis=0), vectors, 0.0)


def _banded_solver(matrix: Block) -> Callable[[Array], Array]:
    """Factorise a positive definite matrix, in the order of Cuthill and McKee."""
    order = csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    lower, places = sp.tril(matrix[order][:, order]), np.argsort(order)
    band = np.zeros(((lower.row - lower.col).max() + 1, len(order)), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    factor = scipy.linalg.cholesky_banded(band, overwrite_ab=True, lower=True), True
    solve = partial(scipy.linalg.cho_solve_banded, factor, check_finite=False)
    return lambda right: solve(right[order])[places]


def closed_groups(factor: Block) -> int:
    """Count the groups of rows with no neighbour outside. Each gives `I - W` a null vector."""
    count, groups = csgraph.connected_components(factor, connection="strong")
    own = np.repeat(groups, np.diff(factor.indptr))
    return int(count - np.unique(own[own != groups[factor.indices]]).size)


def _solver(matrix: Block, shift: float, order: Array) -> tuple[Callable[..., Array], float]:
    """Factorise. Give a function that solves, and its backward error."""
    shifted = (matrix + shift * sp.eye_array(len(order), format="csr"))[order][:, order].tocsc()
    factors, places = splu(shifted, permc_spec="NATURAL", **ON_THE_DIAGONAL), np.argsort(order)
    image = shifted @ np.random.default_rng(0).normal(size=len(order))
    error = np.linalg.norm(shifted @ factors.solve(image) - image) / np.linalg.norm(image)
    return lambda right, how="N": factors.solve(right[order], how)[places], float(error)


def _leading(apply: Callable[[Array], Array], start: Array, k: int) -> Array:
    operator = LinearOperator((start.size, start.size), apply, dtype=np.float64)
    return eigsh(operator, k, v0=start, ncv=lanczos_vectors(k), tol=_TOLERANCE)[1]


def _without(basis: Array, vectors: Array) -> Array:
    return vectors - basis @ (basis.T @ vectors)


def _ascending(values: Array, vectors: Array, error: float) -> Bottom:
    order = np.argsort(values)
    return Bottom(values[order].clip(0), vectors[:, order], error)


def of_square(matrix: Block, order: Array, k: int, rng: np.random.Generator) -> Bottom:
    """Use shift-invert on the sparse M."""
    solve, error = _solver(matrix, _SHIFT_OF_SQUARE * matrix.diagonal().mean(), order)

    def apply(vector: Array) -> Array:
        image = solve(vector - vector.mean())
        return np.asarray(image - image.mean())

    vectors = _leading(apply, rng.normal(size=len(order)), k)
    return _ascending((vectors * (matrix @ vectors)).sum(axis=0), vectors, error)


def against_diagonal(matrix: Block, order: Array, k: int, rng: np.random.Generator) -> Bottom:
    """Solve `M @ v = value * diag(M) * v`, by shift-invert on M scaled to a diagonal of ones."""
    roots = np.sqrt(matrix.diagonal())
    scaled = matrix.copy()
    scaled.data /= np.repeat(roots, np.diff(matrix.indptr)) * roots[matrix.indices]
    solve, error = _solver(scaled, _SHIFT_OF_NORMALISED, order)
    constant = roots[:, None] / np.linalg.norm(roots)

    def apply(vector: Array) -> Array:
        return _without(constant, solve(_without(constant, vector)))

    vectors = _leading(apply, rng.normal(size=len(order)), k) / roots[:, None]
    return _ascending((vectors * (matrix @ vectors)).sum(axis=0), vectors, error)


def of_factor(factor: Block, order: Array, k: int, groups: int, rng: np.random.Generator) -> Bottom:
    """Apply the pseudo-inverse of M by two solves with `I - W`, which has a quarter of M's fill.

    The null vectors of the closed `groups`, left and right, are projected out of each solve.
    """
    n, size = len(order), min(groups, k + 1)
    solve, error = _solver(factor, _SHIFT_OF_FACTOR, order)
    left, right = rng.normal(size=(2, n, size))
    for _ in range(2):
        left, right = np.linalg.qr(solve(left, "T"))[0], np.linalg.qr(solve(right))[0]
    null = np.linalg.svd(right - right.mean(axis=0), full_matrices=False)[0][:, : size - 1]
    right = np.column_stack([np.full(n, n**-0.5), null])

    def apply(vector: Array) -> Array:
        return _without(right, solve(_without(left, solve(_without(right, vector), "T"))))

    vectors = null
    if size <= k:
        vectors = np.hstack([null, _leading(apply, rng.normal(size=n), k + 1 - size)])
    return _ascending(np.square(factor @ vectors).sum(axis=0), vectors, error)
