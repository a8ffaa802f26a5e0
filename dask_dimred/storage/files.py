"""Plain files in scratch storage, which is a folder on a disk or a URL."""

import contextlib
import uuid
from pathlib import Path

from fsspec import AbstractFileSystem
from fsspec.implementations.local import LocalFileSystem

from dask_dimred.storage import urls


def reaching(filesystem: AbstractFileSystem, path: str) -> contextlib.AbstractContextManager[None]:
    """Explain the failures of a path at a URL."""
    local = isinstance(filesystem, LocalFileSystem)
    return urls.reaching("" if local else filesystem.unstrip_protocol(path))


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
