"""Maps and several variables, by flags and in job files."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

from tests.support.fields import two_fields, write_fields

JOB = """
[input]
store = "in"
key = ["sst", "slp"]
variable_scale = "total_variance"
[[step]]
method = "pca"
n_components = 2
[output]
store = "by-job"
maps = "correlation"
"""
FLAGS = "--key sst,slp --variable-scale total_variance --n-components 2 --maps correlation"


def assert_correlations(store, fields):
    found = xr.open_zarr(store).compute()
    for name, field in fields.items():
        expected = xr.corr(found["embedding"], field, "time")
        assert_allclose(found[f"components_{name}"], expected, atol=1e-9)
        assert found[f"components_{name}"].long_name.startswith("Correlation")


@pytest.mark.filterwarnings("ignore:Degrees of freedom::numpy")  # from xarray's corr, over land
def test_correlation_maps_of_two_variables(run):
    fields, new = two_fields(), two_fields(24, seed=1)
    write_fields(fields, "in", [(12, 6, 8), (9, 2, 5)])
    Path("job.toml").write_text(JOB)
    assert run(f"reduce in out {FLAGS} --time-range 2000/2001 --model m")[0] == 0
    assert run("run job.toml")[0] == 0
    for store in ("out", "by-job"):
        assert_correlations(store, fields)
    assert "up to date" in run("run job.toml")[1]
    assert "a parameter or model has changed" in run("run job.toml --maps covariance")[2]
    stages = json.loads(run(f"plan in {FLAGS} --json")[1])["plan"]["stages"]
    assert (stages[0]["name"], stages[-1]["name"]) == ("total-variance", "correlation-maps")

    write_fields(new.isel(time=slice(18)), "new", [(6, 6, 8), (6, 4, 5)])
    assert run("transform m new scores --maps correlation")[0] == 0
    later = new.isel(time=slice(18, None))
    later.to_zarr("new", append_dim="time", consolidated=False, write_empty_chunks=True)
    assert "6 rows are new" in run("transform m new scores --maps correlation --append")[1]
    assert_correlations("scores", new)
    zarr.open_array("new/slp")[0] = np.ones((4, 5))
    assert "written again" in run("transform m new scores --append")[2]


@pytest.mark.parametrize("method", ["neighbors", "scale"])
def test_maps_need_a_reducer(method, run):
    write_fields(two_fields(), "in")
    Path("job.toml").write_text(JOB.replace('"pca"\nn_components = 2', f'"{method}"'))
    status, _, err = run("run job.toml")
    assert (status, "output.maps are stored beside" in err) == (2, True)


@pytest.mark.filterwarnings("ignore:Degrees of freedom::numpy")  # from xarray's corr, over land
def test_another_run_is_prepared_once_for_its_scores_and_maps(run):
    write_fields(two_fields(), "in")
    other = two_fields(seed=1)
    other["sst"][:, 0, :3] = np.nan
    write_fields(other, "other")
    assert run(f"reduce in out {FLAGS} --climatology monthly --model m")[0] == 0
    flags = "--own-climatology --absent-features mean --maps correlation"
    status, _, err = run(f"transform m other scores {flags}")
    assert (status, err.count("census (pass")) == (0, 2)
    anomalies = other.groupby("time.month") - other.groupby("time.month").mean()
    assert_correlations("scores", anomalies)
    stages = json.loads(run(f"plan other --apply m {flags} --json")[1])["plan"]["stages"]
    assert [each["name"] for each in stages[:2]] == ["absent-features", "census"]
