"""Real stores, against scikit-learn in float64 and against their known variances."""

import gzip
from pathlib import Path

import dask
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from dask_dimred.cli import main
from tests.support.data import stored

FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion(part):
    if not FASHION.is_dir():
        pytest.skip("Debian's package dataset-fashion-mnist is not installed")
    raw = gzip.decompress((FASHION / f"{part}-images-idx3-ubyte.gz").read_bytes())
    return np.frombuffer(raw, np.uint8, offset=16).reshape(-1, 784)


def command(cluster, *words):
    assert main([*map(str, words), "--scheduler", cluster.scheduler_address]) == 0


@pytest.mark.slow
def test_fashion_mnist_through_the_command(cluster, tmp_path):
    train, new = fashion("train"), fashion("t10k")
    x, y, out, model = (tmp_path / name for name in ("x", "y", "out", "model"))
    stored(train, x, (5000, 784))
    stored(new.reshape(-1, 28, 28), y, (3000, 14, 28))
    theirs = PCA(50, svd_solver="covariance_eigh").fit(train.astype(np.float64))
    command(cluster, "reduce", x, out, "--n-components", 50, "--model", model)
    assert_allclose(xr.open_zarr(out)["embedding"], theirs.transform(train), atol=1e-6)
    command(cluster, "transform", model, y, out, "--overwrite")
    assert_allclose(xr.open_zarr(out)["embedding"], theirs.transform(new), atol=1e-6)


def test_single_cell_counts_through_the_command(real_data, cluster, tmp_path):
    store = real_data / "singlecell" / "10x-10k-subset.zarr"
    command(cluster, "reduce", store, tmp_path, "--key", "X", "--n-components", 50)
    values = zarr.open_array(store / "X", mode="r")[:].astype(np.float64)
    expected = PCA(50, svd_solver="full").fit_transform(values)
    misfit = np.abs(xr.open_zarr(tmp_path)["embedding"].values - expected).max(axis=0)
    assert (misfit < 1e-4 * np.abs(expected).max(axis=0)).all()


@pytest.mark.parametrize("solver", ["auto", "gram", "randomized", "full"])
def test_a_sharded_zip_whose_consolidated_metadata_zarr_cannot_read(real_data, solver):
    X = ddr.open_matrix(real_data / "singlecell" / "10x_pbmc68k_reduced.zarr.zip", "X")
    variances = ddr.PCA(3, svd_solver=solver, random_state=0).fit(X).explained_variance_
    assert_allclose(variances, [40.3512, 26.1970, 18.6041], atol=1e-4)


def test_sharded_frames(real_data):
    model = ddr.PCA(3).fit(ddr.open_matrix(real_data / "imaging" / "frey_faces.zarr"))
    assert_allclose(model.explained_variance_ratio_, [0.198246, 0.121347, 0.110070], atol=1e-6)


def test_published_eofs_of_a_field_with_a_land_mask(real_data):
    field = np.load(real_data / "climate" / "eofs_reference" / "sst.npy")
    with pytest.warns(ddr.QualityWarning, match="21 column"):
        model = ddr.PCA(3).fit(field.reshape(15, -1))
    assert_allclose(model.explained_variance_, [14.58859768, 5.07453998, 2.27150297], rtol=1e-6)


@pytest.mark.parametrize(
    "name", ["v2_array_blosc_F", "v2_array_zstd_C", "v3_array_blosc_transpose", "v3_array_gzip"]
)
def test_stores_by_another_writer(real_data, name):
    X = ddr.open_matrix(real_data / "zarr_compat" / "zarrs" / f"{name}.zarr")
    assert_array_equal(X, np.arange(100).reshape(10, 10))


def test_a_store_without_root_metadata(real_data):
    store = real_data / "zarr_compat" / "zarrs" / "sharded_array_write_read.zarr"
    with dask.config.set({"dimred.absent-chunks": "ignore"}):
        assert_array_equal(ddr.open_matrix(store), zarr.open_array(store / "group/array", mode="r"))
