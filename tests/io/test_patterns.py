"""Inputs that are named by a pattern."""

import uuid

import fsspec
import numpy as np
import pytest
import zarr

import dask_dimred as ddr
from tests.support.data import decaying

ROWS = np.arange(24.0).reshape(12, 2)


@pytest.fixture(params=["disk", "memory"])
def top(request, tmp_path):
    return str(tmp_path / "in[1]") if request.param == "disk" else f"memory://{uuid.uuid4().hex}"


def test_matches_are_sorted_and_joined(top):
    names = ["2021/b?.zarr", "2020/c.zarr", "2021/a.zarr", "2021/.draft.zarr", "2021/a.old"]
    for at, name in enumerate(names):
        zarr.create_array(f"{top}/{name}", data=ROWS + at)
    files, root = fsspec.url_to_fs(top)
    files.pipe_file(f"{root}/notes.zarr", b"a file among the folders")
    expected = np.vstack([ROWS + 1, ROWS + 2, ROWS])
    np.testing.assert_array_equal(ddr.open_matrix(f"{top}/*/*.zarr"), expected)
    np.testing.assert_array_equal(ddr.open_matrix(f"{top}/*/*?.zarr"), ROWS)
    both = ddr.open_matrix([f"{top}/*/a.zarr", f"{top}/2020/*"])
    np.testing.assert_array_equal(both, np.vstack([ROWS + 2, ROWS + 1]))


def test_a_path_that_exists_is_no_pattern(top):
    for at, name in enumerate(["a*/x", "ab/x"]):
        zarr.create_array(f"{top}/{name}", data=ROWS + at)
    np.testing.assert_array_equal(ddr.open_matrix(f"{top}/a*/x"), ROWS)
    np.testing.assert_array_equal(ddr.open_matrix(f"{top}/a*/*"), ROWS)


def test_patterns_that_match_nothing_or_any_depth_are_refused(top):
    zarr.create_array(f"{top}/a/x.zarr", data=ROWS)
    with pytest.raises(FileNotFoundError, match=r"no store that matches .*\*\.nc"):
        ddr.open_matrix(f"{top}/*.nc")
    with pytest.raises(ddr.InputError, match=r"Write \*/ for each level"):
        ddr.open_matrix(f"{top}/**/*.zarr")


def test_the_command_takes_a_pattern(run):
    for at in range(2):
        zarr.create_array(f"parts/{at}.zarr", data=decaying() + at)
    assert run("reduce parts/*.zarr out.zarr --n-components 2")[0] == 0
    assert zarr.open_array("out.zarr/embedding", mode="r").shape == (2 * len(decaying()), 2)
    status, _, log = run("reduce parts/*.zarr --in-place --n-components 2")
    assert status == 2
    assert "the pattern matches 2" in log
