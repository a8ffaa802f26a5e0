"""The search along a graph, for rows that do not cluster. test_back_ends.py has its contract."""

import logging
import pickle
import shutil
import tracemalloc
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import dask_dimred as ddr
from dask_dimred.errors import BudgetError
from dask_dimred.neighbors import choice, queries, tuning
from dask_dimred.neighbors.index import Criterion
from dask_dimred.neighbors.walking import Blocks, encode
from dask_dimred.numerics.search import beams
from dask_dimred.numerics.search.pairs import frozen
from dask_dimred.storage.scratch import MemoryFiles
from dask_dimred.storage.tables import Table
from tests.support import exact
from tests.support.counting import assert_counts_as_planned
from tests.support.data import sheet, stored
from tests.support.manifolds import roll

K, TARGET = 10, 0.95


def cloud(n=4000, seed=0):
    """Rows of 70 features that fill 24 dimensions."""
    basis = np.random.default_rng(99).normal(size=(24, 70))
    return (np.random.default_rng(seed).normal(size=(n, 24)) @ basis).astype(np.float32)


def linked(X, **options):
    options = {"algorithm": "graph", "target_recall": TARGET, "random_state": 0, **options}
    return ddr.NearestNeighbors(K, **options).fit(X)


@pytest.fixture
def _as_if_large(monkeypatch):
    """Rate a walk at a fifth of exact search, as it is for some 40,000 wide rows."""

    def fifth(n, width, _):
        return choice.exact_seconds(n, n, choice.Metric(), width, width) / 5

    monkeypatch.setattr(tuning, "walk_seconds", fifth)
    monkeypatch.setitem(choice._NOT_WORTH, "partition", 0)


@pytest.mark.parametrize("width", [1, 63, 64, 130])
def test_codes_give_the_distances_to_a_hundredth(width):
    rows = 1000 + np.random.default_rng(0).normal(size=(23, width)) * np.arange(1, 24)[:, None]
    codes, everyone = encode(rows, np.full(width, 1000.0), 2.0), np.arange(23)
    together, in_pairs = np.full((2, 23, 23), beams.EMPTY)
    beams.offer_all(together, codes, np.full(23, -1), everyone, codes, everyone)
    who, places = np.divmod(np.random.default_rng(1).permutation(23 * 23).astype(np.int32), 23)
    beams.offer_pairs(in_pairs, np.full(23, beams.EMPTY), codes, who, codes, places, places)
    assert_array_equal(together, in_pairs)

    true = np.take_along_axis(cdist(rows, rows), beams.positions_in(together), axis=1)
    found = 2 * np.sqrt((together >> 32).astype(np.int32).view(np.float32))
    assert_allclose(found, true, atol=0.01 * np.linalg.norm(rows - 1000, axis=1).max())


def test_a_beam_holds_the_least_distinct_keys_in_any_order():
    rng = np.random.default_rng(0)
    who, keys = rng.integers(5, size=400, dtype=np.int32), 2 * rng.integers(60, size=400)
    found = np.full((5, 17), beams.EMPTY)
    beams.offer_keys(found, who, frozen(keys))
    assert_array_equal(found, [np.unique(keys[who == each])[:17] for each in range(5)])


@pytest.mark.parametrize(("count", "room"), [(3, 0), (3000, 0), (3000, 300_000)])
def test_scattered_rows_are_found_whether_few_many_or_kept(count, room):
    rng = np.random.default_rng(0)
    links = rng.integers(1000, size=(9000, 48), dtype=np.int32)
    blocks = Blocks(Table(MemoryFiles(), {}).extended({"links": links}), "links", 2**18, room)
    for _ in range(2):
        positions = rng.integers(9000, size=count)
        assert_array_equal(blocks.look_up(positions, 5), links[positions, :5])
    with pytest.raises(ddr.InputError, match="links to a row that it lacks"):
        blocks.look_up(np.array([9000]), 5)


@pytest.mark.usefixtures("_as_if_large")
@pytest.mark.parametrize(("values", "chosen"), [(cloud(), "graph"), (sheet(4000, 70), "partition")])
def test_auto_goes_by_the_values_and_not_by_their_shape(values, chosen, caplog):
    with caplog.at_level(logging.INFO, "dask_dimred"):
        search = linked(values, algorithm="auto")
    assert search.algorithm_ == chosen
    assert ("Linking the rows: a scan would need" in caplog.text) == (chosen == "graph")
    assert exact.recall(search.kneighbors()[1], exact.all_distances(values)) > TARGET - 0.01


