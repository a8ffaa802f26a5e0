"""The classifier and the regressor, against scikit-learn's."""

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors
from sklearn.model_selection import GridSearchCV

import dask_dimred as ddr
from tests.support.data import masked, sheet, stored

pytestmark = pytest.mark.usefixtures("small_blocks")

ROWS, NEW = sheet(200, 4), np.vstack([sheet(60, 4, seed=1), sheet(5, 4)])
NAMES = np.array(["T cell", "B cell", "Müller glia"])


def kinds(rows, column=0):
    return np.digitize(rows[:, column], [-0.3, 0.4])


def closeness(distances):
    return np.exp(-distances)


TARGETS = {
    "numbers": ("KNeighborsClassifier", lambda rows: 10 * kinds(rows) - 3),
    "text": ("KNeighborsClassifier", lambda rows: NAMES[kinds(rows)]),
    "objects": ("KNeighborsClassifier", lambda rows: NAMES[kinds(rows)].astype(object)),
    "two-labels": ("KNeighborsClassifier", lambda rows: np.c_[kinds(rows) > 0, kinds(rows, 1) > 1]),
    "values": ("KNeighborsRegressor", lambda rows: 1e6 + rows[:, 0]),
    "two-values": ("KNeighborsRegressor", lambda rows: rows[:, :2] ** 2),
}


@pytest.mark.parametrize(
    ("weights", "lazy"), [("uniform", False), ("distance", True), (closeness, False)]
)
@pytest.mark.parametrize("target", TARGETS)
def test_predictions_and_scores(target, lazy, weights):
    name, of = TARGETS[target]

    def given(values, rows):
        return da.from_array(values, rows) if lazy else values

    theirs = getattr(neighbors, name)(4, weights=weights).fit(ROWS, of(ROWS))
    ours = getattr(ddr, name)(4, weights=weights).fit(given(ROWS, 70), given(of(ROWS), 33))
    new, importance = given(NEW, 20), np.arange(len(NEW))
    assert isinstance(ours.predict(new), da.Array if lazy else np.ndarray)
    for queries, plain in ((new, NEW), (None, None)):
        if name == "KNeighborsRegressor":
            assert_allclose(ours.predict(queries), theirs.predict(plain), rtol=1e-12)
        else:
            assert_array_equal(ours.predict(queries), theirs.predict(plain))
            (shares,) = dask.compute(ours.predict_proba(queries))
            assert_allclose(shares, theirs.predict_proba(plain), atol=1e-12)
    expected = theirs.score(NEW, of(NEW), importance)
    assert ours.score(new, given(of(NEW), 9), importance) == pytest.approx(expected, abs=1e-9)


def test_selections_of_unknown_length():
    y = masked(kinds(ROWS)[:, None], 40)[:, 0]
    model = ddr.KNeighborsClassifier().fit(masked(ROWS), y)
    theirs = neighbors.KNeighborsClassifier().fit(ROWS, kinds(ROWS))
    assert model.score(masked(ROWS), y) == pytest.approx(theirs.score(ROWS, kinds(ROWS)))


def test_k_by_cross_validation():
    grid = {"n_neighbors": [1, 5, 100]}
    ours, theirs = (
        GridSearchCV(module.KNeighborsClassifier(), grid, cv=3).fit(ROWS, kinds(ROWS))
        for module in (ddr, neighbors)
    )
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_text_labels_on_workers_and_after_saving(client, tmp_path):
    X = stored(ROWS, tmp_path / "x.zarr", (70, 4), name="X")
    stored(NAMES[kinds(ROWS)].astype("T"), tmp_path / "x.zarr", (33,), name="kind")
    model = ddr.KNeighborsClassifier().fit(X, ddr.open_labels(tmp_path / "x.zarr", "kind"))
    ddr.save_model(model, tmp_path / "model.zarr")
    expected = neighbors.KNeighborsClassifier().fit(ROWS, NAMES[kinds(ROWS)]).predict(NEW)
    for each in (model, ddr.load_model(tmp_path / "model.zarr")):
        assert_array_equal(each.predict(da.from_array(NEW, 20)), expected)


def with_gap(values, gap):
    values = np.array(values, object if gap is None else float)
    values[150] = gap
    return values


@pytest.mark.parametrize("form", [np.asarray, lambda y: da.from_array(y, 40)])
@pytest.mark.parametrize(
    ("kind", "y", "message"),
    [
        (ddr.KNeighborsClassifier, kinds(ROWS)[1:], "X has 200 rows and y has 199"),
        (ddr.KNeighborsClassifier, with_gap(NAMES[kinds(ROWS)], None), "missing.* at row 150"),
        (ddr.KNeighborsClassifier, ROWS[:, 0], "use a regressor"),
        (ddr.KNeighborsClassifier, np.array(["a"] * 100 + [1] * 100, object), "mixes text"),
        (ddr.KNeighborsRegressor, with_gap(ROWS[:, 0], np.nan), "NaN.* at row 150"),
        (ddr.KNeighborsRegressor, NAMES[kinds(ROWS)], "use a classifier"),
    ],
)
def test_bad_targets_are_refused_before_x_is_read(kind, y, message, form, scratch):
    unreadable = da.from_delayed(dask.delayed(lambda: 1 / 0)(), ROWS.shape, float)
    with pytest.raises(ddr.InputError, match=message):
        kind().fit(unreadable, form(y))
    assert not list(scratch.iterdir())


def test_scoring_text_against_numbers_is_an_error_and_not_zero():
    model = ddr.KNeighborsClassifier().fit(ROWS, kinds(ROWS))
    with pytest.raises(ddr.InputError, match="is text, and the other is numbers"):
        model.score(ROWS, kinds(ROWS).astype(str))


def test_targets_of_numbers_and_text_keep_their_types(form):
    y = np.array([[3, "x"], [1, "y"]], object)
    model, X = ddr.KNeighborsClassifier(1), form(np.eye(2))
    assert np.asarray(model.fit(X, y).predict(X)).tolist() == y.tolist()
    assert model.score(X, y) == 1


def test_nan_in_a_list_of_text_is_no_class():
    with pytest.raises(ddr.InputError, match=r"missing.* at row 2"):
        ddr.KNeighborsClassifier(1).fit(np.eye(4), ["a", "b", np.nan, "a"])
