"""A Parquet file, or a folder of them, as a store in which each column is an array.

The store answers only for metadata, which lets keys be found, listed and corrected as in any
other. Values are read by `matrix.py` and `column.py`.
"""

import itertools
import json
import posixpath
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
from zarr.abc.store import Store
from zarr.storage import WrapperStore

from dask_dimred.errors import InputError, MissingStoreError
from dask_dimred.io.catalog import find_arrays, read_node
from dask_dimred.io.parquet.files import File, FileSignature, Table, arrow, files_below
from dask_dimred.storage import atomic_folder, stores, urls
from dask_dimred.storage.input_file import InputFile
from dask_dimred.storage.overlap import overlapped
from dask_dimred.storage.unlisted import UnlistedStore

SUFFIXES = (".parquet", ".parq", ".pq")
# The key in a file's own metadata under which an output says what it is.
NOTES = b"dimred"

_DEEPEST = 6


def is_named_parquet(name: str) -> bool:
    return urls.public(name).rstrip("/").lower().endswith(SUFFIXES)


def _is_hidden(name: str) -> bool:
    return any(part.startswith((".", "_")) and "=" not in part for part in name.split("/"))


def _members(store: Store, location: Any, options: Any) -> dict[str, InputFile]:
    """Give the files of a folder that hold rows, in the order in which pyarrow reads them."""
    found, where = files_below(location, options), stores.address(store)
    visible = sorted(name for name in found if not _is_hidden(name))
    names = list(filter(is_named_parquet, visible)) or visible * is_named_parquet(where)
    logs = (at.startswith("_delta_log/") or at.endswith(".metadata.json") for at in found)
    if names and any(logs):
        raise InputError(
            f"{where} is a table of Delta Lake or Iceberg, whose files include deleted rows. "
            "Export it to plain Parquet."
        )
    if atomic_folder.ROOT in found or atomic_folder.UNFINISHED in found:
        names = atomic_folder.readable_files(store, names)
    if not names:
        raise MissingStoreError(f"There is no Parquet file in {where}. Check the path.")
    return {name: found[name] for name in names}


def _listed_file(name: str, stored: InputFile) -> File:
    footer = File(stored, name).footer
    heights = [footer.row_group(at).num_rows for at in range(footer.num_row_groups)]
    return File(stored, name, np.cumsum([0, *heights]))


def partition_of(file: File) -> dict[str, str | None]:
    """Give the columns that the file's folders name, as in `lang=en/year=2024`."""
    pairs = (part.partition("=") for part in file.name.split("/")[:-1] if "=" in part)
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, _, value in pairs
    }


def entries_of(kind: Any) -> Any:
    """Give the Arrow type of the entries of a list; None if `kind` is no list."""
    types, kind = arrow().types, getattr(kind, "storage_type", kind)
    listed = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    return kind.value_type if listed else None


def number_type(kind: Any) -> np.dtype[Any] | None:
    """Give NumPy's type for an Arrow type of real numbers; None for any other."""
    types = arrow().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_boolean(kind):
        return np.dtype(bool)
    letter = "f" * types.is_floating(kind) or "i" * types.is_signed_integer(kind)
    letter = letter or "u" * types.is_unsigned_integer(kind)
    return np.dtype(f"{letter}{kind.bit_width // 8}") if letter else None


def _count_leaves(kind: Any) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(at).type) for at in range(kind.num_fields)) or 1


def leaves_of(file: File) -> dict[str, int]:
    """Give the number by which the footer knows each column. A nested one takes several."""
    schema = file.footer.schema.to_arrow_schema()
    firsts = itertools.accumulate(map(_count_leaves, schema.types), initial=0)
    return dict(zip(schema.names, firsts, strict=False))


