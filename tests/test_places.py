"""Messages name a gene, a time, a place or an id, where the data have them."""

import pickle

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr

import dask_dimred as ddr
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.data.places import Places
from dask_dimred.engine.data.source import source_of
from tests.support.data import decaying


def field(calendar="standard"):
    time = xr.date_range("2001-01-01", periods=24, freq="MS", calendar=calendar)
    axes = {"time": time, "lat": np.float32([-10.1, 0, 10.1]), "lon": [100, 110, 120, 130]}
    return xr.DataArray(decaying(24).reshape(24, 3, 4), axes, name="sst")


def opened(data, path, **options):
    data.to_dataset().chunk(time=7, lon=2).to_zarr(path, consolidated=False)
    return ddr.open_matrix(path, **options)


def counts(path, value, sparse=sp.csr_matrix):
    X = np.random.default_rng(0).poisson(3, (30, 8)).astype("f4")
    X[21, 5] = value
    obs = pd.DataFrame({"good": np.arange(30) > 9}, pd.Index([f"c{i}" for i in range(30)], object))
    var = pd.DataFrame({"used": np.arange(8) > 2}, pd.Index([f"g{i}" for i in range(8)], object))
    obs["kind"] = pd.Categorical(["T"] * 30, pd.Index(["T"], object))
    anndata.AnnData(sparse(X), obs, var).write_h5ad(path)
    return path


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_a_bad_value_of_a_field_in_a_fit_and_in_a_lazy_result(calendar, tmp_path):
    data = field(calendar)
    model = ddr.PCA(2).fit(data)
    data[14, 2, 1] = np.inf
    X, where = opened(data, tmp_path), r"at time 2002-03-01, lat 10\.1, lon 110\. "
    for work in (lambda: ddr.PCA(2).fit(X), lambda: ddr.PCA(2).fit(data)):
        with pytest.raises(ddr.InputError, match=where):
            work()
    with pytest.raises(ddr.InputError, match=where):
        pickle.loads(pickle.dumps(model.transform(X))).compute()


def test_gaps_of_a_field():
    data = field()
    data[:, 0] = data[[1, 3]] = np.nan
    with pytest.warns(ddr.LeftOutWarning) as caught:
        ddr.PCA(2).fit(data)
    land, months = (str(each.message) for each in caught)
    assert "lat -10.1, lon 110; lat -10.1, lon 120; and 1 more. " in land
    assert "out: time 2001-02-01; time 2001-04-01. " in months

    data[20, 1, 3] = np.inf  # found among the rows that are left
    with pytest.raises(ddr.InputError, match=r"at time 2002-09-01, lat 0, lon 130\. "):
        ddr.PCA(2).fit(data.chunk(time=5))
    data[20, 1, 3] = np.nan
    with pytest.raises(ddr.InputError, match="such as lat 0, lon 130 in 1 of 22 samples"):
        ddr.PCA(2).fit(data)


def test_several_variables_and_pixels_under_a_mask():
    data = field()
    places = Places.of(as_matrix(xr.Dataset({"sst": data, "slp": data})))
    assert places.column(12 + 6) == "'slp' at lat 0, lon 120"
    image, wet = xr.DataArray(data.values.copy(), dims=["band", "y", "x"]), np.eye(3, 4) == 0
    image[5, 2, 1] = np.inf
    X = ddr.open_matrix(image, sample_dims=["y", "x"], obs_mask=wet)
    with pytest.raises(ddr.InputError, match=r"at y\[2\], x\[1\], column 5 \(counting from 0\)"):
        ddr.PCA(2).fit(X)


@pytest.mark.parametrize("sparse", [sp.csr_matrix, sp.csc_matrix, np.asarray])
@pytest.mark.parametrize(
    ("value", "steps"),
    [
        (np.inf, {}),
        (-3, {"log1p": True}),
        (-3, {"normalize_total": 10}),
        (-3, {"normalize_total": "median"}),
        (-3, {"normalize_total": 10, "log1p": True, "highly_variable": 3}),
    ],
)
def test_a_cell_and_a_gene_among_those_selected(value, steps, sparse, tmp_path):
    path = counts(tmp_path / "x.h5ad", value, sparse)
    with pytest.raises(ddr.InputError, match=r"at sample 'c21', feature 'g5'\. "):
        ddr.PCA(2).fit(ddr.open_matrix(path, obs_mask="good", var_mask="used", **steps))


def test_a_mistaken_mask_is_told_by_a_cell_and_by_the_columns_of_obs(tmp_path):
    path = counts(tmp_path / "x.h5ad", 0)
    with pytest.raises(ddr.InputError, match="has 'T' at sample 'c0'"):
        ddr.open_matrix(path, obs_mask="kind")
    with pytest.raises(ddr.InputError, match=r"Did you mean kind\?.* 'obs/kind' \(30,\)\.$"):
        ddr.open_matrix(path, obs_mask="kinds")


def test_a_row_that_has_no_label_or_no_direction():
    data = xr.DataArray(decaying(20), {"doc": list("abcdefghijklmnopqrst")}, ["doc", "v"])
    data[2] = np.nan
    with pytest.raises(ddr.InputError, match=r"y is missing.* at doc 'h'\. "):
        ddr.KNeighborsRegressor().fit(data, np.where(np.arange(20) == 7, np.nan, 1))
    data[9] = 0
    with pytest.raises(ddr.InputError, match="doc 'j' is all zeros"):
        ddr.NearestNeighbors(metric="cosine").fit(data)


def test_the_columns_of_a_data_frame():
    table = pd.DataFrame(decaying(20)[:, :3], columns=["age", "height", "weight"])
    with pytest.warns(ddr.LeftOutWarning, match=r"left out: 'height'\. "):
        model = ddr.PCA(1).partial_fit(table.assign(height=np.nan))
    with pytest.raises(ddr.InputError, match="feature 'height' is NaN throughout the earlier"):
        model.partial_fit(table)


def test_ids_from_a_store_name_a_row_of_any_lazy_result(tmp_path):
    n = 2**16 + 1  # more than a graph would carry as values
    values = np.random.default_rng(0).normal(size=(n, 2))
    model = ddr.PCA(1).fit(values)
    values[60_000, 1] = np.nan
    data = xr.DataArray(values, {"doc": ("row", 7 * np.arange(n))}, ["row", "v"], "vectors")
    data.to_dataset().to_zarr(tmp_path, consolidated=False)
    Z = model.transform(ddr.open_matrix(tmp_path, ids="doc"))
    with pytest.raises(ddr.InputError, match="at doc 420000, column 1 "):
        Z.compute()
    assert len(source_of(2 * Z).inputs) == 1

    data["doc"] = "row", da.from_array(data["doc"].values)
    carried = Places.of(as_matrix(ddr.open_matrix(data.chunk(), ids="doc"))).for_tasks()
    assert len(pickle.dumps(carried)) < 10_000
