"""The `gamma` of a kernel that fades with the distance: choosing one, and warning of a poor one."""

import math

import numpy as np

from dask_dimred.errors import InputError, warn
from dask_dimred.manifold.landmarks import Landmarks
from dask_dimred.manifold.nystrom import LandmarkKernel
from dask_dimred.numerics.blocks import Block
from dask_dimred.numerics.manifold.similarity import distances

_ROWS_FOR_GAMMA, _ROWS_FOR_WIDTH = 300, 100
# A kernel is nearly constant if a usual pair's value is within this of 1, and nearly the identity
# if a usual row's values with all other rows sum to less than this.
_NEARLY_CONSTANT, _NEARLY_IDENTITY = 1e-3, 0.1


def _some(rows: Block, most: int) -> Block:
    return rows[:: math.ceil(rows.shape[0] / most)]


def _power(landmarks: Landmarks) -> int:
    return 2 if landmarks.metric.name == "euclidean" else 1


def median_gamma(landmarks: Landmarks) -> float:
    """Give the inverse of the median distance between rows that differ, squared if Euclidean."""
    rows = _some(landmarks.trial, _ROWS_FOR_GAMMA)
    apart = distances(landmarks.metric, rows, rows)
    if not apart.any():
        raise InputError("Too few rows of X differ for gamma='median'. Give `gamma` as a number.")
    return float(np.median(apart[apart > 0]) ** -_power(landmarks))


def report_width(kernel: LandmarkKernel) -> None:
    """Warn of a kernel that tells no rows apart, or likens no two. Copies of a row do not count."""
    landmarks, gamma = kernel.landmarks, kernel.similarity.gamma
    rows = _some(landmarks.trial, _ROWS_FOR_WIDTH)
    apart = distances(landmarks.metric, rows, landmarks.rows) ** _power(landmarks)
    differ = apart > 0
    if not differ.any():
        return
    usual, rows_per_landmark = np.median(apart[differ]), landmarks.n_rows / landmarks.numbers.size
    with np.errstate(over="ignore"):
        sums = np.exp(-gamma * apart).sum(axis=1, where=differ) * rows_per_landmark
        exponent = gamma * usual
    remedy = f"`gamma`: gamma='median' gives about {1 / usual:.2g}."
    if exponent < _NEARLY_CONSTANT:
        warn(
            f"With gamma={gamma:.3g} the kernel is so wide that it is nearly constant: a usual "
            f"pair's value is within {exponent:.1g} of 1. The components are tiny, and cannot bend "
            f"with the data. Use a larger {remedy}"
        )
    elif (total := np.median(sums)) < _NEARLY_IDENTITY:
        warn(
            f"With gamma={gamma:.3g} the kernel is so narrow that it is nearly the identity: a "
            f"usual row's values with all others sum to {total:.1g}. Each component shows a few "
            f"rows, and the rest collapse to one point. Use a smaller {remedy}"
        )
