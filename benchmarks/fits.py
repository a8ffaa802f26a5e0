"""Fitting 50 components, against peers on the same store and cores."""

import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.data import Dataset
from benchmarks.measure import SLOW_SECONDS, print_header, print_row, warm, worst_error


def _run(name: str, store: Path) -> dict[str, Any]:
    warm(store)  # a contestant that fills the memory pushes the store out of the cache
    command = [sys.executable, "-m", "benchmarks.contestants", name, str(store)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{name} failed with status {done.returncode}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def compare(dataset: Dataset, names: Sequence[str], folder: Path, repeats: int) -> None:
    """Print a table in which the ratios are of times, to that of the first of `names`."""
    store, exact = dataset.store(folder), dataset.eigenvalues(folder)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
    for _ in range(repeats):  # in turns, so that a drift of the machine hits all alike
        for name, earlier in runs.items():
            if not earlier or earlier[0]["seconds"] < SLOW_SECONDS:
                earlier.append(_run(name, store))

    print_header(
        f"Fit on {dataset.n_rows:,} x {dataset.n_features:,} float32 ({dataset.gigabytes:.1f} GB)",
        *("", "Time", "Ratio", "Peak memory", "Passes", "Worst eigenvalue error"),
    )
    seconds = {name: statistics.median(run["seconds"] for run in runs[name]) for name in names}
    peak = {name: max(run["peak"] for run in runs[name]) for name in names}
    for name, (first, *_) in runs.items():
        print_row(
            name,
            f"{seconds[name]:.1f} s",
            f"{seconds[name] / seconds[names[0]]:.2f}",
            f"{peak[name] / 1e9:.2f} GB",
            f"{first['passes']:.1f}",
            worst_error(first["eigenvalues"], exact),
        )
