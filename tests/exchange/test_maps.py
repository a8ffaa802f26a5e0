"""Correlation and covariance maps, against NumPy and against the published ones of eofs."""

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support.fields import cells, ocean, write_cells, write_field
from tests.support.stores import WatchedStore

pytestmark = pytest.mark.filterwarnings("ignore:.*NaN in every")
KINDS = ("correlation", "covariance")


def by_formula(values, scores, kind):
    values, scores = np.asarray(values), np.asarray(scores)
    present = ~np.isnan(scores[:, 0])
    rows, k = values.reshape(len(values), -1)[present], scores.shape[1]
    with np.errstate(invalid="ignore"):
        matrix = np.cov(scores[present], rows, rowvar=False)
        deviation = np.sqrt(matrix.diagonal())
        found = matrix[:k, k:] / deviation[:k, None] / (deviation[k:] if kind == KINDS[0] else 1)
    return found.reshape(k, *values.shape[1:])


def anomalies(field, base):
    return field.groupby("time.month") - base.groupby("time.month").mean()


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("model", "chunks"),
    [
        (ddr.PCA(3), (10, 6, 8)),
        (ddr.PCA(3, scale=True), (48, 2, 3)),
        (ddr.PCA(3, whiten=True, rotation="varimax"), (20, 3, 4)),
        (ddr.PCA(5, svd_solver="randomized", tol=0.5, random_state=0), (24, 6, 8)),
        (ddr.TruncatedSVD(3), (24, 6, 8)),
        (make_pipeline(ddr.StandardScaler(), ddr.PCA(2)), (24, 6, 8)),
        (ddr.KernelPCA(2), (24, 6, 8)),
    ],
    ids=["plain", "scaled", "rotated", "randomized", "svd", "pipeline", "kernel"],
)
def test_maps_of_the_training_data_and_of_others(model, chunks, tmp_path):
    field, other = ocean(), ocean(seed=1) + 1
    field[7] = other[:11] = np.nan
    steps = {"climatology": "monthly", "weights": "coslat"}
    X = ddr.open_matrix(write_field(field, tmp_path / "x", chunks), **steps)
    new = ddr.open_matrix(write_field(other, tmp_path / "y", chunks))
    model.fit(X)
    for kind in KINDS:
        for given, values in ((X, field), (new, other), (other.chunk(time=20), other)):
            found = ddr.to_xarray(model, given, maps=kind)
            expected = by_formula(anomalies(values, field), found["embedding"], kind)
            assert_allclose(found["components"], expected, atol=1e-9)


def test_maps_of_sparse_counts(tmp_path):
    data = cells()
    X = ddr.open_matrix(write_cells(data, tmp_path), log1p=True, var_mask="variable")
    pca = ddr.PCA(2).fit(X)
    found = ddr.to_xarray(pca, X, maps="correlation")
    expected = by_formula(np.log1p(data.X.toarray()), found["embedding"], "correlation")
    assert_allclose(found["components"], np.where(data.var["variable"], expected, np.nan))


@pytest.mark.parametrize("scale", [False, True])
def test_a_constant_cell_and_a_pole_have_no_correlation(scale):
    field = ocean(land=False).assign_coords(lat=np.linspace(-90, 60, 6))
    field[:, 3, 3] = 271.4
    X = ddr.open_matrix(field, weights="coslat")
    pca, blank = ddr.PCA(2, scale=scale).fit(X), np.zeros((6, 8), bool)
    blank[0] = True
    assert_array_equal(ddr.to_xarray(pca, X, maps="covariance")["components"][1].isnull(), blank)
    blank[3, 3] = True
    assert_array_equal(ddr.to_xarray(pca, X, maps="correlation")["components"][1].isnull(), blank)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("kind", "scale", "reopened", "passes"),
    [
        ("covariance", False, False, 0),
        ("correlation", True, False, 0),
        ("correlation", False, False, 0),
        ("covariance", False, True, 1),
    ],
)
def test_the_passes(kind, scale, reopened, passes, tmp_path):
    store = WatchedStore(LocalStore(write_field(ocean(), tmp_path)))
    X = ddr.open_matrix(store, weights="coslat")
    pca = ddr.PCA(2, scale=scale).fit(X)
    store.reads.clear()
    ddr.to_xarray(pca, ddr.open_matrix(store) if reopened else X, maps=kind)
    assert store.reads["sst/c/1/0/0"] == passes


