"""Curved data with known coordinates, and the graph methods by their definitions."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from tests.support import exact


def roll(n, *, seed=0, bridges=0):
    """Give a Swiss roll, and the arc length and height of its first n rows.

    Each bridge is a chain of further rows from one turn to the next.
    """
    rng = np.random.default_rng(seed)
    angle, height = 1.5 * np.pi * (1 + 2 * rng.random(n)), 21 * rng.random(n)
    arc = (angle * np.hypot(1, angle) + np.arcsinh(angle)) / 2
    rows = [np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])]
    for at, level in zip(rng.uniform(5, 7.5, bridges), rng.uniform(2, 19, bridges), strict=True):
        radii = at + np.linspace(0, 2 * np.pi, 5)[1:-1]
        rows.append(np.column_stack([radii * np.cos(at), np.full(3, level), radii * np.sin(at)]))
    return np.vstack(rows), np.column_stack([arc, height])


def worst_r2(Z, truth):
    """Give the lower R**2 of the linear maps from the embedding to the two coordinates."""
    design = np.column_stack([np.asarray(Z)[: len(truth)], np.ones(len(truth))])
    residuals = truth - design @ np.linalg.lstsq(design, truth)[0]
    return (1 - residuals.var(axis=0) / truth.var(axis=0)).min()


def signed_like(Z, reference):
    return np.asarray(Z) * np.sign((np.asarray(Z) * reference).sum(axis=0))


def _largest_positive(Z):
    return Z * np.sign(Z[np.abs(Z).argmax(axis=0), np.arange(Z.shape[1])])


def scaled(kernel, k=2):
    """Give the leading components of a kernel matrix."""
    centred = kernel - kernel.mean(axis=0)
    values, vectors = np.linalg.eigh(centred - centred.mean(axis=1, keepdims=True))
    return _largest_positive((vectors * np.sqrt(np.abs(values)))[:, ::-1][:, :k])


def _by_neighbour(values, indices):
    n, k = indices.shape
    return sp.csr_array((values.ravel(), indices.ravel(), np.arange(0, n * k + 1, k)), (n, n))


def isomap(X, k):
    """Unlike scikit-learn's, it breaks ties between neighbours by row number."""
    lengths = csgraph.shortest_path(_by_neighbour(*exact.nearest(X, k)), directed=False)
    return scaled(lengths**2 / -2)


def _barycentres(X, indices):
    offsets = X[indices] - X[:, None]
    grams = offsets @ offsets.transpose(0, 2, 1)
    traces = np.trace(grams, axis1=1, axis2=2)
    grams += 1e-3 * np.where(traces > 0, traces, 1)[:, None, None] * np.eye(indices.shape[1])
    weights = np.linalg.solve(grams, np.ones(indices.shape[1]))
    return _by_neighbour(weights / weights.sum(axis=1, keepdims=True), indices)


def lle_of_new_rows(X, k):
    """Fit the standard method on X, and place the rows of X as if they were new."""
    factor = np.eye(len(X)) - _barycentres(X, exact.nearest(X, k)[1])
    fitted = _largest_positive(np.linalg.svd(factor)[2][[-2, -3]].T)
    return _barycentres(X, exact.nearest(X, k, X)[1]) @ fitted
