"""What `docker/` and the recipes hold, run as local processes. No container is started."""

import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
import urllib.error
import urllib.request
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
import zarr
from distributed import Client
from numpy.testing import assert_allclose

from dask_dimred import PCA, make_example, open_matrix, save_model, settings
from dask_dimred.cli import main
from dask_dimred.cli.steps import estimator_for
from dask_dimred.methods import METHODS
from tests.support.clusters import free_port, program
from tests.support.data import decaying, stored
from tests.support.manifolds import roll
from tests.support.manual import ROOT, all_samples, samples
from tests.support.s3 import KEY, SECRET, s3_server

pytestmark = pytest.mark.slow

RECIPES = ROOT / "docs/guides/deployment.md"
CLUSTER, NIGHTLY = (ROOT / f"docs/first-steps/{name}.md" for name in ("cluster", "embeddings"))
DOCKERFILE = (ROOT / "docker/Dockerfile").read_text()


def services(**variables):
    text = (ROOT / "docker/compose.yaml").read_text()
    filled = re.sub(r"\$\{(\w+):-([^}]*)\}", lambda at: str(variables.get(at[1], at[2])), text)
    return yaml.safe_load(filled)["services"]


def test_ports_are_published_on_loopback_and_no_image_runs_as_root():
    found = services()
    ports = [port for service in found.values() for port in service.get("ports", ())]
    assert ports == ["127.0.0.1:8787:8787", "127.0.0.1:8888:8888"]
    stages = {name: parent for parent, name in re.findall(r"FROM (\S+) AS (\S+)", DOCKERFILE)}
    assert {stages[service["build"]["target"]] for service in found.values()} == {"base"}
    assert re.findall(r"(?m)^USER (.*)", DOCKERFILE) == ["1000"]
    assert all(service["volumes"] == ["data:/data"] for service in found.values())


def test_the_files_that_the_image_copies_install_a_command(tmp_path):
    allowed = (ROOT / "docker/Dockerfile.dockerignore").read_text().split()
    for line in re.findall(r"(?m)^COPY (?!--)(.*) \S+$", DOCKERFILE):
        for name in line.split():
            assert f"!{name}" in allowed
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                ROOT / name, tmp_path / name
            )
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = ",".join(re.findall(r'"\.\[(.*)\]"', DOCKERFILE)).split(",")
    assert set(extras) <= project["optional-dependencies"].keys()
    install = shlex.split(re.search(r"/opt/venv/bin/(pip install .*)", DOCKERFILE)[1])
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--target", "site"]
    subprocess.run([sys.executable, "-m", *install, *offline], cwd=tmp_path, check=True)
    command, *words = yaml.safe_load(re.search(r"CMD (.*)", DOCKERFILE)[1])
    alone = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    assert b"reduce" in subprocess.check_output(
        [tmp_path / "site/bin" / command, *words], env=alone
    )


def status_of(url):
    for _ in range(600):
        try:
            with urllib.request.urlopen(url, timeout=60) as page:
                return page.status
        except urllib.error.HTTPError as error:
            with error:
                return error.code
        except OSError:
            time.sleep(0.1)
    return None


@pytest.fixture(scope="module")
def composed(tmp_path_factory):
    """The services of the compose file, each in a folder of its own, on the loopback interface."""
    ports = {f"DIMRED_{name}PORT": free_port() for name in ("", "DASHBOARD_", "JUPYTER_")}
    shared = tmp_path_factory.mktemp("shared")
    local = {
        "DIMRED_SCHEDULER": "127.0.0.1",
        "DIMRED_LISTEN": "127.0.0.1",
        "DIMRED_SCRATCH": shared,
    }
    # Jupyter refuses to run as root, which the image never is.
    (shared / "jupyter_server_config.json").write_text('{"ServerApp": {"allow_root": true}}')
    homes = {f"JUPYTER_{name}_DIR": str(shared) for name in ("CONFIG", "RUNTIME", "DATA")}
    with contextlib.ExitStack() as stack:
        processes = []
        for name, service in services(**ports, **local).items():
            for _ in range(service.get("deploy", {}).get("replicas", 1)):
                how = {"env": os.environ | homes | service["environment"]}
                how["cwd"] = tmp_path_factory.mktemp(name)
                processes.append(stack.enter_context(program(service["command"].split(), **how)))
        address = service["environment"]["DASK_SCHEDULER_ADDRESS"]
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, ports, processes


