import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import manifold
from sklearn.manifold._locally_linear import barycenter_kneighbors_graph

import dask_dimred as ddr
from tests.support.data import decaying, sheet, stored, values_of
from tests.support.manifolds import roll, signed_like, worst_r2

METHODS = ["standard", "modified", "ltsa"]


def lle(**options):
    return ddr.LocallyLinearEmbedding(**{"n_neighbors": 12, "random_state": 0, **options})


@pytest.mark.parametrize("method", [*METHODS, "hessian"])
@pytest.mark.parametrize("X", [roll(800)[0], sheet(400, 20)], ids=["factorised", "dense-and-wide"])
def test_the_exact_solver_is_scikit_learns(method, X, form):
    options = {"n_neighbors": 12, "n_components": 2 + (X.shape[1] > 3), "method": method}
    theirs = manifold.LocallyLinearEmbedding(eigen_solver="dense", **options).fit(X)
    model = lle(**options)
    Z = values_of(model.fit_transform(form(X)))
    signs = np.sign((Z * theirs.embedding_).sum(axis=0))
    assert model.eigen_solver_ == "exact"
    assert_allclose(Z * signs, theirs.embedding_, atol=1e-7)
    assert model.reconstruction_error_ == pytest.approx(theirs.reconstruction_error_, rel=1e-4)
    new = X[:50] + 0.01
    assert_allclose(values_of(model.transform(form(new))) * signs, theirs.transform(new), atol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"eigen_solver": "arpack", "tol": 0, "max_iter": 900, "n_jobs": -1},
        {"eigen_solver": "dense", "method": "hessian", "hessian_tol": 1e-9},
        {"eigen_solver": "dense", "method": "modified", "modified_tol": 1e-9},
    ],
)
def test_scikit_learns_parameters_give_its_result(options):
    X = roll(600)[0]
    theirs = manifold.LocallyLinearEmbedding(n_neighbors=12, random_state=0, **options).fit(X)
    model = ddr.LocallyLinearEmbedding(**theirs.get_params(), n_landmarks=50).fit(X)
    assert model.eigen_solver_ == "exact"
    assert_allclose(signed_like(model.embedding_, theirs.embedding_), theirs.embedding_, atol=1e-6)


@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
def test_under_a_huge_modified_tol_the_weights_are_not_reflected():
    X = roll(400)[0]
    usual, huge = (lle(method="modified", modified_tol=tol).fit(X) for tol in (1e-12, 100))
    assert huge.reconstruction_error_ > 100 * usual.reconstruction_error_


@pytest.mark.parametrize("method", METHODS)
def test_with_every_row_a_landmark_both_solvers_agree(method):
    X = roll(700)[0]
    expected = lle(method=method).fit_transform(X)
    Z = lle(method=method, eigen_solver="landmark").fit_transform(X)
    assert_allclose(Z, expected, atol=1e-6)


@pytest.mark.parametrize("method", ["modified", "ltsa"])
@pytest.mark.parametrize("solver", ["exact", "landmark"])
def test_a_roll_is_unrolled(method, solver, form):
    X, truth = roll(4400)
    model = lle(method=method, eigen_solver=solver, n_landmarks=600)
    Z = values_of(model.fit_transform(form(X[:4000])))
    assert worst_r2(np.vstack([Z, model.transform(X[4000:])]), truth) > 0.97
    assert_allclose(Z.T @ Z, np.eye(2), atol=1e-8)
    assert_allclose(Z.mean(axis=0), 0, atol=1e-8)
    assert (model.eigen_solver_, model.n_landmarks_) == (solver, 600 * (solver == "landmark"))


@pytest.mark.parametrize("solver", ["exact", "landmark"])
def test_the_reconstruction_error_is_over_all_rows(solver):
    X = sheet(2500)
    model = lle(eigen_solver=solver, n_landmarks=200, target_recall=1).fit(X)
    errors = model.embedding_ - barycenter_kneighbors_graph(X, 12) @ model.embedding_
    assert model.reconstruction_error_ == pytest.approx((errors**2).sum(), rel=1e-5)


@pytest.mark.parametrize("solver", ["exact", "landmark"])
def test_many_batches_on_workers_give_the_result_from_memory(solver, client, tmp_path, budget):
    X = roll(12_000)[0]
    model = lle(method="modified", eigen_solver=solver, n_landmarks=300, target_recall=1)
    expected = model.fit_transform(X)
    budget(120_000_000 if solver == "exact" else 30_000_000)
    stored(X, tmp_path / "x.zarr", (1700, 3))
    Z = model.fit_transform(ddr.open_matrix(tmp_path / "x.zarr")).compute()
    assert_allclose(signed_like(Z, expected), expected, atol=1e-6)


