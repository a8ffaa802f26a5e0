"""The estimators under contract.

Every method in `dask_dimred.methods` is. One that has no line in `CASES` gets `usual_case`, and a
line there gives it an exact reference and its documented passes.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import pytest
import scipy.linalg
from sklearn import covariance, decomposition, discriminant_analysis, preprocessing
from sklearn.base import clone

import dask_dimred as ddr
from dask_dimred import PCA, StandardScaler, TruncatedSVD
from dask_dimred.methods import METHODS, method_of
from tests.support import exact, manifolds


def labels(X):
    """Give a target for each row. Selections of unknown length are of the usual 120 rows."""
    n = X.shape[0] if hasattr(X, "shape") else len(X)
    return np.arange(n if isinstance(n, int) and not math.isnan(n) else 120) % 3


def pairs(n):
    """Link the rows that `labels` gives one class, and part some others."""
    rows = np.arange(max(n, 2))
    must = np.column_stack([rows, np.where(rows + 3 < n, rows + 3, rows)])
    return {"must_link": must, "cannot_link": np.column_stack([rows[:-1], rows[1:]])}


def _transform(model, X):
    return model.transform(X)


@dataclass(frozen=True)
class Case:
    """An estimator, what it must equal, and its documented passes.

    `reference` is scikit-learn's transformer, or a function of the training rows. A method whose
    result no formula gives has None: every form of input must then give what a fit in memory does,
    and `test_quality.py` holds that fit to a floor. `passes` is a number, or a function of the
    fitted model. `apply(model, X)` is its main use, with a 2-D result. `exceptions` gives the
    reason for each of scikit-learn's checks that it must fail. `drift` is the share of the variance
    by which `transform` of the training rows may miss `fit_transform`. A `variant` reads its rows
    with the code of another case, so of the forms of input it goes through only the first two.
    The result of a `stochastic` method depends on the order of the rows, as it does on the seed.
    """

    estimator: object
    reference: object
    passes: object
    sparse: bool = True
    apply: object = _transform
    exceptions: dict = field(default_factory=dict)
    drift: float = 0
    variant: bool = False
    stochastic: bool = False

    @property
    def transforms(self):
        return hasattr(self.estimator, "transform")

    @property
    def inverts(self):
        learns = getattr(self.estimator, "fit_inverse_transform", True)
        return learns and hasattr(self.estimator, "inverse_transform")

    @property
    def supervised(self):
        return method_of(self.estimator).needs != "rows"

    def _lessons(self, X):
        if method_of(self.estimator).needs == "pairs":
            return pairs(len(labels(X)))
        return {"y": labels(X)} if self.supervised else {}

    def new(self):
        return clone(self.estimator)

    def fit(self, X, model=None):
        return (model or self.new()).fit(X, **self._lessons(X))

    def fit_apply(self, X, model=None):
        model = model or self.new()
        if self.transforms and not self.drift:
            return model.fit_transform(X, **self._lessons(X))
        return self.apply(self.fit(X, model), X)

    def expected(self, values):
        values = values.astype(np.float64)
        if self.reference is None:
            return self.fit_apply(values)
        if not hasattr(self.reference, "fit"):
            return self.reference(values)
        return clone(self.reference).fit(values).transform(values)


def _pca(**options):
    return decomposition.PCA(2, svd_solver="full", **options)


def _iterations(model):
    return model.n_iter_


def _search(algorithm):
    """All rows are in the trial, so at this target none of their neighbours may be missed."""
    search = ddr.NearestNeighbors(3, algorithm=algorithm, target_recall=0.9999, random_state=0)

    def apply(model, X):
        return model.kneighbors(X)[0]

    return Case(search, lambda values: exact.nearest(values, 3, values)[0], 2, apply=apply)


def _neighbours_labels(values):
    return labels(values)[exact.nearest(values, 3, values)[1]]


def _rbf_at_the_median(values):
    squares = exact.all_distances(values, values) ** 2
    return manifolds.scaled(np.exp(-squares / np.median(squares[squares > 0])))


def _linear(values):
    return manifolds.scaled(exact.all_distances(values, values) ** 2 / -2)


def _discriminant(values):
    model = discriminant_analysis.LinearDiscriminantAnalysis().fit(values, labels(values))
    largest = model.scalings_[np.abs(model.scalings_).argmax(axis=0), [0, 1]]
    return model.transform(values) * np.sign(largest)


def _shrunk_discriminant(values):
    """Solve Fisher's problem with Ledoit and Wolf's covariance of the standardised classes."""
    y, centred = labels(values), values - values.mean(axis=0)
    centred[:, np.ptp(values, axis=0) == 0] = 0
    means = np.array([centred[y == each].mean(axis=0) for each in range(3)])[y]
    scale = (centred - means).std(axis=0)
    scale[scale == 0] = 1
    within = covariance.ledoit_wolf((centred - means) / scale, assume_centered=True)[0]
    between = np.cov(means / scale, rowvar=False)
    directions = scipy.linalg.eigh(between, within)[1][:, [-1, -2]] / scale[:, None]
    return centred @ directions * np.sign(directions[np.abs(directions).argmax(axis=0), [0, 1]])


def usual_case(method):
    """Give the case of a reducer of which only the table tells."""
    usual = {"n_components": 2, "n_neighbors": 9, "random_state": 0}
    estimator = method.estimator()
    estimator.set_params(**{name: usual[name] for name in usual.keys() & estimator.get_params()})
    return Case(estimator, None, lambda model: model.n_passes_, drift=0.1 * method.placed_by_fit)


def _learner(kind, variant=False, **options):
    """Two rounds go through all the code, but leave the loss unsettled."""
    return Case(kind(max_iter=27, random_state=0, **options), None, 1, variant=variant)


_SVD = decomposition.TruncatedSVD(2, algorithm="arpack")
_SCALER = preprocessing.StandardScaler

CASES = {
    "pca": Case(PCA(2), _pca(), 1),
    "pca-whiten": Case(PCA(2, whiten=True), _pca(whiten=True), 1, variant=True),
    "pca-gram": Case(PCA(2, svd_solver="gram"), _pca(), 2),
    "pca-randomized": Case(PCA(2, svd_solver="randomized", random_state=0), _pca(), _iterations),
    "pca-full": Case(PCA(2, svd_solver="full"), _pca(), 1),
    "svd": Case(TruncatedSVD(), _SVD, 1, variant=True),
    "svd-gram": Case(TruncatedSVD(algorithm="gram"), _SVD, 2, variant=True),
    "svd-randomized": Case(
        TruncatedSVD(algorithm="randomized", random_state=0), _SVD, _iterations, variant=True
    ),
    "svd-full": Case(TruncatedSVD(algorithm="full"), _SVD, 1, variant=True),
    "scaler": Case(StandardScaler(), _SCALER(), 1, sparse=False),
    "scaler-uncentred": Case(StandardScaler(with_mean=False), _SCALER(with_mean=False), 1),
    "kernel-pca": Case(
        ddr.KernelPCA(2, kernel="rbf", gamma="median"), _rbf_at_the_median, 1, variant=True
    ),
    # These landmarks span all rows, so the approximation must be exact.
    "kernel-pca-landmarks": Case(ddr.KernelPCA(2, n_landmarks=119, random_state=0), _linear, 2),
    "mds": Case(ddr.ClassicalMDS(), _linear, 2, variant=True),
    "isomap": Case(
        ddr.Isomap(n_neighbors=9, short_circuits="ignore"),
        lambda values: manifolds.isomap(values, 9),
        3,
    ),
    "lle": Case(
        ddr.LocallyLinearEmbedding(n_neighbors=9),
        lambda values: manifolds.lle_of_new_rows(values, 9),
        3,
        drift=1e-5,
        variant=True,
    ),
    "umap": Case(
        ddr.UMAP(9, n_epochs=60, target_metric=None, random_state=0),
        None,
        3,
        variant=True,
        stochastic=True,
    ),
    "lda": Case(ddr.LinearDiscriminantAnalysis(), _discriminant, 1, variant=True),
    "lda-shrunk": Case(ddr.LinearDiscriminantAnalysis(shrinkage="auto"), _shrunk_discriminant, 2),
    "nca": _learner(ddr.NeighborhoodComponentsAnalysis, n_components=2),
    "lmnn": _learner(ddr.LargeMarginNearestNeighbor, diagonal=True, variant=True),
    "pairwise": _learner(ddr.PairwiseMetricLearner, variant=True),
    "search": _search("partition"),
    "classifier": Case(
        ddr.KNeighborsClassifier(3),
        lambda values: np.eye(3)[_neighbours_labels(values)].mean(axis=1),
        2,
        apply=lambda model, X: model.predict_proba(X),
        variant=True,
    ),
    "regressor": Case(
        ddr.KNeighborsRegressor(3),
        lambda values: _neighbours_labels(values).mean(axis=1, keepdims=True),
        2,
        apply=lambda model, X: model.predict(X)[:, None],
        variant=True,
    ),
}
_LISTED = {method_of(case.estimator).name for case in CASES.values()}
CASES |= {name: usual_case(method) for name, method in METHODS.items() if name not in _LISTED}

_UNSETTLED = pytest.mark.filterwarnings("ignore:The loss had not settled")


def cases_with(name, values, holds=lambda _: True):
    """Pair the cases with each of `values`, or of a dictionary's keys."""
    chosen = [
        pytest.param(case, value, id=f"{label}-{value}", marks=_UNSETTLED)
        for label, case in CASES.items()
        for value in list(values)[: 2 if case.variant else None]
        if holds(case)
    ]
    return pytest.mark.parametrize(("case", name), chosen)


def cases_that(holds):
    chosen = [
        pytest.param(case, id=name, marks=_UNSETTLED) for name, case in CASES.items() if holds(case)
    ]
    return pytest.mark.parametrize("case", chosen)


every_case = cases_that(lambda _: True)
sparse_cases = cases_that(lambda case: case.sparse)
