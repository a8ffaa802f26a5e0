"""A kill, or an error, between any two changes to a store that has no rename."""

import contextlib
import errno
import itertools
import shutil

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.storage import LocalStore

import dask_dimred as ddr
from dask_dimred.io.publication import Publication, publish_together
from tests.support.data import snapshot
from tests.support.stores import StepStore

pytestmark = pytest.mark.usefixtures("small_blocks")


def publish(store, mark, n_rows):
    """Write an embedding and its row labels, both filled with `mark`."""
    with (
        dask.config.set(scheduler="sync"),
        Publication(store, "embedding", overwrite=True) as output,
    ):
        output.attributes["mark"] = mark
        output.add("sample", np.full(n_rows, mark), ["sample"])
        output.add("embedding", da.full((n_rows, 4), float(mark)), ["sample", "component"])


def _whole(group):
    return [group.attrs["mark"], group["sample"][:], group["embedding"][:]]


READERS = {
    "zarr": lambda path: _whole(zarr.open(path, mode="r")),
    "zarr-default-mode": lambda path: _whole(zarr.open(path)),
    "zarr-unconsolidated": lambda path: _whole(zarr.open_group(path, use_consolidated=False)),
    "zarr-array": lambda path: [zarr.open_array(path / "embedding", mode="r")[:]],
    "xarray": lambda path: _whole(xr.open_zarr(path)),
    "ours": lambda path: [ddr.open_matrix(path).compute()],
}


def outcome(reader, path):
    try:
        parts = READERS[reader](path)
    except (ValueError, TypeError, KeyError, FileNotFoundError):
        return "error"
    marks = np.unique(np.concatenate([np.ravel(part) for part in parts]))
    assert len(marks) == 1, f"{reader} read a mixture: {marks}"
    return f"{marks[0]:g}"


@pytest.mark.parametrize("n_earlier", [0, 1, 2])
def test_after_a_kill_readers_find_the_old_the_new_or_an_error(tmp_path, n_earlier):
    live = tmp_path / "live"
    live.mkdir()
    for _ in range(n_earlier):  # the two spellings of chunk keys take turns
        publish(live, 1, 70)
    states = []

    def freeze(_):
        states.append(shutil.copytree(live, tmp_path / str(len(states))))

    publish(StepStore(LocalStore(live), freeze), 2, 90)
    freeze(None)
    del states[:2]  # nothing but the lock had been written yet
    for reader in READERS:
        seen = [key for key, _ in itertools.groupby(outcome(reader, state) for state in states)]
        assert seen == (["1", "error", "2"] if n_earlier else ["error", "2"]), reader

    publish(tmp_path / "clean", 3, 20)
    n_files = sum(path.is_file() for path in (tmp_path / "clean").rglob("*"))
    for state in states:
        publish(state, 3, 20)
        assert outcome("xarray", state) == "3"
        assert sum(path.is_file() for path in state.rglob("*")) == n_files


def test_a_killed_first_write_is_no_empty_group_and_needs_no_overwrite(tmp_path):
    Publication(tmp_path, "embedding", overwrite=False).__enter__()
    for opener in (zarr.open, xr.open_zarr):
        with pytest.raises((TypeError, ValueError)):
            opener(tmp_path)
    with pytest.raises(ddr.InputError, match="is unfinished"):
        ddr.open_matrix(tmp_path)
    ddr.write_embedding(np.ones((3, 2)), tmp_path)
    assert outcome("ours", tmp_path) == "1"


def test_an_error_at_any_step_leaves_the_earlier_output_as_it_was(tmp_path):
    publish(tmp_path, 1, 70)
    before = {path: content for path, content in snapshot(tmp_path).items() if content}
    for failing in itertools.count():
        steps = itertools.count()

        def fail(_, steps=steps, failing=failing):
            if next(steps) == failing:
                raise OSError("No space left on device")

        try:
            publish(StepStore(LocalStore(tmp_path), fail), 2, 40)
        except (OSError, ddr.RunError, ddr.InputError):
            assert {path: data for path, data in snapshot(tmp_path).items() if data} == before
        else:
            break
    assert failing > 10
    assert outcome("xarray", tmp_path) == "2"


def test_a_run_that_was_taken_for_dead_yields(tmp_path):
    first = Publication(tmp_path, "embedding", overwrite=False).__enter__()
    first.add("embedding", np.ones((50, 4)), ["sample", "component"])
    with pytest.raises(FileExistsError, match="Another run, process"):
        publish(tmp_path, 2, 40)
    next(tmp_path.glob(".dimred-run-*")).unlink()
    publish(tmp_path, 2, 40)
    with pytest.raises(ddr.RunError, match="Another run has taken over"):
        first.__exit__(None, None, None)
    assert outcome("xarray", tmp_path) == "2"


class Interrupt(BaseException):
    """Stands for KeyboardInterrupt, which would stop Zarr's event loop if a store raised it."""


@pytest.mark.parametrize("earlier", [False, True])
def test_groups_published_together_go_back_together(tmp_path, earlier):
    paths = [tmp_path / "first", tmp_path / "second"]
    for path in paths * earlier:
        publish(path, 1, 70)
    before = {path: data for path, data in snapshot(tmp_path).items() if data}
    armed = []

    def interrupt(_):
        if armed:
            raise armed.pop()

    def write_both():
        places = [paths[0], StepStore(LocalStore(paths[1]), interrupt)]
        first, second = (Publication(place, "embedding", overwrite=True) for place in places)
        with first, second:
            for output in (first, second):
                output.add("embedding", np.full((9, 4), 2.0), ["sample", "component"])
            armed.append(Interrupt())
            publish_together([first, second])

    with pytest.raises(Interrupt):
        write_both()
    assert {path: data for path, data in snapshot(tmp_path).items() if data} == before


@pytest.mark.parametrize("in_a_row", [2, 3, 1000])
def test_writes_that_fail_while_the_old_result_is_put_back_lose_no_chunk(
    tmp_path, monkeypatch, in_a_row
):
    write, seen = LocalStore.set, set()
    for first in itertools.count():
        path, count = tmp_path / str(first), itertools.count()
        publish(LocalStore(path), 1, 6)
        chunks = {name for name in snapshot(path) if "/c" in str(name)}

        async def failing(store, key, value, first=first, count=count):
            if key.endswith("zarr.json") and first <= next(count) < first + in_a_row:
                raise OSError(errno.EIO, "Input/output error")
            await write(store, key, value)

        with monkeypatch.context() as patched, contextlib.suppress(ddr.RunError):
            patched.setattr(LocalStore, "set", failing)
            publish(LocalStore(path), 2, 6)
            break
        assert chunks
        assert chunks <= set(snapshot(path))
        seen |= {outcome(reader, path) for reader in READERS}
    assert "1" in seen
    assert seen <= ({"1"} if in_a_row == 2 else {"1", "2", "error"})
