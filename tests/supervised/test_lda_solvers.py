"""LDA under scikit-learn's `solver`, `tol`, `store_covariance` and `covariance_estimator`."""

import copy
import warnings
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import covariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis as Theirs

import dask_dimred as ddr
from dask_dimred import LinearDiscriminantAnalysis as LDA
from tests.support.data import classes
from tests.support.manifolds import signed_like


class Diagonal:
    def fit(self, X):
        self.covariance_ = np.diag(X.var(axis=0))


def unlike_classes(count=4):
    """The classes have covariances of their own, and one feature is constant in the first."""
    X, y = classes(200, count=count)
    X[y == 1] *= 2
    X[y == 0, 2] = 0.5
    return X + 3, y


def assert_same_model(model, theirs, X):
    for name in ("coef_", "intercept_", "covariance_", "means_", "priors_"):
        assert_allclose(getattr(model, name), getattr(theirs, name), atol=1e-8, err_msg=name)
    assert_allclose(model.decision_function(X), theirs.decision_function(X), atol=1e-8)
    assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-9)
    if theirs.solver != "lsqr":
        expected = theirs.transform(X)
        assert_allclose(signed_like(model.transform(X), expected), expected, atol=1e-8)
        assert_allclose(
            signed_like(model.scalings_, theirs.scalings_)[:, 0], theirs.scalings_[:, 0]
        )
        assert model.scalings_.shape == theirs.scalings_.shape


SOLVERS = [
    {"solver": "svd", "store_covariance": True},
    {"solver": "lsqr"},
    {"solver": "lsqr", "shrinkage": "auto"},
    {"solver": "eigen"},
    {"solver": "eigen", "shrinkage": 0.3},
    {"solver": "eigen", "shrinkage": "auto"},
    *(
        {"solver": "eigen", "covariance_estimator": estimator}
        for estimator in (
            covariance.EmpiricalCovariance(),
            covariance.ShrunkCovariance(shrinkage=0.4),
            covariance.LedoitWolf(),
            covariance.OAS(),
            covariance.OAS(assume_centered=True),
            Diagonal(),
        )
    ),
]


@pytest.mark.parametrize("options", SOLVERS)
@pytest.mark.parametrize("priors", [None, [0.7, 0.3], [0.1, 0.2, 0.3, 0.4]])
def test_a_named_solver_gives_scikit_learns_model(options, priors):
    X, y = unlike_classes(len(priors) if priors else 3)
    theirs = Theirs(priors=priors, **copy.deepcopy(options)).fit(X, y)
    assert_same_model(LDA(priors=priors, **options).fit(X, y), theirs, X)


@pytest.mark.parametrize(
    "options",
    [{"shrinkage": "auto"}, {"shrinkage": 0.3}, {"covariance_estimator": Diagonal()}],
)
def test_the_second_pass_takes_lazy_and_sparse_rows_with_gaps(options):
    X, y = unlike_classes()
    options = {"solver": "eigen", "priors": [0.1, 0.2, 0.3, 0.4], **options}
    theirs = Theirs(**copy.deepcopy(options)).fit(X[2:], y[2:])
    model = LDA(**options).fit(sp.csr_array(X[2:]), y[2:])
    assert_same_model(model, theirs, X)
    assert model.n_passes_ == 2

    holed, labels = np.insert(X, 1, np.nan, axis=1), y.astype(float)
    holed[0], labels[1] = np.nan, np.nan
    with pytest.warns(ddr.QualityWarning, match="left out"):
        model = LDA(**options).fit(
            xr.DataArray(holed, dims=["time", "x"]).chunk(time=70, x=5), labels
        )
    assert_allclose(np.delete(model.coef_, 1, axis=1), theirs.coef_, atol=1e-8)
    assert not model.covariance_[1].any()


@pytest.mark.parametrize("shrinkage", [None, 0.3, "auto"])
def test_eigen_gives_scikit_learns_shares_of_the_variance(shrinkage):
    (X, y), options = classes(), {"solver": "eigen", "shrinkage": shrinkage}
    expected = Theirs(**options).fit(X, y).explained_variance_ratio_
    assert_allclose(LDA(**options).fit(X, y).explained_variance_ratio_, expected)


def test_the_leading_shares_stay_positive_where_the_variances_add_up_to_less_than_zero():
    model = LDA(solver="eigen", covariance_estimator=covariance.OAS()).fit(*unlike_classes())
    shares = model.explained_variance_ratio_
    assert 1 > shares[0] > shares[1] > shares[2] > 0


@pytest.mark.parametrize("solver", ["svd", "eigen"])
def test_batches_give_scikit_learns_model_of_all_rows(solver):
    X, y = unlike_classes()
    options = {"solver": solver, "store_covariance": True}
    options |= {"shrinkage": 0.2} if solver == "eigen" else {}
    model = LDA(**options).partial_fit(X[y < 2], y[y < 2], classes=[0, 1, 2, 3])
    assert not model.predict_proba(X)[:, 2:].any()
    assert_same_model(model.partial_fit(X[y > 1], y[y > 1]), Theirs(**options).fit(X, y), X)


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "lsqr", "priors": [0.5, 0.5]},
        {"store_covariance": True, "priors": [0.5, 0.5]},
        {"solver": "lsqr", "covariance_estimator": covariance.OAS()},
    ],
)
def test_what_takes_a_second_pass_allows_no_batches(options):
    with pytest.raises(ddr.InputError, match="must see the earlier rows again"):
        LDA(**options).partial_fit(*classes(count=2))


