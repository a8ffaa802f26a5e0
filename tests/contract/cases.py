"""The estimators under contract. A new one joins with a line in `CASES`."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from sklearn import decomposition, preprocessing
from sklearn.base import clone

from dask_dimred import PCA, StandardScaler, TruncatedSVD


@dataclass(frozen=True)
class Case:
    """An estimator, the scikit-learn one that it must equal, and its documented passes.

    `passes` is a number, or a function of the fitted model. `exceptions` gives the reason for
    each of scikit-learn's checks that it must fail.
    """

    estimator: object
    reference: object
    passes: object
    sparse: bool = True
    exceptions: dict = field(default_factory=dict)

    def new(self):
        return clone(self.estimator)

    def fit(self, X):
        return self.new().fit(X)

    def expected(self, values):
        return clone(self.reference).fit(values.astype(np.float64)).transform(values.astype(float))


def _pca(**options):
    return decomposition.PCA(2, svd_solver="full", **options)


def _iterations(model):
    return model.n_iter_


_SVD = decomposition.TruncatedSVD(2, algorithm="arpack")
_SCALER = preprocessing.StandardScaler

CASES = {
    "pca": Case(PCA(2), _pca(), 1),
    "pca-whiten": Case(PCA(2, whiten=True), _pca(whiten=True), 1),
    "pca-gram": Case(PCA(2, svd_solver="gram"), _pca(), 2),
    "pca-randomized": Case(PCA(2, svd_solver="randomized", random_state=0), _pca(), _iterations),
    "pca-full": Case(PCA(2, svd_solver="full"), _pca(), 1),
    "svd": Case(TruncatedSVD(), _SVD, 1),
    "svd-gram": Case(TruncatedSVD(algorithm="gram"), _SVD, 2),
    "svd-randomized": Case(TruncatedSVD(algorithm="randomized", random_state=0), _SVD, _iterations),
    "svd-full": Case(TruncatedSVD(algorithm="full"), _SVD, 1),
    "scaler": Case(StandardScaler(), _SCALER(), 1, sparse=False),
    "scaler-uncentred": Case(StandardScaler(with_mean=False), _SCALER(with_mean=False), 1),
}

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
