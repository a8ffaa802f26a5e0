"""Each loss against its definition, and its gradient against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.special import softmax

from dask_dimred.numerics.supervised.descent import Pool, apply, gradient_of
from dask_dimred.numerics.supervised.losses import DrawnNeighbour, LargeMargin, Linked
from tests.support.exact import all_distances

ANCHORS = 12


def drawn_neighbour(Z, codes):
    chances = softmax(-(all_distances(Z) ** 2), axis=1)
    return (chances * (codes[:, None] != codes)).sum(axis=1)[:ANCHORS].mean()


def large_margin(Z, codes):
    losses = np.zeros(ANCHORS)
    for at, (squares, code) in enumerate(zip(all_distances(Z)[:ANCHORS] ** 2, codes, strict=False)):
        for target in np.sort(squares[(codes == code) & np.isfinite(squares)])[:3]:
            losses[at] += (target + (1 + target - squares[codes != code]).clip(0).sum()) / 3
    assert losses.min() < 10 < losses.max()
    return (losses.clip(max=10) + 10 * np.log(losses.clip(10) / 10)).mean()


def linked(Z, codes):
    lengths = np.sqrt((Z**2).sum(axis=1) + 1e-3)
    return np.logaddexp(0, lengths[codes == 1, None] - lengths[codes != 1]).mean()


@pytest.mark.parametrize("shape", [(5,), (3, 5)], ids=["diagonal", "matrix"])
@pytest.mark.parametrize(
    ("loss", "definition"),
    [(DrawnNeighbour(), drawn_neighbour), (LargeMargin(3), large_margin), (Linked(), linked)],
)
def test_value_and_gradient(loss, definition, shape):
    rng = np.random.default_rng(0)
    codes = np.array([7, 8, 8, *rng.integers(3, size=37)], np.int32)  # with two very small classes
    batch, weights = Pool(rng.normal(size=(40, 5)), codes), rng.normal(size=shape) / 2

    def expected(flat):
        return definition(apply(flat.reshape(shape), batch.rows), codes)

    value, gradient = gradient_of(loss, weights, batch, ANCHORS)
    assert value == pytest.approx(expected(weights), rel=1e-5)
    assert_allclose(gradient.ravel(), approx_fprime(weights.ravel(), expected), atol=1e-4)
