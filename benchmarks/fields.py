"""Simulated stores as anndata and xarray write them, and their exact eigenvalues."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np
import scipy.fft
import scipy.sparse as sp
import scipy.sparse.linalg
import zarr

from benchmarks.data import N_COMPONENTS

N_MODES = 20
_BAND = 5_000


def _cached(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    if not path.exists():
        np.save(path, np.sort(compute())[::-1])
    return np.load(path)


@dataclass(frozen=True)
class Cells:
    """Counts or their logarithms in CSR, for 80 kinds of cell of their own frequency and genes."""

    n_cells: int
    n_genes: int
    density: float
    logged: bool = True

    def _band(self, number: int) -> sp.csr_matrix:
        fixed, rng = np.random.default_rng(0), np.random.default_rng([1, number])
        rates = fixed.lognormal(0, 1, self.n_genes) * fixed.lognormal(0, 0.8, (80, self.n_genes))
        chances = (rates * self.density / rates.mean()).astype(np.float32)
        for _ in range(20):  # what the cap at 1 takes from the density is given back
            chances = np.minimum(1, chances * self.density / chances.mean())
        frequency = 1 / np.arange(3, 83)
        kinds = rng.choice(80, _BAND, p=frequency / frequency.sum())
        band = sp.csr_matrix(rng.random((_BAND, self.n_genes), np.float32) < chances[kinds])
        counts = 1 + rng.poisson(3 * chances[np.repeat(kinds, np.diff(band.indptr)), band.indices])
        band.data = np.log1p(counts, dtype=np.float32) if self.logged else counts.astype(np.float32)
        return band

    def store(self, folder: Path) -> Path:
        """Give the path of an AnnData in that library's own chunks, making it if need be."""
        import anndata

        path = folder / f"{'cells' if self.logged else 'counts'}-{self.n_cells}x{self.n_genes}.zarr"
        if not path.exists():
            X = sp.vstack([self._band(number) for number in range(self.n_cells // _BAND)])
            with warnings.catch_warnings(action="ignore"):
                anndata.AnnData(X).write_zarr(path.with_suffix(".draft"))
            path.with_suffix(".draft").rename(path)
        return path

    def eigenvalues(self, folder: Path) -> np.ndarray:
        """Give ARPACK's, for the whole matrix in memory and in float64."""
        import anndata

        def solve() -> np.ndarray:
            X = anndata.io.read_elem(zarr.open_group(self.store(folder), mode="r")["X"])
            X = X.astype(np.float64)
            mean = np.ravel(X.mean(axis=0))
            covariance = scipy.sparse.linalg.LinearOperator(
                (self.n_genes,) * 2,
                lambda v: (X.T @ (X @ v) - self.n_cells * mean * (mean @ v)) / (self.n_cells - 1),
                dtype=np.float64,
            )
            return scipy.sparse.linalg.eigsh(covariance, N_COMPONENTS, tol=1e-8)[0]

        return _cached(self.store(folder).with_suffix(".eigenvalues.npy"), solve)


@dataclass(frozen=True)
class Cube:
    """Daily float32 maps about 285 K, whose power falls as the wavenumber to the -2."""

    n_times: int
    chunks: tuple[int, int, int]
    grid: tuple[int, int] = (360, 720)

    def _maps(self, block_id: tuple[int, ...], steps: int) -> np.ndarray:
        waves = np.random.default_rng(block_id[0]).standard_normal((steps, *self.grid), np.float32)
        waves /= np.hypot(*np.ogrid[1 : self.grid[0] + 1, 1 : self.grid[1] + 1], dtype=np.float32)
        return 285 + 300 * scipy.fft.idctn(waves, axes=(1, 2), norm="ortho", overwrite_x=True)

    def _values(self) -> da.Array:
        chunks = ((50,) * (self.n_times // 50), *zip(self.grid))
        return da.map_blocks(self._maps, steps=50, chunks=chunks, meta=np.empty((0,) * 3, "f4"))

    def store(self, folder: Path) -> Path:
        import xarray as xr

        path = folder / f"cube-{self.n_times}-in-{'x'.join(map(str, self.chunks))}.zarr"
        if not path.exists():
            coordinates = {
                "time": np.datetime64("2000-01-01", "ns") + np.arange(self.n_times, dtype="m8[D]"),
                "lat": np.linspace(-89.75, 89.75, self.grid[0]),
                "lon": np.linspace(0, 360, self.grid[1], endpoint=False),
            }
            field = xr.DataArray(self._values().rechunk(self.chunks), coordinates, name="sst")
            with warnings.catch_warnings(action="ignore"):
                field.to_zarr(path.with_suffix(".draft"), mode="w")
            path.with_suffix(".draft").rename(path)
        return path

    def eigenvalues(self, folder: Path) -> np.ndarray:
        """Give those of the float64 Gram matrix of the whole cube in memory."""

        def solve() -> np.ndarray:
            rows = zarr.open_array(self.store(folder), path="sst", mode="r")[:]
            gram = np.zeros((self.n_times,) * 2)
            for part in np.array_split(rows.reshape(self.n_times, -1), 40, axis=1):
                centred = part - part.mean(axis=0, dtype=np.float64)
                gram += centred @ centred.T
            return np.linalg.eigvalsh(gram)[-N_MODES:] / (self.n_times - 1)

        return _cached(folder / f"cube-{self.n_times}.eigenvalues.npy", solve)
