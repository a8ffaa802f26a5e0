"""Messages have flags in the command, and keys in a job."""

import json
from pathlib import Path

import numpy as np
import pytest

from dask_dimred.cli.job import Input, Job, Step
from dask_dimred.cli.spelling import Spelling
from dask_dimred.methods import METHODS
from tests.support.data import decaying, stored

GIVEN = {"input": Input(["/my log1p data/*.zarr"]), "steps": [Step(METHODS["pca"], {})]}
COMMAND = Spelling(Job("reduce", **GIVEN))
JOB = Spelling(Job("run", **GIVEN, file="job.toml", overridden=["strict"]))


@pytest.mark.parametrize(
    ("message", "in_command", "in_job"),
    [
        ("Pass overwrite=True.", "Pass --overwrite.", "Set output.overwrite = true."),
        ("Choose by `key`.", "Choose by --key.", "Choose by input.key."),
        ("level is 3.", "--level is 3.", "input.level is 3."),
        ("Add log1p", "Add --log1p", "Add input.log1p"),
        ("missing='drop' or", "--missing drop or", 'input.missing = "drop" or'),
        ("missing_values=[]", "--missing-values none", "input.missing_values = []"),
        ("missing_values=[0, -2]", "--missing-values 0,-2", "input.missing_values = [0, -2]"),
        ("time_range=('1991', None)", "--time-range 1991/", 'input.time_range = "1991/"'),
        ("n_components is 9.", "--n-components is 9.", "n_components is 9."),
        ("svd_solver='full'", "--param svd_solver=full", 'svd_solver = "full"'),
        ("max_value=None", "--param max_value=none", 'max_value = "none"'),
        ("Raise `tol`.", "Raise --param tol.", "Raise tol."),
        ("random_state is -1.", "--seed is -1.", "seed is -1."),
        ("Use the setting dimred.scratch.", "Use --scratch.", "Use cluster.scratch."),
        ("Lower dimred.block-size.", *["Lower DASK_DIMRED__BLOCK_SIZE."] * 2),
        ("X is empty. Check X.", *["The input is empty. Check the input."] * 2),
        ("y has 1 class", "--labels has 1 class", "input.labels has 1 class"),
        ("Left out. See empty_features_. Fine.", *["Left out. Fine."] * 2),
        ("--strict, --report", "--strict, --report", "--strict, output.report"),
        ("Pass --append to OUTPUT", None, "Set output.append = true to output.store"),
    ],
)
def test_arguments_become_flags_or_keys(message, in_command, in_job):
    assert (COMMAND(message), JOB(message)) == (in_command or message, in_job)


@pytest.mark.parametrize(
    "message",
    [
        "The key, the level and the weights are missing from the model's report.",
        "Arrays found: 'X' (3, 2), 'obs_mask' (3,). Did you mean highly_variable?",
        """The column "it's log1p" of /data/log1p/X, obs_mask.zarr, n_components/1 and uns/log1p""",
        "There is no store at /my log1p data/a.zarr. See /INPUT/a--key and OUTPUT.zarr.",
        "The grid is y 3 x X 4, at level 500, y[2], X[1]. The AnnData has no X.",
        "Give --param svd_solver=N, --query or `dask-dimred neighbors --key X`. Use n_neighbors.",
    ],
)
def test_plain_words_names_and_paths_stay(message):
    assert COMMAND(message) == JOB(message) == message


def test_errors_from_workers_and_recalled_warnings(run):
    X = decaying(40)
    X[:, 3] = np.nan
    stored(X, "in", (10, 12))
    line = "reduce in out --n-components 2 --model m --json"
    for unchanged in (False, True):
        _, out, err = run(line)
        (warning,) = json.loads(out)["warnings"]
        assert json.loads(out)["unchanged"] == unchanged
        assert warning["message"] in err
        assert "left out" in err
        assert "empty_features_" not in err
    assert "--missing drop lets --strict accept" in run(f"{line} --strict")[2]

    X[7, 5] = np.nan
    stored(X, "new", (10, 12))
    assert "with --absent-features mean." in run("transform m new new-out")[2]
    text = (
        'input.store = "new"\noutput.store = "new-out"\n[[step]]\nmethod = "transform"\nmodel = "m"'
    )
    Path("job.toml").write_text(text)
    assert 'with input.absent_features = "mean".' in run("run job.toml")[2]
