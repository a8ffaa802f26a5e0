import pickle
import shutil

import dask
import dask.array as da
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from zarr.codecs import BloscCodec, BytesCodec, GzipCodec, TransposeCodec
from zarr.storage import ZipStore

import dask_dimred as ddr
from dask_dimred.engine.data.source import source_of
from tests.support.data import decaying, snapshot, stored

VALUES = decaying(50, 12, dtype=np.float32)

LAYOUTS = {
    "v3": {},
    "v3-raw": {"compressors": None},
    "v3-blosc": {"compressors": BloscCodec()},
    "v3-gzip": {"compressors": GzipCodec()},
    "v3-big-endian": {"serializer": BytesCodec(endian="big")},
    "v3-transposed": {"filters": TransposeCodec(order=(1, 0))},
    "v3-dotted": {"chunk_key_encoding": {"name": "v2", "separator": "."}},
    "v3-sharded": {"shards": (32, 10)},
    "v2": {"zarr_format": 2},
    "v2-blosc": {"zarr_format": 2, "compressors": numcodecs.Blosc()},
    "v2-fortran": {"zarr_format": 2, "order": "F"},
    "v2-nested": {"zarr_format": 2, "chunk_key_encoding": {"name": "v2", "separator": "/"}},
    "v2-filtered": {"zarr_format": 2, "filters": [numcodecs.Shuffle(4)]},
}
every_layout = pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)


def chunk_files(path):
    return sorted(p for p in path.rglob("*") if p.is_file() and p.name[-1].isdigit())


@every_layout
@pytest.mark.parametrize("block_size", [100, 10**6])
def test_every_layout_gives_its_values(tmp_path, layout, block_size):
    stored(VALUES, tmp_path, (16, 5), **layout)
    before = snapshot(tmp_path)
    with dask.config.set({"dimred.block-size": block_size}):
        assert_array_equal(ddr.open_matrix(tmp_path).compute(), VALUES, strict=True)
    assert snapshot(tmp_path) == before


@every_layout
@pytest.mark.parametrize("damage", [b"", b"not a chunk" * 9, slice(-9)], ids=str)
def test_a_damaged_chunk_is_named(tmp_path, layout, damage):
    stored(VALUES, tmp_path, (16, 5), **layout)
    victim = chunk_files(tmp_path)[-1]
    victim.write_bytes(victim.read_bytes()[damage] if isinstance(damage, slice) else damage)
    with pytest.raises(ddr.RunError, match=f"chunk {victim.relative_to(tmp_path)} of .* Restore"):
        ddr.PCA(2).fit(ddr.open_matrix(tmp_path))


@pytest.mark.parametrize("layout", ["v3", "v3-raw", "v2-blosc"])
@pytest.mark.parametrize("rows", [8, 32])
def test_a_sound_chunk_of_another_size_is_not_taken_for_data(tmp_path, layout, rows):
    stored(VALUES, tmp_path / "x", (16, 12), **LAYOUTS[layout])
    stored(VALUES, tmp_path / "other", (rows, 12), **LAYOUTS[layout])
    shutil.copy(chunk_files(tmp_path / "other")[0], chunk_files(tmp_path / "x")[0])
    with pytest.raises(ddr.RunError, match="Cannot read chunk"):
        ddr.open_matrix(tmp_path / "x").compute()


@every_layout
def test_absent_chunks_are_reported_and_refused_on_request(tmp_path, layout):
    array = stored(VALUES, tmp_path, (16, 5), fill_value=7, **layout)
    chunk_files(tmp_path)[0].unlink()
    with pytest.warns(ddr.QualityWarning, match=r"1 of the \d+ chunks .* absent, and read as 7"):
        assert_array_equal(ddr.open_matrix(tmp_path).compute(), array[:])
    with dask.config.set({"dimred.absent-chunks": "raise"}), pytest.raises(ddr.InputError):
        ddr.open_matrix(tmp_path)


_INDEX = st.one_of(st.integers(-6, 5), st.slices(6))


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    values = np.arange(6 * 2 * 3).reshape(6, 2, 3)
    return values.reshape(6, 6), stored(values, tmp_path_factory.mktemp("frames"), (4, 1, 2))


