"""`plan` against the fit, and on a store of a terabyte."""

import sys
import tracemalloc

import anndata
import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import zarr
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from zarr.storage import LocalStore

import dask_dimred as ddr
from benchmarks.plans import WORK, compared, idle_worker, labelled
from benchmarks.rolls import Roll
from dask_dimred.cluster.budget import assuming, budget_of_workers
from dask_dimred.planning.forecast import forecast
from tests.support.counting import assert_counts_as_planned, counting
from tests.support.data import decaying, sheet, sparse_blocks, stored
from tests.support.fields import write_cells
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


@pytest.mark.parametrize("estimator", [*METHODS[:2], METHODS[4], METHODS[12]], ids=repr)
@pytest.mark.usefixtures("small_blocks")
def test_the_tasks_and_requests_of_passes(estimator, tmp_path):
    X = stored(decaying(600), tmp_path, (10, 12))
    assert_counts_as_planned(estimator, X, np.arange(600) % 3, factor=1.2)


@pytest.mark.parametrize("solver", ["full", "gram"])
def test_the_tasks_and_requests_of_passes_over_a_copy(solver, tmp_path, budget):
    tall = decaying(4000, 30)
    X = (
        stored(tall, tmp_path, (4000, 1))
        if solver == "full"
        else stored(tall.T, tmp_path, (1, 4000))
    )
    budget(800_000 if solver == "full" else 1_100_000)
    assert ddr.plan(ddr.PCA(2, svd_solver=solver), X).scratch >= X.nbytes
    assert_counts_as_planned(ddr.PCA(2, svd_solver=solver), X, factor=1.1)


@pytest.mark.parametrize("estimator", [METHODS[11], METHODS[13]], ids=repr)
@pytest.mark.usefixtures("small_blocks")
def test_the_tasks_and_requests_of_learning_from_labels(estimator, tmp_path):
    X = stored(decaying(300), tmp_path, (10, 12))
    assert_counts_as_planned(estimator, X, np.arange(300) % 3, factor=1.5)


@pytest.mark.parametrize(("centres", "fan_out"), [(1024, 128), (4, 128), (1024, 4)])
def test_the_counts_and_the_scratch_of_a_search_for_all_rows(
    centres, fan_out, tmp_path, monkeypatch, scratch
):
    """Few centres make the build divide its buckets, and a small fan-out brings relays."""
    monkeypatch.setattr("dask_dimred.neighbors.build_costs._MOST_CENTRES", (centres, centres))
    monkeypatch.setattr("dask_dimred.engine.compute.shuffle.FAN_OUT", fan_out)
    X = stored(sheet(4000, 16), tmp_path, (400, 16))
    search = ddr.NearestNeighbors(n_neighbors=10, algorithm="partition", random_state=0)

    def held():
        return sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file())

    with dask.config.set({"dimred.block-size": "30kB"}):
        found = forecast([search], X, None, written=True)
        with counting() as counted:
            search.fit(X)
            before, result = held(), search.kneighbors(return_distance=False)
            result.compute()
    assert found.tasks / 1.5 < counted.tasks.total() < found.tasks * 1.5
    assert found.requests / 2 < counted.requests.total() < found.requests * 2
    assert found.stages[-1].scratch == pytest.approx(held() - before, rel=0.2)


@pytest.mark.parametrize(
    "estimator", [METHODS[1], ddr.NearestNeighbors(algorithm="brute")], ids=repr
)
@pytest.mark.usefixtures("small_blocks")
def test_one_thread_and_a_hundred_get_the_same_tasks(estimator, tmp_path):
    X, found = stored(decaying(1200, 4), tmp_path, (30, 4)), []
    for threads in (1, 100):
        with assuming(budget_of_workers([(2 * 10**9, 1)] * threads)), counting() as counted:
            model = clone(estimator).fit(X)
            if hasattr(model, "kneighbors"):
                dask.compute(model.kneighbors(), model.kneighbors(X))
        found.append(counted.tasks)
    assert found[0] == found[1]


