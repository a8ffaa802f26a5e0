"""Float32 arithmetic, which only large fits use, forced on small data."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose

import dask_dimred as ddr
from dask_dimred.decomposition.solvers import choice
from dask_dimred.numerics import spectrum
from tests.support.data import decaying, power_law

every_solver = pytest.mark.parametrize("solver", ["covariance_eigh", "gram", "randomized"])


@pytest.fixture(autouse=True)
def _single_precision(monkeypatch):
    monkeypatch.setattr(choice, "_FLOAT32_FLOPS", 0)


def fit(values, solver, k, **options):
    """Fit, and tell whether the work was repeated in float64."""
    model = ddr.PCA(k, svd_solver=solver, random_state=0, **options)
    model.fit(da.from_array(values.astype(np.float32), (250, 40)))
    once = {"covariance_eigh": 1, "gram": 2, "randomized": model.n_iter_}[solver]
    return model, model.n_passes_ > once


def exact_variances(values):
    stored = values.astype(np.float32).astype(np.float64)
    return np.linalg.svd(stored - stored.mean(axis=0), compute_uv=False) ** 2 / (len(values) - 1)


@pytest.mark.parametrize("offset", [0, 10_000])
@every_solver
def test_ordinary_data_are_read_once_and_match_float64(solver, offset):
    values = power_law(600, 90) * 10 + offset
    model, repeated = fit(values, solver, 10, tol=1e-3)
    assert not repeated
    assert model.components_.dtype == np.float32
    assert_allclose(model.explained_variance_, exact_variances(values)[:10], rtol=1e-5)


@every_solver
def test_components_too_small_for_float32_are_redone_in_float64(solver):
    values = decaying(600, 90, ratio=0.3)
    model, repeated = fit(values, solver, 9)
    assert repeated
    assert_allclose(model.explained_variance_, exact_variances(values)[:9], rtol=1e-5)


@pytest.mark.parametrize("k", range(2, 10))
@every_solver
def test_whatever_is_kept_from_float32_is_within_a_thousandth(solver, k):
    values = decaying(600, 90, ratio=0.4)
    model, _ = fit(values, solver, k)
    assert_allclose(model.explained_variance_, exact_variances(values)[:k], rtol=1e-3)


@pytest.mark.parametrize("unit", [1e-25, 1e-21, 1e18, 1e25])
@every_solver
def test_squares_outside_the_range_of_float32(solver, unit):
    values = decaying(600, 90) * unit
    model, _ = fit(values, solver, 3)
    assert_allclose(model.explained_variance_, exact_variances(values)[:3], rtol=1e-5)


@every_solver
def test_a_constant_feature_is_not_scaled_into_noise(solver):
    values = power_law(600, 90)
    values[:, 5] = 1234.567
    model, _ = fit(values, solver, 3, scale=True)
    assert model.scale_[5] == 1
    assert_allclose(model.components_[:, 5], 0, atol=1e-4)


def test_a_tolerance_finer_than_float32_is_met_in_float64():
    model, repeated = fit(power_law(600, 400), "randomized", 5, tol=1e-9)
    assert repeated
    assert 0 < model.residual_ <= 1e-9


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized"])
@pytest.mark.parametrize("tile_bytes", [10**5, 10**8])
def test_thin_sparse_rows_with_a_full_column_far_from_zero(solver, tile_bytes, budget):
    budget(10**6 + 20 * tile_bytes)
    rng = np.random.default_rng(0)
    values = rng.normal(size=(9000, 150)) * (rng.random((9000, 150)) < 0.06) / np.arange(1, 151)
    values[:, 7], values[:, 9] = rng.normal(1e7, 1, 9000), 0.1
    found = ddr.PCA(4, svd_solver=solver, tol=1e-7, random_state=0).fit(sp.csr_array(values))
    exact = np.linalg.eigvalsh(np.cov(values.T))[:-5:-1]
    assert_allclose(found.explained_variance_, exact, rtol=1e-7)


@pytest.mark.parametrize("repeats", [1, 3, 600])
def test_a_few_pairs_of_a_large_matrix(repeats, monkeypatch):
    monkeypatch.setattr(spectrum, "_LARGE", 0)
    values = 1 / np.repeat(np.arange(1.0, 1201), repeats)[:1200] ** 2
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(1200, 1200)))[0]
    matrix = basis * values @ basis.T
    found, vectors = spectrum.leading_eigenpairs(matrix.copy(), 6)
    assert_allclose(found, values[:6], rtol=1e-12)
    assert_allclose(vectors @ matrix, found[:, None] * vectors, atol=1e-14)


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram"])
def test_products_of_several_panels(solver):
    values = power_law(700, 600)
    exact = np.linalg.eigvalsh(np.cov(values.T))[:-5:-1]
    assert_allclose(ddr.PCA(4, svd_solver=solver).fit(values).explained_variance_, exact, rtol=1e-9)
