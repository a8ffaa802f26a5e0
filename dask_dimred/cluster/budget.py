"""How much memory a task may use."""

import contextlib
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

import dask
from dask.system import CPU_COUNT
from dask.utils import format_bytes

from dask_dimred import settings
from dask_dimred.cluster.workers import active_client, wait_for_a_worker, worker_label, workers_of

# Dask pauses a worker at 80% of its limit, and an idle one holds this much of it.
_USABLE_FRACTION = 0.75
_IDLE_WORKER_BYTES = 200_000_000

_TILE_BYTES = 16 * 2**20
_TILES_ALIVE = 5


@dataclass(frozen=True)
class Budget:
    """The bytes for one task and for the client, and how many tasks run at once.

    `together` of those share the memory of one process.
    """

    task: int
    client: int
    threads: int
    origin: str
    together: int = 1

    @property
    def tile(self) -> int:
        """The most bytes in a tile, the piece of a block that a reduction works on."""
        return max(1, min(_TILE_BYTES, self.task // (4 * _TILES_ALIVE)))

    @property
    def temporaries(self) -> int:
        """The bytes that a reduction may hold in tiles."""
        return _TILES_ALIVE * self.tile


_assumed: ContextVar[Budget | None] = ContextVar("budget", default=None)
# A worker that is being restarted must not change what is planned meanwhile.
_last_seen: weakref.WeakKeyDictionary[object, Budget] = weakref.WeakKeyDictionary()


def _shared_by(threads: int) -> str:
    return ", for its one thread" if threads == 1 else f", shared by {threads} threads"


def budget_of_workers(
    workers: Iterable[tuple[int | None, int]], names: Sequence[str] = ()
) -> Budget:
    """Take the budget from the smallest of some workers, each a memory limit and its threads."""
    workers, shares = list(workers), []
    for limit, threads in workers:
        if limit:
            usable = max(0, int(_USABLE_FRACTION * limit) - _IDLE_WORKER_BYTES)
            origin = f"a worker's memory_limit, {format_bytes(limit)}, less its own needs"
        else:
            usable = settings.memory_limit(sharing=len(workers))
            origin = f"the setting dimred.memory-limit, {format_bytes(usable)}"
        shares.append((usable // threads, origin + _shared_by(threads)))
    (task, origin), counts = min(shares), [threads for _, threads in workers]
    if names and task < (most := max(shares)[0]):
        smallest = names[shares.index((task, origin))]
        origin += f", on {smallest}, which sets it for all; the largest has {format_bytes(most)}"
    return Budget(task, settings.memory_limit(), sum(counts), origin, max(counts))


@contextlib.contextmanager
def assuming(budget: Budget) -> Iterator[None]:
    """Use the budget of a cluster that is known, whether or not its workers are up."""
    token = _assumed.set(budget)
    try:
        yield
    finally:
        _assumed.reset(token)


def current_budget(*, lazy: bool, threaded: bool = False) -> Budget:
    """Take the budget from the smallest worker, or from the settings if there is no cluster.

    A cluster that has had no worker yet is waited for, since nothing else tells their memory.

    Data that are not `lazy` are processed in the calling process: by one thread, whose BLAS has
    every core, or by Dask's threads if the work is `threaded`.
    """
    if lazy and (assumed := _assumed.get()):
        return assumed
    if client := active_client() if lazy else None:
        while not (workers := workers_of(client)) and client not in _last_seen:
            wait_for_a_worker(client)
        if workers:
            found = ((own["memory_limit"], own["nthreads"]) for own in workers.values())
            names = [f"worker {worker_label(own['name'], at)}" for at, own in workers.items()]
            _last_seen[client] = budget_of_workers(found, names)
        return _last_seen[client]
    own = settings.memory_limit()
    threads = (dask.config.get("num_workers", None) or CPU_COUNT) if lazy or threaded else 1
    origin = f"the setting dimred.memory-limit, {format_bytes(own)}{_shared_by(threads)}"
    return Budget(own // threads, own, threads, origin, threads)
