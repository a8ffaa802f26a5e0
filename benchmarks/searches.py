"""Finding 15 neighbours, against peers at the same recall."""

import bisect
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from sklearn.neighbors import NearestNeighbors

from benchmarks import embeddings, images, rolls, searchers
from benchmarks.command import WORKERS, watch
from benchmarks.measure import isolated, median_run, print_header, print_row, warm
from benchmarks.searchers import K

# The exact search for the sample would take longer than the trial, on the largest store.
_SAMPLE, _MOST_PAIRS = 2000, 5 * 10**10
# A peer is timed at the first of its settings that reaches the recall.
_PEERS = {
    "pynndescent": (searchers.nn_descent, (16, 18, 20, 22, 24, 27, 30, 40)),
    "rinnd": (searchers.rinnd, range(K, 201)),
    "faiss HNSW": (searchers.hnsw, (16, 24, 32, 48, 64, 128)),
}


class Truth:
    """The true neighbours of some rows, by scikit-learn. This library draws a different sample."""

    def __init__(self, store: Path, metric: str = "euclidean") -> None:
        array = zarr.open_array(store, mode="r")
        self.n_rows = array.shape[0]
        size = min(_SAMPLE, _MOST_PAIRS // self.n_rows)
        self.sample = np.sort(np.random.default_rng(7).choice(self.n_rows, size, False)).tolist()
        saved = store.with_suffix(f".{metric}.npy")
        if not saved.exists():
            queries, distances, ids = array.oindex[self.sample], [], []
            for start in range(0, self.n_rows, array.chunks[0]):
                search = NearestNeighbors(n_neighbors=K + 1, algorithm="brute", metric=metric)
                found = search.fit(array[start : start + array.chunks[0]]).kneighbors(queries)
                distances.append(found[0])
                ids.append(found[1] + start)
            order = np.argsort(np.hstack(distances))[:, : K + 1]
            np.save(saved, np.take_along_axis(np.hstack(ids), order, axis=1))
        self._ids = np.load(saved).tolist()

    def recall(self, indices: Sequence[Sequence[int]], k: int = K) -> float:
        rows = zip(self.sample, self._ids, indices, strict=True)
        hits = [len({*true[: k + 1]} & {*found} - {own}) for own, true, found in rows]
        return float(np.mean(hits)) / k


@cache
def _tried(function: Callable[..., Any], truth: Truth, store: str, effort: int) -> searchers.Result:
    run = isolated(function, store=store, sample=truth.sample, effort=effort)
    return {**run, "recall": truth.recall(run["indices"])}


def _least_effort(run: Callable[[int], Any], efforts: Sequence[int], target: float) -> int:
    """Find the least setting that reaches the recall, or the last, in few runs.

    The misses fall about as a power of the setting, so two runs tell where to try next.
    """
    low, high, tried = -1, len(efforts), []
    while high - low > 1:
        at = low + 1
        if len(tried) > 1 and tried[-1][1] != tried[-2][1]:
            slope, offset = np.polyfit(*np.transpose(tried[-2:])[::-1], 1)
            at = bisect.bisect_left(efforts, np.exp(offset + slope * np.log(1 - target)))
        elif tried:
            at = bisect.bisect_left(efforts, 1.5 * efforts[low])
        at = min(max(at, low + 1), high - 1)
        recall = run(efforts[at])["recall"]
        tried.append((np.log(efforts[at]), np.log(max(1 - recall, 1e-6))))
        low, high = (low, at) if recall >= target else (at, high)
    return efforts[min(high, len(efforts) - 1)]


_truth = cache(Truth)


def compare(store: Path, target: float, peers: Sequence[str], repeats: int, **options: Any) -> None:
    truth = _truth(store, options.get("metric", "euclidean"))
    print_header(
        f"{K} neighbours in {store.stem}, at a recall of {target} {options or ''}",
        *("", "Setting", "Time", "Ratio", "Peak memory", "Recall", "`recall_`"),
    )
    warm(store)
    given = {"store": str(store), "sample": truth.sample}
    runs = {
        "dask_dimred": median_run(repeats, searchers.ours, **given, target_recall=target, **options)
    }
    for name in peers:
        function, efforts = _PEERS[name]
        effort = _least_effort(partial(_tried, function, truth, str(store)), efforts, target)
        first = _tried(function, truth, str(store), effort)
        runs[name] = median_run(repeats, function, first, **given, effort=effort)
    for name, run in runs.items():
        print_row(
            name,
            run["setting"],
            f"{run['seconds']:.1f} s",
            f"{run['seconds'] / runs['dask_dimred']['seconds']:.2f}",
            f"{run['peak'] / 1e9:.2f} GB",
            f"{truth.recall(run['indices']):.4f}",
            f"{run['reported']:.4f}" if "reported" in run else "",
        )


def scale(stores: Sequence[Path], target: float, k: int = K, memory: str = "1GB") -> None:
    print_header(
        f"{k} neighbours on {WORKERS} workers of {memory}, from start-up to the written output",
        *("Rows", "Time", "Ratio", "Client peak", "Worker peak", "Restarts", "Recall", "`recall_`"),
    )
    first = None
    for store in stores:
        truth, output = Truth(store), store.with_suffix(".neighbors")
        warm(store)
        options = ["--param", f"target_recall={target}", "-k", k]
        seconds, client, workers = watch(
            ["neighbors", store, output, *options, "--overwrite"], memory
        )
        first, result = first or seconds, zarr.open_group(output, mode="r")
        print_row(
            f"{truth.n_rows:,}",
            f"{seconds:.1f} s",
            f"{seconds / first:.1f}",
            *(f"{peak / 1e9:.2f} GB" for peak in (client, max(workers))),
            len(workers) - WORKERS,
            f"{truth.recall(result['indices'].oindex[truth.sample], k):.4f}",
            f"{result.attrs['recall']:.4f}",
        )
        shutil.rmtree(output)


def classify(folder: Path, repeats: int, peers: bool) -> None:
    split = images.N_TRAINING
    given = {
        "training": str(images.fashion(folder, 0, split)),
        "test": str(images.fashion(folder, split)),
    }
    runs = {
        "dask_dimred": median_run(repeats, searchers.our_classifier, **given),
        "dask_dimred, brute": median_run(
            repeats, searchers.our_classifier, **given, algorithm="brute"
        ),
    }
    if peers:
        runs["scikit-learn"] = median_run(repeats, searchers.their_classifier, **given)
    print_header(
        "5-NN on the standard split of Fashion-MNIST, fit and score",
        *("", "Time", "Ratio", "Accuracy", "Recall", "`recall_`"),
    )
    true = np.array(runs["dask_dimred, brute"]["indices"])
    for name, run in runs.items():
        ratio, recalls = run["seconds"] / runs["dask_dimred"]["seconds"], ["", ""]
        if "indices" in run:
            hits = (np.array(run["indices"])[:, :, None] == true[:, None]).any(axis=2)
            recalls = [f"{hits.mean():.4f}", f"{run['reported']:.4f}"]
        print_row(name, f"{run['seconds']:.1f} s", f"{ratio:.2f}", f"{run['score']:.4f}", *recalls)


def start_up() -> None:
    def seconds(code: str) -> float:
        started = time.perf_counter()
        subprocess.run([sys.executable, "-c", code], check=True)
        return time.perf_counter() - started

    # The first run fills Numba's cache.
    ours, theirs = (
        min(seconds(code) for _ in range(3))
        for code in (searchers.FIRST_SEARCH, searchers.THEIR_IMPORT)
    )
    print_header("A new process, best of 3", "", "Time", "Ratio")
    print_row("Importing dask_dimred, and its first search", f"{ours:.1f} s", "1.00")
    print_row("Importing pynndescent", f"{theirs:.1f} s", f"{theirs / ours:.2f}")


def main(folder: Path, repeats: int, peers: bool) -> None:
    compare(images.fashion(folder), 0.99, ["pynndescent"] * peers, repeats)
    compare(images.shifted(folder), 0.98, ["pynndescent", "faiss HNSW"] * peers, repeats)
    compare(images.shifted(folder), 0.95, [], 1, algorithm="nndescent", metric="manhattan")
    classify(folder, repeats, peers)
    start_up()


def main_scale(folder: Path) -> None:
    scale([images.shifted(folder), images.shifted(folder, range(-6, 6))], 0.95)


def _against_rinnd(make: Callable[[Path], Path], *targets: float) -> Callable[[Path, int], None]:
    def suite(folder: Path, repeats: int) -> None:
        for target in targets:
            compare(make(folder), target, ["rinnd"], repeats)

    return suite


def _wide_scale(folder: Path, _: int) -> None:
    scale([embeddings.averaged(folder, n) for n in (50_000, 500_000)], 0.95)


def _hundred_million(folder: Path, _: int) -> None:
    scale([rolls.Roll(n, 16).store(folder) for n in (10**7, 10**8)], 0.95, 10, "2GB")


SUITES = {
    "rinnd-fashion": _against_rinnd(images.fashion, 0.98),
    "rinnd-shifted": _against_rinnd(images.shifted, 0.98),
    "rinnd-tokens": _against_rinnd(embeddings.tokens, 0.95, 0.98),
    "rinnd-sentences": _against_rinnd(embeddings.sentences, 0.95, 0.98),
    "wide-scale": _wide_scale,
    "neighbors-100m": _hundred_million,
}
