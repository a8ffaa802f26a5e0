"""LDA and metric learning. The UCI letters are `tabular/letter.csv` under DIMRED_TEST_DATA."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
import zarr
from sklearn import discriminant_analysis, neighbors
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer

import dask_dimred as ddr
from benchmarks import images
from benchmarks.data import write_once
from benchmarks.manifolds import reduce_table
from benchmarks.measure import Run, median_run, print_header, print_row, timed, warm

_LETTERS_TO_TRAIN, _PAIRS = 16_000, 5000


def fit(model: Any, store: str, lessons: dict[str, Any], rows: int) -> Run:
    """Time a fit on the first rows: this library's from the store, and a peer's from memory."""
    ours = type(model).__module__.startswith("dask_dimred")
    X = ddr.open_matrix(store) if ours else zarr.open_array(store, mode="r")[:]
    if "y" in lessons:
        clone(model).fit(X[:rows:40], lessons["y"][::40])
    X = X if rows == len(X) else X[:rows]
    seconds, _ = timed(lambda: model.fit(X, **lessons))
    return {"seconds": seconds, "model": model}


def _accuracy(
    model: Any, k: int, X: np.ndarray, y: np.ndarray, new: np.ndarray, truth: Any
) -> float:
    classifier = neighbors.KNeighborsClassifier(k).fit(model.transform(X), y)
    return classifier.score(model.transform(new), truth)


def lda(folder: Path, repeats: int) -> None:
    n, X, y = images.N_TRAINING, images.pixels(), images.labels()
    warm(store := images.fashion(folder, 0, n))
    ours, peer = (
        median_run(repeats, fit, model=kind(), store=str(store), lessons={"y": y[:n]}, rows=n)
        for kind in (
            ddr.LinearDiscriminantAnalysis,
            discriminant_analysis.LinearDiscriminantAnalysis,
        )
    )
    exact = clone(peer["model"]).fit(X[:n].astype(np.float64), y[:n]).transform(X[n:])
    columns = "Time", "Ratio", "Peak memory", "Accuracy", "Angle to scikit-learn's in float64"
    print_header("LDA of Fashion-MNIST's training images", "", *columns)
    for name, run in {"dask_dimred": ours, "scikit-learn": peer}.items():
        model, seconds = run["model"], run["seconds"]
        angle = scipy.linalg.subspace_angles(model.transform(X[n:]), exact).max()
        costs = (
            f"{seconds:.1f} s",
            f"{seconds / ours['seconds']:.1f}",
            f"{run['peak'] / 1e9:.2f} GB",
        )
        print_row(name, *costs, f"{model.score(X[n:], y[n:]):.4f}", f"{angle:.0e}")


def _letters() -> tuple[np.ndarray, np.ndarray]:
    path = Path(os.environ.get("DIMRED_TEST_DATA", "")) / "tabular/letter.csv"
    if not path.is_file():
        raise SystemExit("This benchmark needs tabular/letter.csv under DIMRED_TEST_DATA.")
    table = np.loadtxt(path, str, delimiter=",", skiprows=1)
    return table[:, 1:].astype(np.float64), table[:, 0]


def _trials(y: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[str, str, Any, Any, int]]:
    """Yield the name of the data, that of the trial, its model, its pairs if any, and its rows."""
    n, seeded = _LETTERS_TO_TRAIN, {"random_state": 0}
    nca, lmnn = ddr.NeighborhoodComponentsAnalysis, ddr.LargeMarginNearestNeighbor
    drawn = rng.integers(n, size=(40 * _PAIRS, 2))
    alike = y[drawn[:, 0]] == y[drawn[:, 1]]
    pairs = {"must_link": drawn[alike][:_PAIRS], "cannot_link": drawn[~alike][:_PAIRS]}
    yield "letters", "Euclidean", FunctionTransformer(), None, n
    for data in ("letters", "sorted"):
        yield data, "NCA", nca(**seeded), None, n
        yield data, "LMNN", lmnn(**seeded), None, n
    yield "letters", "NCA", nca(**seeded), None, 5000
    yield "letters", "scikit-learn's NCA", neighbors.NeighborhoodComponentsAnalysis(), None, 5000
    yield "noisy", "Euclidean", FunctionTransformer(), None, n
    yield "noisy", "NCA, diagonal", nca(diagonal=True, **seeded), None, n
    yield "noisy", "LMNN, diagonal", lmnn(diagonal=True, **seeded), None, n
    yield "noisy", "Pairs, diagonal", ddr.PairwiseMetricLearner(diagonal=True, **seeded), pairs, n
    yield "noisy", "Pairs", ddr.PairwiseMetricLearner(**seeded), pairs, n


def letters(folder: Path, repeats: int) -> None:
    (X, y), rng, n = _letters(), np.random.default_rng(0), _LETTERS_TO_TRAIN
    noisy = np.hstack([X, rng.normal(0, X.std(axis=0).mean(), (len(X), 20))])
    order = np.append(np.argsort(y[:n], kind="stable"), np.arange(n, len(X)))
    sets = {"letters": (X, y), "sorted": (X[order], y[order]), "noisy": (noisy, y)}
    print_header("Metrics for the UCI letters", "Data", "Rows", "", "Time", "3-NN test error")
    for data, name, model, pairs, rows in _trials(y, rng):
        values, kinds = sets[data]
        store = write_once(folder / f"letters-{data}.zarr", np.split(values[:n], 8))
        lessons = pairs or {"y": kinds[:rows]}
        run = median_run(repeats, fit, model=model, store=str(store), lessons=lessons, rows=rows)
        accuracy = _accuracy(run["model"], 3, values[:rows], kinds[:rows], values[n:], kinds[n:])
        print_row(data, f"{rows:,}", name, f"{run['seconds']:.1f} s", f"{1 - accuracy:.2%}")


def _labelled(path: Path, X: np.ndarray, y: np.ndarray, rows: int) -> Path:
    group = zarr.open_group(path, mode="w")
    group.create_array("X", data=X, chunks=(rows, X.shape[1]))
    group.create_array("y", data=y)
    return path


def learners_scale(folder: Path, _: int) -> None:
    X = zarr.open_array(images.shifted(folder), mode="r")[:]
    y, image = np.resize(images.labels(), len(X)), np.arange(len(X)) % images.labels().size
    training = image < images.N_TRAINING
    tested = np.random.default_rng(0).choice(np.flatnonzero(~training), 10_000, replace=False)
    store = _labelled(folder / "shifted-labelled.zarr", X[training], y[training], 60_000)

    def quality(model: Any, _: object) -> str:
        accuracy = _accuracy(model, 5, X[training], y[training], X[tested], y[tested])
        return f"5-NN accuracy {accuracy:.4f}"

    for method, k in [("pca", 16), ("lda", 9), ("nca", 16), ("lmnn", 16)]:
        flags = f"--key X --method {method} --n-components {k}" + " --labels y" * (method != "pca")
        reduce_table("Shifted Fashion without its test images", [store], flags, "1GB", quality)

    rng, y = np.random.default_rng(0), np.arange(200_000) % 1000
    X = rng.standard_normal((1000, 768), np.float32)[y] + rng.standard_normal(
        (y.size, 768), np.float32
    )
    reduce_table(
        "1,000 classes in 768 features",
        [_labelled(folder / "classes.zarr", X, y, 10_000)],
        "--key X --labels y --method lda --n-components 100",
        "1GB",
        lambda model, _: f"accuracy {model.score(X[:5000], y[:5000]):.3f}, {model.n_passes_} pass",
    )


SUITES = {"lda": lda, "letters": letters, "learners-scale": learners_scale}
