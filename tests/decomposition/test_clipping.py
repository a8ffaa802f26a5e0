"""`PCA(max_value=)`, against scanpy's definition written out in NumPy."""

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose
from sklearn import decomposition

import dask_dimred as ddr
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.numerics.moments import Moments
from tests.support.data import sparse_blocks

pytestmark = pytest.mark.usefixtures("small_blocks")
PASSES = {"covariance_eigh": 2, "gram": 2, "full": 2}
every_solver = pytest.mark.parametrize("solver", [*PASSES, "randomized"])
FORMS = {
    "dense": lambda values: da.from_array(values, (40, 17)),
    "sparse": lambda values: sparse_blocks(values, (35, 17)),
    "in-memory": sp.csr_array,
}


def genes(seed=0, density=0.06):
    """Zero lies below the bounds of column 0 and above those of column 1. Column 2 is constant."""
    rng = np.random.default_rng(seed)
    values = rng.gamma(1, 3, (120, 40)) * (rng.random((120, 40)) < density)
    values[:, :2] = rng.normal([30, -30], size=(120, 2)) * (rng.random((120, 2)) < 0.96)
    values[:, 2] = 7
    return values


def scaled(values, like):
    deviation = like.std(axis=0, ddof=1)
    return np.clip((values - like.mean(axis=0)) / np.where(deviation > 0, deviation, 1), -3, 3)


def clipping(solver="auto", **options):
    return ddr.PCA(4, svd_solver=solver, scale=True, max_value=3, random_state=0, **options)


@every_solver
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("density", [0.06, 0.5])
@pytest.mark.filterwarnings("ignore:New rows lie far")  # so that many of their values are clipped
def test_it_is_the_pca_of_the_clipped_values(solver, form, density):
    values, new = genes(0, density), 2 * genes(1, density)
    assert (np.abs(scaled(values, values)[:, :2]) == 3).any(axis=0).all()
    ours = clipping(solver, tol=1e-7).fit(FORMS[form](values))
    theirs = decomposition.PCA(4, svd_solver="full").fit(scaled(values, values))
    for name in ("components_", "explained_variance_", "explained_variance_ratio_"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-7, err_msg=name)
    scores = theirs.transform(scaled(new, values))
    assert_allclose(ours.transform(FORMS[form](new)), scores, atol=1e-6)
    back = (ours.inverse_transform(scores) - values.mean(axis=0)) / ours.scale_
    assert_allclose(back, theirs.inverse_transform(scores), atol=1e-6)
    assert ours.n_passes_ == PASSES.get(solver, 1 + ours.n_iter_)


@every_solver
def test_float32_far_from_the_origin_with_a_column_left_out(solver):
    values = (genes(density=0.3) + 1e5).astype(np.float32)
    expected = decomposition.PCA(4, svd_solver="full").fit_transform(
        scaled(*[values.astype(float)] * 2)
    )
    values = np.insert(values, 5, np.nan, axis=1)
    with pytest.warns(ddr.QualityWarning, match="1 column"):
        scores = clipping(solver, tol=1e-7).fit_transform(values)
    assert scores.dtype == np.float32
    assert_allclose(scores, expected, atol=1e-4)


@every_solver
def test_weights_apply_after_clipping(solver, tmp_path):
    values, weights = genes(), np.linspace(0, 2, 40)
    zarr.create_array(tmp_path / "x.zarr", data=values)
    X = ddr.open_matrix(tmp_path / "x.zarr", weights=weights)
    expected = decomposition.PCA(4).fit_transform(scaled(values, values) * weights)
    assert_allclose(clipping(solver, tol=1e-7).fit_transform(X), expected, atol=1e-6)


def test_moments_that_are_known_save_their_pass(tmp_path):
    values = genes()
    zarr.create_array(tmp_path / "x.zarr", data=values)
    X = ddr.open_matrix(tmp_path / "x.zarr")
    assert ddr.plan(clipping("covariance_eigh"), X).passes == (2, 2)
    as_matrix(X).data.moments = Moments(120, values.mean(axis=0), 120 * values.var(axis=0))
    model = clipping("covariance_eigh").fit(X)
    expected = decomposition.PCA(4).fit(scaled(values, values))
    assert_allclose(model.explained_variance_, expected.explained_variance_)
    assert model.n_passes_ == 1


def test_an_infinity_is_refused_and_not_clipped():
    model, values = clipping().fit(genes()), genes()
    values[3, 9] = np.inf
    for use in (model.transform, clipping().fit):
        with pytest.raises(ddr.InputError, match="infinity at row 3, column 9"):
            use(values)


@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, True, "10"])
def test_a_wrong_bound_is_refused(value):
    with pytest.raises(ddr.InputError, match="max_value is"):
        ddr.PCA(scale=True, max_value=value).fit(genes())


def test_a_bound_needs_scaling():
    with pytest.raises(ddr.InputError, match="scale is False"):
        ddr.PCA(max_value=10).fit(genes())
