"""Removing files through fsspec, whose `rm` takes `[`, `*` and `?` in any path for a pattern.

It then removes the neighbours that match, and leaves what was named. Such a path is therefore
listed and removed file by file. Any other keeps `rm`, which a service may do in bulk.
"""

import contextlib
import glob
from collections.abc import Mapping
from typing import Any

import zarr
from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem
from zarr.core.common import concurrent_map
from zarr.storage import FsspecStore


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


class LiteralStore(FsspecStore):
    """Zarr's store for fsspec, except that it removes only what is named."""

    def _full(self, key: str) -> str:
        return f"{self.path.rstrip('/')}/{key}".rstrip("/") if self.path else key

    async def _remove_file(self, path: str) -> None:
        with contextlib.suppress(*self.allowed_exceptions):
            await self.fs._rm_file(path)

    async def delete(self, key: str) -> None:
        if not looks_like_pattern(self._full(key)):
            return await super().delete(key)
        self._check_writable()
        return await self._remove_file(self._full(key))

    async def delete_dir(self, prefix: str) -> None:
        if not looks_like_pattern(self._full(prefix)):
            return await super().delete_dir(prefix)
        self._check_writable()
        listing = await self.fs._find(self._full(prefix), withdirs=True, detail=True)
        files, folders = _files_and_folders(listing)
        limit = zarr.config.get("async.concurrency")
        await concurrent_map([(file,) for file in files], self._remove_file, limit)
        for folder in folders:
            with contextlib.suppress(OSError, AttributeError):  # not every service has folders
                await self.fs._rmdir(folder)
        return None
