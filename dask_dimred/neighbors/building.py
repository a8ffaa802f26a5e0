"""Building an index in two passes over the input: one for a sample, and one to sort the rows."""

import math
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from dask.task_spec import List, TaskRef

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.execution import compute
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid, cut
from dask_dimred.engine.compute.passes import compute_groups, count_rows
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.sampling import Sample, sample_indices, take_rows
from dask_dimred.engine.compute.shuffle import FAN_OUT, Bucket, levels_for, receipt_bytes
from dask_dimred.engine.compute.stages import Cost, Stage, explain
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.choice import (
    USUAL_ENTRIES,
    Sizes,
    choose_sizes,
    expected_row_bytes,
    is_counted,
)
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.probing import MOST_PROBED_IN_CLIENT, group_arrays
from dask_dimred.neighbors.recall import recall_sample_size
from dask_dimred.neighbors.segments import Divider, Router, Segment, SegmentMaker
from dask_dimred.numerics.blocks import Array, Block, result_dtype
from dask_dimred.numerics.search import kmeans, leaves
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.sketch import SKETCH_WIDTH, basis_bytes, learn_basis, sketch
from dask_dimred.numerics.search.walk import DEGREE
from dask_dimred.storage.scratch import MemoryFiles, check_space, places_of
from dask_dimred.storage.tables import Layout, Table, end_to_end, row_arrays

_SAMPLE_PER_CENTRE = 128
# The client learns fewer centres where their sample would take more bytes than this.
_SAMPLE_BYTES, _MOST_CENTRES = 192 * 2**20, (16, 1024)
# The sample is alive as it was read, prepared and selected, and twice in k-means.
_COPIES_OF_THE_SAMPLE = 5
_MOST_PIECES = 2**14
# What the client holds for a task, and a part's headers in its file for each byte of its receipts.
_TASK_BYTES, _HEADERS = 10_000, 4
_LEAST_SAMPLE = 2048
# A piece is alive as it was read, prepared, and encoded for its file.
_COPIES_OF_A_PIECE = 4


@dataclass(frozen=True)
class Request:
    """What an estimator asks of its index."""

    algorithm: str
    metric: Metric
    k: int
    target_recall: float
    seed: int


def build_index(matrix: Matrix, budget: Budget, request: Request) -> Stage[Index]:
    """Declare the stages of a build. The last gives the index, whose recall is not yet measured."""
    build = _Build(matrix, budget, request, count_rows(matrix))
    reserve = _COPIES_OF_A_PIECE * build.piece_bytes(build.expected_row_bytes)
    grid = oriented(matrix, budget, "rows", reserve)
    guide_ids, recall_ids = build.draw_samples()
    sample = take_rows(grid, np.union1d(guide_ids, recall_ids))
    cost = build.routing_cost(len(grid.heights), grid.memory)
    routed = Stage("route-rows", _route, build, grid, sample, guide_ids, recall_ids, cost=cost)
    return Stage("build-segments", _make_segments, build, routed, cost=build.segment_cost())


def index_costs(matrix: Matrix, budget: Budget, request: Request, n: int) -> list[Cost]:
    """Give the costs of an index of n of the rows, which are read from all the blocks."""
    build, grid = _Build(matrix, budget, request, n), cut(matrix, budget, "rows")
    return [build.routing_cost(len(grid.heights), 0), build.segment_cost()]


