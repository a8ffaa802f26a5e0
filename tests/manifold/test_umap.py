"""UMAP against the paper's formulas, scikit-learn's scores, and data whose arrangement is known."""

from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import brentq
from scipy.spatial.distance import cdist, pdist
from scipy.stats import spearmanr
from sklearn.datasets import load_digits
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from dask_dimred.engine.fit.checkpoint_store import CheckpointStore
from dask_dimred.graph import partitions
from dask_dimred.manifold.umap import estimator, layout
from dask_dimred.numerics.manifold import arrangement, forces
from tests.support.data import sheet, topics

DIGITS, KINDS = load_digits(return_X_y=True)


def umap(*given, **options):
    return ddr.UMAP(*given, **{"random_state": 0, "n_epochs": 100, **options})


@pytest.fixture
def cut(monkeypatch):
    """Let small data take the way of large data, in four partitions."""
    monkeypatch.setattr(partitions, "_MOST_ROWS_IN_ONE", 100)
    monkeypatch.setattr(layout, "_EPOCHS_IN_A_ROUND", 10)


@pytest.fixture(params=["whole", "in-partitions"])
def _either_way(request):
    if request.param != "whole":
        request.getfixturevalue("cut")


either_way = pytest.mark.usefixtures("_either_way")


def blobs(centres, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return centres[labels] + np.random.default_rng(0).normal(size=centres[labels].shape), labels


def shown_together(Y, labels):
    return KNeighborsClassifier(5).fit(Y, labels).score(None, labels)


def test_the_curve_is_the_published_one():
    assert_allclose(forces.fit_curve(0.001), [1.929, 0.7915], atol=2e-3)  # the paper's section 4
    model = umap(min_dist=1.0, spread=4.0, n_epochs=30).fit(sheet(60))
    d = np.linspace(0, 12, 50)
    wanted = np.exp(-(d - 1).clip(0) / 4)
    assert_allclose(1 / (1 + model.a_ * d ** (2 * model.b_)), wanted, atol=0.06)


@either_way
def test_a_and_b_stand_in_for_min_dist_and_spread():
    X = sheet(200)
    expected = umap(min_dist=0.5).fit(X)
    model = umap(a=expected.a_, b=expected.b_, spread=7).fit(X)
    assert (model.a_, model.b_) == (expected.a_, expected.b_)
    assert_array_equal(model.embedding_, expected.embedding_)


@either_way
def test_a_stronger_repulsion_widens_the_picture():
    weak, strong = (umap(repulsion_strength=each).fit_transform(sheet(200)) for each in (0.3, 3))
    assert pdist(strong).mean() > 1.3 * pdist(weak).mean()


def test_what_has_no_bearing_changes_nothing_and_is_saved(tmp_path):
    X, expected = sheet(80), umap().fit(sheet(80))
    searching = {"n_jobs": 4, "low_memory": False, "angular_rp_forest": True}
    others = {"verbose": True, "tqdm_kwds": {"disable": True}, "transform_seed": 1, "init": "auto"}
    model = umap(**searching, **others, precomputed_knn=(None, None, None), metric_kwds={}).fit(X)
    ddr.save_model(model, tmp_path / "model")
    model = ddr.load_model(tmp_path / "model").fit(X)
    assert_array_equal(model.embedding_, expected.embedding_)
    assert_array_equal(model.transform(X + 0.1), expected.transform(X + 0.1))


def test_metric_kwds_give_the_power():
    X = sheet(80)
    found = umap(metric="minkowski", metric_kwds={"p": 1}).fit_transform(X)
    assert_array_equal(found, umap(metric="manhattan").fit_transform(X))


def test_labels_are_not_used_and_that_is_said():
    X, y = DIGITS[:90], KINDS[:90]
    with pytest.warns(UserWarning, match="does not use y, .* target_metric=None") as heard:
        found = umap().fit_transform(X, y)
    assert [each.category for each in heard] == [UserWarning]
    assert_array_equal(found, umap().fit_transform(X))
    pipeline = make_pipeline(umap(target_metric=None), KNeighborsClassifier(1)).fit(X, y)
    assert_array_equal(pipeline[0].embedding_, found)


def test_labels_do_not_stop_a_program_whose_warnings_are_errors(caplog):
    caplog.set_level("WARNING")  # a quiet cluster has raised that of every handler it found
    umap().fit(DIGITS[:90], KINDS[:90])
    assert "does not use y" in caplog.text


def test_labels_that_only_judge_a_dimension_get_no_warning():
    found = ddr.select_n_components(umap(n_epochs=30), DIGITS[:200], KINDS[:200], candidates=[2])
    assert found.n_components == 2


@pytest.mark.parametrize("repulsion", [1, 2])
def test_the_forces_are_the_gradients_of_the_cross_entropy(repulsion):
    curve, d, h = forces.Curve(1.5, 0.9), np.geomspace(0.6, 30, 40), 1e-6
    pull, push = forces._tables(curve, repulsion)[:, np.float32(d * d).view(np.uint32) >> 16]
    nearer, farther = (1 / (1 + 1.5 * (d + step) ** 1.8) for step in (-h, h))
    assert_allclose(pull * d, np.log(nearer / farther) / (2 * h), rtol=0.02)
    assert_allclose(push * d / repulsion, np.log((1 - farther) / (1 - nearer)) / (2 * h), rtol=0.02)


@pytest.mark.usefixtures("cut")
@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
@pytest.mark.parametrize(("connectivity", "mix"), [(1, 1), (2.5, 0.3), (0.5, 0)])
def test_the_partitions_hold_the_fuzzy_union(connectivity, mix, monkeypatch):
    X, graphs, declare = sheet(300), [], estimator.fuzzy_graph
    monkeypatch.setattr(
        estimator, "fuzzy_graph", lambda *given: graphs.append(declare(*given)) or graphs[0]
    )
    model = umap(n_epochs=20, local_connectivity=connectivity, set_op_mix_ratio=mix)
    model.set_params(neighbors_algorithm="brute").fit(X)  # which keeps the order of the rows
    assert np.isfinite(model.embedding_).all()

    directed = np.zeros((300, 300))
    for row, (d, ids) in enumerate(
        zip(*NearestNeighbors().fit(X).kneighbors(None, 14), strict=True)
    ):
        beyond = (d - np.interp(connectivity, range(15), [0, *d])).clip(0)
        sigma = brentq(lambda s, d=beyond: np.exp(-d / s).sum() - np.log2(15), 1e-6, 1e3)
        directed[row, ids] = np.exp(-beyond / sigma)
    either, graph = 1 - (1 - directed) * (1 - directed.T), graphs[0].result
    expected = mix * either + (1 - mix) * directed * directed.T
    assert len(graph.partitions) == 4
    for number, rows in enumerate(graph.partitions):
        own = np.arange(rows.start, rows.stop)
        halo = np.setdiff1d(np.flatnonzero((directed + directed.T)[rows].any(axis=0)), own)
        starts, targets, weights = graph.read(number)
        found = sp.csr_array((weights / 256, targets, starts)).toarray()
        assert_allclose(found, expected[rows][:, np.concatenate([own, halo])], atol=1.01 / 256)


@either_way
@pytest.mark.parametrize("init", ["pca", "spectral", "random"])
def test_digits_fall_apart_and_the_fit_knows_how_well(init):
    X = DIGITS[:900] + np.random.default_rng(0).normal(0, 0.01, (900, 64))  # no ties
    model = umap(init=init, n_epochs=150)
    Y = model.fit_transform(X)
    assert shown_together(Y, KINDS[:900]) > 0.96
    assert model.trustworthiness_ == pytest.approx(trustworthiness(X, Y, n_neighbors=14), abs=1e-6)
    assert model.trustworthiness_ > 0.975
    near = [NearestNeighbors(n_neighbors=14).fit(each).kneighbors_graph() for each in (X, Y)]
    assert model.neighbors_kept_ == pytest.approx(near[0].multiply(near[1]).sum() / (900 * 14))
    assert model.n_strays_ == 0


def test_the_trustworthiness_of_many_rows_is_estimated_well():
    X = np.random.default_rng(0).normal(size=(3000, 6))
    model = umap(n_epochs=50).fit(X)
    expected = trustworthiness(X, model.embedding_, n_neighbors=14)
    assert expected < 0.95
    assert model.trustworthiness_ == pytest.approx(expected, abs=0.005)


@either_way
@pytest.mark.parametrize("init", ["pca", "spectral"])
def test_components_get_places_of_their_own_in_their_order(init):
    grid = 40.0 * np.array([[x, y, 0] for x in range(4) for y in range(3)])
    X, labels = blobs(grid, [200] * 12)
    Y = umap(init=init).fit_transform(X)
    assert shown_together(Y, labels) == 1
    centres = [Y[labels == each].mean(axis=0) for each in range(12)]
    assert spearmanr(pdist(centres), pdist(grid))[0] > 0.75


@pytest.mark.usefixtures("cut")
@pytest.mark.parametrize("algorithm", ["partition", "brute"])  # which leaves the rows shuffled
def test_components_too_small_to_found_a_group_stay_whole_and_apart(monkeypatch, algorithm):
    monkeypatch.setattr("dask_dimred.manifold.umap.coarse._MOST_GROUPS", 30)
    rng = np.random.default_rng(1)
    X, labels = blobs(rng.normal(0, 50, (15, 5)), [900] * 3 + [25] * 12)
    order = rng.permutation(len(X))
    Y = umap(neighbors_algorithm=algorithm, n_epochs=None).fit_transform(X[order])
    nearest = NearestNeighbors(n_neighbors=20).fit(Y).kneighbors(return_distance=False)
    assert (labels[order][nearest] == labels[order, None])[labels[order] > 2].mean() > 0.98


def test_boxes_do_not_overlap():
    rng = np.random.default_rng(0)
    low, sides = arrangement.boxes(rng.normal(size=(200, 2)), rng.zipf(1.5, 200))
    apart = (low[:, None] >= (low + sides)[None]).any(axis=2)
    assert (apart | apart.T | np.eye(200, dtype=bool)).all()
    assert 0 <= low.min() < (low + sides).max() <= 1


def test_the_spectral_start_unrolls_a_spiral():
    turn = np.linspace(3, 16, 600)
    X = turn[:, None] * np.column_stack([np.cos(turn), np.sin(turn)])
    starts = (umap(init=init, n_epochs=1, learning_rate=0.001) for init in ("spectral", "pca"))
    unrolled, rolled = (abs(spearmanr(each.fit_transform(X)[:, 0], turn)[0]) for each in starts)
    assert unrolled > 0.95
    assert rolled < 0.5


@either_way
def test_an_array_sets_the_arrangement(tmp_path):
    X, labels = blobs(40 * np.eye(4), [800] * 4)  # a cluster of a few groups would wander
    corners = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]])
    model = umap(init=1e6 * corners[labels])
    Y = model.fit_transform(X)
    assert_array_equal(np.sign(Y - Y.mean(axis=0)), corners[labels])
    ddr.save_model(model, tmp_path / "model")
    assert_array_equal(ddr.load_model(tmp_path / "model").init, model.init)


