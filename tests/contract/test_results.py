"""One answer, scikit-learn's, whatever form the data come in."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.contract.cases import cases_that, cases_with, every_case, sparse_cases
from tests.support.data import counts, decaying, masked, sparse_blocks, stored, values_of

pytestmark = pytest.mark.usefixtures("small_blocks")


def chunked(chunks):
    return lambda values: da.from_array(values, chunks)


def zarr_array(chunks):
    return lambda values: stored(values, {}, chunks)


LAZY_FORMS = {
    "both-axes": chunked((17, 5)),
    "unknown": masked,
    "even": chunked((40, 12)),
    "uneven": chunked(((7, 60, 52, 1), 12)),
    "single-rows": chunked((1, 12)),
    "empty-chunks": chunked(((0, 50, 0, 70, 0), (5, 0, 7))),
    "columns": chunked((120, 5)),
    "unknown-and-split": lambda values: masked(values).rechunk({1: 5}),
    "zarr": zarr_array((119, 12)),
    "zarr-columns": zarr_array((120, 1)),
    "from-zarr": lambda values: da.from_zarr(stored(values, {}, (17, 5))),
    "data-array": lambda values: xr.DataArray(da.from_array(values, 50)),
}
MEMORY_FORMS = {
    "numpy": np.asarray,
    "fortran": np.asfortranarray,
    "big-endian": lambda values: values.astype(">f8"),
    "lists": np.ndarray.tolist,
    "frame": pd.DataFrame,
}
SPARSE_FORMS = {
    "tiles": lambda values: sparse_blocks(values, (35, 5), sp.csr_matrix),
    "csr-array": sp.csr_array,
    "csc-matrix": sp.csc_matrix,
    "coo": sp.coo_array,
    "csr-blocks": lambda values: sparse_blocks(values, (35, 12)),
    "csc-blocks": lambda values: sparse_blocks(values, (120, 5), sp.csc_matrix),
}


@cases_with("form", LAZY_FORMS | MEMORY_FORMS)
def test_any_chunking_gives_the_result_of_scikit_learn_with_its_signs(case, form):
    values = decaying()
    Z = case.fit_apply((LAZY_FORMS | MEMORY_FORMS)[form](values))
    assert isinstance(Z, da.Array if form in LAZY_FORMS else np.ndarray)
    assert_allclose(values_of(Z), case.expected(values), atol=1e-9)


@cases_with("form", SPARSE_FORMS, lambda case: case.sparse)
def test_sparse_data_give_the_dense_result(case, form):
    Z = case.fit_apply(SPARSE_FORMS[form](counts()))
    assert_allclose(values_of(Z), case.expected(counts()), atol=1e-9)


@sparse_cases
def test_repeated_and_unsorted_sparse_entries_add_up(case):
    tidy = sp.csr_array(counts())
    starts = zip(tidy.indptr[:-1], tidy.indptr[1:], strict=True)
    order = np.concatenate([np.tile(np.arange(a, b)[::-1], 2) for a, b in starts])
    X = sp.csr_array((tidy.data[order] / 2, tidy.indices[order], 2 * tidy.indptr), tidy.shape)
    Z = case.fit_apply(X)
    assert_allclose(values_of(Z), case.expected(counts()), atol=1e-9)
    assert X.nnz == 2 * tidy.nnz


@every_case
@pytest.mark.parametrize(
    "values",
    [
        np.clip(228 + 12 * decaying(), 200, 255).astype(np.uint8),
        (counts() * 100_000).astype(np.int32),
        (100 * decaying()).astype(np.float16),
        np.random.default_rng(0).random((120, 12)) < np.linspace(0.2, 0.5, 12),
        decaying(dtype=np.float32),
    ],
    ids=lambda values: values.dtype.name,
)
def test_narrow_types_give_the_float64_result_and_stay_unchanged(case, values):
    before = values.copy()
    values.flags.writeable = False
    Z = case.fit_apply(da.from_array(values, (50, 12))).compute()
    single, votes = values.dtype == np.float32, case.supervised and not case.transforms
    assert Z.dtype == (np.float32 if single and not votes else np.float64)
    expected = case.expected(values)
    assert_allclose(Z, expected, atol=(4e-6 if single else 1e-9) * np.abs(expected).max())
    assert_array_equal(values, before)


@every_case
def test_float32_far_from_the_origin_keeps_its_detail(case):
    values = (decaying() + 10_000).astype(np.float32)
    Z = case.fit_apply(da.from_array(values, (50, 12))).compute()
    expected = case.expected(values)
    assert_allclose(Z - Z[0], expected - expected[0], atol=1e-5 + 2e-7 * np.abs(expected).max())
    assert_allclose(Z[:, -1].std(), expected[:, -1].std(), rtol=1e-3)


@every_case
def test_a_row_does_not_depend_on_its_neighbours_or_on_fit_transform(case):
    values = decaying()
    model = case.new()
    together = case.fit_apply(values, model)
    assert_allclose(case.apply(model, values[::-1])[::-1], together, atol=1e-12)
    assert_allclose(case.apply(model, values[7:8]), together[7:8], atol=1e-12)


@pytest.mark.filterwarnings("ignore:The neighbour graph has 2 connected components")
@cases_that(
    lambda case: (
        not (case.supervised or case.stochastic or getattr(case.estimator, "n_landmarks", 0))
    )
)
def test_rows_sorted_by_cluster_give_the_shuffled_result(case):
    values = decaying()
    values[70:] += 1000 * np.arange(12)
    order = np.random.default_rng(0).permutation(120)
    in_order, shuffled = (case.fit(da.from_array(X, (20, 12))) for X in (values, values[order]))
    assert_allclose(case.apply(in_order, values), case.apply(shuffled, values), atol=1e-5)


@every_case
def test_a_constant_feature_changes_nothing_else(case):
    values = decaying()
    values[:, 4] = 0.1
    Z = case.fit_apply(da.from_array(values, (35, 5)))
    assert_allclose(Z.compute(), case.expected(values), atol=1e-9)


@cases_that(lambda case: case.transforms and not case.supervised)
def test_in_a_pipeline_after_clone(case):
    values = decaying()
    target = case.expected(values)[:, 0]
    pipeline = clone(make_pipeline(case.estimator, LinearRegression()))
    score = pipeline.fit(da.from_array(values, 50), target).score(values, target)
    assert score > 1 - (case.drift or 1e-9)


@every_case
def test_a_dask_frame_of_mixed_numeric_types(case):
    frame = pd.DataFrame(decaying(), columns=list("abcdefghijkl"))
    frame = frame.assign(a=frame["a"] > 0).astype({"b": "Float64"})
    model = case.new()
    Z = case.fit_apply(dd.from_pandas(frame, npartitions=3), model)
    assert_allclose(Z.compute(), case.expected(frame.to_numpy(float)), atol=1e-9)
    assert list(model.feature_names_in_) == list(frame)


@every_case
def test_feature_names_are_kept_and_matched(case):
    frame = pd.DataFrame(decaying(), columns=[f"gene{i}" for i in range(12)])
    model = case.fit(frame)
    assert list(model.feature_names_in_) == list(frame)
    if case.transforms:
        assert len(model.get_feature_names_out()) == case.apply(model, frame).shape[1]
    shuffled = frame[:30].iloc[:, np.random.default_rng(0).permutation(12)]
    found = case.apply(model, shuffled.assign(note="text", other=1.0))
    assert_allclose(found, case.apply(model, decaying()[:30]), atol=1e-9)
    with pytest.raises(ddr.InputError, match=r"1 are absent \('gene0'\)"):
        case.apply(model, frame.iloc[:, 1:])
    assert not hasattr(case.fit(decaying(), model), "feature_names_in_")