@dataclass(frozen=True)
class _Build:
    """A request for an index of n rows, and the sizes and costs that follow from it."""

    matrix: Matrix
    budget: Budget
    request: Request
    n: int

    @property
    def expected_row_bytes(self) -> int:
        return expected_row_bytes(self.matrix, self.request.metric)

    def sizes(self, row_bytes: int) -> Sizes:
        request = self.request
        return choose_sizes(request.algorithm, self.n, request.metric, row_bytes, self.budget)

    def routes(self, row_bytes: int) -> tuple[int, int]:
        """Count the centres that the client learns, and how often their buckets are divided."""
        if self.request.algorithm == "brute":
            return 1, 0
        segments = math.ceil(self.n / self.sizes(row_bytes).segment)
        most = int(np.clip(_SAMPLE_BYTES // (_SAMPLE_PER_CENTRE * row_bytes), *_MOST_CENTRES))
        return (segments, 0) if segments <= most else (most, levels_for(-(-segments // most)))

    def piece_bytes(self, row_bytes: int) -> int:
        """Let the pieces of huge data grow, or their receipts and relays would."""
        wanted = min(self.n * row_bytes // _MOST_PIECES, self.budget.task // 20)
        return max(self.budget.tile, wanted)

    def sample_sizes(self) -> tuple[int, int]:
        """Count the rows from which routes are learnt, and those on which recall is measured."""
        request, width = self.request, self.matrix.n_features
        usual = request.metric.row_bytes(width, min(width, USUAL_ENTRIES))
        row_bytes = max(self.expected_row_bytes, usual)
        recall = recall_sample_size(request.k, request.target_recall, row_bytes, self.budget)
        wanted = _SAMPLE_PER_CENTRE * self.n // self.sizes(row_bytes).segment
        guide = max(_LEAST_SAMPLE, min(wanted, _SAMPLE_PER_CENTRE * self.routes(row_bytes)[0]))
        return min(self.n, guide) * (request.algorithm != "brute"), min(self.n, recall)

    def draw_samples(self) -> tuple[Array, Array]:
        (guide, recall), seed = self.sample_sizes(), self.request.seed
        recall_ids = sample_indices(self.n, recall, [seed, 1])
        return sample_indices(self.n, guide, [seed, 0]) if guide else recall_ids, recall_ids

    @property
    def _basis_bytes(self) -> int:
        sketched = self.request.metric.sparse and self.request.algorithm != "brute"
        return sketched * basis_bytes(self.matrix.n_features)

    def scratch(self, row_bytes: int) -> int:
        """Give the peak scratch bytes: the shuffled rows and the segments are there together."""
        links = 4 * DEGREE * (self.request.algorithm == "nndescent")
        rows = self.n * ((2 + self.routes(row_bytes)[1]) * (row_bytes + 8) + links)
        small = self.sizes(row_bytes).centre_bytes + self._basis_bytes
        return (rows + 2 * small + self.sample_sizes()[1] * (row_bytes + 16)) * self.matrix.lazy

    def routing_cost(self, n_blocks: int, memory: int) -> Cost:
        row_bytes = self.expected_row_bytes
        n_pieces = n_blocks + self.n * row_bytes // self.piece_bytes(row_bytes)
        receipts = receipt_bytes(n_pieces, self.routes(row_bytes)[0])
        as_read = self.matrix.n_features * self.matrix.dtype.itemsize * (not self.matrix.sparse)
        sketched = 8 * SKETCH_WIDTH * bool(self._basis_bytes)
        sample = sum(self.sample_sizes()) * (max(row_bytes, as_read) + sketched + 16)
        learning = _COPIES_OF_THE_SAMPLE * (sample + self._basis_bytes)
        if not is_counted(self.matrix):
            explain(
                f"Sparse chunks are planned at {USUAL_ENTRIES} values a row. The scratch space of "
                "their index is left out, and is checked after the first pass"
            )
        return Cost(
            passes=(1, 1),
            task_memory=memory,
            client_memory=learning + receipts + _TASK_BYTES * n_pieces,
            scratch=(self.scratch(row_bytes) + _HEADERS * receipts * self.matrix.lazy)
            * is_counted(self.matrix),
            remedy="reduce the features first, with PCA",
            room=2 * sample,
        )

    def segment_cost(self) -> Cost:
        row_bytes = self.expected_row_bytes
        sizes, (centres, divisions) = self.sizes(row_bytes), self.routes(row_bytes)
        n_segments, listing = math.ceil(self.n / sizes.segment), 4 * sizes.centre_bytes
        runs = math.ceil(self.n / sizes.largest_segment) + centres
        receipts = divisions and receipt_bytes(runs, min(FAN_OUT, -(-n_segments // centres)))
        held = 0 if self.matrix.lazy else self.n * (2 + divisions) * row_bytes + listing
        probing = min(2 * (sizes.centre_bytes + self._basis_bytes), MOST_PROBED_IN_CLIENT)
        return Cost(
            task_memory=max(sizes.memory, listing) + self.budget.temporaries,
            client_memory=held + probing + receipts + _TASK_BYTES * n_segments,
            scratch=_HEADERS * receipts * self.matrix.lazy,
            remedy="reduce the features first"
            + ", or open X from a store" * (not self.matrix.lazy),
        )


@dataclass(frozen=True)
class _Routed:
    router: Router
    buckets: list[Bucket]
    sizes: Sizes
    recall_sample: dict[str, Array]


def _learn_routes(
    build: _Build, rows: Block, segment_rows: int, most: int
) -> tuple[dict[str, Array], int, int]:
    """Learn from prepared sample rows where others go. Also count centres and common rows."""
    request, n, size = build.request, build.n, rows.shape[0]
    if request.algorithm == "brute":
        return {}, 1, 0
    rng = np.random.default_rng([request.seed, 3])
    basis = learn_basis(rows, rng) if request.metric.sparse else None
    arrays = {} if basis is None else {"basis": basis}
    if n <= segment_rows:
        return arrays, 1, 0
    common = leaves.repeats(rows, max(4, math.ceil(size * segment_rows / n / 4)))
    if common:
        arrays |= row_arrays("common", rows[[group[0] for group in common]])
        rows = rows[np.delete(np.arange(size), np.concatenate(common))]
    count = min(most, rows.shape[0], math.ceil(n * rows.shape[0] / size / segment_rows))
    if count > 1:
        arrays["centres"] = kmeans.train(sketch(rows, basis), count, rng, build.budget.tile)
    return arrays, max(1, count), len(common)


def _route(
    build: _Build, grid: Grid, sample: Sample, guide_ids: Array, recall_ids: Array
) -> _Routed:
    """Send every row to the bucket of its nearest centre, in one pass."""
    matrix, tile = build.matrix, build.budget.tile
    metric = build.request.metric.fitted(sample.rows, sample.numbers, sample.left_out)
    width = matrix.n_features - sample.left_out.size
    row_bytes = metric.row_bytes(width, sample.entries)
    sizes = build.sizes(row_bytes)
    check_space(build.scratch(row_bytes))
    files = matrix.scratch if matrix.lazy else MemoryFiles()
    if matrix.lazy:
        check_cluster(places_of(files))

    rows = metric.prepare(sample.rows, sample.numbers)
    for_guide, for_recall = (
        rows[np.searchsorted(sample.numbers, ids)] for ids in (guide_ids, recall_ids)
    )
    most, divisions = build.routes(row_bytes)
    arrays, n_centres, n_common = _learn_routes(build, for_guide, sizes.segment, most)
    guide = Table(files, {}).extended(arrays)
    piece_rows = max(1, build.piece_bytes(build.expected_row_bytes) // row_bytes)
    router = Router(metric, width, guide, n_centres, n_common, piece_rows, tile, divisions)
    reduction = Reduction("route-rows", router, operator.add, position="rows")
    (receipts,) = compute_groups(grid, reduction, [grid.regions], sample.left_out)
    recall_sample = {**row_arrays("trial", for_recall), "trial_ids": recall_ids}
    buckets = [bucket for bucket in router.shuffle.buckets(receipts) if bucket.n_rows]
    return _Routed(router, buckets, sizes, recall_sample)


def _make_segments(build: _Build, routed: _Routed) -> Index:
    """Make a segment of each bucket, or several of a large one."""
    matrix, request, router = build.matrix, build.request, routed.router
    buckets, lazy = routed.buckets, matrix.lazy

    def most_rows(bucket: Bucket) -> int:
        return build.sizes(router.metric.row_bytes(router.width, bucket.entries)).largest_segment

    for done in range(router.divisions):
        divider = Divider(router, done, routed.sizes.segment, request.seed)
        work = [(at, bucket, most_rows(bucket)) for at, bucket in enumerate(buckets)]
        divided = for_each("divide-buckets", divider, work).run(lazy=lazy)
        buckets = [part for parts in divided for part in parts]
    runs = [run for bucket in buckets for run in bucket.split(most_rows(bucket))]
    maker = SegmentMaker(router, matrix.kept, request.algorithm, routed.sizes.leaf, request.seed)
    tasks = for_each("build-segments", maker, list(enumerate(runs)))
    # The leaves' centres grow with the rows, so they meet in a task and not in the client.
    listing = partial(_list_leaves, maker, [run.number for run in runs])
    last = for_each("list-leaves", listing, [(List(*map(TaskRef, tasks.keys)),)], tasks.graph)
    progress = tasks.label, tasks.name, tasks.count
    (layouts,) = compute(last.graph, last.keys, *progress, lazy=lazy, threaded=True)
    return Index(
        Table(matrix.kept, layouts).extended(routed.recall_sample),
        router.metric,
        router.width,
        np.dtype(result_dtype(matrix.dtype)).name,
        request.target_recall,
    )


def _list_leaves(
    maker: SegmentMaker, buckets: Sequence[int], segments: Sequence[Segment]
) -> Mapping[str, Layout]:
    """Store what a search needs to find the leaves, and give the layouts of the whole index."""
    router = maker.router
    arrays = _leaf_arrays(segments, buckets, router.n_centres)
    if "centres" in arrays:
        rng = np.random.default_rng([maker.seed, 4])
        arrays |= group_arrays(arrays["centres"], rng, router.tile_bytes)
    if (basis := router.basis) is not None:
        arrays["basis"] = basis
    table = Table(maker.files, end_to_end([segment.layouts for segment in segments]))
    return table.extended(arrays).layouts


def _leaf_arrays(
    segments: Sequence[Segment], buckets: Sequence[int], first_common: int
) -> dict[str, Array]:
    """List the leaves of all segments. The segments of one common row make a single leaf."""
    new = np.concatenate(
        [
            np.full(segment.sizes.size, bucket < first_common or bucket != before)
            for segment, bucket, before in zip(segments, buckets, [-1, *buckets], strict=False)
        ]
    )
    edges = np.cumsum(np.concatenate([[0], *(segment.sizes for segment in segments)]))
    arrays = {
        "cell_edges": edges[np.append(new, True)],
        "cell_kinds": np.concatenate([segment.kinds for segment in segments])[new].astype(np.int8),
    }
    if centres := [segment.centres for segment in segments if segment.centres is not None]:
        arrays["centres"] = np.concatenate(centres)[new]
    return arrays
