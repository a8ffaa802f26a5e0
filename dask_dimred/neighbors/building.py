"""Building an index in two passes over the input: one for a sample, and one to sort the rows."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import compute_groups, count_rows
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.sampling import Sample, sample_indices, take_rows
from dask_dimred.engine.compute.stages import Stage, listed_stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.choice import USUAL_ENTRIES, Sizes, choose_sizes
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.probing import group_arrays
from dask_dimred.neighbors.recall import trial_size
from dask_dimred.neighbors.shards import Piece, Router, Shard, ShardMaker
from dask_dimred.numerics.blocks import Array, Block, even, ranges, result_dtype
from dask_dimred.numerics.search import cells, kmeans
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.sketch import learn_basis, sketch
from dask_dimred.numerics.search.walk import DEGREE
from dask_dimred.storage.scratch import MemoryFiles, check_space, places_of
from dask_dimred.storage.tables import Table, end_to_end, row_arrays

BUILT = "build-shards"

_SAMPLE_PER_SHARD = 128
_LEAST_SAMPLE = 2048
# A piece is alive as it was read, prepared, and packed for its file.
_COPIES_OF_A_PIECE = 4


@dataclass(frozen=True)
class Request:
    """What an estimator asks of its index."""

    algorithm: str
    metric: Metric
    k: int
    target_recall: float
    seed: int


@dataclass(frozen=True)
class _Routed:
    router: Router
    pieces: list[Piece]
    sizes: Sizes
    trial: dict[str, Array]


class _Build:
    def __init__(self, matrix: Matrix, budget: Budget, request: Request) -> None:
        self._matrix, self._budget, self._request = matrix, budget, request
        self._n = count_rows(matrix)
        # Until the sample is in, the size of sparse rows is a guess.
        entries = min(matrix.n_features, USUAL_ENTRIES)
        self._row_bytes = request.metric.row_bytes(matrix.n_features, entries)
        self._sizes = self._sizes_for(self._row_bytes)
        wanted = max(_LEAST_SAMPLE, _SAMPLE_PER_SHARD * self._n // self._sizes.shard)
        trial = trial_size(request.k, request.target_recall, self._row_bytes, budget)
        self._guide_ids = sample_indices(self._n, wanted, [request.seed, 0])
        self._trial_ids = sample_indices(self._n, trial, [request.seed, 1])
        if request.algorithm == "brute":
            self._guide_ids = self._trial_ids

    def _sizes_for(self, row_bytes: int) -> Sizes:
        request = self._request
        return choose_sizes(request.algorithm, self._n, request.metric, row_bytes, self._budget)

    def _space(self, row_bytes: int) -> int:
        """Give the peak scratch bytes: the pieces and the shards are there together."""
        links = 4 * DEGREE * (self._request.algorithm == "nndescent")
        return self._n * (2 * (row_bytes + 8) + links) * self._matrix.lazy

    def stages(self) -> list[Stage[Any]]:
        sizes, budget = self._sizes, self._budget
        grid = oriented(self._matrix, budget, "rows", _COPIES_OF_A_PIECE * budget.tile)
        sample = take_rows(grid, np.union1d(self._guide_ids, self._trial_ids))
        n_pieces = len(grid.heights) + self._n * self._row_bytes // budget.tile
        counts = 8 * n_pieces * math.ceil(self._n / sizes.shard)
        in_client = 0 if self._matrix.lazy else 2 * self._n * self._row_bytes
        return [
            *grid.stages,
            sample,
            listed_stage(
                "route-rows",
                lambda done: self._route(grid, done[sample.name]),
                (1, 1),
                grid.memory,
                sample.cost.client_memory + counts,
                0 if self._matrix.sparse else self._space(self._row_bytes),
                "reduce the features first, with PCA",
            ),
            listed_stage(
                BUILT,
                lambda done: self._make_shards(done["route-rows"]),
                task_memory=sizes.memory + budget.temporaries,
                client_memory=in_client + 3 * sizes.centre_bytes,
                remedy="reduce the features first, or open X from a store",
            ),
        ]

    def _guide(self, rows: Block, shard_rows: int) -> tuple[dict[str, Array], int, int]:
        """Learn from prepared sample rows where others go. Also count centres and common rows."""
        if self._request.algorithm == "brute":
            return {}, 1, 0
        rng, size = np.random.default_rng([self._request.seed, 3]), rows.shape[0]
        basis = learn_basis(rows, rng) if self._request.metric.sparse else None
        arrays = {} if basis is None else {"basis": basis}
        if self._n <= shard_rows:
            return arrays, 1, 0
        common = cells.repeats(rows, max(4, math.ceil(size * shard_rows / self._n / 4)))
        if common:
            arrays |= row_arrays("common", rows[[group[0] for group in common]])
            rows = rows[np.delete(np.arange(size), np.concatenate(common))]
        count = min(rows.shape[0], math.ceil(self._n * rows.shape[0] / size / shard_rows))
        if count > 1:
            arrays["centres"] = kmeans.train(sketch(rows, basis), count, rng, self._budget.tile)
        return arrays, max(1, count), len(common)

    def _route(self, grid: Grid, sample: Sample) -> _Routed:
        matrix, tile = self._matrix, self._budget.tile
        metric = self._request.metric.fitted(sample.rows, sample.numbers, sample.left_out)
        width = matrix.n_features - sample.left_out.size
        row_bytes = metric.row_bytes(width, sample.entries)
        sizes = self._sizes_for(row_bytes)
        check_space(self._space(row_bytes))
        files = matrix.scratch if matrix.lazy else MemoryFiles()
        if matrix.lazy:
            check_cluster(places_of(files))

        rows = metric.prepare(sample.rows, sample.numbers)
        for_guide, for_trial = (
            rows[np.searchsorted(sample.numbers, ids)] for ids in (self._guide_ids, self._trial_ids)
        )
        arrays, *counts = self._guide(for_guide, sizes.shard)
        guide = Table(files, {}).extended(arrays)
        router = Router(metric, width, guide, *counts, files, max(1, tile // row_bytes), tile)  # type: ignore[call-arg, arg-type]
        reduction = Reduction("route-rows", router, operator.add, position="rows")
        (pieces,) = compute_groups(grid, reduction, [grid.regions], sample.left_out)
        trial = {**row_arrays("trial", for_trial), "trial_ids": self._trial_ids}
        return _Routed(router, pieces, sizes, trial)

    def _shard_parts(self, routed: _Routed) -> Iterator[tuple[int, list[tuple[str, slice]]]]:
        """Yield each shard's bucket and its rows in each piece. A large bucket makes several."""
        router, pieces = routed.router, routed.pieces
        for bucket in range(router.n_centres + router.n_common):
            edges = np.cumsum([0, *(piece.rows[bucket] for piece in pieces)], dtype=np.int64)
            if not edges[-1]:
                continue
            entries = sum(float(piece.entries[bucket]) for piece in pieces) / edges[-1]
            most = self._sizes_for(router.metric.row_bytes(router.width, entries)).largest_shard
            for rows in ranges(even(int(edges[-1]), most)):
                starts = np.clip(rows.start - edges[:-1], 0, None)
                stops = np.minimum(rows.stop, edges[1:]) - edges[:-1]
                held = np.flatnonzero(stops > starts)
                yield bucket, [(pieces[i].name, slice(int(starts[i]), int(stops[i]))) for i in held]

    def _make_shards(self, routed: _Routed) -> Index:
        matrix, request, router = self._matrix, self._request, routed.router
        maker = ShardMaker(router, matrix.kept, request.algorithm, routed.sizes.cell, request.seed)
        work = [(number, *own) for number, own in enumerate(self._shard_parts(routed))]
        shards: list[Shard] = for_each(BUILT, maker, work).run(lazy=matrix.lazy)
        buckets = [bucket for _, bucket, _ in work]
        arrays = _cell_arrays(shards, buckets, router.n_centres)
        if "centres" in arrays:
            rng = np.random.default_rng([request.seed, 4])
            arrays |= group_arrays(arrays["centres"], rng, self._budget.tile)
        if (basis := router.basis) is not None:
            arrays["basis"] = basis
        table = Table(matrix.kept, end_to_end([shard.layouts for shard in shards]))
        return Index(
            table.extended(arrays | routed.trial),
            router.metric,
            router.width,
            np.dtype(result_dtype(matrix.dtype)).name,
            request.target_recall,
        )


def _cell_arrays(
    shards: Sequence[Shard], buckets: Sequence[int], first_common: int
) -> dict[str, Array]:
    """List the cells of all shards. The shards of one common row make a single cell."""
    new = np.concatenate(
        [
            np.full(shard.sizes.size, bucket < first_common or bucket != before)
            for shard, bucket, before in zip(shards, buckets, [-1, *buckets], strict=False)
        ]
    )
    edges = np.cumsum(np.concatenate([[0], *(shard.sizes for shard in shards)]))
    arrays = {
        "cell_edges": edges[np.append(new, True)],
        "cell_kinds": np.concatenate([shard.kinds for shard in shards])[new].astype(np.int8),
    }
    if centres := [shard.centres for shard in shards if shard.centres is not None]:
        arrays["centres"] = np.concatenate(centres)[new]
    return arrays


def build_stages(matrix: Matrix, budget: Budget, request: Request) -> list[Stage[Any]]:
    """Declare the stages of a build. That named `BUILT` gives the index, not yet calibrated."""
    return _Build(matrix, budget, request).stages()
