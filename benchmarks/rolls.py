"""Swiss rolls of any length, whose true coordinates can be made again for any band of rows."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.data import write_once


@dataclass(frozen=True)
class Roll:
    """scikit-learn's roll, rotated into `n_features` if those are more than three."""

    n_rows: int
    n_features: int = 3

    @property
    def _starts(self) -> range:
        """The first row of each band, which is a chunk of at most 41 MB."""
        return range(0, self.n_rows, min(50_000, 10_240_000 // self.n_features))

    def _places(self, start: int) -> tuple[np.ndarray, np.ndarray]:
        count = min(self._starts.step, self.n_rows - start)
        draws = np.random.default_rng([2, start]).random((count, 2))
        return 1.5 * np.pi * (1 + 2 * draws[:, 0]), 21 * draws[:, 1]

    def _band(self, start: int) -> np.ndarray:
        angle, height = self._places(start)
        rows = np.column_stack([angle * np.cos(angle), height, angle * np.sin(angle)])
        if self.n_features == 3:
            return rows
        basis = np.linalg.qr(np.random.default_rng(0).normal(size=(self.n_features, 3)))[0]
        return (rows @ basis.T).astype(np.float32)

    def store(self, folder: Path) -> Path:
        bands = map(self._band, self._starts)
        return write_once(folder / f"roll-{self.n_rows}x{self.n_features}.zarr", bands)

    def r2(self, embedding: np.ndarray) -> float:
        """Give the worse R**2 of the linear maps from an embedding to arc length and height."""
        angle, height = np.hstack([self._places(at) for at in self._starts])
        truth = np.column_stack([angle * np.hypot(1, angle) + np.arcsinh(angle), height])
        design = np.column_stack([embedding, np.ones(self.n_rows)])
        errors = truth - design @ np.linalg.lstsq(design, truth)[0]
        return float((1 - errors.var(axis=0) / truth.var(axis=0)).min())