def _first_width(file: File, name: str) -> int:
    """Give the mean length of the lists in a column's first row group, by the footer."""
    group = file.footer.row_group(int(np.flatnonzero(np.diff(file.edges))[0]))
    return int(group.column(leaves_of(file)[name]).num_values // group.num_rows)


def _notes_of(file: File) -> dict[str, Any]:
    """Give what an output of this package says of itself."""
    return json.loads((file.footer.metadata or {}).get(NOTES, "{}"))


def _columns_of(table: Table) -> dict[str, dict[str, Any]]:
    """Give the shape and the type of each column, going by the first file."""
    file, n = table.files[0], table.n_rows
    found = {name: {"shape": [n], "data_type": "string"} for name in partition_of(file)}
    for column in file.footer.schema.to_arrow_schema():
        entries = entries_of(column.type)
        dtype = number_type(entries or column.type)
        width = [_first_width(file, column.name)] if entries and dtype is not None else []
        kind = column.type if dtype is None else dtype
        found[column.name] = {"shape": [n, *width], "data_type": str(kind)}
    return found


class ParquetStore(WrapperStore[Store]):
    """Making one reads the footers of the files that `listing` gives. Empty ones do not count."""

    def __init__(self, store: Store, listing: Callable[[], Mapping[str, InputFile]]) -> None:
        super().__init__(store)
        arrow("parquet")
        self._listing = listing
        calls = ((partial(_listed_file, *each), 0) for each in listing().items())
        files = overlapped(calls, remote=stores.is_remote(store))
        self.table = Table([file for file in files if file.n_rows])
        # `get` runs on Zarr's loop, where nothing may wait for a file.
        self.notes = _notes_of(self.table.files[0]) if self.table.n_rows else {}
        self.columns = _columns_of(self.table) if self.table.n_rows else {}

    def check_has_rows(self) -> None:
        if not self.table.n_rows:
            raise InputError(f"{stores.address(self)} has no rows. Check the step that made it.")

    def each_file(self, work: Any) -> Iterable[Any]:
        """Call a function on every file: in a bucket, on several at once."""
        calls = ((partial(work, file), 0) for file in self.table.files)
        return overlapped(calls, remote=stores.is_remote(self))

    def current_stamps(self) -> dict[str, tuple[int, Any]]:
        """List the files again, and give the size and the version of each."""
        found = self._listing()
        if alone := found.get(""):
            return {"": alone.current_stamp() or (0, 0)}
        return {name: file.stamp for name, file in found.items()}

    def signature(self, key: str) -> FileSignature:
        file, subject = self.table.files[0], stores.join_keys(stores.address(self), key)
        return FileSignature("input", stores.unwrap(self), key, None, subject, file.stored)

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        path, name = posixpath.split(key)
        document = self.columns.get(path) if path else {"attributes": self.notes}
        if name != "zarr.json" or document is None:
            return None
        return prototype.buffer.from_bytes(json.dumps(document).encode())

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in () if prefix else self.columns:
            yield name


def _holds_zarr(store: Store) -> bool:
    """A Zarr store may lack its upper metadata, and may have Parquet files among its arrays."""
    if read_node(store, ""):
        return True
    names = [at for at in stores.children(store, "") if not is_named_parquet(at) and "=" not in at]
    return any(next(find_arrays(store, name, bare=1), None) for name in names if name[0] != ".")


def _leads_to_parquet(store: Store, path: str, depth: int) -> bool:
    """Try only the first ways down: a folder that is no input must not be searched for long."""
    names = [name for name in stores.children(store, path) if not _is_hidden(name)]
    below = [stores.join_keys(path, name) for name in names if "=" in name or "." not in name]
    return any(map(is_named_parquet, names)) or any(
        _leads_to_parquet(store, each, depth - 1) for each in below[: 2 * bool(depth)]
    )


def parquet_file(store: Store, file: InputFile) -> ParquetStore | None:
    """Open a single file, at which `store` has its root; None if it is not Parquet."""
    with file.opened() as opened:
        if not is_named_parquet(file.address) and opened.read(4) != b"PAR1":
            return None
    return ParquetStore(store, lambda: {"": file})


def parquet_folder(store: Store, location: Any, options: Any) -> ParquetStore | None:
    """Open a folder, which `store` and `location` both stand for; None if it is not Parquet."""
    if isinstance(location, Store) or isinstance(store, UnlistedStore) or _holds_zarr(store):
        return None
    if is_named_parquet(stores.address(store)) or _leads_to_parquet(store, "", _DEEPEST):
        return ParquetStore(store, partial(_members, store, location, options))
    return None
