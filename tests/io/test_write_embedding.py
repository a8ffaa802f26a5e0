import threading

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import decaying, masked, snapshot, sparse_blocks, stored
from tests.support.fields import cells, write_cells

pytestmark = pytest.mark.usefixtures("small_blocks")

VALUES = decaying(1000, 3)


def read(path):
    return xr.open_zarr(path)["embedding"]


def failing_at_the_end():
    def fail(block, block_id):
        if block_id[0] == 9:
            raise ZeroDivisionError
        return -block

    return da.from_array(VALUES, 100).map_blocks(fail, meta=VALUES[:0])


@pytest.mark.parametrize(
    "Z",
    [
        VALUES,
        pd.DataFrame(VALUES),
        sp.csr_array(VALUES),
        da.from_array(VALUES, ((1, 0, 332, 7, 660), (2, 1))),
        da.from_array(VALUES, (7, 3)),
        sparse_blocks(VALUES, (70, 2)),
        masked(VALUES),
    ],
    ids=["numpy", "frame", "sparse", "uneven", "tiny", "sparse-blocks", "unknown"],
)
def test_no_row_is_lost_by_parallel_workers(Z, client, tmp_path):
    ddr.write_embedding(Z, tmp_path / "new" / "out.zarr")
    written = zarr.open(tmp_path / "new" / "out.zarr", mode="r")["embedding"]
    assert written.nchunks > 20
    assert_array_equal(written, VALUES)
    assert read(tmp_path / "new" / "out.zarr").dims == ("sample", "component")


def test_chunks_of_zeros_are_written_so_that_none_looks_lost(tmp_path):
    ddr.write_embedding(da.zeros((500, 2), dtype=int, chunks=50), tmp_path)
    assert not ddr.open_matrix(tmp_path).compute().any()


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "labels",
    [pd.date_range("2001-01-01", periods=120), np.array([f"cell{i}" for i in range(120)], object)],
    ids=["times", "names"],
)
def test_row_labels_and_feature_names_travel_with_the_data(tmp_path, labels, zarr_format):
    genes = np.array([f"gene{i}" for i in range(12)], object)
    data = xr.Dataset({"x": (("obs", "gene"), decaying())}, {"obs": labels, "gene": genes})
    data.to_zarr(tmp_path / "x.zarr", zarr_format=zarr_format, consolidated=False)
    pipeline = make_pipeline(ddr.StandardScaler(), ddr.PCA(2))
    Z = pipeline.fit_transform(ddr.open_matrix(tmp_path / "x.zarr"))
    assert_array_equal(pipeline.feature_names_in_, genes)
    ddr.write_embedding(Z, tmp_path / "out.zarr")
    assert_array_equal(read(tmp_path / "out.zarr")["obs"], data["obs"])

    ddr.write_embedding(Z[::-1], tmp_path / "out.zarr", overwrite=True)
    assert not read(tmp_path / "out.zarr").coords
    assert not (tmp_path / "out.zarr" / "obs").exists()


def test_an_output_is_replaced_only_on_request_and_leaves_nothing_behind(tmp_path):
    ddr.write_embedding(VALUES, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    first = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ddr.write_embedding(-VALUES, tmp_path)
    ddr.write_embedding(VALUES[:5, :1], tmp_path, overwrite=True)
    assert_array_equal(read(tmp_path), VALUES[:5, :1])
    ddr.write_embedding(VALUES, tmp_path, overwrite=True)
    assert snapshot(tmp_path) == first


@pytest.mark.parametrize("what", ["folder", "array", "group", "model", "file"])
def test_nothing_but_an_embedding_is_ever_replaced(tmp_path, what):
    path = tmp_path / "precious"
    {
        "folder": lambda: path.mkdir() or (path / "thesis.tex").touch(),
        "array": lambda: zarr.create_array(path, shape=(3,), dtype="f4"),
        "group": lambda: zarr.open_group(path).create_array("embedding", data=VALUES),
        "model": lambda: ddr.save_model(ddr.PCA(1).fit(VALUES), path),
        "file": path.touch,
    }[what]()
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match=r"Choose another|Give an output path"):
        ddr.write_embedding(VALUES, path, overwrite=True)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("output", "relation"),
    [("data/x.zarr", "is"), ("data", "holds"), ("data/x.zarr/z", "lies inside"), ("link/", "is")],
)
@pytest.mark.parametrize("opener", [ddr.open_matrix, da.from_zarr])
def test_an_output_that_overlaps_the_input_is_refused(tmp_path, output, relation, opener):
    stored(VALUES, tmp_path / "data" / "x.zarr", (100, 3))
    (tmp_path / "link").symlink_to(tmp_path / "data" / "x.zarr")
    before = snapshot(tmp_path)
    X = opener(tmp_path / "data" / "x.zarr")
    for Z in (X, ddr.PCA(2).fit_transform(X), ddr.PCA(2).fit_transform(X + 1)[:9]):
        with pytest.raises(ddr.InputError, match=f"{relation} the input"):
            ddr.write_embedding(Z, tmp_path / output, overwrite=True)
    assert snapshot(tmp_path) == before
    ddr.write_embedding(X, tmp_path / "data" / "x.zarr2")


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize("on_cluster", [False, True])
def test_a_failed_write_changes_nothing(tmp_path, earlier, on_cluster, request):
    if on_cluster:
        request.getfixturevalue("client")
    if earlier:
        ddr.write_embedding(VALUES, tmp_path / "a" / "out.zarr")
    before = snapshot(tmp_path)
    with pytest.raises(ZeroDivisionError):
        ddr.write_embedding(failing_at_the_end(), tmp_path / "a" / "out.zarr", overwrite=True)
    assert snapshot(tmp_path) == before


