"""The cluster of one command: started here, or joined."""

import contextlib
import importlib.util
import logging
import signal
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from dask.system import CPU_COUNT
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster, Worker, WorkerPlugin
from distributed.system import MEMORY_LIMIT

from dask_dimred.cli.job import OPTIONS, Job
from dask_dimred.cli.start_up import ctrl_c_blocked
from dask_dimred.cli.watchdog import watched
from dask_dimred.cluster.budget import Budget, budget_of_workers
from dask_dimred.errors import InputError, RunError

logger = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_LOOPBACK = "127.0.0.1"
_USUAL_WORKER_BYTES = 10**9
# Below this, an idle worker is already paused or killed.
_LEAST_WORKER_BYTES = 300 * 10**6


@dataclass(frozen=True)
class ClusterOptions:
    """The address of a scheduler, or else the size of a local cluster."""

    scheduler: str | None
    workers: int
    memory_limit: int
    scheduler_option: str  # its flag or its key, for messages

    @classmethod
    def check(cls, job: Job) -> "ClusterOptions":
        asked = job.cluster
        scheduler, workers, size = asked.scheduler, asked.workers, asked.memory_limit
        name = {key: job.spelled(f"cluster.{key}") for key in OPTIONS["cluster"]}
        if scheduler is not None and (workers or size):
            raise InputError(
                f"{name['workers' if workers else 'memory_limit']} sizes a local cluster, and "
                f"{name['scheduler']} joins one that is running. Leave out one of the two."
            )
        try:
            limit = None if size is None else parse_bytes(size)
        except (ValueError, OverflowError):
            raise InputError(
                f"{name['memory_limit']} is {size!r}. Give a size such as 2GB."
            ) from None
        each = max(limit or _USUAL_WORKER_BYTES, 1)
        workers = workers or max(1, min(CPU_COUNT, MEMORY_LIMIT // each))
        limit = MEMORY_LIMIT // workers if limit is None else limit
        if scheduler is None and limit < _LEAST_WORKER_BYTES:
            raise InputError(
                f"A memory limit of {format_bytes(limit)} leaves a worker no room for one block. "
                f"Give {name['memory_limit']} at least 300MB, or use fewer {name['workers']}."
            )
        return cls(scheduler, workers, limit, name["scheduler"])

    @property
    def budget(self) -> Budget | None:
        """That of a local cluster, which is known before it starts."""
        return (
            None if self.scheduler else budget_of_workers([(self.memory_limit, 1)] * self.workers)
        )


def _join(address: str, option: str) -> Client:
    try:
        return Client(address, timeout=_CONNECT_SECONDS)
    except (ValueError, IndexError) as error:
        raise InputError(
            f"{option} is {address!r}: {error}. Give an address such as tcp://127.0.0.1:8786."
        ) from error
    except OSError as error:
        raise RunError(
            f"No scheduler answered at {address} within {_CONNECT_SECONDS} s. Check the address "
            f"and that it is running, or leave out {option} to start a local cluster."
        ) from error


def _start(options: ClusterOptions) -> LocalCluster:
    with ctrl_c_blocked(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Port 8787 is already in use")  # a free one is taken
        return LocalCluster(
            n_workers=options.workers,
            threads_per_worker=1,
            memory_limit=options.memory_limit,
            host=_LOOPBACK,
            protocol="tcp",
            dashboard_address=f"{_LOOPBACK}:8787",
            silence_logs=logging.CRITICAL,
            plugins=[_Hushed()],
        )


def _hush() -> None:
    """Drop the tracebacks that Dask logs, some at exit. The command reports a failure itself."""
    for name in ("distributed", "asyncio", "tornado"):
        noisy = logging.getLogger(name)
        noisy.handlers, noisy.propagate = [logging.NullHandler()], False


class _Hushed(WorkerPlugin):
    """Reaches a restarted worker too."""

    def setup(self, worker: Worker) -> None:
        _hush()


@contextlib.contextmanager
def _signals_held() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM. A cluster that is half started or closed cannot be closed."""
    received: list[int] = []
    try:
        with contextlib.ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM):
                    before = signal.signal(number, lambda number, _: received.append(number))
                    stack.callback(signal.signal, number, before)
            yield
    finally:  # a start fails if the same signal ended a worker, and the signal is then the news
        for held in received:
            signal.raise_signal(held)


@contextlib.contextmanager
def _local(options: ClusterOptions) -> Iterator[Client]:
    stack = contextlib.ExitStack()
    try:
        with _signals_held():
            client = stack.enter_context(Client(stack.enter_context(_start(options))))
        yield client
    finally:
        with _signals_held():
            stack.close()


@contextlib.contextmanager
def connected(options: ClusterOptions) -> Iterator[Client]:
    """Make the cluster the active one, and print the address of its dashboard."""
    _hush()
    with contextlib.ExitStack() as stack:
        if options.scheduler is None:
            client = stack.enter_context(_local(options))
            size = format_bytes(options.memory_limit)
            logger.info("Started %d worker(s) with %s each", options.workers, size)
        else:
            client = stack.enter_context(_join(options.scheduler, options.scheduler_option))
        served = options.scheduler or importlib.util.find_spec("bokeh")
        note = "" if served else " (its pages need the extra 'dashboard')"
        logger.info("Dashboard: %s%s", client.dashboard_link, note)
        with watched(client):
            yield client
