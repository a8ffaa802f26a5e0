import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import make_circles
from sklearn.metrics.pairwise import chi2_kernel, pairwise_kernels, rbf_kernel

import dask_dimred as ddr
from dask_dimred.cluster.budget import assuming, budget_of_workers
from dask_dimred.numerics.manifold import similarity
from dask_dimred.numerics.manifold.scaling import double_centred
from dask_dimred.numerics.search.metric import Metric
from tests.support.data import decaying, sheet, topics, values_of
from tests.support.manifolds import signed_like

KERNELS = {
    "rbf": {"gamma": 0.2},
    "poly": {"gamma": 0.1, "degree": 2, "coef0": 3},
    "linear": {},
    "cosine": {},
    "laplacian": {"gamma": 0.1},
}


def exact(X, new, k, kernel, **options):
    model = decomposition.KernelPCA(k, kernel="precomputed", eigen_solver="dense")
    model.fit(pairwise_kernels(X, metric=kernel, **options))
    return model.transform(pairwise_kernels(new, X, metric=kernel, **options)), model.eigenvalues_


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("X", [sheet(350), topics(350, 60)], ids=["dense", "sparse"])
def test_with_every_row_a_landmark_it_is_scikit_learns(kernel, X):
    X = X / abs(X).max()
    model = ddr.KernelPCA(4, kernel=kernel, **KERNELS[kernel]).fit(X[:300])
    scores, eigenvalues = exact(X[:300], X, 4, kernel, **KERNELS[kernel])
    assert_allclose(model.transform(X), scores, atol=1e-9)
    assert_allclose(model.eigenvalues_, eigenvalues)
    assert (model.n_landmarks_, model.negative_share_) == (300, 0)
    assert model.captured_share_ == pytest.approx(1)


@pytest.mark.parametrize(
    "kernel",
    [lambda A, B: rbf_kernel(A, B, gamma=0.2), lambda a, b: np.exp(-0.2 * ((a - b) ** 2).sum())],
    ids=["blocks", "rows"],
)
def test_a_function_is_a_kernel(kernel, form):
    X = sheet(80)
    Z = ddr.KernelPCA(3, kernel=kernel).fit_transform(form(X))
    assert_allclose(values_of(Z), exact(X, X, 3, "rbf", gamma=0.2)[0], atol=1e-9)


def test_a_model_with_a_function_is_not_saved(tmp_path):
    model = ddr.KernelPCA(2, kernel=lambda A, B: A @ B.T).fit(decaying())
    with pytest.raises(ddr.InputError, match="kernel"):
        ddr.save_model(model, tmp_path / "model.zarr")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("landmarks", ["uniform", "kmeans", "farthest"])
def test_landmarks_come_close_and_centre_all_rows(landmarks, dtype, form):
    X = sheet(900, dtype=dtype)
    options = {"n_landmarks": 150, "landmarks": landmarks, "random_state": 0}
    model = ddr.KernelPCA(4, kernel="rbf", gamma=0.2, **options)
    Z = values_of(model.fit_transform(form(X)))
    scores, eigenvalues = exact(X.astype(float), X.astype(float), 4, "rbf", gamma=0.2)
    assert Z.dtype == dtype
    assert_allclose(signed_like(Z, scores), scores, atol=0.02)
    assert_allclose(model.eigenvalues_, eigenvalues, rtol=0.01)
    assert_allclose(Z.mean(axis=0), 0, atol=1e-5)
    assert_allclose(Z.T @ Z, np.diag(model.eigenvalues_), atol=0.01)


def test_new_rows_in_float64_keep_their_digits_under_a_float32_fit_far_from_the_origin():
    rows = np.random.default_rng(0).normal(size=(900, 12)) * np.linspace(1, 0.4, 12)
    X, new = (rows[:850] + 1e5).astype(np.float32), rows[850:] + 1e5
    model = ddr.KernelPCA(3, kernel="rbf", n_landmarks=100, random_state=0)
    expected = clone(model).fit(X.astype(np.float64) - 1e5).transform(rows[850:])
    assert_allclose(signed_like(model.fit(X).transform(new), expected), expected, atol=1e-5)


@pytest.mark.filterwarnings("ignore:The landmarks capture only")
@pytest.mark.parametrize("gamma", [0.3, 2])
def test_the_captured_share_is_that_of_the_centred_kernel(gamma):
    X = sheet(800)
    model = ddr.KernelPCA(kernel="rbf", gamma=gamma, n_landmarks=60, random_state=0).fit(X)
    kernel = rbf_kernel(X, gamma=gamma)
    total = np.trace(kernel) - kernel.sum() / len(X)
    assert model.captured_share_ == pytest.approx(model.eigenvalues_.sum() / total, abs=1e-6)


