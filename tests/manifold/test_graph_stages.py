"""The stages on the kNN graph where it has many batches, and how they are cut and counted."""

import threading
from types import SimpleNamespace
from unittest import mock

import dask
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

import dask_dimred as ddr
from dask_dimred.cluster.budget import Budget
from dask_dimred.graph import components
from dask_dimred.graph.light_steps import run_light_steps
from dask_dimred.graph.shortest_paths import groups_of_searches
from dask_dimred.numerics.blocks import ranges
from dask_dimred.numerics.manifold import bottom
from dask_dimred.storage.scratch import MemoryFiles
from dask_dimred.storage.tables import Table, end_to_end, write_segment
from tests.support.counting import planned_and_counted
from tests.support.data import stored
from tests.support.manifolds import roll

pytestmark = pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")


def in_batches(matrix, heights):
    files, batches = MemoryFiles(), ranges(heights)
    segments = [
        write_segment(
            files,
            at,
            {"degrees": np.diff(own.indptr), "targets": own.indices, "lengths": own.data},
        )
        for at, own in enumerate(matrix[rows] for rows in batches)
    ]
    return SimpleNamespace(table=Table(files, end_to_end(segments)), batches=batches)


@pytest.mark.parametrize("degree", [0, 0.7, 2, 5])
@pytest.mark.parametrize("heights", [[120], [50, 1, 39, 30]])
@pytest.mark.parametrize("strong", [False, True])
def test_components_are_scipys(degree, heights, strong):
    links = np.random.default_rng(0).random((120, 120)) < degree / 120
    np.fill_diagonal(links, False)
    matrix = sp.csr_array(links.astype(float))
    graph = in_batches(matrix, heights)
    # In this budget, the edges into one batch take several tasks.
    found = components._find(graph, False, strong, Budget(40_000, 10**9, 1, ""))
    count, labels = csgraph.connected_components(matrix, directed=False)
    assert found.count == count
    ours = components.label_rows(found).read("labels")
    assert_array_equal(ours[:, None] == ours, labels[:, None] == labels)
    assert_array_equal(found.sizes, np.bincount(ours))
    if strong:  # a row of a closed group reaches only rows that reach it
        reaches = np.isfinite(csgraph.shortest_path(matrix))
        closed = reaches[(reaches <= reaches.T).all(axis=1)]
        assert found.closed_groups == len(np.unique(closed, axis=0))
    unlisted = [
        components.unlisted_rows(graph.table, bucket, matrix[rows].indices)
        for bucket, rows in zip(found.incoming, graph.batches, strict=True)
    ]
    assert_array_equal(np.concatenate(unlisted), ~links.any(axis=0))


def test_a_link_is_the_shortest_over_all_stretches_of_rows(monkeypatch):
    monkeypatch.setattr("dask_dimred.graph.joining._STRETCH", 70)
    monkeypatch.setattr("dask_dimred.graph.joining._PROBES_PER_TASK", 30)
    steps = np.random.default_rng(0).uniform(1, 1.2, 400)
    steps[[100, 310]] = 30, 50
    line = np.random.default_rng(1).permutation(steps.cumsum())[:, None]
    model = ddr.Isomap(n_neighbors=4, n_components=1).fit(line * [0.6, 0.8])
    assert model.part_sizes_.tolist() == [210, 100, 90]
    assert_allclose(cdist(model.embedding_, model.embedding_), cdist(line, line), atol=1e-6)


@pytest.mark.parametrize("parts", [1, 2, 6])
@pytest.mark.parametrize("power", [1, 2])
def test_a_sparse_pair_has_the_eigenvalues_of_the_dense_one(parts, power):
    rng, k = np.random.default_rng(0), 3
    points = rng.random((600, 2)) + 5 * (np.arange(600) % parts)[:, None]
    near = sp.csr_array((cdist(points, points) < 0.1 * parts**0.5).astype(float))
    cost = sp.linalg.matrix_power(sp.csr_array(csgraph.laplacian(near)), power)
    mass = near @ near + sp.diags_array(rng.uniform(1, 300, 600))
    found = bottom.of_pair(cost, mass, k)
    expected = scipy.linalg.eigh(cost.toarray(), mass.toarray(), eigvals_only=True)[1 : k + 1]
    assert_allclose(found.values, expected, rtol=1e-7, atol=1e-13)
    with_constant = np.column_stack([found.vectors, np.full(600, mass.sum() ** -0.5)])
    assert_allclose(with_constant.T @ mass @ with_constant, np.eye(k + 1), atol=1e-8)
    assert_allclose(cost @ found.vectors, mass @ found.vectors * found.values, atol=1e-6)


@pytest.mark.parametrize(
    ("count", "n", "tasks"),
    [(1, 50, 1), (300, 300, 2), (64, 2 * 10**6, 16), (200, 10**6, 32), (200, 10**7, 100)],
)
def test_searches_are_shared_evenly_among_enough_tasks(count, n, tasks):
    groups = groups_of_searches(count, n)
    assert len(groups) == tasks
    assert_array_equal(np.r_[tuple(groups)], np.arange(count))
    assert np.ptp([group.stop - group.start for group in groups]) <= 1


@pytest.mark.parametrize(
    ("remote", "nbytes", "at_once"), [(0, 1, 1), (1, 1, 4), (1, 250, 2), (1, 900, 1)]
)
def test_light_steps_wait_together_as_far_as_they_fit(remote, nbytes, at_once):
    files, meeting = MemoryFiles(), threading.Barrier(at_once, timeout=60)
    files.remote = remote

    def step(number):
        meeting.wait()
        return -number

    work, budget = list(zip(range(8))), Budget(1000, 1000, 1, "")
    with (
        dask.config.set(num_workers=1),
        mock.patch.object(Table, "together", autospec=True, side_effect=Table.together) as task,
    ):
        found = run_light_steps("negate", step, work, Table(files, {}), nbytes, budget)
    assert found == [-number for number in range(8)]
    assert task.call_count == 8 // at_once


@pytest.mark.parametrize(
    "model",
    [
        ddr.Isomap(n_neighbors=10, n_landmarks=40),
        ddr.LocallyLinearEmbedding(n_neighbors=10, eigen_solver="landmark", n_landmarks=100),
        ddr.LocallyLinearEmbedding(n_neighbors=8, method="modified", eigen_solver="exact"),
        ddr.SpectralEmbedding(eigen_solver="landmark", n_landmarks=100),
    ],
    ids=["isomap", "lle", "modified", "spectral"],
)
def test_each_stage_has_about_the_tasks_and_requests_of_its_plan(model, tmp_path, budget):
    budget(100_000_000)
    X = stored(roll(6000)[0], tmp_path, (500, 3))
    planned, counted = planned_and_counted(model.set_params(random_state=0), X)
    for kind, factor in (("tasks", 1.3), ("requests", 2)):
        said, seen = getattr(planned, kind), getattr(counted, kind)
        for name in said:
            assert seen[name] / factor - 5 <= said[name] <= seen[name] * factor + 5, (kind, name)
