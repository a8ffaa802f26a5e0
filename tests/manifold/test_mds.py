from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist, minkowski, pdist
from sklearn import decomposition, manifold
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support import exact
from tests.support.counting import assert_counts_as_planned
from tests.support.data import decaying, sheet, stored, values_of
from tests.support.manifolds import signed_like
from tests.support.stores import WatchedStore


def between(X, others=None, metric="euclidean"):
    return exact.all_distances(X, X if others is None else others, metric)


@pytest.mark.parametrize(
    "metric",
    [
        "euclidean",
        "manhattan",
        "cosine",
        "correlation",
        pytest.param("chebyshev", marks=pytest.mark.xdist_group("pynndescent")),
    ],
)
def test_with_every_row_a_landmark_it_is_scikit_learns(metric, form):
    X = sheet(400)
    theirs = manifold.ClassicalMDS(2, metric="precomputed").fit(between(X, metric=metric))
    model = ddr.ClassicalMDS(2, metric=metric)
    Z = values_of(model.fit_transform(form(X)))
    assert_allclose(signed_like(Z, theirs.embedding_), theirs.embedding_, atol=1e-6)
    assert_allclose(model.eigenvalues_, theirs.eigenvalues_, rtol=1e-6)
    assert_allclose(model.transform(X), Z, atol=1e-9)
    assert bool(model.negative_eigenvalues_.size) == (metric != "euclidean")


