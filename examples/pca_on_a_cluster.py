"""From a Zarr store to a Zarr store on worker processes, and a saved model applied to new rows."""

import logging
import tempfile
from pathlib import Path

import xarray as xr
import zarr
from distributed import Client
from sklearn.datasets import load_digits

import dask_dimred as ddr


def main(folder: Path) -> None:
    images = load_digits().images.astype("uint8")
    zarr.create_array(folder / "train.zarr", data=images[:1500], chunks=(250, 8, 8))
    zarr.create_array(folder / "new.zarr", data=images[1500:], chunks=(250, 8, 8))

    X = ddr.open_matrix(folder / "train.zarr")  # 1,500 rows of 64 pixels
    pca = ddr.PCA(n_components=0.9).fit(X)
    print(f"{pca.n_components_} components hold 90% of the variance; {pca.n_passes_} pass")
    ddr.write_embedding(pca.transform(X), folder / "train-pca.zarr")
    ddr.save_model(pca, folder / "pca.zarr")

    later = ddr.load_model(folder / "pca.zarr")
    Z = later.transform(ddr.open_matrix(folder / "new.zarr"))
    ddr.write_embedding(Z, folder / "new-pca.zarr")
    print(xr.open_zarr(folder / "new-pca.zarr")["embedding"].sizes)


if __name__ == "__main__":
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dask_dimred").setLevel(logging.INFO)  # the solver's reason, and progress
    loopback = {"dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as temporary,
        Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", **loopback) as client,
    ):
        print("Dashboard:", client.dashboard_link)
        main(Path(temporary))
