"""What a linear classifier makes of its scores, which have a column for each class."""

import numpy as np
import scipy.special

from dask_dimred.numerics.blocks import Array


def best(classes: Array, scores: Array) -> Array:
    return classes[scores.argmax(axis=1)]


def log_probabilities(scores: Array) -> Array:
    return np.asarray(scipy.special.log_softmax(scores, axis=1))


def probabilities(scores: Array) -> Array:
    return np.asarray(scipy.special.softmax(scores, axis=1))
