"""Kernel PCA, MDS, Isomap and LLE: against scikit-learn, and on stores beyond the memory."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from sklearn import decomposition, manifold
from sklearn.kernel_approximation import Nystroem
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from benchmarks import embedders, images
from benchmarks.command import WORKERS, watch
from benchmarks.data import Dataset
from benchmarks.measure import Run, median_run, print_header, print_row, warm
from benchmarks.rolls import Roll

_RBF = {"kernel": "rbf", "gamma": 0.01}


def _compare(
    title: str,
    store: Path,
    repeats: int,
    models: tuple[Any, Any],
    quality: Callable[[Run, Run], str],
    their_rows: int | None = None,
) -> None:
    """Print a table. `quality` judges a run, and is also given scikit-learn's."""
    warm(store)
    ours = median_run(repeats, embedders.ours, model=models[0], store=str(store))
    runs, peer = {"dask_dimred": ours}, {}
    with contextlib.suppress(BrokenProcessPool):
        peer = median_run(
            repeats, embedders.theirs, model=models[1], store=str(store), rows=their_rows
        )
        runs["scikit-learn"] = peer
    print_header(title, "", "Time", "Ratio", "Peak memory", "Quality")
    for name, run in runs.items():
        ratio, peak = run["seconds"] / ours["seconds"], run["peak"] / 1e9
        cells = f"{run['seconds']:.2f} s", f"{ratio:.1f}", f"{peak:.2f} GB"
        print_row(name, *cells, quality(run, peer))
    if not peer:
        print_row("scikit-learn", f"ended unfinished, within {embedders.PATIENCE} s", "", "", "")


def _accuracy(embedding: np.ndarray) -> str:
    """Classify the last seventh of the images, or of their copies, by the others."""
    y, split = np.resize(images.labels(), len(embedding)), len(embedding) * 6 // 7
    classifier = KNeighborsClassifier(5).fit(embedding[:split], y[:split])
    return f"5-NN accuracy {classifier.score(embedding[split:], y[split:]):.3f}"


def _correlation(run: Run, peer: Run) -> str:
    pairs = zip(run["embedding"].T, peer["embedding"].T, strict=True)
    return f"least correlation {min(abs(np.corrcoef(pair)[0, 1]) for pair in pairs):.4f}"


def isomap(folder: Path, repeats: int) -> None:
    roll = Roll(10_000)
    _compare(
        "Isomap of a Swiss roll of 10,000 rows, 10 neighbours",
        roll.store(folder),
        repeats,
        (ddr.Isomap(n_neighbors=10, random_state=0), manifold.Isomap(n_neighbors=10, n_jobs=-1)),
        lambda run, _: f"R² {roll.r2(run['embedding']):.4f}",
    )


def lle(folder: Path, repeats: int) -> None:
    def both(**options: Any) -> tuple[Any, Any]:
        options |= {"n_neighbors": 12, "random_state": 0}
        peer = manifold.LocallyLinearEmbedding(n_jobs=-1, **options)
        return ddr.LocallyLinearEmbedding(**options), peer

    _compare(
        "Standard LLE of a Swiss roll of 100,000 rows, 12 neighbours",
        Roll(100_000).store(folder),
        repeats,
        both(),
        lambda run, _: f"objective {run['reconstruction_error_']:.4g}",
    )
    _compare(
        "LLE of Fashion-MNIST on 50 principal components: 70,000 rows, and 20,000 for scikit-learn",
        images.shifted(folder, range(1)),
        repeats,
        both(n_components=10),
        lambda run, _: f"{_accuracy(run['embedding'])}, {run.get('eigen_solver_', 'arpack')}",
        their_rows=20_000,
    )


def kernel_pca(folder: Path, repeats: int) -> None:
    ours = ddr.KernelPCA(10, n_landmarks=1000, random_state=0, **_RBF)
    _compare(
        "Kernel PCA of 15,000 Fashion-MNIST rows, against the exact method",
        images.fashion(folder, 0, 15_000),
        repeats,
        (ours, decomposition.KernelPCA(10, eigen_solver="arpack", random_state=0, **_RBF)),
        _correlation,
    )
    peer = make_pipeline(Nystroem(n_components=1000, random_state=0, **_RBF), decomposition.PCA(10))
    title = "Kernel PCA of all 70,000 rows, against Nystroem and PCA"
    _compare(title, images.fashion(folder), repeats, (ours, peer), _correlation)


def reduce_table(
    title: str,
    stores: Sequence[Path],
    flags: str,
    memory: str,
    quality: Callable[[Any, zarr.Array], str],
) -> None:
    """Print a table with ratios to the first store. `quality` is given model and output."""
    print_header(
        f"{title}: `reduce {flags}` with {WORKERS} workers of {memory}",
        *("Rows", "Time", "Ratio", "Client peak", "Worker peak", "Restarts", "Quality"),
    )
    times = []
    for store in stores:
        results = Path(tempfile.mkdtemp(dir=store.parent))
        words = ["reduce", store, results / "out", "--model", results / "model", *flags.split()]
        warm(store)
        seconds, client, workers = watch([*words, "--scratch", results], memory)
        times.append(seconds)
        embedding = zarr.open_array(results / "out", path="embedding", mode="r")
        print_row(
            f"{embedding.shape[0]:,}",
            f"{seconds:.1f} s",
            f"{seconds / times[0]:.1f}",
            *(f"{peak / 1e9:.2f} GB" for peak in (client, max(workers))),
            len(workers) - WORKERS,
            quality(ddr.load_model(results / "model"), embedding),
        )
        shutil.rmtree(results)


def isomap_scale(folder: Path, _: int) -> None:
    reduce_table(
        "A Swiss roll in 128 features",
        [Roll(n, 128).store(folder) for n in (1_000_000, 10_000_000)],
        "--method isomap --n-components 2 --param n_neighbors=10 --param n_landmarks=100",
        "2GB",
        lambda model, Z: (
            f"R² {Roll(Z.shape[0]).r2(Z[:]):.4f}, {model.n_samples_in_graph_:,} in graph"
        ),
    )


def lle_scale(folder: Path, _: int) -> None:
    reduce_table(
        "Shifted Fashion",
        [images.shifted(folder)],
        "--method lle --n-components 10 --param n_neighbors=12",
        "2GB",
        lambda model, _: f"{model.eigen_solver_} solver, {model.n_landmarks_:,} landmarks",
    )


def kernel_scale(folder: Path, _: int) -> None:
    stores = [Dataset(n, 512).store(folder) for n in (1_000_000, 10_000_000)]
    for flags, figure in [
        ("kpca --param kernel=rbf --param gamma=median", "captured_share_"),
        ("mds", "stress_"),
    ]:
        reduce_table(
            "Stores of 2 and 20 GB",
            stores,
            f"--n-components 10 --method {flags}",
            "1GB",
            lambda model, _, name=figure: f"`{name}` {getattr(model, name):.3f}",
        )


SUITES = {
    "isomap": isomap,
    "lle": lle,
    "kernel-pca": kernel_pca,
    "isomap-scale": isomap_scale,
    "lle-scale": lle_scale,
    "kernel-scale": kernel_scale,
}
