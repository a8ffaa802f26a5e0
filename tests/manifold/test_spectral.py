import contextlib
import inspect
import json
import textwrap
from pathlib import Path

import anndata
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose
from scipy.linalg import subspace_angles
from scipy.sparse import csgraph
from sklearn import manifold
from sklearn.neighbors import KNeighborsTransformer, kneighbors_graph

import dask_dimred as ddr
from tests.support.data import decaying, sheet, stored, values_of
from tests.support.fields import write_cells
from tests.support.manifolds import roll, signed_like
from tests.support.manual import ROOT

JOB = """
version = 1
input = { store = "cells.zarr" }
step = [{ method = "spectral", n_components = 2 }]
output = { in_place = true }
"""

solvers = pytest.mark.parametrize("solver", ["exact", "landmark"])


def spectral(**options):
    return ddr.SpectralEmbedding(**{"random_state": 0, "target_recall": 1, **options})


def theirs(X, **options):
    return manifold.SpectralEmbedding(**{"n_neighbors": 15, **options}).fit_transform(X)


@pytest.mark.parametrize("X", [roll(800)[0], sheet(300, 20)], ids=["factorised", "dense"])
def test_the_exact_solver_is_scikit_learns(X, form):
    model, expected = (
        spectral(n_components=3, n_neighbors=9),
        theirs(X, n_components=3, n_neighbors=9),
    )
    assert_allclose(values_of(model.fit_transform(form(X))), expected, atol=1e-9)
    assert (model.eigen_solver_, model.landmark_error_, model.n_passes_) == ("exact", 0, 3)
    assert_allclose(values_of(model.transform(form(X))), expected, atol=1e-8)


@pytest.mark.parametrize(
    "options", [{}, {"eigen_solver": "arpack", "eigen_tol": 1e-12, "gamma": 3, "n_jobs": 1}]
)
def test_scikit_learns_parameters_give_its_result(options):
    X = roll(255)[0]
    peer = manifold.SpectralEmbedding(random_state=0, **options).fit(X)
    unknown_height = da.from_array(X, 100)[da.ones(255, dtype=bool, chunks=100)]
    model = ddr.SpectralEmbedding(**peer.get_params()).fit(unknown_height)
    assert model.n_neighbors_ == peer.n_neighbors_ == 25
    assert_allclose(values_of(model.embedding_), peer.embedding_, atol=1e-9)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_precomputed_graph_gives_scikit_learns_result(lazy, tmp_path):
    X = roll(640)[0]
    search = KNeighborsTransformer(n_neighbors=20).fit(X[:600])
    graph, options = search.transform(X[:600]), {"affinity": "precomputed_nearest_neighbors"}
    expected, model = theirs(graph, **options), spectral(**options)
    given = da.from_array(graph, (250, -1)) if lazy else graph
    assert_allclose(values_of(model.fit_transform(given)), expected, atol=1e-9)
    assert (model.eigen_solver_, model.n_passes_, model.n_neighbors_) == ("exact", 1, 15)

    ddr.save_model(model, tmp_path / "model")
    distances, ids = search.kneighbors(X[600:], model.n_neighbors_ - 1)
    shares = distances**-2 / (distances**-2).sum(axis=1, keepdims=True)
    placed = ddr.load_model(tmp_path / "model").transform(search.transform(X[600:]))
    assert_allclose(placed, (shares[..., None] * expected[ids]).sum(axis=1), atol=1e-9)

    with pytest.raises(ddr.InputError, match="X holds only distances"):
        model.set_params(eigen_solver="landmark").fit(given)
    with pytest.raises(ddr.InputError, match="which folds would cut"):
        ddr.select_n_components(model, given, np.arange(600) % 2, candidates=[2])


