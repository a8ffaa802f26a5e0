"""Reading labelled fields, and preparing them on the way."""

import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import values_of
from tests.support.fields import ocean, sea_cells, write_field

pytestmark = [
    pytest.mark.usefixtures("small_blocks"),
    pytest.mark.filterwarnings(r"ignore:\d+ column.* NaN in every row"),
]

CHUNKS = {"by-time": (10, 6, 8), "by-space": (48, 2, 3), "by-both": (7, 4, 5)}
by_chunks = pytest.mark.parametrize("chunks", CHUNKS.values(), ids=CHUNKS)


def scores(values, k=3):
    return PCA(k, svd_solver="full").fit_transform(values)


def weighted(field):
    return field * np.sqrt(np.cos(np.radians(field["lat"])))


@by_chunks
@pytest.mark.parametrize("solver", ["covariance_eigh", "gram"])
def test_scores_have_their_times_and_components_their_grid(chunks, solver, tmp_path):
    field = ocean()
    X = ddr.open_matrix(write_field(field, tmp_path / "in", chunks), weights="coslat")
    model, theirs = ddr.PCA(3, svd_solver=solver).fit(X), PCA(3).fit(sea_cells(weighted(field)))
    ddr.write_embedding(model.transform(X), tmp_path / "out", model=model)
    found = xr.open_zarr(tmp_path / "out")
    xr.testing.assert_allclose(found, ddr.to_xarray(model, X))
    assert found["embedding"].dims == ("time", "component")
    assert_allclose(found["embedding"], scores(sea_cells(weighted(field))), atol=1e-9)
    assert_allclose(sea_cells(found["components"]), theirs.components_, atol=1e-9)
    first = found["components"].sel(component=0, drop=True)
    xr.testing.assert_equal(first.isnull(), field.isnull().all("time"))
    xr.testing.assert_equal(found["time"], field["time"])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_values_are_decoded(zarr_format, tmp_path):
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 285, "_FillValue": -32768}
    write_field(ocean(), tmp_path, zarr_format=zarr_format, **packing)
    assert_allclose(ddr.open_matrix(tmp_path), ocean().values.reshape(48, -1), atol=0.0051)


@pytest.mark.parametrize("dims", [["time"], ["lon", "lat"], ["time", "lat"]])
def test_any_dimensions_can_be_the_samples(dims, tmp_path):
    field = ocean(12, land=False).transpose("lat", "time", "lon")
    X = ddr.open_matrix(write_field(field, tmp_path / "in", (4, 5, 3)), sample_dims=dims)
    values = field.transpose(*dims, ...).values.reshape(len(X), -1)
    ddr.write_embedding(ddr.PCA(3).fit_transform(X), tmp_path / "out")
    found = xr.open_zarr(tmp_path / "out")["embedding"]
    assert found.dims == (*dims, "component")
    assert_allclose(found.values.reshape(-1, 3), scores(values), atol=1e-9)
    assert_allclose(ddr.open_matrix(tmp_path / "out"), scores(values), atol=1e-9)


def test_time_that_is_not_first_gets_a_warning():
    with pytest.warns(ddr.QualityWarning, match="taken along 'lat'"):
        ddr.open_matrix(ocean().transpose("lat", ...))


@pytest.mark.parametrize("form", ["memory", "dask", "unloaded"])
def test_a_data_array_goes_straight_to_an_estimator(form, tmp_path):
    field = ocean().chunk(time=9, lon=3) if form == "dask" else ocean()
    if form == "unloaded":
        field = xr.open_zarr(write_field(field, tmp_path), chunks=None, consolidated=False)["sst"]
    found = ddr.to_xarray(ddr.PCA(3).fit(field), field)
    assert bool(found["embedding"].chunks) == (form != "memory")
    assert_allclose(found["embedding"], scores(sea_cells(ocean())), atol=1e-9)
    xr.testing.assert_equal(found["time"], ocean()["time"])


