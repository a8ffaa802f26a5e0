"""A pytest plugin that puts our classes in place of scikit-learn's, for its own test modules.

    python -m pytest -c tests/sklearn_suite/pytest.ini --pyargs sklearn.manifold.tests.test_isomap

A test that is known to fail is listed in `differences/`, in the file named as its module, with the
reason and the error that it ends in. It must then fail, and with that error.
"""

import re
import tomllib
from fnmatch import fnmatchcase
from functools import cache, wraps
from importlib import import_module
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn.utils import all_estimators

import dask_dimred as ddr

SWAPPED = {
    "sklearn.decomposition": ["PCA", "TruncatedSVD", "KernelPCA"],
    "sklearn.manifold": ["ClassicalMDS", "Isomap", "LocallyLinearEmbedding"],
    "sklearn.discriminant_analysis": ["LinearDiscriminantAnalysis"],
    "sklearn.neighbors": ["NeighborhoodComponentsAnalysis"],
}
NOT_OURS = re.compile("qda|array_api")

fits = []


def _same_seed():
    """Give all fits without a seed one seed, or rounding would decide tests that compare two."""
    return mock.patch("numpy.random.randint", np.random.RandomState(0).randint)


def _counted(fit):
    @wraps(fit)
    def counting(self, *arguments, **options):
        fits.append(type(self))
        with _same_seed():
            return fit(self, *arguments, **options)

    return counting


def pytest_configure():
    all_estimators()  # imports all of scikit-learn, whose modules so keep each other's classes
    for module, names in SWAPPED.items():
        for name in names:
            ours = getattr(ddr, name)
            ours.fit, ours.fit_transform = _counted(ours.fit), _counted(ours.fit_transform)
            setattr(import_module(module), name, ours)


@cache
def differences(module):
    path = Path(__file__).with_name("differences") / f"{module}.toml"
    return tomllib.loads(path.read_text())["difference"] if path.exists() else []


def matches(name, pattern):
    """Only `*` is special, since brackets hold a test's parameters."""
    return fnmatchcase(name, pattern.replace("[", "[[]"))


def difference_of(item):
    for listed in differences(item.path.stem):
        if any(matches(item.name, pattern) for pattern in listed["tests"]):
            return listed
    return None


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if not NOT_OURS.search(item.originalname)]
    for item in items:
        if listed := difference_of(item):
            item.add_marker(pytest.mark.xfail(reason=listed["reason"], strict=True))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item, call):
    """Fail a listed test that ends in another error, and note which tests fitted our classes."""
    if call.when == "call":
        item.user_properties.append(("fits", len(fits)))
        fits.clear()
    report = yield
    listed = difference_of(item)
    failed_as_listed = listed and call.excinfo and hasattr(report, "wasxfail")
    if failed_as_listed and not re.search(listed["error"], call.excinfo.exconly()):
        report.outcome = "failed"
        del report.wasxfail
    return report
