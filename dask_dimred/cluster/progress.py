"""Showing how far a computation is: a bar in a terminal or a notebook, and lines in a log."""

import contextlib
import itertools
import logging
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import distributed
from dask.callbacks import Callback

from dask_dimred import settings

logger = logging.getLogger(__name__)

_QUIET_SECONDS = 0.5  # work that ends sooner shows no bar
_POLL_SECONDS = 0.25
_LOG_SECONDS = 10.0


@dataclass
class _Whole:
    title: str
    steps: int = 0
    logged: bool = False


_whole: ContextVar[_Whole | None] = ContextVar("whole", default=None)


def _log_end(title: str, started: float) -> None:
    logger.info("%s: done in %.1f s", title, time.monotonic() - started)


@contextlib.contextmanager
def as_one(title: str) -> Iterator[None]:
    """Show the body's computations as steps of one piece of work, which ends with one line."""
    token, started = _whole.set(whole := _Whole(title)), time.monotonic()
    try:
        yield
    finally:
        _whole.reset(token)
    if whole.logged:
        _log_end(title, started)


def _is_interactive() -> bool:
    ipython = sys.modules.get("IPython")
    in_notebook = ipython is not None and hasattr(ipython.get_ipython(), "kernel")
    return in_notebook or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def _bar(title: str, total: int) -> Iterator[Callable[[int], None]]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # without ipywidgets, tqdm complains and then draws text
        from tqdm.auto import tqdm

    with tqdm(desc=title, total=total, unit="task", delay=_QUIET_SECONDS, miniters=0) as bar:
        yield lambda done: bar.update(done - bar.n)


@contextlib.contextmanager
def _lines(title: str, total: int) -> Iterator[Callable[[int], None]]:
    started = last = time.monotonic()

    def show(done: int) -> None:
        nonlocal last
        if done < total and time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            logger.info("%s: %d of %d tasks after %.0f s", title, done, total, last - started)

    yield show
    if whole := _whole.get():
        whole.logged = True
    else:
        _log_end(title, started)


def _is_no_poll(record: logging.LogRecord) -> bool:
    return record.args != (_unfinished.__name__,)


def _unfinished(group: str, dask_scheduler: Any) -> int | None:
    # Dask logs each such call, which would fill the scheduler's log with four lines a second.
    logging.getLogger("distributed.worker").addFilter(_is_no_poll)
    tasks = dask_scheduler.task_groups.get(group)
    active = ("waiting", "queued", "no-worker", "processing")
    return None if tasks is None else sum(tasks.states[state] for state in active)


@contextlib.contextmanager
def _poll(
    client: distributed.Client, group: str, total: int, show: Callable[[int], None]
) -> Iterator[None]:
    """Ask the scheduler from a thread. Futures would keep every partial result in memory."""
    stop = threading.Event()

    def watch() -> None:
        with contextlib.suppress(Exception):  # the computation itself reports a lost scheduler
            while not stop.wait(_POLL_SECONDS):
                left = client.run_on_scheduler(_unfinished, group)
                if left is not None and not stop.is_set():
                    show(total - left)

    thread = threading.Thread(target=watch, name="dimred-progress", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(timeout=1)


def _counting(group: str, show: Callable[[int], None]) -> Callback:
    done = itertools.count(1)

    def count(key: Any, *_: object) -> None:
        if isinstance(key, tuple) and key[0] == group:
            show(next(done))

    return Callback(posttask=count)


@contextlib.contextmanager
def progress(
    title: str, group: str, total: int, client: distributed.Client | None
) -> Iterator[None]:
    """Show how many of the `total` tasks named `group` are done, while the body computes them."""
    mode = settings.progress()
    if mode == "auto":
        mode = "bar" if _is_interactive() else "log"
    if mode == "off" or (mode == "log" and not logger.isEnabledFor(logging.INFO)):
        yield
        return
    if whole := _whole.get():
        whole.steps += 1
        title = f"{whole.title} (step {whole.steps})"
    with (_bar if mode == "bar" else _lines)(title, total) as show:
        with _poll(client, group, total, show) if client else _counting(group, show):
            yield
        show(total)
