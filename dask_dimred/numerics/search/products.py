"""Leaves for the largest inner products, which are mostly those with the longest rows.

So rows are clustered by direction and length apart, and a leaf is ranked by an estimate of its
largest product with a query q: `q.centre + |q| radius / 2`. Under other metrics all this is left
out.
"""

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.search import kmeans
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.pairs import PRODUCT

# Rows are as far apart at right angles as if one were twice as long.
_LENGTH_WEIGHT = 2
# The whole radius would bound the product, but few rows lie towards the query.
_SHARE_OF_RADIUS = 1 / 2


def _lengths(points: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", points, points, dtype=np.float64))


def for_clustering(points: Array, metric: Metric) -> Array:
    if metric.kind != PRODUCT:
        return points
    lengths = np.maximum(_lengths(points), np.finfo(points.dtype).tiny)[:, None]
    return np.hstack([points / lengths, _LENGTH_WEIGHT * np.log(lengths)], dtype=points.dtype)


def centres_of(points: Array, labels: Array, count: int, metric: Metric) -> Array:
    """Give what stands for each cluster when it is compared with points `for_probing`."""
    means = kmeans.means(points, labels, count)
    if metric.kind != PRODUCT:
        return means
    radii = np.zeros(count)
    np.maximum.at(radii, labels, _lengths(points - means[labels]))
    return np.hstack([means, _SHARE_OF_RADIUS * radii[:, None]], dtype=points.dtype)


def for_probing(points: Array, metric: Metric) -> Array:
    if metric.kind != PRODUCT:
        return points
    return np.hstack([points, _lengths(points)[:, None]], dtype=points.dtype)