@pytest.mark.usefixtures("_as_if_large")
def test_asking_for_leaves_never_gives_a_graph():
    assert linked(cloud(2000), algorithm="partition").algorithm_ == "brute"


@pytest.mark.parametrize("target", [0.9, 0.999])
def test_new_rows_and_training_rows_have_at_least_the_reported_recall(target):
    values, new = cloud(), cloud(1000, seed=1)
    search = linked(values, target_recall=target)
    assert (search.algorithm_, search.recall_ >= target) == ("graph", True)
    for asked in (None, new):
        found = exact.recall(search.kneighbors(asked)[1], exact.all_distances(values, asked))
        assert found >= search.recall_ - 3 * search.recall_standard_error_ - 1e-3


@pytest.fixture(scope="module")
def for_many():
    """A search for 60 neighbours in noise, where a narrower walk would miss more."""
    noise = np.random.default_rng(0).normal(size=(2300, 40)).astype(np.float32)
    search = ddr.NearestNeighbors(60, algorithm="graph", target_recall=0.9, random_state=0)
    return search.fit(noise[:2000]), noise[2000:]


def test_fewer_neighbours_are_the_nearest_of_those_whose_recall_was_measured(for_many):
    search, new = for_many
    assert search.algorithm_ == "graph"
    assert_array_equal(search.kneighbors(new, 5)[1], search.kneighbors(new)[1][:, :5])


def test_a_batch_for_fewer_neighbours_stays_within_its_memory(for_many):
    index = for_many[0].index_
    small = replace(queries.index_budget(index), task=2_000_000)
    search = queries.plan_search(index, Criterion(1), small)[0]
    height = min(
        index.n_rows, queries.batch_height(search, None, 0, small.task - small.temporaries)
    )
    answer = partial(search.answer, *index.read(0, height), np.arange(height))
    answer()  # compiles
    tracemalloc.start()
    answer()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= small.task


