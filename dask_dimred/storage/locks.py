"""One run at a time in a place, with no more than atomic writes and a true listing.

A run writes a note of its own and then looks for others. Of two that start together at least one
sees the other, so no lock is needed. On the owner's machine its process tells whether a note is
alive. Elsewhere the owner renews it, and a rival watches for that, so clocks need not agree.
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
# No clock is this wrong, so an older note is not watched.
_OLD_SECONDS = 24 * 3600
_TRIES = 4

_held: weakref.WeakValueDictionary[str, "Claim"] = weakref.WeakValueDictionary()


class BusyError(OutputExistsError):
    """Another run is at work there."""


def taken_over(address: str) -> RunError:
    return RunError(f"Another run has taken over {address}. Give each its own output.")


def _process(pid: int) -> list[Any] | None:
    """Identify a running process. Its number alone is used again, and also in other containers."""
    try:
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            return None
        return [pid, round(process.create_time() - psutil.boot_time())]
    except psutil.Error:
        return None


def _machine() -> list[str]:
    """Identify the processes that this one can see, in so far as the system tells."""
    found = [socket.gethostname()]
    with contextlib.suppress(OSError):
        found.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        found += [str(Path("/proc/self/ns/pid").readlink()), str(os.getuid())]
    return found


def _keep_renewing(claim: weakref.ref["Claim"], released: threading.Event) -> None:
    while not released.wait(_RENEW_SECONDS) and (own := claim()):
        with own._lock, contextlib.suppress(OSError):
            if not released.is_set() and own.is_held():
                own._write()
        del own


class Claim:
    """A context in which no other run has a claim on `path` in a store.

    It is refused after so many `tries`, which are a twentieth of a second apart.
    """

    def __init__(self, store: Store, path: str = "", tries: int = _TRIES) -> None:
        self._tries = tries
        self._store, self._path, self._name = store, path, PREFIX + uuid.uuid4().hex
        self._key = stores.join_keys(path, self._name)
        self._address = stores.join_keys(stores.address(store), path)
        self._lock, self._released = threading.Lock(), threading.Event()

    def _write(self) -> None:
        note = {"machine": _machine(), "process": _process(os.getpid()), "time": time.time()}
        stores.put(self._store, self._key, json.dumps(note).encode())

    def is_held(self) -> bool:
        return stores.get(self._store, self._key) is not None

    def check(self) -> None:
        """Stop if this process was silent for so long that another took it for dead."""
        if not self.is_held():
            raise taken_over(self._address)

    def _is_alive(self, name: str, text: bytes) -> bool:
        note, key = json.loads(text), stores.join_keys(self._path, name)
        if note["machine"] == _machine():
            pid, started = note["process"]
            found = _process(pid)
            return name in _held if pid == os.getpid() else bool(found and found[1] - started < 2)
        if time.time() - note["time"] > _OLD_SECONDS:
            return False
        logger.info("Watching whether the run on %s is still alive", note["machine"][0])
        deadline = time.monotonic() + _SILENT_SECONDS
        while (now := stores.get(self._store, key)) == text and time.monotonic() < deadline:
            time.sleep(_RENEW_SECONDS / 5)
        return now not in (text, None)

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
        _held[self._name] = self
        try:
            for _ in range(self._tries):
                # Looking first keeps the wait for a silent run out of a rival's sight.
                if not (rival := self._rival()):
                    self._write()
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
        work = weakref.ref(self), self._released
        threading.Thread(target=_keep_renewing, args=work, name="dimred-claim", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        with self._lock, contextlib.suppress(OSError):  # a note that stays is seen to be dead
            stores.delete(self._store, self._key)
        _held.pop(self._name, None)
