"""Removing files through fsspec, whose `rm` takes `[`, `*` and `?` in any path for a pattern.

It then removes the neighbours that match, and leaves what was named. Such a path is therefore
listed and removed file by file. Any other keeps `rm`, which a service may do in bulk.
"""

import asyncio
import contextlib
import glob
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

import zarr
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from zarr.storage import FsspecStore

from dask_dimred.private_names import coroutine_of


def looks_like_pattern(path: str) -> bool:
    return glob.escape(path) != path


def _files_and_folders(listing: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """Divide a detailed listing. Each folder comes after those that it holds."""
    folders = {name for name, info in listing.items() if info["type"] == "directory"}
    return [name for name in listing if name not in folders], sorted(folders, reverse=True)


def remove_tree(filesystem: AbstractFileSystem, path: str) -> None:
    """Remove a file, or a folder with all that it holds, if it is there."""
    if isinstance(filesystem, LocalFileSystem) or not looks_like_pattern(path):
        with contextlib.suppress(FileNotFoundError):
            filesystem.rm(path, recursive=True)
        return
    files, folders = _files_and_folders(filesystem.find(path, withdirs=True, detail=True))
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            filesystem.rm_file(file)
    for folder in folders:
        with contextlib.suppress(OSError):  # in object storage it went with its last file
            filesystem.rmdir(folder)


async def concurrently(request: Callable[[str], Awaitable[Any]], keys: Iterable[str]) -> list[Any]:
    """Make a request for each key, as many at once as Zarr's settings allow."""
    turns = asyncio.Semaphore(zarr.config.get("async.concurrency") or sys.maxsize)

    async def in_turn(key: str) -> Any:
        async with turns:
            return await request(key)

    return await asyncio.gather(*map(in_turn, keys))


class LiteralStore(FsspecStore):
    """Zarr's store for fsspec, except that it removes only what is named."""

    def _full(self, key: str) -> str:
        return f"{self.path.rstrip('/')}/{key}".rstrip("/") if self.path else key

    async def _remove_file(self, path: str) -> None:
        with contextlib.suppress(*self.allowed_exceptions):
            await coroutine_of(self.fs, "rm_file")(path)

    async def delete(self, key: str) -> None:
        if self.read_only or not looks_like_pattern(self._full(key)):
            return await super().delete(key)
        return await self._remove_file(self._full(key))

    async def delete_dir(self, prefix: str) -> None:
        if self.read_only or not looks_like_pattern(self._full(prefix)):
            return await super().delete_dir(prefix)
        find = coroutine_of(self.fs, "find")
        listing = await find(self._full(prefix), withdirs=True, detail=True)
        files, folders = _files_and_folders(listing)
        await concurrently(self._remove_file, files)
        for folder in folders:
            with contextlib.suppress(OSError, AttributeError):  # not every service has folders
                await coroutine_of(self.fs, "rmdir")(folder)
        return None
