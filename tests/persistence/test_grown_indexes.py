"""Indexes that grew, as format 4 stores them, and growing those of earlier formats."""

from pathlib import Path

import dask.array as da
import numpy as np
from numpy.testing import assert_array_equal

import dask_dimred as ddr
from dask_dimred.neighbors.names import ids_at
from tests.support import exact

RELEASED = Path(__file__).parent / "released"
# The samples were fitted on the first 1,100 of these, and then given 100 more.
_ANGLES = np.arange(1300) ** 1.1
ROWS = (
    np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]) * (2 + np.sin(_ANGLES / 7))[:, None]
).astype("f4")
KINDS = np.repeat(["b", "c", "a", "d"], [550, 550, 100, 100])


def test_a_grown_index_of_format_4_has_its_ids():
    search = ddr.load_model(RELEASED / "model-4-index.zip")
    assert [part.n_rows for part in search.index_.parts] == [1100, 100]
    found = search.kneighbors(ROWS[1200:], return_distance=False)
    assert (
        exact.recall(found, exact.all_distances(ROWS[:1200], ROWS[1200:], "inner_product")) > 0.95
    )
    assert ids_at(search.ids_, da.from_array(np.array([1150, 7]))).compute().tolist() == [
        "é1150",
        "é7",
    ]


def test_a_grown_classifier_of_format_4_goes_on_growing():
    model = ddr.load_model(RELEASED / "model-4-classifier.zip")
    assert_array_equal(model.partial_fit(ROWS[1200:], KINDS[1200:]).predict(ROWS), KINDS)


def test_a_graph_index_of_format_3_grows():
    search = ddr.load_model(RELEASED / "model-3-graph.zip")
    n, new = search.n_samples_fit_, search.index_.read(0, 3)[0] * np.float32(1.01)
    assert_array_equal(search.partial_fit(new).kneighbors(new, 1)[1].ravel(), n + np.arange(3))
