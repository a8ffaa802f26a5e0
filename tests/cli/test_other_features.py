"""The flags and keys for data whose features are not just those of the model."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize

from tests.io.test_other_fields import anomalies, with_other_coast
from tests.io.test_variable_genes import by_the_formula, normalised, sample
from tests.support.fields import cells, ocean, read_cells, write_cells, write_field

pytestmark = pytest.mark.filterwarnings("default::dask_dimred.QualityWarning")

JOB = """
[input]
store = "atlas.zarr"
normalize_total = 1000
log1p = true
highly_variable = 12
normalize = "l2"
{more}
[[step]]
method = "pca"
n_components = 3
[output]
in_place = true
"""


def test_a_job_with_variable_genes_in_place(run):
    write_cells(sample(), "atlas.zarr", values_in_chunk=2000)
    Path("job.toml").write_text(JOB.format(more='absent_features = "zero"'))
    status, _, errors = run("run job.toml")
    assert (status, "input.absent_features is for new data" in errors) == (2, True)
    Path("job.toml").write_text(JOB.format(more=""))
    assert "variable-genes" in run("plan job.toml")[1]
    assert run("run job.toml")[0] == 0
    assert "up to date" in run("run job.toml")[1]
    found, values = read_cells("atlas.zarr"), normalised(sample())
    chosen = by_the_formula(values, 12)["highly_variable"]
    assert_array_equal(found.var["highly_variable"], chosen)
    expected = PCA(3).fit_transform(normalize(np.log1p(values)[:, chosen]))
    assert_allclose(found.obsm["X_pca"], expected, atol=1e-9)


def test_absent_genes_are_refused_or_counted_in_the_summary(run):
    write_cells(cells(), "a.zarr")
    write_cells(cells(20, seed=1)[:, :1:-1].copy(), "b.zarr")
    assert run("reduce a.zarr scores --n-components 2 --model m")[0] == 0
    for line in ("transform m b.zarr out", "neighbors a.zarr out --query b.zarr"):
        status, _, errors = run(line)
        assert (status, "--absent-features" in errors, "pass 1" in errors) == (2, True, False)
    status, out, _ = run("transform m b.zarr out --absent-features mean --strict --json")
    (warning,) = json.loads(out)["warnings"]
    assert (status, "24 features that PCA uses, 2 are absent" in warning["message"]) == (0, True)
    theirs, new = PCA(2).fit(cells(layout="dense").X), cells(20, layout="dense", seed=1).X
    expected = (new - theirs.mean_)[:, 2:] @ theirs.components_[:, 2:].T
    assert_allclose(xr.open_zarr("out")["embedding"], expected, atol=1e-9)
    assert "has changed" in run("transform m b.zarr out --absent-features zero")[2]

    assert "--join" in run("reduce a.zarr b.zarr both --n-components 2")[2]
    assert run("reduce a.zarr b.zarr both --n-components 2 --join inner --strict")[0] == 0
    expected = PCA(2).fit_transform(np.vstack([cells(layout="dense").X, new])[:, 2:])
    assert_allclose(xr.open_zarr("both")["embedding"], expected, atol=1e-9)


def test_each_store_meets_the_model_by_itself(run):
    write_cells(cells(), "atlas.zarr")
    assert run("reduce atlas.zarr scores --n-components 2 --model m")[0] == 0
    theirs, expected = PCA(2).fit(cells(layout="dense").X), []
    genes = {"a": np.arange(2, 24), "b": np.arange(24), "c": np.arange(20)[::-1], "d": [5, 1, 9]}
    for seed, (name, own) in enumerate(genes.items(), 1):
        new = cells(20, seed=seed)[:, own].copy()
        new.obs["good"] &= name != "b"
        write_cells(new, f"{name}.zarr")
        values = new.X.toarray()[new.obs["good"]]
        expected.append((values - theirs.mean_[own]) @ theirs.components_[:, own].T)

    status, _, errors = run("transform m b.zarr c.zarr out")
    assert (status, "c.zarr/X as the input: Of the 24 features" in errors) == (2, True)
    assert run("plan b.zarr c.zarr --apply m --absent-features mean")[0] == 0
    options = "out --append --obs-mask good --strict --absent-features"
    assert run(f"transform m a.zarr {options} mean")[0] == 0
    line = f"transform m a.zarr b.zarr c.zarr d.zarr {options}"
    assert "Keep to that" in run(f"{line} zero")[2]
    assert "would change the earlier" in run(f"{line} mean --join inner")[2]
    assert run(f"{line} mean")[0] == 0
    assert_allclose(xr.open_zarr("out")["embedding"], np.vstack(expected), atol=1e-9)


def test_a_model_run_on_observed_modes(run):
    new = with_other_coast(ocean(seed=1) + 20)
    write_field(ocean(), "observed.zarr")
    write_field(new, "run.zarr")
    steps = "--climatology monthly --weights coslat"
    assert run(f"reduce observed.zarr eofs --n-components 3 --model m {steps}")[0] == 0
    line = "transform m run.zarr out --own-climatology --absent-features mean"
    status, _, errors = run(f"{line} --strict")
    assert (status, "3 are NaN in every sample" in errors) == (0, True)
    expected = PCA(3).fit(anomalies(ocean())).transform(np.nan_to_num(anomalies(new)))
    assert_allclose(xr.open_zarr("out")["embedding"], expected, atol=1e-9)
    status, _, errors = run(f"{line} --append")
    assert (status, "change the earlier" in errors) == (2, True)
