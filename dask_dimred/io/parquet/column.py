"""One column of Parquet files as labels, a mask, times or ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import dask.array as da
import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.layers import task_name
from dask_dimred.engine.compute.targets import BYTES_PER_LABEL
from dask_dimred.errors import InputError
from dask_dimred.io.parquet.files import File, FileSignature, Table, arrow
from dask_dimred.io.parquet.store import ParquetStore, leaves_of, number_type, partition_of
from dask_dimred.io.parquet.vectors import types_in
from dask_dimred.numerics.blocks import Array

_BATCH_ROWS = 2**16
_TEXT = np.dtype(object)


def _from_folder(text: str | None) -> Any:
    """Read the value in a folder's name as the writer meant it. "007" stays text."""
    if text and text.removeprefix("-").isdecimal() and len(text) < 19 and str(int(text)) == text:
        return int(text)
    return {"true": True, "false": False}.get(text or "", text)


def _numpy_type(kind: Any) -> np.dtype[Any] | None:
    types = arrow().types
    kind = kind.value_type if types.is_dictionary(kind) else kind
    if types.is_timestamp(kind) or types.is_date(kind):
        return np.dtype(f"M8[{getattr(kind, 'unit', 'D')}]")
    is_text = any(word in str(kind).partition("<")[0] for word in ("string", "binary"))
    return _TEXT if is_text or "uuid" in str(kind) else number_type(kind)


def _surveyed(file: File, name: str) -> tuple[np.dtype[Any], bool]:
    """Give the type of a column in one file, and whether the footer tells of nulls in it."""
    if name in (folders := partition_of(file)) and name not in leaves_of(file):
        value = _from_folder(folders[name])
        held = {str: object, int: np.int64}.get(type(value), bool)  # any type holds a bool
        return np.dtype(held), value is None
    (kind,) = types_in(file, [name])
    if (dtype := _numpy_type(kind)) is None:
        raise InputError(
            f"In {file.label}, {name!r} holds {kind}. Choose a column of single numbers or text."
        )
    footer, leaf = file.footer, leaves_of(file)[name]
    groups = range(footer.num_row_groups if dtype.kind in "biu" else 0)
    counts = (footer.row_group(at).column(leaf).statistics for at in groups)
    return dtype, any(own and own.null_count for own in counts)


def _as_text(value: Any, column: Any) -> str | None:
    """Take bytes for UTF-8, or give them in hexadecimal if all have one length, as hashes do."""
    if not isinstance(value, bytes):
        return value if value is None else str(value)
    if arrow().types.is_fixed_size_binary(column.type):
        return value.hex()
    return value.decode(errors="backslashreplace")


@dataclass(frozen=True, eq=False)
class ParquetColumn:
    """Has the methods of `Column`. Whole numbers with nulls among them are objects.

    Attributes
    ----------
    plain_dtype : dtype
        The type that holds every value, if none is missing.
    """

    table: Table
    signature: FileSignature
    name: str
    plain_dtype: np.dtype[Any]
    has_nulls: bool
    ndim = 1

    @classmethod
    def of(cls, store: ParquetStore, name: str) -> Self:
        found = list(store.each_file(partial(_surveyed, name=name)))
        dtypes, files = [dtype for dtype, _ in found], store.table.files
        kinds = [dtype.kind.replace("u", "i") for dtype in dtypes]
        if name in leaves_of(files[0]) and len(set(kinds)) > 1 and not set(kinds) <= {*"if"}:
            at = next(at for at, kind in enumerate(kinds) if kind != kinds[0])
            raise InputError(
                f"{name!r} holds {dtypes[0]} in {files[0].label}, and {dtypes[at]} in "
                f"{files[at].label}. Store it alike in every file."
            )
        dtype = np.result_type(*set(dtypes))
        # Floats would round large whole numbers, and so join two ids or two classes.
        dtype = _TEXT if dtype.kind == "f" and "f" not in kinds else dtype
        return cls(store.table, store.signature(name), name, dtype, any(own for _, own in found))

    @property
    def label(self) -> str:
        return self.signature.subject

    @property
    def shape(self) -> tuple[int]:
        return (self.table.n_rows,)

    @property
    def dtype(self) -> np.dtype[Any]:
        return _TEXT if self.has_nulls else self.plain_dtype

    def undecoded(self) -> Self:
        return self

    def _values(self, file: File, first: int, column: Any) -> Array:
        column = column.dictionary_decode() if hasattr(column, "dictionary") else column
        if self.plain_dtype == _TEXT:
            return np.array([_as_text(value, column) for value in column.to_pylist()], object)
        if self.dtype == _TEXT:
            return np.array(column.to_pylist(), object)
        if column.null_count and self.dtype.kind in "biu":
            at = first + column.to_pylist().index(None)
            raise InputError(f"In {file.label}, {self.name!r} is null in row {at:,}. Fill it in.")
        return column.to_numpy(zero_copy_only=False).astype(self.dtype)

    def _part(self, file: File, rows: slice) -> Sequence[Array]:
        folders = partition_of(file)
        if self.name in folders and self.name not in leaves_of(file):
            text = folders[self.name]
            value = text if self.plain_dtype == _TEXT else _from_folder(text)
            return [np.full(rows.stop - rows.start, value, self.dtype)]
        batches = file.batches([self.name], rows, _BATCH_ROWS)
        return [self._values(file, first, batch[self.name]) for first, batch in batches]

    def __getitem__(self, key: Any) -> Array:
        picked = range(self.table.n_rows)[key[0] if isinstance(key, tuple) else key]
        wanted = range(picked, picked + 1) if isinstance(picked, int) else picked
        if not wanted:
            return np.empty(0, self.dtype)
        low, high = sorted((wanted[0], wanted[-1]))
        parts = [self._part(*each) for each in self.table.parts(slice(low, high + 1))]
        values = np.concatenate([own for part in parts for own in part])
        return values[0] if isinstance(picked, int) else values[:: picked.step]

    def load(self) -> Array:
        return self[:]

    def lazy(self) -> da.Array:
        """Give chunks that end where row groups do, unless one alone is too long."""
        wanted, edges = max(1, settings.block_size() // BYTES_PER_LABEL), self.table.edges
        cuts = [0]
        while cuts[-1] < self.table.n_rows:
            reach = int(edges[edges.searchsorted(cuts[-1] + wanted, "right") - 1])
            cuts.append(reach if reach > cuts[-1] else cuts[-1] + wanted)
        chunks, meta = (tuple(np.diff(cuts).tolist()),), np.empty(0, self.dtype)
        return da.from_array(self, chunks, name=task_name("read-labels"), fancy=False, meta=meta)
