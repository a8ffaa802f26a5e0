"""North's sampling errors."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dask_dimred as ddr


def test_the_error_is_the_spread_of_the_variance_between_samples():
    samples = np.random.default_rng(0).normal(size=(1500, 200, 3)) * [9, 3, 1]
    variances = [np.linalg.eigvalsh(np.cov(rows.T))[::-1] for rows in samples]
    model = ddr.PCA().fit(samples[0])
    shares = model.explained_variance_error_ / model.explained_variance_
    assert_allclose(shares, np.std(variances, axis=0) / [81, 9, 1], rtol=0.06)


def test_only_a_fitted_model_has_errors_and_an_old_one_does():
    assert not hasattr(ddr.PCA(), "explained_variance_error_")
    model = ddr.load_model(Path(__file__).parents[1] / "persistence/released/model-1.zip")[-1]
    assert_allclose(model.explained_variance_error_, model.explained_variance_ * 0.4**0.5)


@pytest.mark.parametrize("weighting", ["equal", "latitude", "area"])
def test_the_published_errors(real_data, weighting):
    folder = real_data / "climate" / "eofs_reference"
    field = np.load(folder / "sst.npy")
    if weighting != "equal":
        field = field * np.load(folder / f"weights.{weighting}.npy")
    with pytest.warns(ddr.QualityWarning, match="21 column"):
        model = ddr.PCA(10).fit(field.reshape(15, -1))
    published = np.load(folder / f"errors.{weighting}.npy")[:10]
    assert_allclose(model.explained_variance_error_, published, rtol=1e-6)
