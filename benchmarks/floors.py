"""Work against its floor: the part of it that no tuning of this library could take away.

A floor reads each chunk's file, decodes it and multiplies, on a thread for each core, and keeps no
result. It has the passes and the products that the method really makes, in the method's precision.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numcodecs
import numpy as np
import threadpoolctl
import zarr
from dask.system import CPU_COUNT

from benchmarks.data import N_COMPONENTS, Dataset
from benchmarks.measure import SLOW_SECONDS, Run, isolated, print_header, print_row, timed, warm
from dask_dimred import PCA, ClassicalMDS, KernelPCA, open_matrix

_LANDMARKS, _COMPONENTS = 1000, 10
_RBF = {"kernel": "rbf", "gamma": "median"}
_BARE_CLUSTER = f"""
from distributed import LocalCluster
LocalCluster({CPU_COUNT}, threads_per_worker=1, dashboard_address="127.0.0.1:8787").close()
"""

Work = Callable[[Path], Any]


def _each_chunk(store: Path, step: Callable[[np.ndarray], Any]) -> None:
    """Make one pass. Zarr's own pipeline is left out, as its copies would raise the floor."""
    array = zarr.open_array(store, mode="r")

    def one(index: int) -> None:
        chunk = np.empty(array.chunks, array.dtype)
        numcodecs.Zstd().decode(np.fromfile(store / f"c/{index}/0", np.uint8), chunk)
        step(chunk[: array.shape[0] - index * len(chunk)])

    with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
        list(pool.map(one, range(array.nchunks)))


def _symmetric_product(rows: np.ndarray) -> np.ndarray:
    return rows.T @ rows  # NumPy sees the symmetry, and calls `syrk`


def _pca_floor(store: Path) -> None:
    _each_chunk(store, _symmetric_product)


def _kernel_pca_floor(store: Path) -> None:
    """Draw the landmarks, sum the scatter of the kernel values, and place the rows, in float32."""
    landmarks = np.ones((zarr.open_array(store, mode="r").shape[1], _LANDMARKS), np.float32)
    weights = np.ones((_LANDMARKS, _COMPONENTS), np.float32)
    _each_chunk(store, len)
    _each_chunk(store, lambda rows: _symmetric_product(rows @ landmarks))
    _each_chunk(store, lambda rows: (rows @ landmarks) @ weights)


def _mds_floor(store: Path) -> None:
    """The same passes in float64, where Euclidean distances need products of the features only.

    They are taken of an array that is in float64 already, since a conversion is no product.
    """
    held = np.ones(zarr.open_array(store, mode="r").chunks)
    weights = np.ones((held.shape[1], _COMPONENTS))
    _each_chunk(store, len)
    _each_chunk(store, lambda rows: _symmetric_product(held[: len(rows)]))
    _each_chunk(store, lambda rows: held[: len(rows)] @ weights)


def _fit(model: Any, store: Path) -> None:
    model.fit(open_matrix(store))


def _embed(model: Any, store: Path) -> None:
    np.asarray(model.fit_transform(open_matrix(store)))


def _reduce(flags: str, store: Path) -> None:
    with tempfile.TemporaryDirectory(dir=store.parent) as results:
        words = ["reduce", store, f"{results}/out.zarr", "--n-components", _COMPONENTS]
        _python("-m", "dask_dimred", *words, "--workers", CPU_COUNT, *flags.split())


def _bare_cluster(_: Path) -> None:
    _python("-c", _BARE_CLUSTER)


def _python(*words: object) -> None:
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"Failed with status {done.returncode}:\n{done.stderr.decode()}")


def _measured(work: Work, store: Path) -> Run:
    before = time.process_time(), os.times().children_user
    seconds, _ = timed(partial(work, store))
    alone = os.times().children_user == before[1]  # the time of a command's workers is not known
    return {"seconds": seconds, "cpu": time.process_time() - before[0] if alone else None}


def _compare(title: str, store: Path, works: Mapping[str, Work], repeats: int) -> None:
    """Print a table in which the first of `works` is the floor. Each run has its own process."""
    runs: dict[str, list[Run]] = {name: [] for name in works}
    for _ in range(repeats):  # in turns, so that a drift of the machine hits all alike
        for name, earlier in runs.items():
            if not earlier or earlier[0]["seconds"] < SLOW_SECONDS:
                warm(store)
                earlier.append(isolated(_measured, work=works[name], store=store))
    n, d = zarr.open_array(store, mode="r").shape
    print_header(f"{title}, {n:,} x {d:,} on {CPU_COUNT} cores", "", "Time", "Floors", "CPU time")
    seconds = [statistics.median(run["seconds"] for run in own) for own in runs.values()]
    for (name, own), taken in zip(runs.items(), seconds, strict=True):
        cpu = own[0]["cpu"] and f"{statistics.median(run['cpu'] for run in own):.1f} s"
        print_row(name, f"{taken:.1f} s", f"{taken / seconds[0]:.2f}", cpu or "")


def pca(folder: Path, repeats: int, shrink: int) -> None:
    works = {
        "A read and `X.T @ X` of each chunk": _pca_floor,
        "`fit`": partial(_fit, PCA(N_COMPONENTS, random_state=0)),
    }
    _compare("PCA", Dataset(2_000_000 // shrink, 512).store(folder), works, repeats)


def _by_landmarks(
    title: str, floor: Work, model: Any, flags: str, store: Path, repeats: int
) -> None:
    works = {
        "Three reads and the products": floor,
        "`fit_transform`": partial(_embed, model),
        "`reduce`, with its cluster": partial(_reduce, f"{flags} --param n_landmarks={_LANDMARKS}"),
    }
    _compare(f"{title} with {_LANDMARKS:,} landmarks", store, works, repeats)


def kernel_pca(folder: Path, repeats: int, shrink: int) -> None:
    model = KernelPCA(_COMPONENTS, n_landmarks=_LANDMARKS, random_state=0, **_RBF)
    flags = "--method kpca" + "".join(f" --param {name}={value}" for name, value in _RBF.items())
    store = Dataset(1_000_000 // shrink, 512).store(folder)
    _by_landmarks("RBF kernel PCA", _kernel_pca_floor, model, flags, store, repeats)


def mds(folder: Path, repeats: int, shrink: int) -> None:
    model = ClassicalMDS(_COMPONENTS, n_landmarks=_LANDMARKS, random_state=0)
    store = Dataset(1_000_000 // shrink, 512).store(folder)
    _by_landmarks("MDS", _mds_floor, model, "--method mds", store, repeats)


def start_up(folder: Path, repeats: int, _: int) -> None:
    works = {
        "Starting and closing a `LocalCluster`": _bare_cluster,
        "`reduce`, with its cluster": partial(_reduce, ""),
    }
    _compare("A store of 10 MB", Dataset(5000, 512).store(folder), works, repeats)


SUITES = {
    "floor-pca": pca,
    "floor-kernel-pca": kernel_pca,
    "floor-mds": mds,
    "floor-start-up": start_up,
}
