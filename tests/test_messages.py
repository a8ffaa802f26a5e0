"""What all errors and warnings have in common: their language, and the classes that they show."""

import ast
import errno
import pickle
import re
import traceback
import warnings
from pathlib import Path

import pytest
from distributed.core import error_message
from sklearn.exceptions import ConvergenceWarning

import dask_dimred as ddr
from dask_dimred.engine.fit.estimator import NotConvergedWarning
from dask_dimred.errors import MissingStoreError, OutputExistsError, ScratchError
from dask_dimred.storage.urls import ServiceError

PACKAGE = Path(ddr.__file__).parent


def sentences(node):
    """Yield the texts in some code that have a space in them, less the docstrings."""
    if isinstance(node, ast.JoinedStr):
        text = "".join(at.value if isinstance(at, ast.Constant) else "{}" for at in node.values)
        yield from [text] * (" " in text)
    if isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value:
        yield node.value
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        for child in ast.iter_child_nodes(node):
            yield from sentences(child)


@pytest.fixture(scope="module")
def texts():
    return {
        (path.relative_to(PACKAGE).as_posix(), text)
        for path in PACKAGE.rglob("*.py")
        for text in sentences(ast.parse(path.read_text("utf-8")))
    }


def test_only_the_command_speaks_of_flags(texts):
    flag = re.compile(r"(?<!\w)--[a-z]|\b(INPUT|OUTPUT)\b|\b(input|output|cluster)\.[a-z]")
    found = {(path, text) for path, text in texts if flag.search(text)}
    assert len(found) > 20  # so the search works
    assert not [each for each in found if not each[0].startswith("cli/")]


@pytest.mark.parametrize(
    ("kind", "shown"),
    [
        (ddr.InputError, "InputError"),
        (MissingStoreError, "InputError"),
        (OutputExistsError, "InputError"),
        (ScratchError, "InputError"),
        (ServiceError, "RunError"),
        (NotConvergedWarning, "QualityWarning"),
        (ddr.LeftOutWarning, "LeftOutWarning"),
    ],
)
def test_a_traceback_shows_the_public_class_and_a_pickle_keeps_the_own(kind, shown):
    error = kind("Why.")
    error.detail = 3
    from_a_worker = pickle.loads(error_message(error)["exception"].data)
    for copy in (error, pickle.loads(pickle.dumps(error)), from_a_worker):
        assert traceback.format_exception_only(copy) == [f"dask_dimred.{shown}: Why.\n"]
        assert (type(copy), copy.detail) == (kind, 3)
        assert isinstance(copy, getattr(ddr, shown))


def test_built_in_classes_still_catch_and_filter(tmp_path):
    with pytest.raises(FileNotFoundError):
        ddr.open_matrix(tmp_path / "absent.zarr")
    full = ServiceError("No room.")
    full.errno = errno.ENOSPC
    assert pickle.loads(pickle.dumps(full)).errno == errno.ENOSPC
    assert "QualityWarning: Slow." in warnings.formatwarning("Slow.", NotConvergedWarning, "", 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        warnings.warn("Slow.", NotConvergedWarning, stacklevel=1)


def test_the_subclass_of_a_user_keeps_its_name():
    class Mine(ddr.InputError):
        pass

    assert (Mine.__module__, Mine.__name__) == (__name__, "Mine")
