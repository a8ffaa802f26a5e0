"""Inputs, outputs, models and scratch files on an S3 server, and in Icechunk."""

import gc
import logging
import sys
import threading
import traceback
from collections import Counter

import dask
import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import dask_dimred as ddr
from dask_dimred.cli import main
from dask_dimred.storage.scratch import Scratch
from dask_dimred.storage.urls import public
from tests.support.data import decaying, stored
from tests.support.fields import cells, ocean, write_cells, write_field
from tests.support.s3 import KEY, SECRET, s3_server

pytestmark = [pytest.mark.usefixtures("small_blocks"), pytest.mark.xdist_group("s3")]

ROWS = decaying(110)
SCORES = PCA(2).fit_transform(ROWS)


@pytest.fixture(scope="module")
def running():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(running):
    running.fault = None
    return running


@pytest.fixture
def url(s3, tmp_path):
    stored(ROWS, tmp_path / "in", (30, 12))
    return s3.bucket(tmp_path / "in")


def chunk_fetches(s3, url):
    prefix = url.replace("s3:/", "") + "/in/c/"
    return sorted(count for path, count in s3.fetched.items() if path.startswith(prefix))


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram"])
@pytest.mark.parametrize("layout", [{"chunks": (30, 6)}, {"chunks": (10, 3), "shards": (30, 6)}])
def test_a_pass_fetches_each_chunk_or_shard_once(s3, layout, solver, tmp_path):
    stored(ROWS, tmp_path, **layout)
    url = s3.bucket(tmp_path)
    X = ddr.open_matrix(f"{url}/in", storage_options=s3.options)
    assert chunk_fetches(s3, url) == []
    model = ddr.PCA(2, svd_solver=solver).fit(X)
    assert chunk_fetches(s3, url) == [model.n_passes_] * 8
    assert_allclose(model.transform(X), SCORES, atol=1e-9)
    assert chunk_fetches(s3, url) == [model.n_passes_ + 1] * 8


@pytest.mark.slow
def test_the_command_keeps_all_in_a_bucket_and_no_credentials(s3, url, cluster, capsys, caplog):
    caplog.set_level(logging.INFO)
    words = ["--scheduler", cluster.scheduler_address, "--scratch", f"{url}/scratch"]
    words += [f"--storage-option={name}={value}" for name, value in s3.options.items()]
    fit = ["--method", "mds", "--n-components", "2", "--model", f"{url}/model"]
    assert main(["reduce", f"{url}/in", f"{url}/out", *fit, *words]) == 0
    assert main(["transform", f"{url}/model", f"{url}/in", f"{url}/again", *words]) == 0
    for name in ("out", "again"):
        found = xr.open_zarr(f"{url}/{name}", storage_options=s3.options)["embedding"]
        assert_allclose(abs(found), abs(SCORES), atol=1e-7)
    assert [path for path in s3.fetched if "/scratch/" in path]
    everything = f"{s3.objects(url)}{capsys.readouterr()}{caplog.text}"
    assert "dimred_model" in everything
    assert KEY not in everything
    assert SECRET not in everything


def test_a_task_that_outlives_its_scratch_folder_leaves_nothing_in_the_bucket(s3, url):
    with dask.config.set({"dimred.scratch": f"{url}/tmp", "dimred.scratch-options": s3.options}):
        folder = Scratch()
    folder.close()
    with pytest.raises(ddr.RunError, match="cannot see the scratch folder"):
        folder.write_all({"a": b"1", "b": b"2"})
    assert not s3.objects(f"{url}/tmp")


def test_the_server_gets_more_requests_at_once_than_botocore_allows_by_default(s3, url):
    with dask.config.set({"dimred.scratch": f"{url}/tmp", "dimred.scratch-options": s3.options}):
        folder = Scratch()
    together = threading.Barrier(20, timeout=20)
    s3.fault = lambda method, _: method == "PUT" and together.wait() < 0
    folder.write_all({str(at): b"1" for at in range(20)})
    s3.fault = None
    assert len(s3.objects(f"{url}/tmp")) == 21
    folder.close()


@pytest.mark.parametrize("algorithm", ["auto", "graph"])
def test_an_index_in_remote_scratch_is_removed_with_its_estimator(s3, url, algorithm):
    with dask.config.set({"dimred.scratch": f"{url}/tmp", "dimred.scratch-options": s3.options}):
        search = ddr.NearestNeighbors(2, algorithm=algorithm, random_state=0).fit(
            ddr.open_matrix(f"{url}/in", storage_options=s3.options)
        )
        assert s3.objects(f"{url}/tmp")
        assert (search.kneighbors(ROWS)[1][:, 0] == np.arange(110)).all()
        del search
    gc.collect()  # fsspec's errors hold the frames that they passed through
    assert not s3.objects(f"{url}/tmp")


