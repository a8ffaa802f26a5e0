"""`transform --append` on stores that grow."""

import os
import shutil
import warnings
from pathlib import Path

import anndata
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import dask_dimred as ddr
from tests.support.data import decaying, snapshot, stored
from tests.support.fields import cells, ocean, write_cells, write_field

APPEND = "transform m x.zarr out --append"


def check(*inputs, **options):
    expected = ddr.to_xarray(ddr.load_model("m"), ddr.open_matrix(list(inputs), **options))
    found = xr.open_zarr("out")["embedding"]
    assert_allclose(found, expected["embedding"], atol=1e-9)
    return found


@pytest.mark.parametrize("first", ["reduce x.zarr out --n-components 2 --model m", APPEND])
def test_only_the_new_rows_are_read(first, run, tmp_path):
    if first == APPEND:
        ddr.save_model(ddr.PCA(2).fit(decaying()), "m")
    assert run(first)[0] == 0
    for count in (3, 60):
        zarr.open_array("x.zarr", mode="r+").append(decaying(count, seed=count))
        early = tmp_path / "x.zarr/c/0/0"
        sound, status = early.read_bytes(), early.stat()

        def replace(content, early=early, status=status):
            early.write_bytes(content)
            os.utime(early, ns=(status.st_atime_ns, status.st_mtime_ns))

        replace(bytes(len(sound)))  # reading it would fail
        assert f"({count} rows are new)" in run(APPEND)[1]
        replace(sound)
        check("x.zarr")
    assert "up to date" in run(APPEND)[1]


def test_the_digests_in_released_outputs_are_still_made_so(run):
    """If these changed, no output of an earlier release could be added to."""
    zarr.create_array("x.zarr", data=np.eye(5, 3), chunks=(2, 3), compressors=None, overwrite=True)
    for chunk in Path("x.zarr").glob("c/*/0"):
        os.utime(chunk, (0, 0))
    shutil.copy(Path(__file__).parents[1] / "persistence/released/model-1.zip", "m.zip")
    assert run("transform m.zip x.zarr out --absent-chunks ignore")[0] == 0
    record = zarr.open_group("out", mode="r").attrs["dimred_run"]
    assert record["model_id"] == "881fe52c705f65073c68a7b414f6b097"
    assert record["extent"]["parts"][0]["states"] == ["1d33bfac0070e7214e4e0a4f261fbebc"]


def _edit(row):
    return lambda: zarr.open_array("x.zarr", mode="r+").set_basic_selection(row, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_edit(3), "has been written again"),
        (_edit(119), "some of the last 20 have other scores"),
        (lambda: zarr.open_array("x.zarr", mode="r+").resize((110, 12)), "has 110 rows, and had"),
        (
            lambda: ddr.save_model(ddr.PCA(2).fit(decaying(seed=1)), "m", overwrite=True),
            "model has",
        ),
        (lambda: ddr.write_embedding(np.ones((120, 2)), "out", overwrite=True), "does not record"),
    ],
)
def test_a_changed_model_or_earlier_row_is_refused(change, message, run, tmp_path):
    run("reduce x.zarr out --n-components 2 --model m")
    zarr.open_array("x.zarr", mode="r+").append(decaying(9))
    change()
    before = snapshot(tmp_path)
    status, _, err = run(APPEND)
    assert (status, message in err, "overwrite" in err) == (2, True, False), err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "line",
    [
        "transform m tonight.zarr out --append",
        "transform m tonight.zarr x.zarr out --append",
        "transform m tonight.zarr out",
        "transform other tonight.zarr out",
        "reduce tonight.zarr out --n-components 2",
    ],
)
def test_no_advice_would_erase_the_rows_of_another_store(line, run, tmp_path):
    stored(decaying(30, seed=1), "tonight.zarr", (25, 12))
    ddr.save_model(ddr.PCA(2).fit(decaying(seed=2)), "other")
    run("reduce x.zarr out --n-components 2 --model m")
    status, _, err = run(line)
    assert (status, "overwrite" in err, f"{tmp_path}/x.zarr" in err) == (2, False, True), err
    assert ("--append with the stores" in err) == line.startswith("transform m")


