"""Keeping consolidated metadata true while some nodes of a hierarchy change.

Any group above a node may hold a copy of its metadata, also a group above the root of the store
that was opened. The copies are edited as JSON: Zarr would parse every node, and may fail on one.
"""

import contextlib
import json
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from zarr.abc.store import Store

from dask_dimred.errors import InputError
from dask_dimred.storage import stores
from dask_dimred.storage.locks import Claim
from dask_dimred.storage.stores import read_json

DEFINING = ("zarr.json", ".zarray", ".zgroup")

# SpatialData wrote the last name in format 2.
_NAMES = ("zarr.json", ".zmetadata", "zmetadata")
_NO_MEMBERS = {"kind": "inline", "must_understand": False, "metadata": {}}
# About half a minute. A run in a neighbouring group holds the claim for one read and one write.
_TRIES = 600


def _entries_in(document: dict[str, Any]) -> dict[str, Any] | None:
    inline = document.get("consolidated_metadata")
    holder = document if "zarr_consolidated_format" in document else inline
    return holder.get("metadata") if holder else None


@dataclass(frozen=True)
class Listing:
    """The consolidated metadata of one group, as it covers the nodes of a store that changes.

    Attributes
    ----------
    store, key
        Where it is.
    lead : str
        The path from its group down to the root of the changing store, if it is above that.
    shared : bool
        Whether runs in other groups may edit it too.
    """

    store: Store
    key: str
    lead: str
    shared: bool

    @property
    def group(self) -> str:
        return posixpath.dirname(self.key)

    def _name(self, path: str) -> str | None:
        """Give the name that a path has here: "" for the group itself, and None outside it."""
        within = f"{self.group}/" if self.group else ""
        if not f"{path}/".startswith(within):
            return None
        return stores.join_keys(self.lead, path[len(within) :])

    def covered(self, entries: dict[str, Any], paths: Sequence[str]) -> list[str]:
        """Name the paths whose parents are known here. Zarr fails on an entry that has none."""
        names = filter(None, map(self._name, paths))
        return [
            name
            for name in names
            if not (parent := posixpath.dirname(name))
            or not entries.keys().isdisjoint([parent, f"{parent}/.zgroup"])
        ]

    def claimed(self) -> contextlib.AbstractContextManager[object]:
        """Wait until no other run edits it."""
        return Claim(self.store, self.group, _TRIES) if self.shared else contextlib.nullcontext()

    def _split(self, text: bytes, paths: Sequence[str]) -> tuple[Any, tuple[str, ...]]:
        """Give a document without the entries under some paths, and the prefixes of those."""
        document = json.loads(text)
        entries = _entries_in(document) or {}
        below = tuple(f"{name}/" for name in self.covered(entries, paths))
        for name in [name for name in entries if f"{name}/".startswith(below)]:
            del entries[name]
        return document, below

    def read(self) -> bytes:
        return stores.get(self.store, self.key) or b"{}"

    def replace(self, paths: Sequence[str], found: dict[str, Any]) -> None:
        """List what was `found` under some paths, in place of what is listed there."""
        with self.claimed():
            document, below = self._split(self.read(), paths)
            if (entries := _entries_in(document)) is None:
                return
            named = {self._name(at) or "": entry for at, entry in found.items()}
            entries |= {at: own for at, own in named.items() if f"{at}/".startswith(below)}
            # Zarr takes the entries of one group to stand together.
            ordered = sorted(entries.items(), key=lambda item: (item[0].count("/"), item[0]))
            entries.clear()
            entries.update(ordered)
            stores.put(self.store, self.key, json.dumps(document, indent=2).encode())

    def update(self, key: str, document: dict[str, Any]) -> None:
        """List the new attributes of one group, whose members stay as they are."""
        inline = posixpath.basename(key) == "zarr.json"
        with self.claimed():
            listed = json.loads(self.read())
            entries = _entries_in(listed) or {}
            if (name := self._name(posixpath.dirname(key) if inline else key)) in entries:
                new = entries[name] | {"attributes": document["attributes"]} if inline else document
                entries[name] = new
                stores.put(self.store, self.key, json.dumps(listed, indent=2).encode())

    def restore(self, paths: Sequence[str], text: bytes) -> None:
        """Put back the very bytes that it had, unless another run has edited it since."""
        with self.claimed():
            then, now = (self._split(each, paths)[0] for each in (text, self.read()))
            if json.dumps(then, sort_keys=True) == json.dumps(now, sort_keys=True):
                stores.put(self.store, self.key, text)


def listings_of(store: Store, home: str, paths: Sequence[str]) -> list[Listing]:
    """Find all that cover some paths in the group `home`, the outermost first."""
    groups = {
        "/".join(path.split("/")[:depth]) for path in paths for depth in range(path.count("/") + 1)
    }
    places = [(outer, "", lead) for outer, lead in stores.above(store)][::-1]
    found = []
    for own, group, lead in [*places, *((store, group, "") for group in sorted(groups))]:
        for name in _NAMES:
            shared = bool(lead) or len(group) < len(home)
            listing = Listing(own, stores.join_keys(group, name), lead, shared)
            # A folder above the store may be closed to this user, or hold anything.
            with contextlib.suppress(*((PermissionError, InputError) if lead else ())):
                entries = _entries_in(read_json(own, listing.key) or {})
                if entries is not None and listing.covered(entries, paths):
                    found.append(listing)
    return found


def set_attribute(store: Store, home: str, group: str, name: str, value: Any) -> None:
    """Change an attribute of a group within the group `home`, and all copies of it."""
    inline = read_json(store, key := f"{group}/zarr.json")
    document = inline or read_json(store, key := f"{group}/.zattrs") or {}
    (document["attributes"] if inline else document)[name] = value
    stores.put(store, key, json.dumps(document, indent=2).encode())
    for listing in listings_of(store, home, [key]):
        listing.update(key, document)


def entries_under(store: Store, paths: Sequence[str]) -> dict[str, Any]:
    """Read the metadata under some paths, by the names that consolidated metadata gives it."""
    found = {}
    for key in (f"{path}/{at}" for path in paths for at in stores.keys_under(store, path)):
        name = posixpath.basename(key)
        if name in (*DEFINING, ".zattrs") and (document := read_json(store, key)) is not None:
            if document.get("node_type") == "group":
                document["consolidated_metadata"] = _NO_MEMBERS
            found[posixpath.dirname(key) if name == "zarr.json" else key] = document
    return found
