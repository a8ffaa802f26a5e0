import pytest

from dask_dimred.cli import main
from tests.support.data import decaying, stored


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, cluster):
    """Run a command line in a folder that holds `x.zarr`. Give its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    stored(decaying(), "x.zarr", (25, 12))

    def call(line, joined=True):
        try:
            status = main(line.split() + ["--scheduler", cluster.scheduler_address] * joined)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call
