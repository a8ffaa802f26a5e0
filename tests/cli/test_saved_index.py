"""The command `neighbors` with a saved index, a radius, and ids."""

import json
import os
import shutil
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from tests.support import exact
from tests.support.data import counts, sheet, snapshot
from tests.support.parquet import write_vectors

ROWS = sheet(1400)
IDS = np.array([f"dóc-{number}" for number in range(1400)], object)


def corpus(path, rows, ids=None):
    data = {"X": (("row", "feature"), rows)} | ({} if ids is None else {"doc": ("row", ids)})
    xr.Dataset(data).to_zarr(
        path, mode="w", consolidated=False, encoding={"X": {"chunks": (500, 12)}}
    )


def succeeding(run, line):
    status, out, err = run(line)
    assert status == 0, err
    return out


def test_three_nights_of_a_job_and_then_queries(run):
    Path("add.toml").write_text(
        '[input]\nstore = "night-*.zarr"\nkey = "X"\nids = "doc"\n'
        '[[step]]\nmethod = "neighbors"\nmetric = "cosine"\nn_neighbors = 3\n'
        '[output]\nmodel = "index.zarr"\nappend = true\n'
    )
    corpus("night-1.zarr", ROWS[:1200], IDS[:1200])
    succeeding(run, "run add.toml")
    corpus("night-2.zarr", ROWS[1200:1300], IDS[1200:1300])
    assert json.loads(succeeding(run, "plan add.toml --json"))["plan"]["stages"]
    assert "1,300 rows, of which 100 are new" in succeeding(run, "run add.toml")
    assert "up to date" in succeeding(run, "run add.toml")
    # A late store that sorts first follows all the same, and old ones may go.
    Path("night-1.zarr").rename("gone.zarr")
    corpus("night-0.zarr", ROWS[1300:], IDS[1300:])
    succeeding(
        run, "neighbors night-0.zarr night-2.zarr --key X --ids doc --model index.zarr --append"
    )

    queries = sheet(50, seed=1)
    corpus("new.zarr", queries, np.arange(50) * 7)
    line = "neighbors new.zarr out.zarr --key X --ids doc --index index.zarr"
    assert "3 neighbours of 50 rows" in succeeding(run, line)
    result, expected = xr.open_zarr("out.zarr"), exact.nearest(ROWS, 3, queries, "cosine")
    assert_array_equal(result["indices"], expected[1])
    assert_array_equal(result["neighbor_ids"], IDS[expected[1]])
    assert_array_equal(result["doc"], np.arange(50) * 7)
    assert "up to date" in succeeding(run, line)

    corpus("night-2.zarr", ROWS[:90], IDS[:90])
    status, _, err = run("run add.toml")
    assert status == 2
    assert "night-2.zarr/X has changed since its rows were added" in err


def test_pairs_among_the_rows_and_with_a_saved_index(run):
    corpus("docs.zarr", ROWS[:600], IDS[:600])
    line = "neighbors docs.zarr pairs.zarr --key X --ids doc --radius 0.4 --model index.zarr"
    out, pairs, true = (
        succeeding(run, line),
        xr.open_zarr("pairs.zarr"),
        exact.all_distances(ROWS[:600]),
    )
    expected = np.argwhere(np.tril(true <= 0.4))
    assert f"{len(expected):,} pairs within 0.4 (exact)" in out
    assert sorted(zip(pairs["rows"].values, pairs["indices"].values, strict=True)) == [
        *map(tuple, expected)
    ]
    assert_allclose(pairs["distances"], true[pairs["rows"], pairs["indices"]])
    assert_array_equal(pairs["row_ids"], IDS[pairs["rows"]])
    assert_array_equal(pairs["neighbor_ids"], IDS[pairs["indices"]])

    corpus("new.zarr", ROWS[[900, 17, 901, 5]], np.array([4, 3, 2, 1]))
    Path("find.toml").write_text(
        '[input]\nstore = "new.zarr"\nkey = "X"\nids = "doc"\n[output]\nstore = "copies.zarr"\n'
        '[[step]]\nmethod = "neighbors"\nindex = "index.zarr"\nradius = 0\n'
    )
    assert json.loads(succeeding(run, "plan find.toml --json"))["plan"]["stages"]
    succeeding(run, "run find.toml")
    copies = xr.open_zarr("copies.zarr")
    assert copies["row_ids"].values.tolist() == [3, 1]
    assert copies["neighbor_ids"].values.tolist() == ["dóc-17", "dóc-5"]
    assert "0 pairs" in succeeding(
        run, "neighbors docs.zarr none.zarr --key X --ids doc --radius 0"
    )
    assert zarr.open_group("none.zarr")["row_ids"].shape == (0,)


