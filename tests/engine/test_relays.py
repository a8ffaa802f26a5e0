"""Whole methods give the same bits whether or not their shuffles have relays."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dask_dimred as ddr
from dask_dimred.engine.compute import shuffle
from dask_dimred.supervised import pools
from tests.support import manifolds

ROWS = manifolds.roll(240)[0]


def _search(X):
    model = ddr.NearestNeighbors(4, algorithm="partition", random_state=0).fit(X)
    graph = model.radius_neighbors_graph(X, 3, mode="distance").compute()
    return *dask.compute(*model.kneighbors()), graph.data, graph.indices, graph.indptr


def _embedded(kind, **options):
    model = kind(n_components=2, random_state=0, **options)
    return lambda X: [np.asarray(model.fit_transform(X, np.arange(len(ROWS)) % 3))]


WORK = {
    "search": _search,
    "isomap": _embedded(ddr.Isomap, n_neighbors=7, n_landmarks=20),
    "lle": _embedded(ddr.LocallyLinearEmbedding, n_neighbors=7),
    "nca": _embedded(ddr.NeighborhoodComponentsAnalysis, max_iter=3),
}


@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("name", WORK)
def test_relays_change_no_bit(name, monkeypatch):
    X = da.from_array(ROWS, ((70, 0, 1, 49, 60, 60), -1))
    monkeypatch.setattr(pools, "pool_rows", lambda _: 40)
    expected, relay, levels = WORK[name](X), shuffle.Shuffle._relay, []
    monkeypatch.setattr(shuffle, "FAN_OUT", 2)
    monkeypatch.setattr(shuffle.Shuffle, "_relay", lambda *at: levels.append(at[1]) or relay(*at))
    for found, own in zip(WORK[name](X), expected, strict=True):
        assert_array_equal(found, own)
    assert max(levels) > 1
