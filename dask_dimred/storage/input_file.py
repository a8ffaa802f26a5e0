"""One input file, on a disk or at a URL, that is read by ranges and must stay as it was found."""

import contextlib
import functools
import io
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fsspec

from dask_dimred.errors import InputError, RunError
from dask_dimred.storage import outages, urls
from dask_dimred.storage.host import cannot_see, host

# What the services call a version of an object, best first.
_VERSIONS = ("ETag", "etag", "generation", "LastModified", "last_modified", "mtime", "created")

_PAGE, _PAGES_KEPT = 2**17, 128
_MOST_AHEAD = 2**23
# The most that reading a remote file holds: the pages, and what was read ahead, old and new.
REMOTE_BUFFERS = _PAGE * _PAGES_KEPT + 3 * _MOST_AHEAD


def stamp_of(info: Mapping[str, Any]) -> tuple[int, Any]:
    """Give the size and the version, or None for it, from what fsspec tells of an object."""
    return info["size"], next(filter(None, map(info.get, _VERSIONS)), None)


@dataclass(frozen=True)
class InputFile:
    """It is small, and travels in task graphs.

    Attributes
    ----------
    address : str
        An absolute path, or a URL without its secrets.
    stamp : tuple
        Its size, and its time or ETag, when it was found.
    filesystem
        That of fsspec, or None for a disk.
    """

    address: str
    path: str = field(repr=False)
    stamp: tuple[int, Any]
    filesystem: Any = field(default=None, repr=False, compare=False)

    @classmethod
    def on_disk(cls, path: Path) -> "InputFile":
        status = path.stat()
        return cls(path.as_posix(), str(path), (status.st_size, status.st_mtime_ns))

    @classmethod
    def at_url(cls, url: str, options: Mapping[str, Any] | None) -> "InputFile | None":
        """Give None if there is a folder, or nothing."""
        with contextlib.suppress(FileNotFoundError), urls.reaching(urls.public(url)):
            filesystem, path = fsspec.url_to_fs(url, **urls.options_for(url, options))
            filesystem = outages.patient(filesystem)
            if (info := filesystem.info(path))["type"] != "file":
                return None
            if url.startswith("http"):
                _check_ranges(filesystem, path, info["size"])
            address = urls.public(filesystem.unstrip_protocol(path))
            return cls(address, path, stamp_of(info), filesystem)
        return None

    @property
    def size(self) -> int:
        return self.stamp[0]

    @property
    def remote(self) -> bool:
        return self.filesystem is not None

    def current_stamp(self) -> tuple[int, Any] | None:
        """Look again. Give None if it is gone."""
        with contextlib.suppress(FileNotFoundError), urls.reaching(self.address):
            if self.remote:
                return stamp_of(self.filesystem.info(self.path))
            return self.on_disk(Path(self.path)).stamp
        return None

    def check_unchanged(self) -> None:
        if (stamp := self.current_stamp()) is None:
            raise cannot_see(host.name, f"the input {self.address}")
        if stamp != self.stamp:
            raise RunError(
                f"{self.address} has changed since it was opened, or a worker sees another copy. "
                "Open it again once it is at rest."
            )

    def fetch(self, start: int, stop: int) -> bytes:
        """Read a range of a remote file, with one request."""
        stop = min(stop, self.size)
        with urls.reaching(self.address):
            found = self.filesystem.cat_file(self.path, start=start, end=stop)
        if len(found) != stop - start:
            raise EOFError(f"{len(found):,} bytes came in place of {stop - start:,}")
        return found

    @contextlib.contextmanager
    def opened(self, ahead: int = _MOST_AHEAD) -> Iterator[Any]:
        """Open it as a binary file, which reads up to `ahead` bytes early if it is remote.

        What is read is known to be of this version only when the context has ended well.
        """
        try:
            with _RemoteReader(self, ahead) if self.remote else Path(self.path).open("rb") as file:
                yield file
        except urls.ServiceError:
            raise
        except Exception:
            self.check_unchanged()  # which would explain the failure
            raise
        self.check_unchanged()


def _check_ranges(filesystem: Any, url: str, size: int | None) -> None:
    """A server that knows no ranges would answer each request with the whole file."""
    with contextlib.suppress(ValueError), filesystem.open(url, cache_type="none") as file:
        if size is not None and file.seek(1) and file.read(1):
            return
    raise InputError(f"The server of {urls.public(url)} does not send parts of it. Download it.")


@functools.lru_cache(_PAGES_KEPT)
def _page(file: InputFile, number: int) -> bytes:
    return file.fetch(number * _PAGE, (number + 1) * _PAGE)


class _RemoteReader(io.RawIOBase):
    """Serves a library that makes one small read after another, with few requests.

    Scattered reads are of metadata, and come from pages that outlive the reader. Reads that follow
    one another are of values, and each request for those is larger than the last. The caches of
    fsspec have one size for both.
    """

    def __init__(self, file: InputFile, ahead: int) -> None:
        self._file, self._ahead, self._position = file, min(max(ahead, _PAGE), _MOST_AHEAD), 0
        self._start, self._held, self._run = 0, b"", 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def _bring(self, wanted: int) -> None:
        at = self._position
        follows = 0 <= at - self._start - len(self._held) < _PAGE
        self._run = self._run + len(self._held) if follows else 0
        if (self._run > 2 * _PAGE or wanted >= _PAGE) or self._file.stamp[1] is None:
            size = max(min(wanted, _MOST_AHEAD), min(3 * self._run, self._ahead), _PAGE)
            self._start, self._held = at, self._file.fetch(at, at + size)
        else:
            self._start, self._held = at - at % _PAGE, _page(self._file, at // _PAGE)

    def readinto(self, buffer: Any) -> int:
        target = memoryview(buffer).cast("B")
        done, wanted = 0, min(len(target), self._file.size - self._position)
        while done < wanted:
            if not 0 <= self._position - self._start < len(self._held):
                self._bring(wanted - done)
            part = memoryview(self._held)[self._position - self._start :][: wanted - done]
            target[done : done + len(part)] = part
            done, self._position = done + len(part), self._position + len(part)
        return done
