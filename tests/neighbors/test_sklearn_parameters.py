"""The parameters that the neighbour estimators take over from scikit-learn's."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import neighbors

import dask_dimred as ddr
from tests.support.data import classes


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_a_tree_gives_the_exact_neighbours_at_any_size(algorithm):
    many = da.ones((10**6, 8), chunks=(10**5, 8))
    assert ddr.plan(ddr.NearestNeighbors(), many).solver == "partition"
    assert ddr.plan(ddr.NearestNeighbors(algorithm=algorithm), many).solver == "brute"
    rows, _ = classes(300)
    ours = ddr.NearestNeighbors(algorithm=algorithm, leaf_size=7, n_jobs=-1).fit(rows[:200])
    found = ours.partial_fit(rows[200:]).kneighbors(return_distance=False)
    assert_array_equal(found, neighbors.NearestNeighbors().fit(rows).kneighbors()[1])


@pytest.mark.parametrize("name", ["KNeighborsClassifier", "KNeighborsRegressor"])
def test_a_predictor_takes_all_of_scikit_learn_s_parameters_and_saves_them(name, tmp_path):
    rows, _ = classes(300)
    y = np.arange(200) % 3
    theirs = getattr(neighbors, name)(p=None, metric_params={"p": 1}, weights="distance")
    ours = getattr(ddr, name)(**theirs.get_params()).fit(rows[:200], y)
    ddr.save_model(ours, tmp_path / "model")
    loaded = ddr.load_model(tmp_path / "model")
    assert loaded.get_params() == ours.get_params()
    assert_allclose(loaded.predict(rows[200:]), theirs.fit(rows[:200], y).predict(rows[200:]))


def test_a_metric_that_has_no_power_needs_no_p():
    rows, _ = classes(50)
    options = {"metric": "cosine", "p": None}
    expected = neighbors.NearestNeighbors(**options).fit(rows).kneighbors()[1]
    assert_array_equal(ddr.NearestNeighbors(**options).fit(rows).kneighbors()[1], expected)
    with pytest.raises(ddr.InputError, match="p is None"):
        ddr.NearestNeighbors(p=None).fit(rows)
