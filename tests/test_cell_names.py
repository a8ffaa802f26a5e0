"""The cells' names reach a stored embedding, and slips with an AnnData are told their remedy."""

import copy
import pickle
import shutil

import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import dask_dimred as ddr
from tests.support.fields import cells, write_cells

GOOD = cells().obs["good"].to_numpy()


@pytest.fixture
def store(tmp_path):
    write_cells(cells(), tmp_path / "cells.zarr")
    return tmp_path / "cells.zarr"


@pytest.mark.parametrize(
    "model",
    [ddr.ClassicalMDS(2), pytest.param(ddr.UMAP(n_epochs=11), marks=pytest.mark.slow)],
    ids=["mds", "umap"],
)
@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
def test_the_attribute_has_the_names_of_the_training_rows(model, store, tmp_path):
    X = ddr.open_matrix(store, obs_mask="good")
    Z = copy.deepcopy(model.fit(ddr.PCA(4).fit_transform(X))).embedding_
    ddr.write_embedding(Z, tmp_path / "out.zarr")
    table = xr.open_zarr(tmp_path / "out.zarr", consolidated=False)["embedding"].to_pandas()
    assert list(table.index) == list(cells().obs_names[GOOD])
    assert_array_equal(table, Z)
    assert_array_equal(ddr.open_labels(store, "good", rows_of=Z), GOOD[GOOD])


def test_a_pickle_and_another_fit_do_not_need_the_first_store(store, tmp_path):
    X = ddr.PCA(4).fit_transform(ddr.open_matrix(store))
    model, rows = ddr.ClassicalMDS(2).fit(X), X.compute()
    pickled = pickle.dumps(model)
    shutil.rmtree(store)
    for name, other in {"a": pickle.loads(pickled), "b": model.fit(rows)}.items():
        ddr.write_embedding(other.embedding_, tmp_path / name)
        assert not xr.open_zarr(tmp_path / name, consolidated=False).coords


def test_a_matrix_is_suggested_by_its_path(store):
    X = ddr.open_matrix(store)
    ddr.write_anndata(ddr.PCA(2).fit(X), X, store)
    for key in ("X_pca", "x_pcs"):
        with pytest.raises(ddr.InputError, match=r"Did you mean obsm/X_pca\?"):
            ddr.open_matrix(store, key)


def test_slips_name_their_remedy(store, tmp_path):
    X = ddr.open_matrix(store, obs_mask="good")
    pca = ddr.PCA(2).fit(X)
    with pytest.raises(ddr.InputError, match="Open the labels with rows_of=Z"):
        ddr.plot.embedding(pca.transform(X), ddr.open_labels(store, "good"))
    with pytest.raises(ddr.InputError, match=r"open_labels\(store, 'good', rows_of=Z\)"):
        ddr.plot.embedding(pca.transform(X), "good")
    with pytest.raises(ddr.InputError, match="Z is the model PCA"):
        ddr.write_embedding(pca, tmp_path / "new.zarr")
    with pytest.raises(FileNotFoundError, match=r"no new one is made.*write_embedding"):
        ddr.write_anndata(pca, X, tmp_path / "new.zarr")
