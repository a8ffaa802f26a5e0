import warnings

import anndata
import dask
import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import dask_dimred as ddr
from tests.support.data import stored
from tests.support.fields import cells, ocean, write_cells, write_field

TEXT = np.array(["B", "T", "Müller"] * 7)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")
@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (np.arange(21, dtype=">i2"), np.arange(21)),
        (np.arange(42.0).reshape(21, 2), np.arange(42.0).reshape(21, 2)),
        (TEXT, TEXT),
        (TEXT.astype("T"), TEXT),
        (np.char.encode(TEXT, "utf-8"), TEXT),
    ],
    ids=["big-endian", "two-columns", "fixed-text", "text", "bytes"],
)
def test_numbers_and_text_in_any_chunks(values, expected, zarr_format, tmp_path):
    stored(values, tmp_path, (4, 1)[: values.ndim], name="obs/y", zarr_format=zarr_format)
    labels = ddr.open_labels(tmp_path, "obs/y")
    assert labels.numblocks[0] > 1
    assert_array_equal(labels, expected)


def test_a_categorical_with_a_missing_entry(tmp_path):
    column = zarr.create_group(tmp_path).create_group("kind")
    column.attrs["encoding-type"] = "categorical"
    column["codes"], column["categories"] = np.int8([2, 0, -1]), TEXT[:3].astype("T")
    assert ddr.open_labels(tmp_path, "kind").compute().tolist() == ["Müller", "B", None]


def test_a_wrong_key_lists_the_arrays(tmp_path):
    stored(np.arange(5), tmp_path, (5,), name="kind")
    with pytest.raises(ddr.InputError, match=r"no labels 'knid'.*'kind' \(5,\)"):
        ddr.open_labels(tmp_path, "knid")


def test_the_cell_types_of_a_real_anndata_store(real_data):
    store = real_data / "singlecell" / "10x_pbmc68k_reduced.zarr.zip"
    X, y = ddr.open_matrix(store, "obsm/X_pca"), ddr.open_labels(store, "obs/bulk_labels")
    model = ddr.KNeighborsClassifier().fit(X, y)
    assert len(model.classes_) == 10
    assert "CD19+ B" in model.classes_
    assert model.score(None, y) > 0.7


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("key", ["kind", "size", "obsm/place"])
def test_labels_in_another_store_go_by_the_names_of_the_cells(key, tmp_path):
    data = cells()
    data.obs["size"], data.obsm["place"] = np.arange(90), np.arange(180.0).reshape(90, 2)
    X = ddr.open_matrix(write_cells(data, tmp_path / "counts"), obs_mask="good")
    expected = data.obsm["place"] if "obsm" in key else data.obs[key]
    for order in (np.random.default_rng(0).permutation(90), np.flatnonzero(data.obs["good"])):
        other = write_cells(data[order].copy(), tmp_path / "other")
        assert_array_equal(ddr.open_labels(other, key, rows_of=X), expected[data.obs["good"]])


def test_cells_that_the_other_store_lacks_or_repeats_or_names_otherwise(tmp_path):
    data = cells()
    X = ddr.open_matrix(write_cells(data, tmp_path / "counts"))

    def labels(other):
        return ddr.open_labels(write_cells(other, tmp_path / "other"), "kind", rows_of=X).compute()

    with pytest.warns(ddr.QualityWarning, match="2 of the 90 rows .* 'cell-0-0'"):
        assert list(labels(data[:1:-1].copy())) == [None, None, *data.obs["kind"][2:]]
    with pytest.warns(ddr.QualityWarning, match="other names .* by position"):
        assert_array_equal(labels(cells(seed=1)), data.obs["kind"])
    twice = data[::-1].copy()
    with warnings.catch_warnings(action="ignore"):
        twice.obs_names = [*twice.obs_names[:-1], "cell-0-5"]
    with pytest.raises(ddr.InputError, match="'cell-0-5' 2 times"):
        labels(twice)
    with (
        dask.config.set({"dimred.memory-limit": 9000}),
        pytest.raises(ddr.InputError, match="order"),
    ):
        labels(data[::-1].copy())


def test_labels_on_another_grid_are_reported(tmp_path):
    field = ocean(land=False)
    X = ddr.open_matrix(write_field(field, tmp_path / "in"), sample_dims=["lat", "lon"])
    (field[0, ::-1] > 285).to_zarr(tmp_path / "labels", consolidated=False)
    with pytest.warns(ddr.QualityWarning, match="'lat' differs .* by position"):
        ddr.open_labels(tmp_path / "labels", "sst", rows_of=X)


@pytest.mark.parametrize(("store", "key"), [("", "kind"), ("obs", "kind"), ("obs/kind", "")])
def test_labels_of_a_table_that_encloses_the_counts(store, key, tmp_path):
    data = cells()
    write_cells(data[::-1].copy(), tmp_path)
    zarr.create_group(tmp_path / "mod")
    X = ddr.open_matrix(write_cells(data, tmp_path / "mod/rna"))
    assert_array_equal(ddr.open_labels(tmp_path / store, key, rows_of=X), data.obs["kind"])


def test_stores_of_labels_in_another_order_of_time(tmp_path):
    field = ocean(land=False)
    paths = [tmp_path / "late", tmp_path / "early"]
    for path, part in zip(paths, (field[24:], field[:24]), strict=True):
        part.mean(["lat", "lon"]).to_zarr(path, consolidated=False)
    X = ddr.open_matrix(write_field(field, tmp_path / "in"))
    assert_allclose(ddr.open_labels(paths[::-1], "sst", rows_of=X), field.mean(["lat", "lon"]))
    with pytest.warns(ddr.QualityWarning, match="'time' differs"):
        ddr.open_labels(paths, "sst", rows_of=X)


def test_labels_along_one_of_several_sample_dimensions(tmp_path):
    data = ocean(land=False).to_dataset().assign(zone=("lat", np.arange(6)))
    X = ddr.open_matrix(write_field(data, tmp_path), sample_dims=["lon", "lat"])
    assert_array_equal(ddr.open_labels(tmp_path, "zone", rows_of=X), np.tile(np.arange(6), 8))


def test_categories_that_are_nullable_strings(tmp_path):
    column = zarr.create_group(tmp_path).create_group("kind")
    column.attrs["encoding-type"], column["codes"] = "categorical", np.int8([2, 0, -1])
    with (
        anndata.settings.override(allow_write_nullable_strings=True),
        warnings.catch_warnings(action="ignore"),
    ):
        anndata.io.write_elem(column, "categories", pd.array(TEXT[:3], "string"))
    assert ddr.open_labels(tmp_path, "kind").compute().tolist() == ["Müller", "B", None]
