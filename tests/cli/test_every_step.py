"""A job that takes counts to scores, a graph and a UMAP, inside their AnnData."""

import json
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness
from sklearn.neighbors import kneighbors_graph

import dask_dimred as ddr
from tests.support.data import snapshot
from tests.support.fields import cells, logged, read_cells, write_cells

UMAP = '[[step]]\nmethod = "umap"\nn_components = 2\nn_epochs = 100\n'
JOB = f"""\
[input]
store = "cells.zarr"
obs_mask = "good"
normalize_total = 100
log1p = true
var_mask = "variable"

[[step]]
method = "pca"
n_components = 5

[[step]]
method = "neighbors"
n_neighbors = 9

{UMAP}
[output]
in_place = true
every_step = true
"""
GOOD = cells().obs["good"].to_numpy()

pytestmark = pytest.mark.slow


@pytest.fixture
def run_job(run):
    write_cells(cells(), Path("cells.zarr"))

    def run_job(text=JOB, flags=""):
        Path("job.toml").write_text(text)
        return run(f"run job.toml {flags}")

    return run_job


def check_graph(found, k):
    scores = found.obsm["X_pca"][GOOD]
    assert_allclose(scores, PCA(5).fit_transform(logged(cells())), atol=1e-9)
    distances = found.obsp["distances"].toarray()
    assert_allclose(
        distances[GOOD][:, GOOD], kneighbors_graph(scores, k, mode="distance").toarray()
    )
    assert not distances[~GOOD].any()
    params = found.uns["neighbors"]["params"]
    assert (params["n_neighbors"], params["use_rep"]) == (k + 1, "X_pca")


def test_all_three_are_stored_after_one_search(run_job):
    text = JOB + 'model = "model.zarr"\nreport = "run.html"\n'
    status, out, err = run_job(text, "--json")
    assert status == 0, err
    stages = [each["stage"].rpartition("/")[2] for each in json.loads(out)["stages"]]
    assert stages.count("find-neighbours") == stages.count("build-segments") == 1

    found = read_cells("cells.zarr")
    check_graph(found, 9)
    picture, params = found.obsm["X_umap"], found.uns["umap"]["params"]
    assert trustworthiness(found.obsm["X_pca"][GOOD], picture[GOOD]) > 0.9
    assert np.isnan(picture[~GOOD]).all()
    assert (params["n_neighbors"], round(params["a"], 2), round(params["b"], 2)) == (10, 1.58, 0.9)
    assert found.varm["PCs"].shape == (24, 5)
    assert "trustworthiness" in Path("run.html").read_text()
    X = ddr.open_matrix("cells.zarr", obs_mask="good")
    assert_allclose(ddr.load_model("model.zarr").transform(X), picture[GOOD], atol=1e-6)

    assert "up to date" in run_job(text)[1]
    shutil.rmtree("cells.zarr/obsp/distances")
    assert "up to date" not in run_job(text)[1]
    status, _, err = run_job(text, "--overwrite --strict")  # the graph is replaced with its scores
    assert status == 0, err
    assert_array_equal(read_cells("cells.zarr").obsm["X_umap"], picture)


@pytest.mark.parametrize("own", [5, 14])
def test_each_step_gets_the_neighbours_that_it_asks_for(run_job, own):
    text = JOB.replace("n_epochs", f"n_neighbors = {own}\nn_epochs") + 'model = "model.zarr"\n'
    assert run_job(text)[0] == 0
    found = read_cells("cells.zarr")
    check_graph(found, 9)
    scores, shared = found.obsm["X_pca"][GOOD], ddr.load_model("model.zarr")[-1]
    alone = ddr.UMAP(own, n_epochs=100, random_state=0).fit(scores)
    assert_allclose(found.obsm["X_umap"][GOOD], alone.embedding_)
    assert_allclose(shared.transform(0.9 * scores), alone.transform(0.9 * scores))
    assert shared.neighbors_kept_ == alone.neighbors_kept_
    assert shared.trustworthiness_ == pytest.approx(alone.trustworthiness_)


def test_copies_are_reported_by_the_neighbours_of_the_picture(run_job):
    with warnings.catch_warnings(action="ignore"):  # on repeated names
        write_cells(cells()[np.r_[0:90, [np.argmax(GOOD)] * 5]].copy(), Path("cells.zarr"))
    err = run_job(JOB.replace("n_epochs", "n_neighbors = 5\nn_epochs"))[2]
    assert f"6 of the {GOOD.sum() + 5} rows have only copies" in err


def test_missing_cells_get_no_edges_and_no_place(run_job):
    data, rows = cells(), np.random.default_rng(0).normal(size=(90, 4))
    data.obsm["X_given"], present = rows, GOOD & (np.arange(90) % 7 > 0)
    data.obsm["X_given"][::7] = np.nan
    write_cells(data, Path("cells.zarr"))
    steps = JOB[JOB.index("normalize_total") : JOB.index('method = "neighbors"')]
    status, _, err = run_job(
        JOB.replace(steps, 'key = "obsm/X_given"\nmissing = "drop"\n[[step]]\n')
    )
    assert status == 0, err
    found, expected = read_cells("cells.zarr"), np.zeros((90, 90))
    expected[np.ix_(present, present)] = kneighbors_graph(
        rows[present], 9, mode="distance"
    ).toarray()
    assert_allclose(found.obsp["distances"].toarray(), expected, rtol=1e-6)
    assert_array_equal(np.isfinite(found.obsm["X_umap"][:, 0]), present)
    assert found.uns["neighbors"]["params"]["use_rep"] == "X_given"


def test_a_job_may_end_in_the_graph(run_job):
    status, out, _ = run_job(JOB.replace(UMAP, ""))
    assert (status, "The earlier steps are in obsm/X_pca\n" in out) == (0, True)
    check_graph(read_cells("cells.zarr"), 9)


def test_without_the_key_only_the_last_step_is_stored(run_job):
    assert run_job(JOB.replace("every_step = true", ""))[0] == 0
    found = read_cells("cells.zarr")
    assert (list(found.obsm), list(found.obsp), list(found.uns)) == (["X_umap"], [], ["umap"])


def test_a_failure_in_the_last_step_stores_none(run_job, monkeypatch):
    def fail(*_):
        raise ddr.RunError("no room")

    before = snapshot(Path("cells.zarr"))
    monkeypatch.setattr(ddr.UMAP, "_conclude", fail)
    assert run_job()[0] == 1
    assert snapshot(Path("cells.zarr")) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("in_place = true", 'store = "out.zarr"', "Leave it out, or give output.in_place = true"),
        ('"pca"\nn_components = 5', '"scale"\nwith_mean = false', "a step such as pca between"),
        ('"neighbors"\nn_neighbors = 9', '"pca"\nn_components = 3', "two steps pca"),
        ("n_neighbors = 9", "n_neighbors = 0", "neighbors: n_neighbors is 0"),
        ("n_neighbors = 9", "p = 3", "takes no p"),
        ("n_neighbors = 9", "n_jobs = 2\nleaf_size = 9\nmetric_params = {p = 3}", "takes no p"),
        (f"9\n\n{UMAP}", f'9\nmetric = "l1"\n{UMAP}metric = "cosine"', "another metric"),
        ("n_epochs = 100", "min_dist = 3", "Step 3 (umap): min_dist is 3"),
    ],
)
def test_mistakes_are_refused(run_job, old, new, message):
    status, _, err = run_job(JOB.replace(old, new))
    assert (status, message in err) == (2, True), err
