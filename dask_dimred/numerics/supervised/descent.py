"""Adam's steps on a linear map: a matrix, or a weight for each feature."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.supervised.losses import Loss

_DECAY_OF_DRIFT, _DECAY_OF_POWER = 0.9, 0.99


class Pool(NamedTuple):
    """Standardised float32 rows in random order, and their codes."""

    rows: Array
    codes: Array


class State(NamedTuple):
    """The map, and the running means of its gradient and of the gradient's square."""

    weights: Array
    drift: Array
    power: Array

    @classmethod
    def at(cls, weights: Array) -> "State":
        weights = weights.astype(np.float32)
        return cls(weights, np.zeros_like(weights), np.zeros_like(weights))

    @classmethod
    def mean(cls, states: Sequence["State"]) -> "State":
        return cls(*np.mean(states, axis=0))


def apply(weights: Array, rows: Array) -> Array:
    return rows * weights if weights.ndim == 1 else rows @ weights.T


def gradient_of(loss: Loss, weights: Array, batch: Pool, n_anchors: int) -> tuple[float, Array]:
    value, slopes = loss(apply(weights, batch.rows), batch.codes, n_anchors)
    diagonal = weights.ndim == 1
    gradient = np.einsum("ij,ij->j", slopes, batch.rows) if diagonal else slopes.T @ batch.rows
    return value, gradient.astype(weights.dtype, copy=False)


def descend(
    loss: Loss, state: State, pool: Pool, n_anchors: int, steps: range, rate: Array, seed: list[int]
) -> tuple[State, float]:
    """Take the steps with these numbers, from 0. Give the new state and the mean loss."""
    rng, (weights, drift, power), total = np.random.default_rng(seed), state, 0.0
    n = len(pool.rows)
    n_anchors, size = min(n_anchors, n), min(n_anchors + loss.references, n)
    for step in steps:
        drawn = rng.choice(n, size, replace=False)
        batch = Pool(pool.rows.take(drawn, axis=0), pool.codes[drawn])
        value, gradient = gradient_of(loss, weights, batch, n_anchors)
        drift = drift + (1 - _DECAY_OF_DRIFT) * (gradient - drift)
        power = power + (1 - _DECAY_OF_POWER) * (gradient**2 - power)
        length = (
            rate * (1 - _DECAY_OF_POWER ** (step + 1)) ** 0.5 / (1 - _DECAY_OF_DRIFT ** (step + 1))
        )
        weights, total = weights - length * drift / (np.sqrt(power) + 1e-12), total + value
    return State(weights, drift, power), total / len(steps)


def total_loss(loss: Loss, weights: Array, anchors: Pool, others: Pool, at_once: int) -> float:
    """Sum the loss of some anchors, against the first rows of `others`."""
    total, first = 0.0, slice(loss.references)
    mapped, references = apply(weights, anchors.rows), apply(weights, others.rows[first])
    for some in spans(len(mapped), at_once):
        codes, count = np.append(anchors.codes[some], others.codes[first]), some.stop - some.start
        total += count * loss(np.vstack([mapped[some], references]), codes, count)[0]
    return total
