"""Models of format 5: kernel PCA's inverse, a precomputed kernel, and `metric_params`."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from sklearn import decomposition, manifold
from sklearn.metrics.pairwise import rbf_kernel

import dask_dimred as ddr

RELEASED = Path(__file__).parent / "released"
ROWS = np.sin(np.arange(36.0) ** 2).reshape(12, 3)


def test_an_inverse_of_format_5_gives_scikit_learns_rows():
    theirs = decomposition.KernelPCA(2, kernel="rbf", alpha=0.1, fit_inverse_transform=True)
    scores, ours = theirs.fit_transform(ROWS), ddr.load_model(RELEASED / "model-5-inverse.zip")
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


def test_a_precomputed_kernel_of_format_5_gives_scikit_learns_scores():
    scores = decomposition.KernelPCA(2, kernel="rbf").fit_transform(ROWS)
    ours = ddr.load_model(RELEASED / "model-5-stored-kernel.zip")
    assert_allclose(ours.transform(rbf_kernel(ROWS)), scores, atol=1e-9)


def test_metric_params_of_format_5_open():
    ours = ddr.load_model(RELEASED / "model-5-metric-params.zip")
    assert ours.metric_params == {"p": 1}
    scores = manifold.ClassicalMDS(metric="manhattan").fit_transform(ROWS)
    assert_allclose(ours.transform(ROWS), scores, atol=1e-9)
