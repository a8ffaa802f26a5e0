"""What `auto` picks from the shape, the stored chunks and the budget."""

import logging

import dask
import pytest
import zarr

import dask_dimred as ddr
from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.data.matrix import as_matrix


def plan(shape, chunks, task_bytes=500e6, n_components=50):
    """Plan a fit on a store that has metadata only."""
    with dask.config.set({"dimred.absent-chunks": "ignore"}):
        matrix = as_matrix(zarr.create_array({}, shape=shape, chunks=chunks, dtype="f4"))
    return ddr.PCA(n_components)._plan(matrix, Budget(int(task_bytes), 10**10, 2, "a test"))


@pytest.mark.parametrize(
    ("shape", "chunks", "task_bytes", "solver", "copied"),
    [
        ((2_000_000, 512), (20_000, 512), 500e6, "covariance_eigh", False),
        ((2_000_000, 512), (62_500, 16), 500e6, "covariance_eigh", False),
        ((2_000_000, 512), (2_000_000, 2), 500e6, "covariance_eigh", True),
        ((2_500, 129_600), (2_500, 900), 500e6, "gram", False),
        ((2_500, 129_600), (10, 129_600), 2000e6, "gram", False),
        ((40_000, 16_384), (600, 16_384), 500e6, "randomized", False),
        ((1_000_000, 3_000), (1_000, 3_000), 500e6, "covariance_eigh", False),
        ((1_000_000, 3_000), (1_000, 3_000), 200e6, "randomized", False),
    ],
)
def test_the_choice_and_its_logged_reason(caplog, shape, chunks, task_bytes, solver, copied):
    with caplog.at_level(logging.INFO, "dask_dimred"):
        found = plan(shape, chunks, task_bytes)
    assert found.choices["svd_solver_"] == solver
    assert any(stage.cost.scratch for stage in found.stages) == copied
    assert f"Solver {solver} for {shape[0]:,} x {shape[1]:,}" in caplog.text
    assert ("copy in scratch" in caplog.text) == copied


def test_a_solver_that_is_too_large_is_named_as_such(caplog):
    with caplog.at_level(logging.INFO, "dask_dimred"):
        plan((1_000_000, 3_000), (1_000, 3_000), 200e6)
    assert "covariance_eigh would not fit in memory" in caplog.text


def test_all_components_of_a_huge_matrix_are_refused():
    with pytest.raises(ddr.InputError, match="No solver fits in memory"):
        plan((1_000_000, 100_000), (100, 100_000), n_components=None)
