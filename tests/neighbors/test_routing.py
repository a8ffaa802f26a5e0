"""Many lazy new rows, which are sorted by leaf before they meet the index."""

import collections
import gc
import shutil
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_swiss_roll

import dask_dimred as ddr
from dask_dimred.engine.compute import shuffle
from dask_dimred.errors import InputError, ScratchError
from dask_dimred.numerics.search.leaves import by_halving
from dask_dimred.storage.scratch import Scratch
from tests.support import exact
from tests.support.data import sheet, sparse_blocks

VALUES, NEW = np.split(sheet(6000), 2)
PARTITION = {"algorithm": "partition", "target_recall": 0.95, "random_state": 0}


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr("dask_dimred.neighbors.queries._TALLEST_BATCH", 300)
    with dask.config.set({"dimred.block-size": "64kB"}):
        yield


@pytest.fixture
def reads(monkeypatch):
    """Count the bytes that are read from scratch storage, for each array or shuffle."""
    counts, read = collections.defaultdict(list), Scratch.read

    def counted(self, name, start, stop):
        counts[name.partition(".")[0]].append(stop - start)
        return read(self, name, start, stop)

    monkeypatch.setattr(Scratch, "read", counted)
    return counts


@pytest.fixture
def search():
    return ddr.NearestNeighbors(**PARTITION).fit(da.from_array(VALUES, 1000))


def lazy(values):
    return da.from_array(values, (250, -1))


def routed(result):
    return any(name.startswith("route-rows") for name in result.dask.layers)


@pytest.mark.parametrize("fan_out", [128, 3])
def test_routed_rows_get_their_neighbours_in_their_own_order(search, fan_out, monkeypatch):
    monkeypatch.setattr(shuffle, "FAN_OUT", fan_out)
    found = search.kneighbors(lazy(NEW))
    assert routed(found[0])
    distances, indices = dask.compute(*found)
    assert_allclose(distances, np.linalg.norm(NEW[:, None] - VALUES[indices], axis=2))
    assert (indices == exact.nearest(VALUES, 5, NEW)[1]).mean() > 0.85
    assert_array_equal((distances, indices), search.kneighbors(NEW))
    assert_array_equal(found[1][1000:1010], indices[1000:1010])


def test_a_batch_reads_each_leaf_once(search, reads, monkeypatch):
    monkeypatch.setattr("dask_dimred.neighbors.index.READ_THROUGH", 0)
    monkeypatch.setattr("dask_dimred.neighbors.queries._SHORTEST_BATCH", 300)
    assert search.recall_ < 1  # so it probes, in two rounds
    reads.clear()
    search.kneighbors(NEW[:300])
    assert 0.5 * VALUES.nbytes < sum(reads["rows"]) <= VALUES.nbytes


def test_every_eighth_of_the_ordered_leaves_is_compact():
    centres = np.random.default_rng(0).random((800, 2)) * [8, 0.1] @ [[0.6, 0.8], [-0.8, 0.6]]
    order = by_halving(centres)
    assert sorted(order) == list(range(800))
    assert np.ptp((centres[order] @ [0.6, 0.8]).reshape(8, 100), axis=1).max() < 1.5


def test_rows_that_all_fall_in_one_leaf_and_missing_samples(search):
    new = NEW[0] + NEW / 1e4
    new[::7] = new[500:1500] = np.nan  # whole batches too
    found = search.kneighbors(xr.DataArray(lazy(new)))
    assert routed(found[0])
    distances, indices = dask.compute(*found)
    assert_array_equal(indices[:, 0] == -1, np.isnan(new[:, 0]))
    assert_array_equal((distances, indices), search.kneighbors(xr.DataArray(new)))


def test_a_radius_and_predictions(search):
    graph = search.radius_neighbors_graph(lazy(NEW), 0.3, mode="distance")
    assert routed(graph)
    found, expected = graph.compute(), search.radius_neighbors_graph(NEW, 0.3, mode="distance")
    for part in ("data", "indices", "indptr"):
        assert_array_equal(getattr(found, part), getattr(expected, part))
    model = ddr.KNeighborsClassifier(**PARTITION).fit(lazy(VALUES), VALUES[:, 0] > 0)
    predicted = model.predict(lazy(NEW))
    assert routed(predicted)
    assert (predicted.compute() == (NEW[:, 0] > 0)).mean() > 0.95


