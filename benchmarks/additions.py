"""Adding 1% to a neighbour index, against the time that it took to build."""

from pathlib import Path

import dask.array as da
import numpy as np
from sklearn.neighbors import NearestNeighbors

import dask_dimred as ddr
from benchmarks.data import write_once
from benchmarks.measure import local_client, print_header, print_row, timed, warm

_ROWS, _WIDTH, _SPREAD, _K = 10_000_000, 32, 6, 10
_BAND, _CHECKED = 100_000, 500
_NIGHTS = 3


def _rows(n: int, seed: list[int], shift: float = 0) -> np.ndarray:
    """Give noisy rows on a curved surface of `_SPREAD` dimensions, or on a shifted part of it."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    places = rng.uniform(shift - 1, shift + 1, (n, _SPREAD)).astype(np.float32)
    rows = np.sin(places @ fixed.normal(0, 0.5, (_SPREAD, _WIDTH)).astype(np.float32))
    return rows + 0.01 * rng.standard_normal(rows.shape, np.float32)


def _store(folder: Path, n: int, night: int, shift: float = 0) -> da.Array:
    starts = range(0, n, _BAND)
    bands = (_rows(min(_BAND, n - start), [night, start], shift) for start in starts)
    store = write_once(folder / f"surface-{n}-{night}.zarr", bands)
    warm(store)
    return ddr.open_matrix(store)


def _nearest(X: da.Array, queries: np.ndarray) -> np.ndarray:
    """Give each query's distances to its true neighbours in X, by scikit-learn."""
    found = [
        NearestNeighbors(n_neighbors=_K, algorithm="brute").fit(band).kneighbors(queries)[0]
        for band in (
            X[start : start + 5 * _BAND].compute() for start in range(0, len(X), 5 * _BAND)
        )
    ]
    return np.sort(np.hstack(found))[:, :_K]


def additions(folder: Path, _: int, shrink: int) -> None:
    n = _ROWS // shrink
    parts = [_store(folder, n, 0), *(_store(folder, n // 100, at + 1) for at in range(_NIGHTS))]
    parts.append(_store(folder, n // 100, 1 + _NIGHTS, shift=1.5))
    steps = ["fit", *["add 1%"] * _NIGHTS, "add 1% of shifted rows"]
    # The library draws its sample from the indexed rows. These are others, of each distribution.
    queries = np.vstack([_rows(_CHECKED, [9]), _rows(_CHECKED, [9, 1], 1.5)])
    nearest = [_nearest(part, queries) for part in parts]
    print_header(
        f"{_K} neighbours among {n:,} x {_WIDTH} rows, on 2 workers of 1 GB",
        *("", "Time", "Share of the fit", "Parts", "`recall_`", "Recall", "Of shifted rows"),
    )
    with local_client(2, "1GB"):
        search = ddr.NearestNeighbors(_K, algorithm="partition", random_state=0)
        ddr.NearestNeighbors(**search.get_params()).fit(parts[1]).partial_fit(parts[2])  # compiles
        build = None
        for count, (step, part) in enumerate(zip(steps, parts, strict=True), 1):
            seconds, _ = timed(lambda part=part: search.partial_fit(part))
            farthest = np.sort(np.hstack(nearest[:count]))[:, _K - 1 : _K]
            hits = search.kneighbors(queries)[0] <= farthest * (1 + 1e-5)
            build = build or seconds
            print_row(
                step,
                f"{seconds:.1f} s",
                f"{seconds / build:.1%}",
                len(search.index_.parts),
                f"{search.recall_:.4f}",
                f"{hits[:_CHECKED].mean():.4f}",
                f"{hits[_CHECKED:].mean():.4f}" if part is parts[-1] else "",
            )


SUITES = {"index-additions": additions}
