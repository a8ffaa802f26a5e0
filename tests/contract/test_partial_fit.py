"""`partial_fit` of PCA, the scaler and LDA gives scikit-learn's fit on all the rows."""

import pickle
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, discriminant_analysis, preprocessing
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from dask_dimred.decomposition.solvers import choice
from dask_dimred.errors import BudgetError
from tests.support.data import sparse_blocks
from tests.support.fields import ocean

LDA, THEIR_LDA = ddr.LinearDiscriminantAnalysis, discriminant_analysis.LinearDiscriminantAnalysis
RELEASED = Path(__file__).parents[1] / "persistence" / "released"

_rng = np.random.default_rng(0)
# The classes come one after another, and the later ones sort before the earlier.
Y = np.repeat(["c", "a", "d", "b"], 20)
X = _rng.gamma(2, size=(80, 6)) * np.arange(1, 7) + 3 * _rng.random((4, 6)).repeat(20, axis=0)
X *= _rng.random(X.shape) < 0.7
BATCHES = [slice(0, 1), slice(1, 2), slice(2, 45), slice(45, 46), slice(46, 80)]

_PCA = decomposition.PCA(3, svd_solver="full")
PAIRS = {
    "pca": (ddr.PCA(3), _PCA),
    "pca-full": (ddr.PCA(3, svd_solver="full"), _PCA),
    "pca-scaled": (
        ddr.PCA(0.8, scale=True, whiten=True),
        make_pipeline(preprocessing.StandardScaler(), decomposition.PCA(0.8, whiten=True)),
    ),
    "scaler": (ddr.StandardScaler(with_mean=False), preprocessing.StandardScaler(with_mean=False)),
    "lda": (LDA(), THEIR_LDA()),
    "lda-shrunk": (LDA(2, shrinkage=0.3), THEIR_LDA(solver="lsqr", shrinkage=0.3)),
}
every_pair = pytest.mark.parametrize("name", PAIRS)
each_kind = pytest.mark.parametrize("name", ["pca", "scaler", "lda"])


def new(name):
    return clone(PAIRS[name][0])


def check(name, model, rows=X, labels=Y, given=None, atol=1e-8):
    theirs, method = clone(PAIRS[name][1]).fit(rows, labels), "transform"
    if name.startswith("lda"):
        method = "predict_proba"
        assert_array_equal(model.classes_, theirs.classes_)
    ours = getattr(model, method)(rows if given is None else given)
    assert_allclose(ours, getattr(theirs, method)(rows), atol=atol)


FORMS = {
    "memory": np.asarray,
    "dask": lambda rows: da.from_array(rows, (16, 4)),
    "sparse": sp.csr_array,
    "sparse-dask": lambda rows: sparse_blocks(rows, (16, 6)),
}


@every_pair
@pytest.mark.parametrize("form", FORMS)
def test_batches_give_one_fit_on_all_rows(name, form):
    model = new(name)
    for rows in BATCHES:
        assert model.partial_fit(FORMS[form](X[rows]), Y[rows]) is model
    check(name, model)
    assert model.n_passes_ == 1


@every_pair
def test_it_goes_on_after_fit_and_after_saving(name, tmp_path):
    ddr.save_model(new(name).fit(X[:45], Y[:45]), tmp_path)
    model = ddr.load_model(tmp_path).partial_fit(X[45:60], Y[45:60])
    check(name, pickle.loads(pickle.dumps(model)).partial_fit(X[60:], Y[60:]))
    check(name, model.fit(X[20:], Y[20:]), X[20:], Y[20:])


