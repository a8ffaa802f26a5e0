"""A spectral embedding of format 5, with scikit-learn's parameters, opens."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from sklearn.manifold import SpectralEmbedding
from sklearn.neighbors import kneighbors_graph

import dask_dimred as ddr
from tests.support.manifolds import signed_like


def test_it_holds_scikit_learns_embedding_of_a_helix():
    t = np.linspace(0, 3, 60) ** 1.3
    X = np.column_stack([np.cos(t), np.sin(t), t])
    model = ddr.load_model(Path(__file__).with_name("released") / "model-5-spectral.zip")
    assert (model.n_neighbors, model.n_neighbors_, model.eigen_solver) == (None, 6, None)
    expected = SpectralEmbedding(random_state=0).fit_transform(X)
    placed = model.transform(kneighbors_graph(X, 8, mode="distance", include_self=True))
    assert_allclose(signed_like(placed, expected), expected, atol=1e-9)
