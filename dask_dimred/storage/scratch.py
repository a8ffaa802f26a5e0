"""Temporary files that the client and all workers share."""

import contextlib
import os
import shutil
import uuid
import weakref
from collections.abc import ItemsView, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeAlias

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem, make_path_posix
from zarr.abc.store import Store
from zarr.storage import LocalStore

from dask_dimred import settings
from dask_dimred.errors import RunError, ScratchError, is_full_disk
from dask_dimred.storage import outages, stores, urls
from dask_dimred.storage.cleanup import NOTE, PREFIX, OwnedFolder, remove_abandoned, remove_released
from dask_dimred.storage.files import reaching, write_whole
from dask_dimred.storage.host import cannot_see, host
from dask_dimred.storage.overlap import MOST_AT_ONCE, Request, overlapped
from dask_dimred.storage.removal import LiteralStore

_REMEDY = "Choose another place with the setting dimred.scratch."
# The tasks of a process share these.
_S3_CONNECTIONS = 4 * MOST_AT_ONCE


def open_place() -> tuple[Any, str]:
    place = settings.scratch()
    if "://" not in place:  # fsspec would take "::" in a folder's name for a chain of URLs
        return LocalFileSystem(), make_path_posix(place).rstrip("/") or "/"
    options = urls.options_for(place, settings.scratch_options())
    if place.startswith(("s3://", "s3a://")):  # by default, botocore would queue all but ten
        given = options.get("config_kwargs") or {}
        options["config_kwargs"] = {"max_pool_connections": _S3_CONNECTIONS, **given}
    filesystem, root = url_to_fs(place, **options)
    return outages.patient(filesystem), root


def store_at(filesystem: Any, path: str) -> Store:
    if isinstance(filesystem, LocalFileSystem):
        return LocalStore(path)
    return stores.patient(LiteralStore.from_mapper(filesystem.get_mapper(path)))


@dataclass
class KeptFolders:
    """The scratch folders of a run with checkpoints, which outlast its process.

    They are made in `path`, whose owner removes the `closed` ones. An earlier try of the run left
    `found_bytes` there.
    """

    path: str
    closed: set[str] = field(default_factory=set)
    found_bytes: int = 0


kept_folders: ContextVar[KeptFolders | None] = ContextVar("kept_folders", default=None)


class Scratch:
    """A new folder under `dimred.scratch`, removed when this object is closed or collected.

    A task graph that holds the object keeps the folder alive. A pickled copy, or a forked
    process, can use the folder but never removes it.
    """

    _folder: OwnedFolder | None = None
    _kept: KeptFolders | None = None

    def __init__(self) -> None:
        remove_released()
        self._filesystem, root = open_place()
        self._kept = kept_folders.get()
        root = self._kept.path if self._kept else root
        self.path = f"{root.rstrip('/')}/{PREFIX}{uuid.uuid4().hex}"
        try:
            with self._reaching():
                if not self._filesystem.async_impl:  # an object store would make a missing bucket
                    self._filesystem.makedirs(self.path)
                if self._kept:
                    self._filesystem.pipe_file(f"{self.path}/{NOTE}", b"{}")
                    return
                remove_abandoned(self._filesystem, root)
                folder = OwnedFolder(self._filesystem, self.path)
        except OSError as error:
            where, kind = urls.public(root), RunError if is_full_disk(error) else ScratchError
            raise kind(f"Cannot write scratch files in {where}: {error}. {_REMEDY}") from error
        weakref.finalize(self, folder.release).atexit = False
        self._folder = folder

    @classmethod
    def kept_at(cls, path: str) -> Self:
        """Give a handle on a folder that an earlier process kept with its checkpoints."""
        found = cls.__new__(cls)
        found._filesystem, found.path = open_place()[0], path
        return found

    def become(self, other: "Scratch") -> None:
        """Stand for another folder from now on, and keep it alive."""
        vars(self).update(vars(other))
        weakref.finalize(self, lambda _: None, other).atexit = False

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_folder": None, "_kept": None}

    def __deepcopy__(self, _: object) -> Self:
        return self  # so that the copy of an estimator keeps the files alive too

    def _reaching(self) -> AbstractContextManager[None]:
        return reaching(self._filesystem, self.path)

    def as_store(self) -> Store:
        """Give a Zarr store inside the folder."""
        return store_at(self._filesystem, f"{self.path}/store")

    def close(self) -> None:
        """Remove the folder now, if this is the object that made it."""
        if self._folder:
            self._folder.remove()
        if self._kept:
            self._kept.closed.add(self.path)

    def sizes_on_disk(self) -> dict[str, int]:
        """List the files that `close` would remove one by one. A bucket takes them in bulk."""
        if self.remote or not self._folder:
            return {}
        found = self._filesystem.ls(self.path, detail=True)
        files = (each for each in found if each["type"] == "file")
        sizes = {each["name"].rpartition("/")[2]: each["size"] for each in files}
        return {name: size for name, size in sizes.items() if name != NOTE}

    @property
    def label(self) -> str:
        return f"the scratch folder {self.path} (set by dimred.scratch)"

    @property
    def remote(self) -> bool:
        """Whether requests go over a network, and may be made from several threads at once."""
        return bool(self._filesystem.async_impl)

    def is_visible(self) -> bool:
        return self.has(NOTE)

    def _check_visible(self) -> None:
        if not self.is_visible():
            raise cannot_see(host.name, self.label)

    def has(self, name: str) -> bool:
        with self._reaching():
            return bool(self._filesystem.exists(f"{self.path}/{name}"))

    def write(self, name: str, data: bytes | memoryview) -> None:
        self.write_all({name: data})

    def write_all(self, files: Mapping[str, bytes | memoryview]) -> None:
        """Write each file so that it is whole or absent, also if Dask runs a task twice.

        In a bucket, the check that the folder is in use goes out with the files and not before
        them, which would double the wait. If it fails, they are taken back.
        """
        requests: list[Request[None]] = [(self._check_visible, 0)]
        requests += [(partial(self._write, name, data), len(data)) for name, data in files.items()]
        try:
            list(overlapped(requests, remote=self.remote))
        except RunError:
            with contextlib.suppress(OSError, RunError):
                if self.remote and not self.is_visible():
                    self.remove(files)
            raise

    def _write(self, name: str, data: bytes | memoryview) -> None:
        try:
            write_whole(self._filesystem, f"{self.path}/{name}", data)
        except OSError as error:
            raise RunError(f"Cannot write in {self.path}: {error}. {_REMEDY}") from error

    def read(self, name: str, start: int, stop: int) -> bytes:
        if start == stop:
            return b""
        try:
            with self._reaching():
                data = self._filesystem.cat_file(f"{self.path}/{name}", start=start, end=stop)
        except FileNotFoundError:
            self._check_visible()
            data = b""
        if len(data) != stop - start:
            raise RunError(
                f"The scratch file {self.path}/{name} is missing or cut short. Run again, and "
                "keep clean-up jobs away from that folder."
            )
        return data

    def remove(self, names: Iterable[str]) -> None:
        """Remove some files, as far as they are there."""

        def remove(name: str) -> None:
            with contextlib.suppress(FileNotFoundError), self._reaching():
                self._filesystem.rm_file(f"{self.path}/{name}")

        list(overlapped(((partial(remove, name), 0) for name in names), remote=self.remote))


