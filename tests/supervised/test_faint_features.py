"""A feature that barely varies is named by the methods that divide by its spread."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import datasets
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from dask_dimred import LinearDiscriminantAnalysis as LDA
from tests.support.data import classes

X, Y = classes()
NOISE = np.random.default_rng(5).normal(size=len(Y))
FAINT = {
    "odd-rows": 1e-6 * (np.arange(len(Y)) % 300 == 150),
    "residue": 1e-10 * NOISE,
    "jitter": np.where(NOISE > 0, 0.1 + 0.2, 0.3),
    "float32-steps": np.float32(5e4) + np.spacing(np.float32(5e4)) * (NOISE > 0),
}


def with_column(column):
    return np.insert(X.astype(column.dtype), 2, column, axis=1)


@pytest.mark.parametrize("shrinkage", [None, "auto"])
@pytest.mark.parametrize("kind", FAINT)
def test_lda_names_it(kind, shrinkage, form):
    with pytest.warns(ddr.QualityWarning, match=r"1 feature\(s\) barely vary: column 2 by"):
        LDA(shrinkage=shrinkage).fit(form(with_column(FAINT[kind])), Y)


def test_a_fixed_shrinkage_is_a_remedy():
    model = LDA(shrinkage=0.01).fit(with_column(FAINT["residue"]), Y)
    moved = model.predict_proba(with_column(np.full(len(Y), 0.01)))
    assert_allclose(moved, LDA(shrinkage=0.01 * 8 / 9).fit(X, Y).predict_proba(X), atol=0.01)


def test_an_odd_row_of_a_small_class_does_not_pass_for_a_signal():
    y, table = Y.copy(), pd.DataFrame(X).add_prefix("x").assign(leak=0.0)
    y[:3], table.loc[0, "leak"] = 9, 1e-8
    with pytest.warns(ddr.QualityWarning, match="feature 'leak'"):
        LDA().fit(table, y)


@pytest.mark.filterwarnings("ignore:The loss had not settled")
@pytest.mark.parametrize("kind", ["odd-rows", "residue"])
@pytest.mark.parametrize(
    "learner",
    [ddr.NeighborhoodComponentsAnalysis, ddr.LargeMarginNearestNeighbor, ddr.PairwiseMetricLearner],
)
def test_the_metric_learners_name_it(learner, kind):
    pairs = np.column_stack([np.arange(899), np.arange(1, 900)])
    alike = Y[1:] == Y[:-1]
    links = {"must_link": pairs[alike], "cannot_link": pairs[~alike]}
    links = links if learner is ddr.PairwiseMetricLearner else {}
    with pytest.warns(ddr.QualityWarning, match="barely vary: column 2 by"):
        learner(max_iter=1, random_state=0).fit(with_column(FAINT[kind]), Y, **links)


@pytest.mark.parametrize("column", [1e-12 * (Y + NOISE), 1e12 * NOISE, np.arange(len(Y)) == 7])
def test_a_signal_in_a_small_unit_a_large_unit_and_a_rare_flag_pass(column):
    rows = with_column(column.astype(float))
    standardised = make_pipeline(ddr.StandardScaler(), LDA()).fit(rows, Y)
    assert_allclose(LDA().fit(rows, Y).predict_proba(rows), standardised.predict_proba(rows), 1e-6)


@pytest.mark.parametrize("name", ["iris", "digits", "wine", "breast_cancer"])
def test_well_known_data_pass(name):
    rows, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    assert LDA().fit(rows, y).score(rows, y) > 0.95
