"""Kernel PCA's inverse_transform."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import laplacian_kernel

import dask_dimred as ddr
from tests.support.counting import assert_counts_as_planned
from tests.support.data import sheet, stored, topics, values_of

RBF = {"kernel": "rbf", "gamma": 0.2, "alpha": 0.01, "fit_inverse_transform": True}


def centred(n):
    return sheet(n) - sheet(n).mean(axis=0)


def share_missed(X, restored):
    return ((X - restored) ** 2).sum() / ((X - X.mean(axis=0)) ** 2).sum()


@pytest.mark.filterwarnings("ignore:The kernel is indefinite")
@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear", "cosine", "sigmoid", "laplacian"])
def test_with_every_row_a_landmark_it_is_scikit_learns(kernel):
    X, new = np.split(centred(150), [120])
    options = {"gamma": 0.05, "alpha": 0.3, "fit_inverse_transform": True}
    if kernel == "laplacian":  # which scikit-learn takes only as a function of two rows
        theirs = decomposition.KernelPCA(2, kernel=lambda a, b: np.exp(-0.05 * abs(a - b).sum()))
    else:
        theirs = decomposition.KernelPCA(2, kernel=kernel)
    theirs.set_params(**options).fit(X)
    ours = ddr.KernelPCA(2, kernel=kernel, **options).fit(X)
    scores = theirs.transform(new)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores), atol=1e-8)
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-8)
    assert_allclose(ours.X_transformed_fit_, theirs.X_transformed_fit_, atol=1e-9)
    restored = theirs.inverse_transform(theirs.X_transformed_fit_)
    assert ours.inverse_error_ == pytest.approx(share_missed(X, restored))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_on_landmarks_it_comes_close_to_the_regression_on_all_rows(dtype, form, budget):
    X = sheet(700, dtype=dtype)
    budget(6_000_000)
    model = ddr.KernelPCA(4, n_landmarks=120, random_state=0, **RBF)
    Z = model.fit_transform(form(X))
    restored = model.inverse_transform(Z)
    assert isinstance(restored, da.Array) == isinstance(Z, da.Array)
    assert (restored.dtype, values_of(restored).dtype, model.n_passes_) == (dtype, dtype, 3)
    Z, restored = values_of(Z).astype(float), values_of(restored)
    expected = KernelRidge(alpha=0.01, kernel="rbf", gamma=0.2).fit(Z, X).predict(Z)
    assert_allclose(restored, expected, atol=1e-3)
    assert model.inverse_error_ == pytest.approx(share_missed(X, restored), rel=1e-3)


def test_few_landmarks_give_ridge_regression_on_their_nystrom_features():
    X, options = sheet(300), {"alpha": 0.1, "fit_inverse_transform": True, "random_state": 0}
    model = ddr.KernelPCA(3, kernel=laplacian_kernel, kernel_params={"gamma": 0.2}, **options)
    Z = model.set_params(n_landmarks=25).fit_transform(X)
    features = Nystroem("laplacian", gamma=0.2, n_components=25).fit(Z[model.landmark_indices_])
    F = features.transform(Z)
    expected = Ridge(0.1, fit_intercept=False).fit(F, X).predict(F)
    assert_allclose(model.inverse_transform(Z), expected, atol=1e-8)


@pytest.mark.parametrize("n_landmarks", [None, 60])
def test_sparse_rows_give_what_dense_ones_do(n_landmarks):
    X = sp.csr_array(topics(150, 40) / topics(150, 40).max())
    model = ddr.KernelPCA(3, n_landmarks=n_landmarks, random_state=0, **RBF)
    sparse, dense = (model.inverse_transform(model.fit_transform(own)) for own in (X, X.toarray()))
    assert_allclose(sparse, dense, atol=1e-7)


@pytest.mark.parametrize("n_landmarks", [None, 60])
def test_missing_features_and_samples_come_back_missing(n_landmarks, tmp_path):
    X = np.pad(sheet(150), ((1, 0), (1, 0)), constant_values=np.nan)
    model = ddr.KernelPCA(3, n_landmarks=n_landmarks, random_state=0, **RBF)
    expected = model.inverse_transform(model.fit_transform(X[1:, 1:]))
    stored(X, tmp_path / "x.zarr", (40, 2))
    with pytest.warns(ddr.LeftOutWarning):
        Z = model.fit_transform(ddr.open_matrix(tmp_path / "x.zarr", missing="drop"))
    found = model.inverse_transform(Z).compute()
    assert_array_equal(np.isnan(found), np.isnan(X))
    assert_allclose(found[1:, 1:], expected, atol=1e-7)


def test_it_is_planned_and_saved(tmp_path, small_blocks):
    X = stored(sheet(300), tmp_path / "x.zarr", (30, 3))
    model = ddr.KernelPCA(2, n_landmarks=40, random_state=0, **RBF)
    assert ddr.plan(model, X).passes == (3, 3)
    assert_counts_as_planned(model, X, factor=1.3)
    Z = model.fit_transform(X).compute()
    ddr.save_model(model, tmp_path / "m.zarr")
    loaded = ddr.load_model(tmp_path / "m.zarr")
    assert_array_equal(loaded.inverse_transform(Z), model.inverse_transform(Z))


def test_on_worker_processes_and_with_kept_stages(client, tmp_path):
    X, model = sheet(200), ddr.KernelPCA(2, n_landmarks=40, random_state=0, **RBF)
    expected = model.inverse_transform(model.fit_transform(X))
    with dask.config.set({"dimred.resume": "inverse"}):
        Z = model.fit_transform(stored(X, tmp_path / "x.zarr", (50, 3)))
    assert_allclose(model.inverse_transform(Z).compute(), expected, atol=1e-7)


def test_coefficients_that_outgrow_the_memory_are_refused_before_the_fit(budget):
    wide = sp.hstack([topics(400, 60), sp.csr_array((400, 300_000))], format="csr")
    budget(100_000_000)
    with pytest.raises(ddr.InputError, match=r"learn-inverse.* fewer landmarks"):
        ddr.KernelPCA(2, n_landmarks=200, **RBF).fit(wide)


def test_an_inverse_that_is_worse_than_the_mean_is_reported():
    with pytest.warns(ddr.QualityWarning, match="their mean would be closer"):
        ddr.KernelPCA(2, fit_inverse_transform=True).fit(sheet(100) + 50)


def test_it_needs_to_be_learnt_and_to_be_given_scores():
    with pytest.raises(NotFittedError, match="fit_inverse_transform=True"):
        ddr.KernelPCA(2).fit(sheet(50)).inverse_transform(np.ones((1, 2)))
    model = ddr.KernelPCA(2, **RBF).fit(sheet(50))
    with pytest.raises(ddr.InputError, match="expecting 2"):
        model.inverse_transform(np.ones((1, 5)))
    with pytest.raises(ddr.InputError, match="NaN"):
        model.inverse_transform([[0, np.nan]])
