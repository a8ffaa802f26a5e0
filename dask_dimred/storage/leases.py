"""Telling the scratch folder of a dead run from that of a live one, and clearing it.

On the owner's own machine, a file lock tells at once: the system drops it when the process dies.
Locks cannot be trusted across machines, and object stores have none. There the owner's note must
have gone a day without being renewed.
"""

import contextlib
import json
import logging
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import locket
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dask_dimred.storage.files import reaching, write_whole
from dask_dimred.storage.removal import remove_tree

logger = logging.getLogger(__name__)

NOTE = "in-use"
PREFIX = "dask-dimred-"

_LOCK = "lock"
_RENEW_SECONDS = 3600
_STALE_SECONDS = 24 * _RENEW_SECONDS

_held: set["Lease"] = set()
_renewing: set[int] = set()  # the processes that run the thread; a fork does not inherit it


class Lease:
    """This process's claim on a folder that it has just made."""

    def __init__(self, filesystem: AbstractFileSystem, path: str) -> None:
        self.filesystem, self.path, self.owner = filesystem, path, os.getpid()
        self._holding = contextlib.ExitStack()
        self._locked = False
        if isinstance(filesystem, LocalFileSystem):
            with contextlib.suppress(OSError, locket.LockError):  # some disks have no locks
                self._holding.enter_context(locket.lock_file(f"{path}/{_LOCK}", timeout=0))
                self._locked = True
        self.renew()
        _held.add(self)
        if self.owner not in _renewing:
            _renewing.add(self.owner)
            threading.Thread(target=_keep_renewing, name="dimred-leases", daemon=True).start()

    def renew(self) -> None:
        note = {"locked_on": socket.gethostname() if self._locked else None, "time": time.time()}
        write_whole(self.filesystem, f"{self.path}/{NOTE}", json.dumps(note).encode())

    @contextlib.contextmanager
    def trying(self) -> Iterator[None]:
        """Bear with storage that fails. A later run clears what stays."""
        with contextlib.suppress(OSError), reaching(self.filesystem, self.path):
            yield

    def end(self) -> None:
        """Remove the folder, unless this is a forked process."""
        if os.getpid() == self.owner:
            _held.discard(self)
            with self.trying():
                self.filesystem.rm_file(f"{self.path}/{NOTE}")  # running tasks now refuse to write
            self._holding.close()
            for _ in range(2):  # one of them may have added a last file meanwhile
                with self.trying():
                    remove_tree(self.filesystem, self.path)


def _keep_renewing() -> None:
    while True:
        time.sleep(_RENEW_SECONDS)
        for lease in list(_held):
            with lease.trying():
                if lease.owner == os.getpid() and lease.filesystem.exists(f"{lease.path}/{NOTE}"):
                    lease.renew()


def _is_abandoned(filesystem: AbstractFileSystem, path: str) -> bool:
    note = json.loads(filesystem.cat_file(f"{path}/{NOTE}"))
    if note["locked_on"] != socket.gethostname() or not Path(path, _LOCK).exists():
        return bool(time.time() - note["time"] > _STALE_SECONDS)
    try:
        with locket.lock_file(f"{path}/{_LOCK}", timeout=0):
            return True
    except locket.LockError:
        return False


def clear_abandoned(filesystem: AbstractFileSystem, root: str) -> None:
    """Remove what dead runs left in `root`. A folder that cannot be judged stays."""
    own = {lease.path for lease in list(_held)}
    with contextlib.suppress(OSError):
        filesystem.invalidate_cache(root)
        for path in filesystem.ls(root, detail=False):
            if re.search(rf"/{PREFIX}[0-9a-f]{{32}}$", path) and path not in own:
                with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                    if _is_abandoned(filesystem, path):
                        for file in filesystem.find(path):  # the note last, in case of a kill
                            if not file.endswith((f"/{NOTE}", f"/{_LOCK}")):
                                filesystem.rm_file(file)
                        remove_tree(filesystem, path)
                        logger.info("Removed %s, which a dead run left", path)
