import numpy as np
import pytest
import zarr
from numpy.testing import assert_array_equal

import dask_dimred as ddr
from tests.support.data import stored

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
    with pytest.raises(ddr.InputError, match=r"no labels 'knid'.*kind \(5,\)"):
        ddr.open_labels(tmp_path, "knid")


def test_the_cell_types_of_a_real_anndata_store(real_data):
    store = real_data / "singlecell" / "10x_pbmc68k_reduced.zarr.zip"
    X, y = ddr.open_matrix(store, "obsm/X_pca"), ddr.open_labels(store, "obs/bulk_labels")
    model = ddr.KNeighborsClassifier().fit(X, y)
    assert len(model.classes_) == 10
    assert "CD19+ B" in model.classes_
    assert model.score(None, y) > 0.7