@given(rows=_INDEX, columns=_INDEX)
def test_frames_are_flattened_and_can_be_indexed(frames, rows, columns):
    values, array = frames
    assert_array_equal(ddr.open_matrix(array)[rows, columns].compute(), values[rows, columns])


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_nested_keys_and_the_errors_that_list_them(tmp_path, zarr_format):
    group = zarr.open_group(tmp_path, zarr_format=zarr_format)
    group.create_array("a/b/X", data=VALUES)
    group.create_array("ids", data=np.arange(50))
    for X in (ddr.open_matrix(tmp_path), ddr.open_matrix(group["a"], "/b/X/")):
        assert_array_equal(X, VALUES)
    group.create_array("Y", data=VALUES[:5])
    listing = r"Arrays found: 'Y' \(5, 12\), 'a/b/X' \(50, 12\), 'ids' \(50,\)"
    with pytest.raises(ddr.InputError, match=f"has 2 numeric arrays.*{listing}"):
        ddr.open_matrix(tmp_path)
    with pytest.raises(ddr.InputError, match=f"no array 'x'.*{listing}"):
        ddr.open_matrix(tmp_path, "x")


@pytest.mark.parametrize("base", [".", "x.zarr"], ids=["contents", "folder"])
@pytest.mark.parametrize("key", [None, "X"])
def test_a_zip_of_the_contents_or_of_the_folder(tmp_path, base, key):
    zarr.open_group(tmp_path / "x.zarr").create_array("X", data=VALUES, chunks=(16, 5))
    root = tmp_path / "x.zarr" if base == "." else tmp_path
    archive = shutil.make_archive(tmp_path / "x", "zip", root, base)
    assert_array_equal(ddr.open_matrix(archive, key), VALUES)


def test_a_zip_that_is_open_for_writing_is_refused_before_a_pickle_empties_it(tmp_path):
    with ZipStore(tmp_path / "x.zip", mode="w") as store:
        array = zarr.create_array(store, data=VALUES)
        with pytest.raises(ddr.InputError, match="open for writing"):
            ddr.PCA(2).fit(array)
    assert_array_equal(ddr.open_matrix(tmp_path / "x.zip"), VALUES)


def test_what_is_no_store_is_refused_and_not_created(tmp_path):
    (tmp_path / "table.csv").write_text("1,2")
    before = snapshot(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"no store at .*typo\.zarr"):
        ddr.open_matrix(tmp_path / "typo.zarr")
    with pytest.raises(ddr.InputError, match="no Zarr array in"):
        ddr.open_matrix(tmp_path)
    with pytest.raises(ddr.InputError, match="is a file"):
        ddr.open_matrix(tmp_path / "table.csv")
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shape": (5,)}, "1-D"),
        ({"shape": (0, 4)}, "no rows"),
        ({"dtype": str}, "holds text"),
        ({"attributes": {"scale_factor": "a tenth"}}, "packed or masked are no numbers"),
    ],
)
def test_an_array_that_is_no_table_of_numbers_is_refused(tmp_path, options, message):
    zarr.create_array(tmp_path, **{"shape": (5, 4), "dtype": "f4", **options})
    with pytest.raises(ddr.InputError, match=message):
        ddr.open_matrix(tmp_path)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    "encoding",
    [
        {"_FillValue": -999.0},
        {"missing_value": -999.0, "_FillValue": None},
        {"dtype": "int16", "scale_factor": 0.01, "add_offset": 3.0, "_FillValue": -32768},
        {"dtype": "uint8", "scale_factor": 0.1, "add_offset": -12.0, "_FillValue": 0},
    ],
    ids=["marker", "missing_value", "packed", "zero-marks"],
)
def test_packed_and_masked_values_are_decoded_as_by_xarray(tmp_path, zarr_format, encoding):
    data = xr.Dataset({"v": (("t", "x"), np.where(np.arange(12) == 3, np.nan, VALUES))})
    data.to_zarr(tmp_path, zarr_format=zarr_format, encoding={"v": encoding}, consolidated=False)
    expected = xr.open_zarr(tmp_path, consolidated=False)["v"].values
    assert np.isnan(expected[:, 3]).all()
    assert_array_equal(ddr.open_matrix(tmp_path).compute(), expected, strict=True)
    assert_array_equal(ddr.open_labels(tmp_path, "v"), expected)
    with pytest.raises(ddr.InputError, match="from_zarr does not decode"):
        ddr.PCA(2).fit(da.from_zarr(tmp_path / "v"))


