"""Neighbours by the definition, from all distances at once."""

import numpy as np
from scipy.spatial.distance import cdist

from tests.support.data import values_of

_SCIPY_NAMES = {"manhattan": "cityblock"}


def all_distances(X, queries=None, metric="euclidean", **options):
    """With no queries, each row is infinitely far from itself."""
    X = values_of(X).astype(np.float64)
    rows = X if queries is None else values_of(queries).astype(np.float64)
    if metric == "inner_product":
        distances = -(rows @ X.T)
    else:
        distances = cdist(rows, X, _SCIPY_NAMES.get(metric, metric), **options)
    if queries is None:
        np.fill_diagonal(distances, np.inf)
    return distances


def nearest(X, k, queries=None, metric="euclidean", **options):
    """Give distances and indices. Ties go to the lower row number."""
    distances = all_distances(X, queries, metric, **options)
    indices = np.argsort(distances, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(distances, indices, axis=1), indices


def recall(indices, distances):
    """Give the share of `indices` within the true k-th distance, of `all_distances`."""
    k = indices.shape[1]
    farthest = np.partition(distances, k - 1, axis=1)[:, k - 1 : k]
    return (
        np.take_along_axis(distances, indices, axis=1) <= farthest + 1e-6 * abs(farthest)
    ).mean()
