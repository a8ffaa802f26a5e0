"""Coordinates, wherever they are stored and however they are spelt."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.fields import cells, ocean, sea_cells, write_cells, write_field

pytestmark = pytest.mark.usefixtures("small_blocks")

FIELD = ocean(land=False)
ROOT_COSINES = np.sqrt(np.cos(np.radians(FIELD["lat"])))
UTM = {"grid_mapping_name": "transverse_mercator", "longitude_of_central_meridian": 9.0}


def written(data, path, **options):
    with warnings.catch_warnings(action="ignore"):
        data.to_zarr(path, **{"consolidated": False, **options})
    return path


def result(X, path):
    model = ddr.PCA(2).fit(X)
    ddr.save_model(model, path / "model", overwrite=True)
    model = ddr.load_model(path / "model")
    ddr.write_embedding(model.transform(X), path / "out", model=model, overwrite=True)
    found = xr.open_zarr(path / "out").compute()
    xr.testing.assert_allclose(found, ddr.to_xarray(model, X).compute())
    return found


@pytest.mark.parametrize("zarr_format", [2, 3, None])
def test_single_values_reach_the_output_and_are_compared(zarr_format, tmp_path):
    def opened(**values):
        field = FIELD.assign_coords({"level": 500.0, "run": "é", "issued": day, **values})
        path = tmp_path / str(len(list(tmp_path.iterdir())))
        return ddr.open_matrix(
            written(field, path, zarr_format=zarr_format) if zarr_format else field
        )

    day = pd.Timestamp("1999-12-31")
    for _ in range(3):  # each write replaces the one before
        found = result(opened(), tmp_path)
        assert (found["level"], found["run"], found["issued"]) == (500, "é", day)
    model = ddr.load_model(tmp_path / "model")
    model.transform(opened(issued=pd.Timestamp("2024")))
    with pytest.warns(ddr.QualityWarning, match="'level' is 850.0, and was 500.0"):
        model.transform(opened(level=850.0))
    with pytest.warns(ddr.QualityWarning, match="'run' is b, and was é"):
        model.transform(opened(run="b"))


def test_a_single_latitude_and_a_single_date_serve_the_options(tmp_path):
    X = ddr.open_matrix(written(FIELD.isel(lat=1), tmp_path / "section"), weights="coslat")
    assert_allclose(X, (FIELD * ROOT_COSINES).isel(lat=1))
    days = [written(FIELD[at], tmp_path / str(at)) for at in range(4)]
    X = ddr.open_matrix(days, sample_dims=["lat"], time_range=("2000-02", "2000-03"))
    assert_array_equal(X, FIELD.values[1:3].reshape(12, 8))
    assert_array_equal(result(X, tmp_path)["time"], FIELD["time"][1:3].values.repeat(6))


def test_a_date_of_another_kind_is_not_the_time_of_the_samples():
    field = FIELD.assign_coords(issued=pd.Timestamp("2000"))
    with pytest.raises(ddr.InputError, match="needs a time coordinate along the samples"):
        ddr.open_matrix(field, sample_dims=["lat", "lon"], time_range=("2000", "2000"))


def test_single_values_that_xarray_cannot_store_or_decode(tmp_path):
    runs = FIELD.expand_dims(model=["a"], member=[3]).stack(run=["model", "member"])
    field = runs.isel(run=0).assign_coords(lead=((), 4, {"units": "days since start"}))
    found = result(ddr.open_matrix(field), tmp_path)
    assert (found["model"], found["member"], found["lead"]) == ("a", 3, 4)


def test_joined_levels_are_reported_and_kept_for_each_sample(tmp_path):
    parts = FIELD[:9].assign_coords(level=500), FIELD[9:].assign_coords(level=850)
    paths = [written(part, tmp_path / str(at)) for at, part in enumerate(parts)]
    with pytest.warns(ddr.QualityWarning, match="'level' is 850, and was 500"):
        X = ddr.open_matrix(paths)
    assert_array_equal(result(X, tmp_path)["level"], [500] * 9 + [850] * 39)


def test_members_in_stores_of_their_own_share_times_and_a_model(tmp_path):
    parts = [(FIELD + at).assign_coords(member=name) for at, name in enumerate(["r1", "r10"])]
    paths = [written(part, tmp_path / str(at)) for at, part in enumerate(parts)]
    X = ddr.open_matrix(paths)
    assert_array_equal(X, np.vstack(parts).reshape(96, -1))
    assert_array_equal(result(X, tmp_path)["member"], ["r1"] * 48 + ["r10"] * 48)
    expected = PCA(2).fit(parts[0].values.reshape(48, -1)).transform(X[48:].compute())
    assert_allclose(ddr.PCA(2).fit(parts[0]).transform(parts[1]), expected, atol=1e-8)
    with pytest.warns(ddr.QualityWarning, match=r"overlap: 3 time\(s\)"):
        ddr.open_matrix([*paths, written(parts[1][:3], tmp_path / "again")])


def test_a_number_that_varies_with_time_is_no_member(tmp_path):
    parts = [FIELD.assign_coords(number=("time", np.arange(48) + at)) for at in range(2)]
    with pytest.warns(ddr.QualityWarning, match=r"overlap: 48 time\(s\)"):
        ddr.open_matrix([written(part, tmp_path / str(at)) for at, part in enumerate(parts)])


def _inherited(field, path):
    tree = {"/": field.coords.to_dataset(), "/a/b": field.drop_vars(field.coords).to_dataset()}
    return written(xr.DataTree.from_dict(tree), path), "a/b/sst"


def _by_path(field, path):
    bare = field.drop_vars(field.coords).rename(time="t", lat="y", lon="x")
    grid = {"time": ("t", field["time"].values), "lat": ("y", field["lat"].values)}
    written(xr.DataTree.from_dict({"/grid": xr.Dataset(grid), "/data": bare.to_dataset()}), path)
    zarr.open_array(path / "data/sst").attrs["coordinates"] = "/grid/lat ../grid/time"
    return path, "data/sst"


def _opened_below_them(field, path):
    return _inherited(field, path)[0] / "a/b", None


def _opened_by_its_folder(field, path):
    return written(field, path) / "sst", None


@pytest.mark.parametrize("write", [_inherited, _by_path, _opened_below_them, _opened_by_its_folder])
def test_coordinates_in_other_groups(write, tmp_path):
    X = ddr.open_matrix(*write(FIELD, tmp_path / "a"), weights="coslat", time_range=(None, "2001"))
    assert_allclose(X, sea_cells((FIELD * ROOT_COSINES)[:24]))
    assert_array_equal(result(X, tmp_path)["lat"], FIELD["lat"])
    with pytest.raises(ddr.InputError, match="'lat' differs"):
        ddr.PCA(2).fit(X).transform(ddr.open_matrix(*write(FIELD[:, ::-1], tmp_path / "b")))


@pytest.mark.parametrize("named", ["crs", "crs: lon lat"])
@pytest.mark.parametrize(("dims", "drawn"), [("time", "components"), (["lat", "lon"], "embedding")])
def test_the_projection_goes_with_the_map(named, dims, drawn, tmp_path):
    def data(**changes):
        return (
            FIELD.assign_attrs(grid_mapping=named).to_dataset().assign(crs=((), 0, UTM | changes))
        )

    X = ddr.open_matrix(written(data(), tmp_path / "in"), sample_dims=dims)
    result(X, tmp_path)
    found = xr.open_zarr(tmp_path / "out", decode_coords="all")[drawn]
    assert found[found.encoding["grid_mapping"]].attrs == UTM
    other = data(longitude_of_central_meridian=15.0).set_coords("crs")["sst"]
    with warnings.catch_warnings(record=True, action="always") as heard:
        ddr.load_model(tmp_path / "model").transform(other)
    assert ["meridian 15.0, and had 9.0" in str(each.message) for each in heard] == [True] * (
        drawn == "components"
    )


def test_a_coordinate_that_does_not_fit(tmp_path):
    zarr.open_array(written(FIELD, tmp_path) / "sst").append(FIELD.values[:2])
    with pytest.warns(ddr.QualityWarning, match=r"'time' has the shape \(48,\).*time 50"):
        ddr.open_matrix(tmp_path)


def test_stores_that_repeat_times_or_names(tmp_path):
    paths = written(FIELD[:20], tmp_path / "a"), written(FIELD[17:], tmp_path / "b")
    with pytest.warns(ddr.QualityWarning, match=r"3 time\(s\) .* from 2001-06-01"):
        ddr.open_matrix(paths)
    assert len(ddr.open_matrix(paths, time_range=("2002", None))) == 24
    other = cells(seed=1)
    other.obs_names = [*other.obs_names[:-1], "cell-0-7"]
    with pytest.warns(ddr.QualityWarning, match="repeat the names .* 'cell-0-7'"):
        ddr.open_matrix([write_cells(cells(), tmp_path / "c"), write_cells(other, tmp_path / "d")])


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    "end", [np.datetime64("2000-01-02"), datetime.date(2000, 1, 2), pd.Timestamp("2000-01-02")]
)
def test_a_date_object_is_an_instant_and_text_a_whole_day(end, calendar):
    field = FIELD.assign_coords(time=xr.date_range("2000", periods=48, freq="h", calendar=calendar))
    assert len(ddr.open_matrix(field, time_range=(None, end))) == 25
    assert len(ddr.open_matrix(field, time_range=(None, "2000-01-02"))) == 48


@pytest.mark.parametrize(
    ("values", "attributes", "first"),
    [
        (np.arange(48), {"units": "months since 2000-01-01"}, "2000-01-01 00"),
        (np.arange(48) - 23.5, {"units": "month since 2002-1-1 00:00:00"}, "2000-01-16 12"),
        (
            np.arange(48) + 480.5,
            {"units": "months since 1960-01-01", "calendar": "360"},
            "2000-01-16 00",
        ),
        (
            np.arange(48),
            {"units": "months since 2000-01-31", "calendar": "noleap"},
            "2000-01-31 00",
        ),
        (np.arange(48) + 480, {"units": "months since 1960"}, "2000-01-01 00"),
        (np.float32(100 + np.arange(48) / 12), {"units": "years since 1900-01"}, "2000-01-01 00"),
        (np.arange(48) / 12, {"units": "years since 2000-01-01"}, "2000-01-01 00"),
    ],
)
def test_months_are_those_of_the_calendar(values, attributes, first, tmp_path):
    path = written(FIELD.assign_coords(time=("time", values, attributes)), tmp_path / "in")
    X = ddr.open_matrix(path, climatology="monthly", time_range=(None, "2002"))
    years = sea_cells(FIELD[:36]).reshape(3, 12, -1)
    assert_allclose(X, (years - years.mean(axis=0)).reshape(36, -1), atol=1e-9)
    time = result(X, tmp_path)["time"]
    assert time.dt.strftime("%Y-%m-%d %H")[0] == first
    assert_array_equal(time.dt.month, FIELD["time"].dt.month[:36])


@pytest.mark.parametrize("unit", ["M", "D", "s", "ns"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_times_that_are_stored_as_datetime64(unit, zarr_format, tmp_path):
    path = written(FIELD.drop_vars("time"), tmp_path / "in", zarr_format=zarr_format)
    named = {"attributes": {"_ARRAY_DIMENSIONS": ["time"]}} if zarr_format == 2 else {}
    times = FIELD["time"].values.astype(f"M8[{unit}]")
    zarr.open_group(path).create_array("time", data=times, **named or {"dimension_names": ["time"]})
    X = ddr.open_matrix(path, climatology="monthly", time_range=("2001", "2002"))
    assert_array_equal(result(X, tmp_path)["time"], FIELD["time"][12:36])
    by_cell = ddr.open_matrix(path, sample_dims=["lat", "lon"])
    assert_array_equal(result(by_cell, tmp_path)["time"], FIELD["time"])


@pytest.mark.parametrize("units", ["degree_north", "degrees_N", "degree_N", "degreesN", "degreeN"])
def test_latitude_by_its_units(units):
    field = FIELD.rename(lat="j")
    field["j"].attrs = {"units": units}
    assert_allclose(ddr.open_matrix(field, weights="coslat"), sea_cells(FIELD * ROOT_COSINES))


def test_arrays_that_describe_the_data_are_not_taken_for_them(tmp_path):
    data = FIELD.assign_attrs(cell_measures="area: cell").to_dataset()
    data["cell"] = data["lat"] + data["lon"]
    data.coords["depth"] = data["cell"] + 1
    data["edges"], data["lon_bnds"] = (
        (("lat", "n"), np.ones((6, 2))),
        (("lon", "n"), np.ones((8, 2))),
    )
    data["lat"].attrs = {"bounds": "edges"}
    assert_array_equal(ddr.open_matrix(written(data, tmp_path)), sea_cells(FIELD))


@pytest.mark.parametrize("fill", [-999.0, "NaN", [-999.0], "none", 0])
def test_a_coordinate_with_a_fill_value(fill, tmp_path):
    zarr.open_array(written(FIELD, tmp_path / "in") / "lon").attrs["_FillValue"] = fill
    marked = FIELD.assign_coords(lon=FIELD["lon"].assign_attrs(_FillValue=fill))
    for X in (tmp_path / "in", marked):
        assert_array_equal(result(ddr.open_matrix(X), tmp_path)["lon"], FIELD["lon"])


def test_a_multi_index_comes_back():
    members = xr.concat([ocean(12, seed=seed, land=False) for seed in range(3)], "member")
    stacked = members.stack(sample=["time", "member"], z=["lat", "lon"])
    found = ddr.to_xarray(ddr.PCA(2).fit(stacked), stacked)
    assert found.indexes["sample"].equals(stacked.indexes["sample"])
    assert found["components"].unstack().sizes == {"component": 2, "lat": 6, "lon": 8}
    expected = PCA(2).fit_transform(stacked.values).reshape(12, 3, 2)
    assert_allclose(found["embedding"].unstack().transpose(..., "component"), expected, atol=1e-9)


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram", "randomized", "full", "scaler"])
def test_scaling_comes_first_and_weights_after(solver, tmp_path):
    weights = ROOT_COSINES.where(FIELD["lat"] < 50, 0)
    standard = (FIELD - FIELD.mean("time")) / FIELD.std("time")
    region = FIELD["lon"] > 50
    path = write_field(FIELD, tmp_path, (48, 2, 3))
    for mask in (region, None):
        values = standard * weights
        expected = PCA(3).fit_transform(sea_cells(values if mask is None else values[..., mask]))
        model = ddr.PCA(3, scale=True, svd_solver=solver, tol=1e-6, random_state=0)
        model = make_pipeline(ddr.StandardScaler(), ddr.PCA(3)) if solver == "scaler" else model
        model.fit(ddr.open_matrix(path, weights=weights, var_mask=mask))
        assert_allclose(model.transform(ddr.open_matrix(path)), expected, atol=1e-6)


def test_weights_outlast_a_first_scaler(tmp_path):
    X = ddr.open_matrix(write_field(FIELD, tmp_path), weights="coslat")
    model = make_pipeline(ddr.StandardScaler(with_std=False), ddr.PCA(3, scale=True))
    expected = PCA(3).fit_transform(sea_cells(FIELD / FIELD.std("time") * ROOT_COSINES))
    assert_allclose(model.fit_transform(X), expected, atol=1e-9)


def test_weights_that_are_no_longer_on_record(tmp_path):
    X = ddr.open_matrix(write_field(FIELD, tmp_path), weights="coslat")
    for changed in (X.persist(), X[:30]):
        with pytest.warns(ddr.QualityWarning, match="scaling cancels them"):
            ddr.PCA(2, scale=True).fit(changed)
