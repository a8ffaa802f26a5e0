"""The randomized solver, on data large enough that it must iterate."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

import dask_dimred as ddr
from tests.support.data import power_law


@pytest.fixture(scope="module")
def values():
    return power_law(1500, 700) + 3


@pytest.fixture(scope="module")
def covariance(values):
    return np.cov(values.T)


@pytest.fixture(scope="module")
def exact(covariance):
    return np.linalg.eigvalsh(covariance)[::-1]


def fit(X, n_components=20, **options):
    return ddr.PCA(n_components, svd_solver="randomized", random_state=0, **options).fit(X)


def true_residual(model, covariance):
    vectors, variances = model.components_, model.explained_variance_
    misfit = vectors @ covariance - variances[:, None] * vectors
    return np.max(np.linalg.norm(misfit, axis=1) / variances)


@pytest.mark.parametrize(("tol", "most_passes"), [(1e-2, 6), (1e-5, 10), (1e-11, 20)])
def test_the_reported_residual_meets_tol_and_bounds_the_true_one(
    values, covariance, exact, tol, most_passes
):
    model = fit(values, tol=tol)
    assert true_residual(model, covariance) <= model.residual_ <= tol
    assert_allclose(model.explained_variance_, exact[:20], rtol=max(tol**2, 1e-12))
    assert model.n_passes_ == model.n_iter_ <= most_passes


def test_stopping_short_warns_and_reports_how_short(values, covariance, exact):
    with pytest.warns(ddr.QualityWarning, match="did not converge: after 2 passes") as caught:
        model = fit(values, max_iter=2)
    assert issubclass(caught[0].category, ConvergenceWarning)
    assert caught[0].filename == __file__
    assert 0.01 < true_residual(model, covariance) <= model.residual_
    assert np.abs(model.explained_variance_ / exact[:20] - 1).max() > 0.01


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (ddr.PCA, decomposition.PCA, {"svd_solver": "randomized", "iterated_power": 7}),
        (ddr.TruncatedSVD, decomposition.TruncatedSVD, {"algorithm": "randomized", "n_iter": 7}),
    ],
)
def test_power_iterations_are_at_least_as_accurate_as_scikit_learn_s(values, ours, theirs, options):
    centred = values - values.mean(axis=0)
    true = np.linalg.svd(centred, compute_uv=False)[:5]
    found = ours(5, max_iter=2, random_state=0, **options).fit(centred)
    other = theirs(5, random_state=0, **options).fit(centred)
    errors = [np.abs(each.singular_values_ / true - 1).max() for each in (found, other)]
    assert errors[0] <= errors[1] < 1e-4
    assert found.n_passes_ == 8


def test_oversampling_to_the_full_width_is_exact_in_one_pass(values):
    model = fit(values[:, :100], 2, n_oversamples=98)
    assert model.n_passes_ == 1
    assert_allclose(
        model.singular_values_, decomposition.PCA(2).fit(values[:, :100]).singular_values_
    )


@pytest.mark.parametrize("options", [{"svd_solver": "arpack"}, {"tol": 0}], ids=str)
def test_arpack_and_a_tol_of_0_are_exact_where_only_iteration_fits(options):
    rows = sp.random_array((3000, 3000), density=0.003, rng=0, format="csr")
    rows = rows @ sp.diags_array(np.arange(1, 3001) ** -0.5)
    with dask.config.set({"dimred.memory-limit": "280MB"}):
        ours = ddr.PCA(3, random_state=0, **options).fit(rows)
        with pytest.warns(ddr.QualityWarning, match="above what an exact result allows"):
            ddr.PCA(3, random_state=0, max_iter=2, **options).fit(rows)
    theirs = decomposition.PCA(3, svd_solver="arpack", random_state=0).fit(rows)
    assert ours.svd_solver_ == "randomized"
    assert_allclose(ours.components_, theirs.components_, atol=1e-11)


def test_a_threshold_grows_the_block_until_it_is_reached(values, exact):
    expected = np.searchsorted(np.cumsum(exact) / exact.sum(), 0.7) + 1
    assert expected > 64
    assert fit(values, 0.7).n_components_ == expected


def test_a_threshold_out_of_reach_warns(values):
    with pytest.warns(ddr.QualityWarning, match="did not converge"):
        model = fit(values, 0.9, max_iter=2)
    assert model.explained_variance_ratio_.sum() < 0.9


def test_one_seed_gives_one_answer_to_rounding_and_another_seed_does_not(values):
    expected = fit(values).components_
    with dask.config.set({"dimred.block-size": "300kB"}):
        for X in (da.from_array(values, (130, 300)), sp.csr_array(values)):
            assert_allclose(fit(X).components_, expected, atol=1e-9)
    other = ddr.PCA(20, svd_solver="randomized", random_state=1).fit(values)
    assert 1e-9 < np.abs(other.components_ - expected).max() < 1e-2


def test_the_seed_that_was_drawn_is_recorded(values):
    drawn = ddr.PCA(3, svd_solver="randomized").fit(values)
    again = ddr.PCA(3, svd_solver="randomized", random_state=drawn.seed_).fit(values)
    assert_allclose(again.components_, drawn.components_, atol=1e-13)


def test_a_flat_spectrum_converges_through_restarts():
    noise = np.random.default_rng(0).normal(size=(900, 600))
    model = fit(noise, 10, tol=1e-4)
    assert model.n_iter_ > 8
    assert_allclose(model.explained_variance_, np.linalg.eigvalsh(np.cov(noise.T))[:-11:-1], 1e-6)


def test_one_huge_direction_does_not_hide_the_rest(values):
    lopsided = values.copy()
    lopsided[:, 0] *= 1e5
    exact = np.linalg.svd(lopsided - lopsided.mean(axis=0), compute_uv=False)[:20]
    assert_allclose(fit(lopsided).singular_values_, exact, rtol=1e-3)


def test_scaling_takes_one_more_pass(values):
    model = fit(values, scale=True)
    assert model.n_passes_ == model.n_iter_ + 1
    exact = np.linalg.eigvalsh(np.corrcoef(values.T))[:-21:-1] * 1500 / 1499
    assert_allclose(model.explained_variance_, exact, rtol=1e-4)


def test_a_nearly_flat_spectrum_does_not_hide_its_one_larger_value():
    sizes = np.full(20_000, 10)
    sizes[7] = 12
    columns = np.repeat(np.arange(20_000), sizes)
    one_hot = sp.csr_array((np.ones(columns.size), (np.arange(columns.size), columns)))
    model = ddr.TruncatedSVD(2, random_state=0).fit(one_hot)
    assert_allclose(model.singular_values_**2, [12, 10])