@pytest.mark.parametrize(
    ("metric", "p"),
    [("minkowski", 1), (minkowski, 3), (partial(cdist, metric="minkowski"), 1.5)],
    ids=["name", "rows", "blocks"],
)
def test_metric_params_reach_a_name_or_a_function(metric, p, form):
    X = sheet(40)
    theirs = manifold.ClassicalMDS(metric="minkowski", metric_params={"p": p}).fit(X)
    model = ddr.ClassicalMDS(metric=metric, metric_params={"p": p})
    assert_allclose(values_of(model.fit_transform(form(X))), theirs.embedding_, atol=1e-9)
    true, shown = pdist(X, "minkowski", p=p), pdist(theirs.embedding_)
    assert model.stress_ == pytest.approx(np.linalg.norm(true - shown) / np.linalg.norm(true))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "minkowski", "metric_params": {"w": [1, 2]}}, "has 'w'.*multiply the columns"),
        ({"metric_params": {"p": 1}}, "'euclidean' does not take"),
        ({"metric_params": 3}, "metric_params is 3"),
        ({"metric": lambda A, B: A @ B.T}, "from itself"),
    ],
)
def test_a_metric_that_is_not_offered_or_no_distance_is_refused(options, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.ClassicalMDS(**options).fit(decaying())


def test_metric_params_are_saved_recorded_and_compared_by_the_command(run):
    line = "reduce x.zarr out --method mds --n-components 2 --model m --param metric=minkowski"
    first, second = (f'{line} --param metric_params={{"p":{p}}}' for p in (1, 2))
    assert run(first)[0] == 0
    assert ddr.load_model("m").metric_params == {"p": 1}
    (step,) = zarr.open_group("out").attrs["dimred_run"]["steps"]
    assert step["parameters"]["metric_params"] == {"p": 1}
    assert run(first)[0] == 0  # up to date
    assert run(second)[0] == 2  # another result is in the way


def test_euclidean_landmarks_give_the_principal_components_of_all_rows(form):
    X = decaying(1000)
    model = ddr.ClassicalMDS(3, n_landmarks=30, random_state=0)
    scores = decomposition.PCA(3).fit_transform(X)
    assert_allclose(signed_like(model.fit_transform(form(X)), scores), scores, atol=1e-9)


@pytest.mark.parametrize("width", [12, 90], ids=["by-features", "by-kernel-values"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_euclidean_rows_far_from_the_origin_in_many_tiles(width, dtype, form, budget):
    X = (np.tile(decaying(1000, 6), width // 6) + 10_000).astype(dtype)
    budget(2_500_000)
    model = ddr.ClassicalMDS(3, n_landmarks=30, random_state=0)
    Z, pca = values_of(model.fit_transform(form(X))), decomposition.PCA(3, svd_solver="full")
    scores = pca.fit_transform(X.astype(np.float64))
    assert_allclose(signed_like(Z, scores), scores, atol=1e-5 if dtype is np.float32 else 1e-8)
    assert_allclose(model.eigenvalues_, pca.singular_values_**2, rtol=1e-10)


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "precomputed"])
@pytest.mark.parametrize("n_landmarks", [20, 300])
@pytest.mark.usefixtures("small_blocks")
def test_the_tasks_and_requests_are_as_planned(metric, n_landmarks, tmp_path, budget):
    X = decaying(300)
    X = stored(between(X) if metric == "precomputed" else X, tmp_path, (30, 100))
    model = ddr.ClassicalMDS(metric=metric, n_landmarks=n_landmarks, random_state=0)
    budget(8_000_000)
    assert_counts_as_planned(model, X, factor=1.3)


@pytest.mark.parametrize("metric", ["euclidean", "precomputed"])
def test_stress_is_kruskals(metric):
    X = decaying()
    model = ddr.ClassicalMDS(metric=metric).fit(X if metric == "euclidean" else between(X))
    true, shown = pdist(X), pdist(model.embedding_)
    assert model.stress_ == pytest.approx(np.linalg.norm(true - shown) / np.linalg.norm(true))


def test_eurodist_is_as_published(real_data):
    table = pd.read_csv(real_data / "tabular/eurodist.csv", index_col=0)
    published = pd.read_csv(real_data / "tabular/eurodist_cmdscale_published.csv", index_col=0)
    model = ddr.ClassicalMDS(metric="precomputed")
    Z = model.fit_transform(table)
    assert_allclose(signed_like(Z, published.to_numpy()), published, atol=1e-4)
    assert_allclose(model.eigenvalues_, [19538377.09, 11856555.33])
    assert model.negative_eigenvalues_.size == 9


@pytest.mark.parametrize("landmarks", ["uniform", "farthest"])
@pytest.mark.parametrize("chunks", [(1, 300), (64, 64), (300, 7)])
def test_stored_distances_and_those_of_new_rows(landmarks, chunks):
    X, new = decaying(300), decaying(40, seed=1)
    options = {"n_landmarks": 25, "landmarks": landmarks, "random_state": 0}
    model = ddr.ClassicalMDS(3, metric="precomputed", **options)
    Z = model.fit_transform(stored(between(X), {}, chunks))
    pca = decomposition.PCA(3).fit(X)
    signs = np.sign(Z.compute()[0] * pca.transform(X)[0])
    assert_allclose(Z.compute() * signs, pca.transform(X), atol=1e-7)
    assert_allclose(model.transform(between(X)), Z.compute(), atol=1e-7)
    to_new = da.from_array(between(X, new), (15, 70))
    assert_allclose(model.transform(to_new).compute(), model.transform(between(X, new)), atol=1e-9)


def test_only_the_landmarks_rows_are_read_and_checked(tmp_path):
    D = between(decaying(200))
    model = ddr.ClassicalMDS(metric="precomputed", n_landmarks=20, random_state=0)
    Z = model.fit_transform(D)
    D[np.setdiff1d(np.arange(200), model.landmark_indices_)] = np.nan
    stored(D, tmp_path / "d.zarr", (1, 200))
    watched = WatchedStore(LocalStore(tmp_path / "d.zarr", read_only=True))
    assert_allclose(model.fit_transform(ddr.open_matrix(watched)).compute(), Z, atol=1e-9)
    assert list(watched.reads.values()) == [1] * 20


def test_a_model_of_distances_is_saved(tmp_path):
    D = between(decaying())
    model = ddr.ClassicalMDS(metric="precomputed", n_landmarks=20).fit(da.from_array(D, 50))
    ddr.save_model(model, tmp_path)
    loaded = ddr.load_model(tmp_path)
    assert_array_equal(loaded.transform(D), model.transform(D))
    assert_array_equal(values_of(loaded.embedding_), values_of(model.embedding_))


def changed(at, value):
    D = between(decaying())
    D[at] = value
    return D


@pytest.mark.parametrize(
    ("D", "message"),
    [
        (decaying(), "square"),
        (changed((3, 5), 40), "not symmetric"),
        (changed(([3, 5], [5, 3]), -1), "[Nn]egative"),
        (changed((3, 5), np.nan), "NaN"),
        (changed((4, 4), 1), "itself|diagonal"),
        (np.zeros((9, 9)), "nothing to embed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_are_no_distances_is_refused(D, message, form):
    with pytest.raises(ddr.InputError, match=message):
        ddr.ClassicalMDS(metric="precomputed").fit(form(D))


def test_new_rows_need_a_distance_to_every_training_row():
    D = between(decaying())
    model = ddr.ClassicalMDS(metric="precomputed").fit(D)
    with pytest.raises(ddr.InputError, match="120"):
        model.transform(D[:, :50])
    with pytest.raises(ddr.InputError, match=r"[Nn]egative"):
        model.transform(-D)


def test_distances_far_from_euclidean_are_reported():
    with pytest.warns(ddr.QualityWarning, match="far from Euclidean"):
        ddr.ClassicalMDS(6, metric="precomputed").fit(between(sheet(200)) ** 3)


@pytest.mark.parametrize("kind", [ddr.ClassicalMDS, ddr.KernelPCA])
def test_a_direction_that_no_landmark_spans_is_reported(kind, form):
    X = np.pad(np.random.default_rng(0).normal(size=(5000, 5)), ((0, 0), (0, 1)))
    X[:2, 5] = 300
    missed = 100 * X[:, 5].var() / X.var(axis=0).sum()
    with pytest.warns(ddr.QualityWarning, match=f"landmarks miss {missed:.3g}% .* or use PCA"):
        kind(2, n_landmarks=50, random_state=0).fit(form(X))


def test_a_diagonal_that_rounds_below_zero_is_accepted():
    D = between(decaying())
    expected = ddr.ClassicalMDS(metric="precomputed").fit_transform(D)
    found = ddr.ClassicalMDS(metric="precomputed").fit_transform(D - 2e-16 * np.eye(120))
    assert_allclose(found, expected, atol=1e-12)