def test_a_tight_cluster_is_found_though_its_centre_is_not_among_the_nearest():
    """On a sphere the centres of loose leaves lie inside, and so nearer than any row."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(3000, 200))
    values[:60] = np.eye(200)[0] + 0.01 * values[:60]
    values[60:, 0] = 0
    values[60:] /= np.linalg.norm(values[60:], axis=1, keepdims=True)
    values[:60] *= 0.6
    indices = linked(values.astype(np.float32)).kneighbors()[1]
    assert (exact.nearest(values, K)[1] < 60).mean() > 0.9
    assert exact.recall(indices, exact.all_distances(values)) > TARGET


def test_a_few_far_rows_do_not_spoil_the_codes_of_the_others():
    values = cloud(2000)
    values[::400] *= 1e20
    search = linked(values)
    assert search.algorithm_ == "graph"
    assert exact.recall(search.kneighbors()[1], exact.all_distances(values)) > TARGET - 0.01


def test_where_codes_are_too_coarse_the_leaves_take_over_and_no_file_stays(scratch):
    values = np.vstack([1000 * side + sheet(1000, seed=side + 1) for side in (-1, 0, 1)])
    search = linked(da.from_array(values, 700))
    assert search.algorithm_ == "partition"
    assert len(list(scratch.iterdir())) == 1
    indices = search.kneighbors()[1].compute()
    assert exact.recall(indices, exact.all_distances(values)) > TARGET - 0.01


def test_memory_and_chunks_do_not_change_the_answer(tmp_path, budget):
    values, new = cloud(3000), cloud(400, seed=1)
    ample = linked(values)
    budget(12_000_000)
    tight = linked(stored(values, tmp_path, (170, 30)))
    assert tight.algorithm_ == "graph"
    assert_array_equal(tight.kneighbors()[1], ample.kneighbors()[1])
    assert_array_equal(tight.kneighbors(da.from_array(new, 90))[1], ample.kneighbors(new)[1])


def test_a_graph_is_saved_and_pickled_and_its_files_go_with_it(tmp_path, scratch):
    new, search = cloud(200, seed=1), linked(da.from_array(cloud(1500), 400))
    assert len(list(scratch.iterdir())) == 3  # the rows, the codes and the last links
    ddr.save_model(search, tmp_path / "model.zarr")
    expected = dask.compute(search.kneighbors()[1], search.kneighbors(new)[1])
    twins = ddr.load_model(tmp_path / "model.zarr"), pickle.loads(pickle.dumps(search))
    del search
    for twin in twins:
        assert twin.algorithm_ == "graph"
        assert_array_equal(twin.kneighbors()[1], expected[0])
        assert_array_equal(twin.kneighbors(new)[1], expected[1])


def test_a_fit_that_was_stopped_resumes_at_a_round(monkeypatch):
    X, rounds, relinked = da.from_array(cloud(), 900), [], tuning.relinked

    def stopping(index, walk, budget):
        rounds.append(walk.steps)
        if len(rounds) == 2:
            raise KeyboardInterrupt
        return relinked(index, walk, budget)

    expected = linked(X).kneighbors()[1].compute()
    monkeypatch.setattr(tuning, "relinked", stopping)
    with dask.config.set({"dimred.resume": "run"}):
        with pytest.raises(KeyboardInterrupt):
            linked(X)
        assert_array_equal(linked(X).kneighbors()[1], expected)
    assert rounds.count(0) == 1


def test_where_nothing_reaches_the_recall_the_graph_stays_with_a_warning(monkeypatch):
    monkeypatch.setattr(tuning, "_AFFORDABLE_SECONDS", 0)
    monkeypatch.setitem(tuning._MOST_PROBES, "graph", 32)
    noise = np.random.default_rng(0).normal(size=(4000, 200))
    with pytest.warns(ddr.QualityWarning, match="with 32 spare candidates on a walk"):
        search = linked(noise, target_recall=0.999)
    assert search.algorithm_ == "graph"
    assert exact.recall(search.kneighbors()[1], exact.all_distances(noise)) > search.recall_ - 0.02


@pytest.mark.parametrize("reused", [False, True])
def test_a_method_on_the_graph_gives_what_exact_search_gives(reused):
    values, new = roll(1500)[0], roll(100, seed=1)[0]
    options = {"n_neighbors": K, "n_landmarks": 20, "random_state": 0, "target_recall": 0.999}
    exactly = ddr.Isomap(neighbors_algorithm="brute", **options).fit(values)
    model = ddr.Isomap(neighbors_algorithm="graph", **options)
    model.fit(values, neighbors=linked(values, target_recall=0.999) if reused else None)
    assert_allclose(model.embedding_, exactly.embedding_, atol=0.02)
    assert_allclose(model.transform(new), exactly.transform(new), atol=0.02)


def test_the_plan_counts_the_graph(tmp_path, peak_scratch):
    X, search = stored(cloud(), tmp_path, (500, 70)), linked(cloud(20))
    assert_counts_as_planned(search, X, factor=2.5)
    assert peak_scratch() <= ddr.plan(search, X).scratch


def test_a_fit_that_makes_no_links_needs_no_space_for_them(monkeypatch):
    X = da.from_array(roll(1500)[0], 500)
    search, options = linked(X), {"n_landmarks": 20, "neighbors_algorithm": "graph"}
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=4_000_000))
    with pytest.raises(ddr.InputError, match="of scratch space"):
        ddr.Isomap(n_neighbors=K, **options).fit(X)
    assert ddr.Isomap(n_neighbors=K, **options).fit(X, neighbors=search).recall_ >= TARGET
    assert ddr.Isomap(n_neighbors=None, radius=3.0, **options).fit(X).recall_ >= TARGET


@pytest.mark.usefixtures("_as_if_large")
@pytest.mark.parametrize(
    ("algorithm", "stage"), [("graph", "measure-recall"), ("auto", "link-rows")]
)
def test_links_in_memory_are_refused_if_they_do_not_fit(algorithm, stage):
    """The rows take 1 MB, and the pairs of a round 12 MB."""
    search = ddr.NearestNeighbors(100, algorithm=algorithm, random_state=0)
    with (
        dask.config.set({"dimred.memory-limit": 12_000_000, "num_workers": 1}),
        pytest.raises(BudgetError, match=f"'{stage}' needs .* calling process.*'partition'"),
    ):
        search.fit(cloud())


@pytest.mark.parametrize(("X", "metric"), [(sp.csr_array(cloud(50)), "l2"), (cloud(50), "l1")])
def test_rows_that_have_no_codes_are_refused(X, metric):
    with pytest.raises(ddr.InputError, match=r"'graph' needs dense rows.* Use algorithm='auto'"):
        linked(X, metric=metric)
