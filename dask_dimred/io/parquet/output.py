"""Writing a result as a folder of Parquet files, with a column for each array."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef
from zarr.abc.store import Store

from dask_dimred import settings
from dask_dimred.cluster.execution import compute
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import Place, check_here
from dask_dimred.engine.compute.targets import BYTES_PER_LABEL, lazy_labels
from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.errors import InputError, RunError
from dask_dimred.io.chunk_writer import Values, checked_block, storing
from dask_dimred.io.fingerprint import sizes
from dask_dimred.io.inputs import IDS_NAME
from dask_dimred.io.locations import Location, StorageOptions, open_output
from dask_dimred.io.parquet.files import arrow, files_below
from dask_dimred.io.parquet.opening import open_array
from dask_dimred.io.parquet.store import NOTES, ParquetStore, is_named_parquet
from dask_dimred.io.publication import Publication
from dask_dimred.numerics.blocks import Array, ranges, regular
from dask_dimred.storage import atomic_folder, stores
from dask_dimred.storage.atomic_folder import DRAFTS, ROOT, AtomicFolder, listed_files
from dask_dimred.storage.atomic_group import METADATA
from dask_dimred.version import __version__

_LARGEST_FILE = 2**25


def _as_column(values: Array) -> Any:
    """Give a column of single values, or of lists of one length."""
    pa, flat = arrow(), values.ravel()
    if flat.dtype.kind in "OSTU":
        entries = pa.array([None if each is None else str(each) for each in flat], pa.string())
    else:
        entries = pa.array(flat.astype(flat.dtype.newbyteorder("="), copy=False))
    return (
        pa.FixedSizeListArray.from_arrays(entries, values.shape[1]) if values.ndim > 1 else entries
    )


@dataclass(frozen=True)
class _Writer:
    """Writes the draft of one file. `columns` has each one's type and the shape of a row of it."""

    store: Store
    columns: Mapping[str, tuple[np.dtype[Any], tuple[int, ...]]]
    notes: str
    places: Sequence[Place]
    version: str = __version__

    def __call__(self, name: str, rows: slice, *blocks: Any) -> int:
        pa, table = arrow(), {}
        for (column, (dtype, tail)), block in zip(self.columns.items(), blocks, strict=True):
            table[column] = _as_column(checked_block(block, dtype, rows, tail))
        sink = pa.BufferOutputStream()
        arrow("parquet").write_table(
            pa.table(table, metadata={NOTES: self.notes}),
            sink,
            compression="zstd",
            use_dictionary=[at for at, (dtype, _) in self.columns.items() if dtype.kind == "O"],
            write_page_checksum=True,
        )
        check = partial(check_here, self.places, self.version)
        check()
        with stores.fence(self.store, DRAFTS, check), storing(self.store):
            stores.put(
                self.store, AtomicFolder.draft_of(name), data := sink.getvalue().to_pybytes()
            )
        return len(data)


