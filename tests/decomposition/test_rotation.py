"""`PCA(rotation="varimax")`."""

import itertools

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.exceptions import ConvergenceWarning

import dask_dimred as ddr
from dask_dimred.errors import BudgetError
from dask_dimred.numerics import varimax
from dask_dimred.numerics.varimax import _sums_of
from tests.support.data import decaying


def regions(k=3, noise=0.4):
    """Give a field in which each of k related series drives 8 cells of its own."""
    rng = np.random.default_rng(0)
    series = (rng.normal(size=(90, k)) + 0.5 * rng.normal(size=(90, 1))) * np.arange(k + 1, 1, -1)
    return np.repeat(series, 8, axis=1) + noise * rng.normal(size=(90, 8 * k)) + 20


def kaisers_loadings(values, k):
    """Rotate pair after pair by the angle of Kaiser's formula (1958), and give sorted rows."""
    plain = decomposition.PCA(k, svd_solver="full").fit(values)
    loadings = plain.components_ * plain.explained_variance_[:, None] ** 0.5
    lengths = np.linalg.norm(loadings, axis=0)
    for p, q in list(itertools.combinations(range(k), 2)) * 50:
        pair = loadings[p] + 1j * loadings[q]
        squares = (pair / lengths) ** 2
        pair *= np.exp(-0.25j * np.angle(np.mean(squares**2) - squares.mean() ** 2))
        loadings[p], loadings[q] = pair.real, pair.imag
    loadings = loadings[np.argsort(-np.square(loadings).sum(axis=1))]
    return loadings * np.sign(loadings[range(k), np.abs(loadings).argmax(axis=1)])[:, None]


def loadings_of(model):
    return model.components_ * model.explained_variance_[:, None] ** 0.5


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram", "randomized", "full"])
@pytest.mark.parametrize(("k", "noise"), [(2, 1e-3), (3, 0.4), (5, 3)])
def test_the_loadings_are_those_of_kaisers_formula(solver, k, noise):
    values = regions(k, noise)
    model = ddr.PCA(k, rotation="varimax", svd_solver=solver, tol=1e-8, random_state=0)
    model.fit(da.from_array(values, (50, 11)))
    assert_allclose(loadings_of(model), kaisers_loadings(values, k), atol=2e-3)


def test_a_monopole_and_a_dipole_become_two_regions():
    """The unrotated pair is a minimum of the criterion, where its slope is zero too."""
    whole, contrast = np.array([[1, 1, -1, -1], [1, -1, 1, -1]]) * [[2], [1]]
    values = np.repeat(np.column_stack([whole + contrast, whole - contrast]), 3, axis=1)
    model = ddr.PCA(2, rotation="varimax").fit(values)
    assert_allclose(model.explained_variance_ratio_, [0.5, 0.5])


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("options", [{}, {"scale": True}, {"scale": True, "max_value": 2}])
def test_scores_variances_and_the_inverse_agree(whiten, options):
    values = regions()
    model = ddr.PCA(3, rotation="varimax", whiten=whiten, **options).fit(values)
    plain, scores = ddr.PCA(3, **options).fit(values), model.transform(values)
    variances = np.ones(3) if whiten else model.explained_variance_
    assert_allclose(np.cov(scores.T), np.diag(variances), atol=1e-9)
    assert_allclose(
        model.inverse_transform(scores), plain.inverse_transform(plain.transform(values))
    )
    assert_allclose(np.linalg.norm(model.components_, axis=1), 1)
    assert_allclose(model.singular_values_**2 / 89, model.explained_variance_)
    assert_allclose(model.explained_variance_ratio_.sum(), plain.explained_variance_ratio_.sum())
    assert_allclose(model.noise_variance_, plain.noise_variance_)


