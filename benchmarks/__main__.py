"""Make the data, run this library and its peers, and print time, memory, passes and error."""

import argparse
from pathlib import Path

from benchmarks import (
    additions,
    buckets,
    command,
    eof_maps,
    fits,
    floors,
    formats,
    layouts,
    learners,
    manifolds,
    namespaces,
    plans,
    recipe,
    replay,
    searches,
    stores,
    trials,
)
from benchmarks.data import Dataset

TALL = ["dask_dimred", "plain Dask read", "X.T @ X alone, in memory"]
TALL_PEERS = ["scanpy on Dask", "dask-ml", "scikit-learn IncrementalPCA"]
WIDE = ["dask_dimred, randomized", "plain Dask read"]
WIDE_PEERS = ["dask-ml", "dask-ml, 4 power iterations"]
OTHERS = stores.SUITES | manifolds.SUITES | learners.SUITES | plans.SUITES | trials.SUITES
OTHERS |= searches.SUITES | buckets.SUITES | namespaces.SUITES | replay.SUITES
SHRINKING = recipe.SUITES | additions.SUITES | eof_maps.SUITES | floors.SUITES | layouts.SUITES
SHRINKING |= formats.SUITES
SUITES = ("tall", "wide", "command", "neighbors", "neighbors-scale", *OTHERS, *SHRINKING)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=SUITES, action="append", help="run just these")
    parser.add_argument("--data", type=Path, default=Path("benchmark-data"), help="needs 60 GB")
    parser.add_argument("--repeats", type=int, default=3, help="the median is shown")
    parser.add_argument("--shrink", type=int, default=1, help="divide PCA's row counts by this")
    parser.add_argument("--no-peers", action="store_true", help="leave out the other libraries")
    arguments = parser.parse_args()
    folder, shrink, peers = arguments.data, arguments.shrink, not arguments.no_peers
    folder.mkdir(parents=True, exist_ok=True)

    suites = arguments.only or SUITES
    if "tall" in suites:
        names = TALL + TALL_PEERS * peers
        fits.compare(Dataset(2_000_000 // shrink, 512), names, folder, arguments.repeats)
    if "wide" in suites:
        names = WIDE + WIDE_PEERS * peers
        fits.compare(Dataset(40_000 // shrink, 16_384), names, folder, arguments.repeats)
    if "command" in suites:
        command.scale([Dataset(rows // shrink, 512) for rows in (1_000_000, 10_000_000)], folder)
    if "neighbors" in suites:
        searches.main(folder, arguments.repeats, peers)
    if "neighbors-scale" in suites:
        searches.main_scale(folder)
    for name, suite in OTHERS.items():
        if name in suites:
            suite(folder, arguments.repeats)
    for name, sized in SHRINKING.items():
        if name in suites:
            sized(folder, arguments.repeats, shrink)


if __name__ == "__main__":
    main()