@pytest.mark.parametrize("with_diagonal", [0, 200], ids=["no diagonal", "half of it"])
def test_a_row_that_does_not_list_itself_has_one_more_neighbour(with_diagonal):
    X, options = roll(400)[0], {"affinity": "precomputed_nearest_neighbors"}
    own, others = (
        kneighbors_graph(X, 15, mode="distance", include_self=it) for it in (True, False)
    )
    graph = sp.vstack([own[:with_diagonal], others[with_diagonal:]], format="csr")
    assert_allclose(spectral(**options).fit_transform(graph), theirs(graph, **options), atol=1e-9)
    with pytest.raises(ddr.InputError, match=r"lists 14 neighbour.* needs 15"):
        spectral(**options).fit(kneighbors_graph(X, 14, mode="distance"))


def test_a_tenth_of_very_many_rows_is_refused_before_any_pass():
    X = da.ones((10**7, 4), chunks=10**6).map_blocks(pytest.fail, meta=np.empty((0, 0)))
    with pytest.raises(ddr.InputError, match=r"n_neighbors is None, .* 20,000"):
        spectral(n_neighbors=None).fit(X)


def test_new_rows_land_where_a_fit_on_all_puts_them():
    X = roll(3300)[0]
    expected = theirs(X)
    model = spectral().fit(X[:3000])
    to_theirs = np.linalg.lstsq(model.embedding_, expected[:3000])[0]
    errors = model.transform(X[3000:]) @ to_theirs - expected[3000:]
    assert errors.std() < 0.03 * expected.std()


def test_with_every_row_a_landmark_it_is_exact_too():
    X, model = roll(600)[0], spectral(eigen_solver="landmark")
    assert_allclose(model.fit_transform(X), theirs(X), atol=1e-9)
    assert model.landmark_error_ == 0


def test_sparse_rows_give_what_dense_ones_do():
    X = roll(600)[0]
    assert_allclose(spectral().fit_transform(sp.csr_array(X)), theirs(X), atol=1e-9)


@solvers
def test_the_eigenvalues_and_the_scale_are_over_all_rows(solver):
    X = roll(2500)[0]
    model = spectral(eigen_solver=solver, n_landmarks=400).fit(X)
    edges, Z = kneighbors_graph(X, 14), model.embedding_
    laplacian, degrees = csgraph.laplacian((edges + edges.T) / 2, return_diag=True)
    assert_allclose(Z.T @ (degrees[:, None] * Z), np.eye(2), atol=1e-8)
    assert_allclose(degrees @ Z, 0, atol=1e-7)
    assert_allclose(Z.T @ (laplacian @ Z), np.diag(model.eigenvalues_), atol=1e-10)
    assert model.reconstruction_error_ == pytest.approx(np.trace(Z.T @ (laplacian @ Z)))


def test_the_landmark_error_tells_too_few_landmarks_from_enough():
    X = roll(4000)[0]
    expected = theirs(X)
    for count, least, most in [(60, 0.1, 1), (800, 0, 0.05)]:
        warns = pytest.warns(ddr.QualityWarning, match="landmark error")
        with warns if least else contextlib.nullcontext():
            model = spectral(eigen_solver="landmark", n_landmarks=count).fit(X)
        assert least <= np.sin(subspace_angles(model.embedding_, expected)[0]) <= most
        assert least <= model.landmark_error_ <= most


@solvers
def test_many_batches_on_workers(solver, client, tmp_path, budget):
    X = roll(12_000)[0]
    stored(X, tmp_path / "x.zarr", (1700, 3))
    budget(60_000_000)
    Z = spectral(eigen_solver=solver, n_landmarks=700).fit_transform(
        ddr.open_matrix(tmp_path / "x.zarr")
    )
    expected, tolerance = theirs(X), 1e-6 if solver == "exact" else 0.05
    assert_allclose(signed_like(Z, expected), expected, atol=tolerance * expected.max())


