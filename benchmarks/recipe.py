"""The usual single-cell recipe on two small workers, from raw counts to scaled components."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr

from benchmarks.data import N_COMPONENTS
from benchmarks.fields import Cells
from benchmarks.measure import Run, median_run, print_header, print_row, worst_error
from benchmarks.stores import Fit, on_workers

TOTAL, N_GENES, MAX_VALUE = 10_000, 200, 10


def ours(store: Path, k: int) -> Fit:
    from dask_dimred import PCA, open_matrix

    def fit() -> tuple[Any, Any, object]:
        X = open_matrix(store, normalize_total=TOTAL, log1p=True, highly_variable=N_GENES)
        pca = PCA(k, scale=True, max_value=MAX_VALUE, random_state=0).fit(X)
        return pca.explained_variance_, pca.preprocessing_.var_mask, 1 + pca.n_passes_

    return fit


def scanpy(store: Path, k: int) -> Fit:
    import anndata
    import scanpy

    def fit() -> tuple[Any, Any, object]:
        X = zarr.open_group(store, mode="r")["X"]
        cells = anndata.AnnData(anndata.experimental.read_elem_lazy(X, chunks=(20_000, -1)))
        scanpy.pp.normalize_total(cells, target_sum=TOTAL)
        scanpy.pp.log1p(cells)
        scanpy.pp.highly_variable_genes(cells, n_top_genes=N_GENES)
        chosen = cells.var["highly_variable"].to_numpy()
        cells = cells[:, chosen].copy()
        scanpy.pp.scale(cells, max_value=MAX_VALUE)
        scanpy.pp.pca(cells, k, svd_solver="covariance_eigh")
        return cells.uns["pca"]["variance"], chosen, ""

    return fit


def recipe(folder: Path, repeats: int, shrink: int) -> None:
    data = Cells(1_000_000 // shrink, 2_000, 0.07, logged=False)
    how = {"store": data.store(folder), "k": N_COMPONENTS, "memory": "1GB"}
    print_header(
        f"Normalise, log, {N_GENES} variable genes, scale to {MAX_VALUE} and {N_COMPONENTS} "
        f"components of {data.n_cells:,} simulated cells x 2,000 genes at 7%, on workers of 1 GB",
        *("", "Time", "Ratio", "CPU time", "Client peak", "Worker peak", "Workers restarted"),
        *("Passes", "Genes not in the first row's", "Worst difference from its variances"),
    )
    first: Run = {}
    for name, contestant in {"dask_dimred": ours, "scanpy on Dask": scanpy}.items():
        run = median_run(repeats, on_workers, contestant=contestant, **how)
        first = first or run
        if "values" not in run:
            print_row(name, "its workers kept dying")
            continue
        others = np.count_nonzero(run["vectors"] & ~first["vectors"])
        print_row(
            name,
            f"{run['seconds']:.1f} s",
            f"{run['seconds'] / first['seconds']:.1f}",
            f"{run['cpu']:.1f} s",
            *(f"{run[each] / 1e9:.2f} GB" for each in ("peak", "worker")),
            run["restarts"],
            run["passes"],
            *(("", "") if run is first else (others, worst_error(run["values"], first["values"]))),
        )


SUITES = {"recipe": recipe}
