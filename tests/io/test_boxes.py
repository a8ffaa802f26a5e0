"""A region that is given by ranges of coordinates."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr


def globe(west=0):
    coords = {"latitude": np.float32([30.1, 10.1, -10.1, -30.1]), "lon": west + np.arange(12) * 30}
    values = np.random.default_rng(0).random((9, 4, 12))
    return xr.DataArray(values, coords, ["time", "latitude", "lon"], name="sst")


@pytest.mark.parametrize("west", [0, -180])
@pytest.mark.parametrize(
    ("ends", "kept"),
    [
        ("150/210", [150, 180, 210]),
        ("150/-150", [150, 180, 210]),
        ("330/30", [330, 0, 30]),
        ("-30/30", [330, 0, 30]),
        ("-180/180", range(0, 360, 30)),
    ],
)
def test_longitudes_run_eastward_and_ends_are_included(west, ends, kept):
    field = globe(west)
    expected = field[:, 1:3, (field.lon % 360).isin(list(kept))]
    found = ddr.open_matrix(field, var_mask=f"lat=10.1/-10.1, lon={ends}")
    assert_array_equal(found, expected.values.reshape(9, -1))


def test_one_region_holds_for_each_variable_and_on_a_curvilinear_grid():
    field = globe()
    north = (("y", "x"), [[50, 5], [5, -50]], {"units": "degrees_north"})
    other = xr.DataArray(field.values[:, :2, :2], {"phi": north}, ["time", "y", "x"])
    other = other.assign_coords(nav_lon=(("y", "x"), [[0, 0], [99, 0]]))
    found = ddr.open_matrix(xr.Dataset({"a": field, "b": other}), var_mask="lat=0/20,lon=0/30")
    assert_array_equal(found, np.c_[field[:, 1, :2], other[:, 0, 1]])


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("lat=50/60", "No 'latitude' lies from 50 to 60.* from -30.1 to 30.1"),
        ("depth=0/5", r"range of 'depth'.*\['latitude', 'lon'\]"),
        ("lon>120", "such as 'lat=-20/20"),
        ({"lon": slice(0, 90)}, "such as 'lat=-20/20"),
    ],
)
def test_a_wrong_region_is_explained(region, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.open_matrix(globe(), var_mask=region)


def test_the_maps_of_a_region_show_that_alone():
    model = ddr.PCA(1).fit(ddr.open_matrix(globe(), var_mask="lat=-20/20,lon=120/210"))
    (ax,) = ddr.plot.components(model, figure=Figure()).axes
    assert_allclose([*ax.get_xlim(), *ax.get_ylim()], [105, 225, -20.2, 20.2], rtol=1e-6)
    assert_allclose(ax.collections[0].get_array().ravel(), model.components_[0])