def test_the_attributes_are_those_of_one_fit():
    ours = ddr.PCA(3, rotation="varimax").fit(X[:30]).set_params(n_components=4, rotation=None)
    ours.partial_fit(X[30:])
    theirs = decomposition.PCA(4).fit(X)
    for name in ("explained_variance_ratio_", "mean_", "noise_variance_", "n_samples_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), err_msg=name)
    assert vars(ours).keys() == vars(ddr.PCA(4).fit(X)).keys()
    rotated = ddr.PCA(3, rotation="varimax")
    assert_allclose(
        clone(rotated).fit(X[:9]).partial_fit(X[9:]).projection_, rotated.fit(X).projection_
    )


@every_pair
def test_float32_far_from_the_origin(name):
    rows, model = (X + 1e5).astype(np.float32), new(name)
    for own in (slice(0, 50), slice(50, 51), slice(51, 80)):
        model.partial_fit(rows[own], Y[own])
    assert model.transform(rows).dtype == np.float32
    exact = rows.astype(float)
    if name == "lda-shrunk":  # scikit-learn's solver does not centre
        check(name, model, exact - 1e5, given=exact)
    else:
        check(name, model, exact, atol=1e-5)


def test_the_rounding_of_a_float32_fit_is_remembered(monkeypatch):
    monkeypatch.setattr(choice, "_FLOAT32_FLOPS", 0)
    rows = np.column_stack([X[:, 0], X[:, 0] + 1e-4 * X[:, 1]]).astype(np.float32)
    model = ddr.PCA(1).fit(rows[:70]).set_params(n_components=2)
    with pytest.warns(ddr.QualityWarning, match="rank 1|near rounding"):
        model.partial_fit(rows[70:])


@each_kind
def test_missing_samples_are_numbered_through_all_batches(name):
    rows, model = np.insert(X, 2, np.nan, axis=1), new(name)
    rows[[3, 47, 70]] = np.nan
    for own, missing in [(slice(0, 45), 3), (slice(45, 60), 47), (slice(60, 80), 70)]:
        with pytest.warns(ddr.QualityWarning, match=rf"\[{missing}\]|1 column"):
            model.partial_fit(xr.DataArray(rows[own], dims=["time", "cell"]), Y[own])
    assert_array_equal(model.empty_samples_, [3, 47, 70])
    present = ~np.isnan(rows[:, 0])
    if name == "scaler":
        assert_allclose(model.var_, np.insert(X[present].var(axis=0), 2, np.nan))
    else:
        check(name, model, X[present], Y[present], given=rows[present])


@each_kind
def test_features_are_matched_by_name(name):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = new(name).partial_fit(frame[:45], Y[:45])
    model.partial_fit(frame[45:][list("fdbace")].assign(other=1.0), Y[45:])
    check(name, model, given=frame)
    assert list(model.feature_names_in_) == list("abcdef")


def stored(path, rows, **options):
    zarr.create_array(path, data=rows)
    return ddr.open_matrix(path, **options)


def test_later_rows_get_the_models_preprocessing(tmp_path):
    weights = np.linspace(0.5, 2, 6)
    first = stored(tmp_path / "a", X[:45], normalize_total=100, log1p=True, weights=weights)
    with pytest.warns(ddr.QualityWarning, match="for counts"):
        model = (
            ddr.PCA(3, scale=True).partial_fit(first).partial_fit(stored(tmp_path / "b", X[45:]))
        )
    logs = np.log1p(100 * X / X.sum(axis=1, keepdims=True))
    expected = clone(_PCA).fit(preprocessing.scale(logs) * weights)
    assert_allclose(model.explained_variance_, expected.explained_variance_)


@pytest.mark.parametrize(
    ("name", "lack"), [("pca", r"2 row\(s\), and needs 3"), ("lda", "1 class")]
)
def test_a_model_waits_for_enough_rows_also_when_saved(name, lack, tmp_path):
    ddr.save_model(new(name).partial_fit(X[:2], Y[:2]), tmp_path)
    model = ddr.load_model(tmp_path)
    with pytest.raises(NotFittedError, match=lack):
        model.transform(X)
    check(name, model.partial_fit(X[2:], Y[2:]))


def test_classes_that_are_named_have_their_columns_from_the_start():
    model = LDA().partial_fit(X[:40], Y[:40], classes=["d", "c", "b", "a"])
    expected = np.zeros((80, 4))
    expected[:, [0, 2]] = THEIR_LDA().fit(X[:40], Y[:40]).predict_proba(X)
    assert_allclose(model.predict_proba(X), expected, atol=1e-9)
    assert np.isnan(model.means_[[1, 3]]).all()
    check("lda", model.partial_fit(X[40:], Y[40:]))


def test_priors_wait_for_their_classes():
    priors = [0.1, 0.2, 0.3, 0.4]
    model = LDA(priors=priors).partial_fit(X[:60], Y[:60])
    with pytest.raises(NotFittedError, match="needs 4"):
        model.predict(X)
    expected = THEIR_LDA(priors=priors).fit(X, Y).predict_proba(X)
    assert_allclose(model.partial_fit(X[60:], Y[60:]).predict_proba(X), expected, atol=1e-9)
    with pytest.raises(ddr.InputError, match="4 priors and 5 classes"):
        model.partial_fit(X[:1], ["e"])


def with_value(rows, column, value):
    batch = X[45:].copy()
    batch[rows, column] = value
    return batch


@each_kind
@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (X[45:, :5], "has 5 features"),
        (with_value(4, 1, np.nan), "NaN at row 4"),
        (with_value(slice(None), 1, np.nan), "column 1 .* is NaN throughout X"),
        (X[45:] * 1e200, "overflow"),
    ],
)
def test_a_failed_call_changes_nothing(name, batch, message):
    model = new(name).fit(X[:45], Y[:45])
    with pytest.raises(ddr.InputError, match=message):
        model.partial_fit(batch, Y[45:])
    check(name, model, X[:45], Y[:45])
    check(name, model.partial_fit(X[45:], Y[45:]))


