"""PCA of AnnData and of climate cubes on two small workers, against scanpy and xeofs."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import zarr
from distributed import KilledWorker

from benchmarks.command import WORKERS
from benchmarks.data import N_COMPONENTS
from benchmarks.fields import N_MODES, Cells, Cube
from benchmarks.measure import (
    Run,
    local_client,
    median_run,
    peak_memory,
    print_header,
    print_row,
    timed,
    warm,
    worst_error,
)

# A contestant imports its library, and gives the work to be timed. That gives the eigenvalues,
# the components, and the passes if it knows them.
Fit = Callable[[], tuple[Any, Any, object]]


def ours(store: Path, k: int) -> Fit:
    from dask_dimred import PCA, open_matrix

    def fit() -> tuple[Any, Any, object]:
        pca = PCA(k, random_state=0).fit(open_matrix(store))
        return pca.explained_variance_, pca.components_, f"{pca.n_passes_}, `{pca.svd_solver_}`"

    return fit


def scanpy(store: Path, k: int) -> Fit:
    import anndata
    import scanpy

    def fit() -> tuple[Any, Any, object]:
        X = zarr.open_group(store, mode="r")["X"]
        cells = anndata.AnnData(anndata.experimental.read_elem_lazy(X, chunks=(20_000, -1)))
        scanpy.pp.pca(cells, k, svd_solver="covariance_eigh")
        return cells.uns["pca"]["variance"], cells.varm["PCs"].T, ""

    return fit


def xeofs(store: Path, k: int) -> Fit:
    import xarray as xr
    from xeofs.single import EOF

    def fit() -> tuple[Any, Any, object]:
        model = EOF(k, random_state=0).fit(xr.open_zarr(store)["sst"], "time")
        return model.explained_variance().values, model.components().values.reshape(k, -1), ""

    return fit


def _prepare_worker(contestant: Callable[[Path, int], Fit], store: Path) -> None:
    contestant(store, 1)


def _cpu_seconds(workers: set[int]) -> float:
    """Sum the time of some workers, and of this process, which is their client and scheduler."""
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in (None, *workers))


def on_workers(contestant: Callable[[Path, int], Fit], store: Path, k: int, memory: str) -> Run:
    """Time a fit on a cluster that is up, and whose workers have imported the library."""
    warm(store)
    with warnings.catch_warnings(action="ignore"), local_client(WORKERS, memory) as client:
        client.run(_prepare_worker, contestant, store)
        first = {nanny.pid for nanny in client.cluster.workers.values()}
        cpu = _cpu_seconds(first)
        try:
            seconds, (values, vectors, passes) = timed(contestant(store, k))
        except KilledWorker:
            return {"seconds": np.inf}
        last = {nanny.pid for nanny in client.cluster.workers.values()}
        workers = {"worker": max(map(peak_memory, last)), "restarts": len(last - first)}
        workers["cpu"] = _cpu_seconds(last) - cpu if last == first else np.nan
    return {"seconds": seconds, "values": values, "vectors": vectors, "passes": passes, **workers}


def _table(
    title: str, data: Cells | Cube, entries: Mapping[str, Any], folder: Path, repeats: int
) -> None:
    """Print a table with ratios to the first entry, which is a contestant and its memory."""
    store, exact = data.store(folder), data.eigenvalues(folder)
    print_header(
        title,
        *("", "Each worker", "Time", "Ratio", "Client peak", "Worker peak", "Workers restarted"),
        *("Passes", "Worst eigenvalue error", "Worst 1 - cosine with the first row's components"),
    )
    first: Run = {}
    for name, (contestant, memory) in entries.items():
        how = {"contestant": contestant, "store": store, "k": len(exact), "memory": memory}
        run = median_run(repeats, on_workers, **how)
        first = first or run
        if "values" not in run:
            print_row(name, memory, "its workers kept dying")
            continue
        cosines = np.abs(np.einsum("ij,ij->i", run["vectors"], first["vectors"], dtype=float))
        print_row(
            name,
            memory,
            f"{run['seconds']:.1f} s",
            f"{run['seconds'] / first['seconds']:.1f}",
            *(f"{run[each] / 1e9:.2f} GB" for each in ("peak", "worker")),
            run["restarts"],
            run["passes"],
            worst_error(run["values"], exact),
            f"{1 - cosines.min():.0e}" if run is not first else "",
        )


def cells(folder: Path, repeats: int) -> None:
    entries = {"dask_dimred": (ours, "1GB"), "scanpy on Dask": (scanpy, "1GB")}
    title = f"{N_COMPONENTS} components of 1,000,000 cells x 2,000 genes at 7%"
    _table(title, Cells(1_000_000, 2_000, 0.07), entries, folder, repeats)


def genes(folder: Path, repeats: int) -> None:
    title = f"{N_COMPONENTS} components of 200,000 cells x 30,000 genes at 5%"
    _table(title, Cells(200_000, 30_000, 0.05), {"dask_dimred": (ours, "2GB")}, folder, repeats)


def eofs(folder: Path, repeats: int) -> None:
    """xeofs gets more memory: workers of 2 GB pause under its graph, and never go on."""
    entries = {"dask_dimred": (ours, "2GB"), "xeofs on Dask": (xeofs, "8GB")}
    for name, chunks in {"time": (50, 360, 720), "space": (5_000, 36, 72)}.items():
        title = f"{N_MODES} EOFs of 5,000 x 360 x 720, chunked by {name}"
        _table(title, Cube(5_000, chunks), entries, folder, repeats)


SUITES = {"cells": cells, "genes": genes, "eofs": eofs}
