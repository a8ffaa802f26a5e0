"""What the tasks of a build do: send each row to a bucket, and make segments of the buckets."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.sampling import sample_indices
from dask_dimred.engine.compute.shuffle import FAN_OUT, Bucket, Shuffle
from dask_dimred.neighbors.index import LINKED, PLAIN, REPEATED
from dask_dimred.numerics.blocks import Array, Block, join, spans
from dask_dimred.numerics.search import kmeans, leaves, nndescent
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.products import centres_of, for_clustering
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
    Where the centres are too few to tell all segments apart, their buckets are divided further,
    `divisions` times.
    """

    metric: Metric
    width: int
    guide: Table
    n_centres: int
    n_common: int
    piece_rows: int
    tile_bytes: int
    divisions: int

    @property
    def shuffle(self) -> Shuffle:
        return Shuffle(self.guide.files, "routed", self.n_centres + self.n_common)

    def shuffle_of(self, bucket: Bucket, divisions: int) -> Shuffle:
        """Give the shuffle that holds a bucket after so many divisions."""
        if not divisions or bucket.number >= self.n_centres:
            return self.shuffle
        return Shuffle(self.guide.files, f"divided-{divisions}", FAN_OUT)

    @property
    def basis(self) -> Array | None:
        return self.guide.read("basis") if "basis" in self.guide else None

    def _buckets(self, rows: Block) -> Array:
        buckets = np.zeros(rows.shape[0], np.int64)
        if self.n_centres > 1:
            points = for_clustering(sketch(rows, self.basis), self.metric)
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


@dataclass(frozen=True)
class Divider:
    """Divides a bucket among centres of its own, since a cut by row number would part near rows.

    It reads the bucket twice, and holds up to `most_rows`. The parts keep the bucket's number.
    """

    router: Router
    done: int
    segment_rows: int
    seed: int

    def __call__(self, position: int, bucket: Bucket, most_rows: int) -> list[Bucket]:
        router, seed = self.router, [self.seed, 6, self.done, position]
        if bucket.number >= router.n_centres:
            return [bucket]
        source, target = (router.shuffle_of(bucket, self.done + step) for step in (0, 1))
        chosen, basis = sample_indices(bucket.n_rows, most_rows, seed), router.basis
        points, seen = [], 0
        for rows, ids in source.parts(bucket):
            own = chosen[slice(*np.searchsorted(chosen, [seen, seen + ids.size]))]
            points.append(for_clustering(sketch(rows[own - seen], basis), router.metric))
            seen += ids.size
        count = min(FAN_OUT, math.ceil(bucket.n_rows / self.segment_rows))
        rng = np.random.default_rng([*seed, 1])
        centres = kmeans.train(join(points, axis=0), count, rng, router.tile_bytes)
        del points
        receipts = []
        for rows, ids in map(source.read, bucket.split(most_rows)):
            placed = for_clustering(sketch(rows, basis), router.metric)
            nearest = kmeans.assign(placed, centres, router.tile_bytes)
            receipts.append(target.send(ids[0], nearest, [rows, ids]))
            del rows, placed
        parts = target.buckets(receipts)
        return [replace(part, number=bucket.number) for part in parts if part.n_rows]


class Segment(NamedTuple):
    """A stored segment: its arrays, and each leaf's rows, kind and centre."""

    layouts: dict[str, Layout]
    sizes: Array
    kinds: Array
    centres: Array | None


def _arranged(
    points: Array, clusters: list[Array], repeated: list[Array], metric: Metric
) -> tuple[list[Array], Array]:
    """Give all leaves and their centres. Near clusters follow each other, to be read together."""
    groups, labels = [*clusters, *repeated], np.empty(len(points), np.int64)
    for label, group in enumerate(groups):
        labels[group] = label
    centres, count = centres_of(points, labels, len(groups), metric), len(clusters)
    order = [*leaves.by_halving(centres[:count]), *range(count, len(groups))]
    return [groups[at] for at in order], centres[order]


@dataclass(frozen=True)
class SegmentMaker:
    router: Router
    files: Files
    algorithm: str
    leaf_rows: int
    seed: int

    def __call__(self, number: int, bucket: Bucket) -> Segment:
        """Sort some of a bucket's rows, which come by row number, into leaves, and store them."""
        router = self.router
        rows, ids = router.shuffle_of(bucket, router.divisions).read(bucket)
        everything, rng = np.arange(ids.size), np.random.default_rng([self.seed, 2, number])
        all_equal = bucket.number >= router.n_centres
        repeated = [everything] if all_equal else leaves.repeats(rows, _LEAST_REPEATS)
        others = np.delete(everything, np.concatenate(repeated)) if repeated else everything

        if self.algorithm == "brute":
            groups, centres = [*leaves.in_order(others, self.leaf_rows), *repeated], None
        else:
            points = sketch(rows, router.basis)
            placed = for_clustering(points, router.metric)
            groups = leaves.by_kmeans(placed, others, self.leaf_rows, rng, router.tile_bytes)
            del placed
            groups, centres = _arranged(points, groups, repeated, router.metric)
        order, sizes = np.concatenate(groups), np.array([group.size for group in groups])
        rows = rows[order]

        arrays = {**row_arrays("rows", rows), "ids": ids[order]}
        linked = self.algorithm == "nndescent" and others.size >= _LEAST_LINKED
        if self.algorithm == "nndescent":
            arrays["links"] = np.full((ids.size, DEGREE), -1, np.int32)
        if linked:
            seed = int(rng.integers(2**31))
            graph = nndescent.descend(rows[: others.size], router.metric, _GRAPH_NEIGHBOURS, seed)
            arrays["links"][: others.size] = both_ways(graph)
        counts = len(groups) - len(repeated), len(repeated)
        kinds = np.repeat([LINKED if linked else PLAIN, REPEATED], counts)
        return Segment(write_segment(self.files, number, arrays), sizes, kinds, centres)
