"""Fashion-MNIST, from Debian's package dataset-fashion-mnist, and larger sets made from it."""

import functools
import gzip
import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA

from benchmarks.data import write_once

FOLDER = Path("/usr/share/datasets/fashion-mnist")
N_TRAINING = 60_000


def _read(kind: str, header: int) -> np.ndarray:
    if not FOLDER.is_dir():
        raise SystemExit("This benchmark needs Debian's package dataset-fashion-mnist.")
    files = (FOLDER / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
    return np.concatenate(
        [
            np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)
            for file in files
        ]
    )


@functools.cache
def pixels() -> np.ndarray:
    """Give the training images and then the test images, from 0 to 1."""
    return _read("images-idx3", 16).reshape(-1, 784) / np.float32(255)


def labels() -> np.ndarray:
    return _read("labels-idx1", 8)


def fashion(folder: Path, start: int = 0, stop: int = 70_000) -> Path:
    bands = (pixels()[first : min(stop, first + 5000)] for first in range(start, stop, 5000))
    return write_once(folder / f"fashion-{start}-{stop}.zarr", bands)


def shifted(folder: Path, rolls: range = range(-1, 2)) -> Path:
    """Store each image rolled on both axes, on the unrolled set's 50 principal components."""

    def bands() -> Iterable[np.ndarray]:
        pca, images = PCA(50).fit(pixels()), pixels().reshape(-1, 28, 28)
        for roll in itertools.product(rolls, repeat=2):
            yield pca.transform(np.roll(images, roll, axis=(1, 2)).reshape(-1, 784))

    return write_once(folder / f"shifted-fashion-{len(rolls)}.zarr", bands())
