"""The code in the manual runs, and its reference pages leave nothing out."""

import inspect
import json
import re
import shlex
import subprocess
from pathlib import Path

import dask
import fsspec
import pandas as pd
import pytest
import zarr

import dask_dimred as ddr
from dask_dimred.cli import commands, job_file, main
from dask_dimred.cli.job import REDUCERS
from dask_dimred.cli.options import parse
from tests.support.data import decaying, stored
from tests.support.fields import (
    cells,
    ocean,
    two_fields,
    write_cells,
    write_field,
    write_fields,
    write_ome,
)
from tests.support.manual import PAGES, ROOT, samples
from tests.support.parquet import write_vectors
from tests.support.s3 import KEY, SECRET, s3_server

# The samples of these two need a server, or stand-ins, and have tests of their own.
BUCKETS, RECIPES = ROOT / "docs/guides/object-storage.md", ROOT / "docs/guides/deployment.md"
LOCAL = [page for page in PAGES if page not in (BUCKETS, RECIPES)]


def command_lines(page, program="dask-dimred"):
    lines = [line for sample in samples(page, "sh") for line in sample.splitlines()]
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(program)]


@pytest.fixture
def _stores(tmp_path, monkeypatch):
    """The stores that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["cells.zarr", "new-cells.zarr"]):
        stored(decaying(300, 60, ratio=0.9, seed=seed), name, (100, 60), name="X")
        zarr.create_array(name, name="kind", shape=300, dtype=str)[:] = ["B", "T", "NK"] * 100
    for seed, prefix in enumerate(["", "new-"]):
        write_cells(cells(seed=seed), f"{prefix}counts.zarr")
        write_field(ocean(seed=seed, land=False), f"{prefix}sst.zarr")
    write_fields(two_fields().fillna(285), "fields.zarr")
    write_ome("image.zarr", 3)
    vectors = decaying(300, 60, ratio=0.9)
    write_vectors("corpus.parquet/2026-01.parquet", vectors, doc_id=list(range(300)))


@pytest.mark.usefixtures("_stores")
@pytest.mark.parametrize("page", [p for p in LOCAL if samples(p, "python")], ids=lambda p: p.name)
@pytest.mark.slow
def test_python_samples(page):
    names = {}
    for sample in samples(page, "python"):
        exec(sample, names)
    assert "ddr" in names


@pytest.mark.usefixtures("_stores")
@pytest.mark.parametrize("page", [p for p in LOCAL if command_lines(p)], ids=lambda p: p.name)
@pytest.mark.slow
def test_command_samples(page, client, monkeypatch, capsys):
    monkeypatch.setattr(commands, "connected", lambda _: client.as_current())
    for job in samples(page, "toml"):
        named = re.match(r"# (\S+\.toml)\n", job)
        Path(named[1] if named else "job.toml").write_text(job)
    for words in command_lines(page):
        assert main([*words, "--json"]) == 0
        summary, given = json.loads(capsys.readouterr().out), parse(words)
        if words[0] == "plan":
            assert summary["plan"]["passes"][0] > 0
            continue
        given = job_file.read_job(given) if given.file else given
        in_place = given.output.in_place
        if not given.output.holds_results:
            use = "kneighbors" if words[0] == "neighbors" else "predict"
            assert hasattr(ddr.load_model(summary["model"]), use)
            continue
        keys = ("obsp/distances", "obsm/X_pca") if in_place else ("indices", "embedding")
        place = given.input.stores[0] if in_place else summary["output"]
        is_table = place.endswith(".parquet")
        output = pd.read_parquet(place) if is_table else zarr.open(place, mode="r")
        labels = f"obs/{given.output.key_added}" if in_place else "label"
        assert (labels if words[0] == "predict" else keys[words[0] != "neighbors"]) in output


@pytest.mark.usefixtures("_stores")
@pytest.mark.xdist_group("s3")
def test_the_sample_with_buckets(monkeypatch):
    profile = f"[lab]\naws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
    Path("credentials").write_text(profile)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    monkeypatch.setattr(commands, "connected", lambda _: dask.config.set(scheduler="threads"))
    with s3_server() as server:
        files = fsspec.filesystem("s3", **server.options)
        files.mkdir("ours")
        files.mkdir("public", acl="public-read")
        files.put("sst.zarr/", "public/sst.zarr", recursive=True, ACL="public-read")
        assert list(map(main, command_lines(BUCKETS))) == [0]
        assert "ours/eofs.zarr/embedding/zarr.json" in server.objects("s3://ours")


def test_the_targets_of_make_exist():
    lines = [words for page in PAGES for words in command_lines(page, "make ")]
    assert len(lines) > 2
    for words in lines:
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        found = page.parent / target if target else page
        assert found.exists()
        if anchor:
            assert f"# {anchor.replace('-', ' ')}\n" in found.read_text().lower()


def test_the_page_of_the_interface_has_every_name_and_parameter():
    text = (ROOT / "docs/reference/api.md").read_text()
    for name in {*ddr.__all__, *ddr.metrics.__all__, *ddr.plot.__all__} - {"__version__"}:
        assert f"`{name}`" in text
    for name, listed in re.findall(r"(?m)^\| \[`(\w+)`\]\S+ \| (.*?) \| ", text):
        parameters = inspect.signature(getattr(ddr, name)).parameters
        assert re.findall(r"\w+", listed) == list(parameters)


def test_the_manual_has_every_flag_method_and_key_of_a_job(capsys):
    for command in ("reduce", "transform", "predict", "neighbors", "run", "plan"):
        with pytest.raises(SystemExit):
            parse([command, "--help"])
    flags = set(re.findall(r"(?m)^  (?:-k N, )?(--[\w-]+)", capsys.readouterr().out))
    text = (ROOT / "docs/reference/command-line.md").read_text()
    assert not [name for name in [*flags, *REDUCERS] if name not in text]
    text, keys = (
        (ROOT / "docs/guides/batch-jobs.md").read_text(),
        set().union(*job_file._KEYS.values()),
    )
    assert not [key for key in keys if not re.search(rf"`\[*{key}\]*`", text)]
