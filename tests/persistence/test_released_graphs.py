"""A model of format 5: an Isomap of precomputed distances, with its reconstruction error."""

from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn import manifold

import dask_dimred as ddr

RELEASED = Path(__file__).parent / "released"
ROWS = np.sin(np.arange(36.0) ** 2).reshape(12, 3)


def test_an_isomap_of_distances_of_format_5_gives_scikit_learns_results():
    theirs = manifold.Isomap(n_neighbors=4).fit(ROWS)
    ours = ddr.load_model(RELEASED / "model-5-stored-graph.zip")
    assert_allclose(ours.transform(cdist(ROWS + 0.1, ROWS)), theirs.transform(ROWS + 0.1))
    assert_allclose(ours.reconstruction_error(), theirs.reconstruction_error())
