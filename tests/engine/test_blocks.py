"""Cutting matrices into blocks, within a budget."""

import gc
import math
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import threadpoolctl
import zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from zarr.storage import LocalStore

import dask_dimred as ddr
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.execution import one_blas_thread
from dask_dimred.engine.compute import reductions
from dask_dimred.engine.compute.copying import through_copy
from dask_dimred.engine.compute.grid import cut
from dask_dimred.engine.compute.passes import count_rows, run_pass
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.sampling import sample_indices, take_rows
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.fit.running import run
from dask_dimred.numerics.blocks import dense
from tests.support.data import counts, decaying, masked, sparse_blocks, stored
from tests.support.stores import WatchedStore

ROOMY = Budget(10**9, 10**9, 2, "a test")


@given(
    chunks=st.tuples(st.integers(1, 30), st.integers(1, 9)),
    direction=st.sampled_from(["rows", "columns"]),
    sparse=st.booleans(),
    copied=st.booleans(),
    nbytes=st.integers(1, 3000),
)
def test_blocks_cover_the_matrix_in_order(chunks, direction, sparse, copied, nbytes):
    values = counts(30, 9)
    matrix = as_matrix(sparse_blocks(values, chunks) if sparse else stored(values, {}, chunks))
    with dask.config.set({"dimred.block-size": nbytes}):
        grid = cut(matrix, ROOMY, direction)
        if copied:
            grid = through_copy(matrix, ROOMY, direction, 0, nbytes)
        for stage in grid.stages:
            run(stage, ROOMY, matrix)
    blocks = run_pass(grid, Reduction("list", lambda block: [dense(block)], list.__add__)).result
    assert_array_equal(np.concatenate(blocks, axis=int(direction == "columns")), values)


@pytest.mark.parametrize(("setting", "n_blocks"), [(None, 8192), ("32MiB", 32768)])
def test_blocks_of_a_terabyte_outgrow_only_the_default_size(setting, n_blocks):
    array = zarr.create_array({}, shape=(2**29, 512), chunks=(2**13, 512), dtype="f4")
    with dask.config.set({"dimred.block-size": setting, "dimred.absent-chunks": "ignore"}):
        grid = cut(as_matrix(array), replace(ROOMY, task=2**32), "rows")
    assert len(grid.heights) == n_blocks


@pytest.mark.parametrize(
    ("solver", "shape", "chunks", "passes"),
    [("covariance_eigh", (4000, 30), (4000, 1), 2), ("gram", (30, 4000), (1, 4000), 3)],
)
def test_chunks_that_run_the_other_way_are_read_once_into_scratch(
    solver, shape, chunks, passes, budget, scratch, tmp_path
):
    values = decaying(*shape)
    expected = ddr.PCA(3).fit_transform(values)
    stored(values, tmp_path / "x.zarr", chunks)
    watched = WatchedStore(LocalStore(tmp_path / "x.zarr", read_only=True))
    budget(800_000)
    model = ddr.PCA(3, svd_solver=solver).fit(zarr.open_array(watched, mode="r"))
    assert model.n_passes_ == passes
    assert set(watched.reads.values()) == {1}
    assert not list(scratch.iterdir())
    assert_allclose(model.transform(ddr.open_matrix(watched)).compute(), expected, atol=1e-9)


def test_a_lazy_result_keeps_its_scratch_copy_for_as_long_as_it_lives(budget, scratch):
    values = decaying(4000, 30, ratio=0.9)
    expected = ddr.PCA(20).fit_transform(values)
    budget(800_000)
    Z = ddr.PCA(20).fit_transform(stored(values, {}, (4000, 1)))[::2]
    gc.collect()
    assert_allclose(Z.compute(), expected[::2], atol=1e-9)
    assert list(scratch.iterdir())
    del Z
    gc.collect()
    assert not list(scratch.iterdir())


def test_inverse_transform_splits_blocks_that_would_grow_too_large():
    model = ddr.PCA(2).fit(decaying(50, 400))
    scores = np.random.default_rng(0).normal(size=(1000, 2))
    with dask.config.set({"dimred.block-size": 320_000}):
        for Z in (da.from_array(scores, -1), stored(scores, {}, (1000, 2))):
            X = model.inverse_transform(Z)
            assert X.chunksize == (100, 400)
            assert_allclose(X.compute(), model.inverse_transform(scores))


def test_a_shard_too_large_for_the_budget_is_read_in_parts(budget):
    values = decaying(4000, 30)
    expected = ddr.PCA(3).fit(values).components_
    budget(500_000)
    model = ddr.PCA(3).fit(stored(values, {}, (100, 30), shards=(4000, 30)))
    assert model.n_passes_ == 1
    assert_allclose(model.components_, expected, atol=1e-9)


