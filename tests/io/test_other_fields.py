"""Another data set on a model's modes: with its own climatology, or under another land mask."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import dask_dimred as ddr
from tests.support.fields import ocean, write_field

pytestmark = [
    pytest.mark.usefixtures("small_blocks"),
    pytest.mark.filterwarnings("ignore:9 column"),
]

SEA = ~np.isnan(ocean()[0].values.ravel())
STEPS = {"climatology": "monthly", "weights": "coslat"}
CHUNKS = pytest.mark.parametrize("chunks", [(10, 6, 8), (48, 2, 4)])


def anomalies(field):
    months = field.groupby("time.month")
    weighted = (months - months.mean()) * np.sqrt(np.cos(np.radians(field.lat)))
    return weighted.values.reshape(len(field), -1)[:, SEA]


def with_other_coast(field):
    """Make three cells of the sea land, and one of the land sea."""
    field = field.copy()
    field[:, 0, :3], field[:, 1, 2] = np.nan, 280
    return field


@CHUNKS
@pytest.mark.parametrize("missing", ["raise", "drop", "fill"])
def test_a_biased_run_subtracts_its_own_climatology(missing, chunks, tmp_path):
    model = ddr.PCA(3).fit(ddr.open_matrix(ocean(), missing=missing, **STEPS))
    run = ocean(seed=1)
    run = run + (3 + np.sin(run.time.dt.month))
    run.attrs, run.name, kept = {}, "sst", model.preprocessing_.means.copy()
    store, theirs = write_field(run, tmp_path, chunks), PCA(3).fit(anomalies(ocean()))
    for given in ({}, STEPS):
        found = model.transform(ddr.open_matrix(store, own_climatology=True, **given))
        assert_allclose(found, theirs.transform(anomalies(run)), atol=1e-9)
    assert_allclose(model.preprocessing_.means, kept)


def test_own_climatology_needs_one_to_replace_and_several_years():
    with pytest.raises(ddr.InputError, match="PCA was fitted without"):
        ddr.PCA(2).fit(ocean()).transform(ddr.open_matrix(ocean(), own_climatology=True))
    model = ddr.PCA(2).fit(ddr.open_matrix(ocean(), **STEPS))
    with pytest.warns(ddr.QualityWarning, match="12 months of the year have a single sample"):
        model.transform(ddr.open_matrix(ocean(12), own_climatology=True))
    with pytest.warns(UserWarning, match=r"^A month of the year has a single .* month \[12\]"):
        model.transform(ddr.open_matrix(ocean(23), own_climatology=True))


def test_a_daily_climatology_of_months_with_one_leap_year_is_reported():
    with pytest.warns(UserWarning, match="10 days .* use climatology='monthly'"):
        ddr.open_matrix(ocean(), climatology="daily")


def test_data_that_show_their_own_anomalies_are_told_that_the_model_uses_its_means(caplog):
    model, run = ddr.PCA(3).fit(ddr.open_matrix(ocean(), **STEPS)), ocean(seed=1)
    model.transform(ddr.open_matrix(ocean(), **STEPS))
    assert not caplog.text
    with pytest.warns(UserWarning, match="means of its training data.*own_climatology=True"):
        found = model.transform(ddr.open_matrix(run, **STEPS))
    assert_allclose(found, model.transform(run), atol=1e-9)


@CHUNKS
def test_cells_that_are_land_only_in_the_new_data_add_nothing(chunks, tmp_path):
    model, new = ddr.PCA(3).fit(ocean()), with_other_coast(ocean(seed=1))
    new[5] = np.nan
    store = write_field(new, tmp_path, chunks)
    with pytest.raises(ddr.InputError, match=r"another land mask.*absent_features"):
        model.transform(ddr.open_matrix(store)).compute()
    with pytest.warns(ddr.QualityWarning, match="Of the 39 cells .* 3 are NaN in every sample"):
        found = model.transform(ddr.open_matrix(store, absent_features="mean"))
    theirs = PCA(3).fit(ocean().values.reshape(48, -1)[:, SEA])
    expected = (
        np.nan_to_num(new.values.reshape(48, -1)[:, SEA] - theirs.mean_) @ theirs.components_.T
    )
    expected[5] = np.nan
    assert_allclose(found, expected, atol=1e-9)


@pytest.mark.parametrize("missing", ["raise", "fill"])
def test_both_at_once(missing):
    model = ddr.PCA(3).fit(ddr.open_matrix(ocean(), missing=missing, **STEPS))
    new = with_other_coast(ocean(seed=1) + 2)
    X = ddr.open_matrix(new, absent_features="mean", own_climatology=True)
    with pytest.warns(ddr.QualityWarning, match="3 are NaN in every sample"):
        found = model.transform(X)
    expected = PCA(3).fit(anomalies(ocean())).transform(np.nan_to_num(anomalies(new)))
    assert_allclose(found, expected, atol=1e-9)


def test_a_passing_gap_is_no_absent_feature():
    new = ocean(seed=1)
    new[3, 0, 0] = np.nan
    with pytest.raises(ddr.InputError, match=r"NaN at time \S+, lat -75, lon 0"):
        ddr.PCA(2).fit(ocean()).transform(ddr.open_matrix(new, absent_features="mean")).compute()


@pytest.mark.filterwarnings("ignore:Of the 39 cells")
@pytest.mark.parametrize("steps", [{}, STEPS])
def test_absent_cells_have_no_covariance(steps):
    model, new = ddr.PCA(3).fit(ddr.open_matrix(ocean(), **steps)), with_other_coast(ocean(seed=1))
    X = ddr.open_matrix(new, absent_features="mean")
    found = ddr.to_xarray(model, X, maps="covariance")["components"]
    assert (found.isnull() == (new[0].isnull() | ocean()[0].isnull())).all()


def test_members_named_by_text_of_variable_length(tmp_path):
    runs = xr.concat([ocean(), ocean(seed=1)], "member")
    runs["member"] = np.array(["r1", "r10"], object)
    runs.to_dataset(name="sst").to_zarr(tmp_path / "runs", consolidated=False)
    stored = xr.open_zarr(tmp_path / "runs", consolidated=False)["sst"]
    stored = stored.assign_coords(run=("member", np.array(["a", "bc"], "T")))
    X = ddr.open_matrix(stored, sample_dims=["member", "time"])
    found = ddr.reconstruct(ddr.PCA(2).fit(ocean()), X)
    assert (list(found.member.values), list(found.run.values)) == (["r1", "r10"], ["a", "bc"])


def test_files_of_one_map_each_are_not_taken_for_a_record(tmp_path):
    for month in range(3):
        ocean()[month].to_dataset(name="sst").to_zarr(tmp_path / f"m{month}", consolidated=False)
    with pytest.warns(ddr.QualityWarning, match="single map, and its rows along 'lat'"):
        ddr.open_matrix(str(tmp_path / "m*"))
    assert ddr.open_matrix(str(tmp_path / "m*"), sample_dims="lat").shape == (18, 8)


def test_a_fit_refuses_own_climatology_in_place_of_climatology():
    with pytest.raises(ddr.InputError, match="subtracts nothing in a fit"):
        ddr.PCA(2).fit(ddr.open_matrix(ocean(), own_climatology=True))


def test_forecasts_have_a_date_for_each_start_and_lead():
    model, field = ddr.PCA(3).fit(ddr.open_matrix(ocean(), **STEPS)), ocean(seed=1)
    forecasts = field.coarsen(time=4).construct(time=("start", "lead"))
    X = ddr.open_matrix(forecasts, sample_dims=["start", "lead"])
    assert_allclose(model.transform(X), model.transform(field), atol=1e-9)
    scores = ddr.to_xarray(model, X)["embedding"].transpose("lead", ...)
    found = ddr.reconstruct(model, scores).transpose("start", ...).values.reshape(field.shape)
    assert_allclose(found, ddr.reconstruct(model, field), atol=1e-9)
    dated = forecasts.assign_coords(start=field.time.values[::4])
    with pytest.warns(ddr.QualityWarning, match="goes by 'start', and not by 'time'"):
        model.transform(ddr.open_matrix(dated, sample_dims=["start", "lead"]))


@pytest.mark.parametrize(("step", "origin"), [(1, "lower"), (-1, "upper")])
def test_a_curvilinear_grid_is_drawn_with_north_up(step, origin):
    latitudes = (np.arange(6.0)[:, None] + np.arange(8) / 10)[::step]
    field = xr.DataArray(ocean().values, {"nav_lat": (("j", "i"), latitudes)}, ("time", "j", "i"))
    figure = pytest.importorskip("matplotlib.figure").Figure()
    ddr.plot.components(ddr.PCA(1).fit(field), figure=figure)
    assert figure.axes[0].images[0].origin == origin


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        (lambda run: run[:, ::-1].rename(lat="latitude"), "reverse 'latitude'"),
        (lambda run: run.assign_coords(lon=run.lon - 180), "make 'lon' run from 0 to 315"),
        (lambda run: run.assign_coords(lat=run.lat + 0.001), "rounding alone: copy 'lat'"),
        (lambda run: run.transpose("time", "lon", "lat"), r"order \['lat', 'lon'\]"),
        (lambda run: run.expand_dims(depth=[0], axis=1), "Remove the axis 'depth'"),
        (lambda run: run.assign_coords(lon=run.lon + 5), "regrid"),
        (lambda run: run[:, 1:], "select the same cells"),
    ],
)
def test_another_grid_is_refused_with_its_remedy(change, remedy):
    field = ocean().assign_coords(lon=np.arange(8) * 45.0)
    with pytest.raises(ddr.InputError, match=remedy):
        ddr.PCA(2).fit(field).transform(change(field))


def test_a_list_of_fields_is_told_how_to_become_one():
    with pytest.raises(ddr.InputError, match=r"^A DataArray is no store.*xarray\.merge"):
        ddr.open_matrix([ocean(), ocean(seed=1)])
