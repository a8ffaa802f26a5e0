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
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import compute_groups, count_rows
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.sampling import Sample, take_rows
from dask_dimred.engine.compute.shuffle import Bucket
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.build_costs import COPIES_OF_A_PIECE, Build, Request
from dask_dimred.neighbors.choice import (
    Sizes,
)
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.probing import group_arrays
from dask_dimred.neighbors.segments import Divider, Router, Segment, SegmentMaker
from dask_dimred.numerics.blocks import Array, Block, result_dtype
from dask_dimred.numerics.search import kmeans, leaves
from dask_dimred.numerics.search.products import for_clustering
from dask_dimred.numerics.search.sketch import learn_basis, sketch
from dask_dimred.storage.scratch import MemoryFiles, check_space, places_of
from dask_dimred.storage.tables import Layout, Table, end_to_end, row_arrays


def build_index(matrix: Matrix, budget: Budget, request: Request) -> Stage[Index]:
    """Declare the stages of a build. The last gives the index, whose recall is not yet measured."""
    build = Build(matrix, budget, request, count_rows(matrix))
    reserve = COPIES_OF_A_PIECE * build.piece_bytes(build.expected_row_bytes)
    grid = oriented(matrix, budget, "rows", reserve)
    guide_ids, recall_ids = build.draw_samples()
    left_out = request.metric.left_out if request.fitted else None
    sample = take_rows(grid, np.union1d(guide_ids, recall_ids), left_out)
    cost = build.routing_cost(grid, grid.memory)
    routed = Stage("route-rows", _route, build, grid, sample, guide_ids, recall_ids, cost=cost)
    return Stage("build-segments", _make_segments, build, routed, cost=build.segment_cost())


@dataclass(frozen=True)
class _Routed:
    router: Router
    buckets: list[Bucket]
    sizes: Sizes
    recall_sample: dict[str, Array]


def _learn_routes(
    build: Build, rows: Block, segment_rows: int, most: int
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
        points = for_clustering(sketch(rows, basis), request.metric)
        arrays["centres"] = kmeans.train(points, count, rng, build.budget.tile)
    return arrays, max(1, count), len(common)


def _route(
    build: Build, grid: Grid, sample: Sample, guide_ids: Array, recall_ids: Array
) -> _Routed:
    """Send every row to the bucket of its nearest centre, in one pass."""
    matrix, tile, metric = build.matrix, build.budget.tile, build.request.metric
    if not build.request.fitted:
        metric = metric.fitted(sample.rows, sample.numbers, sample.left_out)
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


def _make_segments(build: Build, routed: _Routed) -> Index:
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
        arrays |= group_arrays(arrays["centres"], router.metric, rng, router.tile_bytes)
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
