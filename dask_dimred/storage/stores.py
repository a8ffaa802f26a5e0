"""Blocking access to the keys of a Zarr store, and where a store really is."""

import json
import os
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import RangeByteRequest, Store
from zarr.buffer import default_buffer_prototype
from zarr.storage import FsspecStore, LocalStore, ObjectStore, WrapperStore, ZipStore

from dask_dimred.errors import InputError
from dask_dimred.private_names import on_zarr_loop, wrapped_store
from dask_dimred.storage import outages, urls
from dask_dimred.storage.removal import LiteralStore, concurrently, looks_like_pattern

_Result = TypeVar("_Result")


def join_keys(*parts: str) -> str:
    """Join the parts of a key, skipping the empty one that stands for the root."""
    return "/".join(part for part in parts if part)


def reaching(store: Store) -> AbstractContextManager[None]:
    """Explain the failures of a store at a URL."""
    return urls.reaching(address(store) if is_remote(store) else "")


def wait(store: Store, action: Coroutine[Any, Any, _Result]) -> _Result:
    with reaching(store):
        return on_zarr_loop(action)


def get(store: Store, key: str) -> bytes | None:
    """Read a key; None if it, or the whole store, is absent."""
    return wait(store, _get(store, key))


async def _get(store: Store, key: str) -> bytes | None:
    try:
        value = await store.get(key, default_buffer_prototype())
    except FileNotFoundError:
        return None
    return None if value is None else value.to_bytes()


def read_json(store: Store, key: str) -> dict[str, Any] | None:
    """Read a metadata document; None if it is absent."""
    text = get(store, key)
    try:
        return None if text is None else dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The metadata {key} in {address(store)} is damaged: {error}. Restore that file."
        ) from error


def get_many(store: Store, keys: Iterable[str]) -> list[bytes | None]:
    """Read several keys at once."""
    return wait(store, concurrently(partial(_get, store), keys))


def is_empty(store: Store, key: str) -> bool:
    """Tell whether a key is there and has no bytes."""
    first = wait(store, store.get(key, default_buffer_prototype(), RangeByteRequest(0, 1)))
    return first is not None and len(first) == 0


def put(store: Store, key: str, value: bytes) -> None:
    wait(store, store.set(key, default_buffer_prototype().buffer.from_bytes(value)))


def _remover(store: Store, key: str) -> Store:
    """Give the store, or a stand-in for it where it would take the key's path for a pattern."""
    inner = unwrap(store)
    if isinstance(inner, FsspecStore) and looks_like_pattern(inner.path + key):
        return LiteralStore(inner.fs, store.read_only, inner.path, inner.allowed_exceptions)
    return store


def delete(store: Store, key: str) -> None:
    wait(store, _remover(store, key).delete(key))


def delete_tree(store: Store, path: str) -> None:
    wait(store, _remover(store, path).delete_dir(path))


async def _drain(listing: Callable[[str], AsyncIterator[str]], path: str) -> list[str]:
    return [key async for key in listing(path)]  # some stores start a listing only in the loop


def children(store: Store, path: str) -> list[str]:
    """List the names directly under `path`."""
    try:
        return sorted(filter(None, wait(store, _drain(store.list_dir, path))))
    except FileNotFoundError:
        return []


def keys_under(store: Store, path: str) -> list[str]:
    """List every key under `path`, relative to it."""
    if folder := folder_of(store):  # Zarr's own listing does not follow links to folders
        top = folder / path
        files = (
            Path(at, name) for at, _, names in os.walk(top, followlinks=True) for name in names
        )
        return [file.relative_to(top).as_posix() for file in files if file.exists()]
    prefix = f"{path}/" if path else ""
    keys = wait(store, _drain(store.list_prefix, prefix))
    return [key[len(prefix) :] for key in keys if key.startswith(prefix) and key[-1:] != "/"]


def folder_of(store: Store) -> Path | None:
    """Give the absolute folder of a store that is plainly one on this machine."""
    if type(store) is LocalStore:
        return store.root.resolve()
    if type(store) is FsspecStore:
        filesystem = getattr(store.fs, "sync_fs", store.fs)
        if isinstance(filesystem, LocalFileSystem):
            return Path(store.path).resolve()
    if type(store) is ObjectStore and type(store.store).__name__ == "LocalStore":
        return Path(store.store.prefix or "/").resolve()
    return None


def above(store: Store) -> Iterator[tuple[Store, str]]:
    """Yield a store at each folder above the root of this one, and the path down from there."""
    store = unwrap(store)
    if folder := folder_of(store):
        for outer in folder.parents:
            yield LocalStore(outer), folder.relative_to(outer).as_posix()
    elif isinstance(store, FsspecStore):
        root = PurePosixPath(store.path)
        for each in filter(lambda parent: parent.name, root.parents):
            yield FsspecStore(store.fs, path=str(each)), str(root.relative_to(each))


def is_remote(store: Store) -> bool:
    store = unwrap(store)
    return isinstance(store, FsspecStore | ObjectStore) and folder_of(store) is None


def is_zip(store: Store) -> bool:
    return isinstance(unwrap(store), ZipStore)


def patient(store: Store) -> Store:
    """Give a store in a bucket as one that waits out an outage. Any other stays."""
    if type(store) not in (FsspecStore, LiteralStore):
        return store
    assert isinstance(store, FsspecStore)
    if (filesystem := outages.patient(store.fs)) is store.fs:
        return store
    return type(store)(filesystem, store.read_only, store.path, store.allowed_exceptions)


def fence(store: Store, path: str, check: Callable[[], None]) -> AbstractContextManager[None]:
    """After an outage, let nothing be written below `path` unless `check` passes."""
    if isinstance(store := unwrap(store), FsspecStore):
        return outages.Fence(join_keys(store.path.rstrip("/"), path), check)
    return nullcontext()


def anchored(store: Store) -> Store:
    """Reopen a local input by its absolute path, since workers have other working folders."""
    if folder := folder_of(store):
        return LocalStore(folder, read_only=True)
    if type(store) is ZipStore and store.read_only:
        # Listing, unlike reading, does not open a zip by itself.
        return on_zarr_loop(ZipStore.open(store.path.resolve(), mode="r"))
    return patient(store)


def unwrap(store: Store) -> Store:
    while isinstance(store, WrapperStore):
        store = wrapped_store(store)
    return store


def _url_of(objects: Any) -> str:
    """Spell the place of a store of obstore as fsspec does."""
    kind = type(objects).__name__
    if protocol := {"S3Store": "s3", "GCSStore": "gs"}.get(kind):
        return f"{protocol}://{objects.config.get('bucket')}/{objects.prefix or ''}"
    if kind == "MemoryStore":
        return f"object-store://{id(objects)}"
    return getattr(objects, "url", None) or f"object-store://{objects}"


def address(store: Store) -> str:
    """Name a store so that two spellings of one place give the same text."""
    store = unwrap(store)
    if isinstance(store, LocalStore):
        return store.root.resolve().as_posix()
    if isinstance(store, ZipStore):
        return store.path.resolve().as_posix()
    if folder := folder_of(store):
        return folder.as_posix()
    if isinstance(store, FsspecStore):
        return urls.public(store.fs.unstrip_protocol(store.path)).rstrip("/")
    if isinstance(store, ObjectStore):
        return urls.public(_url_of(store.store)).rstrip("/")
    return urls.public(store)