def test_parquet_files_are_added_and_their_copies_found(run):
    add = "neighbors docs/*.parquet --key vector --ids name --model index.zarr --append"
    write_vectors("docs/1.parquet", ROWS[:1200], name=IDS[:1200])
    succeeding(run, f"{add} --param algorithm=partition")
    write_vectors("docs/2.parquet", ROWS[1200:], name=IDS[1200:])
    assert "of which 200 are new" in succeeding(run, add)
    write_vectors("new.parquet", ROWS[[1300, 17]], name=["a", "b"])
    line = "neighbors new.parquet {} --key vector --ids name --index index.zarr {}"
    succeeding(run, line.format("pairs.parquet", "--radius 1e-6"))
    pairs = pd.read_parquet("pairs.parquet")[["row_ids", "neighbor_ids"]]
    assert pairs.to_numpy().tolist() == [["a", "dóc-1300"], ["b", "dóc-17"]]
    succeeding(run, line.format("near.parquet", "-k 1"))
    near = pd.read_parquet("near.parquet")
    assert [*map(list, near["neighbor_ids"])] == [["dóc-1300"], ["dóc-17"]]


@pytest.mark.parametrize("linked", [False, True])
def test_a_parquet_file_is_added_once_by_its_folder_or_by_a_pattern(run, linked):
    def arrives(number, rows):
        path = Path(f"docs/{number}.parquet")
        write_vectors(path, ROWS[rows], name=np.arange(1400.0)[rows])
        if linked:
            path.symlink_to(path.rename(f"blob-{number}").resolve())

    add = "neighbors {} --key vector --ids name --model index.zarr --append".format
    arrives(1, slice(100))
    succeeding(run, add("docs"))
    arrives(2, slice(100, 130))
    assert "130 rows, of which 30 are new" in succeeding(run, add("docs"))
    assert "up to date" in succeeding(run, add("docs"))
    arrives(3, slice(130, 150))
    pq.write_table(pq.read_table("docs/1.parquet").slice(0, 0), "docs/4.parquet")
    assert "150 rows, of which 20 are new" in succeeding(run, add("docs/*.parquet"))
    assert "up to date" in succeeding(run, add("docs/*.parquet"))
    succeeding(run, "neighbors docs out.parquet --index index.zarr -k 1")
    assert_array_equal(np.concatenate(pd.read_parquet("out.parquet")["neighbor_ids"]), range(150))
    if not linked:
        Path("docs/1.parquet").rename("docs/compacted.parquet")
        status, _, err = run(add("docs"))
        assert (status, "docs/1.parquet is gone from its folder" in err) == (2, True)
        Path("docs/compacted.parquet").unlink()
        assert "up to date" in succeeding(run, add("docs/*.parquet"))
        os.utime("docs/2.parquet", (1, 1))  # as if it were delivered again
        assert "up to date" in succeeding(run, add("docs/*.parquet"))
        arrives(5, slice(150, 160))
        assert "160 rows, of which 10 are new" in succeeding(run, add("docs/*.parquet"))
        arrives(2, slice(200, 230))
        status, _, err = run(add("docs/*.parquet"))
        assert (status, "docs/2.parquet has changed since" in err) == (2, True)
        Path("docs/2.parquet").rename("2.parquet")
        assert "up to date" in succeeding(run, add("docs/*.parquet"))


@pytest.mark.parametrize("ids", [IDS, np.arange(1400)], ids=["text", "numbers"])
@pytest.mark.parametrize("block_size", ["64MiB", "8KiB"])
def test_rows_that_come_again_under_another_name_are_told_by_their_ids(run, ids, block_size):
    add = "neighbors docs/*.parquet --ids name --model index.zarr --append --strict"
    with dask.config.set({"dimred.block-size": block_size}):
        for night, rows in enumerate([slice(300), slice(300, 400)]):
            write_vectors(f"docs/{night}.parquet", ROWS[rows], name=ids[rows])
            succeeding(run, add)
        before = snapshot(Path("index.zarr"))
        shutil.copy("docs/1.parquet", "docs/1-retry.parquet")
        status, _, err = run(add)
    assert status
    assert f"has already, such as {ids[300:301].tolist()[0]!r}" in err
    assert snapshot(Path("index.zarr")) == before


