"""The shuffle: tasks send rows to numbered buckets, and other tasks read a bucket each.

    shuffle = Shuffle(files, "edges", n_buckets)
    receipt = shuffle.send(position, bucket_of_each_row, [rows, ids])  # in each sending task
    buckets = shuffle.buckets(receipts)  # in the client, once all have sent
    rows, ids = shuffle.read(bucket)  # in each reading task

The rows wait in scratch storage, so no worker holds them meanwhile and a lost one loses nothing.

If every reader asked every sender's piece, the requests would grow with the square of the data. So
a piece is divided among at most `FAN_OUT` groups of buckets. Where there are more buckets, relay
tasks gather a group's rows from some pieces and divide them further, level by level, as in a radix
sort. Each level then takes up to `FAN_OUT` requests for each piece.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import List, TaskRef

from dask_dimred.cluster.tasks import Tasks, for_each
from dask_dimred.engine.compute import pieces
from dask_dimred.engine.compute.pieces import PART, Receipt
from dask_dimred.engine.compute.stages import Counts, task_counts
from dask_dimred.numerics.blocks import Array, Block, even, join, ranges, spans
from dask_dimred.storage.overlap import Request, overlapped
from dask_dimred.storage.scratch import Files, Scratch
from dask_dimred.storage.tables import earlier_result

FAN_OUT = 128


def levels_for(n_buckets: int) -> int:
    """Count how often a shuffle through scratch storage writes each row."""
    return next(count for count in itertools.count(1) if FAN_OUT**count >= n_buckets)


def _fan_out(n_buckets: int, levels: int) -> int:
    """Give the fewest groups for each level that tell all buckets apart in the end."""
    least = max(1, int(n_buckets ** (1 / levels)))
    return next(fan for fan in itertools.count(least) if fan**levels >= n_buckets)


def receipt_bytes(n_pieces: int, n_buckets: int) -> int:
    """Give what `Shuffle.buckets` holds: the receipts as they came, joined, and sorted."""
    return 3 * PART.itemsize * n_pieces * _fan_out(n_buckets, levels_for(n_buckets))


def shuffle_counts(n_pieces: float, n_buckets: int, reach: float = FAN_OUT) -> Counts:
    """Count the requests of a shuffle, and its tasks beside those that send and read.

    A piece has rows for all its groups, unless they `reach` only a few buckets.
    """
    levels = levels_for(n_buckets)
    level = task_counts(n_pieces, reads=min(reach, _fan_out(n_buckets, levels)), writes=1)
    return Counts(level.tasks * (levels - 1), level.requests * levels)


@dataclass(frozen=True, eq=False)
class Bucket:
    """Where the rows of a bucket are, or a `span` of them. It is small, and goes to its reader."""

    number: int
    span: slice
    _parts: Receipt

    @classmethod
    def of(cls, number: int, parts: Receipt) -> "Bucket":
        return cls(number, slice(0, int(parts["rows"].sum())), parts)

    @property
    def n_rows(self) -> int:
        return int(self.span.stop - self.span.start)

    @property
    def entries(self) -> float:
        """The mean number of values in a row's sparse columns, over the whole bucket."""
        return int(self._parts["entries"].sum()) / max(1, int(self._parts["rows"].sum()))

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

    @property
    def _last(self) -> int:
        """The level at which each group is one bucket. Senders write level 0."""
        return levels_for(self.n_buckets) - 1 if isinstance(self.files, Scratch) else 0

    @property
    def _fan(self) -> int:
        return _fan_out(self.n_buckets, self._last + 1)

    def _n_groups(self, level: int) -> int:
        return int(-(-self.n_buckets // self._fan ** (self._last - level)))

    def _piece(self, level: int, group: int, position: int) -> str:
        """Name a piece, which holds `group` and the others that are divided from the same."""
        return f"{self.name}.{level}.{group // self._fan}.{position}"

    def _write(
        self, level: int, position: int, buckets: Array, columns: Sequence[Block]
    ) -> Receipt:
        groups = buckets // self._fan ** (self._last - level)
        first = int(groups[0]) // self._fan * self._fan if groups.size else 0
        if level < self._last:
            columns = [*columns, buckets.astype(np.int32)]
        data, receipt = pieces.encode(position, groups, range(first, first + self._fan), columns)
        self.files.write(self._piece(level, first, position), data)
        return receipt

    def _read(self, level: int, parts: Receipt) -> Iterator[list[Block]]:
        fields = parts[["group", "position", "start", "stop"]].tolist()
        reads: Iterator[Request[Any]] = (
            (partial(self.files.read, self._piece(level, group, at), start, stop), stop - start)
            for group, at, start, stop in fields
        )
        return map(pieces.decode, overlapped(reads, remote=self.files.remote))

    def send(self, position: int, buckets: Array, columns: Sequence[Block]) -> Receipt:
        """Send each row of some equally tall blocks, dense or sparse, to its bucket.

        `position` tells this sending from the others, as the number of its first row does.
        """
        return self._write(0, position, buckets, columns)

    def sent(self, position: int) -> Receipt | None:
        """Give the receipt of a sending that was made before, if there is one."""
        parts = earlier_result(self.files, self._piece(0, 0, position), PART, self._fan)
        return None if parts is None else parts[parts["rows"] > 0]

    def _relay(self, level: int, parts: Receipt) -> Receipt:
        """Divide some parts of one group of the level before among the groups of `level`."""
        *columns, buckets = _joined(self._read(level - 1, parts))
        return self._write(level, int(parts["position"][0]), buckets, columns)

    def _relay_group(self, level: int, group: int, receipt: Receipt) -> Receipt:
        runs = _runs(receipt[receipt["group"] == group], receipt["stop"].max(initial=0))
        return _together([self._relay(level, run) for run in runs])

    def buckets(self, receipts: Sequence[Receipt]) -> list[Bucket]:
        """Give all buckets, the empty ones too, once everything has been sent.

        This may run relays, and remove the pieces that they have read. So call it once, and in
        the stage that sent the rows.
        """
        parts = _together(receipts)
        for level in range(1, self._last + 1):
            largest = parts["stop"].max(initial=0)
            groups = _by_group(parts, self._n_groups(level - 1))
            work = [(level, run) for group in groups for run in _runs(group, largest)]
            relayed = for_each(f"relay-{self.name}", self._relay, work).run(lazy=True)
            self._remove(level - 1, parts)
            parts = _together(relayed)
        return [Bucket.of(*each) for each in enumerate(_by_group(parts, self.n_buckets))]

    def _remove(self, level: int, parts: Receipt) -> None:
        assert isinstance(self.files, Scratch)
        firsts = parts[parts["start"] == self._fan * PART.itemsize]  # each piece's first part
        names = [self._piece(level, *each) for each in firsts[["group", "position"]].tolist()]
        work = [(names[some],) for some in spans(len(names), FAN_OUT)]
        for_each(f"remove-{self.name}", self.files.remove, work).run(lazy=True)

    def for_each_bucket(self, label: str, step: Callable[[Bucket], Any], sending: Tasks) -> Tasks:
        """Call `step` for each bucket, in one graph with the tasks that each give a receipt.

        All levels stay, as the graph may be computed again.
        """
        tasks, fan = sending, self._fan
        # The tasks that have written each group of the level before. At first, all rows are one.
        writers = [_refs(sending)]
        for level in range(1, self._last + 1):
            sets = [[own[some] for some in spans(len(own), fan)] for own in writers]
            joined = self._collected([each for own in sets for each in own], tasks)
            receipts, width = _refs(joined), len(sets[0])
            work = [
                (level, group, receipts[group // fan * width + at])
                for group in range(self._n_groups(level - 1))
                for at in range(width)
            ]
            tasks = for_each(f"relay-{self.name}", self._relay_group, work, joined.graph)
            relays = _refs(tasks)
            writers = [relays[some] for some in spans(len(relays), width)]
        joined = self._collected(writers, tasks)
        receipts = _refs(joined)
        buckets = [(number, receipts[number // fan]) for number in range(self.n_buckets)]
        return for_each(label, partial(_on_bucket, step), buckets, joined.graph)

    def _collected(self, sets: Sequence[Sequence[TaskRef]], below: Tasks) -> Tasks:
        """Let one task stand for each set, or the graph would have an edge for each pair."""
        work = [(List(*each),) for each in sets]
        return for_each(f"collect-{self.name}", _together, work, below.graph)

    def parts(self, bucket: Bucket) -> Iterator[list[Block]]:
        """Yield the columns of a bucket in parts, for a reader that should not hold them all."""
        counts = bucket._parts["rows"]
        before = np.cumsum(counts) - counts
        starts = np.maximum(bucket.span.start - before, 0)
        stops = np.minimum(bucket.span.stop - before, counts)
        own = np.flatnonzero(starts < stops)
        for at, columns in zip(own, self._read(self._last, bucket._parts[own]), strict=True):
            whole = stops[at] - starts[at] == counts[at]
            yield columns if whole else [each[starts[at] : stops[at]].copy() for each in columns]

    def read(self, bucket: Bucket) -> list[Block]:
        """Give the columns of a bucket. An empty bucket has none."""
        return _joined(self.parts(bucket))

    def read_sorted(self, bucket: Bucket) -> list[Block]:
        """Give the other columns of a bucket, sorted by the first, whose values all differ."""
        keys, *columns = self.read(bucket)
        order = np.argsort(keys)
        return [column[order] for column in columns]


def _refs(tasks: Tasks) -> list[TaskRef]:
    return list(map(TaskRef, tasks.keys))


def _joined(parts: Iterator[list[Block]]) -> list[Block]:
    return [join(column, axis=0) for column in zip(*parts, strict=True)]


def _together(receipts: Sequence[Receipt]) -> Receipt:
    return np.concatenate([np.empty(0, PART), *receipts])


def _by_group(parts: Receipt, n_groups: int) -> list[Receipt]:
    parts = parts[np.argsort(parts["group"], kind="stable")]
    return np.split(parts, np.searchsorted(parts["group"], np.arange(1, n_groups)))


def _runs(parts: Receipt, nbytes: int) -> Iterator[Receipt]:
    """Cut parts into runs of up to `nbytes`, so that no relay holds more than a sender did."""
    sizes = parts["stop"] - parts["start"]
    ends, first = np.cumsum(sizes), 0
    while first < parts.size:
        last = int(np.searchsorted(ends, ends[first] - sizes[first] + nbytes, "right"))
        yield parts[first:last]
        first = last


def _on_bucket(step: Callable[[Bucket], Any], number: int, receipt: Receipt) -> Any:
    return step(Bucket.of(number, receipt[receipt["group"] == number]))