@pytest.mark.parametrize("tol", [1e-6, 1e-2, 0.3])
def test_tol_leaves_out_what_scikit_learn_does(tol):
    X, y = classes(300)
    X[:, 7] = X[:, 6] + 3e-5 * np.random.default_rng(1).normal(size=300)
    theirs = Theirs(tol=tol).fit(X, y)
    with warnings.catch_warnings(action="ignore", category=ddr.QualityWarning):
        model = LDA(solver="svd", tol=tol).fit(X, y)
    assert model.scalings_.shape == theirs.scalings_.shape
    assert_allclose(model.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


def test_the_default_solver_stores_the_covariance_on_request():
    X, y = unlike_classes()
    assert not hasattr(LDA().fit(X, y), "covariance_")
    for options in ({}, {"priors": [0.1, 0.2, 0.3, 0.4]}, {"shrinkage": 0.3}):
        expected = Theirs(solver="lsqr", **options).fit(X, y).covariance_
        assert_allclose(LDA(store_covariance=True, **options).fit(X, y).covariance_, expected)


def test_priors_are_brought_to_a_sum_of_one():
    with pytest.warns(UserWarning, match="sum of 8"):
        model = LDA(priors=[1, 1, 2, 4]).fit(*classes())
    assert_allclose(model.priors_, [0.125, 0.125, 0.25, 0.5])


@pytest.mark.parametrize(("count", "told"), [(2, ["coef_", "intercept_"]), (4, ["intercept_"])])
def test_a_reader_is_told_of_coefficients_that_are_not_scikit_learns(count, told, caplog):
    caplog.set_level("WARNING")
    X, y = classes(count=count)
    model = LDA().fit(X, y)
    for name in told:
        with pytest.warns(UserWarning, match="apply to X - xbar_.*solver='svd'") as heard:
            getattr(model, name)
        assert heard[0].filename == __file__
    if "coef_" not in told:
        assert_allclose(model.coef_, Theirs().fit(X, y).coef_, atol=1e-9)
    model.predict(X), model._repr_mimebundle_()
    assert not caplog.text

    with warnings.catch_warnings(action="error"):
        scores = (X - model.xbar_) @ model.coef_.T + model.intercept_
    assert_array_equal(scores.argmax(axis=1), Theirs().fit(X, y).predict(X))
    assert "apply to X - xbar_" in caplog.text


def test_float32_rows_far_from_the_origin_keep_their_probabilities():
    X, y = classes()
    X = (X + 1000).astype(np.float32)
    expected = Theirs(solver="lsqr").fit(X.astype(float), y).predict_proba(X)
    assert_allclose(LDA(solver="lsqr").fit(X, y).predict_proba(X), expected, atol=2e-3)


def test_a_model_of_format_5_opens_and_takes_more_rows():
    X, y = np.sin(np.arange(160).reshape(40, 4) ** 1.5), np.arange(40) % 3
    model = ddr.load_model(Path(__file__).parents[1] / "persistence/released/model-5-lda.zip")
    theirs = Theirs(solver="eigen", shrinkage=0.2)
    assert_same_model(model, theirs.fit(X[:25], y[:25]), X)
    assert_same_model(model.partial_fit(X[25:], y[25:]), theirs.fit(X, y), X)


def test_a_model_is_saved_once_its_estimator_is_unset(tmp_path):
    X, y = unlike_classes()
    model = LDA(solver="eigen", covariance_estimator=covariance.OAS()).fit(X, y)
    with pytest.raises(ddr.InputError, match="covariance_estimator"):
        ddr.save_model(model, tmp_path / "lda.zarr")
    ddr.save_model(model.set_params(covariance_estimator=None), tmp_path / "lda.zarr")
    theirs = Theirs(solver="eigen", covariance_estimator=covariance.OAS()).fit(X, y)
    assert_same_model(ddr.load_model(tmp_path / "lda.zarr"), theirs, X)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"shrinkage": "auto"}, "pools the classes"), ({"covariance_estimator": Diagonal()}, "OAS")],
)
def test_a_second_pass_beyond_the_budget_is_refused_before_the_first(options, remedy, budget):
    def unread(block):
        raise AssertionError

    X = da.zeros((100_000, 200), chunks=(2000, -1)).map_blocks(unread, meta=np.empty((0, 0)))
    budget(100_000_000)
    with pytest.raises(ddr.InputError, match=remedy):
        LDA(solver="lsqr", **options).fit(X, np.arange(100_000) % 100)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "qr"}, "solver is 'qr'"),
        ({"solver": "svd", "shrinkage": 0.1}, "takes no `shrinkage`"),
        ({"tol": -1}, "tol is -1"),
        ({"store_covariance": "yes"}, "store_covariance is 'yes'"),
        ({"covariance_estimator": covariance.OAS()}, "needs solver='eigen'"),
        ({"solver": "lsqr", "covariance_estimator": "oas"}, "covariance_estimator is 'oas'"),
        ({"solver": "lsqr", "covariance_estimator": Diagonal(), "shrinkage": 0.1}, "only one"),
        ({"solver": "lsqr", "covariance_estimator": ddr.PCA()}, "no finite covariance_"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ddr.InputError, match=message):
        LDA(**options).fit(*classes())


def test_a_solver_in_scikit_learns_position_is_to_be_named():
    with pytest.raises(ddr.InputError, match="Give solver='lsqr' by name"):
        LDA("lsqr").fit(*classes())
