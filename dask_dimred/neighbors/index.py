"""The index: the training rows, sorted into leaves, and how hard to search them.

A leaf is a k-means cluster of nearby rows. A segment is a run of leaves that one task makes and
stores. Stored arrays call a leaf a "cell", and the recall sample "trial". Rows that were added
later are in further parts, each of which is such an index.
"""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.engine.compute.sampling import Sample
from dask_dimred.numerics.blocks import Array, Block, even, join, ranges, spans
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.search.metric import INNER_PRODUCT, Metric
from dask_dimred.storage.overlap import Request
from dask_dimred.storage.tables import READ_THROUGH, Table

_Label = TypeVar("_Label")

# A leaf is scanned, or holds one row many times, or is reached along its segment's graph.
PLAIN, REPEATED, LINKED = range(3)


class Criterion(NamedTuple):
    """What is asked of each query: its `k` nearest rows, or those within `radius`."""

    k: int = 0
    radius: float | None = None

    def __str__(self) -> str:
        return f"{self.k} neighbours" if self.radius is None else f"a radius of {self.radius:g}"


class SearchParameters(NamedTuple):
    """How hard a query searches, and the recall measured for that.

    `probes` are leaves, or along a graph the spare places in a beam. 0 is exact search. The
    `comparison` behind the recall has the sample's true nearest distances, and those found.
    """

    probes: int = 0
    recall: float = 1.0
    standard_error: float = 0.0
    comparison: Array | None = None

    def reach(self, target: float) -> bool:
        return self.recall - self.standard_error >= target


class Calibration(NamedTuple):
    """The probes of each part of an index for some criterion, and the recall measured last."""

    probes: list[int]
    recall: float
    standard_error: float


@dataclass(frozen=True, eq=False)
class ProximityGraph:
    """Links from each row to near ones in any segment, by position, nearest first.

    Attributes
    ----------
    codes : Table
        The rows in 8 bits, as offsets from an origin in units of `spread`.
    k : int
        For up to this many neighbours, the first links of a training row are its answer.
    """

    codes: Table
    links: Table
    spread: float
    k: int = 0

    def close(self) -> None:
        self.codes.files.close()
        self.links.files.close()


