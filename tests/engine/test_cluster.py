"""Real worker processes: their budget, their absence, and their faults."""

import os
import subprocess
import sys
import threading
import zipfile

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from distributed import Client
from numpy.testing import assert_allclose

import dask_dimred as ddr
from dask_dimred.cluster.budget import current_budget
from tests.support import faults
from tests.support.clusters import local_cluster
from tests.support.data import decaying, snapshot, stored

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def X(tmp_path):
    stored(decaying(), tmp_path / "x.zarr", (10, 12))
    return ddr.open_matrix(tmp_path / "x.zarr")


@pytest.fixture
def worker(client):
    """The address of one worker, whose planted faults are undone afterwards."""
    yield min(client.nthreads())
    client.run(faults.restore)


def test_the_budget_comes_from_the_workers_and_not_from_the_setting(client):
    with dask.config.set({"dimred.memory-limit": "64GB"}):
        found = current_budget(lazy=True)
    assert (found.task, found.threads, found.client) == (550_000_000, 2, 64 * 10**9)


def test_a_worker_of_another_version_is_named(client, worker, X):
    lazy = ddr.PCA(2).fit_transform(X)
    client.run(faults.pretend_version, "0.0.1", workers=[worker])
    message = rf"Worker \d at {worker} has dask_dimred 0.0.1, but the client has"
    with pytest.raises(ddr.RunError, match=message):
        ddr.PCA(2).fit(X)
    with pytest.raises(ddr.RunError, match=message):
        client.compute(lazy, workers=[worker]).result()


def test_a_worker_that_cannot_see_the_input_is_named(client, worker, X, tmp_path):
    lazy = ddr.PCA(2).fit_transform(X)
    client.run(faults.hide, str(tmp_path / "x.zarr"), workers=[worker])
    message = f"{worker} cannot see the input .*x.zarr"
    for given in (X, X[::2], da.from_zarr(tmp_path / "x.zarr") * 2):
        with pytest.raises(ddr.RunError, match=message):
            ddr.PCA(2).fit(given)
    for unchecked in (lazy, X.sum()):
        with pytest.raises(ddr.RunError, match=message):
            client.compute(unchecked, workers=[worker]).result()


def test_a_worker_that_cannot_see_the_output_is_named(client, worker, X, tmp_path):
    before = snapshot(tmp_path)
    client.run(faults.hide, str(tmp_path / "out"), workers=[worker])
    with pytest.raises(ddr.RunError, match=f"{worker} cannot see the output"):
        ddr.write_embedding(X, tmp_path / "out" / "z.zarr")
    assert snapshot(tmp_path) == before


def test_a_worker_that_cannot_see_scratch_is_named(client, worker, scratch):
    client.run(faults.hide, str(scratch), workers=[worker])
    by_columns = da.ones((2_000_000, 40), chunks=(-1, 1))
    with pytest.raises(ddr.RunError, match=f"{worker} cannot see the scratch folder"):
        ddr.PCA(2).fit(by_columns)
    assert not list(scratch.iterdir())


def test_relative_paths_work_from_another_working_folder(client, X, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert str(tmp_path) not in client.run(os.getcwd).values()
    for given in (ddr.open_matrix("x.zarr"), zarr.open_array("x.zarr", mode="r")):
        ddr.write_embedding(ddr.PCA(2).fit_transform(given), "out.zarr", overwrite=True)
        written = zarr.open(tmp_path / "out.zarr")["embedding"]
        assert_allclose(written, ddr.PCA(2).fit_transform(decaying()), atol=1e-9)
    with pytest.raises(ddr.RunError, match="cannot see the input"):
        ddr.PCA(2).fit(da.from_array(zarr.open_array("x.zarr", mode="r")) + 1)


def test_a_zip_is_read_by_workers_and_stays_whole(client, X, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        for path in (tmp_path / "x.zarr").rglob("*"):
            archive.write(path, path.relative_to(tmp_path))
    before = (tmp_path / "x.zip").read_bytes()
    model = ddr.PCA(2).fit(ddr.open_matrix(tmp_path / "x.zip"))
    assert_allclose(model.components_, ddr.PCA(2).fit(decaying()).components_, atol=1e-9)
    assert (tmp_path / "x.zip").read_bytes() == before


def test_an_output_in_this_process_only_is_not_published_with_rows_missing(client):
    store = zarr.storage.MemoryStore()
    with pytest.raises(ddr.RunError, match="that the workers wrote are not in"):
        ddr.write_embedding(da.ones((100, 2), chunks=10), store)
    with pytest.raises(FileNotFoundError):
        zarr.open_group(store, mode="r")


def test_queued_workers_are_awaited_for_the_stated_time(X, caplog):
    with local_cluster(0, memory_limit=0) as cluster, Client(cluster):
        with (
            dask.config.set({"dimred.worker-timeout": "200ms"}),
            caplog.at_level("WARNING", "dask_dimred"),
            pytest.raises(ddr.RunError, match=r"within 0.2 s.*dimred\.worker-timeout"),
        ):
            ddr.PCA(2).fit(X)
        assert "Waiting up to 0.2 s" in caplog.text

        late = threading.Timer(0.2, cluster.scale, [1])
        late.start()
        assert ddr.PCA(2).fit(X).n_samples_ == 120
        late.join()
        with dask.config.set({"dimred.memory-limit": "123MB"}):  # this worker has no limit
            assert current_budget(lazy=True).task == 123_000_000


def test_the_budget_is_that_of_workers_that_join_later_and_names_the_smallest():
    values = np.random.default_rng(0).normal(size=(20, 3))
    model, huge = ddr.PCA(2).fit(values), da.zeros((10**7, 3), chunks=-1)  # one chunk of 240 MB
    with local_cluster(0, memory_limit="500MB") as cluster, Client(cluster) as client:
        late = threading.Timer(0.2, cluster.scale, [1])
        late.start()
        with pytest.raises(
            ddr.InputError, match=r"worker's memory_limit, 476.84 MiB.*one thread\)"
        ):
            model.transform(huge)
        late.join()
        ((address, small),) = client.scheduler_info()["workers"].items()
        cluster.new_spec = {**cluster.new_spec, "options": cluster.new_spec["options"].copy()}
        cluster.new_spec["options"]["memory_limit"] = "2GB"
        cluster.scale(2)
        client.wait_for_workers(2)
        with pytest.raises(ddr.InputError, match=f"on worker {small['name']} at {address}, which"):
            model.transform(huge)


def test_workers_that_keep_dying_end_the_run_with_advice():
    fatal = da.ones((4, 2)).map_blocks(faults.die, meta=np.empty((0, 0)))
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        local_cluster(1) as cluster,
        Client(cluster),
        pytest.raises(ddr.RunError, match="ran out of memory"),
    ):
        ddr.PCA(1).fit(fatal)


CLUSTER_OF_ITS_OWN = """
from tests.support.clusters import local_cluster

with local_cluster(1) as cluster:
    input(cluster.scheduler_address + "\\n")
"""


def test_a_scheduler_that_dies_during_a_pass_is_reported(request):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", CLUSTER_OF_ITS_OWN]
    with subprocess.Popen(command, cwd=request.config.rootpath, **pipes) as host:
        fatal = da.ones((4, 2)).map_blocks(faults.kill, host.pid, meta=np.empty((0, 0)))
        with (
            dask.config.set({"distributed.comm.timeouts.connect": "2s"}),
            Client(host.stdout.readline().strip()),
            pytest.raises(ddr.RunError, match="scheduler was lost"),
        ):
            ddr.PCA(1).fit(fatal)
