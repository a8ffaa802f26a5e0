"""`plan` against the fit, and on a store of a terabyte."""

import sys

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from zarr.storage import LocalStore

import dask_dimred as ddr
from benchmarks.plans import WORK, compared, idle_worker, labelled
from benchmarks.rolls import Roll
from tests.support.data import decaying, stored
from tests.support.stores import WatchedStore

METHODS = [
    ddr.StandardScaler(),
    *(ddr.PCA(2, svd_solver=name) for name in ("auto", "gram", "randomized", "full")),
    ddr.TruncatedSVD(2),
    ddr.KernelPCA(2, n_landmarks=40),
    ddr.ClassicalMDS(n_landmarks=40),
    ddr.Isomap(n_landmarks=40),
    ddr.LocallyLinearEmbedding(n_landmarks=40),
    ddr.NearestNeighbors(),
    ddr.KNeighborsClassifier(),
    ddr.LinearDiscriminantAnalysis(shrinkage="auto"),
    ddr.NeighborhoodComponentsAnalysis(2, max_iter=3),
    ddr.LargeMarginNearestNeighbor(2, max_iter=3),
]
INDEXING = (ddr.LocallyLinearEmbedding, ddr.NearestNeighbors, ddr.KNeighborsClassifier)
pytestmark = pytest.mark.filterwarnings("ignore::dask_dimred.QualityWarning")


@pytest.mark.parametrize("estimator", METHODS, ids=repr)
def test_the_passes_are_those_of_the_fit(estimator, tmp_path):
    stored(decaying(), tmp_path, (25, 12))
    store, y = WatchedStore(LocalStore(tmp_path, read_only=True)), np.arange(120) % 3
    X = ddr.open_matrix(store)
    found = ddr.plan(estimator, X, y)
    assert not any(key.startswith("c/") for key in store.reads)
    clone(estimator).fit(X, y)
    assert found.solver
    least, most = found.passes
    assert least <= store.reads["c/0/0"] <= most
    assert least == most or found.solver == "randomized"
    assert found.bytes_read[0] == least * X.nbytes


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read counters of Linux")
@pytest.mark.slow
def test_a_worker_stays_within_its_plan(tmp_path):
    run = compared(labelled(Roll(20_000, 1024).store(tmp_path)), "pca")
    assert run["planned"] / 5 <= run["peak"] - idle_worker() <= run["planned"]
    assert run["planned passes"] == [run["passes"]] * 2


@pytest.mark.parametrize("name", WORK)
@pytest.mark.usefixtures("small_blocks")
def test_a_second_worker_gets_work(name, client):
    def executed():
        return np.array(
            [*client.run(lambda dask_worker: dask_worker.state.executed_count).values()]
        )

    before = executed()
    WORK[name](client, da.from_array(decaying(600, 60, ratio=0.9), (20, 60)))
    assert min(executed() - before) > 1


def test_a_plan_shows_as_text_and_as_html():
    found = ddr.plan(make_pipeline(ddr.StandardScaler(), ddr.PCA(2)), decaying())
    assert found.passes == (2, 2)
    assert "- Solver covariance_eigh for 120 x 12" in repr(found)
    assert "moments &gt; covariance_eigh" in found._repr_html_()
    assert "n_passes<td>1" in ddr.PCA(2).fit(decaying())._repr_mimebundle_()["text/html"]


def test_what_cannot_be_planned(budget):
    X = da.ones((10**6, 5000), chunks=(100, 5000))
    budget(100 * 2**20)
    with pytest.raises(ddr.InputError, match=r"needs .* MiB .* has 100.00 MiB .*randomized"):
        ddr.plan(ddr.PCA(2, svd_solver="covariance_eigh"), X)
    with pytest.raises(ddr.InputError, match="must_link, cannot_link"):
        ddr.plan(ddr.PairwiseMetricLearner(), decaying())
    assert ddr.plan(ddr.PairwiseMetricLearner(), decaying(), ([[0, 1]], [[0, 2]])).passes == (1, 1)
    with pytest.raises(ddr.InputError, match="compute_chunk_sizes"):
        ddr.plan(ddr.PCA(2), X[X[:, 0] > 0])


class Counted(Exception):
    pass


def tasks_in(work):
    def count(graph, *_, **__):
        raise Counted(len(dict(getattr(graph, "__dask_graph__", lambda: graph)())))

    with dask.config.set(scheduler=count), pytest.raises(Counted) as stop:
        work()
    return stop.value.args[0]


@pytest.fixture
def terabyte(tmp_path, budget):
    """Scratch space at a URL is not measured, so this disk's size refuses nothing."""
    zarr.create_array(tmp_path / "x", shape=(490_000_000, 512), chunks=(20_000, 512), dtype="f4")
    budget(6 * 10**9)
    with dask.config.set({"dimred.scratch": "memory://plans", "dimred.absent-chunks": "ignore"}):
        yield ddr.open_matrix(tmp_path / "x")


@pytest.mark.slow
def test_each_method_has_a_plan_for_a_terabyte(terabyte):
    y = da.zeros(len(terabyte), dtype=int, chunks=10**5)
    for estimator in METHODS:
        if isinstance(estimator, INDEXING):
            with pytest.raises(ddr.InputError, match=r"GiB .* GiB.* with PCA"):
                ddr.plan(estimator, terabyte, y)
            estimator = make_pipeline(ddr.PCA(50), estimator)
        if getattr(estimator, "svd_solver", "") != "gram":
            assert ddr.plan(estimator, terabyte, y).bytes_read[0] > 10**12


@pytest.mark.parametrize("model", [ddr.PCA(2), ddr.KernelPCA(2), ddr.Isomap()], ids=repr)
@pytest.mark.slow
def test_a_pass_over_a_terabyte_has_under_100_000_tasks(model, terabyte, tmp_path):
    Z = clone(model).fit(decaying(50, 512, dtype=np.float32)).transform(terabyte)
    assert 1000 < tasks_in(lambda: clone(model).fit(terabyte)) < 100_000
    assert 1000 < tasks_in(lambda: ddr.write_embedding(Z, tmp_path / "out")) < 100_000
