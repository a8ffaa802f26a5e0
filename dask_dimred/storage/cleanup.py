"""When a scratch folder goes: with its last user, at exit, or after its process has died."""

import atexit
import contextlib
import json
import logging
import os
import re
from collections.abc import Iterator
from functools import partial

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dask_dimred.storage.files import reaching, write_whole
from dask_dimred.storage.host import host
from dask_dimred.storage.locks import Lease, has_expired, is_running
from dask_dimred.storage.removal import remove_tree

logger = logging.getLogger(__name__)

NOTE = "in-use"
PREFIX = "dask-dimred-"

_RENEW_SECONDS = 3600

_owned: set["OwnedFolder"] = set()


class OwnedFolder:
    """A folder that this process has just made, holds a lease on, and must remove."""

    def __init__(self, filesystem: AbstractFileSystem, path: str) -> None:
        self.filesystem, self.path, self._owner = filesystem, path, os.getpid()
        self._earlier = host.futures()
        self.readers: frozenset[object] | None = None  # None until it is released
        self.lease = Lease(partial(write_whole, filesystem, f"{path}/{NOTE}"), self._has_note)
        self.lease.renew()
        self.lease.keep_renewing(_RENEW_SECONDS)
        _owned.add(self)

    def _has_note(self) -> bool:
        with reaching(self.filesystem, self.path):
            return bool(self.filesystem.exists(f"{self.path}/{NOTE}"))

    @contextlib.contextmanager
    def _trying(self) -> Iterator[None]:
        """Bear with storage that fails. A later run clears what stays."""
        with contextlib.suppress(OSError), reaching(self.filesystem, self.path):
            yield

    def remove(self) -> None:
        """Remove the folder, unless this is a forked process."""
        _owned.discard(self)
        if os.getpid() == self._owner:
            self.lease.end()
            with self._trying():
                self.filesystem.rm_file(f"{self.path}/{NOTE}")  # running tasks now refuse to write
            for _ in range(2):  # one of them may have added a last file meanwhile
                with self._trying():
                    remove_tree(self.filesystem, self.path)

    def release(self) -> None:
        """Remove the folder once no future may still read it.

        `Z.persist()` hands its graph to the cluster and returns, and nothing here holds it then.
        """
        if self in _owned:
            self.readers = host.futures() - self._earlier
            remove_released()


def remove_released() -> None:
    held = host.futures()
    for folder in list(_owned):
        if folder.readers is not None and held.isdisjoint(folder.readers):
            folder.remove()


@atexit.register
def _remove_all() -> None:
    for folder in list(_owned):
        folder.remove()


def _is_abandoned(filesystem: AbstractFileSystem, path: str) -> bool:
    note = dict(json.loads(filesystem.cat_file(f"{path}/{NOTE}")))
    # A bucket serves many machines, of which clones of one image may look alike.
    running = is_running(note) if isinstance(filesystem, LocalFileSystem) else None
    return has_expired(note) if running is None else not running


def remove_abandoned(filesystem: AbstractFileSystem, root: str) -> None:
    """Remove what dead runs left in `root`. A folder that cannot be judged stays."""
    own = {folder.path for folder in list(_owned)}
    with contextlib.suppress(OSError):
        filesystem.invalidate_cache(root)
        for path in filesystem.ls(root, detail=False):
            if re.search(rf"/{PREFIX}[0-9a-f]{{32}}$", path) and path not in own:
                with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
                    if _is_abandoned(filesystem, path):
                        for file in filesystem.find(path):  # the note last, in case of a kill
                            if not file.endswith(f"/{NOTE}"):
                                filesystem.rm_file(file)
                        remove_tree(filesystem, path)
                        logger.info("Removed %s, which a dead run left", path)
