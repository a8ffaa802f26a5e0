import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from sklearn import manifold

import dask_dimred as ddr
from tests.support import manifolds
from tests.support.data import decaying, sheet, stored, values_of
from tests.support.manifolds import roll, signed_like, worst_r2


def isomap(**options):
    return ddr.Isomap(**{"n_neighbors": 10, "random_state": 0, **options})


@pytest.mark.parametrize(
    "options",
    [
        {"n_neighbors": 8},
        {"n_neighbors": None, "radius": 4.0},
        {"n_neighbors": 8, "metric": "manhattan"},
        {"n_neighbors": 40, "metric": "cosine"},
    ],
    ids=["k", "radius", "manhattan", "cosine"],
)
def test_with_every_row_a_landmark_it_is_scikit_learns(options, form):
    X = roll(700)[0]
    model = isomap(short_circuits="ignore", n_components=3, **options)
    theirs = manifold.Isomap(n_components=3, eigen_solver="dense", **options).fit(X)
    assert_allclose(values_of(model.fit_transform(form(X))), theirs.embedding_, atol=1e-6)
    new = X[:60] + 0.1
    assert_allclose(values_of(model.transform(form(new))), theirs.transform(new), atol=1e-6)


def test_residual_variances_are_those_of_the_path_lengths():
    X = roll(200)[0]
    model = isomap(n_components=3, short_circuits="ignore").fit(X)
    lengths = manifold.Isomap(n_neighbors=10).fit(X).dist_matrix_[np.triu_indices(200, 1)]
    expected = [
        1 - np.corrcoef(lengths, pdist(model.embedding_[:, :k]))[0, 1] ** 2 for k in (1, 2, 3)
    ]
    assert_allclose(model.residual_variances_, expected, rtol=0.05)


@pytest.mark.parametrize("landmarks", ["uniform", "kmeans", "farthest"])
def test_landmarks_unroll_a_clean_roll_with_no_warning(landmarks, form):
    X, truth = roll(4500)
    model = isomap(n_landmarks=40, landmarks=landmarks)
    Z = values_of(model.fit_transform(form(X[:4000])))
    assert worst_r2(np.vstack([Z, model.transform(X[4000:])]), truth) > 0.99
    assert_allclose(model.transform(X[:4000]), Z, atol=1e-9)
    assert model.residual_variances_[0] > 10 * model.residual_variances_[1]
    assert (model.n_samples_in_graph_, model.part_sizes_.tolist()) == (4000, [4000])


def test_many_batches_on_workers_give_the_result_from_memory(client, tmp_path, budget, monkeypatch):
    monkeypatch.setattr("dask_dimred.graph.capacity._ROWS_IN_FLOAT64", 10_000)
    X = roll(20_000)[0].astype(np.float32)
    model = isomap(n_landmarks=30, target_recall=1)
    expected = model.fit_transform(X)
    budget(15_000_000)
    stored(X, tmp_path / "x.zarr", (2300, 3))
    Z = model.fit_transform(ddr.open_matrix(tmp_path / "x.zarr"))
    assert_allclose(Z.compute(), expected, atol=1e-3)


def test_a_graph_too_large_for_a_task_is_of_fewer_rows(budget):
    X, truth = roll(120_000)
    budget(12_000_000)
    model = isomap(n_landmarks=20)
    with pytest.warns(ddr.QualityWarning, match="graph of all 120,000 rows would not fit"):
        Z = values_of(model.fit_transform(da.from_array(X, 5000)))
    assert 10_000 < model.n_samples_in_graph_ < 120_000
    assert worst_r2(Z, truth) > 0.99
    assert_allclose(
        model.transform(X[model.landmark_indices_]), Z[model.landmark_indices_], atol=1e-3
    )


def blobs(*sizes):
    rng = np.random.default_rng(0)
    centres = 100 * np.arange(len(sizes))[:, None] ** [1, 2, 0]
    return np.vstack([rng.random((n, 3)) + at for n, at in zip(sizes, centres, strict=True)])


@pytest.mark.filterwarnings(
    "ignore:The number of connected components", "ignore:Changing the spars"
)
def test_two_parts_are_joined_as_scikit_learn_joins_them(form):
    X = blobs(300, 200)
    with pytest.warns(ddr.QualityWarning, match="2 connected components, of 300, 200 rows"):
        Z = isomap(n_neighbors=5).fit_transform(form(X))
    expected = manifold.Isomap(n_neighbors=5, eigen_solver="dense").fit_transform(X)
    assert_allclose(signed_like(Z, expected), expected, atol=1e-6)
    with pytest.raises(ddr.InputError, match=r"of 300, 200 rows. Use a larger n_neighbors"):
        isomap(n_neighbors=5, disconnected="raise").fit(form(X))


