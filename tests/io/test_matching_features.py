"""New data whose features are not just those of the model, and stores that differ in theirs."""

import anndata
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import decaying, values_of
from tests.support.fields import LAYOUTS, cells, write_cells

pytestmark = pytest.mark.usefixtures("small_blocks")

STEPS = {"normalize_total": 100, "log1p": True, "var_mask": "variable"}
USED = np.arange(24) % 4 > 0
SHUFFLED = np.random.default_rng(0).permutation(24)


def counts_of(data):
    return sp.csr_array(data.X).toarray().astype(float)


def prepared(counts):
    return np.log1p(counts / counts.sum(axis=1, keepdims=True) * 100)[:, USED]


def with_other_genes(data, kept, layout="csr"):
    """Keep some genes, in that order, and add two that hold most of the counts."""
    values = np.column_stack([counts_of(data)[:, kept], np.full((len(data), 2), 500.0)])
    genes = pd.Index([*data.var_names[kept], "MT-CO1", "MALAT1"], object)
    return anndata.AnnData(LAYOUTS[layout](values), data.obs, pd.DataFrame(index=genes))


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    return write_cells(cells(), tmp_path_factory.mktemp("atlas"))


@pytest.fixture(scope="module")
def model(atlas):
    return ddr.PCA(3).fit(ddr.open_matrix(atlas, **STEPS))


@pytest.fixture(scope="module")
def theirs():
    return PCA(3).fit(prepared(counts_of(cells())))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_shuffled_and_extra_genes_change_nothing(layout, model, theirs, tmp_path):
    new = cells(50, seed=1)
    X = ddr.open_matrix(write_cells(with_other_genes(new, SHUFFLED, layout), tmp_path))
    assert_allclose(model.transform(X), theirs.transform(prepared(counts_of(new))), atol=1e-9)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("policy", ["zero", "mean"])
def test_absent_genes(layout, policy, model, theirs, tmp_path):
    new, absent = cells(50, seed=1), np.isin(np.arange(24), [0, 1, 2, 7])
    store = write_cells(with_other_genes(new, SHUFFLED[~absent[SHUFFLED]], layout), tmp_path)
    with pytest.raises(ddr.InputError, match=r"3 are absent \('gène1', .*absent_features"):
        model.transform(ddr.open_matrix(store))
    with pytest.warns(ddr.QualityWarning) as heard:
        found = model.transform(ddr.open_matrix(store, absent_features=policy))
    assert "Of the 18 features that PCA uses, 3 are absent" in str(heard[0].message)
    seen = prepared(counts_of(new) * ~absent)
    seen = np.where(absent[USED], theirs.mean_ * (policy == "mean"), seen)
    assert_allclose(found, theirs.transform(seen), atol=1e-9)


def test_genes_that_the_model_does_not_use_are_not_needed(atlas, model, theirs, tmp_path):
    new = cells(50, seed=1)
    X = ddr.open_matrix(write_cells(new[:, USED].copy(), tmp_path))
    unnormalised = ddr.PCA(3).fit(ddr.open_matrix(atlas, var_mask="variable"))
    expected = PCA(3).fit(counts_of(cells())[:, USED]).transform(counts_of(new)[:, USED])
    assert_allclose(unnormalised.transform(X), expected, atol=1e-9)
    with pytest.warns(ddr.QualityWarning, match="lacks 6 of the 24 features .* normalize_total"):
        found = model.transform(X)
    assert_allclose(found, theirs.transform(prepared(counts_of(new) * USED)), atol=1e-9)


def test_means_go_into_sparse_blocks(atlas, tmp_path):
    scaler = ddr.StandardScaler(with_mean=False).fit(ddr.open_matrix(atlas))
    X = ddr.open_matrix(write_cells(cells()[:, 2:].copy(), tmp_path), absent_features="mean")
    with pytest.warns(ddr.QualityWarning, match="2 are absent"):
        found = scaler.transform(X).compute()
    expected = counts_of(cells())
    deviations, expected[:, :2] = expected.std(axis=0), expected[:, :2].mean(axis=0)
    assert sp.issparse(found)
    assert_allclose(found.toarray(), expected / np.where(deviations, deviations, 1))


def test_a_model_without_means_says_so(atlas, tmp_path):
    X = ddr.open_matrix(write_cells(cells()[:, 2:].copy(), tmp_path), absent_features="mean")
    with pytest.raises(ddr.InputError, match="TruncatedSVD keeps no means"):
        ddr.TruncatedSVD(2).fit(ddr.open_matrix(atlas)).transform(X)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([f"ENSG{j}" for j in range(23)] + ["gène1"], "Only 1 .*'ENSG0'.*such as 'gène2'"),
        (["gène5"] + [f"gène{j}" for j in range(1, 24)], "X repeats 1 name.*'gène5'"),
    ],
)
@pytest.mark.filterwarnings("ignore:Variable names are not unique")
def test_names_that_cannot_be_matched(names, message, atlas, model, tmp_path):
    new = cells(seed=1)
    new.var_names = names
    store = write_cells(new, tmp_path)
    with pytest.raises(ddr.InputError, match=message):
        model.transform(ddr.open_matrix(store, absent_features="zero"))
    with pytest.raises(ddr.InputError, match=r"Only 1 .*'ENSG0'|repeats 1 name"):
        ddr.open_matrix([atlas, store], join="outer")