@pytest.mark.filterwarnings("ignore::dask_dimred.errors.LeftOutWarning")
@pytest.mark.parametrize(
    ("missing", "masked", "unplaced"),
    [([3, 50], [], []), ([3, 50], [], [3, 50]), ([50], [3], [3, 50]), ([], [3, 50], [])],
)
def test_an_array_follows_the_rows_that_are_left(missing, masked, unplaced):
    X, init, rows = sheet(80), np.random.default_rng(0).random((80, 2)), np.arange(80)
    left = ~np.isin(rows, missing + masked)
    expected = umap(init=init[left]).fit_transform(X[left])
    X[missing], init[unplaced] = np.nan, np.nan
    X = ddr.open_matrix(zarr.array(X), missing="drop", obs_mask=~np.isin(rows, masked))
    found = umap(init=init).fit_transform(X).compute()
    assert_array_equal(found[~np.isnan(found[:, 0])], expected)


@pytest.mark.parametrize("missing", [[], [3, 50]])
def test_a_row_with_no_place_is_refused_before_the_search(missing, monkeypatch):
    X, init = sheet(80), np.random.default_rng(0).random((80, 2))
    X[missing], init[[78, 79]] = np.nan, np.nan
    monkeypatch.setattr("dask_dimred.graph.search._tune", pytest.fail)
    with pytest.raises(ddr.InputError, match="finite place"):
        umap(init=init).fit(ddr.open_matrix(zarr.array(X), missing="drop"))


