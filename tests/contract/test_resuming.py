"""Fits from Python under `dimred.resume`."""

import gc
import os
import shutil
import signal
import subprocess
import sys
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, neighbors
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore
from dask_dimred.storage.cleanup import remove_released
from tests.contract.cases import CASES
from tests.support import exact, manifolds
from tests.support.data import decaying, stored
from tests.support.s3 import s3_server

ROWS = decaying()


@pytest.fixture(autouse=True)
def _named():
    with dask.config.set({"dimred.resume": "trial"}):
        yield


@pytest.fixture
def kept(monkeypatch):
    """Interrupt a fit when it has kept a stage for the first time. Count each stage."""
    save, counts = CheckpointStore.save, Counter()

    def saving(self, key, *rest):
        save(self, key, *rest)
        if not any(word in key for word in ("memory", "plan", "seed")):
            counts[key] += 1
            if counts[key] == 1:
                raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointStore, "save", saving)
    return counts


def insist(fit, *given):
    for _ in range(40):
        try:
            return fit(*given)
        except KeyboardInterrupt:
            pass
    return pytest.fail("The fit makes no progress")


def lazy(values):
    return da.from_array(values, (50, -1))


def stages_in(scratch):
    return list(scratch.glob("dask-dimred-stages-*"))


@pytest.mark.filterwarnings("ignore:The loss had not settled")
@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if not case.variant and "nndescent" not in name]
)
@pytest.mark.slow
def test_each_stage_is_computed_once_and_the_model_outlasts_them(name, kept, scratch):
    case = CASES[name]
    model = insist(case.fit, lazy(ROWS))
    assert set(kept.values()) == {1}
    assert not stages_in(scratch)
    gc.collect()
    with dask.config.set({"dimred.resume": None}):
        expected = np.asarray(case.apply(case.fit(lazy(ROWS)), ROWS))
    assert_allclose(np.asarray(case.apply(model, ROWS)), expected, atol=1e-9)
    del model
    gc.collect()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("kind", ["memory", "sparse", "graph", "store"])
def test_one_changed_value_is_noticed(kind, kept, tmp_path):
    values = ROWS.copy()
    stored(values, tmp_path / "x", (25, 12))
    # The graph has one name, whatever the values.
    graph = da.from_array(values, (50, 6), name="rows").map_blocks(lambda _: _, name="same")
    opened = ddr.open_matrix(tmp_path / "x")
    X = {"memory": values, "sparse": sp.csr_array(values), "graph": graph, "store": opened}[kind]
    with pytest.raises(KeyboardInterrupt):
        ddr.PCA(2).fit(X)
    values[-1, -1] = zarr.open_array(tmp_path / "x")[-1, -1] = 1000
    graph = da.from_array(values, (50, 6), name="rows").map_blocks(lambda _: _, name="same")
    X = {"sparse": sp.csr_array(values), "graph": graph}.get(kind, X)
    expected = decomposition.PCA(2).fit(values).components_
    assert_allclose(insist(ddr.PCA(2).fit, X).components_, expected, atol=1e-9)


@pytest.mark.parametrize("change", ["labels", "parameter"])
def test_changed_labels_and_parameters_are_noticed(change, kept, scratch):
    y, metric = np.array(list("abc") * 40, object), "euclidean"
    while not any("_" not in key for key in kept):  # until the whole fit is kept
        with pytest.raises(KeyboardInterrupt):
            ddr.KNeighborsClassifier(1, random_state=0).fit(lazy(ROWS), y)
    y, metric = (y[::-1], metric) if change == "labels" else (y, "cosine")
    model = ddr.KNeighborsClassifier(1, metric=metric, random_state=0).fit(lazy(ROWS), y)
    expected = neighbors.KNeighborsClassifier(1, metric=metric).fit(ROWS, y)
    assert_array_equal(model.predict(ROWS + 1), expected.predict(ROWS + 1))
    assert not stages_in(scratch)


def test_the_later_step_of_a_pipeline_resumes_with_the_seed_that_it_drew(kept):
    chain = make_pipeline(ddr.PCA(3), ddr.ClassicalMDS(n_landmarks=30))
    insist(chain.fit, lazy(ROWS))
    assert {count for key, count in kept.items() if "MDS" in key} == {1}
    assert chain[-1].random_state is None


