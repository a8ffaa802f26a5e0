"""Several variables side by side, against NumPy on their joined columns."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support.fields import ocean, two_fields, write_fields
from tests.support.stores import WatchedStore

pytestmark = pytest.mark.filterwarnings("ignore:.*NaN in every")
KEYS = ["sst", "slp"]
STEPS = {"climatology": "monthly", "weights": "coslat", "variable_scale": "total_variance"}


def flat(field):
    return field.values.reshape(len(field), -1)


def prepared(fields, base):
    """Give weighted anomalies from `base`, each variable over its total deviation in that."""
    columns = []
    for name, latitude in zip(KEYS, ("lat", "y"), strict=True):
        means = base[name].groupby("time.month").mean()
        weights = np.sqrt(np.cos(np.radians(base[latitude])))
        own, known = ((at[name].groupby("time.month") - means) * weights for at in (fields, base))
        columns.append(flat(own) / np.sqrt(float(known.var("time", ddof=1, skipna=False).sum())))
    return np.nan_to_num(np.hstack(columns))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("chunks", "solver"),
    [
        ([(12, 6, 8), (8, 4, 5)], "covariance_eigh"),
        ([(36, 2, 3), (36, 1, 5)], "gram"),
        ([(9, 6, 8), (36, 2, 2)], "gram"),
        (None, "auto"),
    ],
    ids=["by time", "by space", "crosswise", "dataset"],
)
def test_two_grids_from_the_fit_to_new_data(chunks, solver, tmp_path):
    fields, new = two_fields(), two_fields(14, seed=1)
    given = write_fields(fields, tmp_path / "x", chunks) if chunks else fields.chunk(time=20)
    X = ddr.open_matrix(given, KEYS, **STEPS)
    ddr.save_model(ddr.PCA(24, svd_solver=solver).fit(X), tmp_path / "model")
    pca, rows = ddr.load_model(tmp_path / "model"), prepared(fields, fields)
    assert_allclose(pca.explained_variance_, np.linalg.svd(rows)[1][:24] ** 2 / 35)
    assert_allclose(pca.transform(new[KEYS[::-1]]), prepared(new, fields) @ pca.components_.T, 1e-6)
    xr.testing.assert_allclose(ddr.reconstruct(pca, X), fields[KEYS], rtol=1e-11)
    found = ddr.to_xarray(pca, ddr.open_matrix(given, KEYS), maps="covariance")
    anomalies = fields.groupby("time.month") - fields.groupby("time.month").mean()
    score = found["embedding"].compute()
    for name in KEYS:
        expected = xr.cov(score / score.std("time", ddof=1), anomalies[name], "time")
        xr.testing.assert_allclose(found[f"components_{name}"], expected, atol=1e-8)
        assert found[f"components_{name}"].units == fields[name].units


def test_each_chunk_is_read_once_for_the_scale(tmp_path, small_blocks):
    store = WatchedStore(LocalStore(write_fields(two_fields(), tmp_path, [(12, 3, 4), (18, 2, 5)])))
    ddr.open_matrix(store, KEYS, variable_scale="total_variance")
    assert {count for key, count in store.reads.items() if key[:3] in KEYS} == {1}


def test_chunks_that_cross_still_fit_a_small_budget(tmp_path, budget):
    values = np.random.default_rng(0).normal(size=(2, 200, 20, 30))
    fields = xr.Dataset(
        {key: (["time", "y", "x"], own) for key, own in zip(KEYS, values, strict=True)}
    )
    X = ddr.open_matrix(write_fields(fields, tmp_path, [(20, 20, 30), (200, 5, 30)]), KEYS)
    budget(1_500_000)
    assert_allclose(ddr.StandardScaler().fit(X).mean_, values.mean(axis=1).ravel(), atol=1e-12)


def test_a_dataset_goes_straight_to_a_model_without_its_static_variables():
    fields = two_fields()
    bounds = ("time", "nv"), np.ones((36, 2))
    more = fields.assign(area=np.cos(fields.lat + fields.lon) + 2, time_bnds=bounds)
    pca = ddr.PCA(2).fit(more)
    assert_allclose(pca.mean_, np.hstack([flat(fields[key]).mean(axis=0) for key in KEYS]))
    X = ddr.open_matrix(more, weights={"sst": "area"}, var_mask={"slp": fields.y > 0})
    north = fields["slp"].sel(y=fields.y > 0)
    assert_allclose(X, np.hstack([flat(fields["sst"] * more["area"]), flat(north)]))
    assert_allclose(ddr.open_matrix(more, "slp"), flat(fields["slp"]))


def test_axes_of_one_name_are_shared_or_told_apart(tmp_path):
    fine = ocean(land=False).assign_coords(level=500)
    groups = {"a": fine, "b": fine[:, ::2].assign_coords(level=850) ** 2}
    for year in (0, 1):
        for group, field in groups.items():
            part = field[24 * year :][:24]
            part.to_zarr(tmp_path / f"{year}", group=group, mode="a", consolidated=False)
    X = ddr.open_matrix([tmp_path / "0", tmp_path / "1"], ["a/sst", "b/sst"])
    pca = ddr.PCA(2).fit(X)
    ddr.write_embedding(pca.transform(X), tmp_path / "out", model=pca)
    for found in (ddr.to_xarray(pca, X), xr.open_zarr(tmp_path / "out")):
        assert found["components_a_sst"].dims == ("component", "lat", "lon")
        assert found["components_b_sst"].dims == ("component", "lat_b_sst", "lon")
        assert (found["level"], found["level_b_sst"]) == (500, 850)
        assert_allclose(flat(found["components_b_sst"]), pca.components_[:, 48:])
    titles = [ax.get_title() for ax in ddr.plot.components(pca, 1, figure=Figure()).axes]
    assert [title.split()[-1] for title in titles] == ["(a_sst)", "(b_sst)"]


def test_variables_whose_times_differ_are_refused(tmp_path):
    fields = two_fields()
    later = fields["slp"].assign_coords(time=ocean(36, start="2000-02").time)
    for number, other in enumerate([later, later[:30]]):
        apart = fields[["sst"]].assign(slp=other.rename(time="time2"))
        for given in (apart, write_fields(apart, tmp_path / f"{number}")):
            with pytest.raises(ddr.InputError, match="times or samples of 'slp' differ"):
                ddr.open_matrix(given, None if given is apart else KEYS)
    padded = xr.merge([fields["sst"], later], join="outer")
    for missing in ("raise", "drop"):
        with pytest.raises(ddr.InputError, match="times of the variables differ"):
            ddr.PCA(2).fit(ddr.open_matrix(padded, missing=missing))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": []}, "at least one"),
        ({"key": ["sst", "sst"]}, "each once"),
        ({"key": ["sst", "spl"]}, "no 'spl'"),
        ({"key": ["sst", "area"]}, "needs those of the samples"),
        ({"weights": np.ones((6, 8))}, "For the variable 'slp'"),
        ({"weights": {"msl": "coslat"}}, "names 'msl'"),
        ({"variable_scale": "std"}, "variable_scale is 'std'"),
        ({"key": ["sst", "ice"], "variable_scale": "total_variance"}, "cannot divide ice"),
    ],
)
def test_wrong_options(options, message):
    fields = two_fields()
    fields = fields.assign(area=fields["sst"][0].drop_vars("time"), ice=0 * fields["slp"])
    with pytest.raises(ddr.InputError, match=message):
        ddr.open_matrix(fields, **options)


def test_new_data_need_the_variables_of_the_model():
    fields = two_fields()
    pca = ddr.PCA(2).fit(fields)
    for X, message in [
        (ddr.open_matrix(fields, KEYS[::-1]), "in that order"),
        (fields["sst"], "has one variable"),
        (fields.assign_coords(y=fields.y + 1), "'slp' in X"),
    ]:
        with pytest.raises(ddr.InputError, match=message):
            pca.transform(X)
    with pytest.warns(ddr.QualityWarning, match="cancels variable_scale"):
        ddr.PCA(2, scale=True).fit(ddr.open_matrix(fields, variable_scale="total_variance"))


def test_a_released_model_of_two_variables():
    pca = ddr.load_model(Path(__file__).parents[1] / "persistence/released/model-4-variables.zip")
    fields, new = two_fields(), two_fields(14, seed=1)
    vectors = np.linalg.svd(prepared(fields, fields))[2][:3]
    assert_allclose(abs(pca.transform(new)), abs(prepared(new, fields) @ vectors.T), atol=1e-9)
    assert ddr.reconstruct(pca, new)["slp"].units == "Pa"
