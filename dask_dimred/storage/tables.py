"""Fitted results that grow with the row count: named arrays in files, read by range."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from dask_dimred.numerics.blocks import Array, Block, join, ranges
from dask_dimred.storage.overlap import Request, overlapped
from dask_dimred.storage.scratch import Files, Scratch

_Result = TypeVar("_Result")

# Skipping fewer bytes than this costs more than reading them.
READ_THROUGH = 2**17
_LARGEST_READ = 2**22
# Of the files in a bucket that are read whole, a handle remembers small ones, up to a total.
_SMALL_FILE, _MOST_REMEMBERED = 2**20, 2**22


@dataclass(frozen=True, eq=False)
class Layout:
    """One array, cut along its first axis at `edges` into segments, which are its files.

    Attributes
    ----------
    dtype : str
    tail : tuple
        The shape after the first axis.
    """

    dtype: str
    tail: tuple[int, ...]
    edges: Array

    @classmethod
    def of(cls, values: Array) -> "Layout":
        return cls(values.dtype.name, values.shape[1:], np.array([0, len(values)]))

    @property
    def shape(self) -> tuple[int, ...]:
        return int(self.edges[-1]), *self.tail

    @property
    def row_bytes(self) -> int:
        return math.prod(self.tail) * np.dtype(self.dtype).itemsize

    def overlapping(self, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
        """Yield each segment that holds some of a range, with the range's part within it."""
        segment = int(self.edges.searchsorted(start, "right")) - 1
        while start < stop:
            first, last = int(self.edges[segment]), int(self.edges[segment + 1])
            if last > first:
                yield segment, start - first, min(stop, last) - first
            start, segment = last, segment + 1


def write_segment(files: Files, segment: int, arrays: Mapping[str, Array]) -> dict[str, Layout]:
    """Write one segment of some arrays, and give the layouts that it would have alone."""
    flat = {name: np.ascontiguousarray(values).reshape(-1) for name, values in arrays.items()}
    if flat:
        files.write_all({f"{name}.{segment}": own.view("u1").data for name, own in flat.items()})
    return {name: Layout.of(values) for name, values in arrays.items()}


def earlier_result(files: Files, name: str, dtype: DTypeLike, count: int) -> Array | None:
    """Give the result of a task that has run before, or None if it has not.

    A task that a resumed run may skip writes the file `name` last, and starts it with its result.
    """
    if not files.has(name):
        return None
    return np.frombuffer(files.read(name, 0, count * np.dtype(dtype).itemsize), dtype)


def end_to_end(segments: Sequence[Mapping[str, Layout]]) -> dict[str, Layout]:
    """Join what `write_segment` gave for the segments 0, 1 and so on."""
    return {
        name: replace(first, edges=np.cumsum([0, *(each[name].shape[0] for each in segments)]))
        for name, first in segments[0].items()
    }


def row_arrays(name: str, rows: Block) -> dict[str, Array]:
    """Give the arrays of one segment, from which `Table.read_rows` gives dense or sparse rows."""
    if not sp.issparse(rows):
        return {name: rows}
    return {
        f"{name}_spans": np.stack([rows.indptr[:-1], rows.indptr[1:]], axis=1).astype(np.int64),
        f"{name}_columns": rows.indices.astype(np.int32),
        f"{name}_values": rows.data,
    }


def files_of_rows(sparse: bool) -> int:
    """Count the arrays that `row_arrays` gives."""
    return 3 if sparse else 1