@pytest.mark.parametrize("fault", ["InternalError", "SlowDown", "drop", "cut"])
def test_a_passing_fault_costs_only_time(s3, url, fault):
    tries = Counter()

    def at_first(method, path):
        tries[method, path] += 1
        chosen = path.endswith(("c/1/0", "in/zarr.json")) and tries[method, path] == 1
        return fault if chosen and (method == "GET" or fault != "cut") else None

    s3.fault = at_first
    X = ddr.open_matrix(f"{url}/in", storage_options=s3.options)
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), f"{url}/out", storage_options=s3.options)
    assert tries["GET", f"{url[4:]}/in/c/1/0"] == 3
    assert_allclose(ddr.open_matrix(f"{url}/out", storage_options=s3.options), SCORES, atol=1e-9)


@pytest.fixture
def impatient(s3, monkeypatch):
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    with dask.config.set({"dimred.storage-timeout": "10ms"}):
        yield s3.options | {"config_kwargs": {"retries": {"max_attempts": 0}}}


@pytest.mark.parametrize("fault", ["InternalError", "AccessDenied", "drop", "cut"])
def test_a_lasting_fault_is_never_read_as_the_fill_value(s3, url, fault, impatient):
    X = ddr.open_matrix(f"{url}/in", storage_options=impatient)
    s3.fault = lambda _, path: fault if path.endswith("c/1/0") else None
    with pytest.raises(ddr.RunError, match=f"Cannot read chunk c/1/0 of {url}/in") as caught:
        ddr.PCA(2).fit(X)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_a_failed_upload_leaves_the_earlier_output(s3, url, impatient):
    ddr.write_embedding(ROWS, f"{url}/out", storage_options=impatient)
    before = s3.objects(url)
    s3.fault = lambda method, path: "drop" if method == "PUT" and "/embedding/c" in path else None
    with pytest.raises(ddr.RunError, match=f"{url}/out"):
        ddr.write_embedding(-ROWS, f"{url}/out", overwrite=True, storage_options=impatient)
    assert s3.objects(url) == before


def test_each_reason_for_not_opening_a_url(s3, url, impatient, monkeypatch):
    def check(kind, message, at=f"{url}/in", **more):
        with pytest.raises(kind, match=message):
            ddr.open_matrix(at, storage_options=impatient | more)

    check(ddr.InputError, "no Zarr array", f"{url}/other")
    check(ddr.InputError, "no Zarr array", f"{url}0/in")
    check(ddr.InputError, "'secrt'.*storage options", secrt=SECRET)
    s3.fault = lambda *_: "AccessDenied"
    check(ddr.InputError, "No access to .*credentials")
    s3.fault = lambda *_: "drop"
    check(ddr.RunError, "Cannot reach")
    for protocol, library, extra in [("s3", "s3fs", "s3"), ("gs", "gcsfs", "gcs")]:
        monkeypatch.setitem(sys.modules, library, None)
        check(ddr.InputError, rf"dask-dimred\[{extra}\]", f"{protocol}://bucket/in")


def test_urls_are_shown_without_their_secrets():
    text = "Cannot open https://me:pa/ss@host/a@b.zarr?sig=abc&se=1 now"
    assert public(text) == "Cannot open https://host/a@b.zarr now"


def test_anndata_in_a_bucket_is_read_and_amended(s3, tmp_path):
    store = s3.bucket(write_cells(cells(), tmp_path, values_in_chunk=700)) + "/in"
    X = ddr.open_matrix(store, storage_options=s3.options)
    ddr.write_anndata(ddr.PCA(2).fit(X), X, store, storage_options=s3.options)
    found = zarr.open_group(store, mode="r", storage_options=s3.options)["obsm/X_pca"]
    assert_allclose(found, PCA(2).fit_transform(cells().X.toarray()), atol=1e-9)


@pytest.mark.usefixtures("client")
def test_an_icechunk_session_on_workers(tmp_path):
    icechunk.set_logs_filter("error")
    repository = icechunk.Repository.create(icechunk.local_filesystem_storage(str(tmp_path / "in")))
    session, field = repository.writable_session("main"), ocean(land=False)
    write_field(field, session.store)
    session.commit("Add the temperatures")
    X = ddr.open_matrix(repository.readonly_session("main").store, "sst")
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), tmp_path / "out")
    expected = PCA(2).fit_transform(field.values.reshape(48, -1))
    assert_allclose(xr.open_zarr(tmp_path / "out")["embedding"], expected, atol=1e-9)
