"""The command on Parquet, in and out."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import dask_dimred as ddr
from tests.io.test_parquet_out import IDS, X, embedding
from tests.support.parquet import write_vectors


def test_the_command_writes_appends_and_knows_when_it_is_done(run, tmp_path):
    write_vectors("in/1.parquet", X[:70])
    (tmp_path / "job.toml").write_text(
        '[input]\nstore = "in"\nids = "doc"\n[[step]]\nmethod = "pca"\nn_components = 2\n'
        '[output]\nstore = "out.parquet"\nmodel = "m"\ndtype = "float16"\n'
    )
    assert run("run job.toml")[0] == 0
    assert "up to date" in run("run job.toml")[1]
    write_vectors("in/2.parquet", X[70:], 70)
    append = "transform m in out.parquet --append --ids doc --missing-values 999"
    status, _, err = run(append)
    assert (status, "--dtype float16" in err) == (2, True)
    status, out, err = run(f"{append} --dtype float16")
    assert (status, "50 rows are new" in out) == (0, True), err
    assert pd.read_parquet("out.parquet")["doc"].tolist() == IDS
    assert embedding("out.parquet").dtype == np.float16
    assert_allclose(embedding("out.parquet"), ddr.load_model("m").transform(X), 1e-3, 1e-5)

    assert "for an embedding" in run("transform m in --in-place --dtype float16")[2]
    next((tmp_path / "out.parquet").glob("*.parquet")).unlink()
    assert "lacks" in run("transform m in out.parquet --append --ids doc --dtype float16")[2]


@pytest.mark.slow
def test_neighbours_go_to_parquet(run):
    write_vectors("x.parquet", X)
    status, _, err = run("neighbors x.parquet out.parquet -k 3 --ids doc")
    assert status == 0, err
    table = pd.read_parquet("out.parquet")
    assert table["doc"].tolist() == IDS
    assert_array_equal(np.stack(table["indices"]), cdist(X, X).argsort(axis=1)[:, 1:4])


def test_predictions_go_to_parquet_and_are_appended_to(run):
    kinds = np.where(X[:, 0] > np.median(X[:, 0]), "high", "low")
    write_vectors("in/1.parquet", X[:70])
    ddr.save_model(ddr.KNeighborsClassifier(1).fit(X, kinds), "m")
    for count in (70, 120):
        status, _, err = run("predict m in out.parquet --append --ids doc")
        assert status == 0, err
        table = pd.read_parquet("out.parquet")
        assert table["doc"].tolist() == IDS[:count]
        assert table["label"].tolist() == kinds[:count].tolist()
        write_vectors("in/2.parquet", X[70:], 70)


@pytest.mark.slow
@pytest.mark.parametrize("radius", [1e-9, 1.0])
def test_pairs_go_to_parquet_also_if_there_are_none(radius, run):
    write_vectors("x.parquet", X)
    status, _, err = run(f"neighbors x.parquet out.parquet --radius {radius} --ids doc")
    assert status == 0, err
    table, near = pd.read_parquet("out.parquet"), np.argwhere(cdist(X, X) <= radius)
    found = {frozenset(pair) for pair in zip(table["row_ids"], table["neighbor_ids"], strict=True)}
    assert found == {frozenset((IDS[i], IDS[j])) for i, j in near if i != j}
    assert bool(found) == (radius == 1)


def test_a_model_of_columns_finds_them_in_new_files(run):
    table = pd.DataFrame(X[:, :4], columns=list("abcd"))
    table.to_parquet("old.parquet")
    table[list("dbca")].to_parquet("new.parquet")
    assert run("reduce old.parquet first.parquet --key c,a,d --n-components 2 --model m")[0] == 0
    status, _, err = run("transform m new.parquet second.parquet")
    assert status == 0, err
    assert_allclose(embedding("second.parquet"), embedding("first.parquet"), atol=1e-5)
