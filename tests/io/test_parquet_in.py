"""Parquet as an input."""

import json
import os
import sys

import dask
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from dask_dimred.io.parquet.files import File
from tests.support.data import decaying
from tests.support.parquet import write_vectors

X = decaying(120, dtype=np.float32)


def variances(values):
    return PCA(3).fit(np.asarray(values, float)).explained_variance_


def damage_second_group(path):
    at, sound = pq.read_metadata(path).row_group(1).column(1).data_page_offset, path.read_bytes()
    path.write_bytes(sound[:at] + b"\xff" * 40 + sound[at + 40 :])


@pytest.fixture
def decoded(monkeypatch):
    """List how many rows of vectors each read decodes, those that it skips included."""
    counts, batches = [], File.batches

    def counting(self, columns, rows, height):
        if "vector" in columns:
            counts.append(rows.stop - self.edges[self.edges <= rows.start].max())
        return batches(self, columns, rows, height)

    monkeypatch.setattr(File, "batches", counting)
    return counts


@pytest.mark.parametrize(
    ("kind", "dtype", "groups"),
    [
        ("fixed", "float32", None),
        ("list", "float64", [0, 50, 0, 0, 69, 1, 0]),
        ("large", "float16", [1] * 120),
        ("list", "int8", [100, 20]),
    ],
)
def test_any_lists_and_row_groups_give_the_stored_values(kind, dtype, groups, tmp_path):
    values = (10 * X / X.std()).astype(dtype)
    path = write_vectors(tmp_path / "x.parquet", values, kind=kind, groups=groups)
    with dask.config.set({"dimred.block-size": 2000}):
        found = ddr.open_matrix(path)
        assert found.dtype == dtype
        assert_array_equal(found, values)
        assert_array_equal(found[47:103:5, 2:7], values[47:103:5, 2:7])
        assert_allclose(ddr.PCA(3).fit(found).explained_variance_, variances(values), rtol=1e-3)


def test_a_folder_is_read_in_the_order_of_pandas_with_its_partitions(tmp_path):
    top = tmp_path / "corpus"
    write_vectors(top / "lang=en/year=2024/b.parquet", X[70:], 70, kind="list")
    write_vectors(top / "lang=de/year=2023/a.parquet", X[:70], kind="list")
    write_vectors(top / "lang=de/year=2023/empty.parquet", X[:0], kind="list")
    write_vectors(top / "_temporary/0/c.parquet", X[:5])
    for name in ("_SUCCESS", "lang=de/year=2023/.a.parquet.crc"):
        (top / name).touch()
    table = pd.read_parquet(top)
    assert_array_equal(ddr.open_matrix(top), np.stack(table["vector"]))
    for column in ("doc", "lang", "year"):
        assert ddr.open_labels(top, column).compute().tolist() == table[column].tolist()
    assert_array_equal(ddr.open_matrix(f"{top}/lang=*/year=*/*.parquet"), X)


def test_columns_serve_as_features_labels_masks_and_times(tmp_path):
    table = pd.DataFrame(X[:, :3].astype(float), columns=["a", "b.c", "d"])
    table["count"] = pd.array([None, *range(119)], dtype="Int64")
    table["kind"] = pd.Categorical(["x", "y", None] * 40)
    table["good"], table["time"] = np.arange(120) % 2 == 0, pd.date_range("2020", periods=120)
    table.to_parquet(path := tmp_path / "table.parquet", row_group_size=50)
    names = ["d", "b.c", "count"]
    assert_array_equal(ddr.open_matrix(path, names), table[names].astype(float))

    how = {"obs_mask": "good", "time_range": (None, "2020-02"), "missing": "fill"}
    rows, wanted = ddr.open_matrix(path, names, **how), table[:60:2]
    assert_allclose(rows, wanted[names].astype(float).fillna(wanted["count"].mean()))
    assert list(ddr.PCA(2).fit(rows).feature_names_in_) == names
    assert ddr.open_labels(path, "kind", rows_of=rows)[:3].compute().tolist() == ["x", None, "y"]
    marked = ddr.open_matrix(path, ["a", "count"], missing_values=7)
    assert np.isnan(marked.compute()[:, 1]).nonzero()[0].tolist() == [0, 8]
    with pytest.raises(ValueError, match=r"no columns of vectors.*It has 'a', 'b\.c', 'd'"):
        ddr.open_matrix(path)
    with pytest.raises(ValueError, match="'kind' holds dictionary"):
        ddr.open_matrix(path, ["a", "kind"])


