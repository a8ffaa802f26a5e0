import collections
import gc
import json
import os
import pickle
import shutil
import threading
import time

import dask
import numpy as np
import pytest
from distributed import wait
from numpy.testing import assert_allclose

import dask_dimred as ddr
from dask_dimred.storage import cleanup, locks
from dask_dimred.storage.scratch import Scratch
from tests.support.data import decaying, stored


def test_only_the_original_removes_the_folder(scratch):
    original = Scratch()
    original.write("note", b"abc")
    pickle.loads(pickle.dumps(original)).close()
    gc.collect()
    assert original.read("note", 1, 3) == b"bc"
    del original
    assert not list(scratch.iterdir())


def test_a_renewed_note_replaces_the_old_one_whole(scratch):
    folder = Scratch()
    (note,) = scratch.glob("*/in-use")
    with note.open("rb", buffering=0) as held:
        before = note.read_bytes()
        folder._folder.lease.renew()
        assert held.read() == before != note.read_bytes()


def test_a_folder_is_renewed_until_it_is_closed(scratch, monkeypatch):
    monkeypatch.setattr(cleanup, "_RENEW_SECONDS", 0.01)
    before, folder = set(threading.enumerate()), Scratch()
    (note,), (thread,) = scratch.glob("*/in-use"), set(threading.enumerate()) - before
    first, deadline = note.read_bytes(), time.monotonic() + 30
    while note.read_bytes() == first:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    folder.close()
    thread.join(30)
    assert not thread.is_alive()
    assert not list(scratch.iterdir())


@pytest.mark.parametrize(("hours", "stays"), [(2, True), (25, False)])
@pytest.mark.parametrize("owner", ["an earlier release", "a process of another start"])
def test_a_folder_whose_owner_is_in_doubt_goes_after_a_silent_day(scratch, owner, hours, stays):
    theirs = scratch / f"dask-dimred-{'0' * 32}"
    theirs.mkdir()
    note = {"machine": locks._machine(), "process": [os.getppid(), -100]}
    if owner == "an earlier release":
        note = {"locked_on": note["machine"][0]}
        (theirs / "lock").touch()
    (theirs / "in-use").write_text(json.dumps(note | {"time": time.time() - 3600 * hours}))
    Scratch().close()
    assert theirs.exists() == stays


def test_a_lost_file_is_an_error_and_never_zeros():
    folder = Scratch()
    folder.write("short", b"abc")
    for name in ("short", "absent"):
        with pytest.raises(ddr.RunError, match="missing or cut short"):
            folder.read(name, 0, 8)
    shutil.rmtree(folder.path)
    with pytest.raises(ddr.RunError, match="cannot see the scratch folder"):
        folder.write("more", b"")


def test_a_copy_too_large_for_its_disk_is_refused_at_once(monkeypatch, budget):
    usage = collections.namedtuple("usage", "free")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage(1024))
    budget(800_000)
    with pytest.raises(ddr.InputError, match=r"0.92 MiB of scratch space.* 1.00 kiB free"):
        ddr.PCA(2, svd_solver="full").fit(stored(decaying(4000, 30), {}, (4000, 1)))


def test_a_place_that_cannot_be_written_names_the_setting(tmp_path):
    (tmp_path / "file").touch()
    with dask.config.set({"dimred.scratch": str(tmp_path / "file")}):  # noqa: SIM117
        with pytest.raises(ddr.InputError, match=r"dimred\.scratch"):
            Scratch()


def test_a_large_operand_goes_through_scratch_and_outlasts_persist(client, scratch, tmp_path):
    values = np.random.default_rng(0).normal(size=(30, 60_000))
    model = ddr.PCA(25).fit(values)
    assert model.components_.nbytes > 10e6  # in a graph, this would make Dask warn
    Z = model.transform(stored(values, tmp_path, (10, 60_000))).persist()
    gc.collect()
    wait(Z)
    assert_allclose(Z.compute(), model.transform(values), atol=1e-9)
    assert len(list(scratch.iterdir())) == 1
    del Z
    gc.collect()
    client.scheduler_info()  # futures are released on the client's own thread
    Scratch().close()
    assert not list(scratch.iterdir())
