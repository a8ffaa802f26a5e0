"""How well an embedding keeps the path lengths.

`sampled` has the lengths from each landmark to all landmarks, and then to the trial rows.
"""

import math

import numpy as np
from scipy.spatial.distance import cdist

from dask_dimred.manifold.classical_scaling import as_kernel
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.manifold.scaling import Axes

_LANDMARKS_FOR_RESIDUALS = 200


def residual_variances(sampled: Array, axes: Axes) -> Array:
    """Give 1 - r**2 of path lengths and embedded distances, for 1, 2, ... components."""
    m = len(sampled)
    between, from_trial = sampled[:, :m], sampled[:, m:].T
    some, unit = slice(None, None, math.ceil(m / _LANDMARKS_FOR_RESIDUALS)), from_trial.max() or 1
    rows, ends = (axes.place(as_kernel(lengths)) / unit for lengths in (from_trial, between[some]))
    true = from_trial[:, some].ravel() / unit
    true -= true.mean()
    squares, residuals = np.zeros((len(rows), len(ends))), []
    for own, other in zip(rows.T, ends.T, strict=True):
        squares += (own[:, None] - other) ** 2
        shown = np.sqrt(squares.ravel())
        shown -= shown.mean()
        residuals.append(1 - (true @ shown) ** 2 / ((true @ true) * (shown @ shown) or 1))
    return np.maximum(residuals, 0)


def reconstruction_error(sampled: Array, axes: Axes, n_rows: int) -> float:
    """Give the root mean square, over pairs of rows, of what the embedding misses of the kernel.

    It is exact if all `n_rows` are landmarks. Otherwise the pairs are of a trial row and a
    landmark, and each landmark stands for the trial rows that it is nearest to.
    """
    m, unit = len(sampled), sampled.max() or 1
    between, from_trial = sampled[:, :m], sampled[:, m:].T
    lengths, shares = between, np.full(m, 1 / m)
    if m < n_rows:
        lengths = from_trial
        shares = np.bincount(from_trial.argmin(axis=1), minlength=m) / len(from_trial)
    rows, ends = (axes.place(as_kernel(each)) / unit for each in (lengths, between))
    missed = as_kernel(lengths / unit) + cdist(rows, ends, "sqeuclidean") / 2
    missed -= missed.mean(axis=0)
    missed -= (missed @ shares)[:, None]
    return float(unit**2 * np.sqrt(np.square(missed).mean(axis=0) @ shares))
