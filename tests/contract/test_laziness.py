"""When data are read, and how often."""

import pickle

import dask
import dask.array as da
import pytest
import zarr
from dask.array.utils import assert_eq
from numpy.testing import assert_allclose
from zarr.storage import LocalStore

import dask_dimred as ddr
from tests.contract.cases import every_case
from tests.support.data import decaying, masked, stored
from tests.support.stores import WatchedStore

pytestmark = pytest.mark.usefixtures("small_blocks")


@pytest.fixture
def watched(tmp_path):
    stored(decaying(), tmp_path / "x.zarr", (25, 5))
    return WatchedStore(LocalStore(tmp_path / "x.zarr", read_only=True))


def test_the_watched_store_counts_reads_also_through_a_pickle(watched):
    zarr.open_array(pickle.loads(pickle.dumps(watched)), mode="r")[:]
    assert len(watched.reads) == 15
    assert set(watched.reads.values()) == {1}


@every_case
@pytest.mark.parametrize("change", [lambda X: X, lambda X: X + 1], ids=["stored", "derived"])
def test_fit_and_transform_read_each_chunk_as_often_as_documented(case, watched, change):
    X = change(ddr.open_matrix(watched))
    model = case.fit(X)
    passes = case.passes(model) if callable(case.passes) else case.passes
    assert model.n_passes_ == passes
    assert len(watched.reads) == 15
    assert set(watched.reads.values()) == {passes}
    case.apply(model, X).compute()
    assert set(watched.reads.values()) == {passes + 1}


@every_case
def test_a_fitted_model_never_returns_to_its_training_store(case, watched, tmp_path):
    X = ddr.open_matrix(watched)
    model = case.fit(X)
    watched.break_()
    with pytest.raises(ddr.RunError, match="this store is gone"):
        X.compute()
    ddr.save_model(model, tmp_path / "model.zarr")
    loaded = ddr.load_model(tmp_path / "model.zarr")
    assert_allclose(case.apply(loaded, decaying()), case.expected(decaying()), atol=1e-9)
    assert_eq(case.apply(loaded, da.from_array(decaying(), 50)), case.apply(model, decaying()))


@every_case
def test_building_a_transform_computes_nothing(case, watched):
    def refuse(*_, **__):
        raise AssertionError("something was computed")

    model = case.fit(decaying())
    with dask.config.set(scheduler=refuse):
        for X in (ddr.open_matrix(watched), zarr.open_array(watched, mode="r"), masked(decaying())):
            Z = case.apply(model, X)
            assert isinstance(model.inverse_transform(Z) if case.inverts else Z, da.Array)
        with pytest.raises(AssertionError, match="something was computed"):
            case.fit(X)
    assert not watched.reads


@every_case
@pytest.mark.parametrize(("dtype", "chunks"), [("f4", (35, 5)), ("f8", (50, 12)), ("i2", (35, 5))])
def test_a_lazy_result_declares_its_true_type_and_chunks(case, dtype, chunks):
    values = (decaying() * 100).astype(dtype)
    model = case.fit(values)
    X = da.from_array(values, chunks)
    Z = case.apply(model, X)
    assert_eq(Z, case.apply(model, values), atol=1e-3)
    if case.inverts:
        assert Z.chunks[0] == X.chunks[0]
        assert_eq(model.inverse_transform(Z), model.inverse_transform(Z.compute()), atol=1e-3)


@every_case
def test_on_worker_processes(case, client, tmp_path):
    values = decaying()
    stored(values, tmp_path / "x.zarr", (25, 5))
    Z = case.fit_apply(ddr.open_matrix(tmp_path / "x.zarr"))
    ddr.write_embedding(Z, tmp_path / "out.zarr")
    assert_allclose(zarr.open(tmp_path / "out.zarr")["embedding"], case.expected(values), atol=1e-9)
    groups = client.run_on_scheduler(lambda dask_scheduler: list(dask_scheduler.task_prefixes))
    assert any("write-embedding" in name for name in groups)