@pytest.mark.parametrize(
    ("labels", "classes", "message"),
    [(np.ones(35, int), None, "mix text and numbers"), (Y[45:], ["a", "c", "d"], "label 'b'")],
)
def test_labels_that_do_not_belong_are_refused(labels, classes, message):
    model = LDA().fit(X[:45], Y[:45])
    with pytest.raises(ddr.InputError, match=message):
        model.partial_fit(X[45:], labels, classes=classes)
    check("lda", model, X[:45], Y[:45])


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (ddr.PCA(svd_solver="randomized"), "svd_solver='randomized'"),
        (ddr.PCA(svd_solver="gram"), "svd_solver='gram'"),
        (ddr.PCA(scale=True, max_value=10), "max_value"),
        (LDA(shrinkage="auto"), "shrinkage='auto'"),
    ],
)
def test_parameters_that_need_the_earlier_rows_are_named(model, cause):
    assert not hasattr(model, "partial_fit")
    with pytest.raises(ddr.InputError, match=f"{cause}.*fit on all the rows"):
        model.partial_fit(X, Y)


def test_a_model_without_sums_says_why():
    wide = _rng.normal(size=(6, 1025))
    for model, rows, cause in [
        (ddr.PCA(2).fit(wide), wide, "the gram solver"),
        (ddr.PCA(2, svd_solver="full").fit(wide), wide, "up to 1,024 features"),
        (ddr.load_model(RELEASED / "model-1.zip")[-1], X[:, :3], "format before 4"),
        (ddr.load_model(RELEASED / "model-3-lda.zip"), X, "format before 4"),
    ]:
        with pytest.raises(ddr.InputError, match=f"{cause}.*Start a new one with partial_fit"):
            model.partial_fit(rows, Y)
    model = ddr.PCA(2, svd_solver="full").partial_fit(wide[:3]).partial_fit(wide[3:])
    assert_allclose(
        model.components_, decomposition.PCA(2, svd_solver="full").fit(wide).components_
    )


@pytest.mark.parametrize(
    "options",
    [
        {"normalize_total": "median"},
        {"log1p": True, "highly_variable": 4},
        {"climatology": "monthly"},
        {"missing": "fill"},
    ],
)
def test_preprocessing_that_learns_is_refused(options, tmp_path):
    if "climatology" in options:
        ocean(land=False).to_zarr(tmp_path / "x", consolidated=False)
        rows = ddr.open_matrix(tmp_path / "x", **options)
    else:
        rows = stored(tmp_path / "x", X.round(), **options)
    fitted = ddr.PCA(2, svd_solver="covariance_eigh").fit(rows)
    assert fitted.sums_ is None
    for model in (fitted, ddr.StandardScaler()):
        with pytest.raises(ddr.InputError, match=f"{list(options)[-1]}.* learns from all the rows"):
            model.partial_fit(rows)


def test_the_memory_is_refused_before_the_pass():
    rows = da.zeros((9, 2000)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    little = dask.config.set({"dimred.memory-limit": "200MB", "num_workers": 1})
    with little, pytest.raises(BudgetError, match="calling process"):
        ddr.PCA(2).partial_fit(rows)


def test_models_of_format_4_go_on():
    """The sample is a bundle of separate models, each fitted on the first 25 of these rows."""
    rows, labels = np.sin(np.arange(160).reshape(40, 4) ** 1.5), np.arange(40) % 3
    *growing, (_, rotated) = ddr.load_model(RELEASED / "model-4-sums.zip").steps
    assert [name for name, _ in growing] == ["pca", "pca-full", "scaler", "lda"]
    for name, model in growing:
        check(name, model.partial_fit(rows[25:], labels[25:]), rows, labels)

    # The last is PCA(2, scale=True, max_value=1, rotation="varimax").
    scaled = np.clip((rows[:25] - rows[:25].mean(axis=0)) / rows[:25].std(axis=0, ddof=1), -1, 1)
    plain, scores = decomposition.PCA(2).fit(scaled), rotated.transform(rows[:25])
    assert_allclose(scores @ rotated.components_, plain.transform(scaled) @ plain.components_)
