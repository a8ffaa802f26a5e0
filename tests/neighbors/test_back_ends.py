"""One contract for every back end."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr
from dask_dimred.neighbors import recall as calibration
from tests.support import exact
from tests.support.data import masked, sheet, sparse_blocks, stored, topics

K = 8
TARGET = 0.97
METRICS = ["euclidean", "manhattan", "cosine", "correlation"]
OF_ANGLES_AND_LENGTHS = ["euclidean", "cosine", "correlation"]


@pytest.fixture(autouse=True)
def _many_segments():
    with dask.config.set({"dimred.block-size": 40_000}):
        yield


@pytest.fixture(params=["brute", "partition", "graph", "nndescent"])
def algorithm(request):
    return request.param


def fitted(X, algorithm, **options):
    options = {"n_neighbors": K, "target_recall": TARGET, "random_state": 0, **options}
    return ddr.NearestNeighbors(algorithm=algorithm, **options).fit(X)


def check(search, X, queries=None, metric="euclidean", tolerance=1e-9):
    """Check an answer against all distances, and give its recall."""
    distances, indices = dask.compute(*search.kneighbors(queries))
    true = exact.all_distances(X, queries, metric)
    assert_allclose(distances, np.take_along_axis(true, indices, axis=1), tolerance, 1e-12)
    assert (np.diff(distances) >= 0).all()
    assert np.diff(np.sort(indices)).all()
    recall = exact.recall(indices, true)
    assert recall >= (TARGET - 0.015 if search.n_probes_ else 1)
    return recall


def with_metrics(*of_nndescent, of_graph=()):
    """pynndescent compiles for minutes for each kind of distance, so it takes only some."""
    pairs = [*itertools.product(["brute", "partition"], METRICS)]
    pairs += [("nndescent", metric) for metric in of_nndescent]
    pairs += [("graph", metric) for metric in of_graph]
    return pytest.mark.parametrize(("algorithm", "metric"), pairs)


@with_metrics(*OF_ANGLES_AND_LENGTHS, of_graph=OF_ANGLES_AND_LENGTHS)
def test_training_rows_and_new_rows_reach_the_recall_that_is_reported(algorithm, metric):
    values = sheet()
    search = fitted(stored(values, {}, (700, 5)), algorithm, metric=metric)
    assert search.algorithm_ == algorithm
    assert search.index_.n_segments >= 7
    assert check(search, values, metric=metric) == pytest.approx(search.recall_, abs=0.01)
    check(search, values, da.from_array(sheet(500, seed=1), 130), metric)


@with_metrics("manhattan")
def test_sparse_rows(algorithm, metric):
    values, new = topics(2000), topics(200, seed=1)
    search = fitted(sparse_blocks(values.toarray(), (700, 120)), algorithm, metric=metric)
    assert search.algorithm_ == algorithm
    for queries in (None, new, new.toarray()):
        check(search, values, queries, metric, 1e-7)


def test_one_seed_gives_one_answer_under_any_chunking(algorithm):
    values = sheet(1500)
    forms = [
        values,
        da.from_array(values, (211, 5)),
        masked(values, 400),
        stored(values, {}, (9, 12)),
    ]
    first, *others = (dask.compute(*fitted(X, algorithm).kneighbors()) for X in forms)
    for other in others:
        assert_array_equal(other, first)


def test_a_query_does_not_depend_on_those_beside_it(algorithm):
    search, new = fitted(sheet(), algorithm, target_recall=0.7), sheet(300, seed=1)
    together = search.kneighbors(new)[1]
    assert_array_equal(search.kneighbors(new[::-1])[1][::-1], together)
    assert_array_equal(search.kneighbors(masked(new))[1].compute(), together)
    assert_array_equal(search.kneighbors(sp.csr_array(new[7:8]))[1], together[7:8])


@pytest.mark.parametrize(
    "change",
    [
        lambda X: (X + 10_000).astype(np.float32),
        lambda X: X + 1e9,
        lambda X: X * 1e-30,
        lambda X: (X * 1e25).astype(np.float32),
        lambda X: (228 + 27 * X).astype(np.uint8),
    ],
    ids=["float32-far", "float64-far", "tiny", "huge", "uint8"],
)
def test_rows_of_any_place_and_size(algorithm, change):
    values = change(sheet(1500))
    check(fitted(da.from_array(values, 400), algorithm), values, tolerance=1e-6)


def test_one_dense_cluster_among_sparse_ones_sorted_by_cluster(algorithm):
    parts = [sheet(600, seed=1), 50 + 1e-5 * sheet(1800), 100 + 5 * sheet(600, seed=2)]
    values = np.vstack(parts)
    search = fitted(da.from_array(values, 500), algorithm)
    assert search.algorithm_ == algorithm
    check(search, values)


def test_half_of_the_rows_are_one_row(algorithm):
    values = sheet()
    values[::2] = values[0]
    search = fitted(da.from_array(values, 500), algorithm)
    check(search, values)
    indices = search.kneighbors()[1].compute()
    assert_array_equal(indices[0], np.arange(2, 2 * K + 2, 2))
    assert_array_equal(indices[2998], np.arange(0, 2 * K, 2))
    graph = search.kneighbors_graph(mode="distance").compute()
    assert_array_equal(np.diff(graph.indptr), K)  # edges of length zero stay


def test_all_rows_are_equal(algorithm):
    distances, indices = fitted(np.ones((900, 12)), algorithm).kneighbors()
    assert not distances.any()
    assert_array_equal(indices[[0, 899]], [np.arange(1, K + 1), np.arange(K)])


@pytest.mark.parametrize("k", [1, 60, 599])
def test_other_neighbour_counts_than_that_of_the_fit(algorithm, k):
    values = sheet(600)
    indices = fitted(values, algorithm).kneighbors(n_neighbors=k, return_distance=False)
    assert exact.recall(indices, exact.all_distances(values)) >= TARGET - 0.015


@pytest.mark.parametrize("queries", [None, sheet(400, seed=1)], ids=["training", "new"])
def test_a_radius(algorithm, queries):
    values = sheet()
    search = fitted(da.from_array(values, 700), algorithm, radius=0.4)
    true = exact.all_distances(values, queries)
    queries = None if queries is None else da.from_array(queries, 150)
    graph = search.radius_neighbors_graph(queries, mode="distance")
    assert sp.issparse(graph._meta)
    edges = graph.compute().tocoo()
    assert edges.shape == true.shape
    assert_allclose(edges.data, true[edges.row, edges.col])
    assert edges.data.max() <= 0.4
    assert edges.nnz / (true <= 0.4).sum() >= (1 if algorithm == "brute" else TARGET - 0.015)
    distances, indices = dask.compute(*search.radius_neighbors(queries))
    assert_array_equal(np.concatenate(indices), edges.col)
    assert all((np.diff(row) >= 0).all() for row in distances)


def test_the_measured_recall_does_not_depend_on_how_the_exact_search_is_cut(monkeypatch):
    values = sheet()
    values[:40] = values[0]  # so that some rows have more ties than neighbours
    whole = fitted(values, "partition")
    monkeypatch.setattr(calibration, "_SECONDS_PER_TASK", 1e-9)
    cut = fitted(values, "partition")
    assert (cut.n_probes_, cut.recall_) == (whole.n_probes_, whole.recall_)
    assert check(cut, values) == pytest.approx(cut.recall_, abs=0.015)


def test_on_worker_processes(algorithm, client, tmp_path):
    values = sheet()
    search = fitted(stored(values, tmp_path / "x.zarr", (700, 12)), algorithm)
    check(search, values)
    check(search, values, da.from_array(sheet(300, seed=1), 100))
