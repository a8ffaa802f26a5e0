"""The command, run in this process against a cluster that is already up."""

import json
import socket

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose
from sklearn import decomposition

import dask_dimred as ddr
from dask_dimred.cli import cluster as cli_cluster
from dask_dimred.cli import commands
from tests.support.data import decaying, snapshot, stored

VALUES = decaying()


def embedding(path):
    return xr.open_zarr(path)["embedding"].values


def test_reduce_takes_scikit_learn_s_parameters(run):
    options = "--param svd_solver=arpack --param power_iteration_normalizer=none"
    assert run(f"reduce x.zarr out.zarr --n-components mle {options}")[0] == 0
    assert_allclose(
        embedding("out.zarr"), decomposition.PCA("mle").fit_transform(VALUES), atol=1e-9
    )


def test_reduce_then_transform_new_rows(run):
    line = "reduce x.zarr out.zarr --n-components 3 --param whiten=True --model pca.zarr"
    status, out, err = run(line)
    theirs = decomposition.PCA(3, whiten=True).fit(VALUES)
    assert status == 0
    assert f"120 rows x 3 components ({theirs.explained_variance_ratio_.sum():.1%} of" in out
    assert "Dashboard: http://127.0.0.1:" in err
    assert "Solver covariance_eigh" in err
    assert_allclose(embedding("out.zarr"), theirs.transform(VALUES), atol=1e-9)

    stored(decaying(seed=1), "new.zarr", (50, 5), name="a/X")
    assert run("transform pca.zarr new.zarr new-out.zarr --key a/X")[0] == 0
    assert_allclose(embedding("new-out.zarr"), theirs.transform(decaying(seed=1)), atol=1e-8)
    assert run(f"{line} --overwrite")[0] == 0


def test_svd_with_a_threshold_and_a_seed(run):
    options = "--method svd --n-components 0.9 --param algorithm=randomized --param tol=1e-6"
    assert run(f"reduce x.zarr out.zarr {options} --seed 5 --model m.zarr")[0] == 0
    model = ddr.load_model("m.zarr")
    assert (model.algorithm_, model.seed_, model.tol) == ("randomized", 5, 1e-6)
    assert_allclose(embedding("out.zarr"), ddr.TruncatedSVD(0.9).fit_transform(VALUES), atol=1e-8)


@pytest.mark.filterwarnings("always::dask_dimred.QualityWarning")
def test_a_warning_is_one_line(run, tmp_path):
    (tmp_path / "x.zarr/c/1/0").unlink()
    status, _, err = run("reduce x.zarr out.zarr --n-components 2")
    assert status == 0
    assert err.count("dask-dimred: warning: 1 of the 5 chunks") == 1
    assert run("reduce x.zarr other.zarr --n-components 2 --absent-chunks raise")[0] == 2


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("reduce typo.zarr o.zarr", "no store at"),
        (
            "reduce odd.zarr o.zarr --key X",
            "Arrays found: 'empty' (0, 3), 'line' (5,), 'text' (5, 2)",
        ),
        ("reduce odd.zarr o.zarr --key line", "1-D"),
        ("reduce odd.zarr o.zarr --key text", "holds text"),
        ("reduce odd.zarr o.zarr --key empty", "no rows"),
        ("reduce x.zarr o.zarr --n-components 13", "at most 12"),
        ("reduce x.zarr o.zarr --n-components many", "no count"),
        ("reduce x.zarr o.zarr --n-components 0", "whole number from 1"),
        ("reduce x.zarr o.zarr --n-components mle --method svd", "whole number from 1"),
        ("reduce x.zarr o.zarr --param whitten=true", "Did you mean whiten?"),
        ("reduce x.zarr o.zarr --param whiten=maybe", "True or False"),
        ("reduce x.zarr o.zarr --param whiten", "NAME=VALUE"),
        ("reduce x.zarr o.zarr --param random_state=1", "with --seed"),
        ("reduce x.zarr o.zarr --memory-limit lots", "such as 2GB"),
        ("reduce x.zarr o.zarr --memory-limit 1MB", "no room for one block"),
        ("reduce x.zarr o.zarr --workers 2 --scheduler tcp://127.0.0.1:1", "Leave out one"),
        ("reduce x.zarr old.zarr", "--overwrite"),
        ("reduce x.zarr o.zarr --model pca.zarr", "--overwrite"),
        ("reduce x.zarr x.zarr --overwrite", "is the input"),
        ("reduce x.zarr . --overwrite", "holds the input"),
        ("reduce x.zarr o.zarr --model x.zarr/m", "lies inside the input"),
        ("reduce x.zarr o.zarr --model o.zarr", "is the embedding"),
        ("reduce x.zarr o.zarr --scratch x.zarr", "lies inside the input"),
        ("transform old.zarr x.zarr o.zarr", "not a saved model"),
        ("transform pca.zarr old.zarr o.zarr", "expecting 12 features"),
        ("transform pca.zarr x.zarr pca.zarr/o", "lies inside the model"),
    ],
)
def test_bad_input_is_refused_before_a_cluster_starts(run, tmp_path, monkeypatch, line, message):
    odd = zarr.open_group("odd.zarr")
    odd.create_array("line", shape=(5,), dtype="f4")
    odd.create_array("text", shape=(5, 2), dtype=str)
    odd.create_array("empty", shape=(0, 3), dtype="f4")
    ddr.write_embedding(VALUES[:, :2], "old.zarr")
    ddr.save_model(ddr.PCA(2).fit(VALUES), "pca.zarr")
    before = snapshot(tmp_path)
    monkeypatch.setattr(commands, "connected", lambda _: pytest.fail("a cluster was started"))
    status, out, err = run(line.replace("reduce", "reduce --n-components 2"), joined=False)
    assert (status, out) == (2, "")
    assert message in err
    assert "Traceback" not in err
    assert snapshot(tmp_path) == before


def _plant_nan(folder):
    zarr.open_array(folder / "x.zarr", mode="r+")[118, 7] = np.nan


def _damage(folder):
    (folder / "x.zarr/c/4/0").write_bytes(b"junk")


def _one_huge_chunk(folder):
    metadata = json.loads((folder / "x.zarr/zarr.json").read_text())
    metadata["shape"] = metadata["chunk_grid"]["configuration"]["chunk_shape"] = [10**7, 12]
    (folder / "x.zarr/zarr.json").write_text(json.dumps(metadata))


@pytest.mark.parametrize(
    ("spoil", "expected", "message"),
    [
        (_plant_nan, 2, "NaN at row 118, column 7"),
        (_damage, 1, "Cannot read chunk c/4/0"),
        (_one_huge_chunk, 2, "but a task has 524.52 MiB"),
    ],
)
def test_a_run_that_fails_leaves_the_earlier_output_whole(run, tmp_path, spoil, expected, message):
    line = "reduce x.zarr out.zarr --n-components 2 --model pca.zarr --overwrite"
    assert run(line)[0] == 0
    spoil(tmp_path)
    before = snapshot(tmp_path)
    for attempt in (line, "transform pca.zarr x.zarr out.zarr --overwrite"):
        status, out, err = run(attempt)
        assert (status, out) == (expected, "")
        assert message in err.splitlines()[-1]
        assert snapshot(tmp_path) == before


def test_an_unreachable_scheduler(run, tmp_path, monkeypatch):
    monkeypatch.setattr(cli_cluster, "_CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        status, _, err = run(f"reduce x.zarr o --n-components 2 --scheduler {address}", False)
    assert status == 1
    assert f"No scheduler answered at {address}" in err
    assert not (tmp_path / "o").exists()
