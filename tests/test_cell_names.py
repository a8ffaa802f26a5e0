"""The cells' names reach a stored embedding, and slips with an AnnData are told their remedy."""

import shutil

import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr
from tests.support.fields import cells, write_cells

GOOD = cells().obs["good"].to_numpy()


@pytest.fixture
def store(tmp_path):
    write_cells(cells(), tmp_path / "cells.zarr")
    return tmp_path / "cells.zarr"


def test_fit_transform_keeps_the_names_of_the_training_rows(store, tmp_path):
    X = ddr.open_matrix(store, obs_mask="good")
    Z = ddr.ClassicalMDS(2).fit_transform(ddr.PCA(4).fit_transform(X))
    ddr.write_embedding(Z, tmp_path / "out.zarr")
    table = xr.open_zarr(tmp_path / "out.zarr", consolidated=False)["embedding"].to_pandas()
    assert list(table.index) == list(cells().obs_names[GOOD])
    assert_array_equal(table, Z)
    assert_array_equal(ddr.open_labels(store, "good", rows_of=Z), GOOD[GOOD])


def test_the_attribute_is_written_after_the_training_store_has_gone(store, tmp_path):
    scores = ddr.PCA(4).fit_transform(ddr.open_matrix(store))
    model, expected = ddr.ClassicalMDS(2).fit(scores), scores[:, :2].compute()
    shutil.rmtree(store)
    ddr.write_embedding(model.embedding_, tmp_path / "out")
    written = xr.open_zarr(tmp_path / "out", consolidated=False)["embedding"]
    assert_allclose(abs(written), abs(expected), atol=1e-3)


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
