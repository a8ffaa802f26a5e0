"""Each training row's neighbours, as a table of lists by position, and the parts that they form."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.graph.search import GraphSearch
from dask_dimred.neighbors.queries import batch_height
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics import graph
from dask_dimred.numerics.blocks import Array, even, ranges, spans
from dask_dimred.numerics.search.pairs import frozen
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

# Positions are int32.
MOST_ROWS = 2**31 - 1
# A row's part, and whether it is listed, as computed and as written.
PARTS_BYTES_PER_ROW = 10
MOST_PARTS = 100_000

_SIZES_SHOWN = 8


@dataclass(frozen=True)
class Lists:
    """The arrays `degrees`, `targets` and `lengths`, with a segment for each batch of positions.

    Attributes
    ----------
    numbers, positions : ndarray
        Some ascending row numbers, and where those rows are.
    """

    table: Table
    numbers: Array
    positions: Array

    @property
    def edges(self) -> Array:
        return self.table.layouts["degrees"].edges

    @property
    def batches(self) -> list[slice]:
        return ranges(np.diff(self.edges).tolist())

    def positions_of(self, numbers: Array) -> Array:
        return self.positions[np.searchsorted(self.numbers, numbers)]


def _list(
    search: Search, files: Files, real: Any, numbers: Array, segment: int, batch: slice
) -> tuple[dict[str, Layout], Array, Array]:
    index = search.index
    answer = search.answer(*index.read(batch.start, batch.stop))
    if search.criterion.radius is None:
        lengths, targets = answer
        degrees = np.full(len(targets), search.criterion.k)
    else:
        lengths, targets, degrees = answer[0].data, answer[0].indices, np.diff(answer[0].indptr)
    arrays = {
        "degrees": degrees.astype(np.int32),
        "targets": targets.astype(np.int32).ravel(),
        "lengths": lengths.astype(real).ravel(),
    }
    ids = index.table.read("ids", batch.start, batch.stop)
    asked = np.flatnonzero(np.isin(ids, numbers))
    return write_segment(files, segment, arrays), ids[asked], asked + batch.start


def find_lists(
    neighbourhood: GraphSearch,
    budget: Budget,
    files: Files,
    numbers: Array,
    real: Any,
    extra: int,
) -> Lists:
    """Search for every row, and locate the rows `numbers`.

    Batches leave room for the `extra` bytes that later work needs for each row.
    """
    search, index = neighbourhood.search(budget), neighbourhood.index
    height = batch_height(search, index.n_rows, extra, (budget.task - budget.temporaries) * 3 // 4)
    work = list(enumerate(ranges(even(index.n_rows, height))))
    tasks = for_each("find-neighbours", partial(_list, search, files, real, numbers), work)
    segments, ids, positions = zip(*tasks.run(lazy=index.table.lazy), strict=True)
    order = np.argsort(np.concatenate(ids))
    return Lists(Table(files, end_to_end(segments)), numbers, np.concatenate(positions)[order])


def _count_buried(table: Table, segment: int) -> int:
    last = table.segment("degrees", segment).cumsum() - 1
    return int(np.count_nonzero(table.segment("lengths", segment)[last] == 0))


def count_buried(lists: Lists) -> int:
    """Count the rows whose k neighbours are all copies of themselves."""
    segments = list(zip(range(len(lists.batches))))
    tasks = for_each("count-repeats", partial(_count_buried, lists.table), segments)
    return sum(tasks.run(lazy=lists.table.lazy))


@dataclass(frozen=True)
class Parts:
    """The connected parts of the graph.

    Attributes
    ----------
    table : Table
        `parts` has each position's part, and `listed` whether it is some row's neighbour.
    sizes : ndarray
        By part. Beyond `MOST_PARTS`, those of the largest.
    """

    table: Table
    count: int
    sizes: Array

    def __str__(self) -> str:
        largest = ", ".join(f"{size:,}" for size in np.sort(self.sizes)[::-1][:_SIZES_SHOWN])
        more = " and fewer" * (self.count > _SIZES_SHOWN)
        return f"The neighbour graph has {self.count:,} separate parts, of {largest}{more} rows"


def _parts(table: Table) -> Parts:
    edges = table.layouts["degrees"].edges
    parts, listed = np.arange(edges[-1], dtype=np.int32), np.zeros(edges[-1], np.uint8)
    for segment, first in enumerate(edges[:-1].tolist()):
        degrees, targets = (frozen(table.segment(name, segment)) for name in ("degrees", "targets"))
        graph.unite(parts, first, degrees, targets)
        listed[targets] = 1
    count = graph.number_trees(parts)
    sizes = np.zeros(count, np.int32)
    for rows in spans(parts.size, 2**20):
        np.add.at(sizes, parts[rows], np.int32(1))
    if count > MOST_PARTS:
        sizes = np.sort(sizes)[-_SIZES_SHOWN:].copy()
    return Parts(Table(table.files, {}).extended({"parts": parts, "listed": listed}), count, sizes)


def find_parts(lists: Lists) -> Parts:
    """Find the parts in one task, which holds a segment of the lists at a time."""
    (parts,) = for_each("find-parts", _parts, [(lists.table,)]).run(lazy=lists.table.lazy)
    return Parts(Table(lists.table.files, parts.table.layouts), parts.count, parts.sizes)
