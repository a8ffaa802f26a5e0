"""Ending a command whose cluster has stopped working, for which Dask would wait without a limit."""

import _thread
import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator

from distributed import Client

from dask_dimred import settings
from dask_dimred.errors import InputError, RunError

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 1.0
# One long call that holds the interpreter makes a ping fail too, but only one.
_PINGS = 3


def _lost(address: str, how: str) -> str:
    return (
        f"The scheduler at {address} {how}. Check that the cluster is up, and run the command "
        "again: it carries on from its finished stages."
    )


def _tell_of_losses(before: set[str], now: set[str], patience: float) -> None:
    if gone := before - now:
        then = f"{len(now):,} remain, and take over"
        then = then if now else f"None remains, and the run waits up to {patience:g} s for one"
        logger.info("%s worker(s) have left the cluster. %s.", f"{len(gone):,}", then)


def _fault(client: Client, address: str, stop: threading.Event) -> str | None:
    """Watch until `stop` is set, or there is a fault to tell of."""
    silence, patience = settings.scheduler_timeout(), settings.worker_timeout()
    missed, idle_since, workers = 0, time.monotonic(), set[str]()
    while not stop.wait(_PAUSE_SECONDS):
        try:
            ask = client.scheduler.identity  # type: ignore[union-attr]
            found = client.sync(ask, n_workers=-1, callback_timeout=silence / _PINGS)
        except Exception:  # a closed client fails in several ways
            missed += 1
            if missed >= _PINGS:
                return _lost(address, "does not answer")
            continue
        if not stop.is_set():
            _tell_of_losses(workers, set(found["workers"]), patience)
        missed, workers = 0, set(found["workers"])
        if not client.futures or any(at["status"] == "running" for at in found["workers"].values()):
            idle_since = time.monotonic()
        elif time.monotonic() - idle_since > patience + 2 * _PAUSE_SECONDS:
            return (
                f"The cluster has had no running worker for {patience:g} s: they have left, or "
                "are paused for lack of memory. Start some and run the command again, or wait "
                "longer with the setting dimred.worker-timeout."
            )
    return None


@contextlib.contextmanager
def watched(client: Client) -> Iterator[None]:
    """Interrupt the body once the scheduler is silent or no worker runs, and raise the cause."""
    stop, faults, address = threading.Event(), [], client.scheduler_info(n_workers=0)["address"]
    settings.scheduler_timeout(), settings.worker_timeout()  # refuses a wrong one here

    def watch() -> None:
        if (fault := _fault(client, address, stop)) and not stop.is_set():
            faults.append(fault)
            _thread.interrupt_main(signal.SIGTERM)

    if threading.current_thread() is threading.main_thread():
        threading.Thread(target=watch, name="dimred-watchdog", daemon=True).start()
    try:
        yield
    except KeyboardInterrupt:
        if faults:
            raise RunError(faults[0]) from None
        raise
    except Exception as error:
        if client.status != "running" and not isinstance(error, InputError):
            raise RunError(_lost(address, "was lost")) from error
        raise
    finally:
        stop.set()
