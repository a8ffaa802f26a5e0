import gc
import os
import signal
import tempfile
from pathlib import Path
from threading import main_thread

import dask
import dask.array as da
import dask.threaded
import pytest
from distributed import Client
from hypothesis import settings

from dask_dimred.cli import main
from dask_dimred.storage.scratch import Scratch
from tests.support.clusters import local_cluster
from tests.support.data import decaying, stored

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

# These stand for the command in the quick tests.
QUICK_COMMANDS = ("test_commands.py", "test_jobs.py")
# Sweeps over every method or back end, and over many kinds of store. Other files test each briefly.
SWEEPS = (
    *("contract/test_bad_values.py", "contract/test_laziness.py", "contract/test_results.py"),
    *("contract/test_missing_samples.py", "contract/test_sklearn_checks.py"),
    *("engine/test_cluster.py", "exchange/test_parameters.py", "io/test_coordinates.py"),
    *("neighbors/test_back_ends.py", "neighbors/test_graph.py", "neighbors/test_growth.py"),
    *("neighbors/test_routing.py", "supervised/test_labels.py", "supervised/test_learners.py"),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow the sweeps, and what needs pynndescent, S3, worker processes or real data."""
    for item in items:
        if "nndescent" in item.name or "other_metrics" in item.name:
            item.add_marker(pytest.mark.xdist_group("pynndescent"))  # one process compiles it
        if item.path.as_posix().endswith(SWEEPS):
            item.add_marker(pytest.mark.slow)
        needs = set(getattr(item, "fixturenames", ()))
        needs -= {"run"} if item.path.name in QUICK_COMMANDS else set()
        if item.get_closest_marker("xdist_group") or needs & {"client", "real_data", "run"}:
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    """Spare each later collection of garbage the libraries and the tests, which stay anyway."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def _ctrl_c():
    """A suite that was started in the background inherits an order to ignore Ctrl-C."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def scratch(tmp_path_factory):
    """The folder that holds this test's scratch files."""
    folder = Path(tempfile.mkdtemp(prefix="scratch", dir=tmp_path_factory.getbasetemp()))
    with dask.config.set({"dimred.scratch": str(folder)}):
        yield folder


@pytest.fixture(autouse=True)
def _no_task_outlives_its_test():
    """After a lazy result fails, Dask leaves its other tasks running.

    One that makes Numba compile would swap the warning filters of the next test.
    """
    yield
    pools = [dask.threaded.default_pool, *dask.threaded.pools.pop(main_thread(), {}).values()]
    dask.threaded.default_pool = None
    for pool in filter(None, pools):
        pool.shutdown()


@pytest.fixture
def small_blocks():
    """Keep small chunks from being merged into one block, so that tests cross block borders."""
    with dask.config.set({"dimred.block-size": 1000}):
        yield


@pytest.fixture
def budget():
    """Call this with the bytes that one task may use."""
    with dask.config.set({"num_workers": 2, "dimred.memory-limit": None}):
        yield lambda nbytes: dask.config.set({"dimred.memory-limit": 2 * nbytes})


@pytest.fixture(scope="session")
def cluster():
    with local_cluster(2) as running:
        yield running


@pytest.fixture
def client(cluster):
    """An active client of two worker processes."""
    with Client(cluster.scheduler_address) as active:
        yield active


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("DIMRED_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("DIMRED_TEST_DATA does not name a folder with the real stores")
    return Path(folder)


@pytest.fixture(params=["memory", "lazy"])
def form(request):
    """Turns rows into what a test fits."""
    return (lambda X: X) if request.param == "memory" else lambda X: da.from_array(X, (317, -1))


@pytest.fixture
def run(tmp_path, monkeypatch, capsys, cluster):
    """Run a command line in a folder that holds `x.zarr`. Give its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    stored(decaying(), "x.zarr", (25, 12))

    def call(line, joined=True):
        try:
            status = main(line.split() + ["--scheduler", cluster.scheduler_address] * joined)
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def peak_scratch(scratch, monkeypatch):
    """Call this for the most bytes that the scratch folder has held."""
    sizes, close = [], Scratch.close

    def measure():
        sizes.append(sum(path.stat().st_size for path in scratch.rglob("*") if path.is_file()))
        return max(sizes)

    monkeypatch.setattr(Scratch, "close", lambda self: (measure(), close(self)))
    return measure
