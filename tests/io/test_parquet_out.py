"""Parquet as an output, and the type of an embedding."""

import json
import shutil

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from dask_dimred.storage import atomic_folder, stores
from tests.support.data import decaying, snapshot
from tests.support.fields import ocean, write_field
from tests.support.parquet import write_vectors
from tests.support.s3 import s3_server

X = decaying(120, dtype=np.float32)
IDS = [f"d{at}" for at in range(120)]


def embedding(path):
    return np.stack(pd.read_parquet(path)["embedding"])


def test_pandas_pyarrow_and_this_package_read_the_rows_with_their_ids(tmp_path):
    out, wanted = tmp_path / "out.parquet", np.arange(120) % 4 > 0
    with dask.config.set({"dimred.block-size": 1000}):
        rows = ddr.open_matrix(write_vectors(tmp_path / "x.parquet", X), ids="doc", obs_mask=wanted)
        model = ddr.PCA(3).fit(rows)
        ddr.write_embedding(model.transform(rows), out, model=model, dtype="float16")
    expected = (X[wanted] - X[wanted].mean(axis=0)) @ model.components_.T
    assert len(list(out.glob("*.parquet"))) > 1
    table = pq.read_table(out)
    assert table.schema.types == [pa.string(), pa.list_(pa.float16(), 3)]
    assert table["doc"].to_pylist() == np.array(IDS)[wanted].tolist()
    assert_allclose(embedding(out), expected, rtol=1e-3, atol=1e-5)
    assert json.loads(table.schema.metadata[b"dimred"])["dimred_format_version"] == 5
    record = json.loads((out / "_dimred.json").read_text())["attributes"]["dimred_run"]
    assert record["steps"][0]["class"] == "PCA"

    again = ddr.open_matrix(out)
    assert_array_equal(again, embedding(out))
    ddr.write_embedding(ddr.PCA(2).fit_transform(again), tmp_path / "again")
    assert zarr.open_group(tmp_path / "again")["doc"][:].tolist() == table["doc"].to_pylist()

    next(out.glob("*.parquet")).unlink()
    with pytest.raises(ValueError, match=r"lacks 1 file\(s\)"):
        ddr.open_matrix(out)


def test_times_become_timestamps_and_pixels_are_refused(tmp_path):
    field = ocean(land=False)
    write_field(field, tmp_path / "x")
    Z = ddr.PCA(2).fit_transform(ddr.open_matrix(tmp_path / "x"))
    ddr.write_embedding(Z, tmp_path / "out.parquet")
    assert_array_equal(pd.read_parquet(tmp_path / "out.parquet")["time"], field["time"])
    Z = ddr.PCA(2).fit_transform(ddr.open_matrix(tmp_path / "x", sample_dims=["lat", "lon"]))
    with pytest.raises(ValueError, match="rows along one dimension"):
        ddr.write_embedding(Z, tmp_path / "pixels.parquet")
    assert not (tmp_path / "pixels.parquet").exists()


@pytest.mark.parametrize("name", ["out.zarr", "out.parquet"])
def test_a_value_beyond_float16_is_an_error_and_changes_nothing(name, tmp_path):
    out, values = tmp_path / name, X.copy()
    values[101, 4] = 70_000
    for before in (None, X):
        if before is not None:
            ddr.write_embedding(before, out, dtype=np.float16)
        files = out.exists() and snapshot(out)
        with pytest.raises(ValueError, match="70000 in row 101, column 4, and float16 ends"):
            ddr.write_embedding(da.from_array(values, 25), out, dtype="float16", overwrite=True)
        assert (out.exists() and snapshot(out)) == files
    assert_array_equal(ddr.open_matrix(out), X.astype(np.float16))


def test_values_that_float16_would_flush_are_reported_and_integers_refused(tmp_path):
    with pytest.warns(ddr.QualityWarning, match="keeps few digits"):
        ddr.write_embedding(X * 1e-9, tmp_path / "out", dtype="float16")
    with pytest.raises(ValueError, match="Choose from float16"):
        ddr.write_embedding(X, tmp_path / "other", dtype="int8")


def test_only_an_earlier_result_is_replaced(tmp_path):
    ddr.write_embedding(X, out := tmp_path / "out.parquet")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        ddr.write_embedding(X[:7], out)
    ddr.write_embedding(X[:7], out, overwrite=True)
    assert_array_equal(embedding(out), X[:7])
    write_vectors(out / "mine.parquet", X)
    with pytest.raises(FileExistsError, match=r"holds 'mine\.parquet'"):
        ddr.write_embedding(X, out, overwrite=True)
    write_vectors(tmp_path / "theirs.parquet/part-0.parquet", X)
    with pytest.raises(FileExistsError, match="never replaced"):
        ddr.write_embedding(X, tmp_path / "theirs.parquet", overwrite=True)


@pytest.mark.parametrize("earlier", [False, True])
def test_a_kill_at_any_step_leaves_the_old_rows_the_new_ones_or_an_error(
    earlier, tmp_path, monkeypatch
):
    out, old, new, copies = tmp_path / "out.parquet", X[:30], X[30:90], []

    def copying(step):
        def both(store, key, *rest):
            step(store, key, *rest)
            if not key.startswith(".dimred-run"):
                ignored = shutil.ignore_patterns(".dimred-run-*")
                copies.append(tmp_path / f"{len(copies)}.parquet")
                shutil.copytree(out, copies[-1], ignore=ignored)

        return both

    with dask.config.set({"dimred.block-size": 1000}):
        if earlier:
            ddr.write_embedding(old, out)
        with monkeypatch.context() as patch:
            for home, name in [(stores, "put"), (stores, "delete"), (atomic_folder, "_move")]:
                patch.setattr(home, name, copying(getattr(home, name)))
            ddr.write_embedding(new, out, overwrite=True)
    seen = set()
    for copy in copies:
        for read in (embedding, ddr.open_matrix):
            try:
                found = np.asarray(read(copy))
            except (ValueError, FileNotFoundError):
                seen.add("error")
            else:
                seen.add(len(found))
                assert_array_equal(found, new if len(found) == len(new) else old)
        ddr.write_embedding(X[:3], copy, overwrite=True)
        assert sorted(at.name[:5] for at in copy.iterdir()) == ["_dimr", "part-"]
    assert seen == {"error", len(new), *[len(old)] * earlier}


@pytest.mark.slow
@pytest.mark.xdist_group("s3")
def test_workers_read_and_replace_parquet_in_a_bucket(tmp_path, client):
    write_vectors(tmp_path / "in/year=1/a.parquet", X[:70], groups=[1] * 70)
    write_vectors(tmp_path / "in/year=2/b.parquet", X[70:], 70, kind="list")
    with s3_server() as s3, dask.config.set({"dimred.block-size": 500}):
        url, how = s3.bucket(tmp_path / "in"), {"storage_options": s3.options}
        assert_array_equal(ddr.open_matrix(f"{url}/in/year=2/b.parquet", **how), X[70:])
        rows = ddr.open_matrix(f"{url}/in", ids="doc", **how)
        ddr.write_embedding(X[:3], out := f"{url}/out.parquet", **how)
        ddr.write_embedding(ddr.PCA(2).fit_transform(rows), out, overwrite=True, **how)
        table = pd.read_parquet(out, **how)
        assert not [name for name in s3.objects(out) if ".dimred" in name]
    assert table["doc"].tolist() == IDS
    assert_allclose(abs(np.stack(table["embedding"])), abs(PCA(2).fit_transform(X)), atol=1e-3)