def test_a_kernel_that_landmarks_cannot_capture_is_reported():
    with pytest.warns(ddr.QualityWarning, match="capture only .* smaller `gamma`"):
        ddr.KernelPCA(2, kernel="rbf", gamma=100, n_landmarks=50, random_state=0).fit(sheet(900))


def test_the_median_gamma_does_not_depend_on_the_unit():
    small, large = (ddr.KernelPCA(2, kernel="rbf", gamma="median") for _ in range(2))
    assert_allclose(
        small.fit_transform(sheet(200)), large.fit_transform(1e6 * sheet(200)), atol=1e-9
    )
    assert small.gamma_ == pytest.approx(1e12 * large.gamma_)


def test_tasks_are_cut_by_the_work_and_not_by_the_threads(tmp_path):
    zarr.create_array(tmp_path, shape=(2_000_000, 64), chunks=(15_625, 64), dtype="f4")
    model = ddr.KernelPCA(2, kernel="rbf", n_landmarks=1000)
    fitted = clone(model).set_params(n_landmarks=300).fit(decaying(300, 64, ratio=0.95))
    found = []
    for workers in (1, 100):
        with assuming(budget_of_workers([(2 * 10**9, 1)] * workers)):
            with dask.config.set({"dimred.absent-chunks": "ignore"}):
                X = ddr.open_matrix(tmp_path)
            tasks = {stage.name: stage.tasks for stage in ddr.plan(model, X).stages}
            found.append((tasks["kernel-scatter"], fitted.transform(X).numblocks[0]))
    assert found[0] == found[1]
    assert min(found[0]) >= 64  # of 128 chunks


@pytest.mark.parametrize("kernel", [*KERNELS, "sigmoid"])
@pytest.mark.parametrize("sparse", [False, True])
def test_tiles_that_share_a_buffer_have_scikit_learns_values(kernel, sparse):
    X = np.abs(decaying(50, 7))
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    rows, options = sp.csr_array(X) if sparse else X, KERNELS.get(kernel, {"gamma": 0.5})
    metric = Metric(similarity.KERNELS[kernel], sparse=sparse, stored_as="float64")
    comparer = similarity.Comparer(similarity.Similarity(kernel, metric, **options), rows[:9])
    tiles = comparer.in_turn(rows[at : at + 20] for at in (0, 20, 40))
    found = np.vstack([tile.copy() for tile in tiles])
    expected = pairwise_kernels(X, X[:9], metric=kernel, **options)
    assert_allclose(double_centred(found), double_centred(expected), atol=1e-12)


def test_concentric_circles_come_apart():
    X, inner = make_circles(4000, factor=0.3, noise=0.05, random_state=0)
    model = ddr.KernelPCA(1, kernel="rbf", gamma=2.5, random_state=0)
    side = model.fit_transform(da.from_array(X, 1000)).compute()[:, 0] > 0
    assert model.n_landmarks_ < 4000
    assert (side == inner).mean() in (0, 1)


@pytest.mark.parametrize("n_landmarks", [None, 100])
def test_an_indefinite_kernel_gives_its_negative_share(n_landmarks):
    X = sheet(300)
    model = ddr.KernelPCA(2, kernel="sigmoid", gamma=0.1, n_landmarks=n_landmarks, random_state=0)
    with pytest.warns(ddr.QualityWarning, match=r"indefinite: .* \d+(\.\d+)?% of its spectrum"):
        Z = model.fit_transform(X)
    kernel = pairwise_kernels(X[model.landmark_indices_], metric="sigmoid", gamma=0.1)
    centring = np.eye(len(kernel)) - 1 / len(kernel)
    spectrum = np.linalg.eigvalsh(centring @ kernel @ centring)
    assert model.negative_share_ == pytest.approx(-spectrum.clip(max=0).sum() / abs(spectrum).sum())
    scores = exact(X, X, 2, "sigmoid", gamma=0.1)[0]
    assert_allclose(signed_like(Z, scores), scores, atol=0.1 if n_landmarks else 1e-9)


def test_repeated_landmarks_give_the_exact_result_and_a_warning():
    X = np.repeat(sheet(15), 40, axis=0)
    with pytest.warns(ddr.QualityWarning, match="Only 15 of the 200 landmarks differ"):
        Z = ddr.KernelPCA(3, kernel="rbf", n_landmarks=200, random_state=0).fit_transform(X)
    scores = exact(X, X, 3, "rbf")[0]
    assert_allclose(signed_like(Z, scores), scores, atol=1e-9)