@dataclass(frozen=True, eq=False)
class Index:
    """A small handle on a table, whose arrays docs/reference/stored-formats.md lists.

    Attributes
    ----------
    width : int
        The columns of a prepared row.
    result_type : str
        The type of the distances that users get.
    k, probes : int
        The neighbours for which recall was measured, and the probes that met `target_recall`.
    queries : Table or None
        A sample of new rows, on which the recall must hold too.
    graph : ProximityGraph or None
        If there is one, a search for k neighbours walks it.
    additions : sequence of Index
        The parts after this one. Each numbers its rows from 0, and they follow in that order.
        Unless they say otherwise, the properties and methods are of the first part alone.
    calibrated : dict
        What was found since, for other criteria.
    """

    table: Table
    metric: Metric
    width: int
    result_type: str
    target_recall: float
    k: int = 0
    probes: int = 0
    queries: Table | None = None
    graph: ProximityGraph | None = None
    additions: Sequence["Index"] = ()
    calibrated: dict[Criterion, "Calibration"] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return f"<index of {self.n_total:,} rows>"

    @staticmethod
    def joined(parts: Sequence["Index"]) -> "Index":
        result_type = np.result_type(*(part.result_type for part in parts)).name
        return replace(parts[0], result_type=result_type, additions=tuple(parts[1:]))

    @property
    def parts(self) -> list["Index"]:
        return [replace(self, additions=()), *self.additions] if self.additions else [self]

    @property
    def part_edges(self) -> list[int]:
        """Where the parts begin and end, both by row number and by position."""
        return np.cumsum([0, *(part.n_rows for part in self.parts)]).tolist()

    @property
    def n_total(self) -> int:
        """The rows of all parts."""
        return self.part_edges[-1]

    @property
    def lazy(self) -> bool:
        """Whether any part is in scratch storage."""
        return any(part.table.lazy for part in self.parts)

    @property
    def n_rows(self) -> int:
        return self.table.layouts["ids"].shape[0]

    @property
    def segment_edges(self) -> Array:
        return self.table.layouts["ids"].edges

    @property
    def n_segments(self) -> int:
        return len(self.segment_edges) - 1

    @property
    def n_leaves(self) -> int:
        return self.table.layouts["cell_kinds"].shape[0]

    @property
    def entries(self) -> float:
        """The mean number of stored values in a row."""
        if self.metric.sparse:
            return self.table.layouts["rows_values"].shape[0] / self.n_rows
        return self.width

    @property
    def row_bytes(self) -> int:
        return self.metric.row_bytes(self.width, self.entries)

    @property
    def algorithm(self) -> str:
        """The search that it was built for."""
        if "centres" not in self.table:
            return "brute"
        return "graph" if self.graph else "nndescent" if "links" in self.table else "partition"

    def leaf_ranges(self, k: int | None) -> tuple[Array, Array]:
        """Give where each leaf starts, and where a search for k neighbours may stop in it.

        Equal rows are stored by row number, so only the first k of them can be neighbours.
        """
        edges, kinds = self.table.read_all(("cell_edges", "cell_kinds"))
        starts, stops = edges[:-1], edges[1:]
        if k is None:
            return starts, stops
        return starts, np.where(kinds == REPEATED, np.minimum(stops, starts + k), stops)

    def for_workers(self) -> "Index":
        if graph := self.graph:
            graph = replace(graph, codes=for_workers(graph.codes), links=for_workers(graph.links))
        table, later = for_workers(self.table), [part.for_workers() for part in self.additions]
        return replace(self, table=table, queries=None, graph=graph, additions=later)

    def sampled_numbers(self) -> list[Array]:
        """Give the row numbers of each part's recall sample."""
        parts = zip(self.parts, self.part_edges, strict=False)
        return [first + part.table.read("trial_ids") for part, first in parts]

    def _sampled_rows(self) -> Block:
        return self.table.read_rows(
            "trial", self.width, 0, self.table.layouts["trial_ids"].shape[0]
        )

    @cached_property
    def extent(self) -> Extent | None:
        """Where the rows of all parts lie, by their recall samples. Every query asks for it."""
        if self.metric.name == INNER_PRODUCT:  # a query's length does not change its neighbours
            return None
        rows = join([part._sampled_rows() for part in self.parts], axis=0)
        return Extent.of_sample(rows, self.metric.prepare)

    def holds(self, sample: Sample) -> bool:
        """Tell whether a sample, which has the `sampled_numbers`, is of the training data."""
        if not np.array_equal(sample.left_out, self.metric.left_out):
            return False
        for part, numbers in zip(self.parts, self.sampled_numbers(), strict=True):
            rows = sample.rows[np.searchsorted(sample.numbers, numbers)]
            if (part.metric.prepare(rows, numbers) != part._sampled_rows()).sum():
                return False
        return True

    def batches(self, height: int) -> list[slice]:
        """Cut the positions of all parts into runs of up to `height`, each within one part."""
        return ranges([size for part in self.parts for size in even(part.n_rows, height)])

    def part_at(self, position: int) -> int:
        return bisect.bisect_right(self.part_edges, position) - 1

    def read_batch(self, batch: slice) -> tuple[Block, Array]:
        """Give the rows of one of the `batches`, and their numbers among all rows."""
        first = self.part_edges[at := self.part_at(batch.start)]
        rows, ids = self.parts[at].read(batch.start - first, batch.stop - first)
        return rows, ids + first

    def read_rows(self, start: int, stop: int) -> Block:
        return self.table.read_rows("rows", self.width, start, stop)

    def read_ids(self, start: int, stop: int) -> Array:
        return self.table.read("ids", start, stop)

    def read(self, start: int, stop: int) -> tuple[Block, Array]:
        """Give the rows at some positions, and their row numbers in the training data."""
        reads = (self.read_rows, self.read_ids)
        rows, ids = self.table.each((partial(read, start, stop), 0) for read in reads)
        return rows, ids

    def ids_at(self, positions: Array) -> Array:
        return self.table.take("ids", positions)

    def read_leaves(
        self, leaves: Iterable[tuple[int, int, int]], nbytes: int
    ) -> Iterator[tuple[int, Block, Array]]:
        """Yield the rows and row numbers of each (label, start, stop), in few reads if they ascend.

        A leaf larger than `nbytes` comes in parts.
        """
        size, most = self.row_bytes, max(1, nbytes // self.row_bytes)
        parts = (
            (label, start + part.start, start + part.stop)
            for label, start, stop in leaves
            for part in spans(stop - start, most)
        )
        # Row numbers are far smaller than rows, so one read of them serves several runs.
        stretches = _runs(_runs(parts, READ_THROUGH // size, most), READ_THROUGH // 8, nbytes // 32)
        reads: list[Request[Any]] = []
        for runs, start, stop in stretches:
            reads.append((partial(self.read_ids, start, stop), 8 * (stop - start)))
            reads += [(partial(self.read_rows, a, b), size * (b - a)) for _, a, b in runs]
        with closing(self.table.each(reads)) as found:
            for runs, first_id, _ in stretches:
                ids = next(found)
                for run, first, _ in runs:
                    rows = next(found)
                    for label, a, b in run:
                        yield label, rows[a - first : b - first], ids[a - first_id : b - first_id]


def _runs(
    ranges: Iterable[tuple[_Label, int, int]], gap: int, most: int
) -> list[tuple[list[tuple[_Label, int, int]], int, int]]:
    """Join labelled ranges that follow within a `gap`, up to a length. Give each run's range."""
    runs: list[list[tuple[_Label, int, int]]] = []
    for label, start, stop in ranges:
        if not runs or not 0 <= start - runs[-1][-1][2] <= gap or stop - runs[-1][0][1] > most:
            runs.append([])
        runs[-1].append((label, start, stop))
    return [(run, run[0][1], run[-1][2]) for run in runs]