@pytest.mark.parametrize("scale", [False, True])
def test_correlations_of_a_model_from_before_it_kept_the_variances(scale):
    X = ddr.open_matrix(ocean(), weights="coslat")
    pca = ddr.PCA(2, scale=scale).fit(X)
    del pca.var_
    found = ddr.to_xarray(pca, X, maps="correlation")
    assert_allclose(found["components"], by_formula(ocean(), found["embedding"], "correlation"))


def test_results_are_labelled():
    pca = ddr.PCA(2).fit(ocean())
    found = ddr.to_xarray(pca, ocean(), maps="covariance")
    assert found["component"].values.tolist() == [0, 1]
    units = {name: own.attrs["units"] for name, own in found.items() if own.attrs["long_name"]}
    assert units == {"embedding": "K", "components": "K", "explained_variance_ratio": "1"}
    whitened = ddr.to_xarray(ddr.PCA(2, whiten=True).fit(ocean()), ocean(), maps="correlation")
    assert {own.attrs["units"] for own in whitened.values()} == {"1"}


def test_the_pictures():
    field = ocean()
    pca = ddr.PCA(2).fit(ddr.open_matrix(field, weights="coslat"))
    for kind, X, label in [
        ("covariance", None, "Covariance (K)"),
        ("correlation", field, "Correlation"),
    ]:
        ax = ddr.plot.components(pca, maps=kind, X=X, figure=Figure()).axes[1]
        (mesh,) = ax.collections
        expected = by_formula(field, pca.transform(field), kind)[1]
        assert_allclose(mesh.get_array().filled(np.nan), expected)
        assert mesh.norm.vmin == -mesh.norm.vmax
        assert mesh.colorbar.ax.get_ylabel() == label
        assert f"{pca.explained_variance_ratio_[1]:.1%}" in ax.get_title()
    (bars,) = ddr.plot.spectrum(pca, ax=Figure().subplots()).collections
    ends = np.array(bars.get_segments())[..., 1] / pca.explained_variance_ratio_[:, None]
    assert_allclose(ends, [[1 - 24**-0.5, 1 + 24**-0.5]] * 2)


def test_maps_that_cannot_be_made():
    pca = ddr.PCA(2).fit(ocean())
    with pytest.raises(ddr.InputError, match="maps is 'regression'"):
        ddr.to_xarray(pca, ocean(), maps="regression")
    with pytest.raises(ddr.InputError, match="Give them as X"):
        ddr.plot.components(ddr.TruncatedSVD().fit(ocean()), maps="correlation")
    with pytest.raises(ddr.InputError, match="at least 2 samples"):
        ddr.to_xarray(pca, ocean(1), maps="covariance")


@pytest.mark.parametrize("weighting", ["equal", "latitude", "area"])
def test_the_published_solutions(weighting, real_data):
    def published(name):
        return np.load(real_data / f"climate/eofs_reference/{name}.npy")

    field = xr.DataArray(published("sst"), dims=["time", "lat", "lon"])
    weights = None if weighting == "equal" else published(f"weights.{weighting}")
    X = ddr.open_matrix(field, weights=weights)
    pca = ddr.PCA(14).fit(X)
    signs = np.sign((pca.transform(field) * published(f"pcs.{weighting}")).sum(axis=0))
    sea = np.where(np.isnan(field[0]), np.nan, 1)  # eofs has a covariance of zero over land
    for kind, name in zip(KINDS, ("eofscor", "eofscov"), strict=True):
        for given in (X, field):
            found = ddr.to_xarray(pca, given, maps=kind)["components"] * signs[:, None, None]
            assert_allclose(found, published(f"{name}.{weighting}") * sea, rtol=0, atol=1e-6)
    errors = published(f"errors.{weighting}")
    assert_allclose(pca.explained_variance_error_, errors, rtol=0, atol=1e-6)
    found = ddr.reconstruct(pca, X, [0, 1, 4]) - field.mean("time")
    assert_allclose(found, published(f"rcon.{weighting}"), rtol=0, atol=1e-6)
