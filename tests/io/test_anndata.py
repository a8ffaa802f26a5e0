"""Reading AnnData, and preparing counts on the way."""

import sys

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.support.data import snapshot, values_of
from tests.support.fields import LAYOUTS, cells, logged, read_cells, write_cells
from tests.support.stores import WatchedStore

pytestmark = pytest.mark.usefixtures("small_blocks")

STEPS = {"normalize_total": 100, "log1p": True, "var_mask": "variable"}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    data = cells()
    data.layers["twice"] = sp.csc_matrix(2 * data.X)
    data.obsm["X_own"] = data.X[:, :3].toarray() + 0.5
    data.obs["name"] = np.array([f"é{i}" for i in range(90)], object)
    data.raw = data[:, :7].copy()
    return write_cells(data, tmp_path_factory.mktemp("cells"))


@pytest.mark.parametrize(
    ("layout", "zarr_format", "total"),
    [
        ("csr", 3, 100),
        ("csr", 2, "median"),
        ("csc", 3, 100),
        ("dense", 2, 100),
        ("dense", 3, "median"),
    ],
)
def test_the_four_steps_in_their_order(layout, zarr_format, total, tmp_path):
    data = cells(layout=layout)
    before = snapshot(write_cells(data, tmp_path, zarr_format))
    X = ddr.open_matrix(tmp_path, obs_mask="good", **STEPS | {"normalize_total": total})
    assert sp.issparse(X.blocks[0, 0].compute()) == (layout != "dense")
    model, expected = ddr.PCA(3).fit(X), logged(data, total)
    assert_allclose(values_of(X), expected)
    assert_allclose(
        model.transform(X), PCA(3, svd_solver="full").fit_transform(expected), atol=1e-9
    )
    assert_array_equal(model.feature_names_in_, data.var_names[data.var["variable"]])
    assert snapshot(tmp_path) == before


def test_each_kind_of_key(store):
    counts = cells().X.toarray()
    expected = {
        "layers/twice": 2 * counts,
        "obsm/X_own": counts[:, :3] + 0.5,
        "raw/X": counts[:, :7],
    }
    for key, values in expected.items():
        assert_array_equal(values_of(ddr.open_matrix(store, key)), values)


def test_labels_and_names_follow_the_mask(store, tmp_path):
    obs, X = cells().obs, ddr.open_matrix(store, obs_mask="good")
    assert_array_equal(ddr.open_labels(store, "kind", rows_of=X), obs["kind"][obs["good"]])
    assert ddr.open_labels(store, "obs/name")[-1].compute() == "é89"
    ddr.write_embedding(ddr.PCA(2).fit_transform(X), tmp_path)
    assert list(xr.open_zarr(tmp_path)["sample"].values) == list(obs.index[obs["good"]])