@pytest.mark.parametrize("sizes", [(20,) * 30, (6000, 5000, 12)], ids=["many", "large"])
def test_parts_keep_their_order_along_a_curve(sizes):
    model = isomap(n_components=1, n_landmarks=50, short_circuits="ignore")
    with pytest.warns(ddr.QualityWarning, match=f"{len(sizes)} connected components"):
        Z = model.fit_transform(da.from_array(blobs(*sizes), 1000)).compute()
    assert model.part_sizes_.tolist() == list(sizes)
    places = [part.mean() for part in np.split(Z, np.cumsum(sizes)[:-1])]
    steps = np.hypot(100, 100 * (2 * np.arange(len(sizes) - 1) + 1))
    assert_allclose(np.abs(np.diff(places)), steps, rtol=0.02)


def test_a_row_outside_every_radius_is_placed_by_its_nearest():
    X = np.arange(50.0)[:, None]
    model = isomap(n_neighbors=None, radius=1.5, n_components=1).fit(X)
    assert_allclose(np.abs(model.transform([[60.0], [24.5]])), [[35.5], [0]], atol=1e-9)


def test_edges_of_length_zero_stay_edges(form):
    X = sheet(400)
    X = np.vstack([X, np.repeat(X[:1], 30, axis=0)])
    model = isomap(short_circuits="ignore")
    Z = values_of(model.fit_transform(form(X)))
    assert model.part_sizes_.tolist() == [430]
    assert_allclose(Z[400:], np.tile(Z[0], (30, 1)), atol=1e-9)
    assert_allclose(Z, manifolds.isomap(X, 10), atol=1e-9)


@pytest.mark.parametrize(("n", "bridges"), [(1500, 1), (5000, 3)])
def test_bridges_are_reported_and_pruned(n, bridges, form):
    X, truth = roll(n, bridges=bridges)
    with pytest.warns(ddr.QualityWarning, match="short-circuit .* short_circuits='prune'"):
        assert worst_r2(isomap(n_landmarks=100).fit_transform(form(X)), truth) < 0.9
    model = isomap(n_landmarks=100, short_circuits="prune")
    Z = values_of(model.fit_transform(form(X)))
    assert worst_r2(Z, truth) > 0.98
    assert np.isfinite(Z).all()
    assert np.unique((model.pruned_indices_[model.pruned_indices_ >= n] - n) // 3).size == bridges
    assert worst_r2(model.transform(X[:n]), truth) > 0.98


@pytest.mark.parametrize("X", [roll(2500)[0], decaying(1000, ratio=0.9)], ids=["roll", "cloud"])
def test_data_with_no_bridge_are_not_pruned(X):
    model = isomap(n_landmarks=100, short_circuits="prune")
    assert_array_equal(model.fit_transform(X), isomap(n_landmarks=100).fit_transform(X))
    assert model.pruned_indices_.size == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"radius": 1.0}, "set n_neighbors=None"),
        ({"n_neighbors": None}, "n_neighbors is None"),
        ({"n_neighbors": None, "radius": -1}, "radius is -1"),
        ({"n_neighbors": 120}, "not its own neighbour"),
        ({"disconnected": "drop"}, "disconnected is 'drop'"),
        ({"metric": "precomputed"}, "must be square"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ddr.InputError, match=message):
        isomap(**options).fit(decaying())


def test_pruned_rows_have_no_say_in_the_axes():
    X, truth = roll(1500)
    bridge = np.column_stack([np.linspace(6.3, 12.5, 8), np.full(8, 10), np.zeros(8)])
    Z = isomap(short_circuits="prune").fit_transform(np.vstack([X, bridge]))
    assert worst_r2(Z[:1500], truth) > 0.95


@pytest.mark.slow
def test_a_graph_that_proves_too_large_only_in_the_fit(budget):
    """The plan counts each row's own edges, and the reversed ones then exceed the task."""
    X, truth = roll(30_000)
    budget(5_750_000)
    model, lazy = isomap(n_landmarks=20), da.from_array(X, 5000)
    assert "symmetrise" in [stage.name for stage in ddr.plan(model, lazy).stages]
    with pytest.warns(ddr.QualityWarning, match="graph of all 30,000 rows would not fit"):
        assert worst_r2(values_of(model.fit_transform(lazy)), truth) > 0.99
