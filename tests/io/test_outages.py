"""A bucket that is away for longer than s3fs and botocore try by themselves."""

import asyncio
import itertools
import json
import re
import signal
import threading
import time
from collections import Counter
from types import SimpleNamespace

import dask
import fsspec
import numpy as np
import pytest
import zarr
from gcsfs.retry import validate_response
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import dask_dimred as ddr
from dask_dimred.cli import main
from dask_dimred.io.locations import open_output
from dask_dimred.storage import locks, outages, stores, urls
from dask_dimred.storage.scratch import Scratch
from dask_dimred.storage.tables import write_segment
from tests.support.data import decaying, stored
from tests.support.s3 import s3_server

pytestmark = [pytest.mark.usefixtures("small_blocks"), pytest.mark.xdist_group("s3")]

ROWS = decaying(60)
SCORES = PCA(2).fit_transform(ROWS)


@pytest.fixture(scope="module")
def running():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(running, monkeypatch):
    """The libraries try once, and no test has met this server before."""
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    monkeypatch.setattr(urls, "answered", {})
    monkeypatch.setattr(outages, "_FIRST_PAUSE", 0.001)
    running.fault = None
    running.once = running.options | {"config_kwargs": {"retries": {"max_attempts": 0}}}
    return running


@pytest.fixture
def url(s3, tmp_path):
    stored(ROWS, tmp_path / "in", (30, 12))
    return s3.bucket(tmp_path / "in")


def failing(times, pattern="", fault="InternalError"):
    """Fail the first requests that match, and count them all."""

    def decide(method, path):
        if re.search(pattern, f"{method} {path}"):
            decide.count += 1
            return fault if decide.count <= times else None
        return None

    decide.count = 0
    return decide


@pytest.mark.parametrize("fault", ["InternalError", "SlowDown", "drop", "cut"])
@pytest.mark.parametrize("opener", [ddr.open_matrix, zarr.open_array])
def test_a_read_outlasts_an_outage(s3, url, fault, opener):
    X = opener(f"{url}/in", storage_options=s3.once)
    s3.fault = failing(4, "GET .*c/1/0", fault)
    assert_allclose(ddr.PCA(2).fit(X).components_, PCA(2).fit(ROWS).components_, atol=1e-9)
    assert s3.fault.count == 5


@pytest.mark.slow
def test_a_command_outlasts_a_failure_of_every_kind_of_request(s3, url, cluster, capsys, caplog):
    ddr.open_matrix(f"{url}/in", storage_options=s3.once)
    tries = Counter()

    def at_first(method, path):
        kind = method, re.sub("[0-9a-f]{32}", "", path)
        tries[kind] += 1
        return "InternalError" if tries[kind] in (1, 3) else None

    s3.fault = at_first
    words = ["--scheduler", cluster.scheduler_address, "--scratch", f"{url}/tmp"]
    words += [f"--storage-option={name}={json.dumps(value)}" for name, value in s3.once.items()]
    fit = ["--method", "mds", "--n-components", "2", "--model", f"{url}/model"]
    assert main(["reduce", f"{url}/in", f"{url}/out", *fit, *words]) == 0
    s3.fault = None
    assert "Cannot keep" not in f"{capsys.readouterr()}{caplog.text}"
    assert [path for method, path in tries if method == "PUT" and path.endswith(".npz")]
    found = zarr.open_array(f"{url}/out/embedding", mode="r", storage_options=s3.options)
    assert_allclose(abs(found[:]), abs(SCORES), atol=1e-7)
    assert not s3.objects(f"{url}/tmp")


@pytest.mark.usefixtures("client")
def test_workers_wait_as_long_as_the_client_says(s3, url):
    X = ddr.open_matrix(f"{url}/in", storage_options=s3.once)
    s3.fault = failing(np.inf, "c/1/0")
    with (
        dask.config.set({"dimred.storage-timeout": "10ms"}),
        pytest.raises(ddr.RunError, match="Cannot read chunk c/1/0"),
    ):
        ddr.PCA(2).fit(X)
    assert s3.fault.count < 10  # five minutes would hold sixty


@pytest.mark.parametrize(
    ("fault", "message"), [("drop", "Cannot reach"), ("AccessDenied", "No access")]
)
def test_a_service_that_never_answered_is_not_waited_for(s3, url, fault, message, monkeypatch):
    monkeypatch.setattr(outages, "_report", lambda *_: pytest.fail("It waits"))
    s3.fault = lambda *_: fault
    with pytest.raises((ddr.RunError, ddr.InputError), match=message):
        ddr.open_matrix(f"{url}/in", storage_options=s3.once)


def test_a_refusal_is_not_tried_again(s3, url):
    X = ddr.open_matrix(f"{url}/in", storage_options=s3.once)
    s3.fault = failing(10, "c/1/0", "AccessDenied")
    with pytest.raises(ddr.RunError, match="Cannot read chunk"):
        ddr.PCA(2).fit(X)


