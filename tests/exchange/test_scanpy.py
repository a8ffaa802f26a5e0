"""Results that go into an AnnData store."""

import shutil

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support import exact
from tests.support.data import snapshot
from tests.support.fields import cells, logged, read_cells, write_cells
from tests.support.stores import StepStore

STEPS = {"obs_mask": "good", "normalize_total": 100, "log1p": True, "var_mask": "variable"}
GOOD, VARIABLE = cells().obs["good"].to_numpy(), cells().var["variable"].to_numpy()


def write_pca(store, k=3, source=None, **options):
    X = ddr.open_matrix(source or store, **STEPS)
    ddr.write_anndata(ddr.PCA(k).fit(X), X, store, **options)


def files(folder):
    return {path.relative_to(folder): data for path, data in snapshot(folder).items() if data}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_scores_loadings_and_variances_have_scanpys_names(zarr_format, tmp_path):
    write_pca(write_cells(cells(), tmp_path, zarr_format))
    found, theirs = read_cells(tmp_path), PCA(3).fit(logged(cells()))
    assert_allclose(found.obsm["X_pca"][GOOD], theirs.transform(logged(cells())), atol=1e-9)
    assert np.isnan(found.obsm["X_pca"][~GOOD]).all()
    assert_allclose(found.varm["PCs"][VARIABLE], theirs.components_.T, atol=1e-9)
    assert not found.varm["PCs"][~VARIABLE].any()
    assert_allclose(found.uns["pca"]["variance"], theirs.explained_variance_)
    assert_allclose(found.uns["pca"]["variance_ratio"], theirs.explained_variance_ratio_)
    assert_array_equal(found.X.toarray(), cells().X.toarray())


def umap_weights(distances):
    """Follow the paper: beyond the nearest row, weights fall so that they sum to log2(k + 1)."""
    beyond, total = distances - distances[0], np.log2(distances.size + 1)
    width = scipy.optimize.brentq(lambda s: np.exp(-beyond / s).sum() - total, 1e-9, 1e3)
    return np.exp(-beyond / width)


@pytest.mark.usefixtures("small_blocks")
def test_the_graph_is_umaps_and_skips_cells_that_were_left_out(tmp_path):
    write_pca(write_cells(cells(), tmp_path))
    Z = ddr.open_matrix(tmp_path, "obsm/X_pca")
    with pytest.warns(ddr.QualityWarning, match="NaN in every column"):
        ddr.write_anndata(ddr.NearestNeighbors(5).fit(Z), Z, tmp_path)
    found = read_cells(tmp_path)
    distances, ids = exact.nearest(found.obsm["X_pca"][GOOD], 5)
    places = np.flatnonzero(GOOD)
    lengths, weights = np.zeros((2, 90, 90))
    lengths[places[:, None], places[ids]] = distances
    weights[places[:, None], places[ids]] = list(map(umap_weights, distances))
    assert sp.issparse(found.obsp["distances"])
    assert_allclose(found.obsp["distances"].toarray(), lengths, rtol=1e-6)
    union = weights + weights.T - weights * weights.T
    assert_allclose(found.obsp["connectivities"].toarray(), union, atol=1e-6)
    settings = found.uns["neighbors"]
    assert (settings["params"]["n_neighbors"], settings["params"]["use_rep"]) == (6, "X_pca")
    assert settings["connectivities_key"] == "connectivities"

    with pytest.warns(ddr.QualityWarning, match="NaN in every column"):
        ddr.write_anndata(ddr.NearestNeighbors(5, p=3).fit(Z), Z, tmp_path, key_added="cubic")
    params = read_cells(tmp_path).uns["cubic"]["params"]
    assert (params["metric"], params["metric_kwds"]) == ("minkowski", {"p": 3})


def test_a_graph_among_masked_cells_keeps_the_stores_numbers(tmp_path):
    X = ddr.open_matrix(write_cells(cells(), tmp_path), **STEPS)
    ddr.write_anndata(ddr.NearestNeighbors(1).fit(X), X, tmp_path)
    nearest = exact.nearest(logged(cells()), 1)[1][:, 0]
    assert_array_equal(
        read_cells(tmp_path).obsp["distances"].indices, np.flatnonzero(GOOD)[nearest]
    )


def test_a_key_is_replaced_only_on_request(tmp_path):
    write_pca(write_cells(cells(), tmp_path))
    before = snapshot(tmp_path)
    with pytest.raises(ddr.InputError, match="has obsm/X_pca, varm/PCs, uns/pca already"):
        write_pca(tmp_path, 2)
    assert snapshot(tmp_path) == before
    write_pca(tmp_path, 2, overwrite=True)
    assert read_cells(tmp_path).varm["PCs"].shape == (24, 2)


def test_a_failed_pass_changes_nothing(tmp_path):
    X = ddr.open_matrix(write_cells(cells(), tmp_path))
    model = ddr.PCA(2).fit(X)
    (tmp_path / "X/data/c/2").write_bytes(b"x")
    before = snapshot(tmp_path)
    with pytest.raises(ddr.RunError, match="c/2"):
        ddr.write_anndata(model, X, tmp_path)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.slow
def test_a_failure_or_a_kill_while_results_are_replaced(zarr_format, tmp_path):
    store = write_cells(cells(), tmp_path / "store", zarr_format, values_in_chunk=2000)
    write_pca(store)
    shutil.copytree(store, tmp_path / "before")
    before, X = files(store), ddr.open_matrix(store, **STEPS)
    model, changes = ddr.PCA(2).fit(X), []

    def write(before_change):
        watched = StepStore(LocalStore(store), before_change)
        ddr.write_anndata(model, X, watched, overwrite=True)

    write(changes.append)
    shutil.rmtree(store)
    shutil.copytree(tmp_path / "before", store)
    committed = max(at for at, key in enumerate(changes) if key.endswith("journal"))
    for step in np.linspace(4, committed, 6).astype(int):
        left, killed = iter(range(step, -999, -1)), tmp_path / f"killed-{step}"

        def fail_once(_, left=left, killed=killed):
            if next(left) == 0:
                shutil.copytree(store, killed)
                raise OSError("No space left on device")

        with pytest.raises(ddr.RunError, match="No space left"):
            write(fail_once)
        assert files(store) == before
        scores = read_cells(killed).obsm.get("X_pca")
        assert scores is None or np.isfinite(scores[GOOD]).all()

    with (
        pytest.warns(ddr.QualityWarning, match="killed run .* undone"),
        pytest.raises(ddr.InputError, match="already"),
    ):
        write_pca(killed)
    assert read_cells(killed).obsm["X_pca"].shape == (90, 3)


def test_places_that_results_cannot_go(tmp_path):
    store = write_cells(cells(), tmp_path / "a")
    other = write_cells(cells(seed=1), tmp_path / "b")
    ddr.write_embedding(np.eye(3), tmp_path / "plain")
    places = {
        "other names than the cells": other,
        "are not the 5 cells": write_cells(cells(5), tmp_path / "c"),
        "is no AnnData": tmp_path / "plain",
        "is a zip": shutil.make_archive(tmp_path / "a", "zip", store),
    }
    for message, place in places.items():
        with pytest.raises(ddr.InputError, match=message):
            write_pca(place, source=store)


def test_the_graph_of_other_cells_is_refused(tmp_path):
    paths = [write_cells(cells(seed=seed), tmp_path / str(seed)) for seed in range(2)]
    search = ddr.NearestNeighbors().fit(ddr.open_matrix(paths[1]))
    with pytest.raises(ddr.InputError, match="fitted on X itself"):
        ddr.write_anndata(search, ddr.open_matrix(paths[0]), paths[0])
