import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist
from sklearn import manifold, neighbors
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support import manifolds
from tests.support.data import sparse_blocks, stored, values_of
from tests.support.manifolds import roll, signed_like, worst_r2

X = roll(700)[0]
NEW = X[:40] + 0.1
SEARCH = neighbors.KNeighborsTransformer(n_neighbors=12).fit(X)
GRAPH, DISTANCES = SEARCH.transform(X), cdist(X, X)


def isomap(**options):
    usual = {"n_neighbors": 8, "metric": "precomputed", "random_state": 0}
    return ddr.Isomap(**{**usual, "short_circuits": "ignore", **options})


@pytest.fixture(scope="module")
def theirs():
    return manifold.Isomap(n_neighbors=8, eigen_solver="dense").fit(X)


@pytest.mark.parametrize(
    "listed",
    [
        SEARCH.transform,
        lambda rows: sparse_blocks(SEARCH.transform(rows).toarray(), (150, 300)),
        lambda rows: cdist(rows, X),
        lambda rows: da.from_array(cdist(rows, X), ((30, 0, len(rows) - 30), 300)),
    ],
    ids=["sparse", "lazy sparse with no diagonal", "dense", "lazy dense"],
)
def test_isomap_of_the_distances_is_that_of_the_features(listed, theirs, monkeypatch):
    monkeypatch.setattr("dask_dimred.graph.precomputed._TALLEST_BATCH", 200)
    model = isomap()
    assert_allclose(values_of(model.fit_transform(listed(X))), theirs.embedding_, atol=1e-6)
    assert_allclose(values_of(model.transform(listed(NEW))), theirs.transform(NEW), atol=1e-6)
    assert model.n_passes_ == 1


def test_our_lazy_graph_of_many_batches_serves_on_workers(client, tmp_path, monkeypatch):
    monkeypatch.setattr("dask_dimred.graph.precomputed._TALLEST_BATCH", 700)
    rows, truth = roll(3000)
    search = ddr.NearestNeighbors(10).fit(da.from_array(rows, 1000))
    model = isomap(n_neighbors=10, n_landmarks=40)
    assert worst_r2(model.fit_transform(search.kneighbors_graph(mode="distance")), truth) > 0.99
    ddr.save_model(model, tmp_path / "m.zarr")
    again = search.kneighbors_graph(da.from_array(rows, 1000), mode="distance")
    assert_allclose(
        ddr.load_model(tmp_path / "m.zarr").transform(again), model.embedding_, atol=1e-8
    )


def test_a_stored_matrix_is_planned_and_read(tmp_path, theirs):
    stored(DISTANCES, tmp_path / "d.zarr", (200, 350))
    lazy = ddr.open_matrix(tmp_path / "d.zarr")
    assert "read-neighbours" in str(ddr.plan(isomap(), lazy))
    assert_allclose(isomap().fit_transform(lazy), theirs.embedding_, atol=1e-6)


def test_a_matrix_in_columns_that_outgrows_a_task_is_copied(tmp_path, budget, monkeypatch):
    monkeypatch.setattr("dask_dimred.graph.capacity._ROWS_IN_FLOAT64", 100)
    rows, truth = roll(1500)
    stored(cdist(rows, rows), tmp_path / "d.zarr", (1500, 50))
    budget(9_000_000)
    model = isomap(n_landmarks=40).fit(ddr.open_matrix(tmp_path / "d.zarr"))
    assert worst_r2(model.embedding_, truth) > 0.98
    with pytest.raises(ddr.InputError, match="Multiply X by a constant"):
        isomap(n_landmarks=40).fit(1e40 * GRAPH)


@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_a_radius_keeps_the_entries_within_it(kind):
    options = {"n_neighbors": None, "radius": 4.0}
    model = isomap(**options).fit(kind(DISTANCES))
    expected = manifold.Isomap(eigen_solver="dense", **options).fit(X)
    assert_allclose(model.embedding_, expected.embedding_, atol=1e-6)
    assert_allclose(model.transform(kind(cdist(NEW, X))), expected.transform(NEW), atol=1e-6)
    line = isomap(n_components=1, **options).fit(kind(cdist(*[np.arange(50.0)[:, None]] * 2)))
    assert_allclose(np.abs(line.transform(kind([60 - np.arange(50.0)]))), [[35.5]])


