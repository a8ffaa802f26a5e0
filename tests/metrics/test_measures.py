import pickle

import dask.array as da
import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn import manifold, neighbors

import dask_dimred as ddr
from dask_dimred import metrics
from tests.support import exact
from tests.support.data import masked, sheet, sparse_blocks, stored

X = sheet(300)
Z = X[:, :2]
LABELS = np.array(["cold", "warm"])[(X[:, 5] > 0).astype(int)]

FORMS = {
    "numpy": np.asarray,
    "tiles": lambda values: da.from_array(values, (70, 5)),
    "zarr": lambda values: stored(values, {}, (41, 1)),
    "unknown": masked,
    "sparse": lambda values: sparse_blocks(values, (70, 5)),
}


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_on_small_data_each_measure_is_exact(form):
    near = (exact.nearest(values, 7)[1] for values in (X, Z))
    kept = np.mean([len({*a} & {*b}) / 7 for a, b in zip(*near, strict=True)])
    voted = neighbors.KNeighborsClassifier(7).fit(Z, LABELS).score(None, LABELS)
    misfit = np.linalg.norm(pdist(X) - pdist(Z)) / np.linalg.norm(pdist(X))
    both, k = (form(X), form(Z)), {"n_neighbors": 7}
    for score, expected in [
        (metrics.trustworthiness(*both, **k), manifold.trustworthiness(X, Z, **k)),
        (metrics.continuity(*both, **k), manifold.trustworthiness(Z, X, **k)),
        (metrics.neighborhood_preservation(*both, **k), kept),
        (metrics.knn_accuracy(both[1], da.from_array(LABELS, 33), **k), voted),
        (metrics.stress(*both), misfit),
    ]:
        assert score == pytest.approx(expected, abs=1e-12)
        assert (score.standard_error, score.n_samples) == (0, 300)


@pytest.mark.parametrize("metric", ["cosine", "manhattan"])
def test_other_metrics(metric):
    expected = manifold.trustworthiness(X, Z, metric=metric)
    assert metrics.trustworthiness(X, Z, metric=metric) == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    "measure", [metrics.trustworthiness, metrics.continuity, metrics.neighborhood_preservation]
)
def test_repeated_rows_do_not_count_against_a_perfect_embedding(measure):
    values = np.repeat(X[:20], 15, axis=0)
    assert measure(values, values) == 1


@pytest.mark.parametrize(
    ("measure", "arguments"),
    [
        (metrics.trustworthiness, (X, Z)),
        (metrics.continuity, (X, Z)),
        (metrics.neighborhood_preservation, (X, Z)),
        (metrics.knn_accuracy, (Z, LABELS)),
        (metrics.stress, (X, Z)),
    ],
)
def test_the_standard_error_is_the_spread_between_samples(measure, arguments):
    scores = [measure(*arguments, sample_size=80, random_state=seed) for seed in range(40)]
    spread = np.sqrt(np.mean((np.array(scores) - measure(*arguments)) ** 2))
    assert np.mean([score.standard_error for score in scores]) == pytest.approx(spread, rel=0.35)


def test_on_worker_processes(client, tmp_path):
    score = metrics.trustworthiness(stored(X, tmp_path, (70, 12)), Z, sample_size=100)
    assert score == pytest.approx(metrics.trustworthiness(X, Z, sample_size=100), abs=1e-12)
    assert pickle.loads(pickle.dumps(score)).standard_error == score.standard_error > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: metrics.continuity(X, Z[1:]), "X has 300 rows and X_embedded has 299"),
        (lambda: metrics.trustworthiness(X, Z, n_neighbors=150), "at most 149"),
        (lambda: metrics.knn_accuracy(Z, LABELS[1:]), "y has 299"),
        (lambda: metrics.stress(np.ones((9, 3)), Z[:9]), "all equal"),
        (lambda: metrics.stress(X, Z, sample_size=2), "3 rows or more"),
        (lambda: metrics.stress(X, np.where(Z[7, 1] == Z, np.nan, Z)), "NaN at row 7"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ddr.InputError, match=message):
        call()