@pytest.mark.parametrize(("n", "workers"), [(5000, 4), (2 * 10**6, 16), (10**7, 100)])
def test_a_fit_that_starts_on_one_worker_has_batches_for_many(n, workers):
    X = da.ones((n, 32), chunks=(50_000, 32), dtype=np.float32)
    one_worker = budget_of_workers([(16 * 10**9, 1)])
    with dask.config.set({"dimred.scratch": "memory://plans"}), assuming(one_worker):
        found = ddr.plan(ddr.LocallyLinearEmbedding(eigen_solver="landmark"), X)
    (tasks,) = (stage.tasks for stage in found.stages if stage.name == "find-neighbours")
    assert tasks / -(-tasks // workers) >= 0.7 * workers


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


@pytest.mark.parametrize("algorithm", ["brute", "partition"])
@pytest.mark.parametrize("entries", [20, 2000])
def test_the_scratch_of_an_index_of_wide_sparse_rows(entries, algorithm, tmp_path, peak_scratch):
    rows = sp.random(300, 20_000, entries / 20_000, "csr", np.float32, np.random.default_rng(0))
    write_cells(anndata.AnnData(rows), tmp_path / "x", values_in_chunk=10**5)
    X, search = ddr.open_matrix(tmp_path / "x", "X"), ddr.NearestNeighbors(algorithm=algorithm)
    planned = ddr.plan(search, X).scratch
    search.fit(X)
    assert planned / 1.5 < peak_scratch() <= planned


def test_a_plan_says_that_it_cannot_count_sparse_chunks():
    found = ddr.plan(ddr.NearestNeighbors(), sparse_blocks(decaying(), (50, 12)))
    assert "scratch space of their index is left out" in repr(found)


@pytest.mark.parametrize("centres", [1024, 8])
@pytest.mark.slow
def test_the_scratch_and_the_client_of_an_index(
    centres, client, tmp_path, peak_scratch, monkeypatch
):
    monkeypatch.setattr("dask_dimred.neighbors.build_costs._MOST_CENTRES", (centres, centres))
    monkeypatch.setattr("dask_dimred.planning.forecast._CODE_BYTES", 0)
    X = stored(sheet(20_000, 256, dtype=np.float32), tmp_path, (2000, 256))
    search = ddr.NearestNeighbors(algorithm="partition", random_state=0)
    with dask.config.set({"dimred.block-size": "300kB"}):
        clone(search).fit(X[:1500])  # this loads the kernels
        found = ddr.plan(search, X)
        tracemalloc.start()
        try:
            search.fit(X)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert found.scratch / 1.5 < peak_scratch() <= found.scratch
    assert found.client_memory / 3 < peak <= found.client_memory


@pytest.mark.parametrize("task", [2_000_000, 3_000_000], ids=["surely", "perhaps"])
@pytest.mark.slow
def test_isomap_on_a_sample(task, tmp_path, budget, peak_scratch):
    stored(sheet(16_000, 64), tmp_path, (200, 64))
    store = WatchedStore(LocalStore(tmp_path, read_only=True))
    X, model = ddr.open_matrix(store), ddr.Isomap(n_neighbors=10, n_landmarks=10, random_state=0)
    budget(task)
    found = ddr.plan(model, X)
    with counting() as counted:
        assert model.fit(X).n_samples_in_graph_ < 16_000
    assert 0.8 < found.tasks / counted.tasks.total() < 3
    assert 0.8 < found.requests / counted.requests.total() < 3
    assert found.passes[1] == store.reads["c/0/0"]
    assert found.scratch / 2 < peak_scratch() <= found.scratch


@pytest.mark.parametrize("threads", [1, 4])
def test_a_billion_wide_rows_need_little_in_the_client_and_few_requests(threads, tmp_path):
    X = zarr.create_array(tmp_path, shape=(10**9, 768), chunks=(20_000, 768), dtype="f4")
    settings = {"dimred.scratch": "memory://plans", "dimred.absent-chunks": "ignore"}
    with dask.config.set(settings), assuming(budget_of_workers([(16 * 10**9, threads)] * 100)):
        found = forecast([ddr.NearestNeighbors(n_neighbors=15)], X, None, written=True)
    assert found.client_memory < 2 * 10**9
    assert found.worker_memory < 12 * 10**9
    assert found.scratch > 3 * X.nbytes
    assert 10**6 < found.requests < 50 * 10**6
    assert 10**4 < found.tasks < 200_000


@pytest.mark.parametrize("method", [ddr.LocallyLinearEmbedding, ddr.SpectralEmbedding])
def test_a_plan_says_when_the_exact_eigensolver_would_dominate(method):
    def said(n, workers, solver):
        with assuming(budget_of_workers([(16 * 10**9, 1)] * workers)):
            found = ddr.plan(method(eigen_solver=solver), da.ones((n, 32), chunks=(10**4, 32)))
        return "eigen_solver='landmark' uses them all" in repr(found)

    assert said(200_000, 16, "auto")
    assert said(200_000, 16, "exact")
    assert not said(200_000, 16, "landmark")
    assert not said(200_000, 1, "auto")
    assert not said(5000, 16, "auto")


def test_a_plan_shows_as_text_and_as_html():
    found = ddr.plan(make_pipeline(ddr.StandardScaler(), ddr.PCA(2)), decaying())
    assert found.passes == (2, 2)
    assert "- Solver covariance_eigh for 120 x 12" in repr(found)
    assert repr(found).split()[-2:] == [str(found.tasks), "-"]
    assert (found.to_dict()["tasks"], found.to_dict()["requests"]) == (2, 0)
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
        if getattr(estimator, "svd_solver", "") != "gram":
            assert ddr.plan(estimator, terabyte, y).bytes_read[0] > 10**12


@pytest.mark.parametrize("model", [ddr.PCA(2), ddr.KernelPCA(2), ddr.Isomap()], ids=repr)
@pytest.mark.slow
def test_a_pass_over_a_terabyte_has_under_100_000_tasks(model, terabyte, tmp_path):
    Z = clone(model).fit(decaying(50, 512, dtype=np.float32)).transform(terabyte)
    assert 1000 < tasks_in(lambda: clone(model).fit(terabyte)) < 100_000
    assert 1000 < tasks_in(lambda: ddr.write_embedding(Z, tmp_path / "out")) < 100_000
