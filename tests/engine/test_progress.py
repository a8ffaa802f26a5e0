import io
import logging
import sys
import time

import dask
import dask.array as da
import pytest

import dask_dimred as ddr
from dask_dimred.cluster import progress
from tests.support.data import decaying

pytestmark = pytest.mark.usefixtures("small_blocks")


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def X(monkeypatch):
    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    monkeypatch.setattr(progress, "_POLL_SECONDS", 0.01)
    return da.from_array(decaying(), (20, 12))


@pytest.mark.parametrize(("mode", "shown"), [("auto", True), ("off", False), ("log", False)])
def test_a_terminal_gets_a_bar(X, monkeypatch, mode, shown):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with dask.config.set({"dimred.progress": mode}):
        ddr.PCA(2).fit(X)
    assert ("covariance (pass 1): 100%" in sys.stderr.getvalue()) == shown


def test_a_log_gets_plain_lines(X, caplog, capsys):
    with caplog.at_level(logging.INFO, "dask_dimred"):
        ddr.PCA(2).fit(X)
    assert "covariance (pass 1): 3 of 6 tasks" in caplog.text
    assert "covariance (pass 1): done in" in caplog.text
    assert capsys.readouterr().err == ""


def test_a_cluster_is_followed_while_it_works(X, caplog, client):
    slow = X.map_blocks(lambda block: time.sleep(0.2) or block, meta=X._meta)
    with caplog.at_level(logging.INFO, "dask_dimred"):
        ddr.PCA(2).fit(slow)
    assert any(f": {done} of 6 tasks" in caplog.text for done in range(1, 6))


@pytest.mark.parametrize("name", ["progress", "block-size", "memory-limit"])
def test_a_wrong_setting_is_named(X, name):
    with dask.config.set({f"dimred.{name}": "plenty"}):  # noqa: SIM117
        with pytest.raises(ddr.InputError, match=f"dimred.{name} is 'plenty'"):
            ddr.PCA(2).fit(X)
