"""What the tasks of a build do: send each row to a bucket, and make segments of the buckets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle
from dask_dimred.neighbors.index import LINKED, PLAIN, REPEATED
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.search import kmeans, leaves, nndescent
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.sketch import sketch
from dask_dimred.numerics.search.walk import DEGREE, both_ways
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, row_arrays, write_segment

# A row that occurs this often in a segment gets a leaf to itself.
_LEAST_REPEATS = 64
_GRAPH_NEIGHBOURS = 20
_LEAST_LINKED = 4 * _GRAPH_NEIGHBOURS


@dataclass(frozen=True)
class Router:
    """Gives a bucket to each row: that of the nearest centre, or that of a very common row.

    No centre can divide the copies of one row, so those have buckets of their own, after the
    others. `guide` holds the arrays "centres", "basis" and "common", as far as they are needed.
    """

    metric: Metric
    width: int
    guide: Table
    n_centres: int
    n_common: int
    piece_rows: int
    tile_bytes: int

    @property
    def shuffle(self) -> Shuffle:
        return Shuffle(self.guide.files, "routed", self.n_centres + self.n_common)

    @property
    def basis(self) -> Array | None:
        return self.guide.read("basis") if "basis" in self.guide else None

    def _buckets(self, rows: Block) -> Array:
        buckets = np.zeros(rows.shape[0], np.int64)
        if self.n_centres > 1:
            points = sketch(rows, self.basis)
            buckets = kmeans.assign(points, self.guide.read("centres"), self.tile_bytes)
        if self.n_common:
            known = self.guide.read_rows("common", self.width, 0, self.n_common)
            common = leaves.matches(rows, known)
            buckets = np.where(common < 0, buckets, self.n_centres + common)
        return buckets

    def __call__(self, block: Block, rows: slice) -> list[Receipt]:
        receipts = []
        for span in spans(block.shape[0], self.piece_rows):
            ids = np.arange(rows.start + span.start, rows.start + span.stop)
            prepared = self.metric.prepare(block[span], ids)
            receipts.append(self.shuffle.send(ids[0], self._buckets(prepared), [prepared, ids]))
        return receipts


class Segment(NamedTuple):
    """What the client learns of a segment: its arrays, and each leaf's rows, kind and centre."""

    layouts: dict[str, Layout]
    sizes: Array
    kinds: Array
    centres: Array | None


@dataclass(frozen=True)
class SegmentMaker:
    router: Router
    files: Files
    algorithm: str
    leaf_rows: int
    seed: int

    def __call__(self, number: int, bucket: Bucket) -> Segment:
        """Sort some of a bucket's rows, which come by row number, into leaves, and store them."""
        (rows, ids), router = self.router.shuffle.read(bucket), self.router
        everything, rng = np.arange(ids.size), np.random.default_rng([self.seed, 2, number])
        all_equal = bucket.number >= router.n_centres
        repeated = [everything] if all_equal else leaves.repeats(rows, _LEAST_REPEATS)
        others = np.delete(everything, np.concatenate(repeated)) if repeated else everything

        centres = None
        if self.algorithm == "brute":
            groups = leaves.in_order(others, self.leaf_rows)
        else:
            points = sketch(rows, router.basis)
            groups = leaves.by_kmeans(points, others, self.leaf_rows, rng, router.tile_bytes)
        order = np.concatenate([*groups, *repeated])
        sizes = np.array([group.size for group in (*groups, *repeated)])
        if self.algorithm != "brute":
            labels = np.empty_like(order)
            labels[order] = np.repeat(np.arange(sizes.size), sizes)
            centres = kmeans.means(points, labels, sizes.size)
        rows = rows[order]

        arrays = {**row_arrays("rows", rows), "ids": ids[order]}
        linked = self.algorithm == "nndescent" and others.size >= _LEAST_LINKED
        if self.algorithm == "nndescent":
            arrays["links"] = np.full((ids.size, DEGREE), -1, np.int32)
        if linked:
            seed = int(rng.integers(2**31))
            graph = nndescent.descend(rows[: others.size], router.metric, _GRAPH_NEIGHBOURS, seed)
            arrays["links"][: others.size] = both_ways(graph)
        kinds = np.repeat([LINKED if linked else PLAIN, REPEATED], [len(groups), len(repeated)])
        return Segment(write_segment(self.files, number, arrays), sizes, kinds, centres)
