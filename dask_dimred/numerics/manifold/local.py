"""LLE's local problems, solved for many neighbourhoods at once.

Each method gives a neighbourhood some constraints: coefficients for its row and its k neighbours,
under which an embedding should sum to 0. With all constraints as the rows of a matrix B, the
embedding consists of the bottom eigenvectors of `B.T @ B`.
"""

import numpy as np

from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.manifold.scaling import double_centred
from dask_dimred.numerics.search.pairs import SQUARED, for_numba, measure_pairs

METHODS = ("standard", "modified", "hessian", "ltsa")
# The k x k float64 matrices that are alive for one neighbourhood.
MATRICES_ALIVE = 8

# scikit-learn's default, which its modified method uses whatever `reg` is.
_USUAL_REG = 1e-3
_FADING_REG, _FAINTEST = 1e-5, 1e-4
_ROUNDING = 1e-13


def local_grams(centres: Block, rows: Block, chosen: Array) -> Array:
    """Give the products of the offsets from each centre to its `chosen` rows, with a trace of 1.

    They come from distances, so sparse rows stay sparse. A neighbourhood of equal rows gives 0.
    """
    (n, k), X = chosen.shape, for_numba(rows)
    chosen, (i, j) = chosen.astype(np.int64), np.triu_indices(k, 1)
    spokes = measure_pairs(
        SQUARED, for_numba(centres), np.repeat(np.arange(n), k), X, chosen.ravel()
    )
    rims = measure_pairs(SQUARED, X, chosen[:, i].ravel(), X, chosen[:, j].ravel()).reshape(n, -1)
    spokes, grams = spokes.reshape(n, k), np.zeros((n, k, k))
    grams[:, i, j] = grams[:, j, i] = -rims
    grams += spokes[:, :, None]
    grams += spokes[:, None, :]
    traces = spokes.sum(axis=1)
    grams /= 2 * np.where(traces > 0, traces, 1)[:, None, None]
    return grams


def barycentres(grams: Array, reg: Array | float) -> Array:
    """Give the weights, which sum to 1, that rebuild each centre from its neighbours."""
    n, k, _ = grams.shape
    weights = np.linalg.solve(grams + reg * np.eye(k), np.ones((n, k, 1)))[..., 0]
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def interpolating_barycentres(grams: Array) -> Array:
    """Give barycentric weights that favour near neighbours: one at the centre gets them all."""
    squares = np.diagonal(grams, axis1=1, axis2=2)
    return barycentres(grams, (_USUAL_REG * squares.shape[1] * squares + _ROUNDING)[:, None])


def fading_barycentres(grams: Array) -> Array:
    """Give barycentric weights that fade to 0 at the farthest neighbour.

    They change smoothly from row to row, also where the set of neighbours changes.
    """
    squares = np.diagonal(grams, axis1=1, axis2=2)
    nearness = 1 + _FAINTEST - squares / np.maximum(squares.max(axis=1, keepdims=True), _ROUNDING)
    ridge = _FADING_REG * np.maximum((squares * nearness).sum(axis=1, keepdims=True), _ROUNDING)
    return barycentres(grams, (ridge / nearness)[:, None])


def _tail_ratios(ascending: Array) -> Array:
    """Give, for s from 1 to k - 1, the sum of the s least eigenvalues over that of the others."""
    values = np.where(ascending > _ROUNDING, ascending, 0)
    tails, heads = values.cumsum(axis=1)[:, :-1], values[:, ::-1].cumsum(axis=1)[:, -2::-1]
    return np.asarray(tails / np.where(heads > 0, heads, 1))


def flatness(grams: Array, n_components: int) -> Array:
    """Give each neighbourhood's spread outside its leading components, against that within."""
    return _tail_ratios(np.linalg.eigh(grams)[0])[:, -n_components]


def _modified(grams: Array, usual_flatness: float, tolerance: float) -> tuple[Array, Array]:
    """Zhang and Wang's several weight vectors: one for each direction with next to no spread."""
    values, vectors = np.linalg.eigh(grams)
    counts = (_tail_ratios(values) < max(usual_flatness, _ROUNDING)).sum(axis=1)
    used = np.arange(values.shape[1]) < counts[:, None]
    vectors *= used[:, None, :]
    sums = vectors.sum(axis=1)
    alpha = np.linalg.norm(sums, axis=1, keepdims=True) / np.sqrt(np.maximum(counts, 1))[:, None]
    mirror = alpha * used - sums  # the reflection after which every vector sums to alpha
    sizes = np.linalg.norm(mirror, axis=1, keepdims=True)
    mirror /= np.where(sizes > tolerance, sizes, np.inf)
    vectors -= 2 * (vectors @ mirror[:, :, None]) * mirror[:, None, :]
    vectors += ((1 - alpha) * barycentres(grams, _USUAL_REG))[:, :, None]
    return np.nonzero(used)[0], _against_centre(vectors.transpose(0, 2, 1)[used])


def _ltsa(grams: Array, n_components: int) -> tuple[Array, Array]:
    """The directions that are orthogonal to a constant and to the local tangent coordinates."""
    n, k, _ = grams.shape
    centred = double_centred(grams)
    centred += 2 / k  # makes the constant the top eigenvector, also where the rank is low
    count = k - 1 - n_components
    normals = np.linalg.eigh(centred)[1][:, :, :count].transpose(0, 2, 1).reshape(-1, k)
    return np.repeat(np.arange(n), count), np.pad(normals, ((0, 0), (1, 0)))


def _against_centre(weights: Array) -> Array:
    return np.pad(-weights, ((0, 0), (1, 0)), constant_values=1)


def constraints(
    method: str,
    grams: Array,
    unlisted: Array,
    n_components: int,
    reg: float,
    modified_tol: float,
    usual_flatness: float,
) -> tuple[Array, Array]:
    """Give the neighbourhood of each constraint, and its coefficients, that of the centre first.

    A row that is `unlisted` is nobody's neighbour. If no constraint of its own holds it either, it
    gets the standard one, or it would be a null vector.
    """
    if method == "standard":
        return np.arange(len(grams)), _against_centre(barycentres(grams, reg))
    if method == "modified":
        owners, coefficients = _modified(grams, usual_flatness, modified_tol)
        loose = np.setdiff1d(np.flatnonzero(unlisted), owners)
    else:
        # scikit-learn's Hessian estimator keeps the quadratic terms of the tangent coordinates, and
        # every further direction of a full QR decomposition. Together they span LTSA's space.
        (owners, coefficients), loose = _ltsa(grams, n_components), np.flatnonzero(unlisted)
    extra = _against_centre(barycentres(grams[loose], reg))
    return np.concatenate([owners, loose]), np.vstack([coefficients, extra])
