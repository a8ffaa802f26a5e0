"""A result that no formula gives is judged by scikit-learn, on a task that the raw rows fail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.manifold import trustworthiness
from sklearn.neighbors import KNeighborsClassifier

from dask_dimred.methods import method_of
from tests.contract.cases import cases_that, labels
from tests.support.data import decaying


def _classes_in_noise(seed):
    """Give rows whose class shows in one feature, which is the narrowest."""
    values = np.random.default_rng(seed).normal(0, 3, (300, 12))
    values[:, 5] = labels(values) + values[:, 5] / 25
    return values


@cases_that(lambda case: case.reference is None and case.supervised)
def test_what_was_learnt_tells_the_classes_of_new_rows(case):
    old, new = _classes_in_noise(0), _classes_in_noise(1)

    def accuracy(mapped):
        return KNeighborsClassifier(3).fit(mapped(old), labels(old)).score(mapped(new), labels(new))

    model = case.fit(old)
    assert accuracy(np.asarray) < 0.5
    assert accuracy(model.transform) > 0.95
    if method_of(model).linear:
        found = model.transform(new) - model.transform(old)
        assert_allclose(found, (new - old) @ model.components_.T, atol=1e-9)


@pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")
@cases_that(lambda case: not case.supervised and (case.reference is None or case.drift))
def test_an_embedding_keeps_the_neighbours_of_a_plane(case):
    values = decaying(300, 2, ratio=0.8) @ decaying(2, 12, ratio=1, seed=1)
    values = np.column_stack([values, np.random.default_rng(0).normal(0, 0.01, (300, 2))])
    assert trustworthiness(values, values[:, -2:]) < 0.6
    assert trustworthiness(values, case.fit_apply(values)) > 0.9
