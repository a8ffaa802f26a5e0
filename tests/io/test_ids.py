"""The column that names the rows reaches every output."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_array_equal

import dask_dimred as ddr
from tests.support.data import decaying
from tests.support.fields import cells, ocean, write_cells, write_field

LARGE = 2**60  # no float holds the numbers around it


def documents(path, ids, seed=0):
    group = zarr.open_group(path, mode="w")
    group.create_array("vectors", data=decaying(len(ids), seed=seed), chunks=(25, 12))
    group.create_array("wanted", data=np.arange(len(ids)) % 3 > 0)
    text = isinstance(ids[0], str)
    made = group.create_array("doc", shape=len(ids), dtype=str if text else ids.dtype, chunks=(17,))
    made[:] = ids
    return path


def written(X, path):
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), path)
    return xr.open_zarr(path)["embedding"]


@pytest.mark.parametrize("ids", [LARGE + np.arange(90), np.array([f"é{at}" for at in range(90)])])
def test_ids_follow_joined_and_selected_rows_through_two_outputs(ids, tmp_path):
    parts = [documents(tmp_path / "a", ids[:60]), documents(tmp_path / "b", ids[60:], seed=1)]
    X = ddr.open_matrix(parts, ids="doc", obs_mask="wanted")
    expected = ids[np.arange(90) % 3 > 0].tolist()
    assert written(X, tmp_path / "out")["doc"].values.tolist() == expected
    again = written(ddr.open_matrix(tmp_path / "out"), tmp_path / "again")
    assert again["doc"].values.tolist() == expected
    assert again.attrs["dimred_ids"] == "doc"


def test_a_column_of_obs_goes_beside_the_names_of_the_cells(tmp_path):
    data = cells()
    data.obs["barcode"] = pd.array(LARGE + np.arange(90), dtype="Int64")
    data.obs["sample"] = [f"s{at % 4}" for at in range(90)]
    write_cells(data, tmp_path / "x")
    found = written(ddr.open_matrix(tmp_path / "x", ids="barcode"), tmp_path / "out")
    assert found["barcode"].values.tolist() == data.obs["barcode"].tolist()
    found = written(ddr.open_matrix(tmp_path / "x", ids="obs/sample"), tmp_path / "other")
    assert found["sample_"].values.tolist() == data.obs["sample"].tolist()
    assert found["sample"].values.tolist() == data.obs_names.tolist()


def test_a_coordinate_serves_as_ids(tmp_path):
    field = ocean(land=False)
    write_field(field, tmp_path / "x")
    found = written(ddr.open_matrix(tmp_path / "x", ids="time"), tmp_path / "out")
    assert found.attrs["dimred_ids"] == "time"
    assert_array_equal(found["time"], field["time"])
    with pytest.raises(ValueError, match="along one dimension"):
        ddr.open_matrix(tmp_path / "x", ids="time", sample_dims=["lat", "lon"])


def test_a_row_without_an_id_is_refused_and_nothing_is_written(tmp_path):
    data = cells()
    data.obs["barcode"] = pd.array([None if at == 71 else at for at in range(90)], dtype="Int64")
    write_cells(data, tmp_path / "x")
    with pytest.raises(ValueError, match=r"'barcode' in .*x has no value in row 71"):
        written(ddr.open_matrix(tmp_path / "x", ids="barcode"), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_unsuitable_ids_are_refused_on_opening(tmp_path):
    numbers = documents(tmp_path / "a", np.arange(60))
    with pytest.raises(ValueError, match="Did you mean doc"):
        ddr.open_matrix(numbers, ids="docs")
    with pytest.raises(ValueError, match="one entry for each of the 60 rows"):
        ddr.open_matrix(numbers, ids="vectors")
    for other in (np.array(["a", "b"]), np.arange(2, dtype=np.uint64)):
        with pytest.raises(ValueError, match="Store them alike"):
            ddr.open_matrix([numbers, documents(tmp_path / "b", other)], ids="doc")


def test_ids_in_two_stores_are_reported(tmp_path):
    parts = [documents(tmp_path / at, np.arange(30) + 29 * (at == "b")) for at in "ab"]
    with pytest.warns(ddr.QualityWarning, match="such as '29'"):
        ddr.open_matrix(parts, ids="doc")


def test_the_command_writes_and_appends_ids(run, tmp_path):
    documents("a", np.arange(60))
    documents("b", np.arange(100, 130), seed=1)
    (tmp_path / "job.toml").write_text(
        '[input]\nstore = "a"\nids = "doc"\n[[step]]\nmethod = "pca"\nn_components = 2\n'
        '[output]\nstore = "out"\nmodel = "m"\n'
    )
    assert run("run job.toml")[0] == 0
    status, _, err = run("transform m a b out --append")
    assert (status, "--ids doc" in err) == (2, True)
    assert run("transform m a b out --append --ids doc")[0] == 0
    assert xr.open_zarr("out")["doc"].values.tolist() == [*range(60), *range(100, 130)]

    zarr.open_array("a/doc", mode="r+")[5] = 77
    status, _, err = run("transform m a b out --append --ids doc")
    assert (status, "first at 5, where it is 77 and was 5" in err) == (2, True)


@pytest.mark.parametrize("names", [["a", None, "c"], [1, np.nan, 3]])
def test_a_coordinate_in_memory_must_name_every_row(names):
    rows = xr.DataArray(decaying(3), {"doc": ("row", names)}, ["row", "feature"])
    with pytest.raises(ddr.InputError, match="'doc' has no value in row 1"):
        ddr.open_matrix(rows, ids="doc")


@pytest.mark.parametrize(
    ("ids", "kind"), [(None, list), ("station", list), ("station", pd.Categorical)]
)
def test_names_that_are_text_in_memory_reach_parquet_and_an_index(ids, kind, tmp_path):
    names = [f"s{at}" for at in range(30)]
    rows = xr.DataArray(decaying(30), {"station": kind(names)}, ["station", "feature"])
    X = ddr.open_matrix(rows, ids=ids)
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["station"].tolist() == names
    assert_array_equal(
        ddr.NearestNeighbors(n_neighbors=1).fit(X).kneighbors(X)[1].ravel(), range(30)
    )


def test_an_index_knows_times_whatever_day_their_stores_count_from():
    field, search = ocean(land=False), ddr.NearestNeighbors(n_neighbors=1)
    for year in field[:12], field[12:24]:
        search.partial_fit(ddr.open_matrix(year, ids="time"))
    assert_array_equal(search.ids_of([1, 13]).astype("M8[s]"), field["time"][[1, 13]])
