"""One timed fit in a process of its own: `python -m benchmarks.contestants NAME STORE`.

Each contestant imports its library, and returns the work to be timed. All use every core through
Dask's default threaded scheduler or through BLAS, and all get the store's own chunks.
"""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import psutil
import threadpoolctl
import zarr
from dask.system import CPU_COUNT

from benchmarks.data import N_COMPONENTS
from benchmarks.measure import peak_memory

Work = Callable[[], Any]  # gives the eigenvalues, or None if it fits nothing


def plain_read(store: str) -> Work:
    def work() -> None:
        da.from_zarr(store).sum().compute()

    return work


def product_alone(store: str) -> Work:
    """`X.T @ X` in float32 on a chunk in memory, once for each chunk: no fit can skip this."""
    array = zarr.open_array(store, mode="r")
    chunk = array[: array.chunks[0]]

    def work() -> None:
        with threadpoolctl.threadpool_limits(1), ThreadPoolExecutor(CPU_COUNT) as pool:
            list(pool.map(lambda _: (chunk.T @ chunk).shape, range(array.nchunks)))

    return work


def ours(store: str, **options: Any) -> Work:
    from dask_dimred import PCA, open_matrix

    model = PCA(N_COMPONENTS, random_state=0, **options)
    return lambda: model.fit(open_matrix(store)).explained_variance_


def scanpy(store: str) -> Work:
    """Its own Dask solver. Left to choose, it hands dense data to dask-ml, which is timed too."""
    import anndata
    import scanpy

    def work() -> Any:
        cells = anndata.AnnData(da.from_zarr(store))
        scanpy.pp.pca(cells, N_COMPONENTS, svd_solver="covariance_eigh")
        return cells.uns["pca"]["variance"]

    return work


def dask_ml(store: str, **options: Any) -> Work:
    from dask_ml.decomposition import PCA

    model = PCA(N_COMPONENTS, random_state=0, **options)
    return lambda: model.fit(da.from_zarr(store)).explained_variance_


def incremental(store: str) -> Work:
    """`partial_fit` on batches of the size that `fit` would choose, from each chunk in turn."""
    from sklearn.decomposition import IncrementalPCA
    from sklearn.utils import gen_batches

    def work() -> Any:
        array, model = zarr.open_array(store, mode="r"), IncrementalPCA(N_COMPONENTS)
        for rows in gen_batches(array.shape[0], array.chunks[0], min_batch_size=N_COMPONENTS):
            chunk = array[rows]
            for batch in gen_batches(len(chunk), 5 * array.shape[1], min_batch_size=N_COMPONENTS):
                model.partial_fit(chunk[batch])
        return model.explained_variance_

    return work


CONTESTANTS: dict[str, Callable[[str], Work]] = {
    "dask_dimred": ours,
    "dask_dimred, randomized": partial(ours, svd_solver="randomized"),
    "plain Dask read": plain_read,
    "X.T @ X alone, in memory": product_alone,
    "scanpy on Dask": scanpy,
    "dask-ml": dask_ml,
    "dask-ml, 4 power iterations": partial(dask_ml, svd_solver="randomized", iterated_power=4),
    "scikit-learn IncrementalPCA": incremental,
}


def main(name: str, store: str) -> None:
    work = CONTESTANTS[name](store)
    stored_bytes = sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())
    process = psutil.Process()
    read_before, started = process.io_counters().read_chars, time.perf_counter()
    eigenvalues = work()
    result = {
        "seconds": time.perf_counter() - started,
        # The kernel's count of bytes read judges every library alike.
        "passes": (process.io_counters().read_chars - read_before) / stored_bytes,
        "peak": peak_memory(process.pid),
        "eigenvalues": None if eigenvalues is None else [float(value) for value in eigenvalues],
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
