"""What the four methods share: landmarks, and for two of them the search."""

import gc

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn import neighbors
from sklearn.base import clone
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support.data import decaying, stored, values_of
from tests.support.manifolds import roll, worst_r2
from tests.support.stores import WatchedStore

GRAPH_METHODS = {
    "isomap": ddr.Isomap(n_neighbors=10),
    "lle": ddr.LocallyLinearEmbedding(n_neighbors=12, method="ltsa", eigen_solver="landmark"),
}
METHODS = {"kernel-pca": ddr.KernelPCA(2), "mds": ddr.ClassicalMDS(), **GRAPH_METHODS}

every_method = pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
graph_methods = pytest.mark.parametrize("method", GRAPH_METHODS.values(), ids=GRAPH_METHODS)


def made(method, **options):
    return clone(method).set_params(**{"random_state": 0, **options})


@pytest.mark.parametrize("landmarks", ["uniform", "kmeans", "farthest"])
def test_a_seed_gives_all_methods_the_same_landmarks_in_any_chunking(landmarks):
    X = roll(2500)[0]
    forms = X, X, da.from_array(X, (700, 2)), da.from_array(X, 333)
    chosen = [
        made(method, n_landmarks=150, landmarks=landmarks).fit(form).landmark_indices_
        for method, form in zip(METHODS.values(), forms, strict=True)
    ]
    assert np.unique(chosen[0]).size == 150
    assert_array_equal(chosen, [chosen[0]] * 4)


def test_kmeans_landmarks_lie_closest_on_average_and_farthest_ones_at_worst():
    X = decaying(3000)
    gaps = {
        how: cdist(
            X, X[made(ddr.KernelPCA(2), n_landmarks=40, landmarks=how).fit(X).landmark_indices_]
        ).min(axis=1)
        for how in ("uniform", "kmeans", "farthest")
    }
    assert min(gaps, key=lambda how: gaps[how].mean()) == "kmeans"
    assert min(gaps, key=lambda how: gaps[how].max()) == "farthest"


def test_the_default_count_follows_the_rows_and_the_memory(budget):
    X = da.from_array(decaying(2500), 500)
    assert ddr.KernelPCA(2).fit(X[:600]).n_landmarks_ == 600
    usual = ddr.KernelPCA(2).fit(X).n_landmarks_
    budget(20_000_000)
    assert 50 < ddr.KernelPCA(2).fit(X).n_landmarks_ < usual < 2500


@every_method
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_landmarks": 2}, "need at least 3"),
        ({"n_landmarks": 0.5}, "n_landmarks is 0.5"),
        ({"landmarks": "random"}, "landmarks is 'random'"),
        ({"n_components": 0.9}, "n_components is 0.9"),
        ({"n_landmarks": 40_000}, r"needs [\d.]+ GiB .* fewer landmarks"),
    ],
)
def test_bad_landmarks_are_refused_before_any_read(method, options, message, tmp_path, budget):
    stored(decaying(50_000, 3), tmp_path / "x.zarr", (10_000, 3))
    watched = WatchedStore(LocalStore(tmp_path / "x.zarr", read_only=True))
    budget(10**9)
    with pytest.raises(ddr.InputError, match=message):
        made(method, **options).fit(ddr.open_matrix(watched))
    assert not watched.reads


@every_method
def test_equal_rows_are_refused(method, form):
    with pytest.raises(ddr.InputError, match="All rows of X are equal"):
        made(method).fit(form(np.tile([1.0, 2, 3], (500, 1))))


@every_method
def test_scratch_files_go_with_the_model_and_its_results(method, scratch):
    model = made(method, n_landmarks=200)
    Z = model.fit_transform(da.from_array(roll(2500)[0], 900))
    del model
    gc.collect()
    assert np.isfinite(Z.compute()).all()
    del Z
    gc.collect()
    assert not [path for path in scratch.rglob("*") if path.is_file()]


@graph_methods
@pytest.mark.parametrize("algorithm", ["brute", "partition", "nndescent"])
def test_every_back_end_unrolls(method, algorithm):
    X, truth = roll(5000)
    model = made(method, n_landmarks=900, neighbors_algorithm=algorithm)
    assert worst_r2(model.fit_transform(da.from_array(X, 1300)), truth) > 0.97
    assert model.recall_ >= 0.99


@graph_methods
def test_one_search_serves_a_sweep(method, form):
    X = form(roll(3000)[0])
    search = ddr.NearestNeighbors(target_recall=1, random_state=3).fit(X)
    for k in (9, 14):
        model = made(method, n_neighbors=k, n_landmarks=200, target_recall=1)
        expected = values_of(model.fit_transform(X))
        assert_allclose(values_of(model.fit_transform(X, neighbors=search)), expected, atol=1e-6)
        assert model.n_passes_ == 1
    del search
    gc.collect()
    assert_allclose(values_of(model.transform(X)), expected, atol=0.02 * np.ptp(expected))


@graph_methods
def test_a_search_of_other_data_is_refused(method):
    X = roll(500)[0]
    for search, message in [
        (ddr.NearestNeighbors().fit(X[::-1]), "other rows"),
        (ddr.NearestNeighbors().fit(X[:400]), "400 x 3"),
        (ddr.NearestNeighbors(metric="cosine").fit(X), "cosine metric"),
        (neighbors.NearestNeighbors().fit(X), "must be a dask_dimred.NearestNeighbors"),
    ]:
        with pytest.raises(ddr.InputError, match=message):
            made(method).fit(X, neighbors=search)