def test_ties_go_to_the_lower_row_and_stored_zeros_are_edges():
    rows = np.vstack([np.indices((12, 9)).reshape(2, -1).T, np.zeros((9, 2))])
    lengths = cdist(rows, rows)
    every = sp.csr_array((lengths.ravel(), np.indices(lengths.shape).reshape(2, -1)))
    for given in (lengths, every):
        assert_allclose(
            isomap(n_neighbors=6).fit_transform(given), manifolds.isomap(rows, 6), atol=1e-9
        )


def test_an_edge_with_two_lengths_has_the_lesser():
    graph = neighbors.kneighbors_graph(X, 8, mode="distance")
    graph.data *= np.random.default_rng(0).uniform(1, 2, graph.nnz)
    assert_allclose(isomap().fit(graph).dist_matrix_, csgraph.dijkstra(graph, directed=False))


def test_components_are_joined_by_a_dense_matrix_and_refused_in_a_graph(form):
    starts = np.array([0, 30, 100, 135, 300])
    rows = (starts[:, None] + np.random.default_rng(0).random((5, 6))).reshape(-1, 1)
    with pytest.warns(ddr.QualityWarning, match="5 connected components"):
        Z = isomap(n_neighbors=5, n_components=1).fit_transform(form(cdist(rows, rows)))
    assert_allclose(signed_like(Z, rows - rows.mean()), rows - rows.mean(), atol=1e-9)
    with pytest.raises(ddr.InputError, match=r"5 connected components.* no distances by which"):
        isomap(n_neighbors=5).fit(neighbors.kneighbors_graph(rows, 5, mode="distance"))


def test_cross_validation_cuts_the_columns_too():
    def scores(model, given):
        pipeline = make_pipeline(model, neighbors.KNeighborsRegressor())
        return cross_val_score(pipeline, given, X[:, 1], cv=2)

    assert_allclose(scores(isomap(), DISTANCES), scores(manifold.Isomap(n_neighbors=8), X))


def changed(row, column, value):
    values = DISTANCES.copy()
    values[row, column] = value
    return values


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (GRAPH, {"n_neighbors": 13}, "lists 12 neighbour.s. apart from itself"),
        (GRAPH, {"landmarks": "kmeans", "n_landmarks": 50}, "Use landmarks='uniform'"),
        (GRAPH[:600], {}, "must be square"),
        (changed(5, 9, -1), {}, "Row 5 .* -1 in column 9"),
        (changed(5, 9, np.nan), {}, "NaN at row 5"),
        (np.exp(-DISTANCES), {}, "1 on its diagonal"),
        (neighbors.kneighbors_graph(X, 12), {}, "mode='distance'"),
    ],
    ids=["too few", "kmeans", "oblong", "negative", "NaN", "similarities", "connectivity"],
)
def test_what_is_no_graph_of_distances_is_refused(given, options, message):
    with pytest.raises(ddr.InputError, match=message):
        isomap(**options).fit(given)


def test_a_graph_of_ones_and_short_lists_of_new_rows_are_told():
    with pytest.warns(ddr.QualityWarning, match="equally near"):
        model = isomap().fit(neighbors.kneighbors_graph(X, 8))
    with pytest.raises(ddr.InputError, match=r"Row 0 .* lists 7 neighbour"):
        model.transform(SEARCH.kneighbors_graph(NEW, 7, mode="distance"))


def test_a_graph_too_large_for_a_task_is_refused_before_it_is_read(budget):
    budget(12_000_000)
    unread = sp.csr_array((200_000, 200_000))
    with pytest.raises(ddr.InputError, match="graph has 200,000 rows, and a task"):
        isomap().fit(unread)


def test_umap_lays_out_a_graph_and_places_new_rows():
    model = ddr.UMAP(13, metric="precomputed", n_epochs=100, random_state=0)
    Z = model.fit_transform(GRAPH)
    assert manifold.trustworthiness(X, Z) > 0.98
    assert np.isnan(model.trustworthiness_)
    assert_array_equal(model.transform(GRAPH), Z)
    assert np.median(np.linalg.norm(model.transform(cdist(NEW, X)) - Z[:40], axis=1)) < 0.5
