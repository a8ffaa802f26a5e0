"""An embedding that has collapsed gets a warning, whose remedy works."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn import datasets, manifold

import dask_dimred as ddr
from tests.support.data import sheet, topics
from tests.support.manifolds import roll

kernels = pytest.mark.parametrize("kernel", ["rbf", "laplacian"])


@kernels
@pytest.mark.parametrize("n_landmarks", [None, 200])
@pytest.mark.parametrize(
    ("gamma", "message"), [(1e3, "nearly the identity.*smaller"), (1e-6, "nearly constant.*larger")]
)
def test_a_kernel_of_the_wrong_width(gamma, message, n_landmarks, kernel, form):
    X = 3 * sheet(400)
    model = ddr.KernelPCA(2, kernel=kernel, gamma=gamma, n_landmarks=n_landmarks, random_state=0)
    with pytest.warns(ddr.QualityWarning, match=message) as seen:
        model.fit(form(X))
    advised = float(str(seen[0].message).split()[-1].rstrip("."))
    median = np.median(pdist(X, "sqeuclidean" if kernel == "rbf" else "cityblock"))
    assert advised == pytest.approx(1 / median, rel=0.15)
    assert model.set_params(gamma=advised).fit(form(X)).eigenvalues_[0] > 20


@pytest.mark.parametrize(
    "X",
    [datasets.load_wine().data, np.repeat(100 * sheet(100), 3, axis=0), 100 * topics(200, 60)],
    ids=["wine", "copies", "sparse"],
)
def test_the_default_gamma_on_large_values(X):
    with pytest.warns(ddr.QualityWarning, match="nearly the identity"):
        ddr.KernelPCA(2, kernel="rbf").fit(X)


@kernels
@pytest.mark.parametrize(
    ("X", "gamma"),
    [
        (datasets.load_iris().data, None),
        (datasets.load_digits().data[:500] / 16, None),
        (roll(800)[0], None),
        (datasets.make_circles(400, factor=0.3, noise=0.05, random_state=0)[0], 15),
    ],
    ids=["iris", "digits", "roll", "circles"],
)
def test_usual_kernels_pass(X, gamma, kernel):
    assert ddr.KernelPCA(2, kernel=kernel, gamma=gamma).fit(X).eigenvalues_[1] > 2


def test_lle_with_nearly_all_rows_at_one_point(form):
    X, options = np.random.default_rng(0).normal(size=(150, 20)), {"n_neighbors": 6}
    theirs = manifold.LocallyLinearEmbedding(method="ltsa", eigen_solver="dense", **options)
    Z = theirs.fit_transform(X)
    assert np.quantile(np.abs(Z - np.median(Z, axis=0)), 0.8) < 0.02 * np.ptp(Z)
    with pytest.warns(ddr.QualityWarning, match=r"collapsed: \d+% .* method='standard'"):
        ddr.LocallyLinearEmbedding(method="ltsa", **options).fit(form(X))
    Z = ddr.LocallyLinearEmbedding(n_neighbors=20).fit_transform(X)
    assert np.quantile(np.abs(Z - np.median(Z, axis=0)), 0.8) > 0.1 * np.ptp(Z)