def test_min_dist_loosens_and_spread_scales():
    X, Y = DIGITS[:400], umap().fit_transform(DIGITS[:400])

    def gap(places):
        return np.median(NearestNeighbors().fit(places).kneighbors(None, 1)[0])

    assert gap(umap(min_dist=0.8).fit_transform(X)) > 2 * gap(Y)
    assert_allclose(umap(min_dist=0.4, spread=4).fit_transform(X), 4 * Y)


@either_way
@pytest.mark.filterwarnings("ignore:. of the 500 rows are strays")  # a line has little room
@pytest.mark.parametrize("width", [1, 3, 12])
def test_sparse_rows_under_the_cosine_in_any_dimension(width):
    X = topics(500)
    Y = umap(n_components=width, metric="cosine").fit_transform(X)
    assert Y.shape == (500, width)
    assert trustworthiness(X, Y, metric="cosine") > 0.95


@pytest.mark.usefixtures("cut")
def test_one_seed_gives_one_picture_under_any_chunks_threads_and_memory(budget):
    X, model = sheet(1200), umap(n_epochs=30, neighbors_algorithm="partition")
    expected = model.fit_transform(X)
    assert model.n_partitions_ == 4
    for chunks, threads in (((500, 5), 1), ((77, 12), 3)):
        budget(10**8 * threads**2)
        with dask.config.set(num_workers=threads):
            assert_array_equal(model.fit_transform(da.from_array(X, chunks)), expected)
    assert not np.allclose(model.set_params(random_state=1).fit_transform(X), expected)


