"""Several stores as one."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA

import dask_dimred as ddr
from tests.support.data import decaying, stored, values_of
from tests.support.fields import LAYOUTS, cells, logged, ocean, write_cells, write_field

pytestmark = pytest.mark.usefixtures("small_blocks")


def test_batches_of_cells_in_different_layouts(tmp_path):
    parts = [cells(30 + seed, layout=layout, seed=seed) for seed, layout in enumerate(LAYOUTS)]
    paths = [write_cells(part, tmp_path / str(at)) for at, part in enumerate(parts)]
    X = ddr.open_matrix(
        paths, obs_mask="good", normalize_total=100, log1p=True, var_mask="variable"
    )
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), tmp_path / "out")
    found, good = xr.open_zarr(tmp_path / "out"), [part.obs.query("good") for part in parts]
    expected = PCA(2).fit_transform(np.vstack(list(map(logged, parts))))
    assert_allclose(found["embedding"], expected, atol=1e-9)
    assert list(found["sample"].values) == [name for obs in good for name in obs.index]
    assert list(found["store"].values) == [
        f"{path}/X" for path, obs in zip(paths, good, strict=True) for _ in obs.index
    ]
    assert_array_equal(
        ddr.open_labels(paths, "kind", rows_of=X), np.hstack([o["kind"] for o in good])
    )


@pytest.mark.parametrize("solver", ["covariance_eigh", "gram"])
def test_years_with_their_own_chunks_packing_and_time_units(solver, tmp_path):
    field = ocean(36, land=False).round(2)
    packed = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 285, "_FillValue": -32768}
    paths = [
        write_field(field[:12], tmp_path / "2000", (12, 2, 4)),
        write_field(field[12:24], tmp_path / "2001", (5, 6, 8), 2, **packed),
        write_field(field[24:], tmp_path / "2002", (12, 3, 4)),
    ]
    X = ddr.open_matrix(paths, time_range=("2000-07", "2002-02"))
    found = ddr.to_xarray(ddr.PCA(2, svd_solver=solver).fit(X), X)
    assert_array_equal(found["time"], field["time"][6:26])
    expected = PCA(2).fit_transform(field.values[6:26].reshape(20, -1))
    assert_allclose(values_of(found["embedding"]), expected, atol=1e-9)


def test_features_that_disagree_are_named(tmp_path):
    def check(message, *paths):
        with pytest.raises(ddr.InputError, match=message):
            ddr.open_matrix(paths)

    first, renamed = write_cells(cells(), tmp_path / "a"), cells()
    renamed.var_names = ["other", *renamed.var_names[1:]]
    check("/b/X should match .*/a/X.*new .'other'", first, write_cells(renamed, tmp_path / "b"))
    check("listed 2 times", first, first)
    check("has 12 features", first, stored(decaying(), tmp_path / "c", (50, 12)))
    grids = write_field(ocean(), tmp_path / "d"), write_field(ocean()[:, ::-1], tmp_path / "e")
    check("'lat' differs", *grids)
    check("list of stores is empty")


def test_masks_of_genes_that_disagree(tmp_path):
    other = cells()
    other.var["variable"] = ~other.var["variable"]
    paths = write_cells(cells(), tmp_path / "a"), write_cells(other, tmp_path / "b")
    with pytest.raises(ddr.InputError, match="differ in 'variable'"):
        ddr.open_matrix(paths, var_mask="variable")


def test_an_output_may_lie_in_none_of_them(tmp_path):
    X = ddr.open_matrix([stored(decaying(), tmp_path / name, (50, 12)) for name in "ab"])
    with pytest.raises(ddr.InputError, match="lies inside the input"):
        ddr.write_embedding(ddr.PCA(2).fit_transform(X), tmp_path / "b" / "out")


def test_labels_of_the_stores_in_another_order(tmp_path):
    paths = [write_cells(cells(seed=seed), tmp_path / str(seed)) for seed in range(2)]
    with pytest.raises(ddr.InputError, match="not in the order"):
        ddr.open_labels(paths[::-1], "kind", rows_of=ddr.open_matrix(paths))


def test_a_first_store_without_coordinates_hides_no_difference(tmp_path):
    fields = [ocean().drop_vars(["lat", "lon"]), ocean(), ocean()[:, ::-1]]
    paths = [write_field(field, tmp_path / str(at)) for at, field in enumerate(fields)]
    with pytest.raises(ddr.InputError, match="'lat' differs"):
        ddr.open_matrix(paths)


@pytest.mark.filterwarnings("ignore:Unable to decode time axis")
def test_times_on_both_sides_of_the_end_of_numpy_times(tmp_path):
    for year in ("2250", "2270"):
        time = xr.date_range(year, periods=24, freq="MS", use_cftime=True)
        write_field(ocean(24).assign_coords(time=time), tmp_path / year)
    assert len(ddr.open_matrix(sorted(tmp_path.iterdir()), time_range=("2251", "2270"))) == 24
