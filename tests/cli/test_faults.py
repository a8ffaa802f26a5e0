"""Processes that die or freeze, disks that fill, and runs that meet at one output."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import pytest
from zarr.storage import LocalStore

import dask_dimred as ddr
from benchmarks.trials import CHAINS, Undisturbed
from dask_dimred.cluster.budget import assuming, budget_of_workers
from dask_dimred.storage import locks, stores
from tests.support.clusters import program, scheduler_program
from tests.support.data import decaying, snapshot, stored
from tests.support.manifolds import roll

pytestmark = pytest.mark.slow

LINE = "reduce x.zarr out --n-components 2"


@pytest.mark.skipif(sys.platform != "linux", reason="the trials are for Linux")
def test_a_killed_worker_and_a_killed_command_cost_only_time(tmp_path):
    stored(roll(6000)[0] @ decaying(3, 12, ratio=1), tmp_path / "x", (500, 12))
    undisturbed = Undisturbed.of(tmp_path / "x", CHAINS["PCA and Isomap"])
    for checks in (undisturbed.lose_a_worker(None), undisturbed.kill_the_command(None)):
        assert all(checks.values()), checks


def test_ctrl_c_stops_the_workers_and_a_rival_is_refused_meanwhile(run, tmp_path):
    chunk = tmp_path / "x.zarr/c/0/0"
    sound = chunk.rename(tmp_path / "chunk")
    os.mkfifo(chunk)  # reading this chunk never ends
    # A shell starts a job in the background with Ctrl-C ignored, and its children inherit that.
    how = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), "text": True}
    command = ["dask-dimred", *LINE.split(), "--workers", "1"]
    with program(command, stderr=subprocess.PIPE, **how) as first:
        next(line for line in first.stderr if "Solver" in line)
        status, _, err = run(f"{LINE} --overwrite")
        assert (status, f"Another run, process {first.pid}" in err) == (2, True)
        os.killpg(first.pid, signal.SIGINT)  # as a terminal does
        _, rest = first.communicate(timeout=120)  # ends when no process is left to write there
        assert (first.wait(), rest) == (1, "dask-dimred: error: Interrupted.\n")
    sound.replace(chunk)
    assert run(LINE)[0] == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [(signal.SIGKILL, "scheduler"), (signal.SIGSTOP, "does not answer"), (0, "no running worker")],
)
def test_a_cluster_that_stops_working_ends_the_run(fault, message, run, tmp_path, monkeypatch):
    patience = {
        "dimred.scheduler-timeout": "1.5s",
        "dimred.worker-timeout": "60s" if fault else 0.1,
    }
    with scheduler_program() as (process, address), dask.config.set(patience):
        # With no worker the fit's tasks wait for ever, as they do once all workers have left.
        monkeypatch.setattr("dask_dimred.cluster.workers.wait_for_a_worker", lambda _: None)
        fit = ddr.PCA.fit

        def disturbed(*given):
            threading.Timer(0.5, os.kill, (process.pid, fault)).start()
            return fit(*given)

        monkeypatch.setattr(ddr.PCA, "fit", disturbed)
        with assuming(budget_of_workers([(10**9, 1)])):
            status, _, err = run(f"{LINE} --scheduler {address}", joined=False)
    assert (status, message in err.splitlines()[-1]) == (1, True), err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("full_at", [".dimred-run", ".dimred-writing", "embedding/zarr.json"])
def test_a_full_disk(full_at, run, tmp_path, monkeypatch):
    put, before = stores.put, snapshot(tmp_path)

    def filling(store, key, value):
        if key.startswith(full_at):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        put(store, key, value)

    monkeypatch.setattr(stores, "put", filling)
    status, _, err = run(LINE)
    assert (status, "No space left on device" in err.splitlines()[-1]) == (1, True)
    assert snapshot(tmp_path) == before


def test_of_runs_that_start_together_one_at_a_time_holds_the_claim(tmp_path):
    inside, barrier = [], threading.Barrier(4)

    def contend(_):
        barrier.wait()
        try:
            with locks.Claim(LocalStore(tmp_path)):
                inside.append(1)
                time.sleep(0.03)
                return len(inside) * inside.pop()
        except locks.BusyError:
            return 0

    with ThreadPoolExecutor(4) as pool:
        assert max(pool.map(contend, range(40))) == 1
    assert not list(tmp_path.iterdir())


def test_a_run_on_another_machine_is_dead_once_it_falls_silent(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_RENEW_SECONDS", 0.05)
    machine, store = locks._machine, LocalStore(tmp_path)
    with locks.Claim(store):
        (path,) = Path(tmp_path).glob(".dimred-run-*[!l]")
        note = path.read_text()
        assert json.loads(note)["machine"] == machine()
        here = threading.current_thread()
        elsewhere = {True: ["elsewhere"], False: machine()}
        monkeypatch.setattr(
            locks, "_machine", lambda: elsewhere[threading.current_thread() is here]
        )
        with pytest.raises(locks.BusyError):
            ddr.write_embedding(decaying(), tmp_path)
    path.write_text(note)
    monkeypatch.setattr(locks, "_SILENT_SECONDS", 0.2)
    ddr.write_embedding(decaying(), tmp_path)
    assert not path.exists()
