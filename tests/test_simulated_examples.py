"""The simulated cells and ocean hold what the manual finds in them, under any seed."""

import anndata
import numpy as np
import pytest
import xarray as xr
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestCentroid

import dask_dimred as ddr


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cells")
    return [anndata.read_zarr(ddr.make_example("cells", folder / f"{n}", seed=n)) for n in (0, 1)]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ocean")
    return [xr.open_zarr(ddr.make_example("ocean", folder / f"{n}", seed=n)).load() for n in (0, 1)]


def test_the_cells_are_sparse_counts_that_say_they_are_simulated(samples):
    cells = samples[0]
    assert (cells.X.format, cells.uns["source"].split()[0]) == ("csr", "Simulated")
    assert (cells.X.data == cells.X.data.round()).all()
    np.testing.assert_array_equal(cells.obs["total_counts"], cells.X.sum(axis=1).A1)
    assert 0.9 < cells.obs["passed_qc"].mean() < 0.99
    assert cells.var_names.is_unique
    assert cells.obs["cell_type"].iloc[cells[:, "MS4A1"].X.argmax()] == "B cell"


def test_another_seed_gives_new_cells_of_the_same_genes_and_types(samples):
    first, second = (cells[cells.obs["passed_qc"]] for cells in samples)
    assert first.var_names.equals(second.var_names)
    assert first.obs_names.intersection(second.obs_names).empty
    assert (samples[0].X != samples[1].X).nnz
    learnt = NearestCentroid().fit(first.X.log1p().toarray(), first.obs["cell_type"])
    assert learnt.score(second.X.log1p().toarray(), second.obs["cell_type"]) > 0.95


def test_the_ocean_has_land_units_and_seasons(runs):
    sst = runs[0]["sst"]
    assert (sst.units, runs[0].source.split()[0]) == ("K", "Simulated")
    assert set(np.unique(sst.isnull().mean("time"))) == {0, 1}
    months = sst.sel(lon=200).groupby("time.month").mean()
    assert months.sel(lat=[-45, 55]).idxmin("month").values.tolist() == [8, 2]


def test_another_seed_gives_another_run_with_the_same_three_patterns(runs):
    fits = []
    for run in runs:
        months = run["sst"].fillna(0).values.reshape(40, 12, -1)
        fits.append(PCA(4, random_state=0).fit((months - months.mean(axis=0)).reshape(480, -1)))
        assert fits[-1].explained_variance_[2] > 5 * fits[-1].explained_variance_[3]
    assert not runs[0]["sst"].equals(runs[1]["sst"])
    assert subspace_angles(*(fit.components_[:3].T for fit in fits)).max() < 0.2


@pytest.mark.parametrize("name", ["cells", "ocean"])
def test_one_seed_gives_the_same_store_again(name, tmp_path):
    path = ddr.make_example(name, tmp_path / "store.zarr")
    assert ddr.make_example(name, path) == path  # any other content is refused