class MemoryFiles:
    """What stands in for scratch storage when the data are in memory anyway."""

    remote = False

    def __init__(self) -> None:
        self._files: dict[str, bytes] = {}
        self._spilled: Scratch | None = None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_spilled": None}

    def close(self) -> None:
        self._files.clear()

    def has(self, name: str) -> bool:
        return name in self._files

    def items(self) -> ItemsView[str, bytes]:
        return self._files.items()

    def write(self, name: str, data: bytes | memoryview) -> None:
        self._files[name] = bytes(data)

    def write_all(self, files: Mapping[str, bytes | memoryview]) -> None:
        self._files.update({name: bytes(data) for name, data in files.items()})

    def read(self, name: str, start: int, stop: int) -> memoryview:
        return memoryview(self._files[name])[start:stop]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self._files.values()))

    def spilled(self) -> Scratch:
        """Give a copy in scratch storage, for workers. It is made once."""
        if self._spilled is None:
            check_space(self.nbytes)
            scratch = Scratch()
            scratch.write_all(self._files)
            self._spilled = scratch
        return self._spilled


Files: TypeAlias = Scratch | MemoryFiles


def new_files(*, lazy: bool) -> Files:
    return Scratch() if lazy else MemoryFiles()


def places_of(*files: Files) -> list[Scratch]:
    """List those of `files` that workers must be able to see."""
    return [each for each in files if isinstance(each, Scratch)]


# The bytes that were asked for, if `plan` wants to know.
space_needs: ContextVar[list[int] | None] = ContextVar("space_needs", default=None)
_space_is_checked: ContextVar[bool] = ContextVar("space_is_checked", default=True)


@contextlib.contextmanager
def assuming_space() -> Iterator[None]:
    """Take the disk to be large enough, so that a plan can add up all that it would need."""
    token = _space_is_checked.set(False)
    try:
        yield
    finally:
        _space_is_checked.reset(token)


def check_space(needed: int, remedy: str = _REMEDY) -> None:
    """Refuse work whose scratch files would not fit on their disk."""
    if (collected := space_needs.get()) is not None:
        collected.append(needed)
    filesystem, root = open_place()
    if not (needed and _space_is_checked.get() and isinstance(filesystem, LocalFileSystem)):
        return
    remove_released()
    remove_abandoned(filesystem, root)
    while not filesystem.exists(root):
        root = os.path.dirname(root)  # noqa: PTH120
    # What an earlier try of this run has written is part of what is needed.
    kept = kept_folders.get()
    free = shutil.disk_usage(root).free + (kept.found_bytes if kept else 0)
    if needed > free:
        raise ScratchError(
            f"The run needs {settings.size_text(needed)} of scratch space, and {root} has "
            f"{settings.size_text(free)} free. {remedy}"
        )
