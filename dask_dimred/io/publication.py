"""Writing a result as a Zarr group of this package's own: an embedding, neighbours or a model.

`storage/atomic_group.py` makes it appear in one step. Here are its format, what it may replace, and
the writing of its arrays.
"""

import contextlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore, StorePath

from dask_dimred.cluster.workers import Place, StoreSignature
from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.readers.inventory import count_absent_chunks
from dask_dimred.engine.fit.provenance import RECORD, versions
from dask_dimred.errors import InputError, OutputExistsError, RunError
from dask_dimred.io.catalog import open_array, read_node
from dask_dimred.io.chunk_writer import Values, write_chunks
from dask_dimred.io.fingerprint import sizes
from dask_dimred.io.locations import Location, StorageOptions, check_apart, open_output
from dask_dimred.storage import stores
from dask_dimred.storage.atomic_group import (
    MARKER,
    METADATA,
    UNFINISHED,
    AtomicGroup,
    is_vacant,
    listed_arrays,
)
from dask_dimred.storage.stores import read_json
from dask_dimred.storage.transaction import Transaction, refusing
from dask_dimred.version import __version__

FORMAT_VERSION = 5


def check_finished(store: Store, root: str) -> None:
    """Refuse to read an output that was never completed."""
    if read_json(store, stores.join_keys(root, METADATA)) == UNFINISHED:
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


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.rmdir()


class Publication(Transaction):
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
        super().__init__(open_output(location, storage_options), "", overwrite)
        apart_from = list(apart_from)
        check_apart("output", self.address, apart_from)
        self._inputs = tuple(f"{place}/" for role, place in apart_from if role == "input")
        self.attributes: dict[str, Any] = {RECORD: {"versions": versions()}}
        self.kind = kind
        self.group: Any = AtomicGroup(self._store)
        self.arrays: dict[str, dict[str, Any]] = {}
        self.drafts: dict[str, zarr.Array[Any]] = {}
        folder = stores.folder_of(stores.unwrap(self._store))
        lineage = (folder, *folder.parents) if folder else ()
        self._new_folders = [path for path in lineage if not path.exists()]

    def earlier(self) -> tuple[dict[str, Any], bool]:
        """Give the record of the group that is there now, and whether that has all its chunks."""
        # Zarr would make the folder by looking into it.
        root = {} if self._new_folders else self._root() or {}
        attributes = root.get("attributes") or {}
        if attributes.get("dimred_format") != self.kind:
            return {}, False
        return attributes.get(RECORD, {}), self._is_whole(root)

    def _root(self) -> dict[str, Any] | None:
        return read_json(self._store, METADATA)

    def _is_vacant(self, root: Mapping[str, Any] | None) -> bool:
        return is_vacant(self._store, root)

    def _is_whole(self, root: Mapping[str, Any]) -> bool:
        return all(map(self._has_all_chunks, listed_arrays(root)))

    def _has_all_chunks(self, name: str) -> bool:
        if not (node := read_node(self._store, name)):
            return False
        found = sizes(self._store, name)
        absent = count_absent_chunks(open_array(self._store, node), found)
        # A loss of power leaves empty files.
        return not (absent and node.shape) and all(found.values())

    def tidy(self) -> None:
        """Clear what a run left that was killed just after it had published."""
        if any(name.startswith(".dimred-") for name in stores.children(self._store, "")):
            self.overwrite = True
            with contextlib.suppress(OutputExistsError, InputError), self:
                self.group.published = True

    def _begin(self, ending: contextlib.ExitStack) -> None:
        ending.callback(_remove_if_empty, self._new_folders)
        with refusing(f"at {self.address}", "Choose a place that you can write to."):
            self._check_replaceable()  # before anything is written, the claim included
            ending.enter_context(self._claim)
            self._check_replaceable()
            ending.enter_context(self.group)
        self.signature = StoreSignature.of("output", self._store, MARKER)

    def _remedy(self, attributes: Mapping[str, Any]) -> str:
        """Advise replacing a result, unless it has the rows of stores that are not read now."""
        earlier = attributes.get(RECORD, {}).get("inputs", ()) if self._inputs else ()
        if others := [at for at in earlier if not f"{at}/".startswith(self._inputs)]:
            return f"It was made from {', '.join(others)}, so choose another path."
        return "Choose another path, or pass overwrite=True to replace it."

    def _check_replaceable(self) -> None:
        root = self._root()
        attributes = (root or {}).get("attributes") or {}
        if attributes.get("dimred_format") == self.kind:
            if not self.overwrite:
                raise OutputExistsError(f"{self.address} exists. {self._remedy(attributes)}")
            check_version(attributes, self.address)
        elif not self._is_vacant(root):
            raise OutputExistsError(
                f"{self.address} exists, and is no {self.kind} that dask_dimred wrote, so it is "
                "never replaced. Choose another path, or remove it yourself."
            )

    def check_rows(self, domain: Domain) -> None:
        """Refuse rows that the format has no place for. Zarr has one for all."""

    def add(
        self,
        name: str,
        values: Any,
        dimensions: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        """Write an array's chunks. Add the main array last: its metadata then appears last."""
        self.add_together({name: Values.of(values)}, dimensions, attributes)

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
            self.group.check()  # a lost claim would explain it better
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
        """Reserve a name. Give an array that writes chunks there, and its unpublished metadata."""
        separator = self.group.reserve(name)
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
        self.group.has_writers |= not isinstance(values.array, np.ndarray)
        return target, read_json(scratch_metadata, METADATA) or {}

    def drafted(self, name: str) -> da.Array:
        """Read back an array that has been added, and is not published yet."""
        return da.from_zarr(self.drafts[name])

    @property
    def root_attributes(self) -> dict[str, Any]:
        return {
            "dimred_format": self.kind,
            "dimred_format_version": FORMAT_VERSION,
            "dimred_version": __version__,
            "dimred_arrays": list(self.arrays),
            **self.attributes,
        }

    def _commit(self) -> None:
        if not self.group.published:
            publish_together([self])


def publish_together(publications: Sequence[Publication]) -> None:
    """Make several open groups appear. If one fails, the others go back to what they were."""
    with contextlib.ExitStack() as undo:
        for each in publications:
            each.group.swap(each.root_attributes, each.arrays, undo)
        undo.pop_all()
    for each in publications:
        each.group.published = True