@pytest.mark.xdist_group("composed")
def test_the_dashboard_serves_and_jupyter_wants_its_token(composed):
    _, ports, processes = composed
    assert status_of(f"http://127.0.0.1:{ports['DIMRED_DASHBOARD_PORT']}/status") == 200
    assert status_of(f"http://127.0.0.1:{ports['DIMRED_JUPYTER_PORT']}/api/contents") == 403
    family = [psutil.Process(process.pid) for process in processes]
    family += [child for process in family for child in process.children(recursive=True)]
    sockets = []
    for process in family:
        with contextlib.suppress(psutil.NoSuchProcess):  # Jupyter runs some brief programs
            sockets += process.net_connections()
    assert {found.laddr.ip for found in sockets if found.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.xdist_group("composed")
@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
@pytest.mark.parametrize(
    "method", ["pca", "svd", "kpca", "mds", "isomap", "lle", "lda", "nca", "lmnn", "neighbors"]
)
def test_every_method_gives_the_local_result(method, composed, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    X, y, labelled = roll(500)[0], np.arange(500) % 3, method in ("lda", "nca", "lmnn")
    stored(X + y[:, None] * labelled, "x", (150, 3), name="X")
    zarr.create_array("x", name="y", data=y)
    own = {"max_iter": 10} if method in ("nca", "lmnn") else {}
    own |= {"n_neighbors": 10} if method in ("isomap", "lle") else {}
    words = ["x", "out", "--key", "X", "--scheduler", composed[0], "--scratch", "scratch"]
    words += [f"--param={name}={value}" for name, value in own.items()] + ["--labels=y"] * labelled
    if method == "neighbors":
        assert main([method, *words]) == 0
        name, expected = "indices", estimator_for(METHODS[method], {}, 0).fit(X).kneighbors()[1]
    else:
        assert main(["reduce", *words, "--method", method, "--n-components", "2"]) == 0
        local = estimator_for(METHODS[method], {"n_components": 2, **own}, 0)
        name, expected = "embedding", local.fit_transform(zarr.open("x")["X"][:], y)
    assert_allclose(zarr.open("out")[name], expected, atol=1e-5)


@pytest.fixture
def data(tmp_path, monkeypatch):
    """A folder with a job file, to stand for /data. Programs there go before all others."""
    stored(decaying(), tmp_path / "x", (25, 12))
    job = "input.store = 'x'\noutput.store = 'out'\nstep = [{method = 'pca', n_components = 2}]"
    (tmp_path / "job.toml").write_text(job)
    monkeypatch.setenv("PATH", f"{tmp_path}:{Path(sys.executable).parent}", prepend=":")
    return tmp_path


def cron_command(page, data):
    (line,) = (code for code in samples(page, "sh") if code.startswith("30 2 * * * "))
    return line.split(maxsplit=5)[5].replace("/data", str(data))


def kubernetes_container():
    (manifest,) = samples(RECIPES, "yaml")
    pod = yaml.safe_load(manifest)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    return container, {each["name"]: each["value"] for each in container["env"]}


def test_what_dask_may_use_fits_the_limits_of_the_pod():
    container, variables = kubernetes_container()
    limits, words = container["resources"]["limits"], container["args"]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    # Kubernetes has no unit that ends in B, and its "m" is a thousandth where Dask's is a million.
    number, unit = re.fullmatch(r"(\d+)([MG]i?)", limits["memory"]).groups()
    pod = int(number) * {"M": 10**6, "G": 10**9, "Mi": 2**20, "Gi": 2**30}[unit]
    with dask.config.set(dask.config.collect_env(variables)):
        command = settings.memory_limit() + 400 * 10**6
    workers = int(flags["--workers"]) * dask.utils.parse_bytes(flags["--memory-limit"])
    assert 0.9 * pod < workers + command <= pod
    assert flags["--workers"] == limits["cpu"]


def test_the_recipes_for_kubernetes_and_cron(data):
    container, variables = kubernetes_container()
    words = [word.replace("/data", str(data)) for word in container["command"] + container["args"]]
    printed = subprocess.check_output(words, env=os.environ | variables)
    assert json.loads(printed)["shape"] == [120, 2]
    command = cron_command(RECIPES, data)
    subprocess.run(command.replace("/opt/venv/bin/", ""), shell=True, check=True, cwd="/")
    assert json.loads((data / "last.json").read_text())["unchanged"]


@pytest.mark.parametrize(
    ("page", "output", "shape"),
    [(RECIPES, "out", (120, 2)), (CLUSTER, "slurm-scores.zarr", (1797, 20))],
    ids=["command", "python"],
)
def test_the_recipes_for_slurm(page, output, shape, data):
    make_example("digits", data / "digits.zarr")
    sbatch = 'setsid bash -c "$(cat "$1")" >/dev/null 2>&1 & echo $!'
    for name, script in {"sbatch": sbatch, "scancel": 'kill -9 -- "-$1"'}.items():
        (data / name).write_text(f"#!/bin/bash\n{script}\n")
        (data / name).chmod(0o755)
    (recipe,) = (code for code in samples(page, "python") if "SLURMCluster" in code)
    assert '"ib0"' in recipe
    subprocess.run([sys.executable, "-c", recipe.replace('"ib0"', '"lo"')], cwd=data, check=True)
    assert zarr.open(data / output)["embedding"].shape == shape


def test_the_nightly_script_tells_cron_only_of_a_failure(data):
    (script,) = samples(NIGHTLY, "bash")
    today = "2026-03-02.parquet"
    (data / "date").write_text("#!/bin/sh\necho 2026-03-02\n")
    (data / "date").chmod(0o755)
    (data / "night.sh").write_text(script.replace("/data", str(data)))
    for job in samples(NIGHTLY, "toml"):
        (data / job.split()[1]).write_text(job)
    command = cron_command(NIGHTLY, data)
    night = make_example("vectors", data / "incoming" / today)

    def mail():
        return subprocess.check_output(command, shell=True, cwd="/", text=True)

    assert mail() == "night.sh ended with status 2\n"  # there is no model yet
    save_model(PCA(n_components=32).fit(open_matrix(night)), data / "pca.zarr")
    assert mail() == ""
    assert len(pd.read_parquet(data / "short.parquet")) == 3000
    assert len(pd.read_parquet(data / "repeats" / today)) == 3000 + 2 * 40


@pytest.mark.xdist_group("s3")
def test_the_rehearsal_of_a_cluster_with_python_and_a_bucket(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    ports = {"8786": str(free_port()), "8787": str(free_port())}

    def sample_with(text):
        (found,) = (each for each in all_samples(CLUSTER) if text in each.code)
        code = re.sub("878[67]", lambda port: ports[port[0]], found.code)
        return code.replace("\\\n", " "), found.printed

    def words_of(text):
        return sample_with(text)[0].split()

    make_example("digits", "digits.zarr")
    with s3_server() as server, contextlib.ExitStack() as stack:
        for role in ("scheduler", "worker"):
            (tmp_path / role).mkdir()
            stack.enter_context(program(words_of(f"dask {role} "), cwd=role))
        assert status_of(f"http://127.0.0.1:{ports['8787']}/status") == 200
        code, printed = sample_with('Client("tcp')
        exec(code, {})
        assert capsys.readouterr().out == printed
        files = fsspec.filesystem("s3", **server.options)
        files.mkdir("my-bucket")
        files.put("digits.zarr/", "my-bucket/digits.zarr", recursive=True)
        subprocess.run([sys.executable, "-m", "dask_dimred", *words_of("s3://")[1:]], check=True)
        assert "my-bucket/neighbors.zarr/indices/zarr.json" in server.objects("s3://my-bucket")
