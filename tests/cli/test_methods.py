"""The nonlinear and the supervised methods under `reduce` and `transform`."""

import json
import shutil

import pytest
import zarr
from numpy.testing import assert_allclose

import dask_dimred as ddr
from tests.support.data import classes, stored
from tests.support.manifolds import roll


@pytest.mark.parametrize(
    ("flags", "model", "figure"),
    [
        (
            "kpca --param kernel=rbf --param gamma=median --param n_landmarks=200",
            ddr.KernelPCA(2, kernel="rbf", gamma="median", n_landmarks=200, random_state=0),
            "capture 100.0% of the kernel",
        ),
        ("mds --param metric=manhattan", ddr.ClassicalMDS(metric="manhattan"), "stress 0."),
        ("isomap --param n_neighbors=8", ddr.Isomap(n_neighbors=8), "residual variance 0.00"),
        ("isomap --param radius=4", ddr.Isomap(n_neighbors=None, radius=4), "residual variance"),
        ("lle --param n_neighbors=12", ddr.LocallyLinearEmbedding(n_neighbors=12), "exact solver"),
    ],
    ids=["kpca", "mds", "isomap", "isomap-radius", "lle"],
)
def test_reduce_and_then_transform_without_the_training_store(run, flags, model, figure):
    X = roll(900)[0]
    stored(X, "roll.zarr", (200, 3))
    stored(X[:70] + 0.1, "new.zarr", (30, 3))
    status, out, _ = run(f"reduce roll.zarr out.zarr --n-components 2 --model m --method {flags}")
    assert status == 0
    assert figure in out
    assert_allclose(zarr.open("out.zarr")["embedding"], model.fit_transform(X), atol=1e-7)
    shutil.rmtree("roll.zarr")
    assert run("transform m new.zarr placed.zarr")[0] == 0
    assert_allclose(zarr.open("placed.zarr")["embedding"], model.transform(X[:70] + 0.1), atol=1e-7)


@pytest.mark.parametrize(
    ("method", "model", "figure"),
    [
        ("lda", ddr.LinearDiscriminantAnalysis(2), "variance between the classes"),
        ("nca", ddr.NeighborhoodComponentsAnalysis(2, random_state=0), "held-out loss from"),
        ("lmnn", ddr.LargeMarginNearestNeighbor(2, random_state=0), "held-out loss from"),
    ],
)
def test_reduce_with_labels(run, method, model, figure):
    X, y = classes(400)
    stored(X, "cells.zarr", (150, 8), name="X")
    stored(y, "cells.zarr", (70,), name="kind")
    flags = f"--key X --labels kind --n-components 2 --method {method}"
    status, out, _ = run(f"reduce cells.zarr out.zarr {flags}")
    assert status == 0
    assert figure in out
    assert_allclose(zarr.open("out.zarr")["embedding"], model.fit_transform(X, y), atol=1e-7)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("lda", "Name their array with --labels"),
        ("nca --labels kind", "no labels 'kind'"),
        ("pca --labels kind", "uses no labels"),
        ("isomap --param radius=1 --param n_neighbors=5", "cannot have both --param n_"),
        ("mds --param metric=precomputed", "square"),
        ("lle --param n_neighbours=5", "Did you mean n_neighbors?"),
    ],
)
def test_mistakes_are_refused(run, flags, message):
    status, _, err = run(f"reduce x.zarr out.zarr --n-components 2 --method {flags}")
    assert status == 2
    assert message in err


def test_a_verbose_method_leaves_stdout_to_the_summary(run):
    X, y = classes(100)
    stored(X, "cells.zarr", (100, 8), name="X")
    stored(y, "cells.zarr", (100,), name="kind")
    flags = "--key X --labels kind --n-components 2 --method nca --param verbose=1 --json"
    _, out, err = run(f"reduce cells.zarr out.zarr {flags} --param max_iter=1")
    assert json.loads(out)["status"] == "done"
    assert "NeighborhoodComponentsAnalysis: loss" in err