@pytest.mark.parametrize("n_landmarks", [None, 50])
def test_components_beyond_the_rank_are_zero(n_landmarks):
    X = decaying(d=3)
    with pytest.warns(ddr.QualityWarning, match="Only 3 of the 5 components"):
        Z = ddr.KernelPCA(5, n_landmarks=n_landmarks, random_state=0).fit_transform(X)
    scores = decomposition.PCA().fit_transform(X)
    assert_allclose(signed_like(Z[:, :3], scores), scores, atol=1e-9)
    assert not Z[:, 3:].any()


@pytest.mark.parametrize("kernel", ["linear", "precomputed"])
@pytest.mark.parametrize("n_landmarks", [None, 50])
def test_remove_zero_eig_leaves_them_out(kernel, n_landmarks):
    X = decaying(d=3)
    model = ddr.KernelPCA(5, kernel=kernel, remove_zero_eig=True, n_landmarks=n_landmarks)
    Z, scores = model.fit_transform(X if kernel == "linear" else X @ X.T), exact(X, X, 3, "linear")
    assert_allclose(signed_like(Z, scores[0]), scores[0], atol=1e-9)
    assert_allclose(model.eigenvalues_, scores[1])


def test_kernel_params_reach_a_function():
    X = sheet(80)
    Z = ddr.KernelPCA(3, kernel=rbf_kernel, kernel_params={"gamma": 0.7}).fit_transform(X)
    assert_allclose(Z, exact(X, X, 3, "rbf", gamma=0.7)[0], atol=1e-9)


def test_the_eigenvectors_are_scikit_learns_or_say_how_to_get_them():
    X = sheet(100)
    ours, theirs = (own.KernelPCA(3, kernel="rbf").fit(X) for own in (ddr, decomposition))
    assert_allclose(ours.eigenvectors_, theirs.eigenvectors_, atol=1e-9)
    with pytest.raises(AttributeError, match=r"transform\(X\) / np.sqrt"):
        _ = ours.set_params(n_landmarks=50).fit(X).eigenvectors_


def test_wide_sparse_rows_stay_sparse(budget):
    narrow = topics(400, 60)
    wide = sp.hstack([narrow, sp.csr_array((400, 300_000))], format="csr")
    budget(100_000_000)  # the dense rows would take ten times that
    model = ddr.KernelPCA(2, kernel="cosine", n_landmarks=200, random_state=0)
    assert_allclose(model.fit_transform(wide), model.fit_transform(narrow), atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": "gaussian"}, "kernel is 'gaussian'"),
        ({"gamma": 0}, "gamma is 0"),
        ({"gamma": "scale"}, "'median'"),
        ({"alpha": -1}, "alpha is -1"),
        ({"tol": np.nan}, "tol is nan"),
        ({"max_iter": 0}, "max_iter is 0"),
        ({"iterated_power": "many"}, "iterated_power is 'many'"),
        ({"eigen_solver": "lobpcg"}, "eigen_solver is 'lobpcg'"),
        ({"remove_zero_eig": "no"}, "remove_zero_eig is 'no'"),
        ({"kernel_params": [1]}, "kernel_params is"),
        ({"n_jobs": 0}, "n_jobs is 0"),
        ({"coef0": np.nan}, "coef0 is nan"),
        ({"kernel": lambda A, B: A[:, :1] + 0 * B[:, 0]}, "not symmetric"),
        ({"kernel": "poly", "degree": 2.5, "coef0": -9}, "overflow, or are NaN"),
    ],
)
def test_a_bad_kernel_is_refused(options, message):
    with pytest.raises(ddr.InputError, match=message):
        ddr.KernelPCA(2, **options).fit(decaying())


def test_a_compiled_kernel_that_wants_writable_rows():
    X = np.abs(decaying())
    theirs = decomposition.KernelPCA(2, kernel="precomputed").fit_transform(chi2_kernel(X))
    ours = ddr.KernelPCA(2, kernel=chi2_kernel).fit_transform(X)
    assert_allclose(signed_like(ours, theirs), theirs, atol=1e-9)
    with pytest.raises(ddr.InputError, match=r"gamma is not passed.*kernel_params"):
        ddr.KernelPCA(2, kernel=chi2_kernel, gamma=0.1).fit(X)
