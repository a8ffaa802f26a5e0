"""What PCA and truncated SVD promise beyond the contract, with every solver."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import decomposition, preprocessing
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import counts, decaying, masked, sparse_blocks

SOLVERS = ["auto", "covariance_eigh", "gram", "randomized", "full"]
every_solver = pytest.mark.parametrize("solver", SOLVERS)
pytestmark = pytest.mark.usefixtures("small_blocks")

SHARED = ["components_", "explained_variance_", "explained_variance_ratio_", "singular_values_"]


def low_rank(n=90, d=8, rank=3, dtype=np.float64):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, rank)) @ rng.normal(size=(rank, d)) + 5).astype(dtype)


@every_solver
@pytest.mark.parametrize("shape", [(120, 12), (14, 30)])
def test_pca_has_the_attributes_of_scikit_learn(solver, shape):
    values = decaying(*shape)
    ours = ddr.PCA(4, svd_solver=solver, random_state=0).fit(da.from_array(values, (11, 7)))
    theirs = decomposition.PCA(4, svd_solver="full").fit(values)
    for name in [*SHARED, "mean_", "noise_variance_", "n_components_", "n_samples_"]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    assert_allclose(ours.var_, values.var(axis=0))
    scores = theirs.transform(values)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


@every_solver
@pytest.mark.parametrize("X", [counts(), sparse_blocks(counts(), (35, 5))], ids=["dense", "sparse"])
def test_svd_has_the_attributes_of_scikit_learn(solver, X):
    ours = ddr.TruncatedSVD(4, algorithm=solver, random_state=0).fit(X)
    theirs = decomposition.TruncatedSVD(4, algorithm="arpack").fit(counts())
    for name in SHARED:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-9, err_msg=name)
    scores = theirs.transform(counts())
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-9)


@every_solver
def test_95_percent_of_iris_is_two_components(solver):
    X = da.from_array(load_iris().data, (40, 3))
    model = ddr.PCA(0.95, svd_solver=solver).fit(X)
    assert model.n_components_ == 2
    assert model.transform(X).shape == (150, 2)


@every_solver
def test_a_threshold_for_svd_counts_the_variance_of_the_scores(solver):
    ratios = decomposition.TruncatedSVD(11, algorithm="arpack").fit(counts())
    expected = np.searchsorted(np.cumsum(ratios.explained_variance_ratio_), 0.8) + 1
    assert ddr.TruncatedSVD(0.8, algorithm=solver).fit(counts()).n_components_ == expected


@every_solver
@pytest.mark.parametrize("convert", [np.asarray, sp.csr_array])
def test_scale_equals_standardising_first(solver, convert):
    values = counts() * np.geomspace(1e-6, 1e6, 12)
    values[:, 3] = 0.1
    ours = ddr.PCA(3, scale=True, whiten=True, svd_solver=solver).fit(convert(values))
    theirs = make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(3, whiten=True))
    scores = theirs.fit_transform(values)
    assert_allclose(ours.transform(convert(values)), scores, atol=1e-8)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), rtol=1e-6)


@every_solver
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(90, 8), (7, 50)])
def test_whitening_beyond_the_rank_gives_zeros_and_can_be_undone(solver, dtype, shape):
    values = low_rank(*shape, dtype=dtype)
    with pytest.warns(ddr.QualityWarning, match="rank 3 .* 3 of the 6 components are null"):
        model = ddr.PCA(6, whiten=True, svd_solver=solver).fit(da.from_array(values, 20))
    Z = model.transform(values)
    assert_allclose(Z[:, :3].std(axis=0, ddof=1), 1, rtol=1e-5)
    assert not Z[:, 3:].any()
    assert not model.components_[3:].any()
    assert_allclose(model.inverse_transform(Z), values, atol=1e-5)


@every_solver
@pytest.mark.parametrize("n_components", [2, 0.9])
def test_equal_rows_give_zeros_and_a_warning(solver, n_components):
    with pytest.warns(ddr.QualityWarning, match="rank 0"):
        model = ddr.PCA(n_components, svd_solver=solver, whiten=True).fit(np.full((20, 4), 0.1))
    assert not model.transform(np.ones((2, 4))).any()
    assert not model.explained_variance_ratio_.any()


@every_solver
def test_all_components_of_few_rows_need_no_warning(solver):
    values = decaying(6, 40)
    model = ddr.PCA(svd_solver=solver).fit(values)
    assert model.n_components_ == 6
    assert_allclose(model.inverse_transform(model.transform(values)), values, atol=1e-10)


def test_full_resolves_what_the_covariance_reports_as_lost():
    values = decaying(200, 6, ratio=0.01)
    exact = np.linalg.svd(values - values.mean(axis=0), compute_uv=False)
    X = da.from_array(values, (30, 6))
    assert_allclose(ddr.PCA(svd_solver="full").fit(X).singular_values_, exact, rtol=1e-5)
    with pytest.warns(ddr.QualityWarning, match="svd_solver='full'"):
        ddr.PCA(svd_solver="covariance_eigh").fit(X)


def test_loadings_that_tie_in_size_get_one_sign_under_any_chunking():
    values = decaying(100, 2)
    fits = [ddr.PCA(scale=True).fit(da.from_array(values, rows)) for rows in range(3, 100, 7)]
    for model in fits:
        assert (model.components_[:, 0] > 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 13}, "too many for 120 rows and 12 feature.* at most 12"),
        ({"n_components": -1}, "whole number from 1"),
        ({"n_components": "MLE"}, "'mle' for an estimate"),
        ({"n_components": 0, "rotation": "varimax"}, "at least 2"),
        ({"n_components": 1.0}, "fraction"),
        ({"n_components": True}, "whole number from 1"),
        ({"svd_solver": "lobpcg"}, "one of 'auto', 'covariance_eigh'"),
        ({"whiten": "false"}, "True or False"),
        ({"tol": -1}, "tol is -1.* from 0"),
        ({"iterated_power": -1}, "iterated_power is -1"),
        ({"iterated_power": "many"}, "'auto' or a whole number"),
        ({"n_oversamples": 0}, "n_oversamples is 0"),
        ({"power_iteration_normalizer": "qr"}, "one of 'auto', 'QR'"),
        ({"copy": "no"}, "copy is 'no'"),
        ({"max_iter": 0}, "from 1"),
        ({"random_state": "x"}, "random_state"),
    ],
)
def test_wrong_parameters_are_refused_before_any_read(options, message):
    unreadable = da.from_array(decaying()).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    with pytest.raises(ddr.InputError, match=message):
        ddr.PCA(**options).fit(unreadable)


@every_solver
def test_too_many_components_for_uncounted_rows(solver):
    with pytest.raises(ddr.InputError, match="too many for 4 rows"):
        ddr.PCA(5, svd_solver=solver).fit(masked(decaying(4, 12), rows=3))


def test_uncounted_rows_are_counted_in_the_one_pass():
    model = ddr.PCA(2).fit(masked(decaying()))
    assert (model.n_passes_, model.n_samples_) == (1, 120)


@given(
    n=st.integers(4, 40),
    d=st.integers(2, 9),
    chunks=st.tuples(st.integers(1, 40), st.integers(1, 9)),
    solver=st.sampled_from(SOLVERS),
    seed=st.integers(0, 99),
)
def test_scores_are_uncorrelated_and_leave_the_least_error(n, d, chunks, solver, seed):
    values = decaying(n, d, seed=seed)
    model = ddr.PCA(2, svd_solver=solver, random_state=seed).fit(da.from_array(values, chunks))
    Z = model.transform(values)
    assert_allclose(np.cov(Z.T), np.diag(model.explained_variance_), atol=1e-10)
    least = np.sum(np.linalg.svd(values - values.mean(axis=0), compute_uv=False)[2:] ** 2)
    assert_allclose(np.sum((model.inverse_transform(Z) - values) ** 2), least, atol=1e-9)


@every_solver
@pytest.mark.parametrize(("shape", "rank"), [((5, 60), 4), ((10, 200), 3), ((40, 5), 3)])
def test_no_rounding_error_passes_for_a_component(solver, shape, rank):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        values = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1]))
        with dask.config.set({"dimred.block-size": None}), pytest.warns(match=f"rank {rank} "):
            model = ddr.PCA(whiten=True, svd_solver=solver, random_state=0).fit(values)
        assert np.count_nonzero(model.explained_variance_) == rank


def test_a_leading_component_near_the_resolution_of_float32_is_kept():
    values = np.random.default_rng(0).normal(size=(1000, 3)).astype(np.float32)
    values[:, 0] = np.linspace(1.7e9, 1.7e9 + 300, 1000)
    expected = decomposition.PCA(2, svd_solver="full").fit(values.astype(np.float64))
    assert_allclose(ddr.PCA(2).fit(values).explained_variance_, expected.explained_variance_)


def test_all_components_beside_an_empty_column_give_one_warning():
    values = decaying()
    values[:, 0] = np.nan
    with pytest.warns(ddr.QualityWarning, match="NaN in every row") as caught:
        ddr.PCA().fit(values)
    assert len(caught) == 1