def _heights(columns: Mapping[str, Any], main: Any) -> tuple[int, ...]:
    """Choose the rows of each file: a whole number of the main array's blocks, if they fit."""
    row_bytes = sum(
        int(np.prod(own.shape[1:])) * (BYTES_PER_LABEL if own.dtype.kind == "O" else own.itemsize)
        for own in columns.values()
    )
    most = max(1, min(_LARGEST_FILE, settings.block_size()) // row_bytes)
    block = max(1, *main.chunks[0]) if isinstance(main, da.Array) else 1
    return regular(len(main), most // block * block or most) if len(main) else (0,)


class ParquetPublication(Publication):
    """The arrays that are added together make the table, with the coordinates of their rows.

    Arrays along other dimensions, such as a model's components, have no place in it.
    """

    def __init__(self, location: Location, kind: str, **how: Any) -> None:
        arrow("parquet")
        super().__init__(location, kind, **how)
        self._place = location, how.get("storage_options")
        self.group = self._folder = AtomicFolder(self._store)
        self._beside: list[Coordinate] = []
        self._columns: list[str] = []

    def _root(self) -> dict[str, Any] | None:
        return stores.read_json(self._store, ROOT)

    def _is_vacant(self, root: Mapping[str, Any] | None) -> bool:
        return root is None and atomic_folder.is_vacant(self._store)

    def _is_whole(self, root: Mapping[str, Any]) -> bool:
        return listed_files(root).items() <= sizes(self._store, "").items()

    def check_rows(self, domain: Domain) -> None:
        if len(domain.dims) > 1:
            raise InputError(
                f"Parquet has rows along one dimension, and the samples are {domain}. Write them "
                "to Zarr, which keeps that shape."
            )

    def add(
        self,
        name: str,
        values: Any,
        dimensions: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
    ) -> None:
        self._beside.append(Coordinate.of(name, dimensions, values, attributes or {}))

    def add_together(
        self,
        arrays: Mapping[str, Values],
        dimensions: Sequence[str],
        attributes: Mapping[str, Any] | None = None,
        inputs: Sequence[Place] = (),
    ) -> None:
        assert not self.arrays, "A file holds every column, so all are added at once"
        columns = {
            each.name: each.variable().data if each.time_coding or each.packing else each.values
            for each in self._beside
            if list(each.dims) == list(dimensions[:1])
        }
        columns |= {name: own.array for name, own in arrays.items()}
        self._columns, main = list(columns), next(iter(arrays.values())).array
        if ids := (attributes or {}).get(IDS_NAME):
            self.attributes[IDS_NAME] = ids
        notes = {at: own for at, own in self.root_attributes.items() if isinstance(own, str | int)}
        layout = {name: (own.dtype, own.shape[1:]) for name, own in columns.items()}
        writer = _Writer(self._store, layout, json.dumps(notes), [self.signature, *inputs])
        heights = _heights(columns, main)
        names = [self._folder.file_name(at, len(heights)) for at in range(len(heights))]
        try:
            written = self._write(writer, columns, names, heights, lazy=isinstance(main, da.Array))
        except RunError:
            self.group.check()  # a lost claim would explain it better
            raise
        found = {f"{DRAFTS}/{name}": size for name, size in sizes(self._store, DRAFTS).items()}
        if lost := [name for name in names if AtomicFolder.draft_of(name) not in found]:
            raise RunError(
                f"{len(lost)} of the {len(names)} files that the workers wrote are not in "
                f"{self.address}. Write to storage that the workers share with this process."
            )
        self.arrays = dict(zip(names, written, strict=True))

    def _write(
        self,
        writer: _Writer,
        columns: Mapping[str, Any],
        names: Sequence[str],
        heights: tuple[int, ...],
        *,
        lazy: bool,
    ) -> list[Any]:
        """Write the drafts, and give their sizes."""
        files = list(zip(names, ranges(heights), strict=True))
        if not lazy or not sum(heights):
            return [
                writer(*own, *(np.asarray(at[own[1]]) for at in columns.values())) for own in files
            ]
        self.group.has_writers = True
        aligned = [
            lazy_labels(own).rechunk((heights, *zip(own.shape[1:])), method="tasks")
            for own in columns.values()
        ]
        arguments = [
            [*own, *(TaskRef((at.name, number, *(0,) * (at.ndim - 1))) for at in aligned)]
            for number, own in enumerate(files)
        ]
        tasks = for_each("write-parquet", writer, arguments, *(own.dask for own in aligned))
        return compute(tasks.graph, tasks.keys, tasks.label, tasks.name, tasks.count, lazy=True)

    def drafted(self, name: str) -> da.Array:
        found, drafts = files_below(*self._place), map(AtomicFolder.draft_of, self.arrays)
        store = ParquetStore(self._store, lambda: {at: found[at] for at in drafts})
        return open_array(store, name)

    @property
    def root_attributes(self) -> dict[str, Any]:
        return super().root_attributes | {"dimred_arrays": self._columns}


def new_output(
    location: Location,
    kind: str,
    *,
    overwrite: bool,
    storage_options: StorageOptions = None,
    apart_from: Iterable[tuple[str, str]] = (),
) -> Publication:
    """Name the place of some rows: Parquet if its name says so, and else Zarr."""
    parquet = not isinstance(location, Store) and is_named_parquet(str(location))
    if parquet:  # earlier releases wrote Zarr under any name
        store = open_output(location, storage_options)
        folder = stores.folder_of(store)
        parquet = not ((not folder or folder.exists()) and stores.get(store, METADATA))
    how = {"overwrite": overwrite, "storage_options": storage_options, "apart_from": apart_from}
    return (ParquetPublication if parquet else Publication)(location, kind, **how)  # type: ignore[arg-type]