def test_other_columns_do_not_disturb_and_a_null_number_is_missing(tmp_path):
    entries = pa.array(X.ravel().astype(np.float16), mask=np.arange(X.size) == 12 * 31 + 5)
    table = {"meta": [{"a": 1, "b": [2]}] * 120, "tags": [["x"]] * 120}
    table |= {"v.1": pa.FixedSizeListArray.from_arrays(entries, 12), "n": 2**60 + np.arange(120)}
    pq.write_table(pa.table(table), path := tmp_path / "no-suffix")
    assert ddr.open_labels(path, "n").compute().tolist() == table["n"].tolist()
    with pytest.raises(ValueError, match="row 31, column 5"):
        ddr.PCA(2).fit(ddr.open_matrix(path))


def test_many_columns_in_a_large_row_group(tmp_path):
    table = pd.DataFrame(decaying(120, 40)).add_prefix("c")
    table.to_parquet(path := tmp_path / "wide.parquet")
    with dask.config.set({"dimred.block-size": 4000}):
        found = ddr.open_matrix(path, list(table))
        assert_allclose(ddr.PCA(3).fit(found).explained_variance_, variances(table))


@pytest.mark.parametrize("steps", [{}, {"log1p": True, "obs_mask": np.arange(8000) % 7 > 0}])
def test_a_row_group_larger_than_the_budget_is_decoded_once(steps, tmp_path, decoded):
    values = np.random.default_rng(0).poisson(np.arange(1, 33), (8000, 32)).astype(float)
    paths = [write_vectors(tmp_path / f"{at}.parquet", values[at : at + 4000]) for at in (0, 4000)]
    expected = np.log1p(values[steps["obs_mask"]]) if steps else values
    with dask.config.set({"dimred.block-size": "64kB"}):
        found = ddr.open_matrix(paths, **steps)
        assert max(found.chunks[0]) <= 250
        scores = ddr.PCA(3).fit_transform(found).compute()
    assert_allclose(scores.var(axis=0, ddof=1), variances(expected))
    assert sum(decoded) == 8000 + 2  # and a row of each file, for its width


@pytest.mark.parametrize(
    ("wrong", "told"),
    [
        ({77: None}, "of row 77 is null"),
        ({77: [1.0] * 11}, "of row 77 has 11 values, and the first of all has 12"),
        ({77: [1.0] * 11, 78: [1.0] * 13}, "of row 77 has 11 values"),
        (dict.fromkeys(range(120), (1.0,) * 9), "of row 0 has 9 values"),
    ],
)
def test_wrong_vectors_are_refused_with_their_file_and_row(wrong, told, tmp_path, run):
    write_vectors("in/a.parquet", X)
    rows = [wrong.get(at, row) for at, row in enumerate(X.tolist())]
    write_vectors("in/b.parquet", pa.array(rows), groups=[50, 70])
    status, _, err = run("reduce in out.parquet --n-components 2")
    assert (status, f"in/b.parquet, the vector 'vector' {told}" in err) == (2, True), err
    assert not (tmp_path / "out.parquet").exists()


def test_damaged_files_are_refused_by_name(tmp_path):
    path = write_vectors(tmp_path / "in/a.parquet", X, groups=[60, 60])
    sound = path.read_bytes()
    for content in (sound[:-100], b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"in/a\.parquet is cut short"):
            ddr.open_matrix(tmp_path / "in")
    path.write_bytes(sound)
    damage_second_group(path)
    with pytest.raises(ValueError, match=r"a\.parquet is cut short, damaged.* from row"):
        ddr.PCA(2).fit(ddr.open_matrix(path))


