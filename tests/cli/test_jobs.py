"""Job files, `plan`, `--json` and `--strict`."""

import json
import logging
import os
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from dask_dimred import settings
from dask_dimred.cli import commands
from dask_dimred.cli.job import Job
from dask_dimred.cli.job_file import read_job
from dask_dimred.cli.steps import estimators_of
from dask_dimred.cluster import progress
from dask_dimred.numerics.manifold import local
from tests.support import faults
from tests.support.data import decaying, snapshot, stored
from tests.support.fields import ocean, write_field
from tests.support.manifolds import roll

JOB = """\
version = 1
seed = 3

[input]
store = "../data/größe.zarr"

[[step]]
method = "scale"

[[step]]
method = "pca"
n_components = 3

[[step]]
method = "isomap"
n_components = 2
n_neighbors = 10

[output]
store = "results/out.zarr"
model = "results/model.zarr"
"""
ROWS = roll(600)[0] @ decaying(3, 12, ratio=1)


@pytest.fixture
def job(run):
    stored(ROWS, "data/größe.zarr", (200, 12))
    Path("jobs").mkdir()
    return Path("jobs/job.toml")


def test_a_chain_from_a_file_saved_on_windows(job, run):
    text = JOB.replace('"../data/größe.zarr"', r"'..\data\größe.zarr'")
    job.write_text(text, "utf-8-sig", newline="\r\n")
    status, out, err = run(f"run {job} --json")
    assert status == 0, err
    isomap = ddr.Isomap(n_neighbors=10, random_state=3)
    with pytest.warns(ddr.QualityWarning) if json.loads(out)["warnings"] else nullcontext():
        expected = make_pipeline(ddr.StandardScaler(), ddr.PCA(3), isomap).fit_transform(ROWS)
    output = zarr.open_group("jobs/results/out.zarr", mode="r")
    assert_allclose(output["embedding"], expected, atol=1e-7)
    assert_allclose(ddr.load_model("jobs/results/model.zarr").transform(ROWS), expected, atol=1e-7)

    summary, record = json.loads(out), output.attrs["dimred_run"]
    assert {"PCA/covariance", "keep-rows", "write"} <= {at["stage"] for at in summary["stages"]}
    assert summary["steps"] == record["steps"]
    assert record["steps"][2]["parameters"]["n_neighbors"] == 10
    assert record["steps"][2]["quality"]["recall"] == 1
    assert (record["seed"], record["inputs"]) == (3, [str(Path("data/größe.zarr").resolve())])
    assert record["versions"]["dask_dimred"] == ddr.__version__
    job.write_text(JOB, "utf-8")
    assert "up to date" in run(f"run {job}")[1]


def test_a_released_job_file_that_ends_in_neighbours(run):
    shutil.copy(Path(__file__).parents[1] / "persistence/released/job-1.toml", ".")
    assert run("run job-1.toml")[0] == 0
    search = ddr.NearestNeighbors(n_neighbors=4).fit(ddr.PCA(5).fit_transform(decaying()))
    assert_array_equal(zarr.open("graph.zarr")["indices"], search.kneighbors()[1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "n_neighbors",
            "n_neighbours",
            "Step 3 (isomap) has no key n_neighbours. Did you mean n_n",
        ),
        ('"isomap"', '"IsoMap"', "Did you mean isomap?"),
        ('method = "pca"', 'metod = "pca"', "Did you mean method by metod?"),
        ("[output]", "[outptu]", "no key outptu. Did you mean output?"),
        ("model =", "modle =", "no key output.modle. Did you mean model?"),
        ("model =", "workers = 2\nmodel =", "Put workers under [cluster]"),
        ("seed = 3", 'seed = "3"', "seed must be a whole number"),
        ("n_components = 2", "n_components = 0", "Step 3 (isomap): n_components"),
        ("n_components = 3", "n_components = 13", "Step 2 (pca): n_components = 13"),
        ("n_components = 3", "", "Step 2 (pca) needs n_components"),
        ('"scale"', '"neighbors"', "Make it the last"),
        ('"isomap"\nn_components = 2\nn_neighbors = 10', '"lda"\nn_components = 2', "input.labels"),
        ("results/out", r"results\out", "in 'single quotes'"),
        ("results/out", r"results\new", "a backslash has begun an escape"),
        ('"results/out.zarr"', r"'C:\out.zarr'", "a path on Windows"),
        ('store = "results/out.zarr"', "", "either a store, or in_place"),
        ("[[step]]", 'weights = "coslta"\n[[step]]', "Did you mean coslat?"),
        (
            "[output]",
            "[cluster]\nmemory_limit = 'lots'\n[output]",
            "cluster.memory_limit is 'lots'",
        ),
        ('store = "results/out.zarr"', "in_place = true", "output.in_place is for the X"),
        ("version = 1", "version = 2", "Upgrade"),
        ("seed = 3", "seed = ", "line 2"),
    ],
)
def test_a_mistake_is_named_before_work_starts(old, new, message, job, run, tmp_path, monkeypatch):
    job.write_text(JOB.replace(old, new, 1), "utf-8")
    before = snapshot(tmp_path)
    monkeypatch.setattr(commands, "connected", lambda _: pytest.fail("a cluster was started"))
    status, _, err = run(f"run {job}", joined=False)
    assert (status, message in err) == (2, True), err
    assert snapshot(tmp_path) == before


