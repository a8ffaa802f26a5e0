"""PCA of the same 5 GB in each format of file, on two workers of 1 GB, against that format's floor.

The floor runs on the same workers. It reads bands of rows with the format's own library, takes
`X.T @ X` of each, and keeps no result. A file is written for its suite, and removed after it.
"""

import gc
import itertools
import os
import statistics
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from distributed import Client

from benchmarks.data import N_COMPONENTS, Dataset
from benchmarks.measure import local_client, peak_memory, print_header, print_row, timed
from dask_dimred import PCA, open_matrix
from dask_dimred.numerics.blocks import spans

_WORKERS, _MEMORY = 2, "1GB"

Bands = Iterable[tuple[slice, np.ndarray]]
Reader = Callable[[Path, slice], np.ndarray | Iterator[np.ndarray]]


@dataclass(frozen=True)
class Format:
    """`write` stores the bands of a matrix of some shape. `read` gives one band back.

    If the format can only be read in runs of `together` bands, `read` yields such a run in parts.
    """

    title: str
    name: str
    write: Callable[[Path, tuple[int, int], Bands], None]
    read: Reader
    together: int = 1


def _write_npy(path: Path, shape: tuple[int, int], bands: Bands) -> None:
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
        for _, band in bands:
            band.tofile(file)


def _read_npy(path: Path, rows: slice) -> np.ndarray:
    band = np.load(path, mmap_mode="r")
    d, offset = band.shape[1], band.offset + rows.start * band.strides[0]
    return np.fromfile(path, "f4", (rows.stop - rows.start) * d, offset=offset).reshape(-1, d)


def _write_h5ad(path: Path, shape: tuple[int, int], bands: Bands) -> None:
    import anndata
    import h5py

    anndata.AnnData(shape=shape).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        X = file.create_dataset("X", shape, "f4")
        X.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
        for rows, band in bands:
            X[rows] = band


def _read_hdf5(path: Path, rows: slice) -> np.ndarray:
    import h5py

    with h5py.File(path) as file:
        return file["X"][rows]


def _write_netcdf(form: str, path: Path, shape: tuple[int, int], bands: Bands) -> None:
    """The rows are records, which netCDF 4 keeps in chunks."""
    import netCDF4

    with netCDF4.Dataset(path, "w", format=form) as file:
        file.set_fill_off()
        file.createDimension("time")
        file.createDimension("place", shape[1])
        chunks = (512, shape[1]) if form == "NETCDF4" else None
        X = file.createVariable("X", "f4", ("time", "place"), chunksizes=chunks)
        for rows, band in bands:
            X[rows] = band


def _read_netcdf3(path: Path, rows: slice) -> np.ndarray:
    from scipy.io import netcdf_file

    with netcdf_file(path, mmap=True) as file:
        return file.variables["X"][rows].astype("f4")


def _write_parquet(together: int, path: Path, shape: tuple[int, int], bands: Bands) -> None:
    """Make a row group of each run of bands, with pyarrow's usual encoding and compression."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    lists = (pa.FixedSizeListArray.from_arrays(band.ravel(), shape[1]) for _, band in bands)
    with pq.ParquetWriter(path, pa.schema({"X": pa.list_(pa.float32(), shape[1])})) as file:
        while run := list(itertools.islice(lists, together)):
            file.write_table(pa.table({"X": pa.chunked_array(run)}), shape[0])


def _read_parquet(path: Path, rows: slice) -> Iterator[np.ndarray]:
    """Stream the row group that starts there. That is no slower than reading it whole."""
    import pyarrow.parquet as pq

    with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        group = rows.start // file.metadata.row_group(0).num_rows
        for batch in file.iter_batches(2048, [group], use_threads=False):
            yield batch["X"].flatten().to_numpy().reshape(len(batch), -1)


def _parquet(title: str, together: int) -> Format:
    return Format(title, "rows.parquet", partial(_write_parquet, together), _read_parquet, together)


FORMATS = {
    "npy": Format("`.npy`", "rows.npy", _write_npy, _read_npy),
    "h5ad": Format("A dense `.h5ad`", "rows.h5ad", _write_h5ad, _read_hdf5),
    "netcdf4": Format("netCDF 4", "rows.nc", partial(_write_netcdf, "NETCDF4"), _read_hdf5),
    "netcdf3": Format(
        "netCDF 3", "rows.nc", partial(_write_netcdf, "NETCDF3_64BIT_OFFSET"), _read_netcdf3
    ),
    "parquet": _parquet("Parquet, in row groups of 40 MB", 1),
    "parquet-large": _parquet("Parquet, in row groups of 640 MB", 16),
}


def _bands(store: Path) -> Iterator[tuple[slice, np.ndarray]]:
    array = zarr.open_array(store, mode="r")
    return ((rows, array[rows]) for rows in spans(array.shape[0], array.chunks[0]))


def _product(read: Reader, path: Path, rows: slice) -> None:
    found = read(path, rows)
    for band in [found] if isinstance(found, np.ndarray) else found:
        band.T @ band


def _floor(client: Client, form: Format, path: Path, data: Dataset) -> None:
    bands = list(spans(data.n_rows, form.together * data.chunk_rows))
    client.gather(client.map(partial(_product, form.read, path), bands, pure=False))


def _fit(path: Path) -> Any:
    return PCA(N_COMPONENTS, random_state=0).fit(open_matrix(path))


def compare(form: Format, folder: Path, repeats: int, shrink: int) -> None:
    data = Dataset(2_450_000 // shrink, 512)
    store = data.store(folder).resolve()
    with tempfile.TemporaryDirectory(dir=store.parent) as place:
        path = Path(place, form.name)
        form.write(path, (data.n_rows, data.n_features), _bands(store))
        os.sync()  # so that the disk is at rest while the runs are timed
        with local_client(_WORKERS, _MEMORY) as client:
            expected = _fit(store)  # this and the next call also leave the imports behind
            client.run(_product, form.read, path, slice(0, 1))
            floors, fits = [], []
            for _ in range(repeats):  # in turns, so that a drift of the machine hits both alike
                floors.append(timed(partial(_floor, client, form, path, data))[0])
                gc.collect()  # so that no fit finds the scratch copy of an earlier one
                seconds, found = timed(partial(_fit, path))
                fits.append(seconds)
            peak = max(client.run(peak_memory, "self").values())
    floor, fit = statistics.median(floors), statistics.median(fits)
    variances = np.abs(found.explained_variance_ / expected.explained_variance_ - 1).max()
    components = np.abs(found.components_ - expected.components_).max()
    print_header(
        f"PCA of {data.gigabytes:.1f} GB on {_WORKERS} workers of {_MEMORY}",
        *("Format", "A read and the products", "Opening and `fit`", "Floors", "A worker's peak"),
        *("Variances against Zarr's", "Components against Zarr's"),
    )
    times = f"{floor:.1f} s", f"{fit:.1f} s", f"{fit / floor:.2f}"
    print_row(form.title, *times, f"{peak / 1e6:.0f} MB", f"{variances:.0e}", f"{components:.0e}")


SUITES = {f"format-{name}": partial(compare, form) for name, form in FORMATS.items()}
