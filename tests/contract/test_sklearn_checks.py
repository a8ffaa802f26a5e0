"""scikit-learn's own checks of an estimator."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import dask_dimred as ddr
from tests.contract.cases import CASES, pairs


class WithPairs(ddr.PairwiseMetricLearner):
    """The checks pass no pairs, so this makes its own."""

    def fit(self, X, y=None):
        n = X.shape[0] if hasattr(X, "shape") else len(np.asarray(X))
        if n == 1:
            raise ValueError("1 sample makes no pair")
        return super().fit(X, y, **pairs(n))


def _checkable(estimator):
    takes_pairs = isinstance(estimator, ddr.PairwiseMetricLearner)
    return WithPairs(**estimator.get_params()) if takes_pairs else estimator


_EXCEPTIONS = {repr(_checkable(case.estimator)): case.exceptions for case in CASES.values()}


# Their data are often of low rank, which is rightly reported.
@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
@parametrize_with_checks(
    [_checkable(case.estimator) for case in CASES.values()],
    expected_failed_checks=lambda estimator: _EXCEPTIONS[repr(estimator)],
)
def test_check(estimator, check):
    check(estimator)
