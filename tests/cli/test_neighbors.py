"""The command `neighbors`."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr
from tests.support import exact
from tests.support.data import decaying, sheet, snapshot, stored


def test_the_rows_of_the_input_and_then_new_rows(run):
    status, out, _ = run("neighbors x.zarr out.zarr -k 4 --metric cosine")
    assert status == 0
    assert "4 neighbours of 120 rows (exact)" in out
    result, expected = xr.open_zarr("out.zarr"), exact.nearest(decaying(), 4, metric="cosine")
    assert_allclose(result["distances"], expected[0], atol=1e-12)
    assert_array_equal(result["indices"], expected[1])
    assert (result.attrs["metric"], result.attrs["recall"]) == ("cosine", 1)

    new = xr.Dataset({"X": (("cell", "gene"), decaying(30, seed=1))}, {"cell": 7 * np.arange(30)})
    new.to_zarr("new.zarr", consolidated=False)
    assert run("neighbors x.zarr out.zarr --query new.zarr --overwrite")[0] == 0
    result = xr.open_zarr("out.zarr")
    assert_array_equal(result["indices"], exact.nearest(decaying(), 15, new["X"].values)[1])
    assert_array_equal(result["cell"], new["cell"])


def test_an_approximate_search_stores_its_recall(run):
    stored(sheet(), "sheet.zarr", (700, 12))
    line = "neighbors sheet.zarr out.zarr --param algorithm=partition --param target_recall=0.9"
    assert "(recall 0.9" in run(line)[1]
    result = xr.open_zarr("out.zarr")
    found = exact.recall(result["indices"].values, exact.all_distances(sheet()))
    assert result.attrs["recall"] == pytest.approx(found, abs=0.01)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("neighbors x.zarr out.zarr -k 120", "not its own neighbour"),
        ("neighbors x.zarr out.zarr --metric cosin", "Did you mean 'cosine'"),
        ("neighbors x.zarr out.zarr --param n_neighbors=3", "with -k"),
        (
            "neighbors x.zarr out.zarr --query narrow.zarr",
            "--query as the input: the input has 3 features",
        ),
        ("neighbors x.zarr out.zarr --query-key X", "Give that too"),
        ("neighbors x.zarr new.zarr/out --query new.zarr", "inside"),
        (
            "neighbors narrow.zarr out.zarr --metric cosine",
            "In the input, row 0 (counting from 0) is all",
        ),
        ("transform search.zarr x.zarr out.zarr", "reduces no rows"),
    ],
)
def test_bad_input_changes_nothing(run, tmp_path, line, message):
    stored(np.zeros((20, 3)), "narrow.zarr", (20, 3))
    stored(decaying(20), "new.zarr", (20, 12))
    ddr.save_model(ddr.NearestNeighbors().fit(decaying()), "search.zarr")
    before = snapshot(tmp_path)
    status, out, err = run(line)
    assert (status, out) == (2, "")
    assert message in err
    assert snapshot(tmp_path) == before
