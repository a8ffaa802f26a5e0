"""Kernel PCA with kernel="precomputed"."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.metrics.pairwise import rbf_kernel
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support.counting import assert_counts_as_planned
from tests.support.data import sheet, stored, values_of
from tests.support.stores import WatchedStore

X, NEW = np.split(sheet(230), [200])
K, TO_NEW = rbf_kernel(X, gamma=0.2), rbf_kernel(NEW, X, gamma=0.2)


def given(k=3, **options):
    return ddr.KernelPCA(k, kernel="precomputed", random_state=0, **options)


def test_with_every_row_a_landmark_it_is_scikit_learns(form):
    ours, theirs = given(), decomposition.KernelPCA(3, kernel="precomputed")
    assert_allclose(values_of(ours.fit_transform(form(K))), theirs.fit_transform(K), atol=1e-9)
    assert_allclose(values_of(ours.transform(form(TO_NEW))), theirs.transform(TO_NEW), atol=1e-9)
    assert_allclose(ours.eigenvectors_, theirs.eigenvectors_, atol=1e-9)
    assert ours.captured_share_ == pytest.approx(1)


@pytest.mark.parametrize("chunks", [(1, 200), (64, 64), (200, 7)])
def test_landmarks_give_what_they_give_from_the_features(chunks):
    named = ddr.KernelPCA(3, kernel="rbf", gamma=0.2, n_landmarks=25, random_state=0).fit(X)
    model = given(n_landmarks=25)
    Z = model.fit_transform(stored(K, {}, chunks))
    assert_allclose(Z.compute(), named.transform(X), atol=1e-8)
    assert_allclose(model.transform(TO_NEW), named.transform(NEW), atol=1e-8)
    assert_allclose(model.eigenvectors_.compute(), Z / np.sqrt(named.eigenvalues_), atol=1e-8)
    assert model.captured_share_ == pytest.approx(named.captured_share_)
    assert model.captured_share_ < 0.99


@pytest.mark.parametrize("n_landmarks", [None, 25])
def test_a_constant_for_each_row_and_for_each_column_changes_nothing(n_landmarks):
    down, across = np.random.default_rng(0).normal(size=(2, 200))
    plain, shifted = (given(n_landmarks=n_landmarks) for _ in range(2))
    Z = shifted.fit_transform(K + down[:, None] + across)
    assert_allclose(Z, plain.fit_transform(K), atol=1e-8)
    assert_allclose(shifted.transform(TO_NEW + across), plain.transform(TO_NEW), atol=1e-8)


def test_only_the_rows_of_the_landmarks_and_of_the_sample_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr("dask_dimred.manifold.landmarks._TRIAL_ROWS", 30)
    stored(K, tmp_path / "k.zarr", (1, 200))
    watched = WatchedStore(LocalStore(tmp_path / "k.zarr", read_only=True))
    given(n_landmarks=20).fit_transform(ddr.open_matrix(watched)).compute()
    assert sum(watched.reads.values()) == 20 + 30


@pytest.mark.parametrize("n_landmarks", [20, 200])
@pytest.mark.usefixtures("small_blocks")
def test_the_tasks_and_requests_are_as_planned(n_landmarks, tmp_path, budget):
    budget(8_000_000)
    assert_counts_as_planned(
        given(n_landmarks=n_landmarks), stored(K, tmp_path, (30, 100)), factor=1.3
    )


def test_a_model_is_saved(tmp_path):
    model = given(n_landmarks=20).fit(da.from_array(K, 50))
    ddr.save_model(model, tmp_path)
    loaded = ddr.load_model(tmp_path)
    assert_array_equal(loaded.transform(TO_NEW), model.transform(TO_NEW))
    assert_array_equal(loaded.eigenvectors_, model.eigenvectors_)


def test_the_command_reduces_a_stored_kernel(run):
    stored(K, "k.zarr", (50, 200))
    assert (
        run("reduce k.zarr out --method kpca --n-components 3 --param kernel=precomputed")[0] == 0
    )
    expected = decomposition.KernelPCA(3, kernel="precomputed").fit_transform(K)
    assert_allclose(ddr.open_matrix("out", "embedding"), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        (X, {}, "kernel matrix must be square.* another kernel"),
        (np.triu(K), {}, "not symmetric"),
        (np.where(np.eye(200), np.nan, K), {}, "NaN at row 0, column 0"),
        (np.ones((9, 9)), {}, "nothing to embed"),
        (sp.csr_array(K), {}, "Make it dense"),
        (K, {"landmarks": "farthest"}, "needs features"),
        (K, {"fit_inverse_transform": True}, "needs the rows' features"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_it_cannot_serve_is_refused(matrix, options, message):
    with pytest.raises(ddr.InputError, match=message):
        given(**options).fit(matrix)


def test_distances_in_place_of_a_kernel_are_reported():
    with pytest.warns(ddr.QualityWarning) as heard:
        given().fit(1 - K)
    assert any("use ClassicalMDS" in str(each.message) for each in heard)


def test_folds_are_not_cut_from_a_kernel():
    with pytest.raises(ddr.InputError, match="which folds would cut"):
        ddr.select_n_components(given(), K, np.arange(200) % 2)