@dataclass(frozen=True, eq=False)
class Table:
    """Arrays in scratch storage, or in memory. It is small, and travels in task graphs.

    Its files never change once it is made. New values need a new name.
    """

    files: Files
    layouts: Mapping[str, Layout]

    def __getstate__(self) -> dict[str, Any]:
        return {"files": self.files, "layouts": self.layouts}

    @cached_property
    def _remembered(self) -> dict[str, Array]:
        """The tasks of a worker share a handle, and each would wait for the same small arrays."""
        return {}

    def __contains__(self, name: str) -> bool:
        return name in self.layouts

    @property
    def lazy(self) -> bool:
        return isinstance(self.files, Scratch)

    def extended(self, arrays: Mapping[str, Array]) -> "Table":
        """Add small arrays, each as one segment."""
        return Table(self.files, {**self.layouts, **write_segment(self.files, 0, arrays)})

    def each(
        self, reads: Iterable[Request[_Result]], row_bytes: int = 1
    ) -> Generator[_Result, None, None]:
        """Yield what some reads of this table give. Each comes with the rows that it brings."""
        requests = ((read, rows * row_bytes) for read, rows in reads)
        return overlapped(requests, remote=self.files.remote)

    def together(self, *calls: Callable[[], Any]) -> tuple[Any, ...]:
        """Give the results of some calls, whose requests need not wait for each other."""
        return tuple(self.each((call, 0) for call in calls))

    def read_all(
        self, names: Iterable[str], start: int = 0, stop: int | None = None
    ) -> list[Array]:
        """Read the same range of several arrays."""
        return self._read_ranges(
            (name, start, self.layouts[name].shape[0] if stop is None else stop) for name in names
        )

    def segments(self, names: Iterable[str], number: int) -> list[Array]:
        """Read one segment of several arrays."""
        edges = ((name, self.layouts[name].edges) for name in names)
        return self._read_ranges((name, own[number], own[number + 1]) for name, own in edges)

    def _read_ranges(self, wanted: Iterable[tuple[str, int, int]]) -> list[Array]:
        reads = (
            (partial(self.read, name, start, stop), (stop - start) * self.layouts[name].row_bytes)
            for name, start, stop in wanted
        )
        return list(self.each(reads))

    def _part(self, name: str, segment: int, start: int, stop: int) -> Array:
        layout, known = self.layouts[name], self._remembered
        if name in known:
            return known[name][start:stop]
        size = layout.row_bytes
        data = self.files.read(f"{name}.{segment}", start * size, stop * size)
        values = np.frombuffer(data, layout.dtype).reshape(stop - start, *layout.tail)
        whole = layout.edges.size == 2 and stop - start == layout.shape[0]
        if self.files.remote and whole and values.nbytes <= _SMALL_FILE:
            held = sum(each.nbytes for each in list(known.values()))
            if held + values.nbytes <= _MOST_REMEMBERED:
                known[name] = values
        return values

    def read(self, name: str, start: int = 0, stop: int | None = None) -> Array:
        """Read a range of an array. The result may be read-only."""
        layout = self.layouts[name]
        stop = layout.shape[0] if stop is None else stop
        parts = list(layout.overlapping(start, stop))
        if len(parts) == 1:
            return self._part(name, *parts[0])
        values = np.empty((stop - start, *layout.tail), layout.dtype)
        heights = [last - first for _, first, last in parts]
        reads = zip((partial(self._part, name, *part) for part in parts), heights, strict=True)
        found = self.each(reads, layout.row_bytes)
        for rows, part in zip(ranges(heights), found, strict=True):
            values[rows] = part
        return values

    def read_rows(self, name: str, width: int, start: int, stop: int) -> Block:
        """Read a range, not empty, of what `row_arrays` stored."""
        if name in self:
            return self.read(name, start, stop)
        parts = []
        for segment, first, last in self.layouts[f"{name}_spans"].overlapping(start, stop):
            spans = self._part(f"{name}_spans", segment, first, last)
            entries = segment, int(spans[0, 0]), int(spans[-1, 1])
            reads = [partial(self._part, name + end, *entries) for end in ("_values", "_columns")]
            values, columns = self.each(((read, entries[2] - entries[1]) for read in reads), 8)
            indptr = (np.append(spans[:, 0], spans[-1, 1]) - spans[0, 0]).astype(np.int32)
            parts.append(sp.csr_array((values, columns, indptr), (last - first, width)))
        return join(parts, axis=0)

    def segment(self, name: str, number: int) -> Array:
        return self.read(name, *self.layouts[name].edges[number : number + 2])

    def take(self, name: str, positions: Array) -> Any:
        """Look up positions of any shape and order, reading little else."""
        layout, flat = self.layouts[name], positions.ravel()
        if layout.shape[0] * layout.row_bytes <= _LARGEST_READ:
            return self.read(name)[positions]
        order = np.argsort(flat)
        ascending, found = flat[order], np.empty((flat.size, *layout.tail), layout.dtype)
        for run, rows in self._picked(partial(self.read, name), ascending, layout.row_bytes):
            found[order[run]] = rows
        return found.reshape(*positions.shape, *layout.tail)

    def take_rows(self, name: str, width: int, ascending: Array, row_bytes: int) -> Block:
        """Look up some positions, at least one, in what `row_arrays` stored."""
        picked = self._picked(partial(self.read_rows, name, width), ascending, row_bytes)
        return join([rows for _, rows in picked], axis=0)

    def _picked(
        self, read: Callable[[int, int], Block], ascending: Array, row_bytes: int
    ) -> Iterator[tuple[slice, Block]]:
        """Yield runs of some positions, each with the rows there."""

        def pick(run: slice, start: int, stop: int) -> tuple[slice, Block]:
            return run, read(start, stop)[ascending[run] - start]

        runs = _runs(ascending, row_bytes)
        return self.each(((partial(pick, run, a, b), b - a) for run, a, b in runs), row_bytes)


def _runs(ascending: Array, row_bytes: int) -> Iterator[tuple[slice, int, int]]:
    """Group positions into reads. Yield each one's share of them, and the range that it covers."""
    gap, window = (max(1, nbytes // row_bytes) for nbytes in (READ_THROUGH, _LARGEST_READ))
    apart = (np.diff(ascending) > gap) | (np.diff(ascending // window) > 0)
    cuts = [0, *(np.flatnonzero(apart) + 1), ascending.size] if ascending.size else []
    for first, last in itertools.pairwise(cuts):
        yield slice(first, last), int(ascending[first]), int(ascending[last - 1]) + 1
