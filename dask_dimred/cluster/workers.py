"""The active cluster: waiting for its workers, and checking that they can do the work."""

import asyncio
import contextlib
import json
import logging
import pkgutil
import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import distributed
from dask.base import get_scheduler
from distributed.comm import CommClosedError
from zarr.abc.store import Store

from dask_dimred import settings
from dask_dimred.errors import RunError
from dask_dimred.storage import stores
from dask_dimred.storage.host import cannot_see, host
from dask_dimred.version import __version__

logger = logging.getLogger(__name__)


class Place(Protocol):
    """Storage that every worker must see."""

    @property
    def label(self) -> str:
        """Its role and its address, for messages."""

    def is_visible(self) -> bool: ...


@dataclass(frozen=True)
class StoreSignature:
    """A JSON document by which a worker tells that it sees the store that the client sees.

    Zarr itself would not notice: it reads a missing store as fill values, and writes to
    whichever disk is at hand. `subject` names the array or matrix that the document belongs to.
    """

    role: str
    store: Store
    key: str
    expected: str | None
    subject: str

    @classmethod
    def of(cls, role: str, store: Store, key: str) -> "StoreSignature":
        subject = stores.join_keys(stores.address(store), posixpath.dirname(key))
        return cls(role, store, key, _read_signature(store, key), subject)

    @property
    def label(self) -> str:
        return f"the {self.role} {stores.address(self.store)}"

    def is_visible(self) -> bool:
        return _read_signature(self.store, self.key) == self.expected


def _read_signature(store: Store, key: str) -> str | None:
    text = stores.get(store, key)
    if text is None:
        return None
    document = json.loads(text)
    for editable in ("attributes", "consolidated_metadata"):  # harmless while an array is open
        document.pop(editable, None)
    return json.dumps(document, sort_keys=True)


def active_client() -> distributed.Client | None:
    """Give the client that a `compute` would use now, if any."""
    client = getattr(get_scheduler(), "__self__", None)
    return client if isinstance(client, distributed.Client) else None


def workers_of(client: distributed.Client) -> dict[str, dict[str, Any]]:
    return client.scheduler_info(n_workers=-1)["workers"]


def worker_label(name: object, address: str) -> str:
    """A worker that was given no name has its address for one."""
    return f"at {address}" if name == address else f"{name} at {address}"


def _this_worker() -> str | None:
    try:
        worker = distributed.get_worker()
    except ValueError:
        return None
    return f"Worker {worker_label(worker.name, worker.address)}"


def _held_futures() -> frozenset[object]:
    client = active_client()
    return frozenset(list(client.futures) if client else ())


host.worker, host.futures = _this_worker, _held_futures


def _outdated(who: str, theirs: object, ours: str) -> RunError:
    found = f"has dask_dimred {theirs}" if isinstance(theirs, str) else "cannot import dask_dimred"
    return RunError(f"{who} {found}, but the client has {ours}. Install {ours} there.")


def _first_unseen(places: Sequence[Place]) -> str | None:
    return next((place.label for place in places if not place.is_visible()), None)


async def _look_for(place: Place) -> str | None:
    """Look from a thread: a worker whose loop waits for a bucket would be taken for dead."""
    return await asyncio.to_thread(_first_unseen, [place])


def check_here(places: Sequence[Place], version: str = __version__) -> None:
    """Stop unless this process has `version` and sees `places`.

    Tasks call this, which covers workers that join after `check_cluster` and lazy results.
    """
    if version != __version__:
        raise _outdated(host.name, __version__, version)
    if unseen := _first_unseen(places):
        raise cannot_see(host.name, unseen)


@contextlib.contextmanager
def reading(places: Sequence[Place], version: str = __version__) -> Iterator[None]:
    """Check `places` after a read, to catch a store that went away during it.

    A store that is missing also explains a failed read, and is then the error that is raised.
    """
    try:
        yield
    except Exception:
        with contextlib.suppress(OSError):  # the check failed as the read did, which says more
            check_here(places, version)
        raise
    check_here(places, version)


def wait_for_a_worker(client: distributed.Client) -> None:
    seconds = settings.worker_timeout()
    logger.warning("The cluster has no workers yet. Waiting up to %g s for the first.", seconds)
    # A task, and not `wait_for_workers`: an adaptive cluster starts none until it has work.
    nudge = client.submit(int, pure=False)
    try:
        nudge.result(timeout=seconds)
    except TimeoutError:
        raise RunError(
            f"No worker joined the cluster within {seconds:g} s. Start one, or wait longer with "
            "the setting dimred.worker-timeout."
        ) from None
    finally:
        nudge.release()


def check_cluster(places: Sequence[Place]) -> None:
    """Wait for a worker, then stop if any has another version or cannot see `places`."""
    client = active_client()
    if client is None:
        return
    if not workers_of(client):
        wait_for_a_worker(client)
    names = {
        at: f"Worker {worker_label(info['name'], at)}" for at, info in workers_of(client).items()
    }

    # A function of the standard library, which also runs where this package is missing.
    ask = (pkgutil.resolve_name, "dask_dimred.version:__version__")
    try:
        on_scheduler = client.run_on_scheduler(*ask)
    except ImportError as error:
        on_scheduler = error
    if on_scheduler != __version__:
        raise _outdated("The scheduler", on_scheduler, __version__)
    for at, answer in _answers(client, names, *ask).items():
        if answer != __version__:
            raise _outdated(names[at], answer, __version__)
    for place in places:
        for at, answer in _answers(client, names, _look_for, place).items():
            if answer is not None:
                cause = f" ({answer})" if isinstance(answer, Exception) else ""
                raise cannot_see(names[at], place.label + cause)


def _answers(client: distributed.Client, names: dict[str, str], *call: Any) -> dict[str, Any]:
    """Run a call on the named workers. One that leaves meanwhile is no fault of the run."""
    answers = client.run(*call, on_error="return")
    present = names.keys() & workers_of(client).keys()
    # The scheduler may still list a worker whose connection has closed.
    there = [at for at in answers if at in present and not isinstance(answers[at], CommClosedError)]
    return {at: answers[at] for at in there}