def test_a_store_of_100_000_tiny_chunks_makes_a_small_graph(tmp_path):
    array = zarr.create_array(tmp_path, shape=(100_000, 4), chunks=(1, 4), dtype="f8")
    array[:50] = decaying(50, 4)
    sizes = []

    def counting(graph, keys, **options):
        sizes.append(len(graph))
        return dask.get(graph, keys, **options)

    with dask.config.set({"dimred.absent-chunks": "ignore"}):
        X = ddr.open_matrix(tmp_path)
    with dask.config.set(scheduler=counting):
        model = ddr.PCA(2).fit(X)
    assert model.n_samples_ == 100_000
    assert max(*sizes, len(X.dask), len(model.transform(X).dask)) < 100


@pytest.mark.parametrize("solver", ["covariance_eigh", "randomized", "full", "gram"])
def test_a_sparse_block_is_never_dense(solver, budget):
    shape = (100, 60_000) if solver == "gram" else (60_000, 100)
    block = sp.random_array(shape, density=0.01, format="csr", rng=0)
    X = da.from_array(block, chunks=-1, asarray=False)
    budget(20e6)
    model = ddr.PCA(2, svd_solver=solver, random_state=0)
    model.fit_transform(X).compute()  # loading the compiled kernels takes memory too
    tracemalloc.start()
    try:
        model.fit_transform(X).compute()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * math.prod(shape) / 4


@pytest.mark.usefixtures("small_blocks")
def test_one_seed_gives_one_sample_under_any_chunking():
    values, indices = counts(), sample_indices(120, 17, seed=3)
    assert len(set(indices)) == 17
    assert set(indices) != set(sample_indices(120, 17, seed=4))
    forms = [values, da.from_array(values, (7, 5)), masked(values), stored(values, {}, (120, 1))]
    for X in [*forms, sparse_blocks(values, (35, 5))]:
        matrix = as_matrix(X)
        count_rows(matrix)
        stage = take_rows(cut(matrix, ROOMY, "rows"), indices)
        sample = run(stage, ROOMY, matrix)
        assert_array_equal(dense(sample.rows), values[indices])


def test_operands_that_go_through_scratch_arrive_as_they_were(client, monkeypatch):
    monkeypatch.setattr(reductions, "LARGEST_INLINE_OPERAND", 0)
    values = np.arange(6.0).reshape(2, 3)
    given = {"by_column": values.T, "swapped": values.astype(">f4"), "one": np.array(True)}
    grid = cut(as_matrix(da.ones((4, 2))), ROOMY, "rows")
    found = run_pass(grid, Reduction("echo", lambda _, **own: own, operands=given)).result
    for name, sent in given.items():
        assert_array_equal(found[name], sent)
        assert (found[name].shape, found[name].strides) == (sent.shape, sent.strides)


def test_tasks_get_one_blas_thread_and_the_caller_gets_its_own_back():
    def threads(*_):
        pools = threadpoolctl.threadpool_info()
        return max(pool["num_threads"] for pool in pools if pool["user_api"] == "blas")

    before = threads()
    grid = cut(as_matrix(da.ones((4, 2))), current_budget(lazy=True), "rows")
    assert run_pass(grid, Reduction("threads", threads, max)).result == 1
    assert threads() == before


def test_blas_gets_its_threads_back_if_the_first_task_is_not_the_last():
    before, task = threadpoolctl.threadpool_info(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with one_blas_thread():
            other.submit(task.__enter__).result()
        other.submit(task.__exit__, None, None, None).result()
        assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("rows", [(2000, 0, 2000), (2000, 1980, 10, 10)])
def test_small_sparse_chunks_do_not_make_the_large_ones_count_as_dense(rows, budget):
    block = sp.random_array((4000, 4000), density=1e-3, format="csr", rng=0)
    budget(20e6)
    X = da.from_array(block, (rows, -1), asarray=False)
    assert_allclose(ddr.StandardScaler(with_mean=False).fit(X).mean_, block.mean(axis=0))


def test_uncounted_chunks_are_counted_before_they_are_joined(budget):
    values = decaying(4000, 30)
    expected = ddr.PCA(3).fit(values).components_
    budget(800_000)
    model = ddr.PCA(3).fit(da.from_array(values, (4000, 1))[da.ones(4000, dtype=bool)])
    assert model.n_passes_ == 3  # count, copy, covariance
    assert_allclose(model.components_, expected, atol=1e-9)


def test_blocks_are_never_cut_down_to_a_wrongly_declared_type(tmp_path):
    X = da.from_array(counts().astype(int), 40).map_blocks(np.log1p, dtype=int)
    for use in (ddr.PCA(2).fit, lambda Z: ddr.write_embedding(Z, tmp_path)):
        with pytest.raises(ddr.InputError, match="declares int64, but has blocks of float64"):
            use(X)


def test_a_result_lines_up_with_the_rows_of_from_zarr():
    X = da.from_zarr(stored(decaying(), {}, (20, 12)))
    assert ddr.PCA(2).fit_transform(X).chunks[0] == X.chunks[0]
