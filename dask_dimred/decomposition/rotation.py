"""Rotating the kept components of PCA, in the calling process."""

from dataclasses import dataclass

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.decomposition.solvers.problem import Spectrum
from dask_dimred.engine.compute.stages import Cost, Stage, check_client_memory
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.spectrum import signs_of
from dask_dimred.numerics.varimax import varimax

ONE_COMPONENT = "A rotation mixes components, and needs at least 2"
_REMEDY = "rotate fewer components"
# Loadings this far below the largest are rounding, which Kaiser's normalisation would magnify.
_NEGLIGIBLE = 1e-12


@dataclass(frozen=True)
class Rotated:
    """Rotated components, which are not orthogonal, with the largest sum of squares first.

    Attributes
    ----------
    values : ndarray of shape (k,)
        The sum of squares of each score.
    patterns, projection : ndarray of shape (k, d)
        The scores are `X @ projection.T`, and `scores @ patterns` approximates X.
    """

    values: Array
    patterns: Array
    projection: Array
    converged: bool


def _memory(k: int, d: int) -> int:
    """Count the unrotated vectors, the two results, and three float64 arrays on the way."""
    return 6 * 8 * k * d


def _normalised(found: Spectrum, singular: Array) -> Array:
    """Give each feature's loadings unit length, or none if it is constant."""
    loadings = found.vectors[: singular.size].T * singular
    lengths = np.linalg.norm(loadings, axis=1)
    varies = (found.moments.squares > 0) & (lengths > _NEGLIGIBLE * lengths.max())
    loadings /= np.where(varies, lengths, np.inf)[:, None]
    return np.ascontiguousarray(np.delete(loadings, found.left_out, axis=0))


def rotate(found: Spectrum, budget: Budget) -> Rotated:
    (k, d), singular = found.vectors.shape, np.sqrt(found.values[found.values > 0])
    if k < 2:
        raise InputError(f"{ONE_COMPONENT}, but n_components keeps 1. Ask for a count from 2.")
    check_client_memory("varimax", _memory(k, d), budget, _REMEDY)  # a share tells k only now
    values, patterns, projection = found.values.copy(), found.vectors.copy(), found.vectors.copy()
    if (rank := singular.size) < 2:
        return Rotated(values, patterns, projection, converged=True)

    turn, converged = varimax(_normalised(found, singular))
    squares = singular**2 @ turn**2
    order = np.argsort(-squares, kind="stable")
    turn, values[:rank] = turn[:, order].T, squares[order]
    stretch = singular / np.sqrt(values[:rank, None])
    patterns[:rank] = (turn * stretch) @ found.vectors[:rank]
    projection[:rank] = (turn / stretch) @ found.vectors[:rank]
    signs = signs_of(patterns)[:, None]
    patterns *= signs
    projection *= signs
    return Rotated(values, patterns, projection, converged)


def rotated(spectrum: Stage[Spectrum], k: int, d: int, budget: Budget) -> Stage[Rotated]:
    """Declare the varimax rotation of a spectrum that has at least k vectors of d features."""
    cost = Cost(client_memory=_memory(k, d), remedy=_REMEDY)
    return Stage("varimax", rotate, spectrum, budget, cost=cost)
