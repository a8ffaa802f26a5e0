"""Stores that other projects wrote: each gives its reference, or says what is in the way."""

import shutil
import warnings

import anndata
import dask
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from tests.support.data import snapshot, values_of

PBMC = "singlecell/10x_pbmc68k_reduced.zarr.zip"
CUBE = "climate/xcube_cube-1-250-250.zarr"


def test_counts_and_classes_in_a_sharded_zip(real_data):
    counts = ddr.open_matrix(real_data / PBMC, "layers/counts")
    assert sp.issparse(counts.blocks[0].compute())
    expected = PCA(3, svd_solver="full").fit(values_of(counts).astype(float)).explained_variance_
    assert_allclose(ddr.PCA(3).fit(counts).explained_variance_, expected)
    assert len(set(ddr.open_labels(real_data / PBMC, "bulk_labels").compute())) == 10
    assert ddr.open_matrix(real_data / PBMC).shape == (700, 765)


def test_the_dense_store_of_2018_equals_its_sparse_copy(real_data):
    dense, sparse = (
        ddr.open_matrix(real_data / "singlecell" / name, normalize_total=1e4, log1p=True)
        for name in ("10x-10k-subset.zarr", "mouse10k_csr.zarr")
    )
    first, second = ddr.PCA(10).fit(dense), ddr.PCA(10).fit(sparse)
    assert_allclose(first.explained_variance_, second.explained_variance_, rtol=1e-6)
    assert_allclose(first.transform(sparse), second.transform(dense), atol=1e-3)
    assert first.feature_names_in_.shape == (1000,)


def test_categories_as_anndata_0_7_kept_them(real_data, tmp_path):
    store = real_data / "zarr_compat" / "anndata_v0.7.8.zarr.zip"
    shutil.unpack_archive(store, tmp_path)
    with warnings.catch_warnings(action="ignore"):
        theirs = anndata.read_zarr(tmp_path)
    assert_array_equal(values_of(ddr.open_matrix(store)), values_of(theirs.X))
    name = theirs.obs.select_dtypes("category").columns[0]
    assert_array_equal(ddr.open_labels(store, name), theirs.obs[name].to_numpy())


def test_anndata_without_x(real_data):
    with pytest.raises(ddr.InputError, match="has no X"):
        ddr.open_matrix(real_data / "zarr_compat" / "anndata_v0.11.4.zarr.zip")


def test_packed_temperatures_in_both_formats(real_data):
    results = []
    for version in (2, 3):
        store = real_data / "climate" / f"ostia_packed_v{version}.zarr"
        before, X = snapshot(store), ddr.open_matrix(store, "sst")
        with pytest.warns(ddr.QualityWarning, match="NaN in every row"):
            found = ddr.to_xarray(ddr.PCA(3).fit(X), X).compute()
        assert_allclose(found["explained_variance_ratio"], [0.5807, 0.2176, 0.0695], atol=5e-5)
        assert found["components"][0].count() == 5721
        assert_array_equal(found["time"], xr.open_zarr(store, consolidated=False)["time"])
        assert snapshot(store) == before
        results.append(found)
    xr.testing.assert_allclose(*results)


@pytest.mark.parametrize("weighting", ["latitude", "area"])
def test_published_weighted_eofs(real_data, weighting):
    def load(name):
        return np.load(real_data / "climate" / "eofs_reference" / f"{name}.npy")

    coordinates = {"time": load("time"), "lat": load("latitude"), "lon": load("longitude")}
    weights = "coslat" if weighting == "latitude" else load("weights.area")
    X = ddr.open_matrix(xr.DataArray(load("sst"), coordinates), weights=weights)
    with pytest.warns(ddr.QualityWarning, match="21 column"):
        model = ddr.PCA(3).fit(X)
    assert_allclose(model.explained_variance_, load(f"eigenvalues.{weighting}")[:3], rtol=1e-6)
    maps = ddr.to_xarray(model, X)["components"]
    assert_allclose(abs(maps), abs(load(f"eofs.{weighting}")[:3]), atol=1e-6)


def test_a_satellite_cube_with_a_changing_mask_and_absent_chunks(real_data):
    with pytest.raises(ddr.InputError, match=r"conc_chl.*conc_tsm"):
        ddr.open_matrix(real_data / CUBE)
    with pytest.warns(ddr.QualityWarning, match=r"114 of .*160 chunks"):
        X = ddr.open_matrix(real_data / CUBE, "conc_chl")
    known = xr.open_zarr(real_data / CUBE, consolidated=False)["conc_chl"].notnull().values
    known = known[known.any(axis=(1, 2))]
    unsteady = np.count_nonzero(known.any(axis=0) & ~known.all(axis=0))
    with pytest.raises(ddr.InputError, match=f"changes .*: {unsteady:,} of .*missing='fill'"):
        ddr.PCA(1).fit(X)


def test_the_levels_of_an_ome_image(real_data):
    store = real_data / "zarr_compat" / "ome_image-03.zarr"
    levels = zarr.open_group(store, mode="r").attrs["multiscales"][0]["datasets"]
    with dask.config.set({"dimred.absent-chunks": "ignore"}):
        for level, entry in enumerate(levels):
            values = zarr.open_array(store / entry["path"], mode="r")[:]
            pixels = ddr.open_matrix(store, level=level, sample_dims=["y", "x"])
            assert_array_equal(pixels, values.reshape(-1, len(pixels)).T)


@pytest.mark.filterwarnings("ignore:Numcodecs codecs are not in the Zarr version 3")
def test_a_codec_that_is_missing(real_data):
    with pytest.raises(ddr.InputError, match="zfpy"):
        ddr.open_matrix(real_data / "zarr_compat" / "zarrs" / "v3_array_zfpy.zarr")


@pytest.mark.parametrize("kind", ["float", "int"])
def test_a_fill_value_of_null(real_data, kind):
    store = real_data / "zarr_compat" / "zarrs" / f"zarr_python_compat_{kind}_v2_fv_null.zarr"
    with dask.config.set({"dimred.absent-chunks": "ignore"}):
        assert_array_equal(ddr.open_labels(store, ""), zarr.open_array(store, mode="r"))
    with pytest.raises(ddr.InputError, match="is 1-D"):
        ddr.open_matrix(store)
