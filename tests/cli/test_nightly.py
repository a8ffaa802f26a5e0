"""The example of a job that labels each night's stores."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr
from tests.support.data import decaying, snapshot, stored
from tests.support.fields import cells, write_cells
from tests.support.manual import ROOT

EMBED = """\
[input]
store = "*.zarr"

[[step]]
method = "transform"
model = "model.zarr"

[output]
store = "out.zarr"
append = true
"""


def test_three_nights(run, tmp_path):
    for name in ("atlas.toml", "nightly.toml"):
        shutil.copy(ROOT / "examples" / name, name)
    atlas = cells(300)
    atlas.obs["cell_type"] = atlas.obs["kind"]
    write_cells(atlas, "atlas.zarr", values_in_chunk=2000)
    assert run("run atlas.toml")[0] == 0
    samples = {day: cells(30 + day, seed=day) for day in (2, 1, 3)}

    def night(*days):
        for day in days:
            write_cells(samples[day], f"incoming/day-{day}.zarr", values_in_chunk=500)
        status, out, err = run("run nightly.toml")
        assert status == 0, err
        return out

    assert "predictions for 32 rows" in night(2)
    before = snapshot(tmp_path)
    assert ("up to date" in night(), snapshot(tmp_path)) == (True, before)
    assert "(64 rows are new)" in night(3, 1)  # the first day's is late
    assert "up to date" in night()

    found = xr.open_zarr("labels.zarr")
    assert_array_equal(found["sample"], np.concatenate([at.obs_names for at in samples.values()]))
    assert_array_equal(found["label"], np.concatenate([at.obs["kind"] for at in samples.values()]))
    homes = [Path(at).parent.name for at in found["store"].values]
    assert homes == [f"day-{day}.zarr" for day, own in samples.items() for _ in range(len(own))]

    model = zarr.open_group("atlas-model.zarr")
    for name, array in model.arrays():
        if "edges" in array.attrs:  # of the index, which only a night with work reads
            shutil.rmtree(f"atlas-model.zarr/{name}/c", ignore_errors=True)
    assert "up to date" in night()
    write_cells(cells(9), "incoming/day-4.zarr", values_in_chunk=500)
    status, _, err = run("run nightly.toml")
    assert (status, "atlas-model.zarr is damaged" in err) == (2, True), err


@pytest.fixture
def embedded(run):
    """The job has run on x.zarr, and then with a.zarr. Its pattern also fits its own stores."""
    ddr.save_model(model := ddr.PCA(2).fit(decaying()), "model.zarr")
    Path("job.toml").write_text(EMBED)
    assert run("run job.toml")[0] == 0
    stored(decaying(30, seed=1), "a.zarr", (25, 12))
    assert "(30 rows are new)" in run("run job.toml")[1]
    return model


@pytest.mark.filterwarnings("ignore:New rows lie far")
def test_overwrite_starts_anew_in_sorted_order(embedded, run):
    early, late = (embedded.transform(rows) for rows in (decaying(), decaying(30, seed=1)))
    assert_allclose(zarr.open("out.zarr")["embedding"], np.r_[early, late], atol=1e-9)
    assert run("run job.toml --overwrite")[0] == 0
    assert_allclose(zarr.open("out.zarr")["embedding"], np.r_[late, early], atol=1e-9)
    assert "up to date" in run("run job.toml")[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda: shutil.rmtree("x.zarr"), "x.zarr, which is gone"),
        (lambda: Path("a.zarr").rename("b.zarr"), "a.zarr, which is gone"),
        (lambda: zarr.open_array("x.zarr").set_basic_selection(119, 5), "x.zarr has been written"),
        (lambda: zarr.open_array("a.zarr").set_basic_selection(29, 5), "have other scores"),
        (lambda: zarr.open_array("x.zarr").append(decaying(5)), "x.zarr has 125 rows, and had"),
    ],
)
def test_a_store_that_changed_or_went_is_refused(change, message, embedded, run, tmp_path):
    change()
    stored(decaying(30, seed=2), "tonight.zarr", (25, 12))
    before = snapshot(tmp_path)
    status, _, err = run("run job.toml")
    assert (status, message in err, "another output.store" in err) == (2, True, True), err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model =", "modle =", "Did you mean model?"),
        ('model = "model.zarr"', "", "needs a line such as model"),
        ("[[step]]", "log1p = true\n[[step]]", "Leave out input.log1p"),
        ("[[step]]", "labels = 'kind'\n[[step]]", "Leave out input.labels"),
        ("append", "model = 'again'\nappend", "fits no model"),
        ("append", "overwrite = true\nappend", "Leave out in_place and overwrite"),
    ],
)
def test_mistakes(old, new, message, run):
    Path("job.toml").write_text(EMBED.replace(old, new))
    status, _, err = run("run job.toml")
    assert (status, message in err) == (2, True), err


def test_an_untouched_store_is_not_read_again(embedded, run):
    chunk = Path("a.zarr/c/1/0")  # which is not full
    status = chunk.stat()
    chunk.write_bytes(bytes(status.st_size))  # reading it would fail
    os.utime(chunk, ns=(status.st_atime_ns, status.st_mtime_ns))
    stored(decaying(9, seed=2), "tonight.zarr", (25, 12))
    assert "(9 rows are new)" in run("run job.toml")[1]
