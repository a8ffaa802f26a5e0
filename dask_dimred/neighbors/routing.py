"""Answering new rows: batch by batch as they come, or sorted by where they fall in the index.

A batch of scattered rows reads most of an index. So many batches are sent through a shuffle to the
places of their nearest leaves, answered there, and sent back through another.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dask_dimred import settings
from dask_dimred.engine.compute.batches import Batches, map_batches
from dask_dimred.engine.compute.pieces import PART, Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle, levels_for
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.probing import Prober
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.bitmask import spread
from dask_dimred.numerics.blocks import Array, Block, join, spans
from dask_dimred.storage.scratch import Scratch, check_space

# A row's number on both ways, and its place on the first.
_LABEL_BYTES = 24
# Every task reads all centres, so smaller segments than this share of the index go together.
_SMALLEST_SHARE = 1 / 128


@dataclass(frozen=True)
class Question:
    """What is asked for each new row.

    Attributes
    ----------
    answer : callable
        Gives dense or sparse blocks of numbers for some prepared rows, or for none.
    finish : callable
        Turns those into the blocks that users get.
    height, tallest : int
        The rows in a batch of the input, and the most that fit in a task.
    answer_bytes : float
        The mean size of a row's answer.
    looked_up : int
        The bytes that `answer` may read beside the index, from arrays in the index's order.
    """

    search: Search
    answer: Callable[[Block], Sequence[Block]]
    finish: Callable[..., tuple[Block, ...]]
    height: int
    tallest: int
    answer_bytes: float
    looked_up: int = 0


def routed_bytes(n: int, row_bytes: int, answer_bytes: float) -> int:
    """Give what n rows and their answers take in one level of the shuffles."""
    return int(n * (row_bytes + answer_bytes + _LABEL_BYTES))


def _moved_bytes(question: Question, matrix: Matrix) -> int:
    index = question.search.index
    widest = np.promote_types(index.metric.stored_as, matrix.dtype)
    row_bytes = index.row_bytes if index.metric.sparse else index.width * widest.itemsize
    return routed_bytes(matrix.data.shape[0], row_bytes, question.answer_bytes)


def _routing_pays(question: Question, matrix: Matrix, n_batches: int) -> bool:
    """Tell whether scattered rows would read far more than it takes to sort them.

    Exact search reads all leaves in any order. Rows that are not counted might not fit in scratch.
    """
    index, probes, n = question.search.index, question.search.probes, matrix.n_rows
    if not (matrix.lazy and index.table.lazy and probes and n):
        return False
    model = index.n_rows * (index.row_bytes + 8) + question.looked_up
    direct = model * min(n_batches, n * probes / index.n_leaves)
    return direct > max(settings.block_size(), 2 * model + _moved_bytes(question, matrix))


def ask(question: Question, matrix: Matrix, label: str, extra: int, held: int = 0) -> Batches:
    """Make the tasks that answer. Beside the search they need `extra` for each row, and `held`."""
    search, height, n = question.search, question.height, matrix.n_rows
    index, reserve = search.index, search.fixed_bytes + height * (search.bytes_per_query + extra)
    batches = partial(map_batches, matrix, search.budget, height=height, reserve=reserve + held)
    direct = batches(label, partial(_answer_batch, question), index.metric.left_out)
    if not _routing_pays(question, matrix, len(direct.heights)):
        return direct

    assert n is not None
    cuts, files = _cuts(index, n, question.tallest), Scratch()
    there = Shuffle(files, "queries", cuts.size)
    sent = batches(
        "route-rows", partial(_send, search, there, cuts), index.metric.left_out, blanks=False
    )
    back, edges = Shuffle(files, "answers", len(sent.heights)), np.cumsum([0, *sent.heights])
    levels = levels_for(max(there.n_buckets, back.n_buckets))
    check_space(levels * _moved_bytes(question, matrix))

    answer = partial(_answer_bucket, question, there, back, edges)
    answered = there.for_each_bucket(label, answer, sent.tasks)
    restore = partial(_restore, question, back, edges, matrix.n_features)
    return replace(sent, tasks=back.for_each_bucket("restore-order", restore, answered))


def _answer_batch(question: Question, batch: Block, numbers: range | None) -> tuple[Block, ...]:
    prepare = question.search.index.metric.prepare
    parts = [
        question.finish(*question.answer(prepare(batch[rows], numbers and numbers[rows])))
        for rows in list(spans(batch.shape[0], question.height)) or [slice(0, 0)]
    ]
    return tuple(join(blocks, axis=0) for blocks in zip(*parts, strict=True))


def _cuts(index: Index, n: int, height: int) -> Array:
    """Give each bucket's first place, so that n rows like the index's give it under one batch.

    Cuts follow the segments, since two that are stored in a row need not be near each other.
    """
    width, edges = 0.9 * height * index.n_rows / n, index.segment_edges
    counts = np.ceil(np.diff(edges) / max(width, index.n_rows / index.n_leaves)).astype(int)
    cuts = np.concatenate(
        [np.linspace(edges[at], edges[at + 1], count, False) for at, count in enumerate(counts)]
    )
    least = min(width / 2, _SMALLEST_SHARE * index.n_rows)
    return cuts[np.unique(cuts // least, return_index=True)[1]]


def _send(search: Search, there: Shuffle, cuts: Array, batch: Block, numbers: range) -> Receipt:
    if not numbers:
        return np.empty(0, PART)
    index, ids = search.index, np.array(numbers)
    queries = index.metric.prepare(batch, ids)
    prober = Prober(index.table, search.budget.tile, index.metric)
    places = index.table.read("cell_edges")[:-1].take(prober.choose(queries, 1)[:, 0], mode="clip")
    return there.send(numbers[0], cuts.searchsorted(places, "right") - 1, [places, ids, queries])


def _answer_bucket(
    question: Question, there: Shuffle, back: Shuffle, edges: Array, bucket: Bucket
) -> Receipt:
    """Answer in runs, since the rows may all have fallen in one bucket."""
    receipts = [np.empty(0, PART)]
    for run in bucket.split(question.tallest) if bucket.n_rows else ():
        places, ids, queries = there.read(run)
        order = np.argsort(places, kind="stable")
        ids, queries = ids[order], queries[order]
        batches = np.digitize(np.asarray(ids), edges) - 1
        receipts.append(back.send(int(ids[0]), batches, [ids, *question.answer(queries)]))
    return np.concatenate(receipts)


def _restore(
    question: Question, back: Shuffle, edges: Array, n_features: int, bucket: Bucket
) -> tuple[Block, ...]:
    """Give the results for one batch. Its missing samples were never sent, and are blank."""
    first, last = edges[bucket.number : bucket.number + 2]
    present = np.zeros(last - first, bool)
    if bucket.n_rows:
        ids, *answer = back.read(bucket)
        order, present[ids - first] = np.argsort(ids), True
        answer = [block[order] for block in answer]
        results = question.finish(*answer)
    else:
        results = _answer_batch(question, np.empty((0, n_features)), None)
    return results if present.all() else tuple(spread(result, present) for result in results)
