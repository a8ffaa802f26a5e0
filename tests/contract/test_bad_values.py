"""NaN, infinity, and arrays that are no matrix."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError

import dask_dimred as ddr
from tests.contract.cases import cases_with, every_case, sparse_cases
from tests.support.data import counts, decaying, masked, sparse_blocks, stored, values_of

pytestmark = pytest.mark.usefixtures("small_blocks")

FORMS = {
    "numpy": np.asarray,
    "tiles": lambda values: da.from_array(values, (35, 5)),
    "zarr": lambda values: stored(values, {}, (17, 5)),
    "unknown": masked,
}


@cases_with("form", FORMS)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "an infinity")])
def test_one_bad_value_in_the_last_chunk_is_named(case, form, value, word):
    values = decaying()
    values[119, 11] = value
    with pytest.raises(ddr.InputError, match=f"{word} at row 119, column 11 "):
        case.fit(FORMS[form](values))


@every_case
@pytest.mark.parametrize("rows", [slice(0, 35), slice(70, 105)])
def test_a_column_that_is_nan_throughout_one_block_only_is_refused(case, rows):
    values = decaying()
    values[rows, 7] = np.nan
    with pytest.raises(ddr.InputError, match=f"NaN at row {rows.start}, column 7 "):
        case.fit(da.from_array(values, (35, 12)))


@every_case
def test_transform_refuses_nan_and_masked_values(case):
    model, values = case.fit(decaying()), decaying()
    values[100, 6] = np.nan
    hidden = np.ma.masked_array(decaying(), np.isnan(values))
    for X in (values, da.from_array(values, (35, 5)), hidden, da.from_array(hidden, (35, 5))):
        with pytest.raises(ddr.InputError, match="NaN at row 100, column 6 "):
            values_of(case.apply(model, X))


@sparse_cases
def test_nan_in_a_sparse_block_is_named(case):
    values = counts()
    values[110, 9] = np.nan
    with pytest.raises(ddr.InputError, match="NaN at row 110, column 9 "):
        case.fit(sparse_blocks(values, (35, 5)))


@cases_with("form", ["sparse", *reversed(FORMS)])
def test_a_column_of_nan_is_left_out_and_reported(case, form):
    values = decaying()
    values[:, [2, 11]] = np.nan
    before = values.copy()
    sparse = form == "sparse" and case.sparse
    X = sparse_blocks(values, (35, 5)) if sparse else FORMS.get(form, np.asarray)(values)
    with pytest.warns(ddr.QualityWarning, match=r"2 column\(s\) are NaN in every row.* 2, 11\]"):
        model = case.fit(X)
    assert_array_equal(model.empty_features_, [2, 11])
    assert not getattr(model, "components_", np.zeros((1, 12)))[:, [2, 11]].any()
    Z = values_of(case.apply(model, X))
    assert_allclose(Z, case.expected(np.nan_to_num(values)), atol=1e-9)
    if case.inverts:
        assert_array_equal(np.isnan(model.inverse_transform(Z)), np.isnan(values))
    assert_allclose(case.apply(model, decaying()), Z, atol=1e-9)
    assert_array_equal(values, before)


@every_case
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (da.ones(5), "1-D"),
        (da.ones((5, 4, 3)), "3-D"),
        (da.ones((0, 4)), "no rows"),
        (da.ones((6, 4))[da.zeros(6, dtype=bool)], "no rows"),
        (da.ones((6, 4))[:, da.ones(4, dtype=bool)], "compute_chunk_sizes"),
        (da.ones((6, 4), dtype=complex), "complex128 values"),
        (da.from_array(np.full((6, 4), "a")), "holds text"),
        (da.full((20, 4), np.nan), "NaN everywhere"),
        (decaying() * 1e200, "overflow"),
        ("cells.zarr", "open_matrix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_matrix_is_refused(case, X, message):
    with pytest.raises(ddr.InputError, match=message):
        case.fit(X)


@every_case
def test_a_failed_fit_leaves_the_model_as_it_was(case):
    model = case.new()
    with pytest.raises(ddr.InputError):
        case.fit(np.full((9, 3), np.inf), model)
    with pytest.raises(NotFittedError):
        case.apply(model, decaying())
    case.fit(decaying(), model)
    with pytest.raises(ddr.InputError):
        case.fit(np.full((9, 3), np.inf), model)
    assert_allclose(case.apply(model, decaying()), case.expected(decaying()), atol=1e-9)


@every_case
def test_a_budget_too_small_for_one_block_is_refused_with_both_numbers(case, budget):
    X = stored(decaying(), {}, (120, 12))
    budget(10_000)
    with pytest.raises(ddr.InputError, match=r"needs [\d.]+ kiB .* a task has 9.77 kiB"):
        case.fit(X)
