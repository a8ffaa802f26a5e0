"""AnnData's HDF5, netCDF and .npy, each against what the library that wrote it reads."""

import os
import pickle
import re
import sys
import tracemalloc
from pathlib import Path

import anndata as ad
import dask
import fsspec
import h5py
import numpy as np
import pytest
import scipy.sparse as sp
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import dask_dimred as ddr
from dask_dimred.engine.data.source import source_of
from dask_dimred.io.locations import open_input
from dask_dimred.storage.array_files import entries, hdf5, strided
from tests.support.array_files import cells, field, netCDF4
from tests.support.data import decaying
from tests.support.s3 import s3_server
from tests.support.web import website

PACKED = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 15.0, "_FillValue": -32768}
same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def _in_small_pieces(tmp_path, monkeypatch, small_blocks):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(entries, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(strided, "FORTRAN_RUN", 200)
    monkeypatch.setattr(hdf5, "_CHUNKS_AT_ONCE", 3)


def values(X):
    block = X.compute()
    return block.toarray() if sp.issparse(block) else block


def rewritten(path, cut):
    with open(path, "r+b") as file:  # noqa: PTH123
        file.truncate(cut)


@pytest.mark.parametrize(
    ("layout", "compression"),
    [("csr", None), ("csr", "gzip"), ("csc", "lzf"), ("dense", None), ("dense", "gzip")],
)
def test_h5ad_in_each_layout(layout, compression):
    data = cells()
    counts = data.X.toarray()
    data.X = counts if layout == "dense" else data.X.asformat(layout)
    data.write_h5ad("a.h5ad", compression=compression)
    X = ddr.open_matrix("a.h5ad", obs_mask="good", var_mask="wanted", log1p=True)
    expected = np.log1p(counts)[data.obs["good"]][:, data.var["wanted"]]
    np.testing.assert_allclose(values(X), expected, rtol=1e-6)
    same(source_of(X).names, data.var_names[data.var["wanted"]])


def test_the_other_elements_of_an_h5ad():
    data = cells()
    data.raw = data
    data.write_h5ad("a.h5ad", compression="gzip")
    same(ddr.open_matrix("a.h5ad", "layers/twice"), data.layers["twice"])
    same(ddr.open_matrix("a.h5ad", "obsm/table"), data.obsm["table"])
    same(values(ddr.open_matrix("a.h5ad", "raw/X")), data.X.toarray())
    X = ddr.open_matrix("a.h5ad", "obsm/X_old", obs_mask="good")
    kept = data[data.obs["good"]].obs.astype(object)
    for name in ("kind", "age"):
        found = ddr.open_labels("a.h5ad", name, rows_of=X).compute()
        assert found.tolist() == kept[name].where(kept[name].notna(), None).tolist()
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), "out.zarr")
    same(xr.open_zarr("out.zarr")["sample"], kept.index)
    with pytest.raises(ddr.InputError, match=r"Did you mean layers/twice"):
        ddr.open_matrix("a.h5ad", "layers/twise")


def test_the_older_layouts_of_h5ad():
    rows = decaying()[:3]
    with h5py.File("0.6.h5ad", "w") as file:
        file["X"], file["uns/kind_categories"] = rows, np.array([b"B", b"T"])
        file["obs"] = np.array([("a", 1), ("b", 0), ("c", 1)], [("index", "S1"), ("kind", "i1")])
    with h5py.File("0.7.h5ad", "w") as file:
        file["X"], file["obs/_index"], file["obs/kind"] = rows, ["a", "b", "c"], [1, 0, 1]
        file["obs/__categories/kind"] = ["B", "T"]
        file["obs"].attrs["_index"] = "_index"
        file["obs/kind"].attrs["categories"] = file["obs/__categories/kind"].ref
    for name in ("0.6.h5ad", "0.7.h5ad"):
        same(ddr.open_matrix(name), rows)
        assert ddr.open_labels(name, "kind").compute().tolist() == ["T", "B", "T"]