@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
def test_a_factorisation_that_would_not_fit_is_not_started(budget, monkeypatch):
    def refuse(*_, **__):
        raise AssertionError("the factorisation started")

    monkeypatch.setattr("dask_dimred.numerics.manifold.bottom.splu", refuse)
    budget(40_000_000)
    cloud = da.from_array(decaying(5000, 20, ratio=0.95), 1000)
    assert lle(n_landmarks=100).fit(cloud).eigen_solver_ == "landmark"
    with pytest.raises(ddr.InputError, match=r"needs at least [\d.]+ MiB .* has 38.15 MiB"):
        lle(eigen_solver="exact").fit(cloud)
    with pytest.raises(ddr.InputError, match="exact eigensolver cannot run"):
        lle(eigen_solver="arpack").fit(cloud)
    with pytest.raises(AssertionError, match="the factorisation started"):
        lle(n_landmarks=100).fit(da.from_array(roll(5000)[0], 1000))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("solver", ["exact", "landmark"])
def test_two_far_blobs_are_reported_and_told_apart(method, solver):
    X = np.vstack([sheet(400), sheet(300, seed=1) + 100])
    model = lle(method=method, eigen_solver=solver, n_landmarks=200)
    with pytest.warns(ddr.QualityWarning, match="2 connected components, of 400, 300 rows"):
        Z = model.fit_transform(X)
    assert np.isfinite(Z).all()
    assert_allclose(np.abs(Z[:, 0]), np.repeat([3, 4], [400, 300]) / np.sqrt(8400), atol=1e-5)


@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("solver", ["exact", "landmark"])
def test_a_row_repeated_more_often_than_it_has_neighbours(method, solver):
    X = sheet(700)
    X = np.vstack([X, np.repeat(X[:1], 30, axis=0)])
    model = lle(method=method, eigen_solver=solver, n_landmarks=300)
    Z = model.fit_transform(X)
    assert_allclose(Z.T @ Z, np.eye(2), atol=1e-6)
    assert np.ptp(Z[700:], axis=0).max() < 0.05 * np.ptp(Z)
    assert np.isfinite(model.transform(X[-3:])).all()


@pytest.mark.parametrize("method", ["standard", "modified"])
def test_rows_buried_in_their_copies_are_reported(method):
    X = sheet(700)
    with pytest.warns(ddr.QualityWarning, match="31 rows have only copies of themselves"):
        lle(method=method).fit(np.vstack([X, np.repeat(X[:1], 30, axis=0)]))


def test_landmarks_are_judged_only_if_they_are_used(budget):
    X = da.from_array(np.tile(roll(1600)[0], (2, 1)), 1000)
    lle(n_neighbors=24, method="ltsa", n_landmarks=2000).fit(X)
    budget(20_000_000)
    with pytest.warns(ddr.QualityWarning, match=r"holds only \d+ landmarks, and not the usual"):
        lle(method="modified", eigen_solver="landmark").fit(da.from_array(roll(3200)[0], 1000))


def test_closed_groups_are_reported():
    X = sheet(700)
    X = np.vstack([X, np.repeat(X[:2], 30, axis=0)])
    with pytest.warns(ddr.QualityWarning, match="2 groups of rows"):
        lle(eigen_solver="landmark").fit(X)
    with pytest.warns(ddr.QualityWarning, match="2 groups of rows .* drop repeated rows"):
        model = lle().fit(X)
    assert model.eigenvalues_[0] < 1e-18 < model.eigenvalues_[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "laplacian"}, "method is 'laplacian'"),
        ({"method": "hessian", "n_neighbors": 9, "n_components": 3}, "needs at least 10"),
        ({"method": "hessian", "hessian_tol": 0}, "hessian_tol is 0"),
        ({"modified_tol": -1}, "modified_tol is -1"),
        ({"tol": np.nan}, "tol is nan"),
        ({"max_iter": 0}, "max_iter is 0"),
        ({"n_jobs": 0}, "n_jobs is 0"),
        ({"eigen_solver": "qr"}, "eigen_solver is 'qr'"),
        ({"reg": 0}, "reg is 0"),
        ({"n_components": 13}, "12 feature"),
        ({"method": "ltsa", "n_neighbors": 3}, "needs at least 4"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ddr.InputError, match=message):
        lle(**options).fit(decaying())
