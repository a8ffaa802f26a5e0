"""highly_variable, against Seurat's formula in pandas and against figures recorded from scanpy."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize

import dask_dimred as ddr
from tests.support.data import values_of
from tests.support.fields import LAYOUTS, cells, read_cells, write_cells
from tests.support.stores import WatchedStore

LOGGING = {"normalize_total": 1000, "log1p": True}

# From scanpy 1.11.5: normalize_total to 10,000, log1p, 200 variable genes, scale to 10, and pca.
SCANPY_GENES = (
    "8701110100340184165002830100404010303045000a02bf00000e003102d002bc420c0648128a2080c000088120"
    "a41a0100002003020180224846228c805c414060440110252104a02093a00440e48530012120602a404024c0ca20"
    "c000480001200c0010000021034880040080020403040004090002104080818200"
)
SCANPY_VARIANCES = [3.826147, 2.937461, 2.673526, 2.526345, 1.763832, 1.510746, 1.413207, 1.318666]


def sample(layout="csr", **how):
    return cells(d=120, layout=layout, **how)


def normalised(data, total=1000):
    values = sp.csr_array(data.X).toarray().astype(float)
    sums = values.sum(axis=1, keepdims=True)
    return values / sums * (np.median(sums) if total == "median" else total)


def by_the_formula(values, count):
    genes = pd.DataFrame({"means": np.log1p(values.mean(axis=0))})
    with np.errstate(invalid="ignore"):
        genes["dispersions"] = np.log(values.var(axis=0, ddof=1) / values.mean(axis=0))
    alike = genes.groupby(pd.cut(genes["means"], 20), observed=True)["dispersions"]
    scores = (genes["dispersions"] - alike.transform("mean")) / alike.transform("std")
    genes["dispersions_norm"] = scores.mask(alike.transform("count") == 1, 1).round(6)
    return genes.assign(
        highly_variable=genes["dispersions_norm"].rank(0, "min", ascending=False) <= count
    )


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return write_cells(sample(), tmp_path_factory.mktemp("cells"), values_in_chunk=2000)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("total", [1000, "median"])
def test_the_genes_and_the_scaled_components(layout, total, tmp_path):
    path = write_cells(sample(layout), tmp_path, values_in_chunk=2000)
    X = ddr.open_matrix(path, normalize_total=total, log1p=True, highly_variable=12)
    values = normalised(sample(), total)
    expected = np.log1p(values)[:, by_the_formula(values, 12)["highly_variable"]]
    assert_allclose(values_of(X), expected)
    scaled = ((expected - expected.mean(axis=0)) / expected.std(axis=0, ddof=1)).clip(-2, 2)
    model = ddr.PCA(3, scale=True, max_value=2).fit(X)
    assert_allclose(model.explained_variance_, PCA(3).fit(scaled).explained_variance_)


@pytest.mark.parametrize(("total", "in_the_fit"), [(1000, 1), ("median", 2)])
def test_choosing_takes_one_pass(total, in_the_fit, store):
    watched = WatchedStore(zarr.storage.LocalStore(store, read_only=True))
    X = ddr.open_matrix(watched, normalize_total=total, log1p=True, highly_variable=12)
    assert watched.reads["X/data/c/0"] == 1
    ddr.PCA(3, scale=True, max_value=10).fit(X)
    assert watched.reads["X/data/c/0"] == 1 + in_the_fit


def test_among_the_cells_and_genes_of_the_masks(store):
    data = sample()
    X = ddr.open_matrix(store, obs_mask="good", var_mask="variable", highly_variable=12, **LOGGING)
    values = normalised(data[data.obs["good"]])[:, data.var["variable"]]
    assert_allclose(
        values_of(X), np.log1p(values)[:, by_the_formula(values, 12)["highly_variable"]]
    )


def test_stored_logarithms(tmp_path):
    data, values = sample(), normalised(sample())
    data.X = sp.csr_matrix(np.log1p(values))
    X = ddr.open_matrix(write_cells(data, tmp_path, values_in_chunk=2000), highly_variable=12)
    assert_allclose(
        values_of(X), np.log1p(values)[:, by_the_formula(values, 12)["highly_variable"]]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"highly_variable": 5}, "do not look like logarithms"),
        ({"highly_variable": 5, "normalize_total": 10}, "Add log1p"),
        ({"highly_variable": 0, "log1p": True}, "highly_variable is 0"),
    ],
)
def test_refusals(options, message, store):
    with pytest.raises(ddr.InputError, match=message):
        ddr.open_matrix(store, **options)


def test_more_genes_than_vary(store):
    varying = np.count_nonzero(normalised(sample()).any(axis=0))
    with pytest.warns(ddr.QualityWarning, match=f"only {varying} genes vary"):
        assert ddr.open_matrix(store, highly_variable=500, **LOGGING).shape[1] == varying


def test_a_saved_model_keeps_its_genes(store, tmp_path):
    ddr.save_model(
        ddr.PCA(3).fit(ddr.open_matrix(store, highly_variable=12, **LOGGING)), tmp_path / "m"
    )
    chosen = by_the_formula(normalised(sample()), 12)["highly_variable"]
    theirs = PCA(3).fit(np.log1p(normalised(sample()))[:, chosen])
    expected = theirs.transform(np.log1p(normalised(sample(n=20, seed=1)))[:, chosen])
    new = write_cells(sample(n=20, seed=1)[:, ::-1].copy(), tmp_path / "new")
    for options in ({}, {"highly_variable": 12, **LOGGING}):
        found = ddr.load_model(tmp_path / "m").transform(ddr.open_matrix(new, **options))
        assert_allclose(found, expected, atol=1e-9)


def test_a_released_model_with_variable_genes_and_unit_rows(store):
    path = Path(__file__).parents[1] / "persistence/released/model-4-genes.zip"
    values = normalised(sample())
    seen = normalize(np.log1p(values)[:, by_the_formula(values, 12)["highly_variable"]])
    found = ddr.load_model(path).transform(ddr.open_matrix(store))
    assert_allclose(found, PCA(3).fit_transform(seen), atol=1e-9)


def test_the_total_allows_for_genes_that_were_not_measured(store, tmp_path):
    """Cells whose absent genes had just their usual share come out as if those were there."""
    model = ddr.PCA(3).fit(ddr.open_matrix(store, highly_variable=12, **LOGGING))
    values, new = normalised(sample()), sample(n=20, seed=1)
    chosen = by_the_formula(values, 12)["highly_variable"].to_numpy()
    share = values[:, chosen].sum() / values.sum()
    panel = write_cells(new[:, chosen].copy(), tmp_path)
    for policy, total in {"mean": 1000 * share, "zero": 1000}.items():
        with pytest.warns(ddr.QualityWarning, match=f"lacks {(~chosen).sum()} of the 120"):
            found = model.transform(ddr.open_matrix(panel, absent_features=policy))
        with np.errstate(invalid="ignore"):
            seen = np.nan_to_num(np.log1p(normalised(new[:, chosen], total)))
        assert_allclose(found, PCA(3).fit(np.log1p(values)[:, chosen]).transform(seen), atol=1e-9)


def test_the_choice_goes_into_var_of_the_fitted_cells_alone(tmp_path):
    own = write_cells(sample(), tmp_path / "own", values_in_chunk=2000)
    other = write_cells(sample(seed=1)[:, ::-1].copy(), tmp_path / "other", values_in_chunk=2000)
    X = ddr.open_matrix(own, highly_variable=12, **LOGGING)
    model, expected = ddr.PCA(3).fit(X), by_the_formula(normalised(sample()), 12)
    ddr.write_anndata(model, X, own)
    ddr.write_anndata(model, X, own, key_added="again")
    ddr.write_anndata(model, ddr.open_matrix(other), other)
    own, other = read_cells(own), read_cells(other)
    for name in expected:
        assert_allclose(own.var[name], expected[name], atol=1e-5)
    assert_array_equal(own.var["again_highly_variable"], expected["highly_variable"])
    assert own.uns["pca"]["params"]["mask_var"] == "highly_variable"
    assert own.uns["hvg"] == {"flavor": "seurat"}
    assert list(other.var) == ["variable"]
    assert_array_equal(other.varm["PCs"], own.varm["PCs"][::-1])
    assert_array_equal(other.uns["pca"]["params"]["mask_var"], expected["highly_variable"][::-1])


def test_the_recipe_gives_the_genes_and_variances_of_scanpy(real_data):
    path = real_data / "singlecell" / "mouse10k_csr.zarr"
    X = ddr.open_matrix(path, normalize_total=10_000, log1p=True, highly_variable=200)
    model = ddr.PCA(8, scale=True, max_value=10).fit(X)
    assert np.packbits(model.preprocessing_.var_mask).tobytes().hex() == SCANPY_GENES
    assert_allclose(model.explained_variance_, SCANPY_VARIANCES, rtol=1e-5)


def similar_kinds(n, seed):
    """Give shallow counts of 8 kinds of cell, which not every cell lets one tell apart."""
    fixed, rng, kind = np.random.default_rng(5), np.random.default_rng(seed), np.arange(n) % 8
    marked = fixed.random((8, 400)) < 0.08
    rates = fixed.gamma(1, 0.6, 400) * np.where(marked, 3.2, 1)
    X = sp.csr_matrix(rng.poisson(rates[kind] * rng.uniform(0.3, 1.5, (n, 1))).astype(np.float32))
    obs = pd.DataFrame({"kind": kind}, pd.Index([f"{seed}-{i}" for i in range(n)], object))
    return anndata.AnnData(
        X, obs, pd.DataFrame(index=pd.Index([f"g{j}" for j in range(400)], object))
    )


@pytest.mark.parametrize("policy", ["zero", "mean"])
def test_labels_survive_shuffled_genes_of_which_a_tenth_are_absent(policy, tmp_path):
    atlas, query = similar_kinds(1600, 0), similar_kinds(1000, 1)
    fewer = query[:, np.random.default_rng(2).permutation(400)[:360]].copy()
    paths = [
        write_cells(data, tmp_path / str(at), values_in_chunk=100_000)
        for at, data in enumerate([atlas, query, fewer])
    ]
    model = make_pipeline(ddr.PCA(10, scale=True, max_value=10), ddr.KNeighborsClassifier(15))
    model.fit(
        ddr.open_matrix(paths[0], highly_variable=200, **LOGGING), atlas.obs["kind"].to_numpy()
    )
    full = np.mean(np.asarray(model.predict(ddr.open_matrix(paths[1]))) == query.obs["kind"])
    with pytest.warns(ddr.QualityWarning, match="are absent|lacks 40 of"):
        labels = np.asarray(model.predict(ddr.open_matrix(paths[2], absent_features=policy)))
    assert 0.9 < full < 1
    assert np.mean(labels == query.obs["kind"]) > full - 0.02
