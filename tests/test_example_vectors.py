"""The example "vectors" has what the manual says that it has."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import NearestCentroid

import dask_dimred as ddr


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nights")
    paths = [ddr.make_example("vectors", folder / f"{at}.parquet", seed=at) for at in (0, 1)]
    tables = list(map(pd.read_parquet, paths))
    return paths, tables, [np.stack(table.vector) for table in tables]


def test_one_seed_gives_one_file(nights, tmp_path):
    again = ddr.make_example("vectors", tmp_path / "again.parquet")
    assert again.read_bytes() == nights[0][0].read_bytes()
    assert ddr.open_matrix(again, ids="doc_id").shape == (3000, 128)


def test_the_next_night_has_the_same_topics_and_new_ids(nights):
    _, (first, second), (X, Y) = nights
    assert len({*first.doc_id, *second.doc_id}) == 6000
    assert NearestCentroid().fit(X, first.topic).score(Y, second.topic) > 0.95


def test_near_duplicates_stand_well_apart_from_all_other_pairs(nights):
    X, Y = nights[2]
    for distances, count in [((1 - X @ X.T)[np.triu_indices(len(X), 1)], 40), (1 - X @ Y.T, 10)]:
        assert (distances < 0.001).sum() == (distances < 0.02).sum() == count
        assert distances.min() > 1e-5
