"""Running a command again: after an interruption, after a change, and after it has finished."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import anndata
import dask
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose

import dask_dimred as ddr
from dask_dimred.cli import commands
from dask_dimred.engine.fit import checkpoint_files
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore
from dask_dimred.neighbors import queries
from dask_dimred.neighbors.search import Search
from dask_dimred.storage import stores
from tests.support.data import decaying, snapshot, stored
from tests.support.fields import cells, ocean, write_cells, write_field
from tests.support.manifolds import roll

PCA = "reduce x.zarr out --n-components 2 --model m --json"


@pytest.fixture
def stop_after_stages(monkeypatch):
    """Interrupt a run whenever it has kept a stage, while the list is true. Count those stages."""
    save, kept, armed = CheckpointStore.save, Counter(), [True]

    def saving(self, key, *rest):
        save(self, key, *rest)
        if "memory" not in key and "plan" not in key:
            kept[key] += 1
            if armed:
                raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointStore, "save", saving)
    return kept, armed


@pytest.fixture
def _threads(monkeypatch):
    """Run on threads, since these tests start a command very many times."""
    monkeypatch.setattr(commands, "connected", lambda _: dask.config.set(scheduler="threads"))


def resumed(printed):
    return [stage["stage"] for stage in json.loads(printed)["stages"] if stage["resumed"]]


def arrays(path):
    group = zarr.open_group(path, mode="r")
    return {name: group[name][:] for name in ("embedding", "indices") if name in group}


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize(
    "line",
    [
        "reduce x.zarr {} --param svd_solver=randomized",
        "reduce x.zarr {} --method svd --param algorithm=gram",
        "reduce sst.zarr {} --climatology monthly --missing fill",
        "reduce counts.zarr {} --method kpca --normalize-total median --param n_landmarks=30",
        "reduce roll.zarr {} --method mds --param n_landmarks=30",
        "reduce roll.zarr {} --method isomap --param n_neighbors=9 --param short_circuits=prune",
        "reduce roll.zarr {} --method lle --param n_neighbors=12",
        "reduce roll.zarr {} --method spectral --param eigen_solver=landmark "
        "--param n_landmarks=200",
        "reduce counts.zarr {} --method lda --labels kind --param shrinkage=auto",
        "reduce counts.zarr {} --method nca --labels kind --param max_iter=20",
        "neighbors roll.zarr {} --param algorithm=partition",
    ],
    ids=lambda line: line.split("{} ")[1],
)
@pytest.mark.slow
def test_each_stage_is_computed_once_however_often_a_run_stops(
    line, run, stop_after_stages, scratch
):
    field = ocean()
    field[7] = np.nan
    write_field(field, "sst.zarr")
    write_cells(cells(), "counts.zarr")
    stored(roll(700)[0], "roll.zarr", (200, 3))
    line += " --json" + " --n-components 2" * line.startswith("reduce")
    kept, armed = stop_after_stages
    for _ in range(30):
        status, printed, err = run(line.format("out"))
        if status == 0:
            break
        assert err.endswith("Interrupted.\n")
        assert not os.path.lexists("out")
    assert len(kept) > 3
    assert set(kept.values()) == {1}
    assert not list(scratch.glob("*stages*"))
    armed.clear()
    found, whole = json.loads(printed), json.loads(run(line.format("whole"))[1])
    assert (found["steps"], found["warnings"]) == (whole["steps"], whole["warnings"])
    np.testing.assert_equal(arrays("out"), arrays("whole"))


@pytest.mark.usefixtures("_threads")
@pytest.mark.parametrize(
    "line",
    [
        "reduce roll.zarr {} --method isomap --n-components 2 --param n_neighbors=9",
        "neighbors roll.zarr {}",
    ],
    ids=["isomap", "neighbors"],
)
def test_a_search_resumes_at_its_first_unfinished_batch(line, run, monkeypatch, scratch):
    stored(roll(3000)[0], "roll.zarr", (500, 3))
    answer, answered, allowed = Search.answer, [], [6]

    def counting(search, queries, *own):
        if len(answered) == allowed[0]:
            raise OSError("the disk has gone")
        answered.append(len(queries))
        return answer(search, queries, *own)

    monkeypatch.setattr(Search, "answer", counting)
    monkeypatch.setattr(queries, "_TALLEST_BATCH", 300)
    with dask.config.set(num_workers=1):
        assert run(line.format("out"))[0] == 1
    assert sum(answered) == 1800
    allowed[0] = None
    with dask.config.set(
        {"num_workers": 12, "dimred.memory-limit": "1TB"}
    ):  # it would cut otherwise
        assert run(line.format("out"))[0] == 0
    assert sum(answered) == 3000
    assert not list(scratch.glob("*stages*"))
    assert run(line.format("whole"))[0] == 0
    np.testing.assert_equal(arrays("out"), arrays("whole"))


def test_a_copy_in_scratch_is_not_made_again(run, stop_after_stages):
    values = decaying(60_000, 40)
    stored(values, "columns.zarr", (60_000, 1))
    line = "reduce columns.zarr out --n-components 2 --json"
    small = {"dimred.memory-limit": "16MB", "num_workers": 1}
    with dask.config.set(small), pytest.MonkeyPatch.context() as patch:
        patch.setattr(commands, "connected", lambda _: dask.config.set(scheduler="threads"))
        assert run(line)[0] == 1
        stop_after_stages[1].clear()
        dask.config.set({"dimred.memory-limit": "1GB"})  # which would need no copy
        assert resumed(run(line)[1]) == ["PCA/copy-to-scratch"]
    assert_allclose(arrays("out")["embedding"], ddr.PCA(2).fit_transform(values), atol=1e-9)


def _rewrite_a_chunk(_):
    zarr.open_array("x.zarr", mode="r+")[30] += 1


def _damage_a_record(scratch):
    path = next(scratch.glob("*stages*/*covariance*"))
    path.write_bytes(path.read_bytes()[:-30])


@pytest.mark.parametrize(
    ("change", "flags", "expected"),
    [
        (lambda _: None, "", ["PCA/covariance"]),
        (_rewrite_a_chunk, "", []),
        (_damage_a_record, "", []),
        (lambda _: None, "--param scale=true", []),
        (lambda _: None, "--seed 1", []),
    ],
)
def test_stages_of_another_run_are_never_used(
    change, flags, expected, run, stop_after_stages, scratch
):
    assert run(PCA)[0] == 1
    stop_after_stages[1].clear()
    change(scratch)
    assert resumed(run(f"{PCA} {flags}")[1]) == expected
    model = ddr.PCA(2, scale="scale" in flags)
    assert_allclose(arrays("out")["embedding"], model.fit_transform(zarr.open("x.zarr")[:]))


def test_what_identifies_the_stages_is_never_rewritten_in_place(scratch):
    with CheckpointStore("0", "a run") as archive:
        (note,) = scratch.glob("*stages*/run.json")
        with note.open("rb", buffering=0) as held:
            before = note.read_bytes()
            archive.save("stage", 1, {})
            assert held.read() == before != note.read_bytes()


def test_a_finished_output_is_a_quick_success(run, tmp_path, monkeypatch):
    first = json.loads(run(PCA)[1])
    before = snapshot(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(commands, "connected", lambda _: pytest.fail("a cluster was started"))
        again = json.loads(run(PCA)[1])
        assert (first["unchanged"], again["unchanged"]) == (False, True)
        assert again["steps"] == first["steps"]
        status, _, err = run(f"{PCA} --param whiten=true")
        assert (status, "a parameter or model has changed" in err) == (2, True)
        assert snapshot(tmp_path) == before
    shutil.rmtree("m")
    assert not json.loads(run(PCA)[1])["unchanged"]
    next(tmp_path.glob("out/embedding/c*0")).unlink()
    assert not json.loads(run(PCA)[1])["unchanged"]
    next(filter(os.path.isfile, tmp_path.glob("out/embedding/**/*0"))).write_bytes(b"")
    assert not json.loads(run(PCA)[1])["unchanged"]
    assert not json.loads(run(f"{PCA} --overwrite")[1])["unchanged"]
    _rewrite_a_chunk(None)
    status, _, err = run(PCA)
    assert (status, "the input has changed" in err) == (2, True)


def test_an_output_stays_up_to_date_when_a_release_adds_a_parameter(run, monkeypatch):
    assert run(PCA)[0] == 0
    get_params = ddr.PCA.get_params
    monkeypatch.setattr(ddr.PCA, "get_params", lambda *own: get_params(*own) | {"added": None})
    assert json.loads(run(PCA)[1])["unchanged"]
    assert json.loads(run(f"{PCA} --param whiten=false")[1])["unchanged"]


def test_the_identity_of_a_run_is_what_released_outputs_hold(run, tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[1] / "persistence/released/embedding-2.zip", "x.zip")
    address = stores.address
    monkeypatch.setattr(stores, "address", lambda at: address(at).removeprefix(str(tmp_path)))
    line = "reduce x.zip out --n-components 1 --param whiten=true --missing drop --json"
    assert json.loads(run(line)[1])["run_id"] == "3be0276b642c08f8c2de4462e31c8648"


def test_in_place_only_what_was_read_counts_as_the_input(run):
    write_cells(cells(), "c.zarr")
    lines = ["reduce c.zarr --in-place --n-components 3 --var-mask variable"]
    lines += ["neighbors c.zarr --in-place --key obsm/X_pca"]
    assert ["up to date" in run(line)[1] for line in lines * 2] == [False, False, True, True]
    zarr.open_array("c.zarr/var/variable", mode="r+")[0] = True
    assert run(lines[0])[0] == 2


@pytest.mark.parametrize("lost", ["obsm/X_pca", "varm/PCs"])
def test_in_place_a_result_that_was_touched_is_not_up_to_date(lost, run):
    write_cells(cells(), "c.zarr")
    line = "reduce c.zarr --in-place --n-components 3"
    assert run(line)[0] == 0
    zarr.open_array(f"c.zarr/{lost}", mode="r+")[:] = 1
    status, _, err = run(line)
    assert (status, "--overwrite" in err) == (2, True)


def test_the_layout_of_a_sparse_input_is_part_of_it(run):
    write_cells(anndata.AnnData(sp.csr_matrix(np.triu(decaying(12, 12)))), "c.zarr")
    line = "reduce c.zarr out --n-components 2"
    assert run(line)[0] == 0
    zarr.open_group("c.zarr/X", mode="r+").attrs["encoding-type"] = "csc_matrix"
    assert "the input has changed" in run(line)[2]


def test_a_warning_that_has_been_answered_does_not_come_again(run, tmp_path):
    (tmp_path / "x.zarr/c/1/0").unlink()
    assert json.loads(run(PCA)[1])["warnings"]
    assert (run(f"{PCA} --strict")[0], run(f"{PCA} --strict --absent-chunks ignore")[0]) == (1, 0)


def test_an_input_that_changes_during_the_run(run, monkeypatch, scratch):
    fit = ddr.PCA.fit
    monkeypatch.setattr(ddr.PCA, "fit", lambda *given: (fit(*given), _rewrite_a_chunk(None))[0])
    status, _, err = run(PCA)
    assert (status, "changed during the run" in err) == (1, True)
    assert not os.path.lexists("out")
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("tag", ["os:system", "dask_dimred.errors:warn", "dask_dimred.cli:main"])
def test_a_kept_stage_can_name_only_a_record(tag, tmp_path):
    text = json.dumps({"value": {tag: {"message": "text"}}}).encode()
    np.savez(tmp_path / "stage.npz", json=np.frombuffer(text, "u1"))
    with (tmp_path / "stage.npz").open("rb") as file, pytest.raises(TypeError, match="no record"):
        checkpoint_files.load(file)
