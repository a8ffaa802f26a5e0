"""Telling a live run from a dead one, with no more than atomic writes and a true listing.

A run holds a `Lease`: a note that names its process, and that it renews. On the owner's machine the
process tells whether it is alive, and elsewhere the renewals do. File locks would not serve, since
object stores have none and shared disks cannot be trusted with them.

A scratch folder has a lease. A `Claim` is a lease that keeps other runs out of a place.
"""

import contextlib
import json
import logging
import os
import random
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Self

import psutil
from zarr.abc.store import Store

from dask_dimred.errors import OutputExistsError, RunError
from dask_dimred.storage import stores

logger = logging.getLogger(__name__)

PREFIX = ".dimred-run-"

_RENEW_SECONDS = 5.0
_SILENT_SECONDS = 60.0
# No clock is this wrong, so the owner of an older note is dead.
_EXPIRY_SECONDS = 24 * 3600
_TRIES = 4

_held: weakref.WeakValueDictionary[str, "Lease"] = weakref.WeakValueDictionary()


class BusyError(OutputExistsError):
    """Another run is at work there."""


def taken_over(address: str) -> RunError:
    return RunError(f"Another run has taken over {address}. Give each its own output.")


def _started(process: psutil.Process) -> int:
    return round(process.create_time() - psutil.boot_time())


def _machine() -> list[str]:
    """Identify the processes that this one can see, in so far as the system tells."""
    found = [socket.gethostname()]
    with contextlib.suppress(OSError):
        found.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        found += [str(Path("/proc/self/ns/pid").readlink()), str(os.getuid())]
    return found


class Lease:
    """A sign of life, in a note that `write` replaces in one step for as long as it `is_there`."""

    def __init__(self, write: Callable[[bytes], None], is_there: Callable[[], bool]) -> None:
        self._write, self._is_there, self._name = write, is_there, uuid.uuid4().hex
        # Plain locks and no Event: the garbage collector may end a lease in any thread.
        self._writing, self._lasting = threading.RLock(), threading.Lock()
        self._lasting.acquire()
        _held[self._name] = self

    def renew(self) -> None:
        process = [os.getpid(), _started(psutil.Process())]
        note = {"machine": _machine(), "process": process, "lease": self._name, "time": time.time()}
        self._write(json.dumps(note).encode())

    def keep_renewing(self, seconds: float) -> None:
        """Renew from a thread, until the lease is ended or collected."""
        reference, lasting = weakref.ref(self), self._lasting

        def renew() -> None:
            while not lasting.acquire(timeout=seconds) and (lease := reference()):
                with lease._writing, contextlib.suppress(OSError, RunError):
                    if lease._name in _held and lease._is_there():
                        lease.renew()
                del lease

        threading.Thread(target=renew, name="dimred-lease", daemon=True).start()

    def end(self) -> None:
        """Stop renewing, and wait for a renewal under way, which would bring back the note."""
        if _held.pop(self._name, None):
            self._lasting.release()
            if self._writing.acquire(timeout=_SILENT_SECONDS):
                self._writing.release()


def is_running(note: dict[str, Any]) -> bool | None:
    """Tell by its process whether the owner of a note is alive; None if that cannot tell."""
    if note.get("machine") != _machine():  # the scratch notes of earlier releases have none
        return None
    pid, started = note["process"]
    if pid == os.getpid():
        return note.get("lease") in _held
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return False
        # A later start means that the number was used again, or else that the clock was set.
        return True if _started(process) - started < 2 else None
    except psutil.Error as error:
        return False if isinstance(error, psutil.NoSuchProcess) else None


def has_expired(note: dict[str, Any]) -> bool:
    return bool(time.time() - note["time"] > _EXPIRY_SECONDS)


def _exists(store: Store, key: str) -> bool:
    return stores.get(store, key) is not None


class Claim:
    """A context in which no other run has a claim on `path` in a store.

    A run writes a note of its own and then looks for others, so of two that start together at least
    one sees the other. It is refused after so many `tries`, a twentieth of a second apart.
    """

    def __init__(self, store: Store, path: str = "", tries: int = _TRIES) -> None:
        self._tries = tries
        self._store, self._path, self._name = store, path, PREFIX + uuid.uuid4().hex
        self._key = stores.join_keys(path, self._name)
        self._address = stores.join_keys(stores.address(store), path)
        self._fence = stores.fence(store, path, self.check)

    def check(self) -> None:
        """Stop if this process was silent for so long that another took it for dead."""
        if not _exists(self._store, self._key):
            raise taken_over(self._address)

    def _is_alive(self, name: str, text: bytes) -> bool:
        note, key = json.loads(text), stores.join_keys(self._path, name)
        if (running := is_running(note)) is not None:
            return running
        if has_expired(note):
            return False
        # Watching for a renewal needs no agreement between clocks.
        logger.info("Watching whether the run on %s is still alive", note["machine"][0])
        # Looks are counted, and not seconds: while the storage is away, no run can renew.
        for _ in range(round(5 * _SILENT_SECONDS / _RENEW_SECONDS)):
            time.sleep(_RENEW_SECONDS / 5)
            if (now := stores.get(self._store, key)) != text:
                return now is not None
        return False

    def _rival(self) -> str | None:
        """Clear the notes of dead runs, and describe a live one."""
        names = [at for at in stores.children(self._store, self._path) if at.startswith(PREFIX)]
        for name in names:
            key = stores.join_keys(self._path, name)
            if name == self._name or name.endswith(".partial"):
                continue
            text = stores.get(self._store, key) or b""
            with contextlib.suppress(ValueError, KeyError, TypeError):  # a damaged note is dead
                if self._is_alive(name, text):
                    note = json.loads(text)
                    return f"process {note['process'][0]} on {note['machine'][0]}"
            for left in [other for other in names if other.startswith(name)]:
                stores.delete(self._store, stores.join_keys(self._path, left))
        return None

    def __enter__(self) -> Self:
        at = self._store, self._key
        self._lease = Lease(partial(stores.put, *at), partial(_exists, *at))
        try:
            for _ in range(self._tries):
                # Looking first keeps the wait for a silent run out of a rival's sight.
                if not (rival := self._rival()):
                    self._lease.renew()
                    if not (rival := self._rival()):
                        break
                    stores.delete(self._store, self._key)
                time.sleep(random.SystemRandom().uniform(0, 0.1))  # two that began together part
            else:
                raise BusyError(
                    f"Another run, {rival}, is writing {self._address}. Wait for it, stop it, or "
                    "choose another output."
                )
        except BaseException:
            self.__exit__()
            raise
        self._fence.__enter__()
        self._lease.keep_renewing(_RENEW_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self._lease.end()
        self._fence.__exit__(None, None, None)
        with contextlib.suppress(OSError):  # a note that stays is seen to be dead
            stores.delete(self._store, self._key)
