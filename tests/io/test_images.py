"""Stacks of frames, pixels as samples, and OME-Zarr."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from zarr.storage import MemoryStore

import dask_dimred as ddr
from tests.support.data import stored
from tests.support.fields import IMAGE, write_ome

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
