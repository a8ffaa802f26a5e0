"""Values by row number that grow with an index: a stack of tables, each far shorter than the last.

New rows get a table of their own, and are merged with the tables that are not far longer. So there
are few tables, and a row is rewritten only a few times each time that all rows quadruple.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.cluster.tasks import for_each
from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.storage.scratch import Files, check_space, new_files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

# A part has at least this many times the rows of the next.
_RATIO = 4
# Fewer rows than this are merged with any that follow.
SMALLEST_PART = 1024
# What a lookup holds for each row, beside its values.
_LOOKUP_BYTES = 64


def parts_kept(sizes: Sequence[int], n_new: int) -> int:
    """Count the first parts that stay as they are when some rows are added."""
    kept = len(sizes)
    while kept and sizes[kept - 1] < max(SMALLEST_PART, _RATIO * n_new):
        kept -= 1
        n_new += sizes[kept]
    return kept


@dataclass(frozen=True)
class Stack:
    """The 2-D array `name` of some tables, end to end. Narrower ones are padded with zeros.

    Attributes
    ----------
    recodings : sequence or None
        For each table and column, the values that its stored codes stand for.
    """

    name: str
    tables: Sequence[Table]
    recodings: Sequence[Sequence[Array]] | None = None

    @property
    def sizes(self) -> list[int]:
        return [table.layouts[self.name].shape[0] for table in self.tables]

    @property
    def layout(self) -> Layout:
        layouts = [table.layouts[self.name] for table in self.tables]
        dtype = np.result_type(*(each.dtype for each in layouts)).name
        return Layout(dtype, max(each.tail for each in layouts), np.cumsum([0, *self.sizes]))

    def for_workers(self) -> "Stack":
        return replace(self, tables=list(map(for_workers, self.tables)))

    def take(self, numbers: Array) -> Any:
        """Look up row numbers of any shape and order."""
        if len(self.tables) == 1 and self.recodings is None:
            return self.tables[0].take(self.name, numbers)
        layout = self.layout
        found = np.zeros((*numbers.shape, *layout.tail), layout.dtype)
        for at, table in enumerate(self.tables):
            first, last = layout.edges[at : at + 2]
            if (here := (first <= numbers) & (numbers < last)).any():
                values = table.take(self.name, numbers[here] - first)
                if self.recodings:
                    columns = zip(self.recodings[at], values.T, strict=True)
                    values = np.column_stack([meant[codes] for meant, codes in columns])
                found[here, : values.shape[1]] = values
        return found

    def merged(self, first: int) -> Table:
        """Copy the tables from the `first` on into one, with the codes that `take` gives."""
        layout, lazy = self.layout, any(table.lazy for table in self.tables[first:])
        start, stop = int(layout.edges[first]), layout.shape[0]
        check_space(lazy * (stop - start) * layout.row_bytes)
        height = max(1, settings.block_size() // (layout.row_bytes + _LOOKUP_BYTES))
        stack, files = self.for_workers() if lazy else self, new_files(lazy=lazy)
        copy = partial(_copy, stack, files, start)
        tasks = for_each("merge-tables", copy, list(enumerate(spans(stop - start, height))))
        return Table(files, end_to_end(tasks.run(lazy=lazy)))


def _copy(stack: Stack, files: Files, first: int, segment: int, rows: slice) -> dict[str, Layout]:
    values = stack.take(first + np.arange(rows.start, rows.stop))
    return write_segment(files, segment, {stack.name: values})