def test_a_flag_overrides_its_key_and_is_named_in_its_place(job, run):
    job.write_text(f"{JOB}[cluster]\nmemory_limit = '1MB'", "utf-8")
    assert "Give cluster.memory_limit at least" in run(f"plan {job}", joined=False)[2]
    assert "Give --memory-limit at least" in run(f"plan {job} --memory-limit 2MB", joined=False)[2]
    assert run(f"plan {job} --memory-limit 1GB", joined=False)[0] == 0


@pytest.mark.parametrize("dims", ['"1, 2"', '"lat,-1"', "[1, 'lon']"])
def test_dimensions_mean_what_they_do_as_a_flag(dims, run):
    write_field(ocean(12, land=False), "sst.zarr")
    text = f"[input]\nstore = 'sst.zarr'\nsample_dims = {dims}\n[output]\nstore = 'out'\n"
    Path("job.toml").write_text(f"{text}[[step]]\nmethod = 'pca'\nn_components = 2")
    assert run("run job.toml")[0] == 0
    assert zarr.open("out")["embedding"].metadata.dimension_names == ("lat", "lon", "component")


def test_plan_starts_nothing_and_reads_no_chunk(job, run, tmp_path, monkeypatch):
    job.write_text(JOB, "utf-8")
    for chunk in tmp_path.glob("**/c/*/*"):
        chunk.write_bytes(b"junk")
    monkeypatch.setattr(commands, "connected", lambda _: pytest.fail("a cluster was started"))
    status, out, _ = run(f"plan {job} --memory-limit 1GB", joined=False)
    assert (status, out.splitlines()[0]) == (0, "Solver: moments > covariance_eigh > landmark")
    found = json.loads(run("plan x.zarr --n-components 2 --json", joined=False)[1])["plan"]
    assert (found["passes"], found["bytes_read"]) == ([2, 2], [2 * 120 * 12 * 8] * 2)


def test_a_plan_of_a_job_file_names_the_flags_that_it_ignores(job, run):
    job.write_text(JOB, "utf-8")
    line = f"plan {job} --memory-limit 1GB"
    assert "ignores" not in run(line, joined=False)[2]
    status, _, err = run(f"{line} --method isomap --key other", joined=False)
    assert status == 0
    assert "ignores --key and --method" in err


def one_step(lines, store="x.zarr"):
    text = f"[input]\nstore = '{store}'\n[output]\nstore = 'out'\n[[step]]\n{lines}"
    Path("job.toml").write_text(text)
    return "job.toml"


@pytest.mark.parametrize("variant", local.METHODS)
def test_a_variant_of_lle_names_its_step(variant, run):
    file = one_step(f"method = '{variant}'\nn_components = 2\nn_neighbors = 9")
    (step,) = estimators_of(read_job(Job("run", file=file))).values()
    assert (type(step), step.method) == (ddr.LocallyLinearEmbedding, variant)


@pytest.mark.parametrize("key", ["method", "variant"])
def test_other_ways_to_ask_for_a_variant_are_shown_the_right_one(key, run):
    file = one_step(f"method = 'lle'\n{key} = 'ltsa'\nn_components = 2")
    status, _, err = run(f"run {file}")
    assert (status, 'in place of "lle", such as method = "ltsa"' in err) == (2, True)


def test_a_plan_of_a_search_is_the_same_from_flags_as_from_a_job(run):
    file = one_step("method = 'neighbors'\nn_neighbors = 40\nmetric = 'cosine'")
    of_job, of_flags = (
        json.loads(run(f"plan {line} --json")[1])["plan"]
        for line in (file, "x.zarr --method neighbors -k 40 --metric cosine")
    )
    assert of_flags == of_job
    assert of_job["stages"][-1]["name"] == "write"
    assert "a worker's --memory-limit" in of_job["reasons"][0]
    assert "--param n_neighbors" in run("plan x.zarr --n-components 2 -k 3")[2]


