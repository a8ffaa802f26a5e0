"""How long an index's files live."""

import copy
import gc
import json
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import dask_dimred as ddr
from dask_dimred.cluster.workers import active_client
from dask_dimred.storage.cleanup import remove_released
from dask_dimred.storage.scratch import Scratch
from tests.support import exact
from tests.support.data import sheet, sparse_blocks, stored, topics

VALUES = sheet(1000)
EXPECTED = exact.nearest(VALUES, 5)[1]

HOLD_A_FOLDER = """
import sys, dask
from dask_dimred.storage.scratch import Scratch
dask.config.set({"dimred.scratch": sys.argv[1]})
folder = Scratch()
folder.write("index", b"abc")
print(folder.path, flush=True)
sys.stdin.read()
"""

ANSWER = """
import sys, numpy, dask_dimred
search = dask_dimred.load_model("model.zarr")
numpy.save("found.npy", search.kneighbors()[1].compute())
assert "pynndescent" not in sys.modules
"""


def folders(scratch):
    gc.collect()
    if client := active_client():
        # A folder outlasts the futures that read it, and those go on the client's own thread.
        client.scheduler_info()
        remove_released()
    return list(scratch.iterdir())


def test_files_go_with_the_estimator_and_its_last_lazy_result(scratch):
    search = ddr.NearestNeighbors().fit(da.from_array(VALUES, 300))
    assert len(folders(scratch)) == 1
    indices = search.kneighbors(return_distance=False)[:500]
    del search
    assert_array_equal(indices, EXPECTED[:500])
    del indices
    assert not folders(scratch)


def test_a_new_fit_frees_the_old_index_and_copies_never_do(scratch):
    search = ddr.NearestNeighbors().fit(da.from_array(VALUES[:9]))
    search.fit(da.from_array(VALUES))
    pickle.loads(pickle.dumps(search))
    twin = copy.deepcopy(search)
    del search
    assert len(folders(scratch)) == 1
    assert_array_equal(twin.kneighbors()[1], EXPECTED)


def test_data_in_memory_need_no_files(scratch):
    search = pickle.loads(pickle.dumps(ddr.NearestNeighbors().fit(VALUES)))
    assert_array_equal(search.kneighbors()[1], EXPECTED)
    assert not folders(scratch)


def test_a_removed_index_is_an_error(scratch):
    search = ddr.NearestNeighbors().fit(da.from_array(VALUES))
    shutil.rmtree(*folders(scratch))
    with pytest.raises(ddr.RunError, match="cannot see the scratch folder"):
        search.kneighbors(VALUES)


def test_a_later_run_clears_what_a_killed_one_left_and_nothing_else(scratch):
    (scratch / "dask-dimred-notes").mkdir()
    command = [sys.executable, "-c", HOLD_A_FOLDER, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        theirs = scratch / other.stdout.readline().decode().strip()
        Scratch().close()
        assert (theirs / "index").exists()
        other.kill()
    assert theirs.exists()
    Scratch().close()
    assert folders(scratch) == [scratch / "dask-dimred-notes"]


@pytest.mark.parametrize(("hours", "stays"), [(2, True), (25, False)])
def test_the_folder_of_another_machine_goes_after_a_silent_day(scratch, hours, stays):
    theirs = scratch / f"dask-dimred-{'0' * 32}"
    theirs.mkdir()
    note = {"locked_on": "elsewhere", "time": time.time() - 3600 * hours}
    (theirs / "in-use").write_text(json.dumps(note))
    Scratch().close()
    assert theirs.exists() == stays


def test_a_saved_index_answers_in_a_new_process_without_the_training_store(tmp_path):
    X = stored(sheet(), tmp_path / "x.zarr", (700, 12))
    search = ddr.NearestNeighbors(algorithm="partition", target_recall=0.8).fit(X)
    expected = search.kneighbors()[1].compute()
    ddr.save_model(search, tmp_path / "model.zarr")
    del search
    shutil.rmtree(tmp_path / "x.zarr")
    subprocess.run([sys.executable, "-c", ANSWER], cwd=tmp_path, check=True)
    assert_array_equal(np.load(tmp_path / "found.npy"), expected)


# pynndescent has compiled its sparse search for this metric already.
@pytest.mark.parametrize(
    ("algorithm", "metric"),
    [("brute", "cosine"), ("partition", "cosine"), ("nndescent", "manhattan")],
)
def test_a_sparse_index_comes_back_whole(algorithm, metric, tmp_path):
    X, new = sparse_blocks(topics().toarray(), 1000), topics(100, seed=1)
    search = ddr.NearestNeighbors(algorithm=algorithm, metric=metric).fit(X)
    ddr.save_model(search, tmp_path / "model.zarr")
    loaded = ddr.load_model(tmp_path / "model.zarr")
    shutil.rmtree(tmp_path / "model.zarr")
    assert_array_equal(loaded.kneighbors(new), search.kneighbors(new))


def test_a_lost_chunk_of_a_saved_index_is_noticed(tmp_path, scratch):
    ddr.save_model(ddr.NearestNeighbors().fit(da.from_array(VALUES)), tmp_path)
    (tmp_path / "index_table_ids" / "c" / "0").unlink()
    with pytest.raises(ddr.InputError, match="is damaged"):
        ddr.load_model(tmp_path)
    assert not folders(scratch)


def test_a_large_index_in_memory_reaches_workers_through_scratch(client, scratch):
    values = sheet(3000, 500)
    search = ddr.NearestNeighbors().fit(values)
    found = search.kneighbors(da.from_array(values[:50]))[1].compute()
    assert_array_equal(found, search.kneighbors(values[:50])[1])
    assert len(folders(scratch)) == 1


def test_workers_remove_the_working_files_of_a_large_fit(client, scratch, monkeypatch):
    monkeypatch.setattr("dask_dimred.cluster.shared_tables._REMOVED_AT_ONCE", 1000)
    left, close = [], Scratch.close

    def listing(folder):
        left.append([path.name for path in Path(folder.path).iterdir()])
        close(folder)

    monkeypatch.setattr(Scratch, "close", listing)
    with dask.config.set({"dimred.block-size": 20_000}):
        search = ddr.NearestNeighbors().fit(da.from_array(VALUES, 300))
    assert left == [["in-use"]]
    assert_array_equal(search.kneighbors()[1], EXPECTED)
    assert len(folders(scratch)) == 1
