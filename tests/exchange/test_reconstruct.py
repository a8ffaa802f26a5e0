"""Fields from their components, against the stored values and against NumPy."""

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support.data import decaying
from tests.support.fields import IMAGE, cells, ocean, write_cells, write_field, write_ome
from tests.support.stores import WatchedStore

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(NaN in every|has rank)", "ignore:Consolidated metadata"
)
STEPS = {"climatology": "monthly", "weights": "coslat"}


def from_modes(field, modes):
    """Give the field from some EOFs of its weighted monthly anomalies."""
    seasons = field.groupby("time.month").mean().sel(month=field["time.month"]).values
    weights = np.sqrt(np.cos(np.radians(field.lat.values)))[:, None]
    rows = np.nan_to_num((field.values - seasons) * weights).reshape(len(field), -1)
    U, S, V = np.linalg.svd(rows, full_matrices=False)
    return (U[:, modes] * S[modes] @ V[modes]).reshape(field.shape) / weights + seasons


@pytest.fixture
def fitted(tmp_path):
    X = ddr.open_matrix(write_field(ocean(), tmp_path / "x", (10, 3, 4)), "sst", **STEPS)
    return ddr.PCA(4).fit(X), X


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    "model",
    [
        ddr.PCA(24, rotation="varimax"),
        ddr.PCA(24, scale=True, whiten=True),
        ddr.TruncatedSVD(24),
        make_pipeline(ddr.StandardScaler(), ddr.PCA(26), ddr.PCA(24, whiten=True)),
    ],
    ids=["rotated", "scaled", "svd", "pipeline"],
)
def test_all_modes_give_the_stored_field_back(model, tmp_path):
    field = ocean(36).transpose("lat", "time", "lon")
    store = write_field(field, tmp_path / "x", (3, 18, 4))
    X = ddr.open_matrix(store, "sst", sample_dims="time", **STEPS)
    ddr.save_model(model.fit(X), tmp_path / "model")
    found = ddr.reconstruct(
        ddr.load_model(tmp_path / "model"), ddr.open_matrix(store, sample_dims="time")
    )
    xr.testing.assert_allclose(found, field, rtol=0, atol=1e-8)
    assert (found.name, found.attrs) == ("sst", {"units": "K"})


def test_some_modes_from_data_and_from_each_form_of_scores(fitted, tmp_path):
    pca, X = fitted
    expected, result = from_modes(ocean(), [0, 2]), ddr.to_xarray(pca, X)
    ddr.write_embedding(pca.transform(X), tmp_path / "z", model=pca)
    stored = [xr.open_zarr(tmp_path / "z"), ddr.open_matrix(tmp_path / "z")]
    for given in (X, ocean(), pca.transform(X), result, result["embedding"].T, *stored):
        assert_allclose(ddr.reconstruct(pca, given, [2, 0]), expected, atol=1e-9)
    scores = result["embedding"]
    assert_allclose(ddr.reconstruct(pca, scores.sel(component=[2, 0])), expected, atol=1e-9)
    one = ddr.reconstruct(pca, scores.sel(component=1).isel(time=7))
    assert_allclose(one, from_modes(ocean(), [1])[7], atol=1e-9)
    assert one.time == ocean().time[7]


def test_the_scores_of_an_ensemble(fitted):
    pca, _ = fitted
    members = xr.concat([ocean(seed=seed) for seed in range(3)], "member")
    X = ddr.open_matrix(members.chunk(time=7), sample_dims=["member", "time"])
    scores = ddr.to_xarray(pca, X)["embedding"]
    found = ddr.reconstruct(pca, scores)
    assert found.dims == members.dims
    assert_allclose(found[0], from_modes(ocean(), range(4)), atol=1e-9)
    assert_allclose(found[2], ddr.reconstruct(pca, members[2]))
    expected = scores.values.reshape(-1, 4) @ pca.components_ + pca.mean_
    for given in (scores, scores.transpose("component", ...), scores.values, scores.data):
        assert_allclose(pca.inverse_transform(given), expected, atol=1e-9)


def test_data_with_their_own_climatology_get_it_back(fitted, tmp_path):
    pca, _ = fitted
    store = WatchedStore(LocalStore(write_field(ocean() + 5, tmp_path / "warm")))
    found = ddr.reconstruct(pca, ddr.open_matrix(store, own_climatology=True))
    assert store.reads["sst/c/1/0/0"] == 1
    assert_allclose(found, from_modes(ocean(), range(4)) + 5, atol=1e-9)