def test_new_data_opened_with_the_same_mask_in_its_own_order(model, theirs, tmp_path):
    X = ddr.open_matrix(write_cells(cells()[:, SHUFFLED].copy(), tmp_path), **STEPS)
    assert_allclose(model.transform(X), theirs.transform(prepared(counts_of(cells()))), atol=1e-9)


def test_columns_too_long_for_a_task_go_through_scratch(budget, tmp_path):
    data = cells(20_000, layout="csc", dtype=np.float64)
    stores = [
        write_cells(own, tmp_path / str(at), values_in_chunk=20_000)
        for at, own in enumerate([data[:500].copy(), data[:, SHUFFLED].copy()])
    ]
    model = ddr.PCA(2).fit(ddr.open_matrix(stores[0]))
    with budget(4 * 2**20), dask.config.set({"dimred.block-size": 2**18}):
        found = model.transform(ddr.open_matrix(stores[1]))
        assert any(name.startswith("open-copy") for name in found.dask.layers)
        assert_allclose(
            found, PCA(2).fit(counts_of(data)[:500]).transform(counts_of(data)), atol=1e-8
        )


def named(values, columns):
    return xr.DataArray(values, {"band": [f"x{j}" for j in columns]}, ["sample", "band"])


@pytest.mark.parametrize(
    "form",
    [
        lambda X: X,
        lambda X: X.chunk({"sample": 50, "band": 5}),
        lambda X: dd.from_pandas(X.to_pandas(), 3),
    ],
    ids=["memory", "lazy", "dask-frame"],
)
def test_a_pipeline_on_labelled_arrays(form):
    values, order = decaying(), np.random.default_rng(0).permutation(12)
    model = make_pipeline(ddr.StandardScaler(), ddr.PCA(2)).fit(named(values, range(12)))
    expected = PCA(2).fit_transform((values - values.mean(axis=0)) / values.std(axis=0))
    found = model.transform(form(named(values[:, order], order)))
    assert_allclose(values_of(found), expected, atol=1e-9)


def test_a_missing_sample_stays_missing_beside_absent_features():
    values = decaying()
    model, theirs = ddr.PCA(2).fit(named(values, range(12))), PCA(2).fit(values)
    new = values.copy()
    new[:, :2] = theirs.mean_[:2]
    expected, new[7] = theirs.transform(new), np.nan
    expected[7] = np.nan
    X = ddr.open_matrix(named(new[:, 2:], range(2, 12)), absent_features="mean")
    with pytest.warns(ddr.QualityWarning, match="2 are absent"):
        assert_allclose(model.transform(X), expected, atol=1e-9)


def test_a_frame_of_raw_genes_is_not_taken_as_prepared(model):
    frame = pd.DataFrame(counts_of(cells()), columns=cells().var_names)
    with pytest.raises(ddr.InputError, match="23 stored features in place of the 18"):
        model.transform(frame.iloc[:, 1:])


@pytest.mark.parametrize("layouts", [("csr", "csc"), ("dense", "dense"), ("dense", "csr")])
@pytest.mark.parametrize("join", ["inner", "outer"])
def test_joins_are_those_of_anndata(join, layouts, tmp_path):
    parts = [
        cells(layout=layouts[0])[:, :20],
        cells(40, layout=layouts[1], seed=1)[:, 3:][:, np.r_[20, 0:20]],
    ]
    paths = [write_cells(own.copy(), tmp_path / str(at)) for at, own in enumerate(parts)]
    with pytest.warns(ddr.QualityWarning, match="7 of the 24 features are in only some"):
        X = ddr.open_matrix(paths, join=join, var_mask="variable")
    names = ddr.PCA(1).fit(X).feature_names_in_
    expected = anndata.concat([own.copy() for own in parts], join=join, fill_value=0)
    assert set(names) == set(expected.var_names) & set(cells().var_names[USED])
    assert_array_equal(values_of(X), counts_of(expected[:, names]))
    assert sp.issparse(X.blocks[-1, 0].compute()) == (layouts != ("dense", "dense"))


def test_an_exact_join_takes_any_order(atlas, tmp_path):
    other = cells(40, seed=1)
    X = ddr.open_matrix([atlas, write_cells(other[:, SHUFFLED].copy(), tmp_path)])
    assert_array_equal(values_of(X), np.vstack([counts_of(cells()), counts_of(other)]))
