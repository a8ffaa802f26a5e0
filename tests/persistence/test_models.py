import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.contract.cases import every_case
from tests.support import exact
from tests.support.data import decaying, snapshot
from tests.support.fields import cells, ocean, write_cells

RELEASED = Path(__file__).parent / "released"


@pytest.fixture
def saved(tmp_path):
    ddr.save_model(ddr.PCA(2).fit(decaying()), tmp_path / "model.zarr")
    return tmp_path / "model.zarr"


def edit_root(path, change):
    root = json.loads((path / "zarr.json").read_text())
    change(root["attributes"])
    (path / "zarr.json").write_text(json.dumps(root))


@every_case
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_attribute_comes_back_exactly(case, dtype, tmp_path):
    frame = pd.DataFrame(decaying(dtype=dtype), columns=[f"géne/{i}" for i in range(12)])
    model = case.fit(frame)
    ddr.save_model(model, tmp_path)
    loaded = ddr.load_model(tmp_path)
    assert type(loaded) is type(model)
    assert vars(loaded).keys() == vars(model).keys()
    for name, value in vars(model).items():
        if not type(value).__module__.startswith("dask_dimred"):  # parts show in their use below
            assert_array_equal(getattr(loaded, name), value, strict=True, err_msg=name)
    assert_array_equal(case.apply(loaded, frame), case.apply(model, frame), strict=True)


def test_a_zipped_pipeline_with_a_generator_and_a_column_left_out(tmp_path):
    values = decaying()
    values[:, 3] = np.nan
    pca = ddr.PCA(np.int64(2), svd_solver="randomized", random_state=np.random.default_rng(0))
    with pytest.warns(ddr.QualityWarning):
        pipeline = make_pipeline(ddr.StandardScaler(), pca).fit(values)
    ddr.save_model(pipeline, tmp_path / "model.zarr")
    loaded = ddr.load_model(shutil.make_archive(tmp_path / "m", "zip", tmp_path, "model.zarr"))
    assert_array_equal(loaded.transform(values), pipeline.transform(values))
    assert loaded[-1].seed_ == pca.seed_


def test_what_cannot_be_saved_leaves_the_earlier_model(saved):
    before = snapshot(saved)
    with pytest.raises(NotFittedError):
        ddr.save_model(ddr.PCA(), saved, overwrite=True)
    with pytest.raises(ddr.InputError, match="Cannot save a sklearn"):
        ddr.save_model(decomposition.PCA().fit(decaying()), saved, overwrite=True)
    with pytest.raises(FileExistsError):
        ddr.save_model(ddr.PCA(1).fit(decaying()), saved)
    assert snapshot(saved) == before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda root: root.update(dimred_format_version=6), "format version 6.*Upgrade"),
        (lambda root: root.update(dimred_format="embedding"), "not a saved model"),
        (lambda root: root["dimred_model"].update({"class": "os.system"}), "this release lacks"),
        (lambda root: root["dimred_model"]["fitted"].update(__class__=1), "damaged"),
        (lambda root: root["dimred_model"]["fitted"].update(mean_={"array": "../x"}), "damaged"),
        (lambda root: root["dimred_model"].pop("parameters"), "damaged"),
    ],
)
def test_a_foreign_or_newer_record_is_refused(saved, change, message):
    edit_root(saved, change)
    with pytest.raises(ddr.InputError, match=message):
        ddr.load_model(saved)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"junk")])
def test_a_lost_or_damaged_chunk_is_noticed(saved, damage):
    damage(saved / "components_" / "c" / "0" / "0")
    with pytest.raises(ddr.InputError, match="is damaged"):
        ddr.load_model(saved)


# The stores in `released/` were written by the release that introduced their format, from these
# rows. They are never regenerated: a later release must go on opening them.
ROWS = np.array([[1.0, 2, 0], [3, 1, 1], [0, 7, 2], [5, 5, 5], [2, 0, 9]])


def test_a_model_of_format_1_opens():
    pipeline = ddr.load_model(RELEASED / "model-1.zip")
    scaled = (ROWS - ROWS.mean(axis=0)) / ROWS.std(axis=0)
    turned = decomposition.TruncatedSVD(3).fit_transform(scaled)
    expected = decomposition.PCA(2, whiten=True).fit_transform(turned)
    assert_allclose(pipeline.transform(ROWS), expected, atol=1e-9)
    assert list(pipeline.feature_names_in_) == ["a", "b", "c"]


def test_an_embedding_of_format_1_opens_and_can_be_replaced(tmp_path):
    shutil.unpack_archive(RELEASED / "embedding-1.zip", tmp_path)
    assert_array_equal(xr.open_zarr(tmp_path)["embedding"], ROWS)
    assert_array_equal(ddr.open_matrix(tmp_path), ROWS)
    ddr.write_embedding(-ROWS, tmp_path, overwrite=True)
    assert_array_equal(ddr.open_matrix(tmp_path), -ROWS)


