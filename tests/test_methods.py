"""The table of methods agrees with the classes, and with the names that type checkers see."""

import ast
import dataclasses
import inspect
import subprocess
import sys

import pytest
from sklearn import decomposition, discriminant_analysis
from sklearn.utils import get_tags

import dask_dimred as ddr
from dask_dimred.methods import METHODS, STORED_TYPES, load, method_of
from tests.support.data import classes


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_an_entry_agrees_with_its_class(method):
    estimator = getattr(ddr, method.class_name)()
    assert method_of(estimator) is method
    assert get_tags(estimator).target_tags.required == (method.needs == "labels")
    assert hasattr(estimator, "transform") == (method.gives in ("components", "features"))
    assert hasattr(type(estimator), "embedding_") == method.placed_by_fit
    assert method.stores.items() <= STORED_TYPES.items()


def test_the_stored_types_are_dataclasses():
    assert all(dataclasses.is_dataclass(load(path)) for path in STORED_TYPES.values())


def test_type_checkers_see_every_name_that_loads_on_first_use():
    (block,) = (node for node in ast.parse(inspect.getsource(ddr)).body if type(node) is ast.If)
    seen = {}
    exec(ast.unparse(block.body), seen)
    eager = {"InputError", "LeftOutWarning", "QualityWarning", "RunError", "__version__"}
    for name in set(ddr.__all__) - eager:
        assert seen.get(name) is getattr(ddr, name), f"Import {name} in dask_dimred/__init__.py"


def test_the_table_and_the_help_load_nothing_heavy():
    code = "import sys, dask_dimred.cli; assert not {'numpy', 'dask', 'sklearn'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_subclass_has_its_bases_entry_and_another_librarys_is_told_by_its_attributes():
    assert method_of(type("Mine", (ddr.PCA,), {})()).name == "pca"
    X, y = classes(60, count=3)
    assert method_of(decomposition.FactorAnalysis(1).fit(X)).linear
    assert not method_of(discriminant_analysis.LinearDiscriminantAnalysis().fit(X, y)).linear