@by_chunks
def test_a_saved_model_applies_the_climatology_of_its_own_years(chunks, tmp_path):
    field, new = ocean(), ocean(7, start="2031-05", seed=1)
    steps = {"time_range": ("2001", None), "climatology": "monthly", "weights": "coslat"}
    X = ddr.open_matrix(write_field(field, tmp_path / "in", chunks), **steps)
    ddr.save_model(ddr.PCA(3).fit(X), tmp_path / "model")
    normal = field[12:].groupby("time.month").mean()
    base, later = (sea_cells(weighted(f.groupby("time.month") - normal)) for f in (field[12:], new))
    model, expected = ddr.load_model(tmp_path / "model"), PCA(3).fit(base).transform(later)
    assert_allclose(model.transform(new), expected, atol=1e-9)
    stored = ddr.open_matrix(write_field(new, tmp_path / "new", chunks))
    assert_allclose(model.transform(stored), expected, atol=1e-9)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_a_daily_climatology_in_any_calendar(calendar, tmp_path):
    time = xr.date_range("2003-01-01", periods=1200, calendar=calendar)
    field = ocean(1200, start="1900").assign_coords(time=time)
    X = ddr.open_matrix(write_field(field, tmp_path, (600, 6, 8)), climatology="daily")
    days = field["time"].dt.dayofyear.values
    rows = pd.DataFrame(field.values.reshape(1200, -1))
    assert_allclose(X, rows - rows.groupby(days).transform("mean"), atol=1e-9)
    assert len(ddr.open_matrix(tmp_path, time_range=("2004-03", "2004-04"))) in (60, 61)


def test_a_month_that_the_climatology_lacks():
    model = ddr.PCA(2).fit(ddr.open_matrix(ocean()[np.arange(48) % 12 < 3], climatology="monthly"))
    with pytest.raises(ddr.InputError, match=r"lacks month \[4 5\]"):
        model.transform(ocean(5))


@by_chunks
def test_a_missing_sample_is_counted_and_keeps_its_place(chunks, tmp_path):
    field, absent = ocean(), [0, *range(10, 21), 47]
    field[absent] = np.nan
    X = ddr.open_matrix(write_field(field, tmp_path, chunks))
    with pytest.warns(ddr.QualityWarning, match=r"13 row\(s\) are NaN"):
        model = ddr.PCA(3).fit(X)
    assert (list(model.empty_samples_), model.n_samples_) == (absent, 35)
    Z = values_of(model.transform(X))
    assert np.isnan(Z[absent]).all()
    assert_allclose(
        np.delete(Z, absent, 0), scores(np.delete(sea_cells(field), absent, 0)), atol=1e-9
    )


@by_chunks
def test_a_changing_mask_is_refused_dropped_or_filled(chunks, tmp_path):
    field = ocean()
    field[:20, 0, :2] = field[30, 5, 7] = field[40] = np.nan
    write_field(field, tmp_path, chunks)
    with pytest.raises(ddr.InputError, match=r"changes .* 3 of the 39 cells .*missing='drop'"):
        ddr.PCA(3).fit(ddr.open_matrix(tmp_path))
    rows = pd.DataFrame(sea_cells(field)).drop(40)
    for missing, values in {"drop": rows.dropna(axis=1), "fill": rows.fillna(rows.mean())}.items():
        with pytest.warns(ddr.QualityWarning, match=r"1 row\(s\)"):
            Z = values_of(ddr.PCA(3).fit_transform(ddr.open_matrix(tmp_path, missing=missing)))
        assert np.isnan(Z[40]).all()
        assert_allclose(np.delete(Z, 40, 0), scores(values), atol=1e-9)


