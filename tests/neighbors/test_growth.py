"""Adding rows to an index."""

import contextlib
import copy
import gc
import pickle

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import dask_dimred as ddr
from dask_dimred.neighbors.stacks import parts_kept
from dask_dimred.storage.scratch import Scratch
from tests.support import exact
from tests.support.data import sheet, topics, values_of

ROWS = sheet(6400)
# These leave three parts, after one merge.
CUTS = [5000, 5600, 6200, 6399]


def lazy(values):
    return da.from_array(values, (900, -1), asarray=False)


def grown(model, X, y=None, cuts=CUTS, wrap=lambda values: values):
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        model.partial_fit(wrap(X[start:stop]), None if y is None else y[start:stop])
    return model


def search(algorithm="partition", k=10, **options):
    return ddr.NearestNeighbors(k, algorithm=algorithm, random_state=0, **options)


def recall(model, X, queries=None, k=None, metric="euclidean"):
    found = np.asarray(model.kneighbors(queries, k, return_distance=False))
    return exact.recall(found, exact.all_distances(X, queries, metric))


@pytest.fixture(scope="module")
def three_parts():
    model = grown(search(), ROWS)
    assert [part.n_rows for part in model.index_.parts] == [5000, 1200, 200]
    return model


@pytest.mark.parametrize(
    ("metric", "sparse", "wrap"),
    [
        ("euclidean", False, lazy),
        ("cosine", False, np.asarray),
        ("inner_product", False, np.asarray),
        ("cosine", True, sp.csr_array),
        ("euclidean", True, lambda values: lazy(sp.csr_array(values))),
    ],
)
def test_exact_search_is_that_of_all_rows(metric, sparse, wrap):
    X = (
        values_of(topics(1500)) * np.random.default_rng(0).random((1500, 300))
        if sparse
        else ROWS[:1500]
    )
    X, queries = X.astype(np.float32), X[::50] + 0.01
    model = grown(search("brute", metric=metric), X, cuts=[1200, 1300, 1497], wrap=wrap)
    assert (model.n_samples_fit_, len(model.index_.parts)) == (1500, 2)
    for asked in (None, queries):
        distances, indices = map(np.asarray, model.kneighbors(asked))
        true = exact.all_distances(X, asked, metric)
        assert_allclose(distances, np.sort(true)[:, :10], rtol=1e-4, atol=1e-7)
        assert_allclose(distances, np.take_along_axis(true, indices, 1), rtol=1e-4, atol=1e-7)


def test_copies_of_a_row_come_by_number_across_parts():
    X = np.tile(ROWS[:10], (150, 1))
    model = grown(search("brute", k=140), X, cuts=[1200, 1300])
    assert_array_equal(model.kneighbors()[1], exact.nearest(X, 140)[1])


def test_the_reported_recall_is_that_of_the_grown_index(three_parts):
    true = recall(three_parts, ROWS)
    assert 0.987 < true < 1
    assert three_parts.recall_ - three_parts.recall_standard_error_ >= 0.99
    assert three_parts.recall_ == pytest.approx(true, abs=0.005)


def test_more_neighbours_and_a_radius_are_measured_on_all_parts(three_parts):
    assert recall(three_parts, ROWS, ROWS[::10], k=60) > 0.985
    graph = three_parts.radius_neighbors_graph(radius=0.5, mode="distance")
    true, found = exact.all_distances(ROWS), graph.tocoo()
    assert_allclose(found.data, true[found.row, found.col])
    assert 0.985 < graph.nnz / (true <= 0.5).sum() <= 1
    assert all((np.diff(row) >= 0).all() for row in np.split(graph.data, graph.indptr[1:-1]))


def test_sparse_leaves_grow():
    X = sp.csr_array(topics(6400))
    model = grown(search(metric="cosine", target_recall=0.95), X, cuts=[5200, 5800])
    assert [part.algorithm for part in model.index_.parts] == ["partition"] * 2
    found = model.kneighbors(X[::16], return_distance=False)
    assert 0.94 < exact.recall(found, exact.all_distances(X, X[::16], "cosine")) < 1


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["graph", "nndescent"])
def test_linked_indexes_grow(algorithm):
    model = grown(search(algorithm), ROWS, cuts=[5000, 6200])
    assert [part.algorithm for part in model.index_.parts] == [algorithm, algorithm, "brute"]
    assert recall(model, ROWS) > 0.985
    assert recall(model, ROWS, sheet(500, seed=1)) > 0.985


