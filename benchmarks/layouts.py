"""UMAP against umap-learn: times, scores, and pictures side by side in the data folder.

umap-learn runs warm and from memory, with its defaults and no seed, so that it has all cores. Its
layouts and times are kept in the data folder, as it is slow. Delete `layouts/` to run it anew.
"""

import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import dask
import numpy as np
import zarr
from matplotlib.figure import Figure
from scipy.spatial import KDTree

import dask_dimred as ddr
from benchmarks import images, layout_data
from benchmarks.command import WORKERS
from benchmarks.layout_data import Labelled, accuracy, scores
from benchmarks.measure import Run, isolated, median_run, print_header, print_row, timed
from benchmarks.replay import Work, print_stages, recorded
from dask_dimred.engine.fit.provenance import quality_of

_SCORES = {
    "kept": "15 neighbours kept",
    "accuracy": "5-NN accuracy",
    "triplets": "Triplets in order",
    "trustworthiness": "Trustworthiness",
}
# Enough rows for umap-learn to compile the search that it has for large data.
_WARM_UP, _MOST_DRAWN, _SEEDS = 5000, 300_000, 5
_LARGEST, _MANY = 10_080_000, 16


def _ours(store: Path, rows: int | None = None) -> Run:
    X, model = ddr.open_matrix(store), ddr.UMAP(random_state=0)
    with warnings.catch_warnings(action="ignore"):  # these take the ways of large data
        ddr.UMAP(n_epochs=1, neighbors_algorithm="partition").fit(X[:31_000]).transform(
            X[:9]
        ).compute()
    seconds, embedding = timed(lambda: model.fit_transform(X[:rows]).compute())
    new = model.transform(X[rows:]).compute() if rows else embedding[:0]
    return {"seconds": seconds, "embedding": embedding, "new": new}


def _umap_learn(store: Path, rows: int | None, runs: int) -> Run:
    import umap

    warnings.simplefilter("ignore")
    X, model = zarr.open_array(store, mode="r")[:], umap.UMAP()
    umap.UMAP(n_epochs=11).fit(X[:_WARM_UP])
    seconds, layouts = zip(
        *(timed(lambda: model.fit_transform(X[:rows])) for _ in range(runs)), strict=True
    )
    new = model.transform(X[rows:]) if rows else layouts[0][:0]
    return {"seconds": np.median(seconds), "embeddings": np.array(layouts), "new": new}


def _theirs(folder: Path, store: Path, rows: int | None = None, runs: int = 1) -> Run:
    kept = folder / "layouts" / f"{store.stem}-{rows or 'all'}.npz"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        np.savez(kept, **isolated(_umap_learn, store=store, rows=rows, runs=runs))
    return dict(np.load(kept))


def _draw(path: Path, layouts: dict[str, np.ndarray], colours: np.ndarray) -> None:
    figure = Figure(figsize=(8 * len(layouts), 8), layout="constrained")
    some = np.random.default_rng(0).permutation(len(colours))[:_MOST_DRAWN]
    style = {"c": colours[some], "s": min(10, 60_000 / some.size), "linewidths": 0}
    palette = "viridis" if colours.dtype.kind == "f" else "tab10" if colours.max() < 10 else "turbo"
    for at, (name, points) in enumerate(layouts.items(), 1):
        ax = figure.add_subplot(1, len(layouts), at, title=name)
        ax.scatter(*points[some].T, cmap=palette, **style)
        ax.update_datalim([points.min(axis=0), points.max(axis=0)])  # a stray must show
        ax.set_aspect("equal", "datalim")
    figure.savefig(path, dpi=100)
    print(f"\nDrew {path}")


def compare(
    make: Callable[[Path], Labelled], runs: int, folder: Path, repeats: int, _: int
) -> None:
    """Print the median scores of so many `runs`, which small data need as they scatter."""
    data = make(folder)
    X, theirs = data.rows, _theirs(folder, data.store, runs=runs)
    ours = median_run(repeats, _ours, store=data.store)
    others = (ddr.UMAP(random_state=seed).fit_transform(X) for seed in range(1, runs))
    found = {
        "dask_dimred": (ours["seconds"], [ours["embedding"], *others]),
        "umap-learn": (theirs["seconds"], list(theirs["embeddings"])),
    }
    title = f"UMAP of {make.__name__}, {len(X):,} x {X.shape[1]}; medians of {runs} layout(s)"
    print_header(title, "", "Time", "Ratio", *_SCORES.values())
    for name, (seconds, layouts) in found.items():
        each = scores(X, data.labels, layouts)
        medians = (f"{np.median([own[key] for own in each]):.3f}" for key in _SCORES)
        print_row(name, f"{seconds:.1f} s", f"{seconds / ours['seconds']:.1f}", *medians)
    pictures = {name: layouts[0] for name, (_, layouts) in found.items()}
    _draw(
        folder / f"umap-{make.__name__}.png",
        pictures,
        X[:, 0] if data.labels is None else data.labels,
    )