@pytest.mark.parametrize("request_", ["PUT .*/embedding/c", "PUT .*/embedding/zarr.json"])
def test_nothing_is_written_where_another_run_took_over_during_an_outage(s3, url, request_):
    files, away = fsspec.filesystem("s3", **s3.options), failing(1, request_)

    def take_over(method, path):
        if fault := away(method, path):
            files.rm(files.glob(f"{url}/out/.dimred-*", refresh=True))
        return fault

    s3.fault = take_over
    with pytest.raises(ddr.RunError, match=r"taken over|cannot see the output"):
        ddr.write_embedding(SCORES[:5], f"{url}/out", storage_options=s3.once)
    assert away.count == 1


def test_a_renewal_does_not_bring_back_a_claim_that_was_lost(s3, url, monkeypatch):
    monkeypatch.setattr(locks, "_RENEW_SECONDS", 0.01)
    files, lost = fsspec.filesystem("s3", **s3.options), threading.Event()

    def take_over(method, path):
        if method == "PUT" and not lost.is_set():
            files.rm_file(path[1:])
            lost.set()
            return "InternalError"
        return None

    with locks.Claim(open_output(f"{url}/out", s3.once)) as claim:
        s3.fault = take_over
        assert lost.wait(60)
        with claim._lease._writing, pytest.raises(ddr.RunError, match="taken over"):
            claim.check()


def test_a_run_is_not_taken_for_dead_because_the_bucket_was_away(s3, url, monkeypatch):
    monkeypatch.setattr(locks, "_RENEW_SECONDS", 0.05)
    monkeypatch.setattr(locks, "_SILENT_SECONDS", 0.05)
    files, looks = fsspec.filesystem("s3", **s3.options), itertools.count()

    def renew():
        note = {"machine": ["elsewhere"], "process": [1, 0], "time": time.time()}
        files.pipe_file(f"{url}/out/.dimred-run-other", json.dumps(note).encode())

    def away(method, path):
        """The other run renews only after the first look that follows the outage."""
        look = next(looks) if method == "GET" and path.endswith("other") else 0
        if look == 10:
            renew()
        return "InternalError" if 1 <= look <= 8 else None

    renew()
    s3.fault = away
    with (
        pytest.raises(locks.BusyError, match="on elsewhere"),
        locks.Claim(open_output(f"{url}/out", s3.once), tries=1),
    ):
        pass


@pytest.mark.parametrize("status", [400, 403, 404, 408, 429, 500, 502, 503])
def test_the_errors_of_gcsfs_are_told_apart(status):
    with pytest.raises(Exception) as caught:  # noqa: PT011
        validate_response(status, b"", "bucket/key")
    assert outages.may_pass(caught.value) == (status > 404)


def test_a_wrong_timeout_is_refused_on_opening(s3, url):
    with (
        dask.config.set({"dimred.storage-timeout": "long"}),
        pytest.raises(ddr.InputError, match=r"dimred\.storage-timeout is 'long'"),
    ):
        ddr.open_matrix(f"{url}/in", storage_options=s3.options)


def test_a_removal_that_waited_spares_the_files_of_a_run_that_took_over(s3, url):
    files, away = fsspec.filesystem("s3", **s3.options), failing(1)

    def take_over(method, path):
        if fault := away(method, path):
            files.rm_file(f"{url}/out/{claim._name}")
            files.pipe_file(f"{url}/out/embedding/c", b"theirs")
        return fault

    with locks.Claim(store := open_output(f"{url}/out", s3.once)) as claim:
        s3.fault = take_over
        with pytest.raises(ddr.RunError, match="taken over"):
            stores.delete_tree(store, "embedding")
    assert list(s3.objects(f"{url}/out").values()) == [b"theirs"]


@pytest.mark.parametrize("waiting", ["a write", "a task", "overlapped writes"])
def test_an_interruption_ends_the_waiting(s3, url, waiting, monkeypatch):
    """Neither clearing up nor a request that was left behind goes on trying."""
    main_thread, tries, sleep = threading.main_thread().ident, Counter(), asyncio.sleep
    began, pauses = threading.Event(), []

    async def pause(seconds):
        if not began.is_set():
            began.set()
            signal.pthread_kill(main_thread, signal.SIGINT)
        await sleep(0.3)
        pauses.append(seconds)

    def away(method, path):
        tries[method, path] += began.is_set() and method not in ("GET", "HEAD")
        return "InternalError" if method == "PUT" or began.is_set() or "c/1/0" in path else None

    how = {"scratch": f"{url}/tmp", "scratch-options": s3.once, "storage-timeout": "2s"}
    with dask.config.set({f"dimred.{name}": value for name, value in how.items()}):
        X, folder = ddr.open_matrix(f"{url}/in", storage_options=s3.once), Scratch()
        work = {
            "a write": lambda: ddr.write_embedding(SCORES, f"{url}/out", storage_options=s3.once),
            "a task": lambda: ddr.PCA(2).fit(X),
            "overlapped writes": lambda: write_segment(folder, 0, {"a": ROWS, "b": ROWS}),
        }[waiting]
        monkeypatch.setattr(outages, "asyncio", SimpleNamespace(**vars(asyncio) | {"sleep": pause}))
        s3.fault = away
        with pytest.raises(KeyboardInterrupt):
            work()
        time.sleep(0.5)
        pauses.clear()
        time.sleep(0.5)
    s3.fault = None
    assert not pauses
    assert max(tries.values(), default=0) <= 1  # one may have been on its way
