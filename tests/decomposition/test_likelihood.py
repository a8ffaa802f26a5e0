"""Probabilistic PCA: the likelihood of rows, the covariance, and Minka's number of components."""

import itertools
import math
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import decomposition
from sklearn.exceptions import NotFittedError

import dask_dimred as ddr
from dask_dimred.numerics.evidence import log_evidence
from tests.support.data import counts, decaying, masked, sparse_blocks, stored, values_of

pytestmark = pytest.mark.usefixtures("small_blocks")

RELEASED = Path(__file__).parents[1] / "persistence" / "released"


def signal_in_noise(n=300, d=12, rank=4, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d)) + rng.normal(5, noise, (n, d))


FORMS = {
    "numpy": np.asarray,
    "sparse": sp.csr_array,
    "tiles": lambda values: da.from_array(values, (17, 5)),
    "sparse-tiles": lambda values: sparse_blocks(values, (35, 5)),
    "uncounted": masked,
}


@pytest.mark.parametrize("k", [0, 3, 12])
@pytest.mark.parametrize("form", FORMS)
def test_the_likelihood_is_scikit_learn_s(form, k):
    values, new = counts().astype(float), counts(seed=1).astype(float)
    ours, theirs = ddr.PCA(k).fit(values), decomposition.PCA(k, svd_solver="full").fit(values)
    X = FORMS[form](new)
    found = ours.score_samples(X)
    assert isinstance(found, da.Array) == isinstance(X, da.Array)
    assert_allclose(values_of(found), theirs.score_samples(new), rtol=1e-10)
    assert ours.score(X) == pytest.approx(theirs.score(new), rel=1e-10)


@pytest.mark.parametrize("k", [0, 3])
@pytest.mark.parametrize("shape", [(120, 12), (14, 30)])
def test_the_covariance_and_precision_are_scikit_learn_s(shape, k):
    values = decaying(*shape)
    ours, theirs = ddr.PCA(k).fit(values), decomposition.PCA(k, svd_solver="full").fit(values)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(ours.get_precision(), theirs.get_precision(), rtol=1e-7, atol=1e-9)
    assert ours.transform(values).shape == (shape[0], k)


@pytest.mark.parametrize("options", [{"whiten": True}, {"rotation": "varimax"}], ids=str)
def test_other_units_and_axes_of_the_scores_leave_the_distribution_as_it_is(options):
    values = signal_in_noise()
    ours, theirs = ddr.PCA(4, **options).fit(values), decomposition.PCA(4).fit(values)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-10)
    assert_allclose(ours.score_samples(values), theirs.score_samples(values))


def test_a_scaled_model_describes_the_features_in_their_own_units():
    values = signal_in_noise() * np.geomspace(0.1, 100, 12)
    deviations, ours = values.std(axis=0), ddr.PCA(4, scale=True).fit(values)
    scaled = decomposition.PCA(4).fit(values / deviations).get_covariance()
    covariance = scaled * np.outer(deviations, deviations)
    assert_allclose(ours.get_covariance(), covariance)
    assert_allclose(ours.get_precision(), np.linalg.inv(covariance))
    normal = multivariate_normal(values.mean(axis=0), covariance)
    assert_allclose(ours.score_samples(values), normal.logpdf(values))


def test_weights_empty_features_and_missing_samples(tmp_path):
    values, weights = signal_in_noise(), np.linspace(1, 2, 12)
    holed = values.copy()
    holed[:, 2] = holed[7] = np.nan
    stored(holed, tmp_path / "x.zarr", (50, 5))
    X = ddr.open_matrix(tmp_path / "x.zarr", weights=weights, missing="drop")
    with pytest.warns(ddr.QualityWarning, match="left out"):
        ours = ddr.PCA("mle").fit(X)
    used = np.arange(12) != 2
    present = np.delete(values * weights, 7, axis=0)[:, used]
    theirs = decomposition.PCA("mle").fit(present)
    assert ours.n_components_ == theirs.n_components_
    expected = np.insert(theirs.score_samples(present), 7, np.nan)
    assert_allclose(ours.score_samples(X).compute(), expected)
    assert ours.score(X) == pytest.approx(theirs.score(present))
    for name in ("get_covariance", "get_precision"):
        found = getattr(ours, name)()
        assert np.array_equal(np.isfinite(found), np.outer(used, used))
        assert_allclose(found[used][:, used], getattr(theirs, name)(), atol=1e-9)


def test_float32_rows_keep_faint_noise():
    values = signal_in_noise(noise=1e-3).astype(np.float32)
    found = ddr.PCA(4).fit(values).score_samples(da.from_array(values, (70, 5)))
    exact = values.astype(float)
    assert found.dtype == found.compute().dtype == np.float64
    assert_allclose(found, decomposition.PCA(4).fit(exact).score_samples(exact), atol=0.01)


