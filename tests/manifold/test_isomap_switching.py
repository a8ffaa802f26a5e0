"""scikit-learn's parameters and attributes of Isomap."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import manifold
from sklearn.datasets import load_digits

import dask_dimred as ddr
from tests.support.data import values_of
from tests.support.manifolds import roll

X = roll(500)[0]


def isomap(**options):
    return ddr.Isomap(
        **{"n_neighbors": 8, "short_circuits": "ignore", "random_state": 0, **options}
    )


@pytest.mark.filterwarnings("ignore:Parameter p is found in metric_params")
@pytest.mark.parametrize(
    "options",
    [
        {"metric": "minkowski", "p": 1},
        {"metric": "minkowski", "metric_params": {"p": 1}},
        {"neighbors_algorithm": "kd_tree", "path_method": "FW", "n_jobs": -1},
        {"eigen_solver": "arpack", "tol": 1e-12, "max_iter": 5000},
        {"n_neighbors": None, "radius": np.inf},
        manifold.Isomap(n_neighbors=8).get_params(),
    ],
    ids=["p", "metric_params", "tree", "arpack", "endless radius", "defaults"],
)
def test_parameters_mean_what_they_do_in_scikit_learn(options, tmp_path):
    theirs = manifold.Isomap(**{"n_neighbors": 8, **options}).fit(X)
    ddr.save_model(isomap(**options).fit(X), tmp_path / "m.zarr")
    model = ddr.load_model(tmp_path / "m.zarr")
    assert_allclose(model.embedding_, theirs.embedding_, atol=1e-6)
    assert_allclose(model.reconstruction_error(), theirs.reconstruction_error())
    assert_allclose(model.dist_matrix_, theirs.dist_matrix_, atol=1e-9)


def test_a_power_with_the_default_metric_is_used_and_that_is_said():
    with pytest.warns(UserWarning, match="Set metric='minkowski'"):
        found = isomap(p=1).fit_transform(X)
    assert_allclose(found, manifold.Isomap(n_neighbors=8, p=1).fit_transform(X), atol=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"metric": np.subtract},
        {"p": 0.5},
        {"metric_params": {"w": [1, 2, 3]}},
        {"eigen_solver": "lobpcg"},
        {"path_method": "BF"},
        {"tol": -1},
        {"max_iter": 0},
        {"n_jobs": 0},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_values_are_refused_by_name(options):
    with pytest.raises(ddr.InputError, match=f"^{next(iter(options))} "):
        isomap(**options).fit(X)


def test_the_attributes_that_scripts_use(form):
    model, theirs = isomap().fit(form(X)), manifold.Isomap(n_neighbors=8).fit(X)
    assert_allclose(model.dist_matrix_, theirs.dist_matrix_, atol=1e-9)
    for name in ("eigenvalues_", "eigenvectors_"):
        ours = values_of(getattr(model.kernel_pca_, name))
        assert_allclose(ours, getattr(theirs.kernel_pca_, name), atol=1e-9)
    for queries, k in ((X[:20] + 0.1, None), (None, 11)):
        found = model.nbrs_.kneighbors(queries, k, return_distance=False)
        assert_array_equal(values_of(found), theirs.nbrs_.kneighbors(queries, k)[1])


def test_a_missing_sample_is_blank_among_the_path_lengths():
    gappy = xr.DataArray(np.insert(X, 7, np.nan, axis=0), dims=("time", "x"))
    with pytest.warns(ddr.LeftOutWarning):
        lengths = isomap().fit(gappy).dist_matrix_
    expected = manifold.Isomap(n_neighbors=8).fit(X).dist_matrix_
    for axis in (0, 1):
        expected = np.insert(expected, 7, np.nan, axis=axis)
    assert_allclose(lengths, expected, atol=1e-9)


@pytest.fixture(scope="module")
def digits():
    rows = load_digits().data[:1200]
    return rows, manifold.Isomap(n_neighbors=12).fit(rows).reconstruction_error()


@pytest.mark.parametrize("landmarks", ["uniform", "farthest"])
def test_landmarks_estimate_the_error_and_have_no_full_matrix(digits, landmarks):
    model = isomap(n_neighbors=12, n_landmarks=200, landmarks=landmarks)
    assert_allclose(
        model.fit(da.from_array(digits[0], 500)).reconstruction_error(), digits[1], rtol=0.1
    )
    with pytest.raises(AttributeError, match="n_landmarks=1200"):
        _ = model.dist_matrix_
    del model.reconstruction_error_  # as an earlier release saved it
    with pytest.raises(ddr.InputError, match="Fit it again"):
        model.reconstruction_error()
