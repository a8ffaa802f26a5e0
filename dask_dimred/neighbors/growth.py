"""Adding rows to an index: they get a part of their own, or one with the last parts' rows.

A part is a whole index, with its own leaves and probes. New leaves among the old ones would not
do: they are far wider, so their centres would be chosen too seldom or too often.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.progress import as_one
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.batches import Batches
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Shuffle, levels_for
from dask_dimred.engine.compute.stages import Cost, Stage, explain
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.source import Source
from dask_dimred.engine.fit.running import run
from dask_dimred.neighbors.build_costs import Build, Request
from dask_dimred.neighbors.building import build_index
from dask_dimred.neighbors.index import Criterion, Index
from dask_dimred.neighbors.search_costs import recall_cost
from dask_dimred.neighbors.stacks import SMALLEST_PART, parts_kept
from dask_dimred.neighbors.tuning import Tuned, tune
from dask_dimred.numerics.blocks import Array, Block, regular
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.storage.scratch import check_space, new_files

# Rows that are merged are in scratch storage in their order, on their way to leaves, and in those.
_COPIES_TO_MERGE = 3


@dataclass(frozen=True, eq=False)
class _AsStored(Metric):
    """The metric of rows that have been prepared before."""

    def prepare(self, block: Block, numbers: Sequence[int] | Array | None) -> Block:
        return sp.csr_array(block) if self.sparse else np.ascontiguousarray(block)


def tuned_index(matrix: Matrix, budget: Budget, request: Request) -> Stage[Tuned]:
    """Declare the stages that build an index and find its probes."""
    n = count_rows(matrix)
    index, criterion = build_index(matrix, budget, request), Criterion(min(request.k, n - 1))
    cost = recall_cost(Build(matrix, budget, request, n))
    return Stage("measure-recall", tune, index, criterion, budget, request, cost=cost)


def last_part(index: Index, matrix: Matrix, budget: Budget, asked: str, seed: int) -> Stage[Tuned]:
    """Declare the stages that make a part with the rows of `matrix`. See `with_last_part`."""
    n, parts = count_rows(matrix), index.parts
    merged = parts[parts_kept([part.n_rows for part in parts], n) :]
    n_merged, n_total = sum(part.n_rows for part in merged), index.n_total + n
    # Rows with more digits than the index has keep them.
    blank = index.metric.prepare(np.empty((0, matrix.n_features), matrix.dtype), None)
    metric = replace(index.metric, stored_as=blank.dtype.name)
    request = Request.of(asked, (n_total, index.width), metric, index.k, index.target_recall, seed)
    request = replace(request, fitted=True)
    unsorted = replace(request, algorithm="brute", may_link=False)
    if n + n_merged < min(SMALLEST_PART, n_total):
        request = unsorted
    if not merged:
        return tuned_index(matrix, budget, request)
    explain(f"The new rows are merged with the last {n_merged:,} of the index")
    lazy = matrix.lazy or any(part.lazy for part in merged)
    nbytes = (n + n_merged) * (max(part.row_bytes for part in merged) + 8)
    cost = Cost(scratch=lazy * _COPIES_TO_MERGE * nbytes)
    new = build_index(matrix, budget, unsorted)
    return Stage("merge-parts", partial(_merged, merged, request), new, cost=cost)


def with_last_part(index: Index, n_new: int, last: Tuned) -> list[Index]:
    """Give the parts of the grown index. The others are shared with `index`."""
    kept = index.parts[: parts_kept([part.n_rows for part in index.parts], n_new)]
    return [*kept, replace(last.index, k=index.k, probes=last.parameters.probes)]


@as_one("merge-parts")
def _merged(earlier: Sequence[Index], request: Request, new: Index) -> Tuned:
    index = Index.joined([*earlier, new])
    stored_as = np.result_type(*(part.metric.stored_as for part in index.parts)).name
    metric, budget = index.metric, current_budget(lazy=index.lazy, threaded=True)
    request = replace(request, metric=_AsStored(metric.name, metric.p, metric.sparse, stored_as))
    with as_matrix(_rows_in_order(index, stored_as, budget)) as matrix:
        tuned = run(tuned_index(matrix, budget, request), budget, matrix)
    metric = replace(metric, stored_as=stored_as)
    return replace(tuned, index=replace(tuned.index, metric=metric, result_type=index.result_type))


def _rows_in_order(index: Index, dtype: str, budget: Budget) -> Any:
    """Give the prepared rows by their numbers, as an array that is lazy if the index is."""
    n, lazy, row_bytes = index.n_total, index.lazy, max(part.row_bytes for part in index.parts)
    room = min(settings.block_size(), (budget.task - budget.temporaries) // 16)
    height = max(1, room // (row_bytes + 8))
    heights = regular(n, height)
    check_space(lazy * levels_for(len(heights)) * n * (row_bytes + 8))
    shuffle = Shuffle(new_files(lazy=lazy), "rows", len(heights))
    send = partial(_send, index.for_workers() if lazy else index, dtype, shuffle, height)
    receipts = for_each("sort-rows", send, list(zip(index.batches(height)))).run(lazy=lazy)
    tasks = for_each("read-rows", shuffle.read_sorted, list(zip(shuffle.buckets(receipts))))
    empty = np.empty((0, index.width), dtype)
    empty = sp.csr_array(empty) if index.metric.sparse else empty
    return Batches(tasks, heights, Source(), lazy).arrays([empty])[0]


def _send(index: Index, dtype: str, shuffle: Shuffle, height: int, batch: slice) -> Receipt:
    rows, ids = index.read_batch(batch)
    return shuffle.send(batch.start, ids // height, [ids, rows.astype(dtype, copy=False)])