def test_python_gets_the_ids_of_neighbours_without_the_files(run):
    for night, rows in (2, slice(1100)), (1, slice(1100, 1400)):  # the second comes late
        write_vectors(f"docs/{night}.parquet", ROWS[rows], name=IDS[rows])
        succeeding(run, "neighbors docs/*.parquet --ids name --model index.zarr --append")
    shutil.rmtree("docs")
    search, queries = ddr.load_model("index.zarr"), sheet(50, seed=1)
    expected = IDS[exact.nearest(ROWS, 3, queries)[1]]
    for given in queries, da.from_array(queries, (20, -1)):
        assert_array_equal(search.ids_of(search.kneighbors(given, 3)[1]), expected)
    assert search.ids_of([-1, 1399]).tolist() == ["", IDS[1399]]
    assert search.ids_of(np.empty(0, int)).size == 0
    for indices, message in ([1400], "none has the number 1,400"), ([0.5], "Give whole numbers"):
        with pytest.raises(ddr.InputError, match=message):
            search.ids_of(indices)
    with pytest.raises(ddr.InputError, match="has no ids"):
        ddr.NearestNeighbors().fit(ROWS).ids_of([0])


SHORTENING = (
    '[input]\nstore = "docs/*.parquet"\nids = "name"\n'
    '[[step]]\nmethod = "pca"\nn_components = 4\n[[step]]\nmethod = "neighbors"\n'
    '[output]\nmodel = "index.zarr"\nappend = true\n'
)


def test_the_plan_of_a_later_night_has_the_stages_of_its_run(run):
    Path("job.toml").write_text(SHORTENING)
    write_vectors("docs/1.parquet", ROWS[:200], name=IDS[:200])
    succeeding(run, "run job.toml")
    assert "up to date, so a run would do nothing" in succeeding(run, "plan job.toml")
    assert json.loads(succeeding(run, "plan job.toml --json"))["plan"]["passes"] == [0, 0]

    write_vectors("docs/2.parquet", ROWS[200:205], name=IDS[200:205])  # fewer than n_neighbors
    plan = json.loads(succeeding(run, "plan job.toml --json"))["plan"]
    ran = [each["stage"] for each in json.loads(succeeding(run, "run job.toml --json"))["stages"]]
    assert "The index has 200 rows, and 5 are added" in plan["reasons"]
    loading, *planned = plan["stages"]
    assert loading["name"] == "load-index"
    assert loading["scratch"] >= ROWS[:200, :4].nbytes
    assert planned[0]["bytes_read"] == [ROWS[200:205].nbytes] * 2
    assert [each["name"] for each in planned] == [at for at in ran[:-1] if "/" not in at]


def test_the_log_has_one_line_for_each_stage_of_a_night(run):
    Path("job.toml").write_text(SHORTENING)
    write_vectors("docs/1.parquet", ROWS[:200], name=IDS[:200])
    share = PCA(4).fit(ROWS[:200]).explained_variance_ratio_.sum()
    assert f"pca gives 4 components ({share:.1%} of the variance)" in run("run job.toml")[2]
    write_vectors("docs/2.parquet", ROWS[200:250], name=IDS[200:250])
    lines = run("run job.toml")[2].splitlines()
    assert [line.split()[0].rstrip(":") for line in lines if ": done in" in line] == [
        *("load-index", "keep-rows", "store-ids", "sample-rows", "route-rows"),
        *("build-segments", "merge-parts", "checksum-files", "save-model"),
    ]


def test_several_columns_of_vectors_are_named(run):
    pd.DataFrame({"n": range(9), "a": [*ROWS[:9]], "b": [*ROWS[:9]]}).to_parquet("two.parquet")
    assert "of vectors: 'a', 'b'. Choose" in run("neighbors two.parquet --model index.zarr")[2]