def test_given_weights_and_masks_go_by_the_names_of_their_dimensions(tmp_path):
    field = ocean(land=False)
    area = (1 + field["lon"] + field["lat"] ** 2).rename("area")
    data = xr.merge([field, area, (area > 700).rename("far")])
    write_field(data, tmp_path)
    expected = (field * area).values[:, data["far"].T.values]
    for weights in ("area", area, area.values.T):
        assert_allclose(ddr.open_matrix(tmp_path, "sst", weights=weights, var_mask="far"), expected)
    with pytest.raises(ddr.InputError, match="In weights, the coordinate 'lat' differs"):
        ddr.open_matrix(tmp_path, "sst", weights=area[:, ::-1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda field: field[:, ::-1], "'lat' differs at 6 of 6 places"),
        (lambda field: field[:, :, 1:], "the grid is lat 6 x lon 7, and was lat 6 x lon 8"),
        (lambda field: field.transpose("time", "lon", "lat"), "the grid is lon 8 x lat 6"),
        (lambda field: field.stack(z=["lon", "lat"]), "differs at 42 of 48"),
        (lambda field: field[:, ::-1].rename(lat="latitude"), "'latitude' differs"),
        (lambda field: field.assign_attrs(missing_value=-999), "Decode it first"),
        (lambda field: field.stack(z=["lat", "lon"]).T, "the grid is time 48"),
        (lambda field: field.where(field["lon"] > 0), r"NaN at time 2001-..-01, lat -75, lon 0"),
    ],
)
def test_another_grid_is_refused(change, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.PCA(2).fit(ocean()).transform(change(ocean()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_dims": "tim"}, "the dimensions are"),
        ({"sample_dims": [0, 1, 2]}, "leave at least one"),
        ({"time_range": ("1980", "1990")}, "No time lies in .* from 2000-01-01"),
        ({"time_range": ("soon", None)}, "Give dates"),
        ({"climatology": "monthly", "sample_dims": "lat"}, "needs a time coordinate"),
        ({"weights": "coslat", "sample_dims": "lat"}, "needs a latitude"),
        ({"weights": -np.ones(8)}, "numbers from 0"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.open_matrix(ocean(), **options)


def test_without_xarray_the_extra_is_named(tmp_path, monkeypatch):
    write_field(ocean().fillna(0), tmp_path, dtype="int16", scale_factor=0.1, _FillValue=-1)
    monkeypatch.setitem(sys.modules, "xarray", None)
    with pytest.raises(ddr.InputError, match=r"dask-dimred\[xarray\]"):
        ddr.open_matrix(tmp_path)


def test_the_same_cells_may_come_stacked_or_through_a_pipeline():
    field = ocean()
    model = make_pipeline("passthrough", ddr.PCA(3)).fit(field)
    found = ddr.to_xarray(model, field.stack(z=["lat", "lon"]))["embedding"]
    assert_allclose(found, scores(sea_cells(field)), atol=1e-9)


def test_a_shift_of_one_pixel_far_from_the_origin():
    field = ocean().assign_coords(lat=5.5e6 + 3 * np.arange(6))
    with pytest.raises(ddr.InputError, match="'lat' differs"):
        ddr.PCA(2).fit(field).transform(field.assign_coords(lat=field["lat"] + 3))


def test_packed_and_masked_coordinates_are_decoded(tmp_path):
    field = ocean().rename(lat="y", lon="x")
    field = field.assign_coords(
        lat=(field["y"] + 0 * field["x"]).where(field.notnull().all("time"))
    )
    field["lat"].encoding = {"_FillValue": -999, "scale_factor": 0.5, "dtype": "int16"}
    model = ddr.PCA(3).fit(ddr.open_matrix(write_field(field, tmp_path), "sst", weights="coslat"))
    assert_allclose(model.transform(field), scores(sea_cells(weighted(field))), atol=1e-6)


def test_weights_that_could_lie_along_either_axis():
    with pytest.raises(ddr.InputError, match="more than one of lat 6 x lon 6"):
        ddr.open_matrix(ocean()[:, :, :6], weights=np.arange(6))


@pytest.mark.filterwarnings(r"ignore:4 row")
def test_a_month_that_is_missing_in_every_year():
    field = ocean().where(lambda field: field["time"].dt.month != 12)
    model = ddr.PCA(2).fit(ddr.open_matrix(field, climatology="monthly"))
    with pytest.warns(ddr.QualityWarning, match=r"all missing in month \[12\]"):
        assert list(np.flatnonzero(np.isnan(model.transform(field)[:, 0]))) == [11, 23, 35, 47]


def test_a_daily_climatology_keeps_to_its_length_of_year():
    time = xr.date_range("2003-01-01", periods=720, calendar="360_day")
    field = ocean(720, start="1900").assign_coords(time=time)
    with pytest.raises(ddr.InputError, match="360_day calendar"):
        ddr.PCA(2).fit(ddr.open_matrix(field, climatology="daily")).transform(ocean(5))