@pytest.mark.parametrize(
    ("how", "encoding"),
    [
        ({"format": "NETCDF3_CLASSIC", "unlimited_dims": ["time"]}, PACKED),
        ({"format": "NETCDF3_64BIT", "engine": "scipy"}, {"_FillValue": 1e20, "dtype": "float32"}),
        ({"format": "NETCDF3_64BIT_DATA", "unlimited_dims": ["time"]}, {}),
        ({"format": "NETCDF4"}, {"contiguous": True}),
        ({"format": "NETCDF4_CLASSIC", "unlimited_dims": ["time"]}, {}),
        ({"format": "NETCDF4"}, PACKED | {"zlib": True, "chunksizes": (5, 2, 3)}),
    ],
)
def test_netcdf_in_each_format(how, encoding):
    field().to_netcdf("a.nc", encoding={"sst": encoding}, **{"engine": "netcdf4", **how})
    sst = xr.load_dataset("a.nc")["sst"]
    X = ddr.open_matrix("a.nc", "sst", time_range=("2000-03", "2001"), weights="coslat")
    expected = ddr.open_matrix(sst, time_range=("2000-03", "2001"), weights="coslat")
    same(X, expected)
    by_place = ddr.open_matrix("a.nc", "sst", sample_dims=["lat", "lon"])
    same(by_place, sst.values.reshape(24, -1).T)


def test_a_single_record_variable_has_no_padding():
    rows = np.arange(21, dtype="int16").reshape(7, 3)
    with netCDF4.Dataset("a.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("t"), file.createDimension("x", 3)
        file.createVariable("v", "i2", ("t", "x"))[:] = rows
    same(ddr.open_matrix("a.nc"), rows)


@pytest.mark.parametrize("form", ["NETCDF3_CLASSIC", "NETCDF4_CLASSIC", "NETCDF4"])
def test_the_names_of_stations_reach_the_output(form):
    names = ["Ås", "Bergen", "Oslo"]
    data = xr.Dataset({"rain": (("station", "day"), decaying()[:3])}, {"station": names})
    data.to_netcdf("a.nc", format=form, engine="netcdf4")
    ddr.write_embedding(ddr.PCA(2).fit_transform(ddr.open_matrix("a.nc")), "out.zarr")
    same(xr.open_zarr("out.zarr")["station"], names)


def test_a_group_of_netcdf_inherits_its_coordinates():
    data = field()
    tree = {"/": data.coords.to_dataset(), "ocean/top": data[["sst"]].drop_vars(list(data.coords))}
    xr.DataTree.from_dict(tree).to_netcdf("a.nc", engine="netcdf4")
    X = ddr.open_matrix("a.nc", time_range=("2001", None))
    same(X, data["sst"].values[12:].reshape(12, -1))


def test_integers_that_were_never_written_are_doubted():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("t", 4), file.createDimension("x", 3)
        file.createVariable("v", "i2", ("t", "x"), chunksizes=(1, 3))[:3] = 1
    with pytest.warns(ddr.QualityWarning, match="holds -32767"):
        ddr.open_matrix("a.nc").compute()


def test_yearly_files_count_their_times_from_different_days():
    years = [field(year, 12) for year in (2000, 2001, 2002)]
    for year, form in zip(years, ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF4"], strict=True):
        year.to_netcdf(f"sst-{year.time.dt.year[0].item()}.nc", format=form, engine="netcdf4")
    sst = xr.concat(years, "time")["sst"]
    X = ddr.open_matrix("sst-*.nc", "sst", climatology="monthly")
    anomalies = sst.groupby("time.month") - sst.groupby("time.month").mean()
    np.testing.assert_allclose(X, anomalies.values.reshape(36, -1), atol=1e-12)
    with pytest.warns(ddr.QualityWarning, match="NaN"):
        ddr.write_embedding(ddr.PCA(2).fit(X).transform(X), "out.zarr")
    same(xr.open_zarr("out.zarr")["time"], sst["time"])


@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "u1", "?", "f2"])
@pytest.mark.parametrize("order", "CF")
def test_npy_in_each_order_and_type(dtype, order):
    images = np.random.default_rng(0).integers(0, 9, (130, 6, 5)).astype(dtype, order=order)
    np.save("a.npy", images)
    same(ddr.open_matrix("a.npy"), images.reshape(130, -1))
    same(ddr.open_matrix("a.npy", sample_dims=[1, 2]), images.reshape(130, -1).T)


