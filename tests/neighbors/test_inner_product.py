"""The largest inner products, among rows of unequal length."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr
from dask_dimred.neighbors import probing
from tests.support import exact
from tests.support.data import topics

METRIC = "inner_product"


def unequal(n, seed=0, dtype=np.float32):
    rng = np.random.default_rng(seed)
    return (rng.normal(size=(n, 8)) * rng.lognormal(0, 0.7, (n, 1))).astype(dtype)


def fitted(X, algorithm="brute", **options):
    options |= {"metric": METRIC, "algorithm": algorithm, "random_state": 0}
    return ddr.NearestNeighbors(10, **options).fit(X)


@pytest.mark.parametrize("scale", [1, 1e-25, 1e18])
def test_exact_search_gives_the_negative_products(scale):
    X, queries = scale * unequal(1500), unequal(200, 1) / scale
    X[7] = queries[3] = 0
    distances, indices = fitted(X).kneighbors(queries)
    expected = exact.nearest(X, 10, queries, METRIC)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], rtol=1e-6)


def test_products_that_float32_cannot_tell_apart_are_ranked_rightly():
    X = unequal(800) + np.float32(3000)
    X[:, 0] *= -1
    queries = np.ones((50, 8), np.float32) + unequal(50, 1) / 1e4
    queries[:, 0] = 7
    found = fitted(X).kneighbors(queries)[1]
    assert_array_equal(found, exact.nearest(X, 10, queries, METRIC)[1])


def test_sparse_training_rows_leave_out_themselves():
    X = topics(600)
    distances, indices = fitted(sp.csr_array(X)).kneighbors()
    expected = exact.nearest(X, 10, metric=METRIC)
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0])


@pytest.mark.parametrize("grouped", [False, True])
def test_few_leaves_hold_the_largest_products(grouped, monkeypatch):
    if grouped:
        monkeypatch.setattr(probing, "_MOST_UNGROUPED", 10)
    X, queries = unequal(9000), unequal(500, 1)
    search = fitted(da.from_array(X, (2000, -1)), "partition")
    assert 0 < search.n_probes_ < search.index_.n_leaves / 6
    recall = exact.recall(search.kneighbors(queries)[1], exact.all_distances(X, queries, METRIC))
    assert recall > 0.98
    assert search.recall_ == pytest.approx(recall, abs=0.01)


def test_sparse_rows_are_searched_by_leaves():
    X = topics(3000) * np.random.default_rng(0).lognormal(0, 0.5, (3000, 1))
    search = fitted(sp.csr_array(X), "partition", target_recall=0.95)
    assert search.algorithm_ == "partition"
    assert exact.recall(search.kneighbors()[1], exact.all_distances(X, metric=METRIC)) > 0.94


def test_a_negative_radius_asks_for_products_of_at_least_its_size():
    X = unequal(500)
    graph = fitted(X).radius_neighbors_graph(radius=-12.5, mode="distance")
    distances = exact.all_distances(X, metric=METRIC)
    assert graph.nnz > 500
    assert_allclose(graph.toarray(), np.where(distances <= -12.5, distances, 0), rtol=1e-6)


X = da.from_array(unequal(60)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0), np.float32))


@pytest.mark.parametrize(
    "call",
    [
        lambda: ddr.KNeighborsRegressor(metric=METRIC, weights="distance").fit(X, np.ones(60)),
        lambda: ddr.Isomap(metric=METRIC).fit(X),
        lambda: ddr.UMAP(metric=METRIC).fit(X),
        lambda: ddr.ClassicalMDS(metric=METRIC).fit(X),
        lambda: ddr.LocallyLinearEmbedding().fit(X, neighbors=fitted(unequal(60))),
        lambda: ddr.SpectralEmbedding().fit(X, neighbors=fitted(unequal(60))),
        lambda: ddr.metrics.trustworthiness(X, X, metric=METRIC),
        lambda: ddr.write_anndata(fitted(unequal(60)), X, "cells.zarr"),
        lambda: ddr.metrics.stress(X, X, metric=METRIC),
    ],
)
def test_what_needs_a_distance_refuses_it_before_any_pass(call):
    with pytest.raises(ddr.InputError, match=r"needs a true distance.*'inner_product'"):
        call()


@pytest.mark.parametrize("algorithm", ["graph", "nndescent"], ids=["graph", "descent"])
def test_searches_along_links_are_refused(algorithm):
    with pytest.raises(ddr.InputError, match=f"'{algorithm}'.*Use algorithm='auto'"):
        fitted(X, algorithm)