def test_what_is_no_plain_table_is_refused(tmp_path, monkeypatch):
    path = write_vectors(tmp_path / "in/a.parquet", X)
    with pytest.raises(ValueError, match="Did you mean vector"):
        ddr.open_matrix(path, "vectors")
    with pytest.raises(FileNotFoundError):
        ddr.open_matrix(tmp_path / "absent.parquet")
    with pytest.raises(ValueError, match="has no rows"):
        ddr.open_matrix(write_vectors(tmp_path / "empty.parquet", X[:0]))
    (tmp_path / "in/_delta_log").mkdir()
    (tmp_path / "in/_delta_log/0.json").touch()
    with pytest.raises(ValueError, match="Delta Lake"):
        ddr.open_matrix(tmp_path / "in")
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    with pytest.raises(ValueError, match=r"pip install 'dask-dimred\[parquet\]'"):
        ddr.open_matrix(path)


def test_the_plan_counts_the_scratch_copy_and_reads_no_values(run, decoded):
    write_vectors("x.parquet", X)
    with dask.config.set({"dimred.block-size": 1000}):
        status, out, err = run("plan x.parquet --n-components 2 --json")
    assert status == 0, err
    assert json.loads(out)["plan"]["scratch"] == X.nbytes
    assert decoded == [1]


@pytest.mark.parametrize("given", ["in", "in/*.parquet"])
def test_a_file_that_is_delivered_again_stops_no_append_unless_it_differs(run, given):
    for night in range(2):
        write_vectors(f"in/{night}.parquet", X[40 * night :][:40], 40 * night)
    assert run(f"reduce {given} out --n-components 2 --ids doc --model m")[0] == 0
    add = f"transform m {given} out --append --ids doc"
    os.utime("in/0.parquet", (1, 1))
    write_vectors("in/2.parquet", X[80:], 80)
    status, out, err = run(add)
    assert (status, "40 rows are new" in out) == (0, True), err
    assert_allclose(xr.open_zarr("out")["embedding"], ddr.load_model("m").transform(X), atol=1e-4)

    write_vectors("in/1.parquet", np.vstack([X[40:79], X[0]]), 40)
    status, _, err = run(add)
    assert (status, "has been written again" in err, "other scores" in err) == (2, True, True)


def test_neither_an_outlier_nor_equal_results_hide_another_file(run, tmp_path):
    rows = X[:80].astype(np.float32)
    ddr.save_model(ddr.PCA(2).fit(rows), "m")
    write_vectors("in/0.parquet", np.vstack([1e5 * rows[0], rows[1:40]]))
    write_vectors("in/1.parquet", rows[40:], 40)
    add = "transform m in out --append"
    assert run(add)[0] == 0
    (tmp_path / "in/1.parquet").rename("in/2.parquet")
    assert "has lost a file" in run(add)[2]
    (tmp_path / "in/2.parquet").unlink()
    write_vectors("in/1.parquet", rows[:40], 40)
    assert "other scores" in run(add)[2]


def test_a_folder_that_grows_is_appended_to_and_a_changed_one_is_not(run, tmp_path):
    write_vectors("in/1.parquet", X[:70], groups=[10, 60], label=np.arange(70) % 3)
    fit = "reduce in out --method lda --labels label --n-components 2 --ids doc --model m"
    assert run(fit)[0] == 0
    (tmp_path / "in/_SUCCESS").touch()
    assert "up to date" in run(fit)[1]
    write_vectors("in/2.parquet", X[70:], 70, label=np.arange(50) % 3)
    assert "the input has changed" in run(fit)[2]

    old = tmp_path / "in/1.parquet"  # reading its rows again would now fail
    status = old.stat()
    damage_second_group(old)
    os.utime(old, ns=(status.st_atime_ns, status.st_mtime_ns))
    status, out, err = run("transform m in out --append --ids doc")
    assert (status, "50 rows are new" in out) == (0, True), err
    found = xr.open_zarr("out")
    assert_allclose(found["embedding"], ddr.load_model("m").transform(X), atol=1e-4)
    assert found["doc"].values.tolist() == [f"d{at}" for at in range(120)]

    write_vectors("in/0.parquet", X[:10], 500)
    status, _, err = run("transform m in out --append --ids doc")
    assert (status, "sort before" in err) == (2, True)