@pytest.mark.parametrize(
    "model",
    [
        ddr.PCA(2, svd_solver="randomized", random_state=0),
        ddr.TruncatedSVD(2, algorithm="randomized", random_state=0),
        ddr.KernelPCA(2, kernel="rbf", n_landmarks=20, random_state=0),
        ddr.NearestNeighbors(3, metric="cosine"),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
def test_sparse_rows_are_never_made_dense(model, store, monkeypatch):
    def apply(X):
        searching = isinstance(model, ddr.NearestNeighbors)
        return values_of(model.fit(X).kneighbors()[0] if searching else model.fit_transform(X))

    def watched(self, *args, **options):
        shapes.append(self.shape)
        return original(self, *args, **options)

    expected, shapes, original = apply(logged(cells())), [], sp.csr_array.toarray
    monkeypatch.setattr(sp.csr_array, "toarray", watched)
    assert_allclose(apply(ddr.open_matrix(store, obs_mask="good", **STEPS)), expected, atol=1e-6)
    assert not [shape for shape in shapes if shape[1] == 18 and shape[0] > 20]


def test_a_pass_reads_a_chunk_of_values_for_at_most_two_blocks(store):
    watched = WatchedStore(LocalStore(store, read_only=True))
    X = ddr.open_matrix(watched, **STEPS)
    assert not [key for key in watched.reads if key.startswith("X/data")]
    ddr.PCA(2).fit(X)
    assert {count for key, count in watched.reads.items() if "X/data" in key} <= {1, 2}


def test_unsorted_and_repeated_indices_and_large_counts(tmp_path):
    data = cells(3, 4)
    parts = np.int32([2**20, 1, 2, 5, 2**20]), [3, 0, 3, 1, 0], [0, 3, 3, 5]
    data.X = sp.csr_matrix(parts, (3, 4))
    X = ddr.open_matrix(write_cells(data, tmp_path))
    assert_array_equal(values_of(X), [[1, 0, 0, 2**20 + 2], [0] * 4, [2**20, 5, 0, 0]])
    expected = PCA(2).fit(data.X.toarray().astype(float)).explained_variance_
    assert_allclose(ddr.PCA(2).fit(X).explained_variance_, expected)
    assert not values_of(ddr.open_matrix(tmp_path, normalize_total=1))[1].any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_saved_model_prepares_new_cells(layout, store, tmp_path):
    X = ddr.open_matrix(store, obs_mask="good", **STEPS | {"normalize_total": "median"})
    ddr.save_model(make_pipeline(ddr.PCA(4), ddr.PCA(2)).fit(X), tmp_path / "model")
    training, new = cells(), cells(40, layout=layout, seed=1)
    total = np.median(training.X[training.obs["good"].values].sum(axis=1).A1)
    expected = PCA(2).fit(logged(training, total)).transform(logged(new, total))
    Y = ddr.open_matrix(write_cells(new, tmp_path / "new"), obs_mask="good")
    assert_allclose(abs(ddr.load_model(tmp_path / "model").transform(Y)), abs(expected), atol=1e-9)


def test_new_cells_are_never_prepared_twice_or_in_another_way(store):
    X = ddr.open_matrix(store, **STEPS)
    model = ddr.PCA(2).fit(X)
    assert_allclose(model.transform(ddr.open_matrix(store, log1p=True)), model.transform(X))
    with pytest.raises(ddr.InputError, match=r"normalize_total=5.0, which differs .* 100.0"):
        model.transform(ddr.open_matrix(store, normalize_total=5))
    with pytest.raises(ddr.InputError, match="plain array, with all 24 stored features"):
        model.transform(cells().X)
    with pytest.warns(ddr.QualityWarning, match="taken to be prepared"):
        assert_allclose(model.transform(values_of(X)), model.transform(X), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_mask": "depth > 3"}, "Store the result of that comparison"),
        ({"obs_mask": "god"}, "no such array or column.*good"),
        ({"obs_mask": "kind"}, "has 'B' at sample '"),
        ({"obs_mask": np.zeros(90, bool)}, "False everywhere"),
        ({"var_mask": [True] * 3}, r"shape \(3,\), which does not suit feature 24"),
        ({"var_mask": np.arange(24)}, "has 2 at feature '"),
        ({"normalize_total": True}, "Give a total"),
        ({"missing": "fill"}, "for dense data"),
        ({"sample_dims": 1}, "are its rows"),
        ({"level": 1}, "for an OME-Zarr image"),
    ],
)
def test_wrong_options(options, message, store):
    with pytest.raises(ddr.InputError, match=message):
        ddr.open_matrix(store, **options)


def test_values_that_are_no_counts(tmp_path):
    data = cells(dtype=float)
    data.X.data[-1], data.uns["log1p"] = -2, {"base": 2}
    write_cells(data, tmp_path)
    for option in ({"log1p": True}, {"normalize_total": 10}):
        with pytest.warns(ddr.QualityWarning, match="logarithms already"):
            X = ddr.open_matrix(tmp_path, **option)
        with pytest.raises(ddr.InputError, match=r"-2 at sample .* Choose the raw counts"):
            ddr.PCA(2).fit(X)


def _set(name, place, value):
    return lambda path: zarr.open_array(path / "X" / name, mode="r+").__setitem__(place, value)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: (path / "X/indices/c/2").unlink(), "1 of the .* chunks of its indices"),
        (lambda path: (path / "X/indptr/c/0").unlink(), "indptr counts 0 values"),
        (lambda path: (path / "X/data/c/2").write_bytes(b"x"), "Cannot read chunk c/2"),
        (_set("indices", 5, 24), "an index lies outside"),
        (_set("indptr", 5, 0), "does not rise"),
    ],
)
def test_a_damaged_sparse_matrix(damage, message, tmp_path):
    damage(write_cells(cells(), tmp_path))
    with pytest.raises((ddr.InputError, ddr.RunError), match=message):
        ddr.PCA(2).fit(ddr.open_matrix(tmp_path))


