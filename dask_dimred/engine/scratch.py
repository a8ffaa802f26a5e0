"""Temporary files that the client and all workers share."""

import atexit
import contextlib
import os
import shutil
import uuid
import weakref
from dataclasses import dataclass

from dask.utils import format_bytes
from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dask_dimred.engine import settings
from dask_dimred.engine.workers import active_client, check_here
from dask_dimred.errors import BudgetError, InputError, RunError

_MARKER = "in-use"
_REMEDY = "Choose another place with the setting dimred.scratch, or --scratch."


class Scratch:
    """A new folder under `dimred.scratch`, removed when this object is closed or collected.

    A task graph that holds the object keeps the folder alive. A pickled copy, or a forked
    process, can use the folder but never removes it.
    """

    def __init__(self) -> None:
        _sweep()
        self._filesystem, root = url_to_fs(settings.scratch())
        self.path = f"{root.rstrip('/')}/dask-dimred-{uuid.uuid4().hex}"
        try:
            self._filesystem.makedirs(self.path)
            self._filesystem.pipe_file(f"{self.path}/{_MARKER}", b"")
        except OSError as error:
            raise InputError(f"Cannot write scratch files in {root}: {error}. {_REMEDY}") from error
        folder = _Folder(self._filesystem, self.path, os.getpid())
        _folders.add(folder)
        weakref.finalize(self, _release, folder, _held_results()).atexit = False
        self._folder: _Folder | None = folder

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_folder": None}

    def close(self) -> None:
        """Remove the folder now, if this is the object that made it."""
        if self._folder:
            self._folder.remove()

    @property
    def label(self) -> str:
        return f"the scratch folder {self.path} (set by dimred.scratch, or --scratch)"

    def is_visible(self) -> bool:
        return bool(self._filesystem.exists(f"{self.path}/{_MARKER}"))

    def write(self, name: str, data: bytes | memoryview) -> None:
        check_here([self])
        try:
            self._filesystem.pipe_file(f"{self.path}/{name}", data)
        except OSError as error:
            raise RunError(f"Cannot write in {self.path}: {error}. {_REMEDY}") from error

    def read(self, name: str, start: int, stop: int) -> bytes:
        try:
            data = self._filesystem.cat_file(f"{self.path}/{name}", start, stop)
        except FileNotFoundError:
            check_here([self])
            data = b""
        if len(data) != stop - start:
            raise RunError(
                f"The scratch file {self.path}/{name} is missing or cut short. Run again, and "
                "keep clean-up jobs away from that folder."
            )
        return data


def check_space(needed: int) -> None:
    """Refuse work whose scratch files would not fit on their disk."""
    filesystem, root = url_to_fs(settings.scratch())
    if not needed or not isinstance(filesystem, LocalFileSystem):
        return
    while not filesystem.exists(root):
        root = os.path.dirname(root)  # noqa: PTH120
    free = shutil.disk_usage(root).free
    if needed > free:
        raise BudgetError(
            f"The run needs {format_bytes(needed)} of scratch space, and {root} has "
            f"{format_bytes(free)} free. {_REMEDY}"
        )


@dataclass(eq=False)
class _Folder:
    """A folder that this process must remove, and the futures that it must wait for first."""

    filesystem: AbstractFileSystem
    path: str
    owner: int
    awaited: frozenset[object] | None = None  # None while its `Scratch` is alive

    def remove(self) -> None:
        _folders.discard(self)
        if os.getpid() == self.owner:
            # After a failure, a task that is still running may add one more file meanwhile.
            for target in (f"{self.path}/{_MARKER}", self.path, self.path):
                with contextlib.suppress(OSError):
                    self.filesystem.rm(target, recursive=True)


_folders: set[_Folder] = set()


def _held_results() -> frozenset[object]:
    client = active_client()
    return frozenset(list(client.futures) if client else ())


def _release(folder: _Folder, held_before: frozenset[object]) -> None:
    """Remove the folder of a collected `Scratch`, once no future may still read it.

    `Z.persist()` hands its graph to the cluster and returns, and nothing here holds it then.
    """
    folder.awaited = _held_results() - held_before
    _sweep()


def _sweep() -> None:
    held = _held_results()
    for folder in list(_folders):
        if folder.awaited is not None and held.isdisjoint(folder.awaited):
            folder.remove()


@atexit.register
def _remove_all() -> None:
    for folder in list(_folders):
        folder.remove()
