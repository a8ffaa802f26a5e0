"""A sample that a labelled input lacks is left out of a fit, and is NaN in the results."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import dask_dimred as ddr
from tests.contract.cases import cases_that
from tests.support.data import decaying, values_of

# Whole runs of three, so that the other rows keep the labels that they would have alone.
ABSENT = [0, 1, 2, 60, 61, 62, 126, 127, 128]


@cases_that(
    lambda case: (
        (case.transforms or not case.supervised)
        and not isinstance(case.estimator, ddr.PairwiseMetricLearner)
    )
)
def test_the_other_rows_get_the_result_that_they_have_alone(case):
    values, present = np.full((129, 12), np.nan), np.delete(np.arange(129), ABSENT)
    values[present] = decaying()
    model, field = case.new(), xr.DataArray(values, dims=["time", "x"]).chunk(time=50)
    with pytest.warns(ddr.QualityWarning, match=r"9 row\(s\) are NaN|had not settled"):
        found = values_of(case.fit_apply(field, model))
    assert list(model.empty_samples_) == ABSENT
    assert np.isnan(found[ABSENT]).all()
    assert_allclose(found[present], case.expected(decaying()), atol=1e-5)
