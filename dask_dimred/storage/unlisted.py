"""Stores that cannot be listed, such as a website or a bucket that only allows reading.

Their consolidated metadata says which arrays there are. It may be out of date, so each array's own
metadata is still read. Such servers have many ways to say that a key is absent, and one request
for a key that no store has shows which is theirs.
"""

import json
import posixpath
from collections.abc import AsyncIterator, Collection
from typing import Any, Self

from zarr.abc.store import Store
from zarr.buffer import default_buffer_prototype
from zarr.storage import WrapperStore

from dask_dimred.private_names import wrapped_store
from dask_dimred.storage import stores
from dask_dimred.storage.urls import AccessError, ServiceError

_ROOTS = ("zarr.json", ".zmetadata", ".zgroup", ".zarray")
_METADATA = (*_ROOTS, ".zattrs")
_NO_KEY = ".dimred-absent"
# Too many requests, and a request that took too long.
_PASSING = (408, 429)


def _refusal(error: Exception) -> tuple[str, Any]:
    return type(error).__name__, getattr(error, "status", None)


async def _answer(store: Store, key: str) -> Any:
    """Give the bytes at a key, None, or the kind of refusal."""
    try:
        value = await store.get(key, default_buffer_prototype())
    except Exception as error:  # the libraries share no narrower type
        return _refusal(error)
    return None if value is None else value.to_bytes()


class UnlistedStore(WrapperStore[Store]):
    """Lists the nodes in `known`, and no chunks.

    Parameters
    ----------
    anchor : str
        A key that is there, by which a refusal of one key is told from a refusal of all.
    known : collection of str, or None
        The keys of all metadata, if that is consolidated.
    absent
        What the server answers for a key that it does not have.
    """

    supports_listing = True

    def __init__(
        self, store: Store, anchor: str, known: Collection[str] | None, absent: Any
    ) -> None:
        super().__init__(store)
        self._anchor, self._known, self._absent = anchor, known, absent

    def with_read_only(self, read_only: bool = False) -> Self:
        store = wrapped_store(self).with_read_only(read_only)
        return type(self)(store, self._anchor, self._known, self._absent)

    def _means_absent(self, error: Exception) -> bool:
        """A failing server is never taken at its word, even if it fails for absent keys too."""
        status = getattr(error, "status", None)
        refused = isinstance(error, PermissionError) or "Permission" in type(error).__name__
        final = refused or (isinstance(status, int) and status < 500 and status not in _PASSING)
        return final and _refusal(error) == self._absent

    async def get(self, key: str, *how: Any, **options: Any) -> Any:
        stated = self._known is not None and posixpath.basename(key) in _METADATA
        if stated and self._absent is not None and key not in (self._known or ()):
            return None
        try:
            value = await super().get(key, *how, **options)
        except Exception as error:
            if stated or not self._means_absent(error):
                raise
            await super().get(self._anchor, default_buffer_prototype())  # credentials expire
            return None
        is_page = value is not None and isinstance(self._absent, bytes)
        is_page = is_page and len(value) == len(self._absent) and value.to_bytes() == self._absent  # type: ignore[arg-type, union-attr]
        return None if is_page else value

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        top = f"{prefix.rstrip('/')}/".lstrip("/")
        below = (key.removeprefix(top) for key in self._known or () if key.startswith(top))
        for name in sorted({key.partition("/")[0] for key in below}):
            yield name

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self.list_dir(_NO_KEY)


def _lists(store: Store) -> bool:
    try:
        return store.supports_listing and not {*_ROOTS}.isdisjoint(stores.children(store, ""))
    except AccessError:
        return False
    except ServiceError:
        if stores.address(store).startswith("http"):  # asked for a folder, it may answer anything
            return False
        raise


def _document(store: Store, key: str) -> dict[str, Any] | None:
    text = stores.wait(store, _answer(store, key))
    try:
        document = json.loads(text)
    except (ValueError, TypeError):
        return None
    is_zarr = isinstance(document, dict) and {"zarr_format", "metadata"} & document.keys()
    return document if is_zarr else None


def _known_keys(key: str, document: dict[str, Any]) -> frozenset[str] | None:
    if key == ".zmetadata":
        return frozenset([key, *document["metadata"]])
    members = (document.get("consolidated_metadata") or {}).get("metadata")
    return None if members is None else frozenset([key, *(f"{at}/{key}" for at in members)])


def readable(store: Store) -> Store:
    """Give the store, or a stand-in for it if it holds Zarr and cannot be listed."""
    plain = store.supports_listing and not stores.is_remote(store)
    if plain or isinstance(store, UnlistedStore) or _lists(store):
        return store
    for key in _ROOTS:
        if document := _document(store, key):
            absent = stores.wait(store, _answer(store, _NO_KEY))
            return UnlistedStore(store, key, _known_keys(key, document), absent)
    return store
