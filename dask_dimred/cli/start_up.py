"""Starting the program quickly. A small job spends most of its time on imports.

While this process imports what the client needs, a fork server imports what a worker needs, once
for all workers. It is no cluster yet, so a job can still be refused before one starts.
"""

import contextlib
import gc
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from multiprocessing import forkserver, resource_tracker

_PRE_SPAWN = "distributed.nanny.pre-spawn-environ"
# Dask's nanny gives every worker a fixed seed of hashes, which is this one.
_HASH_SEED = "6640"
# Under the nanny's own setting, every array over 128 KB is a new mapping whose pages fault in one
# by one. Under these a worker reuses the memory of its tiles, and still gives back that of blocks.
_MALLOC = dict.fromkeys(("MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"), 32 * 2**20)


@contextlib.contextmanager
def ctrl_c_blocked() -> Iterator[None]:
    """Keep Ctrl-C from the threads that start meanwhile, and from every process that they spawn.

    A terminal sends it to the workers too, which would die with a traceback and be restarted while
    the command closes them. A handler would come too late for one that is still importing, but a
    blocked signal is inherited. SIGTERM stays open, as Dask stops a worker with it.
    """
    with contextlib.ExitStack() as stack:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # its start unblocks Ctrl-C in the thread that asks
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield


@contextlib.contextmanager
def uncollected() -> Iterator[None]:
    """Keep the garbage collector from walking through what is imported meanwhile, then or later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextlib.contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


def prepare_workers() -> None:
    """Start the fork server, and have Dask take its workers from it. Only Linux forks safely."""
    if sys.platform != "linux":
        return
    import dask
    import distributed  # noqa: F401  (loads its settings)

    dask.config.update_defaults({"distributed": {"nanny": {"pre-spawn-environ": _MALLOC}}})
    # What a nanny sets for a new process must be set before the libraries load.
    usual = {"PYTHONHASHSEED": _HASH_SEED} | dask.config.get(_PRE_SPAWN)
    variables = {name: str(value) for name, value in usual.items() if value is not None}
    # Left alone, the server would import from the working directory first.
    path = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    forkserver.set_forkserver_preload(["dask_dimred.cli.worker_imports"])
    # After a SIGKILL the tracker removes the workers' locks, and need not warn of them in the log.
    with _environment({"PYTHONWARNINGS": "ignore:resource_tracker"}):
        resource_tracker.ensure_running()
    # The server's socket has a path of at most 107 bytes. Under a longer TMPDIR, Dask spawns.
    with contextlib.suppress(OSError):
        with _environment(variables | dict(os.environ) | path), ctrl_c_blocked():
            forkserver.ensure_running()
        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
