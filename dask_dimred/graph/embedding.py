"""The embedding of the training rows as a table, brought from positions back to the rows' order."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.tasks import Tasks, for_each
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Shuffle, shuffle_counts
from dask_dimred.engine.compute.stages import Stage, task_counts
from dask_dimred.graph.distance_table import BATCH_TILES
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.light_steps import run_light_steps
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

EMBEDDING = "embedding"
# The same in the order of the index, in which a batch of near rows finds its neighbours together.
_BY_POSITION = "embedding_by_position"
# With what it is made from, its powers, and its copies on the way to a file.
_BYTES_PER_SCORE = 80
# More chunks share the sorting among more tasks, but each adds a request for every batch.
_SHORTEST_CHUNK, _USUAL_CHUNKS = 2**18, 16


class ScoresByPosition(Protocol):
    """A result that gives the scores of each of its `batches` of positions, in a task."""

    @property
    def batches(self) -> Sequence[slice]: ...

    def scores(self, positions: slice) -> Array: ...


@dataclass(frozen=True)
class Embedding:
    """The array `EMBEDDING` of a table, with each column's sums of squares and fourth powers."""

    table: Table
    squares: Array
    fourths: Array


def in_row_order(
    fit: GraphFit,
    graph: Stage[KnnGraph],
    scores: Stage[Any],
    n_components: int,
    n_batches: int = 0,
    *,
    for_new_rows: bool = True,
) -> Stage[Embedding]:
    """Declare the shuffle that sorts some `ScoresByPosition` by row number, and keeps them.

    They come in `n_batches`, or else in those of the graph. They are also kept as they come, if
    they serve `for_new_rows`.
    """
    senders, chunks = n_batches or fit.n_batches, -(-fit.n_rows // _chunk(fit, n_components))
    counts = task_counts(senders, reads=3, writes=for_new_rows) + shuffle_counts(senders, chunks)
    counts += task_counts(chunks) + task_counts(chunks, writes=1)
    stored = 8 * (2 + for_new_rows) * fit.n_rows * n_components
    cost = fit.cost(stored, room=fit.budget.temporaries).counting(counts)
    return Stage("restore-order", _sort, fit, graph, scores, n_components, for_new_rows, cost=cost)


def scores_at(embedding: Table, index: Index, positions: Array) -> Array:
    """Look up the scores of the training rows at some positions."""
    if _BY_POSITION in embedding:
        return embedding.take(_BY_POSITION, positions)
    return embedding.take(EMBEDDING, index.table.take("ids", positions))  # stored formats 1 and 2


def _chunk(fit: GraphFit, k: int) -> int:
    """Give the rows that one task sorts."""
    fitting = max(1, min(settings.block_size(), fit.budget.task // 8) // (8 + 8 * k))
    return min(fitting, max(_SHORTEST_CHUNK, math.ceil(fit.n_rows / _USUAL_CHUNKS)))


def _sort(
    fit: GraphFit, graph: KnnGraph, found: ScoresByPosition, k: int, twice: bool
) -> Embedding:
    lazy, chunk = fit.matrix.lazy, _chunk(fit, k)
    shuffle = Shuffle(graph.table.files, "scores", -(-fit.n_rows // chunk))
    send = partial(_send, graph.index, found, shuffle, chunk, fit.matrix.kept if twice else None)
    tallest = max(rows.stop - rows.start for rows in found.batches)
    nbytes = max(BATCH_TILES * fit.budget.tile, _BYTES_PER_SCORE * k * tallest)
    work = list(enumerate(found.batches))
    sent = run_light_steps("place-rows", send, work, graph.table, nbytes, fit.budget)
    receipts, sums, layouts = zip(*sent, strict=True)
    tasks = for_each("restore-order", shuffle.read_sorted, list(zip(shuffle.buckets(receipts))))
    with np.errstate(over="ignore"):
        squares, fourths = np.sum(sums, axis=0)
    table = keep_embedding(tasks, fit.matrix.kept, lazy=lazy)
    return Embedding(Table(table.files, {**table.layouts, **end_to_end(layouts)}), squares, fourths)


def _send(
    index: Index,
    found: ScoresByPosition,
    shuffle: Shuffle,
    chunk: int,
    files: Files | None,
    segment: int,
    positions: slice,
) -> tuple[Receipt, Array, dict[str, Layout]]:
    read_ids = partial(index.table.read, "ids", positions.start, positions.stop)
    ids, scores = index.table.together(read_ids, partial(found.scores, positions))
    narrow = scores.astype(index.result_type)
    send = partial(shuffle.send, positions.start, ids // chunk, [ids, narrow])
    keep = partial(write_segment, files, segment, {_BY_POSITION: narrow}) if files else dict
    receipt, layouts = index.table.together(send, keep)
    return receipt, np.array([(scores**2).sum(axis=0), (scores**4).sum(axis=0)]), layouts


def keep_embedding(tasks: Tasks, files: Files, *, lazy: bool) -> Table:
    """Keep what the tasks give: each the scores of the next rows, alone in a sequence."""
    segments = tasks.then("keep-embedding", partial(_write, files)).run(lazy=lazy)
    return Table(files, end_to_end(segments))


def _write(files: Files, segment: int, result: Sequence[Array]) -> dict[str, Layout]:
    return write_segment(files, segment, {EMBEDDING: result[0]})