def test_blocks_that_belie_their_declared_shape_are_not_broadcast(tmp_path):
    liar = da.ones((40, 3), chunks=(40, 3)).map_blocks(lambda block: block[:1], meta=VALUES[:0])
    with pytest.raises(ddr.RunError, match=r"has shape \(1, 3\)"):
        ddr.write_embedding(liar, tmp_path)


def test_places_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ddr.InputError, match="Cannot write at"):
        ddr.write_embedding(VALUES, tmp_path / "file" / "out.zarr")
    with pytest.raises(ddr.InputError, match="Write a folder"):
        ddr.write_embedding(VALUES, tmp_path / "out.zip")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_urls_go_through_fsspec(tmp_path):
    url = f"memory://{tmp_path.name}/out.zarr"
    ddr.write_embedding(da.from_array(VALUES, 100), url)
    ddr.write_embedding(da.from_array(-VALUES, 100), url, overwrite=True)
    assert_array_equal(ddr.open_matrix(url, storage_options={}), -VALUES)
    with pytest.raises(ddr.InputError, match="is the input"):
        ddr.write_embedding(ddr.open_matrix(url), url, overwrite=True)


def labelled(path, zarr_format=3, encoding=None, **coordinates):
    data = xr.Dataset({"x": (tuple(coordinates), VALUES[:3])}, coordinates)
    data.to_zarr(path, zarr_format=zarr_format, encoding=encoding, consolidated=False)
    return ddr.open_matrix(path)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("packing", [{"dtype": "i2", "scale_factor": 0.5}, {}])
def test_missing_row_labels_stay_missing(tmp_path, zarr_format, packing):
    depth = ("depth.m", [0.5, np.nan, 2], {"valid_range": [0, np.inf], "units": "m"})
    encoding = {"depth.m": {"_FillValue": -999, **packing}}
    X = labelled(tmp_path / "x", zarr_format, encoding, **{"depth.m": depth, "f": [1, 2, 3]})
    ddr.write_embedding(X, tmp_path / "out")
    assert_array_equal(read(tmp_path / "out")["depth.m"], [0.5, np.nan, 2])
    assert read(tmp_path / "out")["depth.m"].units == "m"


def test_labels_stored_as_bytes_are_text(tmp_path):
    names = np.array([b"a", "é".encode(), b"c"])
    X = labelled(tmp_path / "x", 2, obs=names, gene=names)
    assert list(ddr.PCA(1).fit(X).feature_names_in_) == ["a", "é", "c"]
    ddr.write_embedding(X, tmp_path / "out")
    assert list(read(tmp_path / "out")["obs"]) == ["a", "é", "c"]


def test_damaged_or_absent_row_labels_are_named(tmp_path):
    X = labelled(tmp_path / "x", obs=[1, 2, 3], f=[1, 2, 3])
    (tmp_path / "x/obs/c/0").write_bytes(b"junk")
    with pytest.raises(ddr.RunError, match=r"labels in .*x/obs"):
        ddr.write_embedding(X, tmp_path / "out")
    (tmp_path / "x/obs/c/0").unlink()
    with pytest.warns(ddr.QualityWarning, match=r"chunks of .*x/obs are absent"):
        ddr.open_matrix(tmp_path / "x")


def test_stores_inside_other_libraries_wrappers_are_guarded_too(tmp_path):
    labelled(tmp_path / "x", obs=[1, 2, 3], f=[1, 2, 3])
    group = zarr.open_group(tmp_path / "x", mode="r")
    by_xarray = xr.open_zarr(tmp_path / "x", consolidated=False)["x"].data
    by_hand = da.from_delayed(dask.delayed(lambda: group["x"][:])(), (3, 3), float)
    results = [ddr.PCA(1).fit_transform(X * 2) for X in (by_xarray, by_hand)]
    for Z in results:
        with pytest.raises(ddr.InputError, match="lies inside the input"):
            ddr.write_embedding(Z, tmp_path / "x" / "out")
    (tmp_path / "x").rename(tmp_path / "moved")
    with pytest.raises(ddr.RunError, match="cannot see the input"):
        results[0].compute()


def test_a_graph_that_cannot_be_pickled_still_runs_on_threads():
    X = da.from_array(VALUES, 100, name=False, lock=threading.Lock())
    assert ddr.PCA(1).fit(X).n_samples_ == 1000


@pytest.mark.parametrize("queries", [None, 40])
def test_a_graph_is_refused(queries, form, tmp_path):
    search = ddr.NearestNeighbors().fit(form(decaying()))
    graph = search.kneighbors_graph(queries and form(decaying(queries)))
    with pytest.raises(ddr.InputError, match="as a graph of neighbours is"):
        ddr.write_embedding(graph, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_sparse_rows_with_more_features_than_rows_are_no_graph(tmp_path):
    data = cells(10, 24)
    X = ddr.open_matrix(write_cells(data, tmp_path / "in"))
    ddr.write_embedding(ddr.StandardScaler(with_mean=False).fit_transform(X), tmp_path / "scaled")
    for Z in (X, data.X):
        ddr.write_embedding(Z, tmp_path / "out", overwrite=True)
        assert_array_equal(ddr.open_matrix(tmp_path / "out"), data.X.toarray())