def test_a_plan_that_lacks_only_the_disk_is_shown_in_full(job, run, monkeypatch):
    job.write_text(JOB, "utf-8")
    table, plan = run(f"plan {job}")[1], json.loads(run(f"plan {job} --json")[1])["plan"]
    usage = shutil.disk_usage(".")._replace(free=1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    status, out, err = run(f"plan {job}")
    assert (status, out) == (2, table)
    assert f"needs {settings.size_text(plan['scratch'])} of scratch space" in err
    assert json.loads(run(f"plan {job} --json")[1])["plan"] == plan


def test_scratch_that_a_worker_cannot_see_stops_a_chain_before_its_first_pass(
    job, run, client, scratch
):
    job.write_text(JOB, "utf-8")
    client.run(faults.hide, str(scratch))
    try:
        status, _, err = run(f"run {job}")
    finally:
        client.run(faults.restore)
    assert (status, "cannot see the scratch folder" in err, "(pass" in err) == (1, True, False)


def test_asking_for_progress_leaves_the_log_of_the_scheduler_alone(client, caplog):
    logger = logging.getLogger("distributed.worker")
    client.run_on_scheduler(progress._unfinished, "none")
    logger.addHandler(caplog.handler)
    try:
        with caplog.at_level(logging.INFO, logger.name):
            client.run_on_scheduler(progress._unfinished, "none")
            client.run_on_scheduler(os.getpid)
    finally:
        logger.removeHandler(caplog.handler)
    assert ("getpid" in caplog.text, "_unfinished" in caplog.text) == (True, False)


def test_a_plan_counts_the_write_of_all_times(run):
    write_field(ocean(60, land=False), "sst.zarr")
    line = "sst.zarr --method mds --n-components 2 --time-range 2000/2003 --json"
    write = json.loads(run(f"plan {line}")[1])["plan"]["stages"][-1]
    assert (write["passes"], write["bytes_read"][0]) == ([1, 1], ocean(60).nbytes)


@pytest.mark.parametrize("command", ["plan", "run"])
def test_a_last_step_that_cannot_fit_is_refused_at_once(command, job, run, monkeypatch):
    zarr.create_array("data/größe.zarr", shape=(10**5, 12), dtype="f4", overwrite=True)
    job.write_text(JOB.replace("n_neighbors = 10", "n_landmarks = 9000"), "utf-8")
    monkeypatch.setattr(commands, "connected", lambda _: pytest.fail("a cluster was started"))
    status, _, err = run(f"{command} {job} --memory-limit 1GB", joined=False)
    assert status == 2
    assert all(part in err for part in ["needs 3.", "a task has 524.52 MiB", "fewer landmarks"])


def test_strict_publishes_nothing_after_a_quality_warning(run, tmp_path):
    line = "reduce x.zarr out --method isomap --n-components 1 --param n_neighbors=1"
    line += " --model m --json"
    before = snapshot(tmp_path)
    status, out, _ = run(f"{line} --strict --report r.html")
    summary = json.loads(out)
    assert (status, summary["status"], summary["warnings"][0]["kind"]) == (1, "failed", "quality")
    assert summary["steps"][0]["quality"]["residual_variances"][0] > 0.01
    assert snapshot(tmp_path) == before
    assert run(line)[0] == 0
    assert run(f"{line} --strict")[0] == 1


def test_strict_accepts_land_once_that_is_declared(run):
    write_field(ocean(), "sst.zarr")
    line = "reduce sst.zarr out --n-components 2 --strict"
    assert (run(line)[0], run(f"{line} --missing drop")[0]) == (1, 0)


def test_json_tells_of_a_refusal(run):
    status, out, _ = run("reduce typo.zarr out --n-components 2 --json")
    summary = json.loads(out)
    assert (status, summary["exit_status"], summary["status"]) == (2, 2, "refused")
    assert "no store at" in summary["error"]


def test_an_embedding_from_python_records_its_origin(tmp_path):
    stored(decaying(), tmp_path / "x", (25, 12))
    chain = make_pipeline(ddr.StandardScaler(), ddr.ClassicalMDS(random_state=4))
    ddr.write_embedding(chain.fit_transform(ddr.open_matrix(tmp_path / "x")), tmp_path / "out")
    record = zarr.open_group(tmp_path / "out").attrs["dimred_run"]
    assert record["inputs"] == [str(tmp_path / "x")]
    assert [step["seed"] for step in record["steps"]] == [None, 4]
