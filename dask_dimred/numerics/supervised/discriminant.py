"""From the class statistics to the directions that separate the classes, and on to decisions."""

from dataclasses import dataclass

import numpy as np

from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.spectrum import signs_of
from dask_dimred.numerics.supervised.classes import ClassScatter

USUAL_TOLERANCE = 1e-4
# Whatever the tolerance, rounding hides a spread between the classes below this share of the
# greatest, and a variance within them below that share.
_ROUNDING, _ROUNDING_WITHIN = 1e-12, 2e-14


def feature_scale(found: ClassScatter) -> Array:
    """Give each feature's spread within the classes; failing that, between them; or else 1."""
    within = np.sqrt(found.within.diagonal() / found.counts.sum())
    between = np.ptp(found.means, axis=0)
    return np.where(within > 0, within, np.where(between > 0, between, 1))


def scaled_covariance(found: ClassScatter, scale: Array) -> Array:
    return found.within / found.counts.sum() / scale / scale[:, None]


@dataclass(frozen=True)
class Discriminant:
    """The rows of `directions` give every class a variance of 1.

    Attributes
    ----------
    ratios : ndarray
        The variance between the classes along each, descending.
    unused : float
        The share of the scaled variance between the classes that lies where none lies within them.
    whitening : ndarray
        Its columns span all directions that vary within the classes, each with a variance of 1.
    """

    centre: Array
    directions: Array
    ratios: Array
    unused: float
    whitening: Array


def discriminant(
    found: ClassScatter,
    priors: Array,
    covariance: Array,
    scale: Array,
    tolerance: float = USUAL_TOLERANCE,
    *,
    against_first: bool = False,
) -> Discriminant:
    """Solve, for a covariance within the classes that is in units of `scale`.

    A standardised spread within the classes counts as none below the tolerance. So does one between
    them, if it is that small against the first direction's and, unless `against_first` is all that
    matters, against the spread within them.
    """
    spread = np.sqrt(covariance.diagonal())
    scale = np.where(spread > 0, scale * spread, feature_scale(found))
    spread = np.where(spread > 0, spread, 1)
    variances, axes = np.linalg.eigh(covariance / spread / spread[:, None])
    varies = variances > max(tolerance**2, _ROUNDING_WITHIN * variances[-1])

    centre = found.centre(priors)
    apart = (np.sqrt(priors)[:, None] * (found.means - centre) / scale) @ axes
    between = np.square(apart).sum(axis=0)
    whitening = variances[varies] ** -0.5
    _, sizes, turn = np.linalg.svd(apart[:, varies] * whitening, full_matrices=False)
    first = sizes.max(initial=0)
    least = max(tolerance * (first if against_first else min(first, 1)), _ROUNDING * first)
    rank = min(len(priors) - 1, np.count_nonzero(sizes > least))
    directions = (turn[:rank] * whitening) @ axes[:, varies].T / scale
    directions *= signs_of(directions)[:, None]
    unused = between[~varies].sum() / (between.sum() or 1)
    white = axes[:, varies] * whitening / scale[:, None]
    return Discriminant(centre, directions, sizes[:rank] ** 2, float(unused), white)


def widest_directions(whitening: Array, total: Array) -> tuple[Array, Array]:
    """Give all directions, by how far the total variance exceeds that within the classes."""
    variances, turn = np.linalg.eigh(whitening.T @ total @ whitening)
    directions = (whitening @ turn[:, ::-1]).T
    return directions * signs_of(directions)[:, None], variances[::-1] - 1


def best_class(scores: Array) -> Array:
    """Give the column of each row's highest score, or -1 for the NaN of a missing sample."""
    return np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))


def decision_values(possible: Array, scores: Array) -> Array:
    """Give minus infinity to the classes that are not `possible`, and of two the log odds."""
    scores = scores + np.where(possible, 0, -np.inf).astype(scores.dtype)
    return scores[:, 1] - scores[:, 0] if possible.size == 2 else scores