def test_a_saved_model_and_an_output_agree(tmp_path):
    values = regions().astype(np.float32)
    model = ddr.PCA(3, rotation="varimax").fit(values)
    ddr.save_model(model, tmp_path / "model")
    loaded = ddr.load_model(tmp_path / "model")
    ddr.write_embedding(loaded.transform(values), tmp_path / "out", model=loaded)
    out, plain = xr.open_zarr(tmp_path / "out"), decomposition.PCA(3).fit(values.astype(float))
    back = out["embedding"].values @ out["components"].values + values.mean(axis=0)
    assert back.dtype == np.float32
    assert_allclose(back, plain.inverse_transform(plain.transform(values)), atol=1e-4)
    shares = out["embedding"].values.var(axis=0) / values.var(axis=0).sum()
    assert_allclose(out["explained_variance_ratio"], shares, rtol=1e-4)


def test_land_and_null_components_take_no_part():
    values = regions(3, noise=0)
    with pytest.warns(ddr.QualityWarning, match="rank 3|1 column"):
        model = ddr.PCA(5, rotation="varimax").fit(np.insert(values, 0, np.nan, axis=1))
    expected = np.pad(kaisers_loadings(values, 3), ((0, 2), (1, 0)))
    assert_allclose(loadings_of(model), expected, atol=2e-3)


@pytest.mark.parametrize("n_components", [1, 0.1])
def test_one_component_is_refused(n_components):
    with pytest.raises(ddr.InputError, match="needs at least 2"):
        ddr.PCA(n_components, rotation="varimax").fit(regions())


def test_another_rotation_is_refused():
    with pytest.raises(ddr.InputError, match="rotation is 'promax'"):
        ddr.PCA(2, rotation="promax").fit(regions())


def test_a_rotation_that_stops_short_warns(monkeypatch):
    monkeypatch.setattr(varimax, "MAX_ITERATIONS", 1)
    with pytest.warns(ConvergenceWarning, match="varimax"):
        ddr.PCA(3, rotation="varimax").fit(regions())


def test_the_memory_is_refused_before_any_pass():
    X = da.zeros((40, 10**6), chunks=(40, 10**4)).map_blocks(lambda _: 1 / 0, meta=np.empty((0, 0)))
    model = ddr.PCA(10, svd_solver="gram", rotation="varimax")
    little = dask.config.set({"dimred.memory-limit": "400MB"})
    with little, pytest.raises(BudgetError, match="'varimax' needs"):
        model.fit(X)


def test_choosing_by_variance_goes_by_the_unrotated_shares():
    shares = decomposition.PCA().fit(regions()).explained_variance_ratio_.cumsum()
    found = ddr.select_n_components(
        ddr.PCA(rotation="varimax"), regions(), candidates=[2, 3], variance=shares[1] - 0.001
    )
    assert found.n_components == 2


def test_flags_and_job_keys_clip_and_rotate(run, tmp_path):
    (tmp_path / "job.toml").write_text(
        '[input]\nstore = "x.zarr"\n[output]\nstore = "job.zarr"\n[[step]]\nmethod = "pca"\n'
        'n_components = 3\nscale = true\nmax_value = 2\nrotation = "varimax"\n'
    )
    flags = "--param scale=true --param max_value=2 --param rotation=varimax"
    assert run(f"reduce x.zarr flags.zarr --n-components 3 {flags}")[0] == 0
    assert run("run job.toml")[0] == 0
    values = decaying()
    scaled = np.clip((values - values.mean(axis=0)) / values.std(axis=0, ddof=1), -2, 2)
    expected = np.square(kaisers_loadings(scaled, 3)).sum(axis=1)
    for name in ("flags.zarr", "job.zarr"):
        assert_allclose(xr.open_zarr(name)["embedding"].values.var(0, ddof=1), expected, rtol=1e-3)


@pytest.mark.parametrize("d", [60, 3000], ids=["by rows", "by fourth moments"])
def test_the_sums_that_the_iteration_climbs_by(d):
    rng = np.random.default_rng(0)
    rows, turn = rng.normal(size=(d, 6)), np.linalg.qr(rng.normal(size=(6, 6)))[0]
    turned, sums = rows @ turn, _sums_of(rows)
    np.testing.assert_allclose(sums(turn, 1), turned.T @ turned**3, atol=1e-9)
    np.testing.assert_allclose(sums(turn, 2), (turned**2).T @ turned**2)
