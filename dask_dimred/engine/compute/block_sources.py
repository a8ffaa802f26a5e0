"""How a task comes by its blocks: by reading them itself, or from a dask array's chunks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import methodcaller
from typing import Any, NamedTuple, Protocol

import dask.array as da
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, List, Task, TaskRef
from numpy.typing import DTypeLike

from dask_dimred.cluster.layers import task_name, with_layer
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.numerics.blocks import Block, as_block, check_declared, join
from dask_dimred.numerics.boxes import Columns
from dask_dimred.storage.scratch import check_space


class Region(NamedTuple):
    """The place of a block: its band of rows, its stripe of columns, and their ranges.

    `rows` is None while the sizes of the bands are unknown.
    """

    band: int
    stripe: int
    rows: slice | None
    columns: Columns


class Reader(Protocol):
    def read(self, rows: slice, columns: Any) -> Block: ...


class BlockSource(Protocol):
    @property
    def streams(self) -> bool:
        """Whether a task can take many blocks and hold only one at a time."""

    @property
    def fresh(self) -> bool:
        """Whether a block belongs to its task, which may then change it."""

    def graph(self) -> HighLevelGraph:
        """Give the tasks that `fetch` depends on."""

    def fetch(self, regions: Sequence[Region]) -> GraphNode:
        """Give a task argument that evaluates to an iterator over the blocks."""


def read_regions(reader: Reader, regions: Sequence[Region]) -> Iterator[Block]:
    for region in regions:
        assert region.rows is not None
        yield reader.read(region.rows, region.columns)


def fetch_from(reader_key: str, regions: Sequence[Region]) -> GraphNode:
    return Task(None, read_regions, TaskRef(reader_key), DataNode(None, regions))


def _after(reader: Reader, *_: None) -> Reader:
    return reader


@dataclass(frozen=True)
class ReaderSource:
    """Each task reads its own blocks, so that none of them ever waits in a worker's memory."""

    reader: Reader
    fresh: bool
    name: str = field(default_factory=lambda: task_name("open-input"))
    streams = True

    def graph(self) -> HighLevelGraph:
        stored = self.reader if isinstance(self.reader, StoredMatrix) else None
        if not (packed := stored.unpacking(slice(0, stored.shape[0])) if stored else []):
            return with_layer(self.name, [DataNode(self.name, self.reader)])
        check_space(sum(each.disk_bytes for each in packed))
        first = for_each("unpack", methodcaller("unpack"), [[each] for each in packed])
        ready = Task(self.name, _after, DataNode(None, self.reader), *map(TaskRef, first.keys))
        return with_layer(self.name, [ready], first.graph)

    def fetch(self, regions: Sequence[Region]) -> GraphNode:
        return fetch_from(self.name, regions)


@dataclass(frozen=True)
class MemoryReader:
    values: Block

    def read(self, rows: slice, columns: slice) -> Block:
        whole = (rows.stop - rows.start, columns.stop - columns.start) == self.values.shape
        return self.values if whole else self.values[rows, columns]


def _assemble(blocks: list[list[list[Any]]], dtype: DTypeLike) -> Iterator[Block]:
    for block in blocks:
        rows = (join([as_block(chunk) for chunk in row], axis=1) for row in block)
        yield check_declared(join(list(rows), axis=0), dtype)


@dataclass(frozen=True)
class ChunkSource:
    """Blocks are joined from chunks here: Dask's `rechunk` may pick P2P, which fails on sparse."""

    array: da.Array
    bands: list[range]
    stripes: list[range]
    streams = False
    fresh = False

    def graph(self) -> HighLevelGraph:
        return self.array.dask

    def fetch(self, regions: Sequence[Region]) -> GraphNode:
        def chunks(region: Region) -> GraphNode:
            name, stripe = self.array.name, self.stripes[region.stripe]
            rows = ([TaskRef((name, i, j)) for j in stripe] for i in self.bands[region.band])
            return List(*(List(*row) for row in rows))

        return Task(None, _assemble, List(*map(chunks, regions)), self.array.dtype)
