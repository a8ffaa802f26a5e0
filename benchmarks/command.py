"""`dask-dimred reduce` on stores far larger than its two workers of 1 GB."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from benchmarks.data import N_COMPONENTS, Dataset
from benchmarks.measure import peak_memory, print_header, print_row, warm, worst_error
from dask_dimred import load_model

WORKERS = 2


def workers_of(client: psutil.Process) -> list[int]:
    """List the children of the command's fork server."""
    with contextlib.suppress(psutil.Error):
        servers = [child for child in client.children() if "forkserver" in str(child.cmdline())]
        return [worker.pid for server in servers for worker in server.children()]
    return []


def watch(words: Sequence[object], memory: str) -> tuple[float, int, list[int]]:
    """Run the command. Give its time, its own peak memory, and that of each worker it ever had."""
    command = [sys.executable, "-m", "dask_dimred", *map(str, words)]
    command += ["--workers", str(WORKERS), "--memory-limit", memory]
    started = time.perf_counter()
    peaks: dict[int, int] = {}
    with tempfile.TemporaryFile("w+") as log:
        client = psutil.Popen(command, stdout=log, stderr=subprocess.STDOUT)
        while client.poll() is None:
            for pid in [client.pid, *workers_of(client)]:
                peaks[pid] = max(peaks.get(pid, 0), peak_memory(pid))
            time.sleep(0.1)
        if client.returncode:
            log.seek(0)
            raise SystemExit(f"The command failed with status {client.returncode}:\n{log.read()}")
    return time.perf_counter() - started, peaks.pop(client.pid), list(peaks.values())


def scale(datasets: Sequence[Dataset], folder: Path) -> None:
    """Print a table in which the ratios are to the first of `datasets`."""
    rows = []
    for dataset in datasets:
        store, exact = dataset.store(folder), dataset.eigenvalues(folder)
        results = Path(tempfile.mkdtemp(dir=folder))
        options = ["--n-components", N_COMPONENTS, "--model", results / "model.zarr"]
        warm(store)
        measured = watch(["reduce", store, results / "out.zarr", *options], "1GB")
        model = load_model(results / "model.zarr")
        shutil.rmtree(results)
        rows.append((dataset, *measured, model, worst_error(model.explained_variance_, exact)))

    print_header(
        f"`reduce` with {WORKERS} workers of 1 GB, from start-up to the written output",
        *("Store", "Time", "Ratio", "Client peak", "Worker peak", "Ratio of all peaks"),
        *("Restarts", "Passes to fit", "Worst eigenvalue error"),
    )
    _, base_seconds, base_client, base_workers, *_ = rows[0]
    for dataset, seconds, client, workers, model, error in rows:
        print_row(
            f"{dataset.gigabytes:.1f} GB",
            f"{seconds:.1f} s",
            f"{seconds / base_seconds:.2f}",
            f"{client / 1e9:.2f} GB",
            f"{max(workers) / 1e9:.2f} GB",
            f"{(client + sum(workers)) / (base_client + sum(base_workers)):.2f}",
            len(workers) - WORKERS,
            model.n_passes_,
            error,
        )