def test_sparse_rows():
    values, new = np.maximum(VALUES, 0), np.maximum(NEW, 0)
    search = ddr.NearestNeighbors(**PARTITION).fit(sparse_blocks(values, (1000, -1)))
    found = search.kneighbors(sparse_blocks(new, (250, -1)))
    assert routed(found[0])
    distances, indices = dask.compute(*found)
    assert_allclose(distances, np.linalg.norm(new[:, None] - values[indices], axis=2))
    assert_array_equal(indices, search.kneighbors(sp.csr_array(new))[1])


def test_a_bad_row_is_named():
    search, new = ddr.NearestNeighbors(metric="cosine", **PARTITION).fit(lazy(VALUES)), NEW.copy()
    new[1234] = 0
    distances = search.kneighbors(lazy(new))[0]
    assert routed(distances)
    with pytest.raises(InputError, match="row 1234 "):
        distances.compute()


def test_few_rows_and_uncounted_ones_write_nothing(search, scratch):
    new = lazy(NEW)
    results = [search.kneighbors(each)[1] for each in (new[:100], new[new[:, 0] < 2])]
    assert len(list(scratch.iterdir())) == 1
    assert_array_equal(results[1].compute(), search.kneighbors(NEW)[1])


def test_the_files_are_checked_for_space_and_go_with_the_result(search, scratch, monkeypatch):
    search.kneighbors(lazy(NEW))[0].compute()
    gc.collect()
    assert len(list(scratch.iterdir())) == 1
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=NEW.nbytes))
    with pytest.raises(ScratchError, match="of scratch space"):
        search.kneighbors(lazy(NEW))


def test_on_workers(search, client):
    indices = search.kneighbors(lazy(NEW))[1]
    assert routed(indices)
    assert_array_equal(indices.compute(), search.kneighbors(NEW)[1])


@pytest.mark.parametrize("method", [ddr.LocallyLinearEmbedding, ddr.SpectralEmbedding])
def test_barycentres_are_those_of_rows_in_memory(method):
    model = method(n_neighbors=12, neighbors_algorithm="partition", random_state=0)
    scores = model.fit(lazy(VALUES)).transform(lazy(NEW))
    assert routed(scores)
    assert_allclose(scores, model.transform(NEW), atol=1e-12)


def test_isomap_reads_little_more_than_the_model_and_the_input(reads, monkeypatch):
    # Small tables are read whole, and small gaps are read through.
    for name in ("storage.tables._LARGEST_READ", "storage.tables.READ_THROUGH"):
        monkeypatch.setattr(f"dask_dimred.{name}", 2**12)
    rows, turns = make_swiss_roll(8000, random_state=0)
    (values, new), m = np.split(rows, 2), 200
    model = ddr.Isomap(n_neighbors=10, n_landmarks=m, neighbors_algorithm="partition")
    model.set_params(random_state=0).fit(lazy(values))
    reads.clear()
    lazy_scores = model.transform(lazy(new))
    assert set(reads) == {"trial"}  # the sample by which far rows are told
    scores = lazy_scores.compute()
    model_bytes = values.nbytes + len(values) * (8 + 8 * m)
    assert sum(map(sum, reads.values())) < 2 * (model_bytes + new.nbytes)
    assert abs(np.corrcoef(scores[:, 0], turns[4000:] ** 2)[0, 1]) > 0.999
    assert_allclose(scores, model.transform(new), atol=1e-10)


def test_new_rows_read_the_embedding_of_lle_in_the_order_of_the_index(reads, monkeypatch):
    for name in ("storage.tables._LARGEST_READ", "storage.tables.READ_THROUGH"):
        monkeypatch.setattr(f"dask_dimred.{name}", 2**8)
    values, new = np.split(make_swiss_roll(8000, random_state=0)[0], 2)
    model = ddr.LocallyLinearEmbedding(n_neighbors=10, neighbors_algorithm="partition")
    model.set_params(random_state=0).fit(lazy(values))
    reads.clear()
    scores = model.transform(lazy(new))
    assert routed(scores)
    found, by_position = scores.compute(), sum(reads["embedding_by_position"])
    assert 0.5 < by_position / model.embedding_.nbytes < 3
    del model.embedding_table_.layouts["embedding_by_position"]  # as in the older formats
    assert_array_equal(model.transform(lazy(new)), found)
    assert sum(reads["embedding"]) > 1.5 * by_position  # and more with every further task
