import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import rings, stored

NCA, LMNN = ddr.NeighborhoodComponentsAnalysis, ddr.LargeMarginNearestNeighbor
from_labels = pytest.mark.parametrize("kind", [NCA, LMNN])


def pairs_of(y, count, seed=0):
    pairs = np.random.default_rng(seed).integers(len(y), size=(40 * count, 2))
    alike = y[pairs[:, 0]] == y[pairs[:, 1]]
    return {"must_link": pairs[alike][:count], "cannot_link": pairs[~alike][:count]}


def error(model, X, y, new, truth):
    return 1 - KNeighborsClassifier(3).fit(model.transform(X), y).score(model.transform(new), truth)


@from_labels
@pytest.mark.parametrize("options", [{}, {"n_components": 2}, {"diagonal": True}], ids=str)
def test_hidden_rings_are_found_at_any_scale_of_the_features(kind, options):
    units = np.geomspace(1e-5, 1e7, 8)
    (X, y), (new, truth) = rings(), rings(seed=1)
    assert KNeighborsClassifier(3).fit(X, y).score(new, truth) < 0.7
    learner = kind(batch_size=128, random_state=0, **options)
    pipeline = make_pipeline(learner, ddr.KNeighborsClassifier(3))
    assert pipeline.fit(da.from_array(X * units, 400), y).score(new * units, truth) > 0.97
    assert learner.validation_history_.min() < learner.validation_history_[0]
    assert (
        learner.loss_history_.size == learner.validation_history_.size - 1 == learner.n_iter_ / 25
    )


def test_pairs_find_the_features_that_matter():
    rng = np.random.default_rng(0)
    y = rng.integers(9, size=3000)
    X = rng.normal(size=(3000, 10)) * np.geomspace(0.2, 200, 10)
    X[:, :2] += np.column_stack(np.divmod(y, 3)) * [1.2, 2.6]
    for options in ({}, {"n_components": 2}, {"diagonal": True}):
        learner = ddr.PairwiseMetricLearner(random_state=0, **options)
        learner.fit(da.from_array(X[:2000], 300), **pairs_of(y[:2000], 2000))
        assert error(learner, X[:2000], y[:2000], X[2000:], y[2000:]) < 0.03


def one_telling_feature(n, width=10, seed=0):
    y, X = np.arange(n) % 3, np.random.default_rng(seed).normal(size=(n, width))
    X[:, 0] = y + 0.15 * X[:, 0]
    return X, y


@pytest.mark.parametrize("kind", [NCA, LMNN, ddr.PairwiseMetricLearner])
@pytest.mark.parametrize("stray", [50, -9999])
def test_stray_values_do_not_flatten_their_feature(kind, stray):
    X, y = one_telling_feature(900)
    X[7::100, 0] = stray
    lessons = pairs_of(y, 600) if kind is ddr.PairwiseMetricLearner else {"y": y}
    model = kind(batch_size=128, random_state=0).fit(X, **lessons)
    assert error(model, X, y, *one_telling_feature(500, seed=1)) < 0.02


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("scarce", ["must_link", "cannot_link"])
def test_few_pairs_of_one_kind_among_many_of_the_other(scarce, seed):
    X, y = one_telling_feature(1500)
    pairs = pairs_of(y, 20_000)
    pairs[scarce] = pairs[scarce][:15]
    model = ddr.PairwiseMetricLearner(diagonal=True, batch_size=128, random_state=seed)
    assert model.fit(X, **pairs).components_.diagonal().argmax() == 0
    assert error(model, X, y, *one_telling_feature(500, seed=1)) < 0.1


def test_repeated_rows_that_teach_nca_nothing_are_reported():
    X, y = (np.repeat(each, 4, axis=0) for each in one_telling_feature(100))
    with pytest.warns(ddr.QualityWarning, match=r"7\d% of the rows repeat another"):
        NCA(batch_size=128, random_state=0).fit(X, y)


def test_the_map_the_matrix_and_the_weightiest_features():
    X, y = rings(600)
    learner = NCA(2, diagonal=True, batch_size=128, random_state=0).fit(X[:, ::-1], y)
    assert_array_equal(np.nonzero(learner.components_), [[0, 1], [6, 7]])
    Z, step = learner.transform(X), X[0] - X[1]
    assert_allclose(Z, X @ learner.components_.T)
    assert_allclose(step @ learner.get_mahalanobis_matrix() @ step, ((Z[0] - Z[1]) ** 2).sum())


