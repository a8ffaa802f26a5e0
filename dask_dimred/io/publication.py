"""Writing a Zarr group so that readers find the old one, the new one or an error.

It needs only that a single key is written atomically, and no rename. Zarr can spell a chunk's
key `c/0/0` or `c.0.0`. New chunks go beside the old ones under the other spelling, where no
metadata points to them. When all are there, the root is made unreadable, the arrays' metadata is
exchanged, and the new root is written. Only then are the old chunks removed.
"""

import contextlib
import json
import re
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore, StorePath

from dask_dimred.cluster.workers import Place, StoreSignature
from dask_dimred.engine.data.readers.inventory import count_absent_chunks
from dask_dimred.engine.fit.provenance import RECORD, versions
from dask_dimred.errors import InputError, OutputExistsError, RunError, is_full_disk
from dask_dimred.io.catalog import open_array, read_json, read_node
from dask_dimred.io.chunk_writer import Values, write_chunks
from dask_dimred.io.fingerprint import sizes
from dask_dimred.io.locations import Location, StorageOptions, check_apart, open_output
from dask_dimred.storage import locks, stores
from dask_dimred.version import __version__

FORMAT_VERSION = 3

_METADATA = "zarr.json"
_CLAIM = ".dimred-writing"
# Zarr refuses this root. With none at all, `zarr.open` would make an empty group and return it.
_UNFINISHED = {
    "zarr_format": 3,
    "node_type": "group",
    "dimred_unfinished": {"must_understand": True},
}
_BARE_GROUP_KEYS = {"zarr_format", "node_type"}
# Long enough for a task that has just seen the claim to finish its one write.
_STRAGGLER_SECONDS = 0.3


def is_array_name(name: object) -> bool:
    """Tell whether a name is safe as one part of a key."""
    return isinstance(name, str) and re.fullmatch(r"(?!__|zarr\.json)\w[\w .-]*", name) is not None


def check_finished(store: Store, root: str) -> None:
    """Refuse to read an output that was never completed."""
    if read_json(store, stores.join_keys(root, _METADATA)) == _UNFINISHED:
        raise InputError(
            f"{stores.address(store)} is unfinished: its run was killed, or is still going. Run "
            "it again, or wait for it."
        )


def check_version(attributes: Mapping[str, Any], where: str) -> None:
    version = attributes.get("dimred_format_version")
    if version not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{where} has format version {version}, and dask_dimred {__version__} knows up to "
            f"{FORMAT_VERSION}. Upgrade to the release that wrote it, "
            f"{attributes.get('dimred_version')}, or a later one."
        )


def _encode(document: Mapping[str, Any]) -> bytes:
    return json.dumps(document, indent=2, allow_nan=False).encode()


def _listed_arrays(document: Mapping[str, Any] | None) -> list[str]:
    attributes = (document or {}).get("attributes") or {}
    return list(filter(is_array_name, attributes.get("dimred_arrays", ())))