def test_absent_values_are_reported(tmp_path):
    (write_cells(cells(), tmp_path) / "X/data/c/2").unlink()
    with dask.config.set({"dimred.absent-chunks": "raise"}), pytest.raises(ddr.InputError):
        ddr.open_matrix(tmp_path)


def test_only_writing_needs_the_anndata_package(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "anndata", None)
    X = ddr.open_matrix(store)
    with pytest.raises(ddr.InputError, match=r"dask-dimred\[anndata\]"):
        ddr.write_anndata(ddr.PCA(2).fit(X), X, store)


def test_steps_that_would_be_skipped_or_doubled_get_a_warning(tmp_path):
    data = cells(layout="dense")
    raw = write_cells(data, tmp_path / "raw")
    data.uns["log1p"] = {}
    X, done = ddr.open_matrix(raw, log1p=True), ddr.open_matrix(write_cells(data, tmp_path / "log"))
    for training, new, message in [
        (X, done, "logarithms already"),
        (X.persist(), ddr.open_matrix(raw), "did not keep the steps"),
        (X[:50], ddr.open_matrix(raw), "did not keep the steps"),
        (ddr.open_matrix(raw), X, "was fitted without"),
    ]:
        with pytest.warns(ddr.QualityWarning, match=message):
            ddr.PCA(2).fit(training).transform(new)
    assert_allclose(ddr.PCA(2).fit(X.persist()).transform(X), ddr.PCA(2).fit_transform(X))


def test_a_series_in_another_order_is_no_mask(store):
    data = cells()
    masks = {"obs_mask": data.obs["good"], "var_mask": data.var["variable"]}
    assert ddr.open_matrix(store, **masks).shape == logged(data).shape
    for name, mask in masks.items():
        with pytest.raises(ddr.InputError, match=f"The index of {name}"):
            ddr.open_matrix(store, **{name: mask[::-1]})
    with pytest.raises(ddr.InputError, match="X is an AnnData"):
        ddr.PCA(2).fit(data)


@pytest.mark.usefixtures("small_blocks")
def test_a_data_frame_in_obsm(tmp_path):
    data, rng = cells(), np.random.default_rng(0)
    columns = {"z": rng.random(90, "f4"), "a": rng.integers(9, size=90), "b": rng.random(90) < 0.5}
    table = pd.DataFrame(columns | {"c": pd.array([None, *range(89)], "Int32")}, data.obs_names)
    data.obsm["numbers"], data.obsm["mixed"] = table, table.assign(kind=data.obs["kind"])
    X = ddr.open_matrix(write_cells(data, tmp_path), "obsm/numbers", missing="fill")
    model, values = ddr.PCA(2).fit(X), table.astype(float)
    assert list(model.feature_names_in_) == list("zabc")
    ddr.write_anndata(model, X, tmp_path)
    expected = PCA(2).fit_transform(values.fillna(values.mean()))
    assert_allclose(read_cells(tmp_path).obsm["X_pca"], expected, atol=1e-6)
    with pytest.raises(ddr.InputError, match="not numbers, such as 'kind'"):
        ddr.open_matrix(tmp_path, "obsm/mixed")
