"""The data sets of the manual."""

import numpy as np
import pytest
import zarr
from sklearn.datasets import load_digits

import dask_dimred as ddr
from dask_dimred.cli import main
from dask_dimred.methods import EXAMPLES


def test_the_digits_are_those_of_scikit_learn(tmp_path):
    path, digits = ddr.make_example("digits", tmp_path / "new" / "digits.zarr"), load_digits()
    np.testing.assert_array_equal(ddr.open_matrix(path, "images"), digits.data)
    np.testing.assert_array_equal(ddr.open_labels(path, "digit"), digits.target)


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_sample_can_be_pasted_twice_and_another_seed_replaces_nothing(name, tmp_path):
    path = ddr.make_example(name, tmp_path / "example")
    written = path.stat().st_mtime_ns
    assert ddr.make_example(name, path) == path
    with pytest.raises(FileExistsError, match="Choose another path"):
        ddr.make_example(name, path, seed=1)
    assert path.stat().st_mtime_ns == written
    assert list(tmp_path.iterdir()) == [path]


def test_the_command_spares_a_store_of_the_same_name(tmp_path, capsys):
    own = zarr.create_array(tmp_path / "own", name="images", data=np.ones((2, 2)))
    assert main(["example", "digits", str(tmp_path / "own")]) == 2
    assert "is not the example" in capsys.readouterr().err
    assert own[:].sum() == 4
    assert main(["example", "digits", str(tmp_path / "digits"), "--seed", "3"]) == 0
    assert ddr.open_matrix(tmp_path / "digits", "images").shape == (1797, 64)


@pytest.mark.parametrize(
    ("name", "path", "seed", "message"),
    [
        ("faces", "x", 0, "one of 'digits'"),
        ("digits", "x", -1, "seed is -1"),
        ("digits", "memory://x", 0, "local path"),
    ],
)
def test_refusals(name, path, seed, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.make_example(name, path, seed=seed)
