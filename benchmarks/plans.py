"""What `plan` says against what the command then does, and how a second worker pays."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import zarr
from distributed import Client

import dask_dimred as ddr
from benchmarks.command import WORKERS, watch
from benchmarks.data import Dataset
from benchmarks.measure import local_client, peak_memory, print_header, print_row, timed, warm
from benchmarks.rolls import Roll

MEMORY = "800MB"
STEPS = {
    "pca": "n_components = 3",
    "pca, beyond the rank": "n_components = 10",
    "pca, randomized": "n_components = 3\nsvd_solver = 'randomized'",
    "svd": "n_components = 3",
    "kpca": "n_components = 10\nkernel = 'rbf'\ngamma = 'median'",
    "mds": "n_components = 3",
    "isomap": "n_components = 2\nn_neighbors = 10",
    "lle": "n_components = 2\nn_neighbors = 10",
    "neighbors": "n_neighbors = 15",
    "lda": "n_components = 2",
    "nca": "n_components = 2\nmax_iter = 100",
    "lmnn": "n_components = 2\nmax_iter = 100",
}
_LABELLED = ("lda", "nca", "lmnn")


def idle_worker() -> int:
    """Give the peak of a worker that has done nothing."""
    with local_client(1, MEMORY) as client:
        return peak_memory(*client.run(os.getpid).values())


def idle_client(store: Path) -> int:
    """Give the peak of a command that only opens the store and plans."""
    return watch(["plan", store, "--key", "X", "--n-components", 1], MEMORY)[1]


def labelled(store: Path) -> Path:
    """Give a group with the rows as "X", and as "y" the signs of their first two features."""
    group = store.with_suffix(".labelled")
    if not (group / "X").exists():
        rows = zarr.open_array(store, mode="r")
        zarr.create_array(group, name="y", data=(rows[:, :2] > 0) @ [1, 2], overwrite=True)
        (group / "X").symlink_to(store.resolve())
    return group


def compared(store: Path, name: str) -> dict[str, Any]:
    """Plan a method, and run it. The passes are those of the fit."""
    method = name.partition(",")[0]
    with tempfile.TemporaryDirectory(dir=store.parent) as folder:
        lines = ["[input]", f"store = '{store.resolve()}'", "key = 'X'"]
        lines += ["labels = 'y'"] * (method in _LABELLED)
        lines += ["[output]", "store = 'out'", "[cluster]", "scratch = 'scratch'"]
        job = Path(folder, "job.toml")
        job.write_text("\n".join([*lines, "[[step]]", f"method = '{method}'", STEPS[name]]))
        command = [sys.executable, "-m", "dask_dimred", "plan", job, "--json"]
        command += ["--workers", str(WORKERS), "--memory-limit", MEMORY]
        plan = json.loads(subprocess.check_output(command))["plan"]
        _, client, peaks = watch(["run", job], MEMORY)
        (step,) = zarr.open_group(Path(folder, "out"), mode="r").attrs["dimred_run"]["steps"]
    passes = np.sum([own["passes"] for own in plan["stages"] if own["name"] != "write"], axis=0)
    return {
        "planned": plan["worker_memory"],
        "peak": max(peaks),
        "planned client": plan["client_memory"],
        "client": client,
        "restarts": len(peaks) - WORKERS,
        "planned passes": passes.tolist(),
        "passes": step["quality"]["n_passes"],
    }


def plans(folder: Path, _: int) -> None:
    store, idle = labelled(Roll(500_000, 1024).store(folder)), idle_worker()
    client = idle_client(store)
    print_header(
        f"2.0 GB on {WORKERS} workers of {MEMORY}. Peaks are above the {idle / 1e6:.0f} MB of an "
        f"idle worker, and the {client / 1e6:.0f} MB of an idle client",
        *("Method", "Planned", "Peak", "Ratio", "Planned client", "Its peak"),
        *("Planned passes", "Passes", "Restarts"),
    )
    for name in STEPS:
        run = compared(store, name)
        print_row(
            name,
            *(f"{nbytes / 1e6:.0f} MB" for nbytes in (run["planned"], run["peak"] - idle)),
            f"{(run['peak'] - idle) / run['planned']:.2f}",
            *(f"{size / 1e6:.0f} MB" for size in (run["planned client"], run["client"] - client)),
            " to ".join(map(str, dict.fromkeys(run["planned passes"]))),
            run["passes"],
            run["restarts"],
        )


def _pin(dask_worker: Any) -> None:
    core = sorted(os.sched_getaffinity(0))[dask_worker.name]
    for thread in psutil.Process().threads():
        os.sched_setaffinity(thread.id, {core})


def _products(_: int) -> None:
    rows = np.ones((20_000, 512), np.float32)
    for _ in range(20):
        rows.T @ rows


def _bare_products(client: Client, _: Any) -> None:
    client.gather(client.map(_products, range(8), pure=False))


def _pca(_: Client, X: Any) -> None:
    ddr.PCA(50).fit(X)


def _neighbours(_: Client, X: Any) -> None:
    ddr.NearestNeighbors(n_neighbors=15, random_state=0).fit(X).kneighbors()[1].max().compute()


def _isomap(_: Client, X: Any) -> None:
    ddr.Isomap(n_neighbors=10, n_landmarks=100, random_state=0).fit(X)


WORK = {"PCA": _pca, "15 neighbours": _neighbours, "Isomap": _isomap}


def seconds_on(workers: int, work: Callable[[Client, Any], None], store: Path, runs: int) -> float:
    """Give the median time on pinned workers, after a small run has loaded all the code."""
    with local_client(workers, "2GB") as client:
        client.run(_pin)
        X = ddr.open_matrix(store)
        work(client, X[:30_000])
        warm(store)
        return float(np.median([timed(partial(work, client, X))[0] for _ in range(runs)]))


def scaling(folder: Path, repeats: int) -> None:
    tall, roll = Dataset(1_000_000, 512).store(folder), Roll(500_000, 128).store(folder)
    print_header("Single-threaded workers, each pinned to a core", "Work", "One", "Two", "Ratio")
    for name, work in {"Matrix products alone": _bare_products, **WORK}.items():
        store = tall if name == "PCA" else roll
        one, two = (seconds_on(workers, work, store, repeats) for workers in (1, 2))
        print_row(name, f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}")


SUITES = {"plans": plans, "scaling": scaling}
