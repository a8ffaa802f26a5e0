"""The package as a whole."""

import subprocess
import sys
import uuid
import warnings

import cloudpickle
import dask
import pytest
from matplotlib.figure import Figure
from zarr.storage import MemoryStore

import dask_dimred as ddr
from dask_dimred.numerics.search import nndescent
from tests.contract.cases import CASES, labels
from tests.support.data import decaying, stored

GLOBAL_STATE = """
import copy, logging, os, sys, warnings
import dask, dask.array, distributed, numpy, scipy.linalg, sklearn.pipeline, threadpoolctl, zarr

def state():
    return copy.deepcopy([
        dask.config.config, zarr.config.config, dict(os.environ), numpy.geterr(),
        threadpoolctl.threadpool_info(), logging.root.level, len(logging.root.handlers),
        sklearn.get_config(), len(warnings.filters),
    ])

before = state()
from dask_dimred import *
assert state() == before
assert "pynndescent" not in sys.modules
"""

LOAD_TASKS = """
import pathlib, pickle, sys
sys.modules["sklearn"] = None  # so that the traceback shows who asks for it
for path in pathlib.Path(sys.argv[1]).iterdir():
    pickle.loads(path.read_bytes())
"""


def run(code, *arguments):
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_importing_changes_no_global_setting():
    run(GLOBAL_STATE)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_tasks_need_no_scikit_learn_and_leave_the_warning_filters_alone(tmp_path, monkeypatch):
    """Take the graphs of every method as a worker gets them, and load them in a new process."""
    (graphs := tmp_path / "graphs").mkdir()
    running, catchers, catch_warnings = [], set(), warnings.catch_warnings

    def scheduler(graph, keys, **_):
        tasks = dict(graph.__dask_graph__() if hasattr(graph, "__dask_graph__") else graph)
        (graphs / uuid.uuid4().hex).write_bytes(cloudpickle.dumps(tasks))
        running.append(True)
        try:
            return dask.get(tasks, keys)
        finally:
            running.pop()

    class Watched(catch_warnings):
        def __enter__(self):
            if running:
                catchers.add(sys._getframe(1).f_globals["__name__"])
            return super().__enter__()

    monkeypatch.setattr(warnings, "catch_warnings", Watched)
    stored(decaying(), tmp_path / "x", (60, 12))
    with dask.config.set(scheduler=scheduler):
        X = ddr.open_matrix(tmp_path / "x")
        for name, case in CASES.items():
            model = case.fit(X)
            dask.compute(case.apply(model, X))
            ddr.save_model(model, store := MemoryStore())
            assert type(ddr.load_model(store)) is type(model), name
        Z = ddr.PCA(2).fit_transform(X)
        ddr.write_embedding(Z, tmp_path / "z")
        ddr.select_n_components(ddr.PCA(), X, labels(X), candidates=[1, 2])
        ddr.metrics.trustworthiness(X, Z)
        ddr.metrics.stress(X, Z)
        ddr.metrics.knn_accuracy(Z, labels(X))
        ddr.plot.embedding(Z, labels(X), ax=Figure().subplots())
    assert len(list(graphs.iterdir())) > len(CASES)
    assert not {name for name in catchers if name.startswith("dask_dimred")}
    run(LOAD_TASKS, graphs)


def test_silencing_a_library_spares_the_filters_that_another_thread_adds():
    def warn_from(module):
        warnings.warn_explicit("gaps", UserWarning, "file", 1, module=module)

    with nndescent._quietly():
        warn_from("pynndescent.pynndescent_")
        warnings.filterwarnings("ignore", module="elsewhere")
    warn_from("elsewhere")
    with pytest.raises(UserWarning, match="gaps"):
        warn_from("pynndescent.pynndescent_")


def test_every_public_name_resolves_and_is_documented():
    assert dir(ddr) == sorted(ddr.__all__)
    assert all(getattr(ddr, name).__doc__ for name in ddr.__all__)
    assert not hasattr(ddr, "Missing")
