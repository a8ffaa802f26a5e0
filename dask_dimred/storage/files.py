"""Plain files in scratch storage, which is a folder on a disk or a URL."""

import contextlib
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dask_dimred.storage import urls


def reaching(filesystem: AbstractFileSystem, path: str) -> contextlib.AbstractContextManager[None]:
    """Explain the failures of a path at a URL."""
    local = isinstance(filesystem, LocalFileSystem)
    return urls.reaching("" if local else filesystem.unstrip_protocol(path))


@contextlib.contextmanager
def opened(filesystem: AbstractFileSystem, path: str, mode: str) -> Iterator[IO[Any]]:
    """Open a file, at a URL by way of a local copy: only a whole transfer waits out an outage."""
    if isinstance(filesystem, LocalFileSystem):
        with filesystem.open(path, mode) as file:
            yield file
        return
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "copy")
        if mode == "rb":
            filesystem.get_file(path, str(copy))
        with copy.open(mode) as file:
            yield file
        if mode == "wb":
            filesystem.put_file(str(copy), path)


def write_whole(filesystem: AbstractFileSystem, path: str, data: bytes | memoryview) -> None:
    """Write so that a reader, also after a kill, finds all of the old bytes or all of the new."""
    if isinstance(filesystem, LocalFileSystem):
        draft = Path(f"{path}.{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            draft.replace(path)
        except OSError:
            with contextlib.suppress(OSError):  # half a file would keep a full disk full
                draft.unlink()
            raise
    else:
        with reaching(filesystem, path):
            filesystem.pipe_file(path, bytes(data))