TURNS = np.arange(600)[:, None] ** 1.1 / 200
CURVE = np.maximum(np.sin(TURNS + np.arange(8)), 0).astype(np.float32)


def test_a_classifier_of_format_1_opens():
    model = ddr.load_model(RELEASED / "model-1-classifier.zip")
    assert model.algorithm_ == "partition"
    assert_array_equal(model.predict(CURVE[[3, 590]]), ["früh", "spät"])
    assert_allclose(model.kneighbors()[0], exact.nearest(CURVE, 3, metric="cosine")[0], atol=1e-7)


def test_a_sparse_linked_index_of_format_1_opens():
    search = ddr.load_model(RELEASED / "model-1-links.zip")
    assert search.algorithm_ == "nndescent"
    assert exact.recall(search.kneighbors()[1], exact.all_distances(CURVE)) >= 0.99


@pytest.mark.parametrize("name", ["kernel", "mds", "distances", "isomap", "lle", "lda", "metrics"])
def test_reducers_of_format_1_give_what_they_gave(name):
    model, given = (
        ddr.load_model(RELEASED / f"model-1-{name}.zip"),
        np.load(RELEASED / "scores-1.npz"),
    )
    rows = given["distances_in" if name == "distances" else "rows"]
    assert_allclose(model.transform(rows), given[name], atol=1e-9)
    if hasattr(model, "embedding_"):
        assert model.embedding_.shape == (120, 2)


def test_neighbours_of_format_1_open(tmp_path):
    shutil.unpack_archive(RELEASED / "neighbors-1.zip", tmp_path)
    found = xr.open_zarr(tmp_path)
    assert_array_equal(found["indices"], exact.nearest(ROWS, 2)[1])
    assert_allclose(ddr.open_matrix(tmp_path, "distances"), exact.nearest(ROWS, 2)[0])
    assert found.attrs["recall"] == 1


def test_models_of_format_2_apply_their_steps(tmp_path):
    given = np.load(RELEASED / "scores-2.npz")
    field, counts = ocean(24).copy(data=given["field"]), cells()
    counts.X = given["counts"]
    for name, X in {"field": field, "counts": write_cells(counts, tmp_path)}.items():
        model = ddr.load_model(RELEASED / f"model-2-{name}.zip")
        assert_allclose(model.transform(ddr.open_matrix(X)), given[f"{name}_scores"], atol=1e-6)


def test_outputs_of_format_2_open(tmp_path):
    for kind in ("embedding", "neighbors"):
        shutil.unpack_archive(RELEASED / f"{kind}-2.zip", tmp_path / kind)
    found, given = xr.open_zarr(tmp_path / "embedding"), np.load(RELEASED / "scores-2.npz")
    assert_allclose(found["embedding"], given["field_scores"], atol=1e-6)
    assert_array_equal(found["time"], ocean(24)["time"])
    assert found["components"].dims == ("component", "lat", "lon")
    assert xr.open_zarr(tmp_path / "neighbors")["indices"].dims == ("y", "x", "neighbor")
    assert ddr.open_matrix(tmp_path / "neighbors", "distances").shape == (77, 2)


def test_models_and_outputs_of_format_3_open(tmp_path):
    given, model = (
        np.load(RELEASED / "scores-3.npz"),
        ddr.load_model(RELEASED / "model-3-field.zip"),
    )
    field = ocean(24).copy(data=given["field"])
    assert_allclose(model.transform(field), given["field_scores"], atol=1e-9)
    with pytest.warns(ddr.QualityWarning, match="'level' is 850, and was 500"):
        model.transform(field.assign_coords(level=850))
    lda = ddr.load_model(RELEASED / "model-3-lda.zip")
    assert_allclose(lda.decision_function(given["field"][:, 2, :4]), given["lda"])
    shutil.unpack_archive(RELEASED / "embedding-3.zip", tmp_path)
    found = xr.open_zarr(tmp_path, decode_coords="all")
    assert_allclose(found["embedding"], given["field_scores"])
    assert (found["level"], found["components"].encoding["grid_mapping"]) == (500, "crs")


def test_a_graph_index_of_format_3_opens():
    search = ddr.load_model(RELEASED / "model-3-graph.zip")
    assert search.algorithm_ == "graph"
    assert exact.recall(search.kneighbors()[1], exact.all_distances(CURVE)) >= 0.99
    assert_allclose(search.kneighbors(CURVE[[3, 590]], 1)[0], 0, atol=1e-6)


def test_a_umap_of_format_3_opens():
    model = ddr.load_model(RELEASED / "model-3-umap.zip")
    assert model.embedding_.shape == (600, 2)
    gaps = np.linalg.norm(model.transform(CURVE) - model.embedding_, axis=1)
    assert np.median(gaps) < 0.1 * model.embedding_.std()
