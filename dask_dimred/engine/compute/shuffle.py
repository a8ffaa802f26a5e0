"""The shuffle: tasks send rows to numbered buckets, and other tasks read a bucket each.

    shuffle = Shuffle(files, "edges", n_buckets)
    receipt = shuffle.send(position, bucket_of_each_row, [rows, ids])  # in each sending task
    buckets = shuffle.buckets(receipts)  # in the client, once all have sent
    rows, ids = shuffle.read(bucket)  # in each reading task

The rows wait in scratch storage, so no worker holds them meanwhile and a lost one loses nothing.

Each sending makes one file, called a piece. It is not a segment of a `Table`, which has a file for
each array and is described by its handle: a piece has all columns of a bucket in one range of
bytes, and describes itself, so that a second computation of a lazy result can use it again.
"""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.task_spec import List, TaskRef

from dask_dimred.cluster.tasks import Tasks, for_each
from dask_dimred.numerics.blocks import Array, Block, even, from_arrays, join, ranges, to_arrays
from dask_dimred.storage.scratch import Files

_OFFSET = np.dtype(np.int64)


class Receipt(NamedTuple):
    """What one sending has stored. Callers only hand it on."""

    position: int
    rows: Array
    entries: Array | None


@dataclass(frozen=True, eq=False)
class Bucket:
    """Where the rows of a bucket are, or a run of them. It is small, and travels to its reader.

    Attributes
    ----------
    number : int
    span : slice
        The run, among all rows of the bucket.
    entries : float
        The mean number of values in a row's sparse columns, over the whole bucket.
    """

    number: int
    span: slice
    entries: float
    _positions: Array
    _edges: Array

    @property
    def n_rows(self) -> int:
        return int(self.span.stop - self.span.start)

    def split(self, most: int) -> list["Bucket"]:
        """Cut a whole bucket into the fewest runs of up to `most` rows."""
        return [replace(self, span=run) for run in ranges(even(self.n_rows, most))]


@dataclass(frozen=True)
class Shuffle:
    """A regrouping of rows. No other shuffle in the same `files` may have its `name`.

    A bucket's rows come in the order of the receipts, and within one in the order of sending.
    """

    files: Files
    name: str
    n_buckets: int

    def _piece(self, position: int) -> str:
        return f"{self.name}.{position}"

    def send(self, position: int, buckets: Array, columns: Sequence[Block]) -> Receipt:
        """Send each row of some equally tall blocks, dense or sparse, to its bucket.

        `position` tells this sending from the others, as the number of its first row does.
        """
        order = np.argsort(buckets, kind="stable")
        # For each bucket: where it ends in the file, its rows, and their sparse entries.
        header = np.zeros((3, self.n_buckets + 1), _OFFSET)
        header[1, 1:] = np.bincount(buckets, minlength=self.n_buckets)
        for column in filter(sp.issparse, columns):
            entries = np.bincount(buckets, np.diff(column.indptr), self.n_buckets)
            header[2, 1:] += entries.astype(_OFFSET)
        file = io.BytesIO()
        header[0, 0] = file.write(bytes(header.nbytes))
        for bucket, rows in enumerate(ranges(header[1, 1:].tolist())):
            for column in columns if rows.stop > rows.start else ():
                _append(file, column[order[rows]])
            header[0, bucket + 1] = file.tell()
        file.seek(0)
        file.write(header.tobytes())
        self.files.write(self._piece(position), file.getbuffer())
        return _receipt(position, header)

    def sent(self, position: int) -> Receipt | None:
        """Give the receipt of a sending that was made before, if there is one."""
        if not self.files.has(self._piece(position)):
            return None
        size = 3 * (self.n_buckets + 1) * _OFFSET.itemsize
        data = self.files.read(self._piece(position), 0, size)
        return _receipt(position, np.frombuffer(data, _OFFSET).reshape(3, -1))

    def buckets(self, receipts: Sequence[Receipt]) -> list[Bucket]:
        """Give all buckets, the empty ones too, once everything has been sent."""
        return [_bucket(receipts, number) for number in range(self.n_buckets)]

    def for_each_bucket(self, label: str, step: Callable[[Bucket], Any], sending: Tasks) -> Tasks:
        """Call `step` for each bucket, in one graph with the tasks that each give a receipt."""
        # One task stands for all senders, or the graph would have an edge for each pair of tasks.
        receipts = List(*map(TaskRef, sending.keys))
        sent = for_each(f"collect-{self.name}", tuple, [(receipts,)], sending.graph)
        work = [(TaskRef(sent.keys[0]), number) for number in range(self.n_buckets)]
        return for_each(label, partial(_on_bucket, step), work, sent.graph)

    def parts(self, bucket: Bucket) -> Iterator[list[Block]]:
        """Yield the columns of a bucket in parts, for a reader that should not hold them all."""
        edges = itertools.pairwise(bucket._edges.tolist())
        for position, (first, last) in zip(bucket._positions, edges, strict=True):
            start, stop = max(first, bucket.span.start), min(last, bucket.span.stop)
            if start < stop:
                columns = _read_range(self.files, self._piece(position), bucket.number)
                if stop - start < last - first:
                    columns = [each[start - first : stop - first].copy() for each in columns]
                yield columns

    def read(self, bucket: Bucket) -> list[Block]:
        """Give the columns of a bucket. An empty bucket has none."""
        return [join(parts, axis=0) for parts in zip(*self.parts(bucket), strict=True)]

    def read_sorted(self, bucket: Bucket) -> list[Block]:
        """Give the other columns of a bucket, sorted by the first, whose values all differ."""
        keys, *columns = self.read(bucket)
        order = np.argsort(keys)
        return [column[order] for column in columns]


def _receipt(position: int, header: Array) -> Receipt:
    entries = header[2, 1:].copy() if header[2].any() else None
    return Receipt(int(position), header[1, 1:].astype(np.int32), entries)


def _bucket(receipts: Sequence[Receipt], number: int) -> Bucket:
    senders = [each for each in receipts if each.rows[number]]
    edges = np.cumsum([0, *(each.rows[number] for each in senders)], dtype=np.int64)
    entries = sum(int(each.entries[number]) for each in senders if each.entries is not None)
    positions, n = np.array([each.position for each in senders], np.int64), int(edges[-1])
    return Bucket(number, slice(0, n), entries / max(n, 1), positions, edges)


def _on_bucket(step: Callable[[Bucket], Any], receipts: Sequence[Receipt], number: int) -> Any:
    return step(_bucket(receipts, number))


def _append(file: io.BytesIO, block: Block) -> None:
    arrays = to_arrays(block)
    file.write(bytes([len(arrays)]))
    for array in arrays:
        np.save(file, array, allow_pickle=False)


def _read_range(files: Files, name: str, bucket: int) -> list[Block]:
    size = _OFFSET.itemsize
    start, stop = np.frombuffer(files.read(name, bucket * size, (bucket + 2) * size), _OFFSET)
    file, blocks = io.BytesIO(files.read(name, int(start), int(stop))), []
    while count := file.read(1):
        blocks.append(from_arrays([np.load(file, allow_pickle=False) for _ in range(count[0])]))
    return blocks
