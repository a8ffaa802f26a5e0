"""Predictions as columns of `obs`, and results under keys of the user's choice."""

import shutil
import warnings

import anndata
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support.data import snapshot
from tests.support.fields import cells, read_cells, write_cells
from tests.support.stores import StepStore

GOOD = cells().obs["good"].to_numpy()
ATLAS, ROWS = (np.random.default_rng(seed).normal(size=(90, 4)) for seed in (1, 2))
KINDS = np.array(["B", "größer", "T"])[np.arange(90) % 3]


def query(path, zarr_format=3):
    data = cells()
    data.obsm["rows"] = ROWS
    return ddr.open_matrix(write_cells(data, path, zarr_format), "obsm/rows", obs_mask="good")


def both_readings(path):
    """Read by the consolidated metadata, and without it."""
    with warnings.catch_warnings(action="ignore"):
        roots = (zarr.open_group(path, mode="r", use_consolidated=own) for own in (True, False))
        return [anndata.io.read_elem(root["obs"]) for root in roots]


@pytest.mark.parametrize(
    ("zarr_format", "labels"), [(2, KINDS), (3, KINDS), (3, -np.arange(90) % 3)]
)
def test_labels_become_a_categorical_column(zarr_format, labels, tmp_path):
    X = query(tmp_path, zarr_format)
    ddr.write_anndata(ddr.KNeighborsClassifier().fit(ATLAS, labels), X, tmp_path)
    theirs = neighbors.KNeighborsClassifier().fit(ATLAS, labels)
    for obs in both_readings(tmp_path):
        assert list(obs) == ["kind", "good", "predicted", "predicted_confidence"]
        assert_array_equal(obs["predicted"].cat.categories, theirs.classes_)
        assert_array_equal(obs["predicted"][GOOD], theirs.predict(ROWS[GOOD]))
        assert_allclose(obs["predicted_confidence"][GOOD], theirs.predict_proba(ROWS[GOOD]).max(1))
        assert obs.iloc[~GOOD, 2:].isna().all(axis=None)


def test_values_come_with_the_spread_of_their_neighbours(tmp_path):
    X, ages = query(tmp_path), ATLAS[:, 0] * 10
    ddr.write_anndata(ddr.KNeighborsRegressor().fit(ATLAS, ages), X, tmp_path, key_added="age")
    near = ages[neighbors.NearestNeighbors().fit(ATLAS).kneighbors(ROWS[GOOD])[1]]
    obs = read_cells(tmp_path).obs[GOOD]
    assert_allclose(obs[["age", "age_spread"]].T, [near.mean(axis=1), near.std(axis=1)])


def test_a_column_of_the_user_is_replaced_only_on_request(tmp_path):
    X, model = query(tmp_path), ddr.KNeighborsClassifier().fit(ATLAS, KINDS)
    before = snapshot(tmp_path)
    for key, message in [
        ("kind", "has obs/kind already"),
        ("a/b", "no slash"),
        ("_index", "names"),
    ]:
        with pytest.raises(ddr.InputError, match=message):
            ddr.write_anndata(model, X, tmp_path, key_added=key)
    assert snapshot(tmp_path) == before
    ddr.write_anndata(model, X, tmp_path, key_added="kind", overwrite=True)
    obs = read_cells(tmp_path).obs
    assert (list(obs), "größer" in set(obs["kind"])) == (["kind", "good", "kind_confidence"], True)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.slow
def test_obs_opens_after_a_kill_and_is_restored_after_a_failure(zarr_format, tmp_path):
    store, model = tmp_path / "store", ddr.KNeighborsClassifier().fit(ATLAS, KINDS)
    X, changes = query(store, zarr_format), []

    def write(path, before_change):
        watched = StepStore(LocalStore(path), before_change)
        ddr.write_anndata(model, X, watched, key_added="kind", overwrite=True)

    write(shutil.copytree(store, tmp_path / "trial"), changes.append)
    first, *_, last = (at for at, key in enumerate(changes) if key.endswith("journal"))
    for step in np.linspace(first + 1, last, 7).astype(int):
        left, killed = iter(range(step, -999, -1)), tmp_path / f"killed-{step}"

        def fail_once(_, left=left, killed=killed):
            if next(left) == 0:
                shutil.copytree(store, killed, ignore=shutil.ignore_patterns(".dimred-run-*"))
                raise OSError("No space left on device")

        with pytest.raises(ddr.RunError, match="No space left"):
            write(store, fail_once)
        assert all(obs.equals(cells().obs) for obs in both_readings(store))
        assert all("good" in obs for obs in both_readings(killed))
        with pytest.warns(ddr.QualityWarning, match="undone"):
            ddr.write_anndata(model, X, killed)
        assert all(obs.iloc[:, :2].equals(cells().obs) for obs in both_readings(killed))


def test_added_keys_are_those_that_scanpy_would_use(tmp_path):
    X = ddr.open_matrix(write_cells(cells(), tmp_path))
    ddr.write_anndata(ddr.PCA(2).fit(X), X, tmp_path)
    ddr.write_anndata(ddr.PCA(3).fit(X), X, tmp_path, key_added="wide")
    Z = ddr.open_matrix(tmp_path, "obsm/wide")
    ddr.write_anndata(ddr.NearestNeighbors(n_neighbors=4).fit(Z), Z, tmp_path, key_added="near")
    found = read_cells(tmp_path)
    assert {key: own.shape[1] for key, own in found.obsm.items()} == {"X_pca": 2, "wide": 3}
    assert (set(found.varm), set(found.uns)) == ({"PCs", "wide"}, {"pca", "wide", "near"})
    graph = found.uns["near"]
    assert [graph["distances_key"], graph["params"]["use_rep"]] == ["near_distances", "wide"]
    assert set(found.obsp) == {"near_distances", graph["connectivities_key"]}
    assert found.obsp["near_distances"].nnz == 90 * 4
