"""How every method that learns from labels treats them."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose
from sklearn.base import clone

import dask_dimred as ddr
from tests.support.data import classes, values_of

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture(
    params=[
        ddr.LinearDiscriminantAnalysis(2),
        ddr.NeighborhoodComponentsAnalysis(2, batch_size=64, random_state=0),
        ddr.LargeMarginNearestNeighbor(2, batch_size=64, random_state=0),
    ],
    ids=["lda", "nca", "lmnn"],
)
def model(request):
    return clone(request.param)


def categorical_in_a_store(y, gone):
    group = zarr.create_group({}).create_group("kind", attributes={"encoding-type": "categorical"})
    group.create_array("codes", data=np.where(gone, -1, y).astype(np.int8), chunks=(70,))
    group.create_array("categories", shape=4, dtype=str)[:] = list("abcd")
    return ddr.open_labels(group.store, "kind")


WITH_GAPS = {
    "nan": lambda y, gone: da.from_array(np.where(gone, np.nan, y), 45),
    "none": lambda y, gone: np.where(gone, None, np.array(list("abcd"))[y]),
    "masked": lambda y, gone: np.ma.masked_array(y, gone),
    "masked-lazy": lambda y, gone: da.ma.masked_array(da.from_array(y, 45), gone),
    "listed": lambda y, gone: pd.Series(np.array(list("abcd"))[y]).mask(gone).tolist(),
    "nullable": lambda y, gone: pd.Series(y + 2**60, dtype="Int64").mask(gone),
    "categorical": lambda y, gone: pd.Categorical.from_codes(np.where(gone, -1, y), list("abcd")),
    "stored": categorical_in_a_store,
}


@pytest.mark.parametrize("kind", WITH_GAPS)
def test_rows_with_no_label_are_left_out_counted_and_transformed(model, kind):
    X, y = classes(200)
    gone = (np.arange(200) < 50) | (np.arange(200) % 15 == 0)
    expected = clone(model).fit(X[~gone], y[~gone]).transform(X)
    with pytest.warns(ddr.QualityWarning, match="60 of the 200 rows have no label"):
        Z = model.fit_transform(da.from_array(X, (40, -1)), WITH_GAPS[kind](y, gone))
    assert_allclose(Z.compute(), expected, atol=1e-8)


def test_minus_one_is_a_class_and_chunks_need_not_match(model):
    X, y = classes(200)
    Z = model.fit_transform(da.from_array(X, (33, 3)), da.from_array(y - 1, 71))
    assert_allclose(Z.compute(), clone(model).fit_transform(X, y), atol=1e-8)


def test_a_class_of_one_row_and_a_constant_feature(model, form):
    X, y = classes(200)
    X[:, 2], y[-1] = 0.1, 9
    assert np.isfinite(values_of(model.fit_transform(form(X), y))).all()
    assert_allclose(model.components_[:, 2], 0, atol=1e-9)


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y"),
        (np.full(60, "T"), r"1 class \('T'\)"),
        (np.full(60, np.nan), "only missing labels"),
        (np.arange(59) % 3, "60 rows and y has 59"),
        (np.arange(60) / 7, "continuous"),
        (np.arange(60), "several"),
        (np.ones((60, 2)), "2 columns"),
        (pd.cut(np.arange(60), 3), r"holds Interval objects.*astype\(str\)"),
        (np.array([1] * 30 + ["a"] * 30, object), "mixes text and numbers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_labels_are_refused(model, form, y, message):
    with pytest.raises(ddr.InputError, match=message):
        model.fit(form(classes(60)[0]), y)