def test_a_kept_stage_warns_again(kept):
    apart = np.vstack([manifolds.roll(60)[0], manifolds.roll(60)[0] + 1000])
    model = ddr.Isomap(n_neighbors=9, short_circuits="ignore", random_state=0)
    with pytest.warns(ddr.QualityWarning) as first:  # noqa: PT031
        while not any("_" not in key for key in kept):
            with pytest.raises(KeyboardInterrupt):
                model.fit(apart)
    with pytest.warns(ddr.QualityWarning) as again:
        model.fit(apart)
    assert {str(each.message) for each in again} == {str(each.message) for each in first}


def test_a_function_as_a_parameter_keeps_no_stages(kept):
    with pytest.warns(UserWarning, match=r"keeps no stages.*dimred\.resume.*function"):
        ddr.KNeighborsRegressor(weights=lambda distances: distances).fit(ROWS, ROWS[:, 0])
    assert not kept


def test_a_fit_that_cannot_fit_is_refused_before_its_input_is_read(budget):
    budget(10**6)
    X = da.ones((10**4, 100), chunks=-1).map_blocks(pytest.fail, meta=np.empty((0, 0)))
    with pytest.raises(ddr.InputError, match="a task has"):
        ddr.PCA(2).fit(X)


def test_a_name_is_needed():
    with dask.config.set({"dimred.resume": True}), pytest.raises(ddr.InputError, match="a name"):
        ddr.PCA(2).fit(ROWS)


@pytest.mark.slow
@pytest.mark.usefixtures("client", "kept")
def test_an_index_moves_out_of_the_stages_in_a_bucket():
    with s3_server() as s3:
        url = s3.bucket()
        with dask.config.set({"dimred.scratch": f"{url}/t", "dimred.scratch-options": s3.options}):
            search = insist(ddr.NearestNeighbors(3).fit, lazy(ROWS))
            assert not [name for name in s3.objects(url) if "stages" in name]
            found = np.asarray(search.kneighbors(ROWS)[1])
            assert_array_equal(found, exact.nearest(ROWS, 3, ROWS)[1])
            del search
            for _ in range(2):  # the handles, and then the folder's owner
                gc.collect()
            remove_released()  # a future of the search may have held it
            assert not s3.objects(url)


_SCRIPT = """
import logging, os, sys
import numpy as np
import dask_dimred as ddr
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore

def saving(self, key, *rest, save=CheckpointStore.save):
    save(self, key, *rest)
    if "paths" in key and sys.argv[1] == "die":
        os.kill(os.getpid(), 9)

CheckpointStore.save = saving
logging.basicConfig(level="INFO")
X = ddr.open_matrix("x")
model = ddr.Isomap(n_neighbors=9, short_circuits="ignore").fit(X)
np.save("scores.npy", model.transform(X).compute())
"""


@pytest.mark.slow
def test_a_killed_script_carries_on(tmp_path, scratch):
    stored(ROWS, tmp_path / "x", (25, 12))
    own = {"DASK_DIMRED__RESUME": "trial", "DASK_DIMRED__SCRATCH": str(scratch)}

    def script(fate):
        words = [sys.executable, "-c", _SCRIPT, fate]
        how = {"cwd": tmp_path, "env": os.environ | own, "capture_output": True, "text": True}
        return subprocess.run(words, check=False, **how)

    assert script("die").returncode == -signal.SIGKILL
    assert stages_in(scratch)
    assert "paths: kept from the earlier run" in script("live").stderr
    assert_allclose(np.load(tmp_path / "scores.npy"), manifolds.isomap(ROWS, 9), atol=1e-6)
    assert not list(scratch.iterdir())


def test_the_room_that_kept_stages_take_counts_as_free(kept, scratch, monkeypatch):
    model, X = ddr.NearestNeighbors(3, random_state=0), lazy(decaying(2000))
    needed, usage = ddr.plan(model, X).scratch, shutil.disk_usage(scratch)

    def on_a_small_disk(_):
        used = sum(file.stat().st_size for file in scratch.glob("*/dask-dimred-*/*"))
        return usage._replace(free=needed + 100 - used)

    monkeypatch.setattr(shutil, "disk_usage", on_a_small_disk)
    insist(model.fit, X)
    assert set(kept.values()) == {1}


def test_the_setting_changes_no_draw_from_the_global_seed():
    found = []
    for name in ("trial", None):
        np.random.seed(0)  # noqa: NPY002
        with dask.config.set({"dimred.resume": name}):
            found.append(ddr.ClassicalMDS(n_landmarks=20).fit(lazy(ROWS)).landmark_indices_)
    assert_array_equal(*found)