@pytest.mark.filterwarnings("ignore:The loss had not settled")
def test_several_pools_from_a_sorted_store_on_workers(client, tmp_path):
    X, y = rings(60_000)
    order = np.argsort(y, kind="stable")
    stored(X[order], tmp_path / "x.zarr", (7000, 8))
    learner = NCA(max_iter=200, batch_size=256, random_state=0)
    expected = learner.fit(X[order], y[order]).components_
    learner.fit(ddr.open_matrix(tmp_path / "x.zarr"), da.from_array(y[order], 25_000))
    assert_allclose(learner.components_, expected)
    assert (learner.n_samples_used_, learner.n_passes_) == (200 * 256, 1)
    assert error(learner, X[:2000], y[:2000], *rings(seed=1)) < 0.03


@from_labels
def test_a_fit_that_is_cut_short_says_so(kind):
    with pytest.warns(ConvergenceWarning, match="max_iter=30"):
        learner = kind(max_iter=30, random_state=0).fit(*rings(400))
    assert (learner.n_iter_, learner.loss_history_.size) == (30, 2)


@from_labels
@pytest.mark.parametrize("gap", [1e3, 1e5])
def test_classes_that_are_far_apart_stay_so(kind, gap):
    y = np.arange(400) % 2
    X = np.random.default_rng(0).normal(size=(400, 3)) + gap * y[:, None]
    model = kind(batch_size=128, random_state=0).fit(X, y)
    assert error(model, X, y, X + 0.1, y) == 0
    assert model.validation_history_.min() > -0.01  # only rounding can make it negative


@pytest.mark.filterwarnings("ignore:The loss had not settled")
def test_classes_too_small_to_meet_in_a_batch_are_reported():
    with pytest.warns(ddr.QualityWarning, match="only 7.5% of the rows.*PairwiseMetricLearner"):
        NCA(max_iter=1).fit(rings(40_000)[0], np.arange(40_000) // 2)


@pytest.mark.parametrize(
    ("must", "cannot", "message"),
    [
        ([[0, 100]], [[1, 2]], r"must_link has the pair \[0, 100\], which is out of range"),
        ([[0, 1]], [[2, -1]], r"cannot_link has the pair \[-1, 2\]"),
        ([[0, 1], [7, 3]], [[3, 7]], r"in both .* \[3, 7\]"),
        ([[0, 1]], [[4, 4]], "row 4 from itself"),
        ([[0, 1]], None, "cannot_link is empty"),
        ([[0.5, 1]], [[1, 2]], "whole row numbers"),
        ([[0, 1, 2]], [[1, 2]], r"shape \(1, 3\)"),
        ([[0, 1], [2]], [[1, 2]], "several lengths"),
    ],
)
def test_bad_pairs_are_refused(must, cannot, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.PairwiseMetricLearner().fit(rings(100)[0], must_link=must, cannot_link=cannot)


@pytest.fixture
def letter(real_data):
    table = pd.read_csv(real_data / "tabular/letter.csv")
    y = table.pop("lettr").to_numpy(str)
    return table.to_numpy(float), y


@pytest.mark.parametrize(("kind", "most"), [(NCA, 0.028), (LMNN, 0.03)])
def test_letters_sorted_by_class(kind, most, letter):
    (X, y), order = letter, np.argsort(letter[1][:16_000], kind="stable")
    learner = kind(random_state=0).fit(da.from_array(X[order], 1000), y[order])
    assert error(learner, X[order], y[order], X[16_000:], y[16_000:]) <= most


@pytest.mark.parametrize(("diagonal", "most"), [(True, 0.12), (False, 0.25)])
def test_letters_among_noise_from_pairs(diagonal, most, letter):
    X, y = letter
    X = np.hstack([X, np.random.default_rng(1).normal(0, X.std(axis=0).mean(), (len(X), 20))])
    learner = ddr.PairwiseMetricLearner(diagonal=diagonal, random_state=0)
    learner.fit(X[:16_000], **pairs_of(y[:16_000], 5000))
    assert error(learner, X[:16_000], y[:16_000], X[16_000:], y[16_000:]) <= most
