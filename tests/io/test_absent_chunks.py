"""Chunks that go after opening, and servers that cannot say which are there."""

import json
import warnings

import dask
import numpy as np
import obstore
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from zarr.storage import ObjectStore

import dask_dimred as ddr
from tests.io.test_open_matrix import VALUES, chunk_files, every_layout
from tests.support.data import stored
from tests.support.fields import cells, ocean, sea_cells, write_cells, write_field
from tests.support.web import website

pytestmark = pytest.mark.usefixtures("small_blocks")

FIELD = ocean(land=False)


def policy(name):
    return dask.config.set({"dimred.absent-chunks": name})


@every_layout
def test_a_chunk_that_goes_is_named(layout, tmp_path):
    stored(VALUES, tmp_path, (16, 5), **layout)
    X, victim = ddr.open_matrix(tmp_path), chunk_files(tmp_path)[1]
    victim.unlink()
    for read in (ddr.PCA(2).fit, np.asarray):
        with pytest.raises(ddr.RunError, match=f"Chunk {victim.relative_to(tmp_path)} of .* gone"):
            read(X)


def test_it_is_told_from_one_that_never_was_there(tmp_path):
    array = stored(VALUES, tmp_path, (16, 12))
    (tmp_path / "c/1/0").unlink()
    with pytest.warns(ddr.QualityWarning, match="1 of the 4"):
        X = ddr.open_matrix(tmp_path)
    assert_array_equal(X, array[:])
    (tmp_path / "c/2/0").unlink()
    with pytest.raises(ddr.RunError, match="Chunk c/2/0"):
        X.compute()