def test_queries_from_a_data_frame_get_short_advice():
    search, column = ddr.NearestNeighbors(1).fit(np.eye(300)), pd.Series([*np.eye(300)[:2]])
    with pytest.raises(ddr.InputError, match=r"np\.stack\(X\)"):
        search.kneighbors(column)
    assert search.kneighbors(np.stack(column))[1].tolist() == [[0], [1]]
    with pytest.raises(ddr.InputError, match=r"^(?s:.{,300})single sample\.$"):
        search.kneighbors(column[0])


def test_ids_that_an_index_cannot_keep_are_reported(run):
    corpus("docs.zarr", ROWS[:30], IDS[:30])
    succeeding(run, "neighbors x.zarr --model index.zarr")
    _, _, err = run("neighbors docs.zarr --key X --ids doc --model index.zarr --append")
    assert "the ids are not kept" in err


def test_many_copies_are_paired_with_their_first(run):
    rows = np.vstack([ROWS[:300], np.repeat(ROWS[[7]], 5000, axis=0), ROWS[[9]]])
    corpus("docs.zarr", rows)
    succeeding(run, "neighbors docs.zarr pairs.zarr --radius 1e-9 --param algorithm=partition")
    pairs = xr.open_zarr("pairs.zarr")
    assert_array_equal(pairs["rows"], np.arange(300, 5301))
    assert_array_equal(pairs["indices"], [7] * 5000 + [9])


def test_an_index_after_other_steps_takes_the_stored_features(run):
    Path("job.toml").write_text(
        '[input]\nstore = "part-*.zarr"\nkey = "X"\nids = "doc"\n'
        '[[step]]\nmethod = "pca"\nn_components = 12\n[[step]]\nmethod = "neighbors"\n'
        '[output]\nmodel = "index.zarr"\nappend = true\n'
    )
    for number, rows in enumerate([slice(200), slice(200, 250)]):
        corpus(f"part-{number}.zarr", ROWS[rows], IDS[rows])
        succeeding(run, "run job.toml")
    succeeding(run, "neighbors part-1.zarr out.zarr --index index.zarr -k 2")
    expected = exact.nearest(ROWS[:250], 2, ROWS[200:250])[1]
    assert_array_equal(xr.open_zarr("out.zarr")["neighbor_ids"], IDS[expected])


@pytest.mark.parametrize(("total", "status"), [(100, 0), (200, 2), ("median", 2)])
def test_added_rows_cannot_be_prepared_in_another_way(total, status, run):
    for night in range(2):
        corpus(f"night-{night}.zarr", 1.0 + counts(seed=night))
    succeeding(run, "neighbors night-0.zarr --model index.zarr --normalize-total 100")
    found = run(f"neighbors night-1.zarr --model index.zarr --append --normalize-total {total}")
    assert (found[0], "was built with --normalize-total" in found[2]) == (status, bool(status))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("x.zarr out.zarr --index index.zarr --metric cosine", "has its own --metric"),
        ("x.zarr out.zarr --index index.zarr --log1p", "has its own --log1p"),
        ("x.zarr out.zarr --index index.zarr -k 31", "have 30 sample"),
        ("x.zarr out.zarr --index index.zarr --radius -1", "a finite number from 0"),
        ("x.zarr out.zarr --index pca.zarr", "holds a PCA, and no index"),
        ("x.zarr --model index.zarr --append --metric cosine", "cannot change to 'cosine'"),
        ("x.zarr --model index.zarr --append --normalize l2", "built without --normalize"),
        ("x.zarr --model index.zarr --append", "the new ones none"),
        ("x.zarr --model other.zarr --radius 1", "needs an OUTPUT"),
    ],
)
def test_bad_input_changes_nothing(run, tmp_path, line, message):
    corpus("docs.zarr", ROWS[:30], IDS[:30])
    X = ddr.open_matrix("docs.zarr", "X", ids="doc")
    ddr.save_model(ddr.NearestNeighbors().fit(X), "index.zarr")
    ddr.save_model(ddr.PCA(2).fit(X), "pca.zarr")
    before = snapshot(tmp_path)
    status, out, err = run(f"neighbors {line}")
    assert (status, out) == (2, "")
    assert message in err
    assert snapshot(tmp_path) == before