@pytest.mark.slow
@pytest.mark.usefixtures("cut", "client")
def test_workers_give_the_same_picture():
    X, model = sheet(1200), umap(n_epochs=20)
    assert_array_equal(model.fit_transform(da.from_array(X, 500)), model.fit_transform(X))


@pytest.mark.usefixtures("cut")
def test_an_interrupted_fit_resumes_at_its_round(monkeypatch, scratch):
    X, model = da.from_array(sheet(600), 250), umap(n_epochs=30)
    expected, save, kept = model.fit_transform(X).compute(), CheckpointStore.save, Counter()

    def saving(self, key, *rest):
        save(self, key, *rest)
        if "round" in key:
            kept[key] += 1
            if len(kept) == 3:
                raise KeyboardInterrupt

    monkeypatch.setattr(CheckpointStore, "save", saving)
    with dask.config.set({"dimred.resume": "trial"}):
        with pytest.raises(KeyboardInterrupt):
            model.fit(X)
        assert_array_equal(model.fit_transform(X), expected)
    assert list(kept.values()) == [1] * 4  # the start, and three rounds
    assert not list(scratch.glob("dask-dimred-stages-*"))


def test_tasks_and_requests_grow_about_as_the_rows_do(budget, monkeypatch):
    monkeypatch.setattr("dask_dimred.planning.forecast.check_space", lambda _: None)
    monkeypatch.setattr("dask_dimred.engine.compute.stages.check_space", lambda _: None)
    budget(10**10)
    shapes = [(n, 50) for n in (2 * 10**7, 2 * 10**8)]
    plans = [ddr.plan(ddr.UMAP(), da.ones(at, dtype="f4", chunks=(10**5, 50))) for at in shapes]
    few, many = ({stage.name: stage for stage in each.stages}["lay-out"] for each in plans)
    assert 8 < many.tasks / few.tasks < 12
    assert many.requests / few.requests < 35  # a square would give 100
    assert many.worker_memory < 1.2 * few.worker_memory


def test_new_rows_land_among_their_kind_and_never_between_clusters():
    model = umap().fit(DIGITS[:1200])
    new, Y = model.transform(DIGITS[1200:]), model.embedding_
    assert KNeighborsClassifier(5).fit(Y, KINDS[:1200]).score(new, KINDS[1200:]) > 0.94
    halfway = model.transform((DIGITS[:200] + DIGITS[200:400]) / 2)
    assert cdist(halfway, Y).min(axis=1).max() < 0.5


