"""Running a graph on whichever scheduler is active, and the setting in which its tasks run."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask.array as da
import dask.local
import dask.threaded
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS before the thread pools are listed)
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from distributed import KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError
from threadpoolctl import ThreadpoolController

from dask_dimred.cluster import notices
from dask_dimred.cluster.progress import progress
from dask_dimred.cluster.workers import active_client
from dask_dimred.errors import RunError
from dask_dimred.storage.urls import interruptible

# Dask warns of a graph over 10 MB.
LARGEST_INLINE_OPERAND = 8_000_000


class _BlasLimit:
    """Holds BLAS to one thread while any task runs in this process: Dask supplies the threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks = 0
        self._release = contextlib.ExitStack()

    @functools.cached_property
    def _controller(self) -> ThreadpoolController:
        return ThreadpoolController()

    def _limit(self) -> Any:
        return self._controller.limit(limits=1, user_api="blas")

    @contextlib.contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if self._tasks == 0:
                # threadpoolctl lets only the thread that set a process-wide limit lift it.
                keeper = self._release.enter_context(ThreadPoolExecutor(1))
                lift = keeper.submit(self._limit).result().restore_original_limits
                self._release.callback(lambda: keeper.submit(lift).result())
            self._tasks += 1
        try:
            with self._limit():  # for libraries whose limit is one thread's
                yield
        finally:
            with self._lock:
                self._tasks -= 1
                if self._tasks == 0:
                    self._release.close()


one_blas_thread = _BlasLimit()


def _on_threads(graph: Any, keys: Sequence[Any]) -> Any:
    """Do as Dask's threaded scheduler does, except that an error waits for the tasks under way.

    Left running, they would write to scratch files that are being removed. And while one of them
    compiles, Numba takes over the warnings of every thread.
    """
    if dask.config.get("pool", None):  # the user's own threads
        return dask.threaded.get(graph, keys)
    pool = dask.threaded.ContextAwareThreadPoolExecutor(
        dask.config.get("num_workers", 0) or CPU_COUNT
    )
    try:
        return dask.threaded.get(graph, keys, pool=pool)
    except Exception:
        pool.shutdown()
        raise
    finally:
        pool.shutdown(wait=False)  # Ctrl-C does not wait


def compute(
    graph: HighLevelGraph,
    keys: Sequence[Any],
    title: str,
    watched: str,
    total: int,
    *,
    lazy: bool,
    threaded: bool = False,
) -> list[Any]:
    """Compute `keys` as a computation of their own, showing the progress of the tasks `watched`.

    Data that are not `lazy` are already here, and are processed in this process: by this thread,
    or by several if the work is `threaded`.
    """
    if not lazy:
        here: Any = _on_threads if threaded and total > 1 else dask.local.get_sync
        with notices.gathered():
            return list(here(graph, list(keys)))
    get = get_scheduler(cls=da.Array)
    get = _on_threads if get is dask.threaded.get else get
    notices.listen()
    try:
        with notices.gathered(), progress(title, watched, total, active_client()), interruptible():
            return list(get(da.optimize(graph, list(keys)), list(keys)))
    except (FutureCancelledError, CommClosedError) as error:
        raise RunError(
            f"The scheduler was lost, or cancelled the work, during '{title}'. Check that the "
            "cluster is up, and run again."
        ) from error
    except KilledWorker as error:
        raise RunError(
            f"Workers kept dying during '{title}', the last at {error.last_worker.address}. They "
            "most likely ran out of memory: allow them more, or lower dimred.block-size."
        ) from error
