"""Building an index in two passes over the input: one for a sample, and one to sort the rows."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import compute_groups, count_rows
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.sampling import Sample, sample_indices, take_rows
from dask_dimred.engine.compute.shuffle import Bucket, receipt_bytes
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.choice import USUAL_ENTRIES, Sizes, choose_sizes
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.probing import group_arrays
from dask_dimred.neighbors.recall import recall_sample_size
from dask_dimred.neighbors.segments import Router, Segment, SegmentMaker
from dask_dimred.numerics.blocks import Array, Block, result_dtype
from dask_dimred.numerics.search import kmeans, leaves
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.sketch import learn_basis, sketch
from dask_dimred.numerics.search.walk import DEGREE
from dask_dimred.storage.scratch import MemoryFiles, check_space, places_of
from dask_dimred.storage.tables import Table, end_to_end, row_arrays

_SAMPLE_PER_SEGMENT = 128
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
    grid = oriented(matrix, budget, "rows", _COPIES_OF_A_PIECE * budget.tile)
    guide_ids, recall_ids = build.draw_samples()
    sample = take_rows(grid, np.union1d(guide_ids, recall_ids))
    cost = build.routing_cost(grid, sample.cost)
    routed = Stage("route-rows", _route, build, grid, sample, guide_ids, recall_ids, cost=cost)
    return Stage("build-segments", _make_segments, build, routed, cost=build.segment_cost())


@dataclass(frozen=True)
class _Build:
    """A request for an index of n rows, and the sizes and costs that follow from it."""

    matrix: Matrix
    budget: Budget
    request: Request
    n: int

    @property
    def expected_row_bytes(self) -> int:
        """Until the sample is in, the size of sparse rows is a guess."""
        width = self.matrix.n_features
        return self.request.metric.row_bytes(width, min(width, USUAL_ENTRIES))

    def sizes(self, row_bytes: int) -> Sizes:
        request = self.request
        return choose_sizes(request.algorithm, self.n, request.metric, row_bytes, self.budget)

    def scratch(self, row_bytes: int) -> int:
        """Give the peak scratch bytes: the shuffled rows and the segments are there together."""
        links = 4 * DEGREE * (self.request.algorithm == "nndescent")
        return self.n * (2 * (row_bytes + 8) + links) * self.matrix.lazy

    def draw_samples(self) -> tuple[Array, Array]:
        """Give the rows from which the routes are learnt, and those on which recall is measured."""
        request, row_bytes = self.request, self.expected_row_bytes
        size = recall_sample_size(request.k, request.target_recall, row_bytes, self.budget)
        recall_ids = sample_indices(self.n, size, [request.seed, 1])
        if request.algorithm == "brute":
            return recall_ids, recall_ids
        size = max(_LEAST_SAMPLE, _SAMPLE_PER_SEGMENT * self.n // self.sizes(row_bytes).segment)
        return sample_indices(self.n, size, [request.seed, 0]), recall_ids

    def routing_cost(self, grid: Grid, sampling: Cost) -> Cost:
        row_bytes = self.expected_row_bytes
        n_pieces = len(grid.heights) + self.n * row_bytes // self.budget.tile
        receipts = receipt_bytes(n_pieces, math.ceil(self.n / self.sizes(row_bytes).segment))
        return Cost(
            passes=(1, 1),
            task_memory=grid.memory,
            client_memory=sampling.client_memory + receipts,
            scratch=0 if self.matrix.sparse else self.scratch(row_bytes),
            remedy="reduce the features first, with PCA",
        )

    def segment_cost(self) -> Cost:
        sizes = self.sizes(self.expected_row_bytes)
        in_client = 0 if self.matrix.lazy else 2 * self.n * self.expected_row_bytes
        return Cost(
            task_memory=sizes.memory + self.budget.temporaries,
            client_memory=in_client + 3 * sizes.centre_bytes,
            remedy="reduce the features first, or open X from a store",
        )


@dataclass(frozen=True)
class _Routed:
    router: Router
    buckets: list[Bucket]
    sizes: Sizes
    recall_sample: dict[str, Array]


def _learn_routes(
    build: _Build, rows: Block, segment_rows: int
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
    count = min(rows.shape[0], math.ceil(n * rows.shape[0] / size / segment_rows))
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
    arrays, n_centres, n_common = _learn_routes(build, for_guide, sizes.segment)
    guide = Table(files, {}).extended(arrays)
    router = Router(metric, width, guide, n_centres, n_common, max(1, tile // row_bytes), tile)
    reduction = Reduction("route-rows", router, operator.add, position="rows")
    (receipts,) = compute_groups(grid, reduction, [grid.regions], sample.left_out)
    recall_sample = {**row_arrays("trial", for_recall), "trial_ids": recall_ids}
    return _Routed(router, router.shuffle.buckets(receipts), sizes, recall_sample)


def _make_segments(build: _Build, routed: _Routed) -> Index:
    """Make a segment of each bucket, or several of a large one."""
    matrix, request, router = build.matrix, build.request, routed.router
    runs: list[Bucket] = []
    for bucket in routed.buckets:
        if bucket.n_rows:
            row_bytes = router.metric.row_bytes(router.width, bucket.entries)
            runs += bucket.split(build.sizes(row_bytes).largest_segment)
    maker = SegmentMaker(router, matrix.kept, request.algorithm, routed.sizes.leaf, request.seed)
    tasks = for_each("build-segments", maker, list(enumerate(runs)))
    segments: list[Segment] = tasks.run(lazy=matrix.lazy)
    arrays = _leaf_arrays(segments, [run.number for run in runs], router.n_centres)
    if "centres" in arrays:
        rng = np.random.default_rng([request.seed, 4])
        arrays |= group_arrays(arrays["centres"], rng, build.budget.tile)
    if (basis := router.basis) is not None:
        arrays["basis"] = basis
    table = Table(matrix.kept, end_to_end([segment.layouts for segment in segments]))
    return Index(
        table.extended(arrays | routed.recall_sample),
        router.metric,
        router.width,
        np.dtype(result_dtype(matrix.dtype)).name,
        request.target_recall,
    )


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
