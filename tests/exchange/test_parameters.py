"""What `params` says of a result, and the graphs that replaced scores leave behind."""

import json
import warnings

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import make_pipeline

import dask_dimred as ddr
from tests.support.data import snapshot
from tests.support.fields import cells, read_cells, write_cells

GENES = np.arange(24)


def annotated(**uns):
    data = cells()
    data.var["highly_variable"] = GENES < 10
    data.layers["counts"], data.raw = data.X.copy(), data.copy()
    data.obsm["X_pca"] = data.obsm["X_svd"] = data.X[:, :4].toarray().astype(float)
    data.uns.update(uns)
    return data


def write(store, model=None, key="X", **options):
    X = ddr.open_matrix(store, key, **options)
    ddr.write_anndata((model or ddr.PCA(2)).fit(X), X, store, overwrite=True)
    return read_cells(store).uns


_MASKED = {"mask_var": "highly_variable", "use_highly_variable": True}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {}),
        ({"var_mask": "highly_variable"}, _MASKED),
        ({"var_mask": GENES < 10}, _MASKED),
        ({"var_mask": "variable", "log1p": True}, {"mask_var": "variable", "log1p": True}),
        (
            {"key": "layers/counts", "normalize_total": 50},
            {"layer": "counts", "normalize_total": 50},
        ),
        ({"normalize_total": "median"}, {"normalize_total": np.median(cells().X.toarray().sum(1))}),
        ({"key": "raw/X"}, {"use_raw": True}),
        ({"key": "obsm/X_svd"}, {"obsm": "X_svd"}),
    ],
)
def test_the_genes_the_matrix_and_the_steps(options, expected, tmp_path):
    params = write(write_cells(annotated(), tmp_path), **options)["pca"]["params"]
    others = {name: own for name, own in params.items() if name not in ddr.PCA().get_params()}
    assert others == {"zero_center": True, "use_highly_variable": False, **expected}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_mask_is_named_or_else_given_by_its_values(zarr_format, tmp_path):
    store = write_cells(annotated(), tmp_path, zarr_format)
    assert write(store, var_mask="variable")["pca"]["params"]["mask_var"] == "variable"
    params = write(store, ddr.TruncatedSVD(), var_mask=GENES > 4)["svd"]["params"]
    assert_array_equal(params["mask_var"], GENES > 4)


def test_what_the_fit_chose_and_what_came_before(tmp_path):
    model = make_pipeline(ddr.StandardScaler(with_mean=False), ddr.PCA(0.5))
    found = write(write_cells(annotated(), tmp_path), model)["pca"]
    assert found["params"]["n_components"] == len(found["variance"])
    assert found["params"]["svd_solver"] == "covariance_eigh"
    assert list(found["params"]["preceded_by"]) == ["StandardScaler"]


def test_the_layer_is_the_one_that_was_transformed(run, tmp_path):
    store = write_cells(annotated(), tmp_path / "c")
    model = ddr.PCA(2).fit(ddr.open_matrix(store, "X", var_mask="highly_variable"))
    ddr.save_model(model, "m")
    ddr.write_anndata(model, ddr.open_matrix(store, "layers/counts"), store, overwrite=True)
    for _ in ("Python", "the command"):
        params = read_cells(store).uns["pca"]["params"]
        assert (params["layer"], params["mask_var"]) == ("counts", "highly_variable")
        assert run("transform m c --key layers/counts --in-place --overwrite")[0] == 0


def test_a_mask_that_is_not_known_is_not_denied(tmp_path):
    store = write_cells(annotated(), tmp_path)
    X = ddr.open_matrix(store, "X", var_mask="highly_variable")
    scaled = ddr.StandardScaler(with_mean=False).fit_transform(X)
    with warnings.catch_warnings(action="ignore"):  # on the loadings, which have too few genes
        ddr.write_anndata(ddr.PCA(2).fit(scaled), scaled, store, overwrite=True)
    params = read_cells(store).uns["pca"]["params"]
    assert list(params["preceded_by"]) == ["StandardScaler"]
    assert "use_highly_variable" not in params


def graph(**params):
    return {"connectivities_key": "connectivities", "params": {"n_neighbors": 15, **params}}


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_only_the_graphs_on_the_replaced_scores_are_told_of(zarr_format, tmp_path):
    graphs = {
        "neighbors": {"params": {"n_neighbors": 15}},
        "named": graph(use_rep="X_pca"),
        "on_genes": graph(use_rep="X"),
        "on_no_components": graph(n_pcs=0),
        "on_svd": graph(use_rep="X_svd"),
        "on_what_is_gone": graph(use_rep="X_kpca"),
    }
    store = write_cells(
        annotated(**graphs, note="text", umap={"params": {}}), tmp_path, zarr_format
    )
    with pytest.warns(ddr.QualityWarning, match="graph of uns/named, uns/neighbors was built"):
        write(store)
    with pytest.warns(ddr.QualityWarning, match="obsm/X_svd .* graph of uns/on_svd was built"):
        write(store, ddr.TruncatedSVD())
    assert "kpca" in write(store, ddr.KernelPCA(2))


def test_the_command_tells_once_and_strict_stops_before_the_change(run, tmp_path):
    write_cells(cells(), "c")
    reduce, search = "reduce c --in-place --json", "neighbors c --in-place --key obsm/X_pca"
    assert [run(line)[0] for line in (f"{reduce} --n-components 3", search)] == [0, 0]
    reduce, before = f"{reduce} --n-components 2", snapshot(tmp_path)
    assert run(f"{reduce} --overwrite --strict")[0] == 1
    assert snapshot(tmp_path) == before
    assert "uns/neighbors" in json.loads(run(f"{reduce} --overwrite")[1])["warnings"][0]["message"]
    assert run(f"{search} --overwrite --strict")[0] == 0
    again = json.loads(run(reduce)[1])
    assert (again["unchanged"], again["warnings"]) == (True, [])


def test_a_dictionary_among_the_parameters_is_stated(tmp_path):
    write_cells(cells(), store := tmp_path / "c")
    model = ddr.ClassicalMDS(metric="minkowski", metric_params={"p": 1})
    assert write(store, model)["mds"]["params"]["metric_params"] == {"p": 1}
