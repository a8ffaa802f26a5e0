"""Scratch storage that runs out of room, before and during a run."""

import contextlib
import errno
import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import dask
import pytest
import zarr
from fsspec.implementations.local import LocalFileSystem
from fsspec.implementations.memory import MemoryFileSystem
from numpy.testing import assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from dask_dimred.cli import commands
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore
from dask_dimred.storage.scratch import Scratch
from tests.support import exact
from tests.support.data import decaying

JOB = """
version = 1
input = {store = "x.zarr"}
step = [{method = "pca", n_components = 3}, {method = "neighbors", n_neighbors = 2}]
output = {store = "out"}
"""
LINE = "run job.toml --json"


@pytest.fixture(autouse=True)
def _job_on_threads(monkeypatch, tmp_path):
    """Tasks run in this process, whose disk alone can be made to fail."""
    monkeypatch.setattr(commands, "connected", lambda _: dask.config.set(scheduler="threads"))
    (tmp_path / "job.toml").write_text(JOB)


def failing(owner, name, number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return owner, name, fail


NO_ROOM = shutil, "disk_usage", lambda _: SimpleNamespace(free=-(10**9))


@contextlib.contextmanager
def after_stage(stage, fault):
    save = CheckpointStore.save
    with pytest.MonkeyPatch.context() as patch:

        def saving(self, key, *rest):
            save(self, key, *rest)
            if key == f"{stage}.1":
                patch.setattr(*fault)

        patch.setattr(CheckpointStore, "save", saving)
        yield


def check_resumes(run):
    status, printed, err = run(LINE)
    assert status == 0, err
    assert "PCA" in [each["stage"] for each in json.loads(printed)["stages"] if each["resumed"]]
    expected = exact.nearest(PCA(3).fit_transform(decaying()), 2)[1]
    assert_array_equal(zarr.open_array("out/indices", mode="r"), expected)


@pytest.mark.parametrize(
    ("stage", "fault", "message"),
    [
        ("PCA", NO_ROOM, "of scratch space"),
        ("keep-rows", NO_ROOM, "of scratch space"),
        ("PCA", failing(LocalFileSystem, "makedirs", errno.ENOSPC), "No space left"),
        ("PCA", failing(LocalFileSystem, "pipe_file", errno.EDQUOT), "quota"),
        ("PCA", failing(LocalFileSystem, "makedirs", errno.EROFS), "Read-only"),
        ("PCA", failing(zarr, "create_array", errno.ENOSPC), "Make room"),
        ("keep-rows", failing(Path, "write_bytes", errno.ENOSPC), "No space left"),
    ],
)
def test_a_disk_that_fills_fails_the_run_and_the_stages_stay(stage, fault, message, run, scratch):
    with after_stage(stage, fault):
        status, printed, _ = run(LINE)
    told = json.loads(printed)
    assert (status, told["status"], message in told["error"]) == (1, "failed", True), told
    assert not Path("out").exists()
    # What the unfinished stage wrote is gone, and the rows that were kept are not.
    assert len(list(scratch.glob("*stages*/dask-dimred-*"))) == (stage == "keep-rows")
    check_resumes(run)
    assert not list(scratch.iterdir())


def test_a_service_that_runs_out_of_room(run):
    with dask.config.set({"dimred.scratch": "memory://full-scratch"}):
        with after_stage("PCA", failing(MemoryFileSystem, "makedirs", errno.EDQUOT)):
            status, _, err = run(LINE)
        assert (status, "No room at memory://" in err) == (1, True), err
        check_resumes(run)


def test_too_little_room_at_the_start_is_a_refusal_that_spares_earlier_stages(run):
    def start_without_room():
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*NO_ROOM)
            status, _, err = run(LINE)
        assert (status, "of scratch space" in err) == (2, True), err

    start_without_room()
    with after_stage("PCA", NO_ROOM):
        assert run(LINE)[0] == 1
    start_without_room()
    check_resumes(run)


def test_in_python_a_full_disk_is_a_run_error(monkeypatch):
    monkeypatch.setattr(*failing(LocalFileSystem, "makedirs", errno.ENOSPC))
    with pytest.raises(ddr.RunError, match=r"No space left.*dimred\.scratch"):
        Scratch()
