import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition, neighbors
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import classes, counts, decaying, rings, sparse_blocks, stored, values_of


@pytest.fixture
def fits(monkeypatch):
    """The rows that each fit of PCA or NCA was given."""
    seen = []
    for kind in (ddr.PCA, ddr.NeighborhoodComponentsAnalysis):

        def fit(self, X, y=None, original=kind.fit):
            seen.append(values_of(X))
            return original(self, X, y)

        monkeypatch.setattr(kind, "fit", fit)
    return seen


def test_by_variance(form):
    X = decaying(500)
    shares = decomposition.PCA().fit(X).explained_variance_ratio_.cumsum()
    found = ddr.select_n_components(ddr.PCA(), form(X), variance=0.99)
    assert shares[found.n_components - 2] < 0.99 <= shares[found.n_components - 1]
    assert_allclose(found.mean_scores[:, 0], shares[: found.n_components])
    assert found.n_neighbors is None
    assert (
        ddr.select_n_components(ddr.PCA(), X, variance=0.99, candidates=[8, 2, 10]).n_components
        == 8
    )
    with pytest.warns(ddr.QualityWarning, match="largest candidate, 2, holds only"):
        ddr.select_n_components(ddr.PCA(), X, variance=0.99, candidates=[1, 2])


def test_the_scores_are_scikit_learns_on_folds_that_the_reducer_never_sees(form, fits):
    X, y = classes()
    options = {"candidates": [5, 1, 3], "n_neighbors": [8, 1], "cv": 3, "random_state": 0}
    found = ddr.select_n_components(ddr.PCA(), form(X), y, **options)
    trained = np.array([np.isin(X[:, 0], rows[:, 0]) for rows in fits])
    assert len(fits) == 3
    assert (trained.sum(axis=0) == 2).all()
    assert np.ptp([np.bincount(y[~own]) for own in trained], axis=0).max() <= 1

    splits = [(np.flatnonzero(own), np.flatnonzero(~own)) for own in trained]
    for row, count in enumerate([1, 3, 5]):
        for column, k in enumerate([1, 8]):
            theirs = make_pipeline(decomposition.PCA(count), neighbors.KNeighborsClassifier(k))
            assert_allclose(found.scores[:, row, column], cross_val_score(theirs, X, y, cv=splits))
    assert (found.n_components, found.n_neighbors) == (5, 8)
    assert_allclose(found.std_scores, np.std(found.scores, axis=0, ddof=1))


def test_components_that_do_not_nest_are_fitted_for_each_candidate(fits):
    learner = ddr.NeighborhoodComponentsAnalysis(batch_size=128, random_state=0)
    found = ddr.select_n_components(learner, *rings(500, 2), candidates=[1, 2], cv=2)
    assert (found.n_components, len(fits)) == (2, 4)
    assert not hasattr(learner, "components_")


def test_labels_of_noise_score_by_chance_under_a_supervised_reducer():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200, 120)), np.arange(200) % 2
    found = ddr.select_n_components(ddr.LinearDiscriminantAnalysis(), X, y, random_state=0)
    assert ddr.LinearDiscriminantAnalysis().fit(X, y).score(X, y) > 0.85
    assert found.mean_scores.item() == pytest.approx(0.5, abs=0.1)


def test_a_pipeline_on_workers_with_missing_labels(client, tmp_path):
    X, y = classes()
    y = np.where(np.arange(900) % 9, y, np.nan)
    reducer = make_pipeline(ddr.StandardScaler(), ddr.LinearDiscriminantAnalysis())
    with pytest.warns(ddr.QualityWarning, match="100 of the 900 rows have no label"):
        lazy, here = (
            ddr.select_n_components(reducer, rows, labels, cv=2, random_state=0)
            for rows, labels in [(stored(X, tmp_path, (250, 3)), da.from_array(y, 400)), (X, y)]
        )
    assert_array_equal(lazy.candidates, [1, 2, 3])
    assert_allclose(lazy.scores, here.scores)


def test_sparse_blocks_and_a_nonlinear_reducer():
    X, y = counts(300) * np.random.default_rng(0).random((300, 12)), np.arange(300) % 2
    X[:, 0] += 6 * y
    reducer, options = ddr.KernelPCA(kernel="rbf", gamma="median"), {"cv": 2, "random_state": 0}
    found = ddr.select_n_components(reducer, sparse_blocks(X, (70, 12)), y, **options)
    assert_allclose(found.scores, ddr.select_n_components(reducer, X, y, **options).scores)
    assert found.mean_scores.max() > 0.95


@pytest.mark.parametrize(
    ("reducer", "options", "message"),
    [
        (decomposition.PCA(), {}, "would gather"),
        (ddr.StandardScaler(), {}, "no n_components"),
        (ddr.PairwiseMetricLearner(), {}, "which folds would cut"),
        (ddr.Isomap(), {"variance": 0.9}, "no shares of variance"),
        (ddr.PCA(), {"variance": 90}, "variance is 90"),
        (ddr.PCA(), {"y": None}, "requires y"),
        (ddr.PCA(), {"cv": 1}, "cv is 1"),
        (ddr.PCA(), {"candidates": [0, 2]}, "candidates is 0"),
        (ddr.PCA(), {"candidates": [2, 9]}, "n_components"),
        (ddr.PCA(), {"n_neighbors": 800}, "too few"),
    ],
)
def test_bad_requests_are_refused(reducer, options, message):
    X, y = classes()
    with pytest.raises(ddr.InputError, match=message):
        ddr.select_n_components(reducer, X, **{"y": y, **options})


def test_a_bad_value_is_named_by_its_row_in_the_input(form):
    X, y = classes(200)
    X[199, 2] = np.nan
    with pytest.raises(ddr.InputError, match="NaN at row 199, column 2"):
        ddr.select_n_components(ddr.PCA(), form(X), y)


def test_the_usual_candidates_are_possible_in_every_fold():
    X, y = classes(200)
    y[0] = 7
    assert ddr.select_n_components(ddr.LinearDiscriminantAnalysis(), X, y).candidates.max() == 3
    with pytest.raises(ddr.InputError, match="Give candidates"):
        ddr.select_n_components(make_pipeline(ddr.PCA(0.9), ddr.KernelPCA()), X, y)
