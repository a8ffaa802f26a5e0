"""Replacing a Zarr group so that readers find the old one, the new one or an error.

It needs only that a single key is written atomically, and no rename. Zarr can spell a chunk's
key `c/0/0` or `c.0.0`. New chunks go beside the old ones under the other spelling, where no
metadata points to them. When all are there, the root is made unreadable, the arrays' metadata is
exchanged, and the new root is written. Only then are the old chunks removed.
"""

import contextlib
import json
import re
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from zarr.abc.store import Store

from dask_dimred.errors import OutputExistsError
from dask_dimred.storage import locks, stores

METADATA = "zarr.json"
# Names the run that is writing, and the arrays that the next must clear if this one is killed.
MARKER = ".dimred-writing"
# Zarr refuses this root. With none at all, `zarr.open` would make an empty group and return it.
UNFINISHED = {
    "zarr_format": 3,
    "node_type": "group",
    "dimred_unfinished": {"must_understand": True},
}

_BARE_GROUP_KEYS = {"zarr_format", "node_type"}
# Long enough for a writer that has just seen the marker to finish its one chunk.
STRAGGLER_SECONDS = 0.3


def is_array_name(name: object) -> bool:
    """Tell whether a name is safe as one part of a key."""
    return isinstance(name, str) and re.fullmatch(r"(?!__|zarr\.json)\w[\w .-]*", name) is not None


def listed_arrays(document: Mapping[str, Any] | None) -> list[str]:
    attributes = (document or {}).get("attributes") or {}
    return list(filter(is_array_name, attributes.get("dimred_arrays", ())))


def is_vacant(store: Store, root: Mapping[str, Any] | None) -> bool:
    """Tell whether a store with this root holds nothing, or only what a killed first write left."""
    blank = root == UNFINISHED or {k for k, v in (root or {}).items() if v} <= _BARE_GROUP_KEYS
    names = stores.children(store, "")
    others = [name for name in names if not name.startswith((METADATA, locks.PREFIX))]
    # The temporary file of a write that was killed ends in ".partial".
    return blank and (MARKER in names or all(name.endswith(".partial") for name in others))


def _encode(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2, allow_nan=False).encode()


class AtomicGroup:
    """A context in which the holder of a claim on a store reserves arrays, and then swaps them in.

    At its end the old chunks go if `published` was set, and else the new ones. Set `has_writers`
    if other threads or processes may still be writing chunks then.
    """

    def __init__(self, store: Store) -> None:
        self._store, self._token = store, uuid.uuid4().hex
        self.published = self.has_writers = False
        self._put_back: Callable[[], None] | None = None

    def _present(self) -> list[str]:
        return listed_arrays(stores.read_json(self._store, METADATA))

    def __enter__(self) -> Self:
        self._old_root, present = stores.get(self._store, METADATA), self._present()
        self._touched = {*present, *listed_arrays(stores.read_json(self._store, MARKER))}
        with contextlib.ExitStack() as undo:
            if not present:
                stores.put(self._store, METADATA, _encode(UNFINISHED))
                undo.callback(self._restore_root)
            self._mark(self._token)
            self._sweep()
            undo.pop_all()
        return self

    def _mark(self, token: str) -> None:
        marker = {"run": token, "attributes": {"dimred_arrays": sorted(self._touched)}}
        stores.put(self._store, MARKER, _encode(marker))

    def _is_ours(self) -> bool:
        return (stores.read_json(self._store, MARKER) or {}).get("run") == self._token

    def check(self) -> None:
        """Stop if another run took this one for dead."""
        if not self._is_ours():
            raise locks.taken_over(stores.address(self._store))

    def _separator(self, name: str) -> str | None:
        """Give the separator in the chunk keys of a published array; None for any other."""
        if name not in self._present():
            return None
        metadata = stores.read_json(self._store, f"{name}/{METADATA}") or {}
        return metadata.get("chunk_key_encoding", {}).get("configuration", {}).get("separator", "/")

    def _sweep(self) -> None:
        """Remove whatever was written here that the present root does not point to."""
        for name in self._touched:
            separator = self._separator(name)
            if separator is None:
                stores.delete(self._store, f"{name}/{METADATA}")
                stores.delete_tree(self._store, name)
            elif separator == ".":
                stores.delete_tree(self._store, f"{name}/c")
            else:
                for child in stores.children(self._store, name):
                    if re.fullmatch(r"c(\.\d+)+(\.\w+\.partial)?", child):
                        stores.delete(self._store, f"{name}/{child}")

    def reserve(self, name: str) -> str:
        """Take a name for an array, and give the separator that its chunk keys must have."""
        if name not in self._touched and stores.children(self._store, name):
            raise OutputExistsError(
                f"{stores.address(self._store)} holds {name!r}, which dask_dimred did not write. "
                "Move it away, or choose another path."
            )
        self.check()
        self._touched.add(name)
        self._mark(self._token)
        return "." if self._separator(name) == "/" else "/"

    def _install(self, arrays: Mapping[str, bytes | None], root: bytes, out: Sequence[str]) -> None:
        stores.put(self._store, METADATA, _encode(UNFINISHED))
        for name in reversed(out):
            stores.delete(self._store, f"{name}/{METADATA}")
        for name, metadata in arrays.items():
            if metadata is not None:
                stores.put(self._store, f"{name}/{METADATA}", metadata)
        stores.put(self._store, METADATA, root)

    def swap(
        self, attributes: Mapping[str, Any], arrays: Mapping[str, Any], undo: contextlib.ExitStack
    ) -> None:
        """Put new metadata in place of the old, which `undo` brings back."""
        self.check()
        root = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": attributes,
            "consolidated_metadata": {
                "kind": "inline",
                "must_understand": False,
                "metadata": arrays,
            },
        }
        new = {name: _encode(metadata) for name, metadata in arrays.items()}
        old = {name: stores.get(self._store, f"{name}/{METADATA}") for name in self._present()}
        old_root = self._old_root if old and self._old_root else _encode(UNFINISHED)
        self._put_back = partial(self._install, old, old_root, out=list(new))
        undo.callback(self._undo_swap)
        self._install(new, _encode(root), out=list(old))

    def _undo_swap(self) -> None:
        if self._put_back:
            self._put_back()
            self._put_back = None

    def _restore_root(self) -> None:
        with contextlib.suppress(OSError):  # an unfinished root is safe to leave
            if self._old_root is None:
                stores.delete(self._store, METADATA)
            else:
                stores.put(self._store, METADATA, self._old_root)

    def __exit__(self, *_: object) -> None:
        # A failure here must not hide the outcome. The marker tells the next run what is left.
        with contextlib.suppress(OSError):
            if not self.published:
                if not self._is_ours():
                    return
                # If the undo failed too, no root points to the old chunks, and a sweep would take
                # them. So it is tried again, and failing that all stays as after a kill.
                self._undo_swap()
                self._mark("abandoned")  # from here on, tasks that still run refuse to write
                time.sleep(STRAGGLER_SECONDS * self.has_writers)
            self._sweep()
            stores.delete(self._store, MARKER)
            if not self.published and not self._present():
                self._restore_root()
