"""Telling whether stored arrays have changed, from listings alone."""

import hashlib
import json
import posixpath
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any

from zarr.abc.store import Store
from zarr.storage import FsspecStore, ZipStore

from dask_dimred.engine.data.readers.inventory import METADATA_KEYS
from dask_dimred.io import catalog
from dask_dimred.io.catalog import Node
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.private_names import coroutine_of
from dask_dimred.storage import stores, urls
from dask_dimred.storage.array_files.store import FileStore
from dask_dimred.storage.input_file import stamp_of
from dask_dimred.storage.unlisted import UnlistedStore

UNLISTED = "unlisted"

_CONVENTIONS = ("encoding-type", "shape", "h5sparse_format", "h5sparse_shape", "multiscales", "ome")


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def _members(store: ZipStore) -> list[zipfile.ZipInfo]:
    """List a zip as it is now, since workers open it anew by its path."""
    try:
        with zipfile.ZipFile(store.path) as archive:
            return archive.infolist()
    except (FileNotFoundError, zipfile.BadZipFile):  # it is being replaced
        return []


def _listed(store: Store, path: str) -> Iterator[tuple[str, Any]]:
    """Yield each key below a path with its size, and with its version if that is known."""
    if isinstance(store, ParquetStore):
        yield from {"zarr.json": (0, 0), **store.current_stamps()}.items()
        return
    store = store if isinstance(store, UnlistedStore) else stores.unwrap(store)
    prefix = f"{path}/" if path else ""
    if isinstance(store, FileStore):  # each of its arrays has the stamp of the whole file
        yield from dict.fromkeys(
            ["zarr.json", "file"], store.file.current_stamp() or (0, 0)
        ).items()
    elif folder := stores.folder_of(store):
        for key in stores.keys_under(store, path):
            status = (folder / path / key).stat()
            yield key, (status.st_size, status.st_mtime_ns)
    elif isinstance(store, ZipStore):
        for member in _members(store):
            if member.filename.startswith(prefix) and not member.is_dir():
                yield member.filename.removeprefix(prefix), (member.file_size, member.CRC)
    elif isinstance(store, FsspecStore):
        top = f"{store.path.rstrip('/')}/{prefix}"
        listing = coroutine_of(store.fs, "find")(top, detail=True)
        for name, info in stores.wait(store, listing).items():
            yield name.removeprefix(top), stamp_of(info)


def stamps(store: Store, node: Node, token: str = "") -> dict[str, Any]:
    """Give each chunk's size, and its time or ETag. Where those are unknown, give the token."""
    found = dict(_listed(store, node.path))
    if found.keys().isdisjoint(METADATA_KEYS) or any(at is None for _, at in found.values()):
        return {UNLISTED: token or uuid.uuid4()}
    return {key: stamp for key, stamp in found.items() if key not in METADATA_KEYS}


def sizes(store: Store, path: str) -> dict[str, int]:
    """Give the size of each file below a path, which a copy keeps."""
    return {key: size for key, (size, _) in _listed(store, path)}


def _setting(store: Store, node: Node) -> list[Any]:
    """Give what the group above an array says of its meaning."""
    above = catalog.read_node(store, posixpath.dirname(node.path))
    return [above and above.attributes.get(name) for name in _CONVENTIONS]


def fingerprint(arrays: Iterable[tuple[Store, Node]], token: str = "") -> str:
    distinct = {(stores.address(store), node.path): (store, node) for store, node in arrays}
    return digest(
        [
            digest(
                (urls.as_recorded(place[0]), place[1]),
                catalog.read_node(store, node.path),
                _setting(store, node),
                stamps(store, node, token),
            )
            for place, (store, node) in distinct.items()
        ]
    )