@pytest.mark.parametrize(("shift", "noise"), [(20, 1), (0, 1)], ids=["far", "off the sheet"])
def test_rows_of_another_distribution_are_held_to_the_target(shift, noise):
    new = sheet(1200, seed=1) + shift + noise * np.random.default_rng(0).normal(size=(1200, 12))
    model, X = search().fit(ROWS[:5000]), np.vstack([ROWS[:5000], new])
    before = model.n_probes_
    with pytest.warns(match="New rows lie far") if shift else contextlib.nullcontext():
        model.partial_fit(new)
    true = recall(model, X)
    assert true > 0.987
    assert model.recall_ == pytest.approx(true, abs=0.005)
    if shift:  # these have no neighbours among the old rows, whose search need not change
        assert model.n_probes_ == before
        assert recall(model, X, new) > 0.987


def test_the_sample_of_calibrate_is_held_to_the_target_too(three_parts):
    queries = sheet(600, seed=1) + np.random.default_rng(0).normal(size=(600, 12))
    model = copy.copy(three_parts)
    assert recall(model, ROWS, queries) < 0.97
    assert recall(model.calibrate(queries), ROWS, queries) > 0.987
    more = sheet(1500, seed=2)
    assert len(model.partial_fit(more).index_.parts) == 1
    assert recall(model, np.vstack([ROWS, more]), queries) > 0.987


def test_a_small_addition_reads_and_writes_next_to_none_of_a_loaded_index(tmp_path, monkeypatch):
    X = sheet(60_000)
    ddr.save_model(search().fit(da.from_array(X, (20_000, -1))), tmp_path / "index")
    model, moved, read, write = ddr.load_model(tmp_path / "index"), [], Scratch.read, Scratch._write
    old = model.index_.table.files.path

    def reading(files, name, start, stop):
        moved.append((stop - start) * (files.path == old and name.startswith("rows")))
        return read(files, name, start, stop)

    monkeypatch.setattr(Scratch, "read", reading)
    monkeypatch.setattr(Scratch, "_write", lambda *a: moved.append(len(a[2])) or write(*a))
    with dask.config.set({"dimred.block-size": "1MB"}):
        model.partial_fit(lazy(sheet(600, seed=1)))
    assert 600 * 12 * 8 < sum(moved) < X.nbytes / 20
    assert 0.99 < model.recall_ < 1


def test_a_thousand_nights_leave_few_parts_and_rewrite_each_row_a_few_times():
    sizes, written = [10**7], 0
    for _ in range(1000):
        kept = parts_kept(sizes, 10**4)
        sizes = [*sizes[:kept], 10**4 + sum(sizes[kept:])]
        written += sizes[-1]
        assert len(sizes) <= 6
    assert sum(sizes) == 2 * 10**7
    assert written < 20 * 10**7


def test_grown_indexes_are_saved_and_pickled(tmp_path):
    model = search().fit(lazy(ROWS[:5000])).partial_fit(ROWS[5000:6200])
    ddr.save_model(model, tmp_path / "index")
    twins = [ddr.load_model(tmp_path / "index"), pickle.loads(pickle.dumps(model))]
    expected = model.partial_fit(lazy(ROWS[6200:])).kneighbors()[1].compute()
    for twin in twins:
        assert_array_equal(twin.partial_fit(ROWS[6200:]).kneighbors()[1], expected)
        assert twin.recall_ == model.recall_


def test_an_index_without_kept_comparisons_makes_them():
    model, twin = search().fit(ROWS[:5000]), search().fit(ROWS[:5000])
    del twin.recall_comparisons_
    assert twin.partial_fit(ROWS[5000:5100]).recall_ == model.partial_fit(ROWS[5000:5100]).recall_


