"""What all errors and warnings have in common: their language, and the classes that they show."""

import errno
import pickle
import traceback
import warnings

import pytest
from distributed.core import error_message
from sklearn.exceptions import ConvergenceWarning

import dask_dimred as ddr
from dask_dimred.engine.fit.estimator import NotConvergedWarning
from dask_dimred.errors import MissingStoreError, OutputExistsError, ScratchError
from dask_dimred.storage.urls import ServiceError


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
