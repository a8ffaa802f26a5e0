"""Consolidated metadata above an AnnData that is written in place."""

import shutil
import uuid
import warnings
from concurrent.futures import ThreadPoolExecutor

import anndata
import fsspec
import pytest
import zarr
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from zarr.storage import LocalStore

import dask_dimred as ddr
from dask_dimred.io import consolidation
from dask_dimred.storage import stores
from tests.support.data import snapshot
from tests.support.fields import cells
from tests.support.s3 import s3_server
from tests.support.stores import StepStore

pytestmark = pytest.mark.xdist_group("s3")


def study(path, zarr_format=3, tables=("a",)):
    """Write tables two levels down, and consolidate each level."""
    with warnings.catch_warnings(action="ignore"):
        group = zarr.open_group(path, mode="w", zarr_format=zarr_format).create_group("tables")
        for name in tables:
            anndata.io.write_elem(group, name, cells(30))
        for level in (*(f"tables/{name}" for name in tables), "tables", ""):
            zarr.consolidate_metadata(path / level)
    return path


def write_pca(table, k, store=None, **how):
    X = ddr.open_matrix(table, **how)
    ddr.write_anndata(ddr.PCA(k).fit(X), X, store or table, overwrite=True, **how)


def check(root, k, table="a", **how):
    """See the scores and the loadings from each level, through its consolidated metadata alone."""
    theirs = PCA(k).fit(values := cells(30).X.toarray())
    for level, rest in [
        ("", f"tables/{table}/"),
        ("/tables", f"{table}/"),
        (f"/tables/{table}", ""),
    ]:
        group = zarr.open_consolidated(f"{root}{level}", mode="r", **how)
        assert_allclose(group[f"{rest}obsm/X_pca"], theirs.transform(values), atol=1e-9)
        assert_allclose(group[f"{rest}uns/pca/variance"], theirs.explained_variance_)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("protocol", ["file", "memory"])
def test_new_and_replaced_results_show_from_every_level(protocol, zarr_format, tmp_path):
    root = study(tmp_path, zarr_format)
    if protocol == "memory":
        root = f"memory://{uuid.uuid4().hex}"
        fsspec.filesystem("memory").put(f"{tmp_path}/", root, recursive=True)
    for k in (3, 2):
        write_pca(f"{root}/tables/a", k)
        check(root, k)


def test_in_a_bucket_whose_top_may_not_be_read(tmp_path):
    with s3_server() as s3:
        root = s3.bucket(study(tmp_path)) + "/in"
        s3.fault = lambda _, path: path.count("/") == 2 and "AccessDenied"
        write_pca(f"{root}/tables/a", 2, storage_options=s3.options)
        check(root, 2, storage_options=s3.options)


def test_the_command_with_a_key_into_a_store_that_lies_in_another(run, tmp_path):
    root = study(tmp_path / "study")
    assert run("reduce study/tables --key a/X --in-place --n-components 2")[0] == 0
    check(root, 2)


def test_the_name_that_spatialdata_used_in_format_2(tmp_path):
    shutil.copy(study(tmp_path, 2) / ".zmetadata", tmp_path / "zmetadata")
    write_pca(tmp_path / "tables/a", 2)
    group = zarr.open_group(tmp_path, mode="r", zarr_format=2, use_consolidated="zmetadata")
    assert group["tables/a/obsm/X_pca"].shape == (30, 2)


def test_a_group_that_does_not_list_the_table_stays_as_it_is(tmp_path):
    root = study(tmp_path)
    shutil.copytree(root / "tables/a", root / "tables/late")
    before = [(root / at / "zarr.json").read_bytes() for at in ("", "tables")]
    write_pca(root / "tables/late", 2)
    assert [(root / at / "zarr.json").read_bytes() for at in ("", "tables")] == before


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_after_a_failure_or_a_kill_every_level_shows_the_old_results(zarr_format, tmp_path):
    root, killed = study(tmp_path / "study", zarr_format), tmp_path / "killed"
    write_pca(table := root / "tables/a", 3)
    before = {at: data for at, data in snapshot(root).items() if data}

    def fail_once(key):
        if key.startswith("uns/pca/variance/") and not killed.exists():
            shutil.copytree(root, killed)
            raise OSError("The disk is gone")

    with pytest.raises(ddr.RunError, match="The disk is gone"):
        write_pca(table, 2, StepStore(LocalStore(table), fail_once))
    assert {at: data for at, data in snapshot(root).items() if data} == before
    assert "X_pca" not in zarr.open_consolidated(killed, mode="r")["tables/a/obsm"]
    X = ddr.open_matrix(killed / "tables/a")
    with pytest.warns(ddr.QualityWarning, match="undone"), pytest.raises(ddr.InputError):
        ddr.write_anndata(ddr.PCA(2).fit(X), X, killed / "tables/a")
    check(killed, 3)


def test_a_root_that_cannot_be_written_is_refused_first(tmp_path, monkeypatch):
    root, put = study(tmp_path), stores.put
    before = snapshot(root)

    def guarded(store, key, value):
        if stores.folder_of(store) == root:
            raise PermissionError("Permission denied")
        put(store, key, value)

    monkeypatch.setattr(stores, "put", guarded)
    with pytest.raises(ddr.InputError, match=f"Cannot write in {root}: Permission"):
        write_pca(root / "tables/a", 2)
    assert snapshot(root) == before


def test_runs_in_neighbouring_tables_lose_none_of_each_others_entries(tmp_path):
    root = study(tmp_path, tables="abcd")

    def add(name):
        store = LocalStore(root / "tables" / name)
        zarr.create_array(store, name="obsm/new", shape=(30, 2), dtype="f8")
        found = consolidation.entries_under(store, ["obsm/new"])
        for listing in consolidation.listings_of(store, "", ["obsm/new"]):
            listing.replace(["obsm/new"], found)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add, "abcd"))
    tables = zarr.open_consolidated(root, mode="r")["tables"]
    assert [name for name in "abcd" if "new" in tables[f"{name}/obsm"]] == list("abcd")