@pytest.mark.parametrize(
    "part", ["X/data", "X/indices", "X/indptr", "obs/kind/codes", "obs/_index"]
)
def test_so_is_one_of_a_sparse_matrix_its_labels_or_its_names(part, tmp_path):
    store = write_cells(cells(), tmp_path / "in")
    X, y = ddr.open_matrix(store), ddr.open_labels(store, "kind")
    chunk_files(store / part)[0].unlink()
    with pytest.raises(ddr.RunError, match=f"Chunk c/0 of .*{part} was there"):
        ddr.write_embedding(ddr.LinearDiscriminantAnalysis().fit_transform(X, y), tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("absent", [404, 403, 401, 400, 410, 200, 500])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_consolidated_store_on_a_website(absent, zarr_format, tmp_path):
    write_field(FIELD, tmp_path / "in", zarr_format=zarr_format)
    with website(tmp_path, absent) as site:
        X = ddr.open_matrix(f"{site.url}/in", time_range=("2001", None))
        found = ddr.to_xarray(ddr.PCA(2).fit(X), X).compute()
        with pytest.raises(ddr.InputError, match=r"Did you mean sst\?"):
            ddr.open_matrix(f"{site.url}/in", "sts")
    assert_allclose(found["embedding"], PCA(2).fit_transform(sea_cells(FIELD[12:])), atol=1e-9)
    assert_array_equal(found["lat"], FIELD["lat"])


def test_its_arrays_are_read_as_they_are_now_and_not_as_consolidated(tmp_path):
    write_field(FIELD.drop_vars("time"), tmp_path)
    zarr.open_array(tmp_path / "sst").append(FIELD.values[:5])
    with website(tmp_path, 403) as site:
        assert len(ddr.open_matrix(site.url)) == 53


def test_counts_on_a_website_need_no_consolidation(tmp_path):
    data = cells()
    write_cells(data, tmp_path, 2)
    (tmp_path / ".zmetadata").unlink()
    with website(tmp_path, 403) as site:
        assert_array_equal(ddr.open_matrix(site.url).compute().toarray(), data.X.toarray())
        (tmp_path / "X/indices/1").unlink()
        with pytest.raises(ddr.InputError, match=r"Chunk 1 of .*indices is absent"):
            ddr.PCA(2).fit(ddr.open_matrix(site.url))


@pytest.mark.parametrize("absent", [404, 403, 200])
@pytest.mark.parametrize("layout", [{}, {"shards": (16, 12)}], ids=["chunks", "shards"])
def test_the_policy_acts_when_the_chunk_is_read(absent, layout, tmp_path):
    array = stored(VALUES, tmp_path, (16, 12), **layout)
    (tmp_path / "c/1/0").unlink()
    with website(tmp_path, absent) as site:
        with pytest.warns(ddr.QualityWarning, match=r"chunks of http.* are absent") as heard:
            ddr.StandardScaler().fit(ddr.open_matrix(site.url))
        assert [each.filename for each in heard] == [__file__]
        with policy("ignore"):
            assert_array_equal(ddr.open_matrix(site.url), array[:])
        with policy("raise"):
            X = ddr.open_matrix(site.url)
        with pytest.raises(ddr.InputError, match=r"Chunk c/1/0 of .* is absent"):
            X.compute()


def test_a_worker_tells_the_client(client, tmp_path):
    stored(VALUES, tmp_path, (16, 12))
    (tmp_path / "c/1/0").unlink()
    with website(tmp_path) as site:
        X = ddr.open_matrix(site.url)
        with warnings.catch_warnings(action="error"), pytest.raises(ddr.QualityWarning):
            ddr.PCA(2).fit(X)
        with pytest.warns(ddr.QualityWarning, match="are absent"):
            X.compute()


@pytest.mark.parametrize("fault", ["locked", "failing"])
def test_a_refusal_of_everything_or_a_failure_is_no_absent_chunk(fault, tmp_path):
    write_field(FIELD, tmp_path)
    with website(tmp_path, 403 if fault == "locked" else 500) as site, policy("ignore"):
        X = ddr.open_matrix(site.url)
        site.locked = fault == "locked"
        (tmp_path / "sst/c/1/0/0").unlink()
        with pytest.raises((ddr.InputError, ddr.RunError), match=r"No access|Cannot read chunk"):
            X.compute()


@pytest.mark.parametrize("lists", [False, True])
def test_the_command_reads_a_website_and_never_calls_it_unchanged(lists, run, tmp_path):
    write_field(FIELD, tmp_path / "in")
    with website(tmp_path, lists=lists) as site:
        line = f"reduce {site.url}/in out --n-components 2 --strict --json"
        assert json.loads(run(line)[1])["error"] is None
        assert "may have changed" in json.loads(run(line)[1])["error"]
    expected = PCA(2).fit_transform(sea_cells(FIELD))
    assert_allclose(xr.open_zarr("out")["embedding"], expected, atol=1e-9)


@pytest.mark.parametrize("kind", ["local", "memory", "http"])
def test_a_store_of_obstore(kind, tmp_path):
    write_field(FIELD, tmp_path / "in")
    with website(tmp_path, 403) as site:
        plain = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
        objects = {
            "local": obstore.store.LocalStore(tmp_path / "in"),
            "memory": obstore.store.MemoryStore(),
            "http": obstore.store.HTTPStore(f"{site.url}/in", **plain),
        }[kind]
        if kind == "memory":
            write_field(FIELD, ObjectStore(objects))
        X, output = ddr.open_matrix(ObjectStore(objects)), ObjectStore(obstore.store.MemoryStore())
        ddr.write_embedding(ddr.PCA(2).fit_transform(X), output)
    assert_allclose(ddr.open_matrix(output), PCA(2).fit_transform(sea_cells(FIELD)), atol=1e-9)


def test_an_output_inside_a_store_of_obstore_is_refused(tmp_path):
    X = ddr.open_matrix(ObjectStore(obstore.store.LocalStore(write_field(FIELD, tmp_path))))
    with pytest.raises(ddr.InputError, match="lies inside the input"):
        ddr.write_embedding(ddr.PCA(2).fit_transform(X), tmp_path / "out")