def test_no_advice_would_erase_rows_in_python_or_once_the_input_has_lost_them(run, tmp_path):
    run("reduce x.zarr out --n-components 2 --model m")
    tonight = ddr.open_matrix(stored(decaying(30), "tonight.zarr", (25, 12)).store)
    with pytest.raises(ddr.InputError, match=r"made from .*x\.zarr, so choose another path\.$"):
        ddr.write_embedding(tonight, "out")
    with pytest.raises(ddr.InputError, match="overwrite=True"):
        ddr.write_embedding(ddr.open_matrix("x.zarr"), "out")
    zarr.open_array("x.zarr", mode="r+").resize((100, 12))
    err = run("transform m x.zarr out")[2]
    assert ("120 rows, and this run has 100" in err, "overwrite" in err) == (True, False), err
    next(filter(Path.is_file, tmp_path.glob("out/embedding/**/*0"))).unlink()
    err = run(APPEND)[2]
    assert ("lacks chunks" in err, "overwrite" in err) == (True, False), err


def test_an_input_that_has_grown_is_told_of_append(run):
    run("reduce x.zarr out --n-components 2 --model m")
    zarr.open_array("x.zarr", mode="r+").append(decaying(9))
    assert "Pass --append" in run("transform m x.zarr out")[2]
    assert "--overwrite" in run("reduce x.zarr out --n-components 2")[2]


def test_a_change_in_a_small_component_is_seen(run):
    rows = (np.random.default_rng(0).normal(size=(130, 3)) * [1e5, 1, 0.1]).astype("f4")
    array = zarr.create_array("x.zarr", data=rows, chunks=(100, 3), overwrite=True)
    run("reduce x.zarr out --n-components 3 --model m")
    array[110, 1] += 10
    array.append(rows[:20])
    assert "have other scores" in run(APPEND)[2]


def test_only_new_samples_that_are_missing_are_told_of(run):
    field = ocean(60, land=False)
    field[[7, 50]] = np.nan
    write_field(field[:45], "a.zarr")
    write_field(field[45:], "b.zarr")
    run("reduce a.zarr out --n-components 2 --model m")
    status, _, err = run("transform m a.zarr b.zarr out --append --strict")
    assert (status, "1 new row(s) are NaN" in err) == (1, True)
    run("reduce a.zarr out --n-components 2 --model m --missing drop --overwrite")
    assert run("transform m a.zarr b.zarr out --append --strict")[0] == 0


def test_months_that_xarray_appends(run):
    field = ocean(60)
    write_field(field[:45], "sst.zarr")
    run("reduce sst.zarr out --n-components 2 --model m --climatology monthly")
    with warnings.catch_warnings(action="ignore"):
        field[45:].to_zarr("sst.zarr", append_dim="time")
    assert "(15 rows are new)" in run("transform m sst.zarr out --append")[1]
    xr.testing.assert_equal(check("sst.zarr")["time"], field["time"])
    zarr.open_array("sst.zarr/time", mode="r+")[0] = 40
    assert "'time' differs" in run("transform m sst.zarr out --append")[2]


def test_sparse_cells_that_grow_and_then_a_further_store(run):
    more = cells(30, seed=1)
    write_cells(cells(), "a.zarr")
    write_cells(cells(seed=2), "b.zarr")
    run("reduce a.zarr out --n-components 2 --model m --log1p --obs-mask good")
    with warnings.catch_warnings(action="ignore"):
        root = zarr.open_group("a.zarr", mode="r+", use_consolidated=False)
        anndata.io.sparse_dataset(root["X"]).append(more.X)
        anndata.io.write_elem(root, "obs", anndata.concat([cells(), more]).obs)
    for inputs in (["a.zarr"], ["a.zarr", "b.zarr"]):
        status, out, err = run(f"transform m {' '.join(inputs)} out --append --obs-mask good")
        assert (status, "rows are new" in out) == (0, True), err
        check(*inputs, obs_mask="good")
    assert "others are selected" in run("transform m a.zarr b.zarr out --append")[2]
    assert run("transform m b.zarr a.zarr out --append --obs-mask good")[0] == 2
