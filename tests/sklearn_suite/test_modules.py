"""scikit-learn's own test modules, from the installed package, with our classes swapped in."""

import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.sklearn_suite.plugin import differences, matches

MODULES = [
    "sklearn.decomposition.tests.test_pca",
    "sklearn.decomposition.tests.test_truncated_svd",
    "sklearn.decomposition.tests.test_kernel_pca",
    "sklearn.manifold.tests.test_classical_mds",
    "sklearn.manifold.tests.test_isomap",
    "sklearn.manifold.tests.test_locally_linear",
    "sklearn.tests.test_discriminant_analysis",
    "sklearn.neighbors.tests.test_nca",
]

pytestmark = pytest.mark.xdist_group("sklearn")


def outcome(case):
    if case.find("failure") is not None or case.find("error") is not None:
        return "failed"
    if (skipped := case.find("skipped")) is not None:
        return "listed" if skipped.get("type") == "pytest.xfail" else "skipped"
    return "passed" if int(case.find("properties/property").get("value")) else "fitted nothing"


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    """The finished process, and the tests that it reported."""
    folder = tmp_path_factory.mktemp("sklearn")
    line = [sys.executable, "-m", "pytest", "-c", Path(__file__).with_name("pytest.ini")]
    line += ["-q", "--tb=short", f"--junitxml={folder / 'report.xml'}", "--pyargs", *MODULES]
    done = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    return done, list(ElementTree.parse(folder / "report.xml").iter("testcase"))


def test_each_passes_or_fails_as_listed(suite):
    done, _ = suite
    assert done.returncode == 0, done.stdout[-20_000:]


@pytest.mark.parametrize("module", [module.rpartition(".")[2] for module in MODULES])
def test_the_lists_name_only_tests_that_exist(suite, module):
    names = [case.get("name") for case in suite[1] if case.get("file").endswith(f"{module}.py")]
    patterns = [pattern for listed in differences(module) for pattern in listed["tests"]]
    assert names
    assert not [each for each in patterns if not any(matches(name, each) for name in names)]


def test_four_in_five_of_those_that_fit_our_classes_pass(suite):
    counts = Counter(map(outcome, suite[1]))
    assert counts["passed"] >= 4 * (counts["listed"] + counts["failed"]), counts