@pytest.mark.filterwarnings("ignore:The Pickle codec is deprecated")
def test_an_array_of_pickles_is_refused(tmp_path):
    zarr.create_array(
        tmp_path, shape=(5, 4), dtype="f4", zarr_format=2, filters=[numcodecs.Pickle()]
    )
    with pytest.raises(ddr.InputError, match="can run code"):
        ddr.open_matrix(tmp_path)


def test_damaged_metadata_is_named(tmp_path):
    (tmp_path / "zarr.json").write_text("{")
    with pytest.raises(ddr.InputError, match=r"zarr\.json .* is damaged"):
        ddr.open_matrix(tmp_path)


def test_a_store_that_is_replaced_or_removed_after_opening_is_noticed(tmp_path):
    array = zarr.create_array(tmp_path / "x", data=VALUES)
    X = ddr.open_matrix(tmp_path / "x")
    array.attrs["note"] = "edits to attributes do no harm"
    assert_array_equal(X, VALUES)
    zarr.create_array(tmp_path / "x", data=VALUES, chunks=(7, 12), overwrite=True)
    with pytest.raises(ddr.RunError, match="finds something else there"):
        ddr.PCA(2).fit(X)
    shutil.rmtree(tmp_path / "x")
    with pytest.raises(ddr.RunError, match="cannot see the input"):
        X.compute()


def test_the_description_survives_copies_and_ends_with_a_change(tmp_path):
    X = ddr.open_matrix(stored(VALUES, tmp_path, (16, 5)))
    for same in (X.copy(), pickle.loads(pickle.dumps(X))):
        assert source_of(same).stored.finest.widths == (5, 5, 2)
    edited = X.copy()
    edited[0, 0] = 1000
    for changed in (edited, X[::-1], X * 2):
        assert source_of(changed).stored is None
        assert len(source_of(changed).inputs) == 1
    assert ddr.StandardScaler().fit(edited).mean_[0] > 10


def test_a_zip_store_object_that_is_not_open_yet(tmp_path, monkeypatch):
    stored(VALUES, tmp_path / "x", (16, 5))
    shutil.make_archive(tmp_path / "x", "zip", tmp_path / "x")
    monkeypatch.chdir(tmp_path)
    X = ddr.open_matrix(ZipStore("x.zip", mode="r"))
    monkeypatch.chdir(tmp_path / "x")
    assert_array_equal(pickle.loads(pickle.dumps(X)), VALUES)


def test_chunks_behind_a_link_are_present_and_a_dangling_link_is_absent(tmp_path):
    stored(VALUES, tmp_path / "x", (16, 12))
    (tmp_path / "x/c").symlink_to((tmp_path / "x/c").rename(tmp_path / "elsewhere"))
    assert_array_equal(ddr.open_matrix(tmp_path / "x"), VALUES)
    (tmp_path / "x/c/0/0").unlink()
    (tmp_path / "x/c/0/0").symlink_to(tmp_path / "nowhere")
    with pytest.warns(ddr.QualityWarning, match="1 of the 4 chunks"):
        ddr.open_matrix(tmp_path / "x")


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_shard_of_zero_bytes_is_damaged_and_one_of_fill_values_is_not(tmp_path, fill):
    values = VALUES.copy()
    values[:16] = fill
    stored(values, tmp_path, (8, 12), shards=(16, 12), fill_value=fill)
    assert_array_equal(ddr.open_matrix(tmp_path), values)
    (tmp_path / "c/1/0").write_bytes(b"")
    with pytest.raises(ddr.RunError, match="chunk c/1/0"):
        ddr.open_matrix(tmp_path).compute()
