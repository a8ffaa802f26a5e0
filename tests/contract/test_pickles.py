"""A pickled model stands alone, and copies and task graphs stay small."""

import copy
import gc
import pickle
import shutil
import subprocess
import sys

import cloudpickle
import dask
import dask.array as da
import joblib
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, neighbors
from sklearn.base import clone
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from dask_dimred.engine.fit import pickling
from tests.contract.cases import cases_that, labels
from tests.support import exact
from tests.support.data import decaying, sheet, sparse_blocks

ROWS = sheet(2000)

DUMP = """
import sys, dask, dask.array, joblib, dask_dimred as ddr
from sklearn.pipeline import make_pipeline
dask.config.set({"dimred.scratch": sys.argv[1]})
X, y = joblib.load("rows")
model = make_pipeline(ddr.PCA(3), ddr.KNeighborsClassifier(1)).fit(dask.array.from_array(X, 50), y)
joblib.dump(model, "model", compress=1)
"""


@pytest.fixture
def search():
    return ddr.NearestNeighbors(3, algorithm="brute").fit(da.from_array(ROWS, 700))


@cases_that(lambda case: not hasattr(case.estimator, "svd_solver"))
def test_a_pickle_needs_none_of_the_first_models_files(case, scratch):
    model = case.fit(da.from_array(decaying(), 50))
    data, folders = pickle.dumps(model), list(scratch.iterdir())
    assert not any(folder.name.encode() in data for folder in folders)
    for folder in folders:
        shutil.rmtree(folder)
    found = case.apply(pickle.loads(data), da.from_array(decaying(), 70))
    assert_allclose(found.compute(), case.expected(decaying()), atol=1e-8)


def test_a_pipeline_outlives_its_process_and_works_on_a_cluster(client, scratch, tmp_path):
    X, new = decaying(), decaying(60, seed=1)
    joblib.dump((X, labels(X)), tmp_path / "rows")
    subprocess.run([sys.executable, "-c", DUMP, scratch], cwd=tmp_path, check=True)
    assert not list(scratch.iterdir())
    found = joblib.load(tmp_path / "model").predict(da.from_array(new, 25))
    theirs = make_pipeline(decomposition.PCA(3), neighbors.KNeighborsClassifier(1))
    assert_array_equal(found.compute(), theirs.fit(X, labels(X)).predict(new))


def test_a_loaded_model_is_lazy_and_owns_its_files(search, tmp_path):
    with dask.config.set({"dimred.scratch": str(tmp_path)}):
        loaded = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(search))))
    assert_array_equal(loaded.kneighbors()[1].compute(), exact.nearest(ROWS, 3)[1])
    del loaded
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("small_blocks")
def test_sparse_rows_come_back():
    values = sp.random_array((200, 30), density=0.4, rng=0).toarray()
    loaded = pickle.loads(pickle.dumps(ddr.NearestNeighbors(2).fit(sparse_blocks(values, 60))))
    gc.collect()
    assert_array_equal(loaded.kneighbors()[1], exact.nearest(values, 2)[1])


def test_a_large_model_is_refused_at_the_dump(search, monkeypatch, tmp_path):
    monkeypatch.setattr(pickling, "LARGEST_PICKLE", 2**16)
    with pytest.raises(ddr.InputError, match=r"NearestNeighbors has .* 64.00 kiB.*save_model"):
        joblib.dump(make_pipeline(search), tmp_path / "model")


def test_copies_and_graphs_hold_only_handles(search, monkeypatch, scratch):
    monkeypatch.setattr(pickling, "LARGEST_PICKLE", 0)
    twins = copy.copy(search), copy.deepcopy(make_pipeline(search))[0]
    assert clone(search).get_params() == search.get_params()
    assert len(list(scratch.iterdir())) == 1
    for twin in twins:
        found = twin.kneighbors()[1]
        assert len(cloudpickle.dumps(found.dask)) < ROWS.nbytes / 8
        assert_array_equal(found, exact.nearest(ROWS, 3)[1])


def test_a_pickle_from_before_a_parameter_was_added():
    pca = ddr.PCA(2).fit(ROWS)
    del pca.copy, pca.n_oversamples
    loaded = pickle.loads(pickle.dumps(pca))
    assert loaded.get_params() == ddr.PCA(2).get_params()
    assert_allclose(loaded.transform(ROWS), decomposition.PCA(2).fit_transform(ROWS), atol=1e-8)
