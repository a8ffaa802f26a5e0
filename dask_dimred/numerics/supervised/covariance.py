"""Shrinking a covariance towards a multiple of the identity, and estimates of how far."""

from dataclasses import dataclass

import numpy as np

from dask_dimred.numerics.blocks import Array


@dataclass(frozen=True)
class Covariances:
    """Those of each class, averaged by the priors, and that of all rows if it is needed.

    `shrinkage` is the classes' average too, or None if it is not known.
    """

    within: Array
    total: Array | None
    shrinkage: float | None


def shrunk(covariance: Array, amount: float) -> Array:
    moved = covariance * (1 - amount)
    moved[np.diag_indices_from(moved)] += amount * np.trace(covariance) / len(covariance)
    return moved


def _size_and_distance(covariance: Array) -> tuple[float, float]:
    """Give the squared norm, and the squared distance from the nearest multiple of the identity."""
    size = np.square(covariance).sum()
    return size, size - np.trace(covariance) ** 2 / len(covariance)


def ledoit_wolf(covariance: Array, n: int, fourth_powers: float) -> float:
    """Give the shrinkage with the least expected error, from the rows' summed fourth powers."""
    size, distance = _size_and_distance(covariance)
    return float(np.clip((fourth_powers / n - size) / n / distance, 0, 1)) if distance > 0 else 0.0


def oracle_approximating(covariance: Array, n: int) -> float:
    """Give Chen, Wiesel, Eldar and Hero's shrinkage, which assumes Gaussian rows."""
    size, distance = _size_and_distance(covariance)
    excess = size + np.trace(covariance) ** 2
    return float(min(excess / (n + 1) / distance, 1)) if distance > 0 else 1.0


def estimated(rule: str, n: int, scatter: Array, squares: Array) -> tuple[Array, float]:
    """Give the shrunk covariance of n rows and its shrinkage, from `classes.class_products`.

    The rule is "oas", "ledoit-wolf", or "auto", which is the latter for standardised features.
    """
    covariance = scatter / n
    standardised = (covariance.diagonal() > 0) & (rule == "auto")
    scale = np.where(standardised, covariance.diagonal(), 1) ** 0.5
    covariance /= np.outer(scale, scale)
    if rule == "oas":
        amount = oracle_approximating(covariance, n)
    else:
        amount = ledoit_wolf(covariance, n, float(scale**-2 @ squares @ scale**-2))
    return shrunk(covariance, amount) * np.outer(scale, scale), amount
