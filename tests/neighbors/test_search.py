"""Exact results, the choice of a back end, measured recall, and bad input."""

import collections
import logging
import shutil

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from dask.array.utils import assert_eq
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import dask_dimred as ddr
from dask_dimred.neighbors import probing, tuning
from tests.support import exact
from tests.support.data import counts, decaying, sheet, stored, topics


@given(
    arrays(np.int8, st.tuples(st.integers(2, 90), st.integers(1, 5)), elements=st.integers(-2, 2)),
    st.sampled_from(["euclidean", "manhattan"]),
    st.sampled_from([np.asarray, sp.csr_array]),
    st.data(),
)
def test_ties_go_to_the_lower_row_number(values, metric, form, data):
    k = data.draw(st.integers(1, len(values) - 1))
    with dask.config.set({"dimred.block-size": 400}):
        found = ddr.NearestNeighbors(k, metric=metric).fit(form(values)).kneighbors()
    assert_array_equal(found, exact.nearest(values, k, metric=metric))


@pytest.mark.parametrize("mode", ["connectivity", "distance"])
@pytest.mark.parametrize("queries", [None, decaying(40, seed=0) + 0.01], ids=["training", "new"])
@pytest.mark.parametrize("method", ["kneighbors_graph", "radius_neighbors_graph"])
def test_graphs_are_those_of_scikit_learn(method, queries, mode):
    theirs = getattr(neighbors.NearestNeighbors().fit(decaying()), method)(queries, mode=mode)
    ours = getattr(ddr.NearestNeighbors().fit(decaying()), method)(queries, mode=mode)
    assert type(ours) is sp.csr_matrix
    assert_allclose(ours.toarray(), theirs.toarray(), atol=1e-12)


@pytest.mark.usefixtures("small_blocks")
def test_lazy_results_declare_their_true_type_and_chunks():
    values = decaying(dtype=np.float32)
    lazy, eager = (ddr.NearestNeighbors().fit(X) for X in (da.from_array(values, 50), values))
    for ours, expected in zip(lazy.kneighbors(), eager.kneighbors(), strict=True):
        assert ours.numblocks[0] > 1
        assert_eq(ours, expected)
    assert eager.kneighbors()[0].dtype == np.float32


def test_queries_keep_more_digits_than_the_training_rows_have():
    search = ddr.NearestNeighbors(1).fit(np.float32([[1e6], [0]]))
    assert search.kneighbors([[1e6 + 1e-3]])[0] == pytest.approx(1e-3)


def test_a_high_power_neither_underflows_nor_overflows():
    search = ddr.NearestNeighbors(2, p=200).fit([[0, 0], [0.003, 0], [0.001, 0], [900, 0]])
    assert_allclose(search.kneighbors()[0][[0, 3]], [[0.001, 0.003], [899.997, 899.999]])


def test_a_radius_takes_in_the_float32_distance_that_was_reported():
    values = np.round(3 * decaying()).astype(np.float32)
    search = ddr.NearestNeighbors().fit(values)
    for row, distances in zip(values[:20], search.kneighbors(values[:20])[0], strict=True):
        (within,) = search.radius_neighbors(row[None], distances[-1])[0]
        assert within[-1] == distances[-1]