def test_scores_are_lazy_and_need_no_square_matrix():
    rng = np.random.default_rng(0)
    model = ddr.PCA(2).fit(rng.normal(size=(10, 30_000)))
    unreadable = da.ones((5, 30_000)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with dask.config.set({"dimred.memory-limit": "1GB"}):
        assert model.score_samples(unreadable).shape == (5,)
        assert np.isfinite(model.score(rng.normal(size=(5, 30_000))))
        for method in (model.get_covariance, model.get_precision):
            with pytest.raises(ddr.InputError, match=r"6\.7.* GiB.*score_samples"):
                method()


@pytest.mark.filterwarnings("ignore:X has rank")
@pytest.mark.parametrize("k", [4, 6, None])
def test_rows_in_a_plane_have_a_covariance_but_no_likelihood(k):
    values = signal_in_noise(noise=0)
    model = ddr.PCA(k).fit(values)
    assert_allclose(model.get_covariance(), np.cov(values.T), atol=1e-10)
    for call in (model.get_precision, lambda: model.score(values)):
        with pytest.raises(ddr.InputError, match=r"no inverse.* n_components below 4"):
            call()


def test_clipped_values_have_a_covariance_but_no_likelihood():
    values = signal_in_noise()
    model = ddr.PCA(scale=True, max_value=1).fit(values)
    mean, deviations = values.mean(axis=0), values.std(axis=0, ddof=1)
    clipped = values.clip(mean - deviations, mean + deviations)
    assert_allclose(model.get_covariance(), np.cov(clipped.T), atol=1e-10)
    with pytest.raises(ddr.InputError, match="without max_value"):
        model.score_samples(values)


def test_a_model_must_be_fitted():
    with pytest.raises(NotFittedError):
        ddr.PCA().get_covariance()


def test_a_model_of_format_1_gives_a_likelihood():
    old = ddr.load_model(RELEASED / "model-1.zip")[-1]
    rows = old.mean_ + np.eye(old.n_features_in_)
    normal = multivariate_normal(old.mean_, old.get_covariance())
    assert_allclose(old.score_samples(rows), normal.logpdf(rows))


def test_a_model_of_format_5_keeps_its_estimate_and_variances():
    rows = np.sin(np.arange(120.0) ** 2).reshape(30, 4) * [9, 5, 1, 1]
    old = ddr.load_model(RELEASED / "model-5-mle.zip")
    assert (old.n_components, old.svd_solver) == ("mle", "arpack")
    assert_allclose(old.var_, rows.var(axis=0))
    assert old.score(rows) == pytest.approx(decomposition.PCA("mle").fit(rows).score(rows))


def evidence_term_by_term(variances, k, n):
    d, noise = len(variances), variances[k:].mean()
    fitted, m = np.where(np.arange(d) < k, variances, noise), d * k - k * (k + 1) / 2
    prior = 2.0**-k * math.prod(
        math.gamma((d - i) / 2) * math.pi ** (-(d - i) / 2) for i in range(k)
    )
    hessian = math.prod(
        (1 / fitted[j] - 1 / fitted[i]) * (variances[i] - variances[j]) * n
        for i, j in itertools.combinations(range(d), 2)
        if i < k
    )
    rest = prior * (2 * math.pi) ** ((m + k) / 2) * hessian**-0.5 * n ** (-k / 2)
    return math.log(rest) - n / 2 * np.log(fitted).sum()


def test_the_evidence_is_minka_s_formula():
    variances = np.array([9, 4, 1.5, 1.1, 1, 0.8, 0.3])
    expected = [evidence_term_by_term(variances, k, 50) for k in range(1, 7)]
    assert_allclose(log_evidence(variances, 50), expected)


@pytest.mark.parametrize("solver", ["auto", "gram", "randomized", "full", "arpack"])
@pytest.mark.parametrize(("rank", "noise"), [(1, 1), (4, 0.3), (9, 1.5), (5, 0)])
def test_mle_keeps_what_scikit_learn_keeps(solver, rank, noise):
    values = signal_in_noise(rank=rank, noise=noise)
    theirs = decomposition.PCA("mle", svd_solver="full").fit(values)
    ours = ddr.PCA("mle", svd_solver=solver, random_state=0).fit(da.from_array(values, (150, 12)))
    assert_allclose(ours.components_, theirs.components_, atol=1e-8)
    assert ours.noise_variance_ == pytest.approx(theirs.noise_variance_, abs=1e-10)


def test_mle_is_not_misled_by_equal_variances_or_by_units():
    white = decomposition.PCA(whiten=True).fit_transform(signal_in_noise())
    values = white * ([5, 5, 5] + [1] * 9)
    assert [ddr.PCA("mle").fit(values * unit).n_components_ for unit in (1e-12, 1, 1e12)] == [3] * 3


def test_mle_in_batches_and_through_a_saved_model(tmp_path):
    values = signal_in_noise()
    ddr.save_model(ddr.PCA("mle", rotation="varimax").partial_fit(values[:8]), tmp_path / "model")
    model = ddr.load_model(tmp_path / "model")
    with pytest.raises(NotFittedError, match="needs 12"):
        model.score(values)
    expected = decomposition.PCA("mle").fit(values).score(values)
    assert model.partial_fit(values[8:]).score(values) == pytest.approx(expected)


def test_mle_needs_as_many_rows_as_features():
    with pytest.raises(ddr.InputError, match="9 rows of 12"):
        ddr.plan(ddr.PCA("mle"), da.ones((9, 12)))
    with pytest.raises(ddr.InputError, match="9 rows of 12"):
        ddr.PCA("mle").fit(masked(decaying(9, 12), rows=4))
