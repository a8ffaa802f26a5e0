"""What a linear classifier makes of its scores, which have a column for each class."""

import numpy as np
import scipy.special

from dask_dimred.numerics.blocks import Array


def best(scores: Array) -> Array:
    """Give the column of each row's highest score, or -1 for the NaN of a missing sample."""
    return np.where(np.isnan(scores[:, 0]), -1, scores.argmax(axis=1))


def decision_values(possible: Array, scores: Array) -> Array:
    """Give minus infinity to the classes that are not `possible`, and of two the log odds."""
    scores = scores + np.where(possible, 0, -np.inf).astype(scores.dtype)
    return scores[:, 1] - scores[:, 0] if possible.size == 2 else scores


def log_probabilities(scores: Array) -> Array:
    return np.asarray(scipy.special.log_softmax(scores, axis=1))


def probabilities(scores: Array) -> Array:
    return np.asarray(scipy.special.softmax(scores, axis=1))
