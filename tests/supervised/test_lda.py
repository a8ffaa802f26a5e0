import tracemalloc
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax
from sklearn.covariance import ledoit_wolf_shrinkage
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Theirs

import dask_dimred as ddr
from dask_dimred import LinearDiscriminantAnalysis as LDA
from tests.support.data import classes, stored, values_of
from tests.support.manifolds import signed_like


@pytest.mark.parametrize("priors", [None, [0.1, 0.2, 0.3, 0.4]])
def test_it_is_scikit_learns(priors, form):
    (X, y), (new, truth) = classes(), classes(400, seed=1)
    names = np.array(["B", "Mono", "NK", "T"])
    model, theirs = LDA(2, priors=priors).fit(form(X), names[y]), Theirs(priors=priors).fit(X, y)
    expected = theirs.transform(new)[:, :2]
    assert_allclose(signed_like(model.transform(form(new)), expected), expected, atol=1e-9)
    assert_allclose(model.explained_variance_ratio_, theirs.explained_variance_ratio_[:2])
    assert_allclose(model.means_, theirs.means_)
    assert_allclose(values_of(model.predict_proba(form(new))), theirs.predict_proba(new), atol=1e-9)
    assert_allclose(model.predict_log_proba(new), theirs.predict_log_proba(new), atol=1e-6)
    assert_array_equal(values_of(model.predict(form(new))), names[theirs.predict(new)])
    assert model.score(form(new), names[truth]) == theirs.score(new, truth)


@pytest.mark.parametrize("shrinkage", [0.01, 0.5, 1])
def test_fixed_shrinkage_is_scikit_learns(shrinkage):
    X, y = classes()
    theirs = Theirs(solver="eigen", shrinkage=shrinkage).fit(X, y)
    model = LDA(shrinkage=shrinkage).fit(X, y)
    assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-9)


def test_automatic_shrinkage_is_ledoit_wolfs_and_helps_with_few_rows(form):
    rng = np.random.default_rng(0)
    y = np.arange(2060) % 2
    X = (rng.normal(size=(2060, 50)) + 0.5 * y[:, None]) * np.geomspace(1e-4, 1e4, 50)
    model = LDA(shrinkage="auto").fit(form(X[:60]), y[:60])
    offsets = X[:60] - model.means_[y[:60]]
    assert model.shrinkage_ == pytest.approx(ledoit_wolf_shrinkage(offsets / offsets.std(axis=0)))
    assert model.score(X[60:], y[60:]) > 0.9 > LDA().fit(X[:60], y[:60]).score(X[60:], y[60:])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_repeated_and_constant_features_change_nothing(dtype):
    X, y = classes()
    padded = np.column_stack([X, X[:, 0], X[:, 1] - 2 * X[:, 2], np.full(len(X), 0.1)]).astype(
        dtype
    )
    expected = LDA().fit(X, y).predict_proba(X)
    assert_allclose(LDA().fit(padded, y).predict_proba(padded), expected, atol=1e-4)


def test_more_features_than_rows_are_reported_and_mended_by_shrinkage():
    X, y = classes(30, 60)
    with pytest.warns(ddr.QualityWarning, match="left unused.*shrinkage='auto'"):
        model = LDA().fit(X, y)
    assert_allclose(model.predict_proba(X), Theirs().fit(X, y).predict_proba(X), atol=1e-6)
    assert LDA(shrinkage="auto").fit(X, y).score(X, y) > 0.8


def test_a_feature_with_no_variance_within_the_classes():
    X, y = classes()
    X[:, 3] = 0.1 * y
    with pytest.warns(ddr.QualityWarning, match="left unused"):
        assert np.isfinite(LDA().fit_transform(X, y)).all()
    assert LDA(shrinkage="auto").fit(X, y).score(X, y) == 1
    with pytest.raises(ddr.InputError, match="rows of each class are all equal"):
        LDA().fit(X[:, 3:4], y)


def test_class_means_on_a_line_give_one_component():
    noise = np.random.default_rng(0).normal(size=(50, 4))
    X, y = np.vstack([noise, noise + 1, noise + 3]), np.repeat([0, 1, 2], 50)
    assert LDA().fit_transform(X, y).shape == (150, 1)
    with pytest.warns(ddr.QualityWarning, match="differ in 1 direction"):
        assert not LDA(2).fit_transform(X, y)[:, 1].any()


