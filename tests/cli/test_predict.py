"""Jobs that end in a predictor, and the command `predict`."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, discriminant_analysis, neighbors
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from dask_dimred.cli import commands
from dask_dimred.persistence import models
from tests.support.data import snapshot, stored
from tests.support.fields import cells, ocean, read_cells, write_cells, write_field

ROWS, NEW = (np.random.default_rng(seed).normal(size=(n, 6)) for seed, n in [(0, 120), (1, 50)])
KINDS = np.array(["B", "größer", "T"])[ROWS[:, :3].argmax(axis=1)]
JOB = """\
[input]
store = "atlas.zarr"
key = "X"
labels = "kind"

[[step]]
method = "pca"
n_components = 4

[[step]]
method = "classify"
weights = "distance"

[output]
model = "m"
"""


@pytest.fixture
def job(run):
    stored(ROWS, "atlas.zarr", (50, 6), name="X")
    zarr.create_array("atlas.zarr", name="kind", shape=120, chunks=(70,), dtype=str)[:] = KINDS
    stored(NEW, "new.zarr", (20, 6), name="X")
    Path("job.toml").write_text(JOB)
    return Path("job.toml")


def check(path, theirs, rows):
    found = xr.open_zarr(path)
    assert_array_equal(found["label"], theirs.predict(rows))
    assert_allclose(found["confidence"], theirs.predict_proba(rows).max(axis=1), atol=1e-9)


def test_a_job_saves_a_pipeline_that_labels_new_rows(job, run, tmp_path):
    assert "Fitted on 120 labelled rows (exact)" in run(f"run {job} --report r.html")[1]
    assert "up to date" in run(f"run {job}")[1]
    job.write_text(JOB.replace("= 4", "= 3"))
    assert "set output.overwrite = true to replace it" in run(f"run {job}")[2]
    shutil.rmtree("atlas.zarr")
    summary = json.loads(run("predict m new.zarr out --json --strict --report r.html")[1])
    assert (summary["status"], summary["shape"]) == ("done", [50, 1])
    vote = neighbors.KNeighborsClassifier(weights="distance")
    check("out", make_pipeline(decomposition.PCA(4), vote).fit(ROWS, KINDS), NEW)
    before = snapshot(tmp_path)
    assert "up to date" in run("predict m new.zarr out")[1]
    assert snapshot(tmp_path) == before


def test_unlabelled_rows_do_not_vote_and_each_row_is_predicted_from_the_others(job, run):
    known = np.arange(120) % 4 > 0
    zarr.open_array("atlas.zarr/kind")[:] = np.where(known, KINDS, "")
    job.write_text(JOB.replace("= 4", "= 6") + 'store = "out"')
    assert run(f"run {job} --strict")[0] == 1
    status, _, err = run(f"run {job}")
    assert (status, "30 of the 120 rows have no label" in err) == (0, True)
    theirs, found = neighbors.KNeighborsClassifier(weights="distance"), xr.open_zarr("out")["label"]
    held_out = cross_val_predict(theirs, ROWS[known], KINDS[known], cv=LeaveOneOut())
    assert_array_equal(found[known], held_out)
    assert_array_equal(found[~known], theirs.fit(ROWS[known], KINDS[known]).predict(ROWS[~known]))


def test_cells_are_labelled_in_place_with_the_steps_of_the_atlas(run, tmp_path):
    atlas, query = cells(), cells(seed=1)
    atlas.obs.loc[atlas.obs.index[:7], "kind"] = np.nan
    write_cells(atlas, "atlas.zarr")
    write_cells(query, "query.zarr")
    steps = JOB.replace('key = "X"', "log1p = true").split("[[step]]")
    Path("job.toml").write_text("[[step]]".join(steps[::2]))
    assert run("run job.toml")[0] == 0
    line, before = "predict m query.zarr --in-place --key-added", snapshot(tmp_path)
    assert (run(f"{line} kind")[0], snapshot(tmp_path)) == (2, before)
    assert run(f"{line} type")[0] == 0
    assert "up to date" in run(f"{line} type")[1]
    old, new = (np.log1p(each.X.toarray()) for each in (atlas, query))
    theirs = neighbors.KNeighborsClassifier(weights="distance").fit(old[7:], atlas.obs["kind"][7:])
    obs = read_cells("query.zarr").obs
    assert_array_equal(obs["type"], theirs.predict(new))
    assert_allclose(obs["type_confidence"], theirs.predict_proba(new).max(axis=1), atol=1e-5)


def test_every_step_has_the_added_key(run):
    write_cells(cells(), "atlas.zarr")
    Path("job.toml").write_text(f"{JOB}in_place = true\nevery_step = true\nkey_added = 'again'")
    assert run("run job.toml")[0] == 0
    found = read_cells("atlas.zarr")
    assert (set(found.obsm), set(found.uns)) == ({"again_pca"}, {"again", "again_pca"})
    assert (found.obs["again"] == found.obs["kind"]).mean() > 0.9


def test_lda_predicts_too_and_appends(job, run):
    ddr.save_model(ddr.LinearDiscriminantAnalysis().fit(ROWS, KINDS), "m")
    assert run("predict m new.zarr out")[0] == 0
    zarr.open_array("new.zarr/X").append(ROWS[:9])
    assert "(9 rows are new)" in run("predict m new.zarr out --append")[1]
    theirs = discriminant_analysis.LinearDiscriminantAnalysis(solver="eigen").fit(ROWS, KINDS)
    found, rows = xr.open_zarr("out"), np.r_[NEW, ROWS[:9]]
    assert_array_equal(found["label"], theirs.predict(rows))
    assert_allclose(found["confidence"], theirs.predict_proba(rows).max(axis=1), atol=0.02)
    zarr.open_array("new.zarr/X")[58] = NEW[0]
    assert "have other predictions now" in run("predict m new.zarr out --append")[2]
    assert "is no embedding" in run("transform m new.zarr out --overwrite")[2]


def test_several_targets_of_either_kind(job, run):
    ddr.save_model(ddr.KNeighborsRegressor().fit(ROWS, ROWS[:, :2]), "values")
    ddr.save_model(ddr.KNeighborsClassifier().fit(ROWS, ROWS[:, :2] > 0), "signs")
    for model in ("values", "signs"):
        assert run(f"predict {model} new.zarr {model}-out")[0] == 0
        status, _, err = run(f"predict {model} new.zarr atlas.zarr {model}-out --append")
        assert status == 0, err
    near = ROWS[neighbors.NearestNeighbors().fit(ROWS).kneighbors(np.r_[NEW, ROWS])[1], :2]
    values, signs, share = xr.open_zarr("values-out"), xr.open_zarr("signs-out"), (near > 0).mean(1)
    assert values["value"].dims == ("sample", "target")
    assert_allclose([values["value"], values["spread"]], [near.mean(axis=1), near.std(axis=1)])
    assert_array_equal(signs["label"], share > 0.5)
    assert_allclose(signs["confidence"], np.maximum(share, 1 - share))


def test_missing_pixels_have_no_label_and_the_others_keep_their_places(run):
    field = ocean(6)
    write_field(field.isel(lat=slice(3)), "south.zarr")
    write_field(field.isel(lat=slice(3, None)), "north.zarr")
    pixels = field.values.reshape(6, -1).T
    sea = ~np.isnan(pixels[:, 0])
    labels = np.arange(sea.sum()) % 3 - 1
    ddr.save_model(ddr.KNeighborsClassifier(1).fit(pixels[sea], labels), "m")
    line = "out --sample-dims lat,lon --append"
    assert run(f"predict m south.zarr {line}")[0] == 0
    status, _, err = run(f"predict m south.zarr north.zarr {line}")
    assert (status, "are NaN in every column" in err) == (0, True), err
    found = xr.open_zarr("out")
    assert_array_equal(found["lat"], field["lat"])
    assert_array_equal(found["label"].values.ravel()[sea], labels)
    assert (found["label"].values.ravel()[~sea] == np.iinfo(np.int64).min).all()
    assert_array_equal(found["confidence"].values.ravel(), np.where(sea, 1, np.nan))


def test_plans_read_no_values(job, run, tmp_path, monkeypatch):
    run(f"run {job}")
    for chunk in tmp_path.glob("*.zarr/X/c/*/*"):
        chunk.write_bytes(b"junk")
    monkeypatch.setattr(commands, "connected", lambda _: pytest.fail("a cluster was started"))
    fit, use = (
        json.loads(run(f"plan {line} --memory-limit 1GB --json", joined=False)[1])["plan"]
        for line in (job, "new.zarr --apply m")
    )
    assert fit["stages"][-1]["name"] == "KNeighborsClassifier/measure-recall"
    assert (use["passes"], use["bytes_read"]) == ([1, 1], [NEW.nbytes] * 2)
    assert use["tasks"] > 0 < use["worker_memory"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('labels = "kind"', "", "Name their array with input.labels"),
        ('"pca"\nn_components = 4', '"regress"', "Step 1 is regress, which gives no rows"),
        ('"classify"', '"regress"', "For labels use a classifier"),
        ('labels = "kind"', 'labels = "X"', "use a regressor"),
        ('model = "m"', "", "or only a model"),
        ('"m"', '"m"\nappend = true', "output.append is for a saved model"),
        ('"m"', '"m"\nkey_added = "x"', "output.key_added names a result in an AnnData"),
        ('"classify"', '"predict"', "must be the only step"),
    ],
)
def test_mistakes_in_a_job(old, new, message, job, run, tmp_path):
    job.write_text(JOB.replace(old, new))
    before = snapshot(tmp_path)
    status, _, err = run(f"run {job}")
    assert (status, message in err, snapshot(tmp_path)) == (2, True, before), err


def test_a_model_is_used_only_for_what_it_can_do(job, run):
    ddr.save_model(ddr.PCA(2).fit(ROWS), "pca")
    ddr.save_model(ddr.KNeighborsRegressor().fit(ROWS, ROWS[:, :2]), "several")
    for line, message in [
        ("predict pca new.zarr out", "holds a PCA that cannot predict"),
        ("transform several new.zarr out", "Use predict"),
        ("predict several new.zarr --in-place", "several targets"),
    ]:
        status, _, err = run(line)
        assert (status, message in err, Path("out").exists()) == (2, True, False), err


def test_an_interrupted_job_keeps_its_fits(job, run, monkeypatch):
    zarr.open_array("atlas.zarr/kind")[:9] = ""
    with monkeypatch.context() as patch:
        patch.setattr(models, "add_model", Mock(side_effect=KeyboardInterrupt))
        assert (run(f"run {job}")[0], Path("m").exists()) == (1, False)
    stages = json.loads(run(f"run {job} --json")[1])["stages"]
    assert {"PCA", "KNeighborsClassifier"} <= {at["stage"] for at in stages if at["resumed"]}
    pca, vote = decomposition.PCA(4).fit(ROWS), neighbors.KNeighborsClassifier(weights="distance")
    expected = vote.fit(pca.transform(ROWS[9:]), KINDS[9:]).predict(pca.transform(NEW))
    assert_array_equal(ddr.load_model("m").predict(NEW), expected)


def test_predictions_of_format_4_open(tmp_path):
    released = Path(__file__).parents[1] / "persistence/released/predictions-4.zip"
    shutil.unpack_archive(released, tmp_path)
    check(tmp_path, neighbors.KNeighborsClassifier().fit(ROWS, KINDS), NEW)
    assert xr.open_zarr(tmp_path).attrs["dimred_format"] == "predictions"


def test_a_query_with_other_genes_in_another_order(run):
    atlas, query, genes = cells(), cells(seed=1), np.random.default_rng(0).permutation(24)
    write_cells(atlas, "atlas.zarr")
    write_cells(query[:, genes[2:]].copy(), "query.zarr")
    Path("job.toml").write_text(JOB)
    run("run job.toml")
    Path("job.toml").write_text(
        '[input]\nstore = "query.zarr"\n[[step]]\nmethod = "predict"\nmodel = "m"\n'
        '[output]\nstore = "out"'
    )
    assert 'input.absent_features = "zero"' in run("run job.toml")[2]
    assert run("predict m query.zarr out --absent-features zero")[0] == 0
    theirs = make_pipeline(decomposition.PCA(4), neighbors.KNeighborsClassifier(weights="distance"))
    rows = np.where(np.isin(np.arange(24), genes[:2]), 0, query.X.toarray())
    expected = theirs.fit(atlas.X.toarray(), atlas.obs["kind"]).predict(rows)
    assert_array_equal(xr.open_zarr("out")["label"], expected)
