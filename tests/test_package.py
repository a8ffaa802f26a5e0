"""The package as a whole."""

import subprocess
import sys

import dask_dimred as ddr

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

WORKER_IMPORTS = """
import sys
import dask_dimred.engine.compute.maps, dask_dimred.io, dask_dimred.numerics.gram
import dask_dimred.neighbors.answers, dask_dimred.neighbors.building, dask_dimred.neighbors.queries
assert "sklearn" not in sys.modules
"""


def run(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_importing_changes_no_global_setting():
    run(GLOBAL_STATE)


def test_what_workers_import_leaves_out_scikit_learn():
    run(WORKER_IMPORTS)


def test_every_public_name_resolves_and_is_documented():
    assert dir(ddr) == sorted(ddr.__all__)
    assert all(getattr(ddr, name).__doc__ for name in ddr.__all__)
    assert not hasattr(ddr, "Missing")
