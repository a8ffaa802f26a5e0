"""The kNN graph by row numbers, as `kneighbors` gives it, so that no second search is needed."""

from functools import partial

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle, shuffle_counts
from dask_dimred.engine.compute.stages import Stage, task_counts
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.neighbors.index import Index
from dask_dimred.storage.scratch import Files, new_files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

LISTS = ("distances", "ids")

_BYTES_PER_EDGE = 16
_USUAL_LOOKUPS = 32


def neighbour_lists(fit: GraphFit, graph: Stage[KnnGraph], k: int) -> Stage[Table]:
    """Declare the shuffle that gives the `LISTS` of each row's first k neighbours, in row order."""
    chunk = max(1, min(settings.block_size(), fit.budget.task // 8) // (8 + _BYTES_PER_EDGE * k))
    count = -(-fit.n_rows // chunk)
    counts = fit.per_batch(reads=3 + min(fit.n_batches, _USUAL_LOOKUPS))
    counts += shuffle_counts(fit.n_batches, count) + task_counts(count, writes=2)
    cost = fit.cost(2 * _BYTES_PER_EDGE * k * fit.n_rows, room=fit.budget.temporaries)
    return Stage("list-neighbours", _sort, graph, k, chunk, cost=cost.counting(counts))


def _sort(graph: KnnGraph, k: int, chunk: int) -> Table:
    lazy = graph.table.lazy
    shuffle = Shuffle(graph.table.files, "lists", -(-graph.index.n_rows // chunk))
    send = partial(_send, graph.table, graph.index, shuffle, k, chunk)
    receipts = for_each("list-neighbours", send, list(enumerate(graph.batches))).run(lazy=lazy)
    files, buckets = new_files(lazy=lazy), list(zip(shuffle.buckets(receipts)))
    tasks = for_each("restore-order", partial(_keep, shuffle, files), buckets)
    return Table(files, end_to_end(tasks.run(lazy=lazy)))


def _send(
    table: Table, index: Index, shuffle: Shuffle, k: int, chunk: int, segment: int, batch: slice
) -> Receipt:
    own = np.arange(batch.start, batch.stop)
    both = table.segments(("lengths", "targets"), segment)
    lengths, targets = (each.reshape(own.size, -1)[:, :k] for each in both)
    ids = index.table.take("ids", np.column_stack([own, targets]))
    columns = [ids[:, 0], lengths.astype(index.result_type), ids[:, 1:]]
    return shuffle.send(segment, ids[:, 0] // chunk, columns)


def _keep(shuffle: Shuffle, files: Files, bucket: Bucket) -> dict[str, Layout]:
    lists = dict(zip(LISTS, shuffle.read_sorted(bucket), strict=True))
    return write_segment(files, bucket.number, lists)