@either_way
def test_repeated_rows_are_reported_and_an_isolated_row_is_placed(monkeypatch):
    monkeypatch.setattr(partitions, "_MOST_ARRIVING", 3)
    X = np.vstack([sheet(300), np.zeros((400, 12)), np.full((1, 12), 1e6)])
    with pytest.warns(ddr.QualityWarning, match="400 of the 701 rows have only copies"):
        Y = umap().fit_transform(X)
    assert np.isfinite(Y).all()
    assert shown_together(Y[:700], np.arange(700) < 300) > 0.98


@pytest.mark.parametrize("n", [2, 3, 5])
def test_a_few_rows_get_finite_places(n):
    assert np.isfinite(umap(n, 3).fit_transform(sheet(n))).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"learning_rate": 500, "n_epochs": 5}, "are strays.*smaller learning_rate"),
        ({"init": np.zeros((400, 2)), "learning_rate": 0.001, "n_epochs": 1}, "has collapsed"),
        ({"init": "random", "learning_rate": 0.001}, "are strays"),
    ],
)
def test_a_ruined_picture_is_reported(options, message):
    with pytest.warns(ddr.QualityWarning, match=message):
        umap(**options).fit(DIGITS[:400])


def test_a_picture_of_noise_is_reported():
    with pytest.warns(ddr.QualityWarning, match="trustworthiness is 0.[56]"):
        umap().fit(np.random.default_rng(0).normal(size=(400, 300)))


def test_rare_kinds_beside_a_common_one_are_no_strays():
    X, _ = blobs(40 * np.eye(3, 10), [1000, 40, 40])
    model = umap(n_epochs=None).fit(X)
    radii = np.linalg.norm(model.embedding_ - np.median(model.embedding_, axis=0), axis=1)
    assert radii.max() > 6 * np.quantile(radii, 0.9)
    assert model.n_strays_ == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"min_dist": 2}, "min_dist is 2. It must be a number from 0 to spread"),
        ({"min_dist": -0.1}, "min_dist"),
        ({"spread": 0}, "spread"),
        ({"learning_rate": np.nan}, "learning_rate"),
        ({"n_epochs": 0}, "n_epochs"),
        ({"negative_sample_rate": 0.5}, "negative_sample_rate"),
        ({"n_components": 0}, "n_components"),
        ({"n_neighbors": 1}, "at least 2"),
        ({"n_neighbors": 51}, "n_neighbors"),
        ({"metric": "cosin"}, "Did you mean 'cosine'"),
        ({"a": 1}, "Only one of a and b"),
        ({"a": 1, "b": 0}, "b is 0"),
        ({"set_op_mix_ratio": 1.5}, "set_op_mix_ratio is 1.5"),
        ({"local_connectivity": -1}, "local_connectivity is -1"),
        ({"repulsion_strength": -1}, "repulsion_strength is -1"),
        ({"transform_seed": "x"}, "transform_seed is 'x'"),
        ({"metric_kwds": {"w": 1}}, "metric_kwds"),
        ({"densmap": True}, "densmap is True. densMAP is not offered"),
        ({"target_weight": 0.9}, "target_weight is 0.9. .* LinearDiscriminantAnalysis"),
        ({"output_metric": "haversine"}, "output_metric is 'haversine'"),
        ({"unique": True}, "unique is True. .* Drop them"),
        ({"precomputed_knn": (np.eye(50), np.eye(50))}, "precomputed_knn .* neighbors="),
        ({"init": "recursive"}, "one of 'pca'"),
        ({"init": da.ones((50, 2))}, "Compute a lazy array"),
        ({"init": np.ones((49, 2))}, "a row for each row"),
        ({"init": np.full((50, 2), np.inf)}, "finite place"),
    ],
)
def test_senseless_parameters_are_refused_before_any_pass(options, message):
    X = da.ones((50, 4)).map_blocks(pytest.fail, meta=np.empty((0, 0)))
    with pytest.raises(ddr.InputError, match=message):
        umap(**options).fit(X)
