"""From the class statistics to the directions that separate the classes, and on to decisions."""

from dataclasses import dataclass

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.spectrum import signs_of
from dask_dimred.numerics.supervised.classes import ClassScatter

# A spread counts as none below this, against that within the classes and that of the first
# direction. Against the first alone, only rounding does.
_TOLERANCE, _ROUNDING = 1e-4, 1e-12


def feature_scale(found: ClassScatter) -> Array:
    """Give each feature's spread within the classes; failing that, between them; or else 1."""
    within = np.sqrt(found.within.diagonal() / found.counts.sum())
    between = np.ptp(found.means, axis=0)
    return np.where(within > 0, within, np.where(between > 0, between, 1))


def _scaled_covariance(found: ClassScatter, scale: Array) -> Array:
    return found.within / found.counts.sum() / scale / scale[:, None]


def ledoit_wolf(found: ClassScatter, fourth_powers: float) -> float:
    """Give the shrinkage of the scaled covariance with the least expected error."""
    n, covariance = found.counts.sum(), _scaled_covariance(found, feature_scale(found))
    size = np.square(covariance).sum()
    distance = size - np.trace(covariance) ** 2 / len(covariance)
    return float(np.clip((fourth_powers / n - size) / n / distance, 0, 1)) if distance > 0 else 0.0


@dataclass(frozen=True)
class Discriminant:
    """The rows of `directions` give every class a variance of 1.

    Attributes
    ----------
    ratios : ndarray
        The variance between the classes along each, descending.
    unused : float
        The share of the scaled variance between the classes that lies where none lies within them.
    baseline : ndarray
        The inverse of the covariance, times `centre`.
    """

    centre: Array
    directions: Array
    ratios: Array
    unused: float
    baseline: Array


def discriminant(
    found: ClassScatter, priors: Array, shrinkage: float, scale: Array
) -> Discriminant:
    """Solve, with the covariance shrunk towards a multiple of the identity in units of `scale`."""
    covariance = _scaled_covariance(found, scale)
    level = shrinkage * np.trace(covariance) / len(covariance)
    covariance *= 1 - shrinkage
    covariance[np.diag_indices_from(covariance)] += level
    spread = np.sqrt(covariance.diagonal())
    scale = np.where(spread > 0, scale * spread, feature_scale(found))
    spread = np.where(spread > 0, spread, 1)
    variances, axes = np.linalg.eigh(covariance / spread / spread[:, None])
    varies = variances > _TOLERANCE**2

    centre = found.means[0] + priors @ (found.means - found.means[0])
    apart = (np.sqrt(priors)[:, None] * (found.means - centre) / scale) @ axes
    between = np.square(apart).sum(axis=0)
    whitening = variances[varies] ** -0.5
    _, sizes, turn = np.linalg.svd(apart[:, varies] * whitening, full_matrices=False)
    first = sizes.max(initial=0)
    least = max(_TOLERANCE * min(first, 1), _ROUNDING * first)
    rank = min(len(priors) - 1, np.count_nonzero(sizes > least))
    directions = (turn[:rank] * whitening) @ axes[:, varies].T / scale
    directions *= signs_of(directions)[:, None]
    unused = between[~varies].sum() / (between.sum() or 1)
    baseline = axes[:, varies] @ ((centre / scale) @ axes[:, varies] * whitening**2) / scale
    return Discriminant(centre, directions, sizes[:rank] ** 2, float(unused), baseline)


def best_class(scores: Array) -> Array:
    """Give the column of each row's highest score, or -1 for the NaN of a missing sample."""
    return np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))


def decision_values(possible: Array, scores: Array) -> Array:
    """Give minus infinity to the classes that are not `possible`, and of two the log odds."""
    scores = scores + np.where(possible, 0, -np.inf).astype(scores.dtype)
    return scores[:, 1] - scores[:, 0] if possible.size == 2 else scores