@pytest.mark.parametrize(("name", "remedy"), [("parts", r"parts/\*\.npy"), ("a.npz", "np.save")])
def test_npy_in_a_folder_or_an_archive_is_told_its_remedy(name, remedy):
    Path("parts").mkdir()
    np.save("parts/a.npy", np.ones((3, 2)))
    np.savez("a.npz", np.ones((3, 2)))
    with pytest.raises(ddr.InputError, match=remedy):
        ddr.open_matrix(name)


def test_labels_in_npy():
    np.save("y.npy", np.array(["ä", "bc"] * 100))
    assert ddr.open_labels("y.npy", "").compute().tolist() == ["ä", "bc"] * 100


@given(st.data())
def test_any_box_of_strided_values(data):
    shape = data.draw(st.lists(st.integers(1, 6), min_size=1, max_size=4))
    ends = [data.draw(st.sets(st.integers(0, n), min_size=2, max_size=2)) for n in shape]
    box = tuple(slice(*sorted(pair)) for pair in ends)
    dtype, order = data.draw(st.sampled_from(["<i4", ">i4"])), data.draw(st.sampled_from("CF"))
    whole = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order=order)
    url = f"memory://boxes/{os.urandom(8).hex()}.npy"
    url = url if data.draw(st.booleans()) else url.rpartition("/")[2]
    with fsspec.open(url, "wb") as file:
        np.save(file, whole)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_LARGEST_PIECE", "_LOCAL_GAP", "_REMOTE_GAP"):
            patch.setattr(strided, name, data.draw(st.integers(1, 100)))
        same(open_input(url)[0].read("", box), whole[box])


class Trap:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def test_objects_in_npy_run_no_code(tmp_path):
    np.save("a.npy", np.array([[Trap()]], object))
    with pytest.raises(ddr.InputError, match=r"a\.npy holds Python objects"):
        ddr.open_matrix("a.npy")
    assert not (tmp_path / "ran").exists()


WRITERS = {
    "a.h5ad": lambda path, width=40: cells(n_genes=width).write_h5ad(path, compression="gzip"),
    "a.npy": lambda path, width=40: np.save(path, np.ones((50, width))),
    "a3.nc": lambda path, width=7: (
        field()
        .isel(lon=slice(width))[["sst"]]
        .to_netcdf(path, engine="scipy", unlimited_dims=["time"])
    ),
    "a4.nc": lambda path, width=7: field().isel(lon=slice(width))[["sst"]].to_netcdf(path),
}


@pytest.mark.parametrize("name", WRITERS)
def test_files_that_are_narrower_changed_or_cut_short_are_named(name, tmp_path):
    WRITERS[name](name), WRITERS[name](f"b{name}", 5)
    with pytest.raises(ddr.InputError, match=re.escape(f"b{name}")):
        ddr.open_matrix([name, f"b{name}"])
    X = ddr.open_matrix(name)
    assert len(pickle.dumps(source_of(X).stored)) < 8000
    X.compute()
    WRITERS[name](name, 6)  # which fails if HDF5 still has it open
    with pytest.raises(ddr.RunError, match=f"{name} has changed since it was opened"):
        X.compute()
    for size in ((tmp_path / name).stat().st_size - 8, 100, 12):
        rewritten(name, size)
        with pytest.raises(ddr.InputError, match=f"{name}, which is cut short"):
            ddr.open_matrix(name)


def test_a_damaged_chunk_is_named():
    with h5py.File("a.h5", "w") as file:
        rows = file.create_dataset("rows", data=decaying(), compression="gzip")
        rows.id.write_direct_chunk((0, 0), b"no gzip")
    with pytest.raises(ddr.RunError, match=r"Cannot read 'rows' in .*a\.h5"):
        ddr.open_matrix("a.h5").compute()


def test_values_that_cannot_be_reached_are_refused():
    layout = h5py.VirtualLayout((4, 3), float)
    layout[:] = h5py.VirtualSource("b.h5", "plain", (4, 3))
    with h5py.File("a.h5", "w") as file:
        file["plain"], file["linked"] = np.ones((4, 3)), h5py.ExternalLink("b.h5", "plain")
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset("odd", (4, 3), float, compression=60000, allow_unknown_filter=True)
    faults = {"virtual": "in other files", "odd": "filter 60000", "linked": "no array 'linked'"}
    for key, fault in faults.items():
        with pytest.raises(ddr.InputError, match=fault):
            ddr.open_matrix("a.h5", key)