def test_a_class_with_a_prior_of_zero_is_never_predicted():
    X, y = classes()
    model = LDA(priors=[0, 0.3, 0.3, 0.4]).fit(X, y)
    assert not model.predict_proba(X)[:, 0].any()


def test_a_thousand_classes_share_one_scatter(budget):
    rng = np.random.default_rng(0)
    y = np.arange(8000) % 1000
    X = (rng.normal(size=(1000, 256))[y] + rng.normal(size=(8000, 256))).astype(np.float32)
    budget(60_000_000)
    tracemalloc.start()
    model = LDA(50).fit(da.from_array(X, (1000, -1)), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 120_000_000  # a scatter for each class would take 524 MB
    assert model.score(X, y) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 4}, "4 classes allow at most 3"),
        ({"n_components": 9}, "8 feature"),
        ({"shrinkage": 2}, "shrinkage is 2"),
        ({"shrinkage": "oas"}, "shrinkage is 'oas'"),
        ({"priors": [0.5, 0.5]}, "2 priors and 4 classes"),
        ({"priors": [0, 0, 0, 0]}, "sum of 1"),
        ({"priors": "equal"}, "priors is 'equal'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ddr.InputError, match=message):
        LDA(**options).fit(*classes())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_very_distinct_class_leaves_the_others_apart(dtype, tmp_path):
    y = np.arange(3000) % 3
    X = np.random.default_rng(0).normal(size=(3000, 3))
    X[:, :2] += np.array([[0, 0], [6, 0], [0, 1e5]])[y]
    for rows in (X.astype(dtype), stored(X.astype(dtype), tmp_path / "x.zarr", (700, 3))):
        model = LDA().fit(rows, y)
        assert model.n_components_ == 2
        assert model.score(rows, y) > 0.99


@pytest.mark.parametrize("count", [2, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_decision_values_are_scikit_learns(count, dtype, form):
    X, y = classes(count=count)
    X, priors = (X + 30).astype(dtype), np.arange(1, count + 1) / (count * (count + 1) / 2)
    found = LDA(1, priors=priors).fit(X, y).decision_function(form(X))
    expected = Theirs(priors=priors).fit(X.astype(float), y).decision_function(X)
    assert (type(found), found.shape, found.dtype) == (type(form(X)), expected.shape, dtype)
    assert_allclose(values_of(found), expected, atol=1e-3 if dtype is np.float32 else 1e-7)


@pytest.mark.parametrize("count", [2, 4])
def test_under_shrinkage_the_decision_values_are_scikit_learns_too(count):
    X, y = classes(count=count)
    found = LDA(shrinkage=0.2).fit(X, y).decision_function(X)
    expected = Theirs(solver="lsqr", shrinkage=0.2).fit(X, y).decision_function(X)
    assert_allclose(found, expected, atol=1e-9)


def test_an_impossible_class_has_a_decision_value_of_minus_infinity():
    X, y = classes()
    found = LDA(priors=[0, 0.3, 0.3, 0.4]).fit(X, y).decision_function(X)
    assert np.isneginf(found[:, 0]).all()
    assert np.isfinite(found[:, 1:]).all()


def test_a_released_model_gives_decision_values():
    released = Path(__file__).parents[1] / "persistence/released"
    model = ddr.load_model(released / "model-1-lda.zip")
    rows = np.load(released / "scores-1.npz")["rows"]
    expected = (rows - model.xbar_) @ model.coef_.T + model.intercept_
    assert_allclose(model.decision_function(rows), expected, atol=1e-9)


def test_priors_do_not_weight_the_shrunk_covariance():
    X, y = classes()
    X[y == 3] *= 3
    priors = np.array([0.1, 0.1, 0.1, 0.7])
    plain = Theirs(solver="lsqr", shrinkage=0.3).fit(X, y)
    expected = softmax(plain.decision_function(X) + np.log(priors / plain.priors_), axis=1)
    found = LDA(shrinkage=0.3, priors=priors).fit(X, y).predict_proba(X)
    assert_allclose(found, expected, atol=1e-9)
