import collections
import gc
import pickle
import shutil

import dask
import numpy as np
import pytest
from distributed import wait
from numpy.testing import assert_allclose

import dask_dimred as ddr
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
