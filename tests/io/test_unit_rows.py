"""normalize="l2"."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

import dask_dimred as ddr
from tests.support.data import decaying, stored, values_of
from tests.support.fields import LAYOUTS, cells, logged, ocean, sea_cells, write_cells

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_get_unit_length_and_zeros_stay(layout, tmp_path):
    data, values = cells(), cells(layout="dense").X.astype(np.float32)
    values[4], values[5] = 0, -1e30 * values[5]
    data.X = LAYOUTS[layout](values)
    X = ddr.open_matrix(write_cells(data, tmp_path), normalize="l2")
    assert (X.dtype, sp.issparse(X.blocks[0, 0].compute())) == (np.float32, layout != "dense")
    assert_allclose(values_of(X), normalize(values.astype(float)), atol=1e-6)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_it_is_the_last_step(layout, tmp_path):
    steps = {"obs_mask": "good", "normalize_total": 100, "log1p": True, "var_mask": "variable"}
    X = ddr.open_matrix(write_cells(cells(layout=layout), tmp_path), normalize="l2", **steps)
    assert_allclose(values_of(X), normalize(logged(cells())))


def test_land_is_no_part_of_the_length():
    found = values_of(ddr.open_matrix(ocean(), normalize="l2"))
    assert_allclose(found[:, ~np.isnan(found[0])], normalize(sea_cells(ocean())))


def test_a_saved_model_applies_it(tmp_path):
    values = decaying()
    X = ddr.open_matrix(stored(values, {}, (50, 5)), normalize="l2")
    ddr.save_model(ddr.PCA(2).fit(X), tmp_path)
    found = ddr.load_model(tmp_path).transform(ddr.open_matrix(stored(7 * values, {}, (50, 12))))
    assert_allclose(found, PCA(2).fit_transform(normalize(values)), atol=1e-9)
    with pytest.raises(ddr.InputError, match="normalize is 'l1'"):
        ddr.open_matrix(ocean(), normalize="l1")
