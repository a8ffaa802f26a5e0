"""A warning of Isomap has a remedy. The suite turns any other warning into an error."""

from contextlib import nullcontext

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, make_swiss_roll
from sklearn.neighbors import kneighbors_graph
from sklearn.preprocessing import scale

import dask_dimred as ddr
from tests.support.manifolds import roll, worst_r2


def isomap(**options):
    return ddr.Isomap(**{"n_neighbors": 10, "n_landmarks": 200, "random_state": 0, **options})


@pytest.mark.parametrize(
    ("X", "k"),
    [
        (scale(load_breast_cancer().data), 2),
        (np.random.default_rng(0).normal(size=(800, 10)), 2),
        (load_digits().data, 8),
    ],
    ids=["tumours", "cloud", "digits"],
)
def test_data_of_many_dimensions_get_their_figure_and_no_warning(X, k):
    assert isomap(n_components=k).fit(X).residual_variances_[-1] > 0.05


def test_clusters_that_overlap_are_sent_to_umap():
    with pytest.warns(ddr.QualityWarning, match="form clusters.* UMAP"):
        isomap().fit(load_digits().data)


@pytest.mark.parametrize(("noise", "too_many", "few"), [(0, 60, 8), (0.6, 30, 5)])
def test_too_many_neighbours_are_told_and_fewer_mend_it(noise, too_many, few):
    X = make_swiss_roll(1500, noise=noise, random_state=1)[0]
    with pytest.warns(ddr.QualityWarning, match="short-circuit .* a smaller n_neighbors"):
        isomap(n_neighbors=too_many).fit(X)
    assert isomap(n_neighbors=few).fit(X).residual_variances_[-1] < 0.01


@pytest.mark.parametrize(("noise", "bridged"), [(0.4, False), (0.65, True)])
def test_a_short_circuit_is_told_under_noise_in_many_features(noise, bridged):
    X, along = make_swiss_roll(1500, random_state=1)
    X = np.pad(X, ((0, 0), (0, 47))) + np.random.default_rng(0).normal(0, noise, (1500, 50))
    rows, others = kneighbors_graph(X, 10).nonzero()
    assert (np.abs(along[rows] - along[others]).max() > 4) == bridged
    with pytest.warns(ddr.QualityWarning, match="do lie flat") if bridged else nullcontext():
        isomap().fit(X)


def test_a_ring_that_has_its_two_components_is_not_told_to_take_more():
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    with pytest.warns(ddr.QualityWarning, match="some distortion must remain"):
        isomap().fit(np.column_stack([np.cos(angles), np.sin(angles)]))


def test_a_missing_dimension_is_named():
    X = np.random.default_rng(0).random((1500, 3))
    with pytest.warns(ddr.QualityWarning, match="Use n_components=3"):
        isomap().fit(X)
    isomap(n_components=3).fit(X)


def test_too_few_landmarks_hide_no_short_circuit():
    with pytest.warns(ddr.QualityWarning, match="Raise n_landmarks"):
        isomap(n_landmarks=12).fit(roll(1500, bridges=1)[0])


def test_a_few_stray_rows_are_told_only_if_they_lie_far_off():
    X, truth = roll(1500)
    strays = X[X[:, 1].argmax()] + np.random.default_rng(0).normal(0, 0.01, (11, 3))
    model = isomap()
    assert worst_r2(model.fit_transform(np.vstack([X, strays + np.array([0, 5, 0])])), truth) > 0.98
    assert model.part_sizes_.tolist() == [1500, 11]
    with pytest.warns(ddr.QualityWarning, match="of 1,500, 11 rows"):
        isomap(short_circuits="ignore").fit(np.vstack([X, strays + np.array([0, 500, 0])]))