def test_copies_and_lazy_results_keep_their_answers_and_merged_files_go(scratch):
    model = search("brute").fit(lazy(ROWS[:600]))
    twin, before = copy.deepcopy(model), model.kneighbors()[1]
    model.partial_fit(lazy(ROWS[600:900]))
    assert_array_equal(before, exact.nearest(ROWS[:600], 10)[1])
    assert_array_equal(twin.kneighbors()[1], before)
    del twin, before
    gc.collect()
    assert len(list(scratch.iterdir())) == 1
    assert_array_equal(model.kneighbors()[1], exact.nearest(ROWS[:900], 10)[1])


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (np.zeros((3, 12)), [1, 2, 3], "all zeros"),
        (np.where(np.eye(3, 12), np.nan, 1), [1, 2, 3], "NaN"),
        (np.ones((3, 11)), [1, 2, 3], "11 features"),
        (np.ones((3, 12)), ["a", "b", "c"], "mixes text and numbers"),
        (np.ones((3, 12)), np.ones((3, 2)), "2 column"),
        (np.ones((3, 12)), [1, 2], "inconsistent"),
    ],
)
def test_a_failed_call_changes_nothing(X, y, message):
    model = ddr.KNeighborsClassifier(metric="cosine").fit(ROWS[:100], np.arange(100) % 2)
    before, predicted = dict(vars(model)), model.predict(None)
    with pytest.raises(ddr.InputError, match=message):
        model.partial_fit(X, y)
    assert all(before[name] is value for name, value in vars(model).items())
    assert_array_equal(model.predict(None), predicted)


def test_the_metric_cannot_change():
    model = search().fit(ROWS[:100]).set_params(metric="cosine")
    with pytest.raises(ddr.InputError, match="has the euclidean metric"):
        model.partial_fit(ROWS[:5])


def test_new_classes_take_their_places_among_the_old(tmp_path):
    X, y = ROWS[:1500], np.array(["m", "z"] * 650 + ["a", "m", "plenty", "z"] * 50)
    model = ddr.KNeighborsClassifier(weights="distance")
    ddr.save_model(grown(model, X, y, [1300, 1400], lazy), tmp_path / "model")
    model, queries = ddr.load_model(tmp_path / "model"), sheet(300, seed=1)
    peer = neighbors.KNeighborsClassifier(weights="distance").fit(X, y)
    assert_array_equal(model.classes_, peer.classes_)
    assert_allclose(model.predict_proba(queries), peer.predict_proba(queries))
    model.partial_fit(ROWS[1500:2000], ["b"] * 500, classes=["c"])
    peer.fit(ROWS[:2000], [*y, *["b"] * 500])
    assert model.classes_.tolist() == ["a", "b", "c", "m", "plenty", "z"]
    assert_array_equal(model.predict(queries), peer.predict(queries))


def test_the_regressor_grows():
    X, y = ROWS[:1500], np.random.default_rng(0).normal(size=(1500, 2))
    model = grown(ddr.KNeighborsRegressor(), X, y, [1300, 1400])
    assert_allclose(model.predict(None), neighbors.KNeighborsRegressor().fit(X, y).predict(None))


def test_missing_samples_and_empty_columns_keep_their_numbers():
    X = ROWS[:1500].copy()
    X[[5, 1310]], X[:, 2] = np.nan, np.nan
    xarray = pytest.importorskip("xarray")
    with pytest.warns(ddr.QualityWarning, match="left out"):
        model = grown(search("brute"), X, cuts=[1300], wrap=xarray.DataArray)
    assert model.empty_samples_.tolist() == [5, 1310]
    present = np.delete(np.arange(1500), [5, 1310])
    expected = present[exact.nearest(np.delete(X[present], 2, axis=1), 10)[1]]
    assert_array_equal(model.kneighbors()[1][present], expected)


def test_new_rows_keep_digits_that_the_first_ones_lacked():
    model = search("brute").fit(ROWS[:1300].astype(np.float32)).partial_fit(ROWS[1300:1400])
    assert not model.kneighbors(ROWS[1300:1400], 1)[0].any()
    assert not model.partial_fit(ROWS[1400:2000]).kneighbors(ROWS[1300:2000], 1)[0].any()


def test_a_graph_method_takes_a_grown_index():
    X = ROWS[:1300]
    model = grown(search("brute"), X, cuts=[1200])
    embed = ddr.SpectralEmbedding(random_state=0).fit_transform
    assert_allclose(values_of(embed(X, neighbors=model)), values_of(embed(X)), atol=1e-6)
    assert model._was_fitted_on(X)
    assert not model._was_fitted_on(np.vstack([X[:1200], X[:100]]))


def test_the_extent_is_found_once_and_again_for_new_rows():
    model = search("brute").fit(ROWS[:1500])
    assert model._extent() is model._extent()
    with pytest.warns(ddr.QualityWarning, match="far from the training data"):
        model.partial_fit(ROWS[:100] + 1000)
    model.kneighbors(ROWS[100:200] + 1000)  # with no warning, which would be an error
