"""The command on .h5ad and netCDF files."""

from pathlib import Path

import numpy as np
import zarr

import dask_dimred as ddr
from dask_dimred.cli.running import Run
from tests.support.array_files import cells, field


def test_the_command_knows_when_files_change_or_grow(run):
    whole = field(n_months=40)[["sst"]].fillna(0)

    def write(name, months, data=whole):
        data.isel(time=months).to_netcdf(name, engine="scipy", unlimited_dims=["time"])

    write("sst-1.nc", slice(12))
    fit = "reduce sst-*.nc out.zarr --n-components 2 --model pca.zarr"
    assert run(fit)[0] == 0
    assert "up to date" in run(fit)[1]
    assert run("plan sst-*.nc --n-components 2")[0] == 0
    add = "transform pca.zarr sst-*.nc out.zarr --append"
    write("sst-2.nc", slice(12, 20))
    assert "8 rows are new" in run(add)[1]
    write("sst-2.nc", slice(12, 40))
    assert "20 rows are new" in run(add)[1]
    expected = ddr.load_model("pca.zarr").transform(ddr.open_matrix(whole["sst"]))
    np.testing.assert_allclose(zarr.open_array("out.zarr/embedding", mode="r"), expected)
    write("sst-2.nc", slice(12, 40), whole * 1.01)
    assert "The earlier rows have changed" in run(add)[2]
    write("sst-1.nc", slice(12), whole * 2)
    assert "sst-1.nc/sst has been written again" in run(add)[2]


def test_a_job_on_an_h5ad(run, monkeypatch):
    cells().write_h5ad("a.h5ad")
    lines = ["[input]", "store = '*.h5ad'", "obs_mask = 'good'", "[[step]]", "method = 'pca'"]
    lines += ["n_components = 2", "[output]"]
    Path("job.toml").write_text("\n".join([*lines, "in_place = true"]))
    status, _, log = run("run job.toml")
    assert (status, "Dashboard" in log) == (2, False)
    assert "only Zarr is changed in place" in log
    assert "give an output.store in place of output.in_place." in log
    assert run("plan job.toml")[::2] == (2, log)

    Path("job.toml").write_text("\n".join([*lines, "store = 'out.zarr'"]))
    conclude = Run._conclude
    with monkeypatch.context() as patch:
        patch.setattr(Run, "_conclude", lambda self: (cells(1).write("a.h5ad"), conclude(self)))
        assert "The input changed during the run" in run("run job.toml")[2]
    assert not Path("out.zarr").exists()
    assert f"Wrote {cells(1).obs['good'].sum()} rows" in run("run job.toml")[1]
