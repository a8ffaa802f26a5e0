"""Stores whose i-th eigenvalue is near 1/i in a random basis, and their exact eigenvalues."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.fft
import scipy.sparse.linalg
import zarr

N_COMPONENTS = 50
_BAND_BYTES = 40 * 10**6


def write_once(path: Path, bands: Iterable[np.ndarray]) -> Path:
    """Store bands of rows, each as a chunk, unless a whole store is there."""
    if not path.exists():
        draft, bands = path.with_suffix(".draft"), iter(bands)
        first = next(bands)
        array = zarr.create_array(draft, data=first, chunks=first.shape, overwrite=True)
        for band in bands:
            array.append(band)
        draft.rename(path)
    return path


@dataclass(frozen=True)
class Dataset:
    """Float32 rows in Zarr's default codec, in chunks of whole rows of about 40 MB."""

    n_rows: int
    n_features: int

    @property
    def chunk_rows(self) -> int:
        return min(self.n_rows, _BAND_BYTES // (4 * self.n_features))

    @property
    def gigabytes(self) -> float:
        return 4 * self.n_rows * self.n_features / 1e9

    def _band(self, start: int) -> np.ndarray:
        # Shuffles, sign flips and cosine transforms make a dense random orthogonal basis that
        # costs d log d for each row, where a matrix would cost d squared.
        d = self.n_features
        size = min(self.chunk_rows, self.n_rows - start)
        rows = np.random.default_rng([1, start]).standard_normal((size, d), np.float32)
        rows /= np.sqrt(np.arange(1, d + 1, dtype=np.float32))
        basis = np.random.default_rng(0)
        for _ in range(2):
            rows = np.take(rows, basis.permutation(d), axis=1)
            rows *= basis.choice(np.float32([-1, 1]), d)
            rows = scipy.fft.dct(rows, norm="ortho", overwrite_x=True)
        return rows + basis.standard_normal(d, np.float32) / np.float32(np.sqrt(d))

    def store(self, folder: Path) -> Path:
        """Give the store's path, making it unless a whole one is there."""
        path = folder / f"{self.n_rows}x{self.n_features}.zarr"
        if path.exists():
            return path
        draft = path.with_suffix(".draft")
        shape, chunks = (self.n_rows, self.n_features), (self.chunk_rows, self.n_features)
        array = zarr.create_array(draft, shape=shape, chunks=chunks, dtype="f4", overwrite=True)

        def fill(start: int) -> None:
            array[start : start + self.chunk_rows] = self._band(start)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, range(0, self.n_rows, self.chunk_rows)))
        return draft.rename(path)

    def eigenvalues(self, folder: Path) -> np.ndarray:
        """Give the leading eigenvalues of the stored values' covariance, in float64.

        They owe nothing to the library under test. Wide data are held in memory for ARPACK.
        """
        cache = self.store(folder).with_suffix(".eigenvalues.npy")
        if not cache.exists():
            array = zarr.open_array(self.store(folder), mode="r")
            solve = self._by_covariance if self.n_features <= 4096 else self._by_arpack
            np.save(cache, np.sort(solve(array))[::-1][:N_COMPONENTS] / (self.n_rows - 1))
        return np.load(cache)

    def _by_covariance(self, array: zarr.Array) -> np.ndarray:
        total, products = np.zeros(self.n_features), np.zeros((self.n_features,) * 2)
        for start in range(0, self.n_rows, self.chunk_rows):
            rows = array[start : start + self.chunk_rows].astype(np.float64)
            total += rows.sum(axis=0)
            products += rows.T @ rows
        return np.linalg.eigvalsh(products - np.outer(total, total) / self.n_rows)

    def _by_arpack(self, array: zarr.Array) -> np.ndarray:
        rows = array[:].astype(np.float64)
        rows -= rows.mean(axis=0)
        found = scipy.sparse.linalg.svds(
            rows, N_COMPONENTS, tol=1e-5, return_singular_vectors=False, rng=0
        )
        return found**2
