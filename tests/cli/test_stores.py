"""The options that choose and prepare data, and results in place."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

from tests.support.data import snapshot
from tests.support.fields import (
    cells,
    logged,
    ocean,
    read_cells,
    sea_cells,
    write_cells,
    write_field,
)

STEPS = "--obs-mask good --normalize-total 100 --log1p --var-mask variable"


@pytest.mark.filterwarnings("default:.* NaN in every column")
def test_from_counts_to_a_graph_in_place_and_on_to_new_cells(run):
    data, new = cells(), cells(20, layout="csc", seed=1)
    write_cells(data, "cells.zarr")
    write_cells(new, "new.zarr", 2)
    assert run(f"reduce cells.zarr --in-place --n-components 3 --model m {STEPS}")[0] == 0
    assert run("neighbors cells.zarr --in-place --key obsm/X_pca -k 4")[0] == 0
    assert run("transform m new.zarr --in-place --obs-mask good")[0] == 0
    theirs = PCA(3).fit(logged(data))
    for name, own in {"new.zarr": new, "cells.zarr": data}.items():
        found = read_cells(name)[own.obs["good"]]
        assert_allclose(found.obsm["X_pca"], theirs.transform(logged(own)), atol=1e-9)
    assert (np.diff(found.obsp["distances"].indptr) == 4).all()
    status, _, errors = run("reduce cells.zarr --in-place --n-components 2")
    assert (status, "--overwrite" in errors, "pass 1" in errors) == (2, True, False)


def test_labels_come_from_the_obs_of_several_stores(run):
    for seed in (0, 1):
        write_cells(cells(seed=seed), f"{seed}.zarr")
    line = f"reduce 0.zarr 1.zarr out --method lda --labels kind --n-components 2 {STEPS}"
    assert run(line)[0] == 0
    found = xr.open_zarr("out")
    assert [name[-8:] for name in found.attrs["dimred_run"]["inputs"]] == ["0.zarr/X", "1.zarr/X"]
    kinds = [int(name.rpartition("-")[2]) % 3 for name in found["sample"].values]
    within = np.mean([found["embedding"].values[np.equal(kinds, k)].var(0) for k in range(3)], 0)
    assert (found["embedding"].values.var(axis=0) > 3 * within).all()


@pytest.mark.filterwarnings("default:9 column")
def test_eofs_are_fitted_on_a_period_and_written_for_all_times(run):
    field, new = ocean(), ocean(5, start="2040-03", seed=1)
    write_field(field.transpose("lat", "lon", "time"), "sst.zarr", (3, 3, 48))
    write_field(xr.merge([new, new.rename("other")]), "new.zarr")
    steps = "--sample-dims time --time-range /2002 --climatology monthly --weights coslat"
    assert run(f"reduce sst.zarr out --n-components 2 --model m {steps}")[0] == 0
    assert run("transform m new.zarr later")[0] == 0

    def prepared(values):
        anomalies = values.groupby("time.month") - field[:36].groupby("time.month").mean()
        return sea_cells(anomalies * np.sqrt(np.cos(np.radians(field["lat"]))))

    theirs = PCA(2).fit(prepared(field[:36]))
    for name, values in {"out": field, "later": new}.items():
        found = xr.open_zarr(name)
        assert_allclose(found["embedding"], theirs.transform(prepared(values)), atol=1e-9)
        assert_allclose(sea_cells(found["components"]), theirs.components_, atol=1e-9)
        xr.testing.assert_equal(found["time"], values["time"])

    write_field(new[:, ::-1], "flipped.zarr")
    status, _, errors = run("transform m flipped.zarr never")
    assert (status, "'lat' differs" in errors) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("x.zarr --in-place", "is for the X, layers and obsm of AnnData"),
        ("cells.zarr out --in-place", "--in-place"),
        ("cells.zarr", "OUTPUT"),
        ("cells.zarr --in-place --model cells.zarr/m", "lies inside the input"),
        ("cells.zarr out --time-range 1991", "START/STOP"),
        ("cells.zarr out --climatology monthly", "for dense data"),
        ("cells.zarr out --storage-option hunter2", "give NAME=VALUE"),
        ("cells.zarr x.zarr out", "has 12 features"),
    ],
)
def test_mistakes_change_nothing(words, message, run, tmp_path):
    write_cells(cells(9), "cells.zarr")
    before = snapshot(tmp_path)
    status, _, errors = run(f"reduce {words} --n-components 2")
    assert (status, message in errors, "hunter2" in errors) == (2, True, False)
    assert snapshot(tmp_path) == before
