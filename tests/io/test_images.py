"""Stacks of frames, pixels as samples, and OME-Zarr."""

import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from zarr.storage import MemoryStore

import dask_dimred as ddr
from tests.support.data import stored
from tests.support.fields import IMAGE, ocean, write_field, write_ome

pytestmark = pytest.mark.usefixtures("small_blocks")


@given(st.tuples(*[st.integers(1, 5)] * 4), st.permutations(range(4)), st.integers(1, 3))
def test_any_axes_in_any_chunks(chunks, order, count):
    values = np.arange(1, 121).reshape(2, 3, 4, 5)
    X = ddr.open_matrix(stored(values, MemoryStore(), chunks), sample_dims=order[:count])
    expected = values.transpose(*order[:count], *sorted(order[count:])).reshape(len(X), -1)
    assert_array_equal(X, expected)
    assert_allclose(ddr.StandardScaler().fit(X).mean_, expected.mean(axis=0))


def test_the_components_of_frames_are_frames(tmp_path):
    X = ddr.open_matrix(stored(IMAGE, tmp_path, (2, 8, 8)))
    expected = PCA(2).fit(IMAGE.reshape(5, -1)).components_.reshape(2, 22, 14)
    assert_allclose(ddr.to_xarray(ddr.PCA(2).fit(X), X)["components"], expected, atol=1e-9)


@pytest.mark.parametrize(("zarr_format", "level", "step"), [(2, None, 1), (2, 1, 2), (3, -1, 2)])
def test_the_pixels_of_a_level_come_back_as_an_image(zarr_format, level, step, tmp_path):
    X = ddr.open_matrix(
        write_ome(tmp_path / "in", zarr_format), level=level, sample_dims=["y", "x"]
    )
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), tmp_path / "out")
    found, image = xr.open_zarr(tmp_path / "out")["embedding"], IMAGE[:, ::step, ::step]
    assert found.sizes == {"y": image.shape[1], "x": image.shape[2], "component": 2}
    expected = PCA(2).fit_transform(image.reshape(5, -1).T)
    assert_allclose(found.values.reshape(-1, 2), expected, atol=1e-9)


def test_an_image_of_labels_follows_the_pixels(tmp_path):
    X = ddr.open_matrix(write_ome(tmp_path, 2), sample_dims=["y", "x"])
    assert_array_equal(ddr.open_labels(tmp_path, "labels/bright", rows_of=X), X[:, 0] > 127)


def test_a_level_that_is_not_there(tmp_path):
    with pytest.raises(ddr.InputError, match=r"level is 2, and the image has 2 level"):
        ddr.open_matrix(write_ome(tmp_path, 3), level=2)


def _with_labels(path, lead, zarr_format=3):
    """Give a square image, whose first channel is its labels, and those as OME-Zarr has them."""
    image = np.random.default_rng(1).integers(1, 9, size=(3, 10, 10))
    root = zarr.create_group(path, zarr_format=zarr_format)
    parts = [(root, "cyx", image), (root.create_group("labels/cells"), f"{lead}yx", image[0])]
    for group, axes, values in parts:
        levels = [{"path": "0"}, {"path": "1"}]
        group.attrs["multiscales"] = [{"axes": [{"name": a} for a in axes], "datasets": levels}]
        values = values.reshape((1,) * (len(axes) - values.ndim) + values.shape)
        group["0"], group["1"] = values, values[..., ::2, ::2]
    root["bare"] = image[0]
    return image


@pytest.mark.parametrize("lead", ["", "c", "tcz"])
@pytest.mark.parametrize("dims", [["y", "x"], ["x", "y"]])
def test_ome_labels_follow_the_level_and_the_order_of_the_pixels(lead, dims, tmp_path):
    _with_labels(tmp_path, lead)
    for level, keys in enumerate([["bare", "labels/cells/0", "cells"], ["labels/cells"]]):
        X = ddr.open_matrix(tmp_path, level=level, sample_dims=dims)
        for key in keys:
            assert_array_equal(ddr.open_labels(tmp_path, key, rows_of=X), X[:, 0])
    with pytest.raises(ddr.InputError, match=r"shape \(10, 10\).* those are . 5 x . 5"):
        ddr.open_labels(tmp_path, "bare", rows_of=X)


def test_an_output_remembers_the_order_of_the_pixels(tmp_path):
    _with_labels(tmp_path / "in", "")
    ddr.write_embedding(ddr.open_matrix(tmp_path / "in", sample_dims=["x", "y"]), tmp_path / "out")
    Z = ddr.open_matrix(tmp_path / "out")
    assert_array_equal(ddr.open_labels(tmp_path / "in", "bare", rows_of=Z), Z[:, 0])


@pytest.mark.parametrize("form", ["key", "values", "labelled"])
@pytest.mark.parametrize("dims", [["y", "x"], ["x", "y"]])
def test_a_mask_of_pixels(form, dims, tmp_path):
    image = xr.DataArray(_with_labels(tmp_path / "in", ""), dims=list("cyx"))
    tissue = image[0] > 3
    zarr.create_array(tmp_path / "in", name="tissue", data=tissue.values)
    mask = {"key": "tissue", "values": tissue.values, "labelled": tissue}[form]
    X = ddr.open_matrix(tmp_path / "in", sample_dims=dims, obs_mask=mask)
    assert_array_equal(ddr.open_labels(tmp_path / "in", "cells", rows_of=X), X[:, 0])
    model, expected = ddr.PCA(2).fit(X), np.full((10, 10, 2), np.nan)
    expected[tissue] = PCA(2).fit_transform(image.values[:, tissue].T)
    ddr.write_embedding(model.transform(X), tmp_path / "out")
    for found in (xr.open_zarr(tmp_path / "out"), ddr.to_xarray(model, X)):
        assert_allclose(found["embedding"].transpose("y", "x", ...), expected, atol=1e-9)


def test_a_mask_of_places_with_times_through_the_command(run):
    field = ocean(36, land=False)
    data = field.to_dataset().assign(wet=field["lat"] > -30)
    write_field(data.isel(time=slice(30)), "in")
    where = "--sample-dims time,lat --obs-mask wet --strict"
    steps = "--time-range 2000/2001 --climatology monthly --n-components 2"
    assert run(f"reduce in out {where} {steps} --model m --report r.html")[0] == 0
    data.drop_vars("wet").isel(time=slice(30, None)).to_zarr(
        "in", append_dim="time", consolidated=False
    )
    assert run(f"transform m in out {where} --append")[0] == 0
    years = field.values[:, 2:].reshape(3, 12, 4, 8)
    rows = (years - years[:2].mean(axis=(0, 2))[:, None]).reshape(-1, 8)
    found = xr.open_zarr("out")["embedding"].values
    assert np.isnan(found[:, :2]).all()
    assert_allclose(found[:, 2:].reshape(-1, 2), PCA(2).fit(rows[:96]).transform(rows), atol=1e-9)
    assert run(f"neighbors in near {where} -k 2")[0] == 0
    near, rows = xr.open_zarr("near"), field.values.reshape(-1, 8)
    assert_array_equal(near["indices"].max(["time", "neighbor"]) >= 0, data["wet"])
    gaps = rows[near["indices"].values[:, 2:, 0]] - field.values[:, 2:]
    assert_allclose(np.linalg.norm(gaps, axis=2), near["distances"][:, 2:, 0])