@solvers
def test_two_far_blobs_are_reported_and_told_apart(solver):
    first, second = roll(400)[0], roll(300, seed=1)[0] + 1000
    model = spectral(n_neighbors=9, eigen_solver=solver, n_landmarks=700)
    with pytest.warns(ddr.QualityWarning, match="2 connected components, of 400, 300 rows"):
        Z = model.fit_transform(np.vstack([first, second]))
    # Each row has a mean degree of 8.
    assert_allclose(np.abs(Z[:, 0]), np.repeat([3, 4], [400, 300]) / np.sqrt(8 * 8400), atol=1e-7)
    own = [theirs(X, n_neighbors=9)[:, 0] for X in (first, second)]
    found = Z[:400, 1] if np.ptp(Z[:400, 1]) > 1e-6 else Z[400:, 1]
    assert_allclose(np.abs(found), np.abs(own[found.size == 300]), atol=1e-6)


@solvers
def test_rows_buried_in_their_copies_are_reported(solver):
    X = sheet(700)
    X, model = np.vstack([X, np.repeat(X[:1], 30, axis=0)]), spectral(eigen_solver=solver)
    with pytest.warns(ddr.QualityWarning, match="31 rows have only copies of themselves"):
        assert np.isfinite(model.fit_transform(X)).all()
    assert np.isfinite(model.transform(X[-3:])).all()


def test_the_row_itself_counts_as_a_neighbour():
    model = spectral(n_neighbors=6).fit(decaying(6))
    assert_allclose(model.eigenvalues_, 6 / 5)  # those of a complete graph


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        (decaying(), {"affinity": "rbf"}, "affinity is 'rbf', .*'nearest_neighbors'"),
        (decaying(), {"affinity": np.dot}, "affinity is a function, .* KernelPCA"),
        (decaying(), {"eigen_solver": "qr"}, "eigen_solver is 'qr'"),
        (decaying(), {"eigen_tol": "least"}, "eigen_tol is 'least'"),
        (decaying(), {"gamma": -1}, "gamma is -1"),
        (decaying(19), {"n_neighbors": None}, "a tenth of the 19 sample"),
        (decaying(), {"n_neighbors": 1}, "counts the row itself"),
        (decaying(14), {}, "n_neighbors is 15, but .* 14 sample"),
        (decaying(3), {"n_neighbors": 2, "n_components": 3}, "needs more than n_components"),
        (np.ones((50, 3)), {}, "All rows of X are equal"),
    ],
)
def test_bad_input_is_refused(X, options, message):
    with pytest.raises(ddr.InputError, match=message):
        spectral(**options).fit(X)


def test_a_plan_lists_the_stages():
    found = ddr.plan(spectral(), da.ones((10**6, 20), chunks=(10**5, 20)))
    steps = ["find-neighbours", "find-components", "laplacian", "eigenvectors", "restore-order"]
    assert [stage.name for stage in found.stages if stage.name in steps] == steps
    assert found.passes == (3, 3)


def test_the_command_saves_a_model_and_runs_a_job_in_place(run):
    X = roll(600)[0]
    expected = theirs(X)
    stored(X, "roll.zarr", (200, 3))
    status, out, _ = run("reduce roll.zarr out --method spectral --n-components 2 --model m --json")
    assert (status, json.loads(out)["steps"][0]["quality"]["landmark_error"]) == (0, 0)
    assert_allclose(zarr.open("out")["embedding"], expected, atol=1e-9)
    assert run("transform m roll.zarr placed")[0] == 0
    assert_allclose(zarr.open("placed")["embedding"], expected, atol=1e-8)

    write_cells(anndata.AnnData(X), "cells.zarr")
    Path("job.toml").write_text(JOB)
    assert run("run job.toml")[0] == 0
    assert_allclose(anndata.read_zarr("cells.zarr").obsm["X_spectral"], expected, atol=1e-6)


def test_the_manual_quotes_the_stages():
    source = textwrap.dedent(inspect.getsource(ddr.SpectralEmbedding._stages))
    assert source in (ROOT / "docs/development/adding-a-method.md").read_text()