@pytest.mark.parametrize(("name", "extra"), [("a.h5ad", "h5ad"), ("a4.nc", "netcdf")])
def test_a_missing_h5py_is_named(name, extra, monkeypatch):
    WRITERS[name](name)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ddr.InputError, match=re.escape(f"pip install 'dask-dimred[{extra}]'")):
        ddr.open_matrix(name)


def test_a_file_that_its_user_has_open():
    cells().write_h5ad("a.h5ad")
    backed = ad.read_h5ad("a.h5ad", backed="r")
    same(values(ddr.open_matrix("a.h5ad")), backed.X[:].toarray())
    backed.file.close()


def test_only_zarr_is_written(tmp_path):
    cells().write_h5ad("a.h5ad")
    before, X = (tmp_path / "a.h5ad").read_bytes(), ddr.open_matrix("a.h5ad")
    pca = ddr.PCA(2).fit(X)
    with pytest.raises(ddr.InputError, match=r"only Zarr is changed in place.*write_zarr"):
        ddr.write_anndata(pca, X, "a.h5ad")
    assert (tmp_path / "a.h5ad").read_bytes() == before
    with pytest.warns(ddr.QualityWarning, match="will be a folder of Zarr"):
        ddr.write_embedding(pca.transform(X), "out.nc")
    with pytest.warns(ddr.QualityWarning, match="will be a folder of Zarr"):
        ddr.write_embedding(pca.transform(X), "out.csv")
    with pytest.raises(ddr.InputError, match=r"^An AnnData is no store"):
        ddr.open_matrix(cells())
    assert ddr.open_matrix("out.nc").shape == (300, 2)


@pytest.mark.parametrize("order", "CF")
def test_a_read_takes_no_more_than_its_footprint(order):
    np.save("a.npy", np.ones((2000, 500), ">f4", order))
    stored = source_of(ddr.open_matrix("a.npy")).stored
    tracemalloc.start()
    block = stored.read(slice(0, 1000), slice(0, 500))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert block.nbytes < peak < stored.footprint(block.nbytes)


def test_a_chunk_of_hdf5_that_outgrows_the_budget_is_refused(budget):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (10**6, 50), "f4", chunks=(10**6, 50), compression="gzip")
    budget(5 * 10**8)
    with pytest.raises(ddr.InputError, match="smaller chunks"):
        ddr.PCA(2).fit(ddr.open_matrix("a.h5"))


def test_a_server_that_sends_only_whole_files(tmp_path):
    WRITERS["a.npy"]("a.npy")
    with website(tmp_path) as site, pytest.raises(ddr.InputError, match="not send parts"):
        ddr.open_matrix(f"{site.url}/a.npy")


@pytest.mark.xdist_group("s3")
def test_files_in_a_bucket_take_few_requests_and_outlast_a_fault(tmp_path, monkeypatch):
    monkeypatch.undo()
    rows = np.random.default_rng(0).normal(size=(40_000, 100)).astype("f4")
    data = xr.Dataset({"v": (("t", "x"), rows)})
    np.save(tmp_path / "a.npy", rows)
    data.to_netcdf(tmp_path / "b.nc", engine="scipy", unlimited_dims=["t"])
    data.to_netcdf(tmp_path / "c.nc", encoding={"v": {"zlib": True, "chunksizes": (20, 100)}})
    settings = {"dimred.block-size": "8MB", "dimred.storage-timeout": 20}
    with s3_server() as server, dask.config.set(settings):
        url, how = f"{server.bucket(tmp_path)}/in", {"storage_options": server.options}
        for name in ("a.npy", "b.nc", "c.nc"):
            server.fetched.clear()
            X, faults = ddr.open_matrix(f"{url}/{name}", **how), ["SlowDown"] * 6
            server.fault = lambda *_, left=faults: left.pop() if left else None
            same(pickle.loads(pickle.dumps(X)), rows)
            assert not faults
            assert server.fetched.total() < (50 if name == "c.nc" else 10), name  # 2,000 chunks
        assert ddr.open_matrix(f"{url}/*.nc", **how).shape == (80_000, 100)
        with pytest.raises(ddr.InputError, match="is a file, and stays"):
            ddr.write_embedding(rows, f"{url}/a.npy", overwrite=True, **how)
        with pytest.raises(FileNotFoundError, match=r"d\.nc"):
            ddr.open_matrix(f"{url}/d.nc", **how)