def small(folder: Path, repeats: int, shrink: int) -> None:
    for make in (layout_data.pbmc, layout_data.digits, layout_data.mouse, layout_data.letters):
        compare(make, max(1, _SEEDS // shrink), folder, 1, shrink)


def transform(folder: Path, repeats: int, shrink: int) -> None:
    store, labels, split = layout_data.fashion(folder).store, images.labels(), images.N_TRAINING
    theirs = _theirs(folder, store, split)
    runs = {
        "dask_dimred": isolated(_ours, store=store, rows=split),
        "umap-learn": {**theirs, "embedding": theirs["embeddings"][0]},
    }
    print_header("Fashion-MNIST's test images, in the training images' UMAP", "", "5-NN accuracy")
    for name, run in runs.items():
        voters = labels[KDTree(run["embedding"]).query(run["new"], 5)[1]]
        print_row(name, f"{accuracy(voters, labels[split:]):.3f}")
    _draw(
        folder / "umap-transform.png", {at: run["new"] for at, run in runs.items()}, labels[split:]
    )


class Shifted(NamedTuple):
    """Fashion-MNIST, rolled in as many ways as come nearest to `n_rows`."""

    n_rows: int
    n_features: int = 50

    def store(self, folder: Path) -> Path:
        side = max(1, round((self.n_rows / 70_000) ** 0.5))
        return images.shifted(folder, range(-(side // 2), side - side // 2))


def _search(X: Any) -> tuple[Any, Any]:
    """Find the neighbours that a UMAP needs. Its 15 count the row itself."""
    search = ddr.NearestNeighbors(14, target_recall=ddr.UMAP().target_recall, random_state=0)
    dask.compute([each.max() for each in search.fit(X).kneighbors()])
    return search, None


def _fit(X: Any) -> tuple[Any, Any]:
    model = ddr.UMAP(random_state=0).fit(X)
    return model, model.embedding_


def _on_small_workers(work: Work, rows: int, folder: Path) -> Run:
    with recorded(work, rows, WORKERS, "1GB", folder) as (recording, (model, layout), memory):
        if layout is not None:
            colours = np.resize(images.labels(), len(layout))
            _draw(folder / "umap-scale.png", {"dask_dimred": layout.compute()}, colours)
        return {"recording": recording, "quality": quality_of(model), **memory}


def scale(folder: Path, _: int, shrink: int) -> None:
    rows = _LARGEST // shrink
    works = Work("The search alone", _search, Shifted, 50), Work("UMAP", _fit, Shifted, 50)
    runs = [isolated(_on_small_workers, work=work, rows=rows, folder=folder) for work in works]
    print_header(
        f"About {rows:,} x 50 on {WORKERS} workers of 1 GB that are up, and replayed",
        *("", "Time", "Ratio", "Client peak", "Worker peak", "Restarts"),
        *("On 1, simulated", f"On {_MANY}, simulated", "Speed-up, simulated", "Quality"),
    )
    for work, run in zip(works, runs, strict=True):
        seconds = run["recording"].seconds
        one, many = map(run["recording"].seconds_on, (1, _MANY))
        print_row(
            work.title,
            f"{seconds:.1f} s",
            f"{seconds / runs[0]['recording'].seconds:.2f}",
            *(f"{run[each] / 1e9:.2f} GB" for each in ("client", "worker")),
            run["restarts"],
            *(f"{one:.0f} s", f"{many:.0f} s", f"{one / many:.1f}"),
            run["quality"],
        )
    print_stages("UMAP", runs[-1]["recording"], _MANY)


SUITES = {
    "umap-small": small,
    "umap-fashion": partial(compare, layout_data.fashion, 1),
    "umap-shifted": partial(compare, layout_data.shifted, 1),
    "umap-transform": transform,
    "umap-scale": scale,
}
