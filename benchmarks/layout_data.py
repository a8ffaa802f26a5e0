"""The data that UMAP is tried on, as stores with labels, and the scores of a layout of them."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import zarr
from scipy.spatial import KDTree
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.metrics import euclidean_distances

import dask_dimred as ddr
from benchmarks import images
from benchmarks.data import write_once

_NEIGHBOURS, _VOTERS = 15, 5
_QUERIES, _TRIPLETS = 4000, 200_000


@dataclass(frozen=True)
class Labelled:
    """A store of rows. Without `labels`, its pictures are coloured by the first feature."""

    store: Path
    labels: np.ndarray | None

    @property
    def rows(self) -> np.ndarray:
        return zarr.open_array(self.store, mode="r")[:]


def _real(name: str) -> Path:
    if not (folder := os.environ.get("DIMRED_TEST_DATA")):
        raise SystemExit("This benchmark needs the real stores. Set DIMRED_TEST_DATA.")
    return Path(folder) / name


def _components(folder: Path, name: str, read: Callable[[], np.ndarray]) -> Path:
    def bands() -> Iterable[np.ndarray]:
        yield PCA(50, svd_solver="covariance_eigh").fit_transform(read()).astype(np.float32)

    return write_once(folder / f"{name}-50.zarr", bands())


def fashion(folder: Path) -> Labelled:
    return Labelled(_components(folder, "fashion", images.pixels), images.labels())


def shifted(folder: Path) -> Labelled:
    return Labelled(images.shifted(folder), np.tile(images.labels(), 9))


def pbmc(folder: Path) -> Labelled:
    store = _real("singlecell/10x_pbmc68k_reduced.zarr.zip")
    labels = np.unique(ddr.open_labels(store, "obs/bulk_labels").compute(), return_inverse=True)[1]
    return Labelled(_components(folder, "pbmc", ddr.open_matrix(store, "X").compute), labels)


def mouse(folder: Path) -> Labelled:
    def read() -> np.ndarray:
        counts = zarr.open_array(_real("singlecell/10x-10k-subset.zarr/X"), mode="r")[:]
        return np.log1p(1000 * counts / counts.sum(axis=1, keepdims=True).clip(1))

    return Labelled(_components(folder, "mouse", read), None)


def digits(folder: Path) -> Labelled:
    rows, labels = load_digits(return_X_y=True)
    return Labelled(write_once(folder / "digits.zarr", [rows.astype(np.float32)]), labels)


def letters(folder: Path) -> Labelled:
    frame = pd.read_csv(_real("tabular/letter.csv"))
    store = write_once(folder / "letters.zarr", [frame.iloc[:, 1:].to_numpy(np.float32)])
    return Labelled(store, frame.iloc[:, 0].factorize(sort=True)[0])


def accuracy(voters: np.ndarray, labels: np.ndarray) -> float:
    """Give the share of `labels` that win the vote of a row of `voters`."""
    votes = (voters[..., None] == np.arange(voters.max() + 1)).sum(axis=1)
    return float((votes.argmax(axis=1) == labels).mean())


def scores(X: np.ndarray, labels: np.ndarray | None, layouts: list[np.ndarray]) -> list[dict]:
    """Score each layout on the same sampled rows, against all rows. None of it is our code."""
    n, k, rng = len(X), _NEIGHBOURS, np.random.default_rng(0)
    asked = rng.choice(n, min(n, _QUERIES, 10**9 // n), replace=False)
    near = [_others(KDTree(Y), Y, asked) for Y in layouts]
    ranks = np.zeros((len(layouts), asked.size, k))
    for some in np.array_split(np.arange(asked.size), -(-asked.size // 50)):
        squares = euclidean_distances(X[asked[some]], X, squared=True)
        for at, row in zip(some, squares, strict=True):
            row[asked[at]] = np.inf
            marks = row[np.array([found[at] for found in near])]
            ranks[:, at] = 1 + np.searchsorted(np.sort(row[row < marks.max()]), marks)

    a, b, c = rng.integers(n, size=(3, _TRIPLETS))

    def order(points: np.ndarray) -> np.ndarray:
        return np.square(points[a] - points[b]).sum(1) < np.square(points[a] - points[c]).sum(1)

    found = []
    for Y, rank in zip(layouts, ranks, strict=True):
        voting = np.arange(0, n, max(1, n // 50_000))
        voters = _others(KDTree(Y), Y, voting)[:, :_VOTERS]
        found.append(
            {
                "kept": (rank <= k).mean(),
                "accuracy": np.nan if labels is None else accuracy(labels[voters], labels[voting]),
                "triplets": (order(Y) == order(X)).mean(),
                "trustworthiness": 1 - 2 * (rank - k).clip(0).mean() / (2 * n - 3 * k - 1),
            }
        )
    return found


def _others(tree: KDTree, Y: np.ndarray, asked: np.ndarray) -> np.ndarray:
    ids = tree.query(Y[asked], _NEIGHBOURS + 1)[1]
    own_last = np.argsort(ids == asked[:, None], axis=1, kind="stable")
    return np.take_along_axis(ids, own_last, axis=1)[:, :-1]
