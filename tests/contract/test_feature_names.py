"""Every estimator finds its features by name."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from tests.contract.cases import every_case
from tests.support.data import decaying


@every_case
def test_columns_in_another_order_and_among_others(case):
    values = decaying()
    table = pd.DataFrame(values, columns=[f"x{j}" for j in range(values.shape[1])])
    model = case.fit(table)
    shuffled = table[:30].iloc[:, np.random.default_rng(0).permutation(values.shape[1])]
    found = case.apply(model, shuffled.assign(note="text", other=1.0))
    assert_allclose(found, case.apply(model, values[:30]), atol=1e-9)