@pytest.mark.parametrize(
    ("metric", "values", "message"),
    [
        ("euclidean", np.array([[0], [100], [1]]) + 17 * 10**17, r"beyond 2\*\*53"),
        ("haversine", [[0.8, 0.1], [48.8, 2.3], [0.7, 0.2]], "row 1 .* has no latitude"),
        ("spearmanr", [[1, 2], [2, 1], [3, 3]], "row 2 .* is constant"),
    ],
)
def test_rows_that_a_metric_would_misjudge_are_refused(metric, values, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.NearestNeighbors(1, metric=metric).fit(values)


def test_small_angles_in_float32():
    values = (1000 + decaying()).astype(np.float32)
    distances, indices = ddr.NearestNeighbors(metric="cosine").fit(values).kneighbors()
    expected = exact.nearest(values, 5, metric="cosine")
    assert_array_equal(indices, expected[1])
    assert_allclose(distances, expected[0], rtol=1e-5)


@pytest.mark.parametrize(
    ("metric", "options", "values"),
    [
        ("chebyshev", {}, decaying()),
        ("minkowski", {"p": 3}, decaying()),
        ("jaccard", {}, counts() > 0),
        ("jaccard", {}, sp.csr_array(counts() > 0)),
        ("hamming", {}, sp.csr_array(counts() + 1e8 * (counts() > 0))),
        ("chebyshev", {}, sp.csr_array(counts() + 1e8 * (np.arange(12) == 3))),
        ("correlation", {}, sp.csr_array(decaying() + 1e7)),
    ],
)
def test_other_metrics_and_sparse_rows_far_from_the_origin(metric, options, values):
    distances, _ = ddr.NearestNeighbors(metric=metric, **options).fit(values).kneighbors()
    assert_allclose(distances, exact.nearest(values, 5, None, metric, **options)[0], atol=1e-6)


@pytest.mark.parametrize(
    ("X", "options", "line"),
    [
        (sheet(500), {}, "brute: exact search of 500 rows is quick"),
        (sheet(500), {"algorithm": "partition", "target_recall": 1}, "brute: target_recall is 1"),
        (sheet(60_000), {}, "partition: dense rows"),
    ],
)
def test_auto_says_why(X, options, line, caplog):
    with caplog.at_level(logging.INFO, "dask_dimred"):
        search = ddr.NearestNeighbors(**options).fit(X)
    assert f"Neighbours by {line}" in caplog.text
    assert line.startswith(search.algorithm_)


def test_a_higher_target_takes_more_probes():
    values = sheet(4000)
    true, efforts = exact.all_distances(values), []
    for target in (0.6, 0.9, 0.999):
        search = ddr.NearestNeighbors(algorithm="partition", target_recall=target, random_state=0)
        found = exact.recall(search.fit(values).kneighbors()[1], true)
        assert search.recall_ >= target
        assert found == pytest.approx(search.recall_, abs=3 * search.recall_standard_error_ + 1e-3)
        efforts.append(search.n_probes_)
    assert efforts == sorted(set(efforts))


def test_many_centres_are_searched_in_groups(monkeypatch):
    monkeypatch.setattr(probing, "_MOST_UNGROUPED", 10)
    monkeypatch.setattr(probing, "_CENTRES_PER_PROBE", 4)
    values = sheet(4000)
    search = ddr.NearestNeighbors(algorithm="partition", random_state=0).fit(values)
    assert "group_centres" in search.index_.table
    assert search.n_probes_
    assert exact.recall(search.kneighbors()[1], exact.all_distances(values)) > 0.985


NOISE = np.random.default_rng(0).normal(size=(2000, 200))


def test_data_without_structure_are_searched_exactly():
    search = ddr.NearestNeighbors(algorithm="partition").fit(NOISE)
    assert (search.algorithm_, search.recall_, search.n_probes_) == ("brute", 1, 0)
    assert_array_equal(search.kneighbors()[1], exact.nearest(NOISE, 5)[1])


def test_where_that_costs_too_much_a_warning_gives_the_recall_and_the_cost(monkeypatch):
    monkeypatch.setattr(tuning, "_AFFORDABLE_SECONDS", 0)
    with pytest.warns(ddr.QualityWarning, match=r"recall for 5 neighbours is 0\.\d+.*would take"):
        search = ddr.NearestNeighbors(algorithm="partition", random_state=0).fit(NOISE)
    found = exact.recall(search.kneighbors()[1], exact.all_distances(NOISE))
    assert search.recall_ == pytest.approx(found, abs=0.03)
    assert found < 0.9


def test_calibrating_on_queries_of_another_kind(tmp_path):
    values = sheet(4000)
    odd = sheet(1500, seed=1) + np.random.default_rng(0).normal(size=(1500, 12))
    true = exact.all_distances(values, odd)
    search = ddr.NearestNeighbors(algorithm="partition", random_state=0).fit(values)
    assert exact.recall(search.kneighbors(odd)[1], true) < 0.98
    search.calibrate(da.from_array(odd, 400))
    ddr.save_model(search, tmp_path / "model.zarr")
    for model in (search, ddr.load_model(tmp_path / "model.zarr")):
        for k in (5, 6):
            assert exact.recall(model.kneighbors(odd, k)[1], true) > 0.985
        radius = np.quantile(true, 0.002)
        assert model.radius_neighbors_graph(odd, radius).nnz / (true <= radius).sum() > 0.98


def test_letters_with_their_repeated_rows(real_data):
    path = real_data / "tabular" / "letter.csv"
    values = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 17), dtype=np.uint8)
    search = ddr.NearestNeighbors(15, algorithm="partition", random_state=0)
    distances, indices = dask.compute(*search.fit(stored(values, {}, (3000, 16))).kneighbors())
    true = neighbors.NearestNeighbors(n_neighbors=15).fit(values).kneighbors()[0]
    assert (indices != np.arange(20_000)[:, None]).all()
    assert (distances <= true[:, -1:] + 1e-9).mean() == pytest.approx(search.recall_, abs=0.005)
    assert_array_equal(distances == 0, true == 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_neighbors": 121}, "n_neighbors is 121, but the training data have 120"),
        ({"n_neighbors": 0}, "whole number from 1"),
        ({"metric": "cosin"}, "Did you mean 'cosine'"),
        ({"metric": len}, "is unknown"),
        ({"metric": "haversine"}, "latitude and longitude"),
        ({"p": 0.5}, "p is 0.5"),
        ({"algorithm": "cover_tree"}, "'partition'"),
        ({"metric": "precomputed"}, "takes no metric='precomputed'"),
        ({"metric_params": {"w": [1, 2]}}, "metric_params has 'w'"),
        ({"metric_params": {"p": 0}}, "p is 0"),
        ({"metric_params": 3}, "metric_params is 3"),
        ({"leaf_size": 0}, "leaf_size is 0"),
        ({"n_jobs": 0}, "n_jobs is 0"),
        ({"target_recall": 99}, "at most 1"),
        ({"radius": -1}, "radius is -1"),
    ],
)
def test_bad_parameters_are_refused_before_any_read(options, message):
    unreadable = da.from_delayed(dask.delayed(lambda: 1 / 0)(), (120, 12), float)
    with pytest.raises(ddr.InputError, match=message):
        ddr.NearestNeighbors(**options).fit(unreadable)


