"""Blocking access to the keys of a Zarr store, and where a store really is."""

from collections.abc import AsyncIterator
from pathlib import Path

from fsspec.implementations.local import LocalFileSystem
from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import FsspecStore, LocalStore, WrapperStore, ZipStore


def join_keys(*parts: str) -> str:
    """Join the parts of a key, skipping the empty one that stands for the root."""
    return "/".join(part for part in parts if part)


def get(store: Store, key: str) -> bytes | None:
    """Read a key; None if it, or the whole store, is absent."""
    try:
        value = sync(store.get(key, default_buffer_prototype()))
    except FileNotFoundError:
        return None
    return None if value is None else value.to_bytes()


def put(store: Store, key: str, value: bytes) -> None:
    sync(store.set(key, default_buffer_prototype().buffer.from_bytes(value)))


def delete(store: Store, key: str) -> None:
    sync(store.delete(key))


def delete_tree(store: Store, path: str) -> None:
    sync(store.delete_dir(path))


async def _drain(keys: AsyncIterator[str]) -> list[str]:
    return [key async for key in keys]


def children(store: Store, path: str) -> list[str]:
    """List the names directly under `path`."""
    try:
        return sorted(filter(None, sync(_drain(store.list_dir(path)))))
    except FileNotFoundError:
        return []


def keys_under(store: Store, path: str) -> list[str]:
    """List every key under `path`, relative to it."""
    prefix = f"{path}/" if path else ""
    keys = sync(_drain(store.list_prefix(prefix)))
    return [key[len(prefix) :] for key in keys if key.startswith(prefix) and key[-1:] != "/"]


def folder_of(store: Store) -> Path | None:
    """Give the absolute folder of a store that is plainly one on this machine."""
    if type(store) is LocalStore:
        return store.root.resolve()
    if type(store) is FsspecStore:
        filesystem = getattr(store.fs, "sync_fs", store.fs)
        if isinstance(filesystem, LocalFileSystem):
            return Path(store.path).resolve()
    return None


def unwrap(store: Store) -> Store:
    while isinstance(store, WrapperStore):
        store = store._store  # documented by Zarr as the way to reach the wrapped store
    return store


def address(store: Store) -> str:
    """Name a store so that two spellings of one place give the same text."""
    store = unwrap(store)
    if isinstance(store, LocalStore):
        return store.root.resolve().as_posix()
    if isinstance(store, ZipStore):
        return store.path.resolve().as_posix()
    if isinstance(store, FsspecStore):
        folder = folder_of(store)
        return folder.as_posix() if folder else store.fs.unstrip_protocol(store.path).rstrip("/")
    return str(store)
