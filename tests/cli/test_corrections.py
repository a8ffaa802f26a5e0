"""Outputs of format 2: up to date, unless their input is now read otherwise."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

from tests.support.fields import ocean, write_field

FIELD = ocean(land=False)


def as_format_2(path):
    """Take from an output what format 2 did not record."""
    root = json.loads(Path(path, "zarr.json").read_text())
    root["attributes"]["dimred_format_version"] = 2
    for name in ("corrections", "context_id"):
        del root["attributes"]["dimred_run"][name]
    Path(path, "zarr.json").write_text(json.dumps(root))


@pytest.mark.parametrize(
    ("attributes", "flags", "fault"),
    [
        ({"valid_min": 0.0}, "", "marks as missing"),
        ({}, "--weights coslat --param scale=true", "scaling cancel the weights"),
        ({}, "--sample-dims lon,lat --method lda --labels zone", "order of --sample-dims"),
        ({}, "--sample-dims lat,lon --method lda --labels zone", None),
        ({}, "--weights coslat", None),
        ({}, "--param scale=true", None),
    ],
)
def test_the_command_says_which_are_wrong(attributes, flags, fault, run):
    write_field(FIELD.assign_attrs(attributes).assign_coords(level=5), "in")
    zarr.create_array("in", name="zone", data=np.arange(48).reshape(6, 8) % 3)
    shrunk = " --param shrinkage=0.5" * ("lda" in flags)
    line = f"reduce in out --key sst --n-components 2 {flags}{shrunk}"
    assert run(line)[0] == 0
    assert "up to date" in run(line)[1]
    as_format_2("out")
    status, out, err = run(line)
    if fault is None:
        assert "up to date" in out
    else:
        assert (status, fault in err, "Pass --overwrite" in err) == (2, True, True)
        assert "Wrote" in run(f"{line} --overwrite")[1]


def test_no_rows_are_added_to_wrong_ones(run):
    for name, part in {"a": FIELD[:30], "b": FIELD[30:]}.items():
        write_field(part.assign_attrs(valid_min=0.0), name)
    assert run("reduce a out --n-components 2 --model m")[0] == 0
    as_format_2("out")
    assert "marks as missing" in run("transform m a b out --append")[2]
    assert "--overwrite" not in run("transform m b out --append")[2]


@pytest.mark.parametrize("is_old", [False, True])
def test_a_new_store_with_a_valid_range_can_be_added(is_old, run):
    write_field(FIELD[:30], "a")
    write_field(FIELD[30:].assign_attrs(valid_min=0.0), "b")
    assert run("reduce a out --n-components 2 --model m")[0] == 0
    if is_old:
        as_format_2("out")
    assert "18 rows are new" in run("transform m a b out --append")[1]


def test_an_output_that_lacks_inherited_coordinates(run):
    tree = {"/": FIELD.coords.to_dataset(), "/sea": FIELD.drop_vars(FIELD.coords).to_dataset()}
    xr.DataTree.from_dict(tree).to_zarr("in", consolidated=False)
    assert run("reduce in out --n-components 2")[0] == 0
    as_format_2("out")
    assert "did not find the coordinates" in run("reduce in out --n-components 2")[2]


def test_a_single_value_that_changes_is_a_change_of_the_input(run):
    write_field(FIELD.assign_coords(level=5), "in")
    assert run("reduce in out --n-components 2")[0] == 0
    zarr.open_array("in/level")[...] = 6
    assert "the input has changed" in run("reduce in out --n-components 2")[2]
