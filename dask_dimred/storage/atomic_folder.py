"""Replacing a folder of Parquet files so that readers find the old ones, the new ones or an error.

Readers such as pandas take every file in the folder that is not hidden. So new files are drafted
under hidden names, and while the folder holds a mixture, it also holds a file that no reader can
open. The hidden root lists the files of the result, and writing it is the step that counts.
"""

import contextlib
import json
import re
import time
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Self

from zarr.abc.store import Store
from zarr.storage import FsspecStore

from dask_dimred.errors import InputError, OutputExistsError
from dask_dimred.private_names import coroutine_of
from dask_dimred.storage import locks, stores
from dask_dimred.storage.atomic_group import MARKER, STRAGGLER_SECONDS
from dask_dimred.storage.overlap import overlapped

ROOT = "_dimred.json"
UNFINISHED = "UNFINISHED.parquet"
DRAFTS = ".dimred-drafts"

_PART = re.compile(r"part-\d+-[0-9a-f]{8}\.parquet")
_WHY = b"dask_dimred is writing this folder, or was killed while it did. Run it again.\n"


def listed_files(root: Mapping[str, Any] | None) -> dict[str, int]:
    """Give the size of each file of a result, by its name."""
    return {at: size for at, size in (root or {}).get("files", {}).items() if _PART.fullmatch(at)}


def readable_files(store: Store, present: list[str]) -> list[str]:
    """Choose among the files in a result's folder, and refuse one that is not whole."""
    own, where = listed_files(stores.read_json(store, ROOT)), stores.address(store)
    if not own:
        raise InputError(
            f"{where} is unfinished: its run was killed, or is still going. Run it again, or wait "
            "for it."
        )
    if lost := sorted(own.keys() - present):
        raise InputError(f"{where} lacks {len(lost):,} file(s), such as {lost[0]}. Restore it.")
    return list(own) if UNFINISHED in present else present


def is_vacant(store: Store) -> bool:
    """Tell whether a folder with no root holds nothing, or only what a killed first write left."""
    names = stores.children(store, "")
    ours = UNFINISHED in names and not _foreign(names)
    return ours or all(at.startswith(".dimred-") or at.endswith(".partial") for at in names)


def _foreign(names: Sequence[str]) -> list[str]:
    visible = (at for at in names if not at.startswith((".", "_")) and not at.endswith(".partial"))
    return [name for name in visible if name != UNFINISHED and not _PART.fullmatch(name)]


def _move(store: Store, old: str, new: str) -> None:
    """In a bucket the service makes a copy, and the draft goes with the others later."""
    if folder := stores.folder_of(store):
        (folder / old).replace(folder / new)
    else:
        assert isinstance(store, FsspecStore)
        paths = (f"{store.path.rstrip('/')}/{name}" for name in (old, new))
        stores.wait(store, coroutine_of(store.fs, "cp_file")(*paths))


class AtomicFolder:
    """Is to a folder of files what `AtomicGroup` is to a Zarr group."""

    def __init__(self, store: Store) -> None:
        self._store, self._token = store, uuid.uuid4().hex
        self.published = self.has_writers = False

    def __enter__(self) -> Self:
        if foreign := _foreign(stores.children(self._store, "")):
            raise OutputExistsError(
                f"{stores.address(self._store)} holds {foreign[0]!r}, which dask_dimred did not "
                "write. Move it away, or choose another path."
            )
        self._old_root = stores.get(self._store, ROOT)
        if self._old_root is None:  # pandas would read an empty folder as an empty table
            stores.put(self._store, UNFINISHED, _WHY)
        self._mark(self._token)
        self._sweep(readable=self._old_root is not None)
        return self

    def _mark(self, token: str) -> None:
        stores.put(self._store, MARKER, json.dumps({"run": token}).encode())

    def _is_ours(self) -> bool:
        return (stores.read_json(self._store, MARKER) or {}).get("run") == self._token

    def check(self) -> None:
        """Stop if another run took this one for dead."""
        if not self._is_ours():
            raise locks.taken_over(stores.address(self._store))

    def _each(self, calls: Any) -> None:
        list(overlapped(((call, 0) for call in calls), remote=stores.is_remote(self._store)))

    def _sweep(self, *, readable: bool) -> None:
        """Remove whatever was written here that the root does not list. Then let readers in."""
        own = listed_files(stores.read_json(self._store, ROOT))
        stale = (at for at in stores.children(self._store, "") if _PART.fullmatch(at))
        self._each(partial(stores.delete, self._store, name) for name in stale if name not in own)
        if readable:
            stores.delete(self._store, UNFINISHED)
        stores.delete_tree(self._store, DRAFTS)

    def file_name(self, number: int, count: int) -> str:
        """Name one of `count` new files, so that they sort in order and differ from the old."""
        return f"part-{number:0{max(5, len(str(count)))}}-{self._token[:8]}.parquet"

    @staticmethod
    def draft_of(name: str) -> str:
        return f"{DRAFTS}/{name}.draft"

    def swap(
        self, attributes: Mapping[str, Any], files: Mapping[str, Any], undo: contextlib.ExitStack
    ) -> None:
        """Bring in the drafts, and list them in a new root, which `undo` takes back."""
        self.check()
        stores.put(self._store, UNFINISHED, _WHY)
        self._each(partial(_move, self._store, self.draft_of(name), name) for name in files)
        root = json.dumps({"attributes": attributes, "files": files}, indent=2, allow_nan=False)
        self.check()
        undo.callback(self._restore_root)
        stores.put(self._store, ROOT, root.encode())

    def _restore_root(self) -> None:
        if self._old_root is None:
            stores.delete(self._store, ROOT)
        else:
            stores.put(self._store, ROOT, self._old_root)

    def __exit__(self, *_: object) -> None:
        # A failure here must not hide another. After a success it counts, as readers are kept out.
        with contextlib.suppress(*[OSError] * (not self.published)):
            if not self.published:
                if not self._is_ours():
                    return
                self._mark("abandoned")  # from here on, tasks that still run refuse to write
                time.sleep(STRAGGLER_SECONDS * self.has_writers)
            self._sweep(readable=True)
            stores.delete(self._store, MARKER)
