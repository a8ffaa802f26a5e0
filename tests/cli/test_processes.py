"""The command as users run it: a process of its own, which starts its own cluster."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request

import numpy as np
import psutil
import pytest
import xarray as xr
from matplotlib.image import imread
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from benchmarks.command import workers_of
from tests.support.clusters import program
from tests.support.data import decaying, snapshot, stored

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "dask_dimred"]
LINE = ["reduce", "x.zarr", "out.zarr", "--n-components", "2", "--workers", "1"]
INTERRUPTED = "dask-dimred: error: Interrupted.\n"


def make_endless_store(folder):
    stored(decaying(), folder / "x.zarr", (25, 12))
    (folder / "x.zarr/c/0/0").unlink()
    os.mkfifo(folder / "x.zarr/c/0/0")  # reading this chunk never ends


@contextlib.contextmanager
def started(folder):
    """The command in a process group of its own, as in a terminal."""
    # A shell starts a job in the background with Ctrl-C ignored, and its children inherit that.
    how = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "text": True}
    with program(["dask-dimred", *LINE], cwd=folder, stderr=subprocess.PIPE, **how) as run:
        yield run


def next_worker(run, known=None):
    for _ in range(12_000):
        if found := set(workers_of(psutil.Process(run.pid))) - {known}:
            return psutil.Process(found.pop())
        time.sleep(0.01)
    pytest.fail("No worker started.")


def test_the_demo_reduces_real_digits_and_draws_them(tmp_path):
    done = subprocess.run([*COMMAND, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    scores = xr.open_zarr(tmp_path / "dimred-demo" / "out.zarr")["embedding"]
    assert_allclose(scores, PCA(10).fit_transform(load_digits().data), atol=1e-8)
    picture = done.stdout.splitlines()[-1].removeprefix("Drew ")
    assert imread(picture).std() > 0.05


def test_a_failure_on_a_worker_prints_no_traceback(tmp_path):
    values = decaying()
    values[100, 3] = np.inf
    stored(values, tmp_path / "x.zarr", (25, 12))
    done = subprocess.run([*COMMAND, *LINE], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "an infinity at row 100, column 3" in done.stderr.splitlines()[-1]
    assert len(done.stderr.splitlines()) == 4, done.stderr


def test_a_running_command_listens_on_loopback_only_and_stops_cleanly(tmp_path):
    make_endless_store(tmp_path)
    before = snapshot(tmp_path)
    with started(tmp_path) as run:
        dashboard = next(text for text in run.stderr if "Dashboard" in text).split()[1]
        command = psutil.Process(run.pid)
        family = [command, *command.children(recursive=True)]
        sockets = [found for process in family for found in process.net_connections()]
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
        with urllib.request.urlopen(dashboard, timeout=60) as page:
            assert b"Dask" in page.read()
        run.send_signal(signal.SIGTERM)
        rest = run.stderr.read()
        assert run.wait() == 1
    assert rest.endswith(INTERRUPTED)
    assert "Traceback" not in rest
    _, alive = psutil.wait_procs(family, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert snapshot(tmp_path) == before


@pytest.mark.skipif(sys.platform != "linux", reason="only there are workers forked")
def test_workers_start_with_their_settings_and_a_linear_job_loads_no_more_than_it_needs(
    tmp_path, monkeypatch
):
    make_endless_store(tmp_path)
    (tmp_path / "zarr.py").write_text("raise SystemExit('imported from the working directory')")
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # an earlier nanny sets these
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "1000000")
    with started(tmp_path) as run:
        next(line for line in run.stderr if "Solver" in line)
        worker = next_worker(run)
        variables = worker.environ()
        mine, theirs = (str(each.memory_maps()) for each in (psutil.Process(run.pid), worker))
    assert variables["OPENBLAS_NUM_THREADS"] == "1"
    assert variables["MALLOC_TRIM_THRESHOLD_"] == str(32 * 2**20)
    assert variables["MALLOC_MMAP_THRESHOLD_"] == "1000000"
    assert "/sklearn/" in mine
    assert "/sklearn/" not in theirs
    assert "/llvmlite/" not in mine + theirs


def test_a_temporary_folder_with_a_long_path_serves(tmp_path):
    stored(decaying(), tmp_path / "x.zarr", (25, 12))
    (folder := tmp_path / ("long" * 30)).mkdir()
    how = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(folder)}, "text": True}
    done = subprocess.run([*COMMAND, *LINE], capture_output=True, **how)
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr


def test_ctrl_c_reaches_a_worker_at_no_moment_of_its_life(tmp_path):
    stored(decaying(), tmp_path / "x.zarr", (25, 12))
    with started(tmp_path) as run:
        worker, deadline = next_worker(run), time.monotonic() + 120
        with contextlib.suppress(psutil.NoSuchProcess):
            while time.monotonic() < deadline:
                worker.send_signal(signal.SIGINT)
                time.sleep(0.01)
        _, err = run.communicate(timeout=120)
    assert (run.returncode, "Traceback" in err) == (0, False), err


def test_a_signal_that_ends_a_starting_worker_too_is_told_as_an_interruption(tmp_path):
    make_endless_store(tmp_path)
    with started(tmp_path) as run:
        next_worker(run)
        os.killpg(run.pid, signal.SIGTERM)  # as a batch system does
        _, err = run.communicate(timeout=120)  # ends when no process is left to write there
    assert (run.returncode, err) == (1, INTERRUPTED)


def test_ctrl_c_twice_while_a_lost_worker_restarts(tmp_path):
    make_endless_store(tmp_path)
    with started(tmp_path) as run:
        next(line for line in run.stderr if "Solver" in line)
        (lost := next_worker(run)).kill()
        next_worker(run, lost.pid)
        for _ in range(2):  # the second finds the command waiting to close the new worker
            time.sleep(0.1)
            os.killpg(run.pid, signal.SIGINT)
        _, rest = run.communicate(timeout=120)
    assert (run.returncode, re.sub(".* left the cluster.*\n", "", rest)) == (1, INTERRUPTED)


def test_the_log_tells_of_a_lost_worker(tmp_path):
    make_endless_store(tmp_path)
    with started(tmp_path) as run:
        next(line for line in run.stderr if "Solver" in line)
        time.sleep(3)  # the command looks at its workers once a second
        next_worker(run).kill()
        told = next(line for line in run.stderr if "left the cluster" in line or "after 20" in line)
    assert told.startswith("1 worker(s) have left the cluster.")
