"""A sample that a labelled input lacks is left out of a fit, and is NaN in the results."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn import discriminant_analysis, manifold, neighbors

import dask_dimred as ddr
from tests.contract.cases import cases_that
from tests.support.data import classes, decaying, values_of

# Whole runs of three, so that the other rows keep the labels that they would have alone.
ABSENT = [0, 1, 2, 60, 61, 62, 126, 127, 128]


@cases_that(
    lambda case: (
        (case.transforms or not case.supervised)
        and not isinstance(case.estimator, ddr.PairwiseMetricLearner)
    )
)
def test_the_other_rows_get_the_result_that_they_have_alone(case):
    values, present = np.full((129, 12), np.nan), np.delete(np.arange(129), ABSENT)
    values[present] = decaying()
    model, field = case.new(), xr.DataArray(values, dims=["time", "x"]).chunk(time=50)
    with pytest.warns(ddr.QualityWarning, match=r"9 row\(s\) are NaN|had not settled"):
        found = values_of(case.fit_apply(field, model))
    assert list(model.empty_samples_) == ABSENT
    assert np.isnan(found[ABSENT]).all()
    assert_allclose(found[present], case.expected(decaying()), atol=1e-5)


# One chunk has only missing samples.
GONE = np.isin(np.arange(300), [0, 7, *range(100, 150), 299])
ROWS, KINDS = classes(300, count=3)
NAMES = np.array(["B", "NK", "T"])
CLASSIFIERS = {
    "knn": (ddr.KNeighborsClassifier, neighbors.KNeighborsClassifier),
    "lda": (ddr.LinearDiscriminantAnalysis, discriminant_analysis.LinearDiscriminantAnalysis),
}
classifiers = pytest.mark.parametrize(("ours", "theirs"), CLASSIFIERS.values(), ids=CLASSIFIERS)
quietly = pytest.mark.filterwarnings(r"ignore:\d+ (row.s. are NaN|of the \d+ rows have no label)")


@pytest.fixture(params=["memory", "lazy", "columns", "stored"])
def X(request, tmp_path, small_blocks):
    field = xr.DataArray(np.where(GONE[:, None], np.nan, ROWS), dims=["cell", "score"])
    if request.param == "stored":
        field.chunk(cell=70).to_dataset(name="x").to_zarr(tmp_path / "x.zarr", consolidated=False)
        return ddr.open_matrix(tmp_path / "x.zarr", "x")
    chunks = {"memory": None, "lazy": {"cell": 50}, "columns": {"cell": 50, "score": 3}}
    return field.chunk(chunks[request.param]) if chunks[request.param] else field


only_lazy = pytest.mark.parametrize("X", ["lazy"], indirect=True)


@quietly
@classifiers
def test_a_classifier_answers_for_the_other_rows(ours, theirs, X):
    y, weights = np.where(GONE, None, NAMES[KINDS]), np.arange(300.0)
    model, peer = ours().fit(X, y), theirs().fit(ROWS[~GONE], NAMES[KINDS][~GONE])
    assert_array_equal(values_of(model.predict(X)), np.where(GONE, "", peer.predict(ROWS)))
    for name in ("predict_proba", "predict_log_proba", "decision_function"):
        if hasattr(peer, name):
            expected = np.where(GONE[:, None], np.nan, getattr(peer, name)(ROWS))
            assert_allclose(values_of(getattr(model, name)(X)), expected, atol=1e-7)
    expected = peer.score(ROWS, NAMES[KINDS], weights * ~GONE)
    assert model.score(X, y, weights) == pytest.approx(expected)


@quietly
@pytest.mark.parametrize("y", [ROWS[:, 0], ROWS[:, :2]], ids=["one", "two"])
def test_a_regressor_answers_for_the_other_rows(y, X):
    y = np.where(GONE, np.nan, y.T).T
    model = ddr.KNeighborsRegressor().fit(X, y)
    peer = neighbors.KNeighborsRegressor().fit(ROWS[~GONE], y[~GONE])
    for ours, plain in ((X, ROWS[~GONE]), (None, None)):
        found = values_of(model.predict(ours))
        assert np.isnan(found[GONE]).all()
        assert_allclose(found[~GONE], peer.predict(plain), atol=1e-6)
        assert model.score(ours, y) == pytest.approx(peer.score(plain, y[~GONE]))


@only_lazy
@classifiers
@pytest.mark.parametrize(
    ("y", "blank"),
    [
        (KINDS.astype(np.int64) - 1, -(2**63)),
        (KINDS.astype(np.int8), -128),
        (KINDS.astype(np.uint8), 255),
        (KINDS.astype(np.float32), np.nan),
    ],
)
def test_the_missing_label_has_the_type_of_the_classes(y, blank, ours, theirs, X):
    found, expected = ours().fit(ROWS, y).predict(X), theirs().fit(ROWS, y).predict(ROWS)
    expected[GONE] = blank
    assert found.dtype == y.dtype
    assert_array_equal(found.compute(), expected, strict=True)


@quietly
@only_lazy
def test_several_targets_and_the_training_rows(X):
    y = np.array([KINDS, NAMES[KINDS]], object).T
    model = ddr.KNeighborsClassifier().fit(X, y)
    peer = neighbors.KNeighborsClassifier().fit(ROWS[~GONE], KINDS[~GONE])
    found, expected = values_of(model.predict(None)), peer.predict(None)
    assert found[GONE].tolist() == [[None, None]] * GONE.sum()
    assert found[~GONE].T.tolist() == [expected.tolist(), NAMES[expected].tolist()]
    assert model.score(None, y) == pytest.approx((expected == KINDS[~GONE]).mean())


@only_lazy
@classifiers
@pytest.mark.parametrize(
    "y", [KINDS > 0, np.array(["", "a", "b"])[KINDS], (253 + KINDS).astype(np.uint8)]
)
def test_a_missing_sample_never_gets_a_class(y, ours, theirs, X):
    model = ours().fit(ROWS, y)
    with pytest.raises(ddr.InputError, match=r"missing samples.* is a class of y"):
        model.predict(X).compute()
    assert model.score(X, y) == pytest.approx(theirs().fit(ROWS, y).score(ROWS, y, ~GONE))


@quietly
@only_lazy
def test_priors_need_none_for_a_class_of_missing_samples(X):
    y, model = np.where(GONE, 3, KINDS), ddr.LinearDiscriminantAnalysis(priors=[0.2, 0.3, 0.5])
    assert list(model.fit(X, y).classes_) == [0, 1, 2]
    with pytest.raises(ddr.InputError, match="3 priors and 4 classes"):
        model.fit(X.fillna(0), y)


@only_lazy
@classifiers
def test_what_is_still_refused(ours, theirs, X):
    model, y = ours().fit(ROWS, KINDS), np.where(np.arange(300) == 160, np.nan, KINDS)
    with pytest.raises(ddr.InputError, match=r"y is missing.* at row 160"):
        model.score(X, y)
    with pytest.raises(ddr.InputError, match="NaN everywhere"):
        model.score(X[100:150], KINDS[100:150])
    with pytest.raises(ddr.InputError, match="X has NaN at row"):
        model.predict(X.values)
    with pytest.raises(ddr.InputError, match=r"y is missing.* at row 160"):
        ddr.KNeighborsClassifier().fit(X, y)


def test_the_measures_leave_them_out(X):
    Z, rows = np.where(GONE[:, None], np.nan, ROWS[:, :2]), ROWS[~GONE]
    near, far = pdist(rows[:, :2]), pdist(rows)
    voter = neighbors.KNeighborsClassifier().fit(rows, KINDS[~GONE])
    for measure, given, expected in [
        (ddr.metrics.trustworthiness, Z, manifold.trustworthiness(rows, rows[:, :2])),
        (ddr.metrics.continuity, Z, manifold.trustworthiness(rows[:, :2], rows)),
        (ddr.metrics.stress, Z, np.linalg.norm(far - near) / np.linalg.norm(far)),
        (ddr.metrics.knn_accuracy, np.where(GONE, np.nan, KINDS), voter.score(None, KINDS[~GONE])),
    ]:
        with pytest.warns(ddr.QualityWarning, match=r"53 row\(s\) are NaN"):
            assert float(measure(X, given)) == pytest.approx(expected)


@pytest.mark.parametrize("X", ["memory", "stored"], indirect=True)
def test_the_choice_of_a_dimension_leaves_them_out(X):
    options = {"candidates": [1, 4], "cv": 2, "random_state": 0}
    with pytest.warns(ddr.QualityWarning, match=r"53 row\(s\) are NaN"):
        found = ddr.select_n_components(ddr.PCA(), X, KINDS, **options)
    alone = ddr.select_n_components(ddr.PCA(), ROWS[~GONE], KINDS[~GONE], **options)
    assert_allclose(found.scores, alone.scores)


@quietly
@classifiers
@pytest.mark.parametrize("X", ["stored"], indirect=True)
def test_on_workers_and_after_saving(ours, theirs, X, client, tmp_path):
    ddr.save_model(ours().fit(X, np.where(GONE, np.nan, KINDS)), tmp_path / "model.zarr")
    expected = theirs().fit(ROWS[~GONE], KINDS[~GONE]).predict(ROWS)
    found = ddr.load_model(tmp_path / "model.zarr").predict(X).compute()
    assert_array_equal(found, np.where(GONE, np.nan, expected))
