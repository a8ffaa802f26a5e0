"""From batches of Parquet columns to rows of numbers, refusing those that make no matrix."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.errors import InputError, hint
from dask_dimred.io.parquet.files import File, arrow
from dask_dimred.io.parquet.store import ParquetStore, entries_of, leaves_of, number_type
from dask_dimred.numerics.blocks import Array

# Arrow holds about three times a batch while it decodes one.
BATCH_BYTES = 2 * 2**20


def types_in(file: File, names: Sequence[str]) -> list[Any]:
    """Give the Arrow type of each column."""
    schema = file.footer.schema.to_arrow_schema()
    for name in names:
        if (count := len(schema.get_all_field_indices(name))) != 1:
            raise InputError(
                f"{file.label} has {count or 'no'} column{'s' * bool(count)} {name!r}. "
                f"{'' if count else hint(name, schema.names)}Choose a column that every file has "
                f"once. This one has {', '.join(map(repr, schema.names[:20]))}."
            )
    return [schema.field(name).type for name in names]


def _plain(values: Any) -> Any:
    values = getattr(values, "storage", values)
    return values.dictionary_decode() if hasattr(values, "dictionary") else values


def _check_lists(file: File, name: str, first: int, lists: Any, width: int) -> None:
    lengths = lists.value_lengths().fill_null(-1).to_numpy()
    if (wrong := lengths != width).any():
        at = int(wrong.argmax())
        found = "is null" if lengths[at] < 0 else f"has {lengths[at]:,} values"
        raise InputError(
            f"In {file.label}, the vector {name!r} of row {first + at:,} {found}, and the first "
            f"of all has {width:,} values. Give every row a vector of one length."
        )


@dataclass(frozen=True)
class Stripe:
    """Some columns that are read together. `widths` has None for one of single numbers."""

    widths: Mapping[str, int | None] = field(hash=False)
    dtype: np.dtype[Any]

    @property
    def width(self) -> int:
        return sum(own or 1 for own in self.widths.values())

    def _values(self, file: File, name: str, first: int, column: Any) -> Array:
        column, width = _plain(column), self.widths[name]
        if width is not None:
            _check_lists(file, name, first, column, width)
            column = _plain(column.flatten())
        if column.null_count and self.dtype.kind != "f":
            at = int(column.is_null().to_numpy(zero_copy_only=False).argmax()) // (width or 1)
            raise InputError(
                f"In {file.label}, {name!r} has a null in row {first + at:,}, and is of whole "
                "numbers. Store it as floats, for which null is a missing value."
            )
        values = column.to_numpy(zero_copy_only=False)  # with NaN or None for null
        return values.astype(self.dtype, copy=False).reshape(-1, width or 1)

    def rows(self, file: File, rows: slice) -> Iterator[Array]:
        """Yield a range of a file's rows, a few at a time."""
        height = max(1, BATCH_BYTES // (self.width * max(4, self.dtype.itemsize)))
        for first, batch in file.batches(list(self.widths), rows, height):
            parts = [self._values(file, name, first, batch[name]) for name in self.widths]
            yield parts[0] if len(parts) == 1 else np.hstack(parts)


def _first_length(file: File, name: str) -> int:
    ((_, batch),) = file.batches([name], slice(0, 1), 1)
    if not (length := _plain(batch[name]).value_lengths()[0].as_py()):
        raise InputError(
            f"In {file.label}, the vector {name!r} of row 0 is null or empty. Give every row a "
            "vector of one length."
        )
    return int(length)


def _types_of_numbers(file: File, widths: Mapping[str, int | None]) -> set[np.dtype[Any]]:
    """Check what a file's footer can tell of its columns, and give the types that hold them."""
    footer, leaves, found = file.footer, leaves_of(file), set()
    heights = np.diff(file.edges).tolist()
    for (name, width), kind in zip(widths.items(), types_in(file, list(widths)), strict=True):
        entries = entries_of(kind)
        dtype = number_type(entries or kind)
        if dtype is None or (entries is None) != (width is None):
            raise InputError(
                f"In {file.label}, {name!r} holds {kind}. Choose a column of vectors, or columns "
                "of numbers, that are alike in every file."
            )
        found.add(dtype)
        for number in range(len(heights) if width or dtype.kind != "f" else 0):
            chunk = footer.row_group(number).column(leaves[name])
            if width and chunk.num_values != width * heights[number]:  # reading it names the row
                rows = slice(*file.edges[number : number + 2].tolist())
                for _ in Stripe({name: width}, np.dtype(float)).rows(file, rows):
                    pass
            if dtype.kind != "f" and chunk.statistics and chunk.statistics.null_count:
                found.add(np.promote_types(dtype, np.float32))
    return found


def surveyed(store: ParquetStore, names: Sequence[str]) -> Stripe:
    """Give the width and the type of some columns, once the footers of all files agree on them."""
    arrow("compute")
    first = store.table.files[0]
    widths = {
        name: _first_length(first, name) if entries_of(kind) else None
        for name, kind in zip(names, types_in(first, names), strict=True)
    }
    dtypes = set().union(*store.each_file(partial(_types_of_numbers, widths=widths)))
    return Stripe(widths, np.result_type(*dtypes))
