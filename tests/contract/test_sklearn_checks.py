"""scikit-learn's own checks of an estimator."""

import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from tests.contract.cases import CASES

_EXCEPTIONS = {repr(case.estimator): case.exceptions for case in CASES.values()}


# Their data are often of low rank, which is rightly reported.
@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
@parametrize_with_checks(
    [case.estimator for case in CASES.values()],
    expected_failed_checks=lambda estimator: _EXCEPTIONS[repr(estimator)],
)
def test_check(estimator, check):
    check(estimator)
