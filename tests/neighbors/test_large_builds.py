"""An index of more segments than the client learns centres for."""

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.neighbors import NearestNeighbors

import dask_dimred as ddr
from tests.support.data import sheet, sparse_blocks, topics


@pytest.fixture(autouse=True)
def _few_centres(monkeypatch):
    monkeypatch.setattr("dask_dimred.neighbors.build_costs._MOST_CENTRES", (3, 3))
    monkeypatch.setattr("dask_dimred.neighbors.probing.MOST_PROBED_IN_CLIENT", 0)
    with dask.config.set({"dimred.block-size": 20_000}):
        yield


def fitted(X):
    return ddr.NearestNeighbors(algorithm="partition", target_recall=0.97, random_state=0).fit(X)


def recall(search, values):
    true = NearestNeighbors().fit(values).kneighbors()[0]
    return np.mean(np.asarray(search.kneighbors()[0]) <= true[:, -1:] + 1e-6)


@pytest.mark.parametrize("divisions", [1, 2])
def test_segments_hold_near_rows(divisions, monkeypatch):
    monkeypatch.setattr("dask_dimred.neighbors.build_costs.levels_for", lambda _: divisions)
    values = sheet(6000)
    search = fitted(da.from_array(values, (700, -1)))
    index = search.index_
    assert index.n_segments > 25
    assert 0 < search.n_probes_ < 10
    assert recall(search, values) > 0.96
    # A cut of the three buckets by row number would leave over half of the variance.
    segments = np.split(values[index.table.read("ids")], index.segment_edges[1:-1])
    assert np.mean([rows.var(axis=0).sum() for rows in segments]) < values.var(axis=0).sum() / 5


def test_sparse_rows():
    values = topics(2000).toarray()
    search = fitted(sparse_blocks(values, (700, -1)))
    assert search.index_.n_segments > 15
    assert search.n_probes_
    assert recall(search, sp.csr_array(values)) > 0.96


@pytest.mark.parametrize("copies", [700, 3000])
def test_rows_that_repeat(copies):
    values = sheet(3000)
    values[:copies] = values[0]
    distances, indices = fitted(values).kneighbors(values[:1])
    assert_allclose(distances, 0)
    assert_array_equal(indices, [range(5)])


def test_one_seed_gives_one_index_in_memory_and_on_workers(client):
    values = sheet(3000)
    first, second = (fitted(X).index_.table for X in (values, da.from_array(values, (211, 5))))
    for name in ("ids", "centres"):
        assert_array_equal(first.read(name), second.read(name))
