"""The folder in scratch storage in which a run's finished stages outlast its process."""

import contextlib
import getpass
import json
import logging
import os
import re
import time
from functools import partial
from typing import Any, Self

from fsspec.implementations.local import LocalFileSystem

from dask_dimred.engine.fit import checkpoint_files
from dask_dimred.storage.cleanup import NOTE
from dask_dimred.storage.files import opened, reaching, write_whole
from dask_dimred.storage.locks import PREFIX as CLAIM
from dask_dimred.storage.locks import Claim
from dask_dimred.storage.overlap import overlapped
from dask_dimred.storage.removal import remove_tree
from dask_dimred.storage.scratch import KeptFolders, Scratch, open_place, store_at

logger = logging.getLogger(__name__)

_PREFIX = "dask-dimred-stages-"
_NOTE, _SUFFIX = "run.json", ".npz"
_KEPT_SECONDS = 7 * 24 * 3600
_DRAFT = re.compile(r"\.[0-9a-f]{32}(\.partial)?$")


def user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container may run as a bare number
        return ""


class CheckpointStore:
    """A context with a checkpoint for each finished stage, and the scratch folders of those.

    Parameters
    ----------
    name : str
        The same for all runs that aim at one output.
    identity : str
        The same for those that would give the same result. Records of any other are cleared.
    """

    def __init__(self, name: str, identity: str) -> None:
        self._filesystem, self._root = open_place()
        self._path, self._identity = f"{self._root.rstrip('/')}/{_PREFIX}{name}", identity
        self._claim = Claim(store_at(self._filesystem, self._path))
        self._local = isinstance(self._filesystem, LocalFileSystem)
        self.kept_folders = KeptFolders(self._path)
        self.records: dict[str, set[str]] = {}  # the folders that each needs

    def _reaching(self) -> contextlib.AbstractContextManager[None]:
        return reaching(self._filesystem, self._path)

    def _note(self, path: str) -> dict[str, Any]:
        try:
            return dict(json.loads(self._filesystem.cat_file(f"{path}/{_NOTE}")))
        except (FileNotFoundError, ValueError):
            return {}

    def _renew(self) -> None:
        note = {"identity": self._identity, "time": time.time()}
        # In one step: a kill that left it empty would disown every record.
        write_whole(self._filesystem, f"{self._path}/{_NOTE}", json.dumps(note).encode())

    def _entries(self, path: str) -> list[str]:
        self._filesystem.invalidate_cache(path)
        return [each.rstrip("/") for each in self._filesystem.ls(path, detail=False)]

    def _remove(self, path: str) -> None:
        remove_tree(self._filesystem, path)

    def _clear_forgotten(self) -> None:
        for path in self._entries(self._root):
            if re.search(rf"/{_PREFIX}[0-9a-f]+$", path) and path != self._path:
                with contextlib.suppress(OSError):
                    if time.time() - self._note(path).get("time", time.time()) > _KEPT_SECONDS:
                        with Claim(store_at(self._filesystem, path)):
                            self._remove(path)

    def _sizes(self, folder: str) -> dict[str, int]:
        self._filesystem.invalidate_cache(folder)
        found = self._filesystem.find(folder, detail=True)
        return {name: info["size"] for name, info in found.items() if not _DRAFT.search(name)}

    def _find_records(self, entries: list[str], present: dict[str, int]) -> None:
        """Take all the records, or none if any has lost a file."""
        try:
            for path in filter(lambda path: path.endswith(_SUFFIX), entries):
                key = path.rpartition("/")[2].removesuffix(_SUFFIX)
                record = self.load(key)
                if not record["files"].items() <= present.items():
                    raise FileNotFoundError("some of its files are gone")
                self.records[key] = set(record["folders"])
        except Exception as error:  # a damaged zip fails in many ways
            logger.info("Starting anew, as a kept stage cannot be used: %s", error)
            self.records.clear()

    def _file(self, key: str) -> str:
        return f"{self._path}/{key}{_SUFFIX}"

    def _needed(self) -> set[str]:
        return set(map(self._file, self.records)).union(*self.records.values())

    def _clear_unneeded(self, entries: list[str]) -> None:
        for path in set(entries) - self._needed():
            if f"/{CLAIM}" not in path and not (self.records and path.endswith(_NOTE)):
                self._remove(path)

    def __enter__(self) -> Self:
        with self._reaching(), contextlib.ExitStack() as undo:
            undo.enter_context(self._claim)
            self._clear_forgotten()
            entries, sizes = self._entries(self._path), {}
            if self._note(self._path).get("identity") == self._identity:
                self._find_records(entries, sizes := self._sizes(self._path))
            elif any(path.endswith(_SUFFIX) for path in entries):
                logger.info("Starting anew: the input or a parameter differs from the last run's")
            self._clear_unneeded(entries)
            self._renew()
            # Nothing here holds them, save through a record.
            self.kept_folders.closed.update(*self.records.values())
            kept = tuple(self._needed())
            self.kept_folders.found_bytes = sum(
                size for at, size in sizes.items() if at.startswith(kept)
            )
            undo.pop_all()
        return self

    def load(self, key: str) -> dict[str, Any]:
        with self._reaching(), opened(self._filesystem, self._file(key), "rb") as file:
            return checkpoint_files.load(file)

    def save(self, key: str, value: Any, notes: dict[str, Any]) -> None:
        packed, path = checkpoint_files.Packed(value), self._file(key)
        draft = f"{path}.draft" if self._local else path  # an upload appears whole
        with self._reaching():
            files = {at: size for each in packed.folders for at, size in self._sizes(each).items()}
            try:
                with opened(self._filesystem, draft, "wb") as file:
                    packed.save(file, {**notes, "folders": sorted(packed.folders), "files": files})
            except BaseException:
                self._remove(draft)
                raise
            if self._local:
                self._filesystem.mv(draft, path)
            self.records[key] = packed.folders  # it is there, even if the note cannot be renewed
            self._renew()

    def forget(self, prefix: str) -> None:
        """Remove the records whose keys start so. The latest go first, in case of a kill."""
        for key in [key for key in reversed(self.records) if key.startswith(prefix)]:
            with self._reaching():
                self._remove(self._file(key))
            del self.records[key]

    def hand_over(self, value: Any) -> None:
        """Make the scratch folders of a result its own, so that they outlast the checkpoints."""
        handles = checkpoint_files.Packed(value).handles
        for path in {each.path for each in handles if each.path.startswith(self._path)}:
            heir = Scratch()
            with self._reaching():
                old = [at for at in self._sizes(path) if at != f"{path}/{NOTE}"]
                new = [heir.path + at.removeprefix(path) for at in old]
                move = os.replace if self._local else self._filesystem.cp_file
                calls = ((partial(move, *pair), 0) for pair in zip(old, new, strict=True))
                list(overlapped(calls, remote=heir.remote))
            for each in handles:
                if each.path == path:
                    each.become(heir)

    def tidy(self) -> None:
        """Remove the scratch folders that were closed, and that no record needs."""
        for path in self.kept_folders.closed.difference(*self.records.values()):
            with self._reaching():
                self._remove(path)
            self.kept_folders.closed.discard(path)

    def __exit__(self, *_: object) -> None:
        """Leave only the records and their folders: a stage cut short may have filled the disk."""
        with contextlib.suppress(OSError), self._reaching():
            try:
                if self.records:
                    self._clear_unneeded(self._entries(self._path))
                else:
                    self._remove(f"{self._path}/{_NOTE}")
                    self._remove(self._path)
            finally:
                self._claim.__exit__()
