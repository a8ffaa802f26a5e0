"""The command as users run it: a process of its own, which starts its own cluster."""

import os
import signal
import subprocess
import sys
import urllib.request

import numpy as np
import psutil
import xarray as xr
from matplotlib.image import imread
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from tests.support.data import decaying, snapshot, stored

COMMAND = [sys.executable, "-m", "dask_dimred"]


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
    line = ["reduce", "x.zarr", "out.zarr", "--n-components", "2", "--workers", "1"]
    done = subprocess.run([*COMMAND, *line], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert "an infinity at row 100, column 3" in done.stderr.splitlines()[-1]
    assert len(done.stderr.splitlines()) == 4, done.stderr


def test_a_running_command_listens_on_loopback_only_and_stops_cleanly(tmp_path):
    stored(decaying(), tmp_path / "x.zarr", (25, 12))
    (tmp_path / "x.zarr/c/0/0").unlink()
    os.mkfifo(tmp_path / "x.zarr/c/0/0")  # reading this chunk never ends
    before = snapshot(tmp_path)
    line = ["reduce", "x.zarr", "out.zarr", "--n-components", "2", "--workers", "1"]
    with psutil.Popen([*COMMAND, *line], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as run:
        dashboard = next(text for text in run.stderr if "Dashboard" in text).split()[1]
        family = [run, *run.children(recursive=True)]
        sockets = [found for process in family for found in process.net_connections()]
        assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}
        with urllib.request.urlopen(dashboard, timeout=60) as page:
            assert b"Dask" in page.read()
        run.send_signal(signal.SIGTERM)
        rest = run.stderr.read()
        assert run.wait() == 1
    assert rest.endswith("dask-dimred: error: Interrupted.\n")
    assert "Traceback" not in rest
    _, alive = psutil.wait_procs(family, timeout=10)
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert snapshot(tmp_path) == before