class Publication:
    """A context in which arrays are added to a group, which appears if the context succeeds.

    Parameters
    ----------
    kind : str
        What the group is. Only a group of the same kind is ever replaced.
    apart_from : (role, address) pairs
        Places that the group must not overlap.
    """

    def __init__(
        self,
        location: Location,
        kind: str,
        *,
        overwrite: bool,
        storage_options: StorageOptions = None,
        apart_from: Iterable[tuple[str, str]] = (),
    ) -> None:
        self._store = open_output(location, storage_options)
        self.address = stores.address(self._store)
        apart_from = list(apart_from)
        check_apart("output", self.address, apart_from)
        self._inputs = tuple(f"{place}/" for role, place in apart_from if role == "input")
        self.attributes: dict[str, Any] = {RECORD: {"versions": versions()}}
        self.kind, self.overwrite = kind, overwrite
        self._lock = locks.Claim(self._store)
        self._token = uuid.uuid4().hex
        self.arrays: dict[str, dict[str, Any]] = {}
        self.drafts: dict[str, zarr.Array[Any]] = {}
        self._tasks_ran = self._published = False
        folder = stores.folder_of(stores.unwrap(self._store))
        lineage = (folder, *folder.parents) if folder else ()
        self._new_folders = [path for path in lineage if not path.exists()]

    def earlier(self) -> tuple[dict[str, Any], bool]:
        """Give the record of the group that is there now, and whether that has all its chunks."""
        # Zarr would make the folder by looking into it.
        root = {} if self._new_folders else read_json(self._store, _METADATA) or {}
        attributes = root.get("attributes") or {}
        if attributes.get("dimred_format") != self.kind:
            return {}, False
        return attributes.get(RECORD, {}), all(map(self._is_whole, _listed_arrays(root)))

    def _is_whole(self, name: str) -> bool:
        if not (node := read_node(self._store, name)):
            return False
        found = sizes(self._store, name)
        absent, _ = count_absent_chunks(open_array(self._store, node), found)
        return not (absent and node.shape) and all(
            found.values()
        )  # a loss of power leaves empty files

    def tidy(self) -> None:
        """Clear what a run left that was killed just after it had published."""
        if any(name.startswith(".dimred-") for name in stores.children(self._store, "")):
            self.overwrite = True
            with contextlib.suppress(OutputExistsError, InputError), self:
                self._published = True

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.callback(self._remove_new_folders)
            self._open(undo)
            undo.pop_all()
        return self

    def _open(self, undo: contextlib.ExitStack) -> None:
        try:
            self._check_replaceable()  # before anything is written, the lock included
            undo.enter_context(self._lock)
            self._check_replaceable()
            self._old_root = stores.get(self._store, _METADATA)
            root, dead_claim = read_json(self._store, _METADATA), read_json(self._store, _CLAIM)
            self._touched = {*_listed_arrays(root), *_listed_arrays(dead_claim)}
            if not _listed_arrays(root):
                stores.put(self._store, _METADATA, _encode(_UNFINISHED))
                undo.callback(self._restore_root)
            self._claim(self._token)
            self._sweep()
        except OutputExistsError:
            raise
        except OSError as error:
            raise (RunError if is_full_disk(error) else InputError)(
                f"Cannot write at {self.address}: {error}. Choose a place that you can write to."
            ) from error
        self.signature = StoreSignature.of("output", self._store, _CLAIM)

    def _remedy(self, attributes: Mapping[str, Any]) -> str:
        """Advise replacing a result, unless it has the rows of stores that are not read now."""
        earlier = attributes.get(RECORD, {}).get("inputs", ()) if self._inputs else ()
        if others := [at for at in earlier if not f"{at}/".startswith(self._inputs)]:
            return f"It was made from {', '.join(others)}, so choose another path."
        return "Choose another path, or pass overwrite=True (--overwrite) to replace it."

    def _check_replaceable(self) -> None:
        root = read_json(self._store, _METADATA)
        attributes = (root or {}).get("attributes") or {}
        if attributes.get("dimred_format") == self.kind:
            if not self.overwrite:
                raise OutputExistsError(f"{self.address} exists. {self._remedy(attributes)}")
            check_version(attributes, self.address)
            return
        blank = root == _UNFINISHED or {k for k, v in (root or {}).items() if v} <= _BARE_GROUP_KEYS
        # The temporary file of a first write that was killed ends in ".partial".
        names = stores.children(self._store, "")
        others = [name for name in names if not name.startswith((_METADATA, locks.PREFIX))]
        if not blank or not (_CLAIM in names or all(name.endswith(".partial") for name in others)):
            raise OutputExistsError(
                f"{self.address} exists, and is no {self.kind} that dask_dimred wrote, so it is "
                "never replaced. Choose another path, or remove it yourself."
            )

    def _claim(self, token: str) -> None:
        """Record who is writing, and which arrays the next run must clear if this one is killed."""
        claim = {"run": token, "attributes": {"dimred_arrays": sorted(self._touched)}}
        stores.put(self._store, _CLAIM, _encode(claim))

    def _separator(self, name: str) -> str | None:
        """Give the separator in the chunk keys of a published array; None for any other."""
        if name not in _listed_arrays(read_json(self._store, _METADATA)):
            return None
        metadata = read_json(self._store, f"{name}/{_METADATA}") or {}
        return metadata.get("chunk_key_encoding", {}).get("configuration", {}).get("separator", "/")

    def _sweep(self) -> None:
        """Remove whatever was written here that the present root does not point to."""
        for name in self._touched:
            separator = self._separator(name)
            if separator is None:
                stores.delete(self._store, f"{name}/{_METADATA}")
                stores.delete_tree(self._store, name)
            elif separator == ".":
                stores.delete_tree(self._store, f"{name}/c")
            else:
                for child in stores.children(self._store, name):
                    if re.fullmatch(r"c(\.\d+)+(\.\w+\.partial)?", child):
                        stores.delete(self._store, f"{name}/{child}")

    def add(
        self,
        name: str,
        values: Any,
        dimensions: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        inputs: Sequence[Place] = (),
    ) -> None:
        """Write an array's chunks. Add the main array last: its metadata then appears last."""
        self.add_together({name: Values.of(values)}, dimensions, attributes, inputs)

    def add_together(
        self,
        arrays: Mapping[str, Values],
        dimensions: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        inputs: Sequence[Place] = (),
    ) -> None:
        """Write the chunks of several arrays with the same dimensions, in one computation."""
        drafts = {name: self._draft(name, arrays[name], dimensions, attributes) for name in arrays}
        try:
            jobs = [(target, arrays[name]) for name, (target, _) in drafts.items()]
            if jobs[0][0].shape:
                write_chunks(jobs, [self.signature, *inputs])
        except RunError:
            self._check_claim()  # a lost claim would explain it better
            raise
        self.arrays |= {name: metadata for name, (_, metadata) in drafts.items()}
        self.drafts |= {name: target for name, (target, _) in drafts.items()}

    def _draft(
        self,
        name: str,
        values: Values,
        dimensions: Sequence[str],
        attributes: Mapping[str, Any] | None,
    ) -> tuple[zarr.Array[Any], dict[str, Any]]:
        """Claim a name. Give an array that writes chunks there, and its unpublished metadata."""
        if name not in self._touched and stores.children(self._store, name):
            raise OutputExistsError(
                f"{self.address} holds {name!r}, which dask_dimred did not write. Move it away, or "
                "choose another path."
            )
        self._check_claim()
        self._touched.add(name)
        self._claim(self._token)
        separator = "." if self._separator(name) == "/" else "/"
        scratch_metadata, dtype = MemoryStore(), values.array.dtype
        # A reader that holds on to replaced metadata then gets NaN, and not plausible zeros.
        fill = np.nan if dtype.kind == "f" else None
        if not values.shape:  # its key has one spelling only, so it goes into the metadata
            fill = values.array.item()
        draft = zarr.create_array(
            scratch_metadata,
            shape=values.shape,
            dtype=str if dtype.kind in "OSTU" else dtype.newbyteorder("="),
            chunks=values.chunks,
            compressors=ZstdCodec(checksum=True),
            fill_value=fill,
            chunk_key_encoding={"name": "default", "separator": separator},  # type: ignore[arg-type]
            dimension_names=dimensions,
            attributes=dict(attributes or {}),
            zarr_format=3,
        )
        at, config = StorePath(self._store, name), {"write_empty_chunks": True}
        target = zarr.Array(zarr.AsyncArray(draft.metadata, at, config))  # type: ignore[call-overload]
        self._tasks_ran |= not isinstance(values.array, np.ndarray)
        return target, read_json(scratch_metadata, _METADATA) or {}

    def _check_claim(self) -> None:
        if not self.signature.is_visible():
            raise locks.taken_over(self.address)

    def _install(self, arrays: Mapping[str, bytes | None], root: bytes, out: Sequence[str]) -> None:
        stores.put(self._store, _METADATA, _encode(_UNFINISHED))
        for name in reversed(out):
            stores.delete(self._store, f"{name}/{_METADATA}")
        for name, metadata in arrays.items():
            if metadata is not None:
                stores.put(self._store, f"{name}/{_METADATA}", metadata)
        stores.put(self._store, _METADATA, root)

    def _publish(self, undo: contextlib.ExitStack) -> None:
        self._check_claim()
        root = {
            "zarr_format": 3,
            "node_type": "group",
            "attributes": {
                "dimred_format": self.kind,
                "dimred_format_version": FORMAT_VERSION,
                "dimred_version": __version__,
                "dimred_arrays": list(self.arrays),
                **self.attributes,
            },
            "consolidated_metadata": {
                "kind": "inline",
                "must_understand": False,
                "metadata": self.arrays,
            },
        }
        new = {name: _encode(metadata) for name, metadata in self.arrays.items()}
        old_names = _listed_arrays(read_json(self._store, _METADATA))
        old = {name: stores.get(self._store, f"{name}/{_METADATA}") for name in old_names}
        old_root = self._old_root if old_names and self._old_root else _encode(_UNFINISHED)
        undo.callback(self._install, old, old_root, out=list(new))
        self._install(new, _encode(root), out=old_names)

    def _abandon(self) -> None:
        if not self.signature.is_visible():
            return
        self._claim("abandoned")  # from here on, tasks that are still running refuse to write
        if self._tasks_ran:
            time.sleep(_STRAGGLER_SECONDS)
        self._sweep()
        stores.delete(self._store, _CLAIM)
        if not _listed_arrays(read_json(self._store, _METADATA)):
            self._restore_root()

    def _restore_root(self) -> None:
        with contextlib.suppress(OSError):  # an unfinished root is safe to leave
            if self._old_root is None:
                stores.delete(self._store, _METADATA)
            else:
                stores.put(self._store, _METADATA, self._old_root)

    def _remove_new_folders(self) -> None:
        for folder in self._new_folders:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        try:
            if error is None and not self._published:
                publish_together([self])
        finally:
            # A failure here must not hide the outcome. The claim tells the next run what is left.
            with contextlib.suppress(OSError):
                if self._published:
                    self._sweep()
                    stores.delete(self._store, _CLAIM)
                else:
                    self._abandon()
            self._lock.__exit__()
            if not self._published:
                self._remove_new_folders()


def publish_together(publications: Sequence[Publication]) -> None:
    """Make several open groups appear. If one fails, the others go back to what they were."""
    with contextlib.ExitStack() as undo:
        for publication in publications:
            publication._publish(undo)
        undo.pop_all()
    for publication in publications:
        publication._published = True
