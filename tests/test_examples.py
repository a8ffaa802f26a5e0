"""The examples, the notebooks and the benchmarks all run."""

import runpy
import shutil
import subprocess
import sys

import nbclient
import nbformat
import pytest
import zarr
from sklearn.datasets import load_digits

from tests.support.fields import cells, read_cells, write_cells
from tests.support.manual import ROOT

pytestmark = pytest.mark.slow


def run_python(*arguments, folder=ROOT):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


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
        ("umap_pictures", "Drew umap-parameters.png"),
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


def test_the_example_of_a_job(run, tmp_path):
    digits = load_digits()
    zarr.create_array("dimred-demo/digits.zarr", name="images", data=digits.images[:400])
    zarr.create_array("dimred-demo/digits.zarr", name="digit", data=digits.target[:400])
    (tmp_path / "examples").mkdir()
    shutil.copy(ROOT / "examples/job.toml", "examples")
    assert "Wrote 400 rows x 2" in run("run examples/job.toml")[1]


@pytest.mark.parametrize(
    ("name", "pictures", "expected"),
    [
        ("tour", 4, "two dimensions: 0.00"),
        ("digits", 4, "20 components, accuracy 0.9"),
        ("climate", 3, "to within 0.3 K"),
    ],
)
def test_notebooks(name, pictures, expected, tmp_path):
    notebook = nbformat.read(ROOT / f"examples/{name}.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == pictures
    assert expected in "".join(output.get("text", "") for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read counters of Linux")
def test_the_benchmarks_on_small_data(tmp_path):
    options = ["--only", "tall", "--shrink", "200", "--repeats", "1", "--no-peers"]
    table = run_python("-m", "benchmarks", "--data", str(tmp_path), *options)
    row = next(line for line in table.splitlines() if line.startswith("| dask_dimred |"))
    passes, error = row.strip("| ").split(" | ")[-2:]
    assert float(passes) == pytest.approx(1, abs=0.1)
    assert float(error) < 1e-5