def test_a_row_is_not_among_its_own_neighbours():
    search = ddr.NearestNeighbors(120).fit(decaying())
    assert search.kneighbors(decaying()[:1])[1].shape == (1, 120)
    with pytest.raises(ddr.InputError, match="not its own neighbour"):
        search.kneighbors()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array, lambda X: da.from_array(X, 900)])
@pytest.mark.parametrize(
    ("metric", "value", "fault"), [("cosine", 0, "is all zeros"), ("correlation", 3, "is constant")]
)
def test_a_row_without_a_direction_is_named(form, metric, value, fault, scratch):
    values = sheet(6000)
    search = ddr.NearestNeighbors(metric=metric, random_state=0).fit(values[:50])
    values[5990] = value
    with pytest.raises(ddr.InputError, match=f"row 5990 .* {fault}"):
        dask.compute(search.kneighbors(form(values)))
    with pytest.raises(ddr.InputError, match=f"row 5990 .* {fault}"):
        search.fit(form(values))
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("form", [np.asarray, lambda X: da.from_array(X, 900)])
def test_a_radius_with_too_many_edges_is_refused_at_the_call(form, budget):
    budget(20_000_000)
    search = ddr.NearestNeighbors().fit(form(sheet()))
    with pytest.raises(ddr.InputError, match=r"up to 3,000 neighbours.*use a smaller `radius`"):
        search.radius_neighbors_graph(radius=100)


def test_an_index_too_large_for_the_scratch_disk_is_refused(monkeypatch, scratch):
    usage = collections.namedtuple("usage", "free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(1024))
    for X in (da.from_array(sheet()), da.from_array(topics(), asarray=False)):
        with pytest.raises(ddr.InputError, match=r"of scratch space.* 1.00 kiB free"):
            ddr.NearestNeighbors().fit(X)
    assert not list(scratch.iterdir())