def test_a_pole_a_region_and_a_missing_sample_are_nan():
    field = ocean(12, land=False).assign_coords(lat=np.linspace(-90, 60, 6)).astype("f4")
    field[5] = np.nan
    region = np.broadcast_to(field.lon < 300, (6, 8))
    X = ddr.open_matrix(field, weights="coslat", var_mask=region)
    found = ddr.reconstruct(ddr.PCA(10).fit(X), X)
    assert found.dtype == np.float32
    assert_allclose(found, field.where((field.lat > -90) & (field.lon < 300)), atol=2e-3)


def test_pixels_under_a_mask_and_logarithms(tmp_path):
    options = {"sample_dims": ["y", "x"], "obs_mask": "labels/bright", "log1p": True}
    X = ddr.open_matrix(write_ome(tmp_path, 3), **options)
    found = ddr.reconstruct(ddr.PCA().fit(X), X)
    assert found.dims == ("c", "y", "x")
    assert_allclose(found, np.where(IMAGE[0] > 127, IMAGE, np.nan), atol=1e-9)


@pytest.mark.filterwarnings("ignore::xarray.SerializationWarning")  # on the text in "store"
def test_it_is_lazy_and_written_in_one_pass_within_the_budget(tmp_path, budget):
    years = [ocean(24), ocean(19, start="2002-01")]
    stores = [
        WatchedStore(LocalStore(write_field(own, tmp_path / f"{at}", (7, 6, 8))))
        for at, own in enumerate(years)
    ]
    X = ddr.open_matrix(stores, "sst")
    pca = ddr.PCA(39).fit(X)
    budget(100_000)
    stores[0].reads.clear()
    found = ddr.reconstruct(pca, X)
    assert not [key for key in stores[0].reads if key.startswith("sst")]
    assert found.data.npartitions > 1
    assert 8 * np.prod(found.data.chunksize) <= 100_000 / 8
    found.to_zarr(tmp_path / "out")
    assert {count for key, count in stores[0].reads.items() if key.startswith("sst")} == {1}
    assert_allclose(xr.open_zarr(tmp_path / "out")["sst"], np.vstack(years), atol=1e-8)


def test_on_workers(client, fitted):
    with dask.config.set({"dimred.block-size": 200}):
        assert_allclose(ddr.reconstruct(*fitted), from_modes(ocean(), range(4)), atol=1e-9)


def test_rows_as_wide_as_their_scores():
    rows = decaying()
    pca, lazy = ddr.PCA().fit(rows), da.from_array(rows, (50, -1))
    with pytest.warns(ddr.QualityWarning, match="taken for data"):
        assert_allclose(ddr.reconstruct(pca, rows), rows, atol=1e-9)
    assert_allclose(ddr.reconstruct(pca, pca.transform(lazy)), rows, atol=1e-9)
    stored = zarr.create_array(zarr.storage.MemoryStore(), data=rows)
    assert_allclose(ddr.reconstruct(pca, stored), rows, atol=1e-9)


@pytest.mark.parametrize(
    ("components", "message"),
    [(2, r"\[2\] is the third"), ([], "List each"), ([1, 1], "List each"), ([4], "no component 4")],
)
def test_wrong_components(components, message, fitted):
    with pytest.raises(ddr.InputError, match=message):
        ddr.reconstruct(*fitted, components)


def test_what_has_no_inverse(fitted, tmp_path):
    rows = decaying()
    for model in (ddr.KernelPCA(2), ddr.StandardScaler(), ddr.LinearDiscriminantAnalysis()):
        with pytest.raises(ddr.InputError, match=f"{type(model).__name__} has no inverse"):
            ddr.reconstruct(model.fit(rows, np.arange(len(rows)) % 3), rows)
    X = ddr.open_matrix(write_cells(cells(), tmp_path / "cells"), normalize_total=100)
    with pytest.raises(ddr.InputError, match="normalize_total has no inverse"):
        ddr.reconstruct(ddr.PCA(2).fit(X), X)
    with pytest.raises(ddr.InputError, match="at known times"):
        ddr.reconstruct(fitted[0], np.ones((5, 4)))


def test_a_saved_model_gives_the_field_its_long_name(tmp_path):
    field = ocean().assign_attrs(long_name="Sea surface temperature")
    X = ddr.open_matrix(write_field(field, tmp_path / "x"), "sst")
    ddr.save_model(ddr.PCA(2).fit(X), tmp_path / "model")
    assert ddr.reconstruct(ddr.load_model(tmp_path / "model"), X).long_name == field.long_name
    assert ddr.reconstruct(ddr.PCA(2).fit(field), field).long_name == field.long_name
