"""The code in the manual runs, and its reference pages leave nothing out."""

import os
import re
import shlex
import subprocess
import sys
from doctest import ELLIPSIS, NORMALIZE_WHITESPACE, OutputChecker
from pathlib import Path

import dask
import fsspec
import pyarrow.parquet as pq
import pytest
from distributed import Client
from matplotlib import pyplot

import dask_dimred as ddr
from dask_dimred.cli import commands, job_file, main
from dask_dimred.cli.job import REDUCERS
from dask_dimred.cli.options import parse
from tests.support.fields import (
    ocean,
    write_field,
)
from tests.support.manual import PAGES, ROOT, all_samples, samples
from tests.support.s3 import KEY, SECRET, s3_server

# The samples of these two need a server, or stand-ins, and have tests of their own.
BUCKETS, RECIPES = ROOT / "docs/guides/object-storage.md", ROOT / "docs/guides/deployment.md"


def lines_of(code, program="dask-dimred "):
    lines = code.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith(program)]


def command_lines(page, program="dask-dimred "):
    return [words for code in samples(page, "sh") for words in lines_of(code, program)]


def runnable(page):
    return [
        sample
        for sample in all_samples(page)
        if not sample.excuse
        and (sample.language in ("python", "toml") or lines_of(sample.code))
        and page not in (BUCKETS, RECIPES)
    ]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:zarr v3 autosharding", "ignore:Consolidated metadata is")
@pytest.mark.parametrize("page", list(filter(runnable, PAGES)), ids=lambda page: page.name)
def test_a_page_runs_in_an_empty_folder_and_prints_what_it_shows(
    page, cluster, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(commands, "connected", lambda _: Client(cluster.scheduler_address))
    names = {"__name__": "__main__"}
    for sample in runnable(page):
        if sample.language == "python":
            exec(sample.code, names)
        elif sample.language == "toml":
            named = re.match(r"# (\S+\.toml)\n", sample.code)
            Path(named[1] if named else "job.toml").write_text(sample.code)
        for words in lines_of(sample.code) * (sample.language == "sh"):
            assert main(words) == 0, capsys.readouterr().err
        printed = capsys.readouterr().out.replace(f"{tmp_path}/", "")
        same = OutputChecker().check_output
        assert same(sample.printed or "...", printed, ELLIPSIS | NORMALIZE_WHITESPACE), printed
    pyplot.close("all")


@pytest.mark.slow
def test_the_nightly_script_gets_through_nights_that_are_empty_or_bring_a_file_again(run, tmp_path):
    page = ROOT / "docs/first-steps/embeddings.md"
    for name, code in zip(["shorten.toml", "index.toml"], samples(page, "toml"), strict=False):
        Path(name).write_text(code)
    (script,) = samples(page, "bash")
    Path("night.sh").write_text(script.replace("/opt/venv/bin", str(Path(sys.executable).parent)))

    def night():
        done = subprocess.run(["sh", tmp_path / "night.sh"], cwd="/", capture_output=True)
        assert done.returncode == 0, done.stderr

    first = ddr.make_example("vectors", "incoming/1.parquet")
    fit = "reduce incoming/*.parquet short.parquet --ids doc_id --n-components 4 --model pca.zarr"
    assert run(fit)[0] == 0
    night()
    os.utime(first, (1, 1))
    pq.write_table(pq.read_table(first).slice(0, 0), "incoming/2.parquet")
    ddr.make_example("vectors", "incoming/3.parquet", seed=1)
    night()
    night()
    assert sorted(at.name for at in Path("repeats").iterdir()) == ["1.parquet", "3.parquet"]
    assert (
        len(pq.read_table("short.parquet")) == ddr.load_model("index.zarr").n_samples_fit_ == 6000
    )


@pytest.mark.xdist_group("s3")
def test_the_sample_with_buckets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_field(ocean(land=False), "sst.zarr")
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


def test_the_manual_has_every_flag_method_and_key_of_a_job(capsys):
    for command in ("reduce", "transform", "predict", "neighbors", "run", "plan", "example"):
        with pytest.raises(SystemExit):
            parse([command, "--help"])
    flags = set(re.findall(r"(?m)^  (?:-k N, )?(--[\w-]+)", capsys.readouterr().out))
    text = (ROOT / "docs/reference/command-line.md").read_text()
    assert not [name for name in [*flags, *REDUCERS] if name not in text]
    text = (ROOT / "docs/reference/job-files.md").read_text()
    for table, keys in job_file._KEYS.items():
        section = text.split(f"## `[{table}]`" if table else "## At the top")[1].split("\n## ")[0]
        rows = set(re.findall(r"(?m)^\| `(\w+)` \|", section))
        assert rows == keys.keys() - {"step", *job_file._KEYS}
    assert not [name for name in job_file._METHODS if f'`"{name}"`' not in text]


def test_the_manual_has_every_setting():
    source = (ROOT / "dask_dimred/settings.py").read_text()
    read = re.findall(r'(?:_size\("|_seconds\("|_choice\("|get\("dimred\.)([a-z-]+)"', source)
    text = (ROOT / "docs/reference/settings.md").read_text()
    assert set(re.findall(r"(?m)^\| `([a-z-]+)` \|", text)) == set(read)


def test_the_reference_has_every_public_name():
    listed = re.findall(r"(?m)^   ([\w.]+)$", (ROOT / "docs/reference/api.md").read_text())
    modules = {"metrics": ddr.metrics, "plot": ddr.plot}
    inside = [f"{at}.{name}" for at, module in modules.items() for name in module.__all__]
    assert sorted(listed) == sorted({*ddr.__all__, *inside} - {"__version__", *modules})


def test_the_links_of_the_pages_outside_the_site():
    """`make docs` checks the others."""
    for page in ROOT.glob("*.md"):
        targets = re.findall(r"\]\(([^)]+)\)", page.read_text())
        assert targets
        assert not [target for target in targets if not (ROOT / target).exists()]
