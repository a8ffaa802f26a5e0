"""The code in the manual, the examples and the benchmarks all run."""

import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import zarr

from dask_dimred.cli import commands, main
from dask_dimred.cli.options import parse
from tests.support.data import decaying, stored
from tests.support.fields import cells, ocean, read_cells, write_cells, write_field, write_ome

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def command_lines(page):
    lines = [line for sample in samples(page, "sh") for line in sample.splitlines()]
    return [shlex.split(line)[1:] for line in lines if line.startswith("dask-dimred ")]


def run_python(*arguments, folder=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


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
    write_ome("image.zarr", 3)


@pytest.mark.usefixtures("_stores")
@pytest.mark.parametrize("page", [p for p in PAGES if samples(p, "python")], ids=lambda p: p.name)
def test_python_samples(page):
    names = {}
    for sample in samples(page, "python"):
        exec(sample, names)
    assert "ddr" in names


@pytest.mark.usefixtures("_stores")
@pytest.mark.filterwarnings("default:.*NaN in every column")  # the cells that a mask left out
@pytest.mark.parametrize("page", [p for p in PAGES if command_lines(p)], ids=lambda p: p.name)
def test_command_samples(page, client, monkeypatch):
    monkeypatch.setattr(commands, "connected", lambda _: client.as_current())
    for words in command_lines(page):
        assert main(words) == 0
        given = parse(words)
        keys = ("obsp/distances", "obsm/X_pca") if given.in_place else ("indices", "embedding")
        output = zarr.open(given.output or given.inputs[0], mode="r")
        assert keys[words[0] != "neighbors"] in output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
        assert (page.parent / target).exists()
        if anchor:
            assert anchor.replace("-", " ") in (page.parent / target).read_text().lower()


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_example_that_starts_a_cluster(tmp_path):
    assert "'sample': 297" in run_python(ROOT / "examples/pca_on_a_cluster.py", folder=tmp_path)


@pytest.mark.parametrize(
    ("example", "expected"),
    [
        ("sparse_counts", "Solver randomized"),
        ("label_transfer", "Accuracy on new rows: 0.9"),
        ("swiss_roll", "Isomap follows the roll with a rank correlation of 1.00"),
        ("circles", "Kernel PCA: a line parts 100%"),
        ("pixel_spectra", "(256, 256, 3) holds 9"),
    ],
)
def test_examples(example, expected, run_example):
    assert expected in run_example(example)


def test_the_example_of_the_faces(real_data, tmp_path, run_example):
    printed = run_example("frey_faces", real_data / "imaging/frey_faces.zarr")
    assert float(printed.split()[-1]) == pytest.approx(0.255, abs=0.02)
    assert (tmp_path / "frey-faces.png").stat().st_size > 50_000


def test_the_example_of_single_cells(tmp_path, run_example):
    printed = run_example("single_cell", write_cells(cells(), tmp_path / "counts.zarr"))
    assert "PC 3 is led by gène" in printed
    assert read_cells(tmp_path / "counts.zarr").obsp["distances"].nnz == 90 * 14


def test_the_example_of_the_ocean(real_data, tmp_path, run_example):
    with pytest.warns(UserWarning, match="NaN in every row"):
        printed = run_example("climate_eofs", real_data / "climate/ostia_packed_v3.zarr", "sst")
    assert "EOF 3: " in printed
    assert (tmp_path / "eofs.png").stat().st_size > 50_000


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read counters of Linux")
def test_the_benchmarks_on_small_data(tmp_path):
    options = ["--only", "tall", "--shrink", "200", "--repeats", "1", "--no-peers"]
    table = run_python("-m", "benchmarks", "--data", str(tmp_path), *options)
    row = next(line for line in table.splitlines() if line.startswith("| dask_dimred |"))
    passes, error = row.strip("| ").split(" | ")[-2:]
    assert float(passes) == pytest.approx(1, abs=0.1)
    assert float(error) < 1e-5
