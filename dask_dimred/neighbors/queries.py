"""Searches as task graphs: for new rows, and for the training rows leaf by leaf."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.batches import Batches
from dask_dimred.engine.compute.pieces import PART, Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle, levels_for
from dask_dimred.engine.compute.stages import check_client_memory, check_task_memory
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.source import Source
from dask_dimred.engine.fit.checkpoints import checkpointed
from dask_dimred.neighbors.index import Calibration, Criterion, Index, SearchParameters
from dask_dimred.neighbors.joint_recall import Comparisons, JointRecall
from dask_dimred.neighbors.recall import RecallSample, count_within
from dask_dimred.neighbors.routing import Question, ask
from dask_dimred.neighbors.search import Search
from dask_dimred.neighbors.tuning import calibrate
from dask_dimred.numerics.blocks import Block, regular, result_dtype
from dask_dimred.storage.overlap import Request, overlapped
from dask_dimred.storage.scratch import Files, check_space, new_files

_TALLEST_BATCH = 2**17
# A batch reads the leaves that it probes, which only pays with some rows to share that.
_SHORTEST_BATCH = 256
# A batch of this many rows works far longer than it waits for a bucket.
_USUAL_BATCH, _USUAL_EXACT_BATCH = 45_000, 4096
# Beyond the most, batches grow to the tallest: each adds requests to every later shuffle.
_FEWEST_BATCHES, _ROUND_OF_BATCHES, _MOST_BATCHES = 4, 16, 256
# Beyond this many of those they grow again, memory allowing, as each reads many leaves around it.
_MOST_TALL_BATCHES = 2048
# Large results are put back in order by at least this many tasks.
_RESTORING_TASKS = 64
_STORED_EDGE_BYTES = 16
_USUAL_QUERY_BYTES, _USUAL_PROBES = 64, 12
# Denser places than a sample saw are allowed for by this factor.
_UNSEEN_DENSITY = 2


@dataclass(frozen=True)
class Finish:
    """What turns the answer for some rows into the blocks that users get.

    It gives `row_bytes` for each row, beside any neighbours that it hands on.
    """

    step: Callable[..., tuple[Block, ...]]
    row_bytes: int = 0


def index_budget(index: Index) -> Budget:
    return current_budget(lazy=index.lazy, threaded=True)


def distance_type(index: Index, matrix: Matrix | None) -> np.dtype[Any]:
    return np.promote_types(index.result_type, result_dtype(matrix.dtype) if matrix else np.float32)


def _remedy(criterion: Criterion) -> str:
    return "ask for fewer neighbours" if criterion.radius is None else "use a smaller `radius`"


def _calibrated(search: Search) -> Calibration:
    """Find the probes of each part: for its own rows, and then for all rows and for the queries."""
    index, asked = search.index, (search.criterion, index_budget(search.index))
    parts, known, found = index.parts, list[Comparisons](), SearchParameters()
    for at, part in enumerate(parts):
        known.append([None] * len(parts))
        if part.probes:
            found = calibrate(part, *asked, edges_per_row=search.edges_per_row)
            parts[at], known[at][at] = replace(part, probes=found.probes), found.comparison
    joint = JointRecall(parts, *asked, search.edges_per_row)
    if index.additions:
        found = joint.of_training_rows(known, thrifty=False)
    if index.queries is not None:
        found = joint.of_queries(RecallSample(index.queries, index.width), [None] * len(parts))
    return Calibration([part.probes for part in joint.parts], found.recall, found.standard_error)


def plan_search(index: Index, criterion: Criterion, budget: Budget) -> tuple[Search, float]:
    """Settle the probes for a criterion, and give the mean number of neighbours with it.

    A radius, and more neighbours than were fitted for, are first tried on a sample.
    """
    search, mean = Search(index, criterion, index.probes, budget), float(criterion.k)
    if criterion.radius is not None:
        counts = count_within(index, criterion.radius, index_budget(index))
        most = max(int(each.max()) for each in counts)
        mean = float(
            np.average([each.mean() for each in counts], weights=np.diff(index.part_edges))
        )
        search = replace(search, edges_per_row=min(index.n_total, _UNSEEN_DENSITY * most))
        check_task_memory(
            f"{criterion}, with up to {most:,} neighbours for a row",
            budget.temporaries + min(index.n_total, _SHORTEST_BATCH) * search.bytes_per_query,
            budget,
            _remedy(criterion),
        )
    if any(part.probes for part in index.parts) and (
        criterion.radius is not None or criterion.k > index.k
    ):
        if criterion not in index.calibrated:
            index.calibrated[criterion] = _calibrated(search)
        probes, *others = index.calibrated[criterion].probes
        later = [replace(part, probes=n) for part, n in zip(index.additions, others, strict=True)]
        search = replace(search, index=replace(index, additions=later), probes=probes)
    return search, mean


def _height_for_work(n: int, *, exact: bool) -> int:
    """Cut n queries by their number, and never by the workers, of which more may join.

    The count is a power of two or a multiple of 16, so that usual numbers of threads end together.
    """
    wanted = max(_FEWEST_BATCHES, n / (_USUAL_EXACT_BATCH if exact else _USUAL_BATCH))
    step = min(_ROUND_OF_BATCHES, 2 ** math.ceil(math.log2(wanted)))
    count = min(_MOST_BATCHES, step * round(wanted / step))
    tallest = max(_TALLEST_BATCH, math.ceil(n / _MOST_TALL_BATCHES))
    return min(tallest, max(_SHORTEST_BATCH, math.ceil(n / count)))


def batch_height(search: Search, n: int | None, extra: int, room: int) -> int:
    """Give the height of a batch of n queries, or with None the tallest that fits in `room`."""
    budget, each = search.budget, search.bytes_per_query + extra
    needed = budget.temporaries + search.fixed_bytes + each
    check_task_memory("find-neighbours", needed, budget, _remedy(search.criterion))
    wanted = _TALLEST_BATCH if n is None else _height_for_work(n, exact=not search.probes)
    return int(np.clip((room - search.fixed_bytes) // each, 1, wanted))


def _check_gathered(search: Search, nbytes: float) -> None:
    remedy = f"{_remedy(search.criterion)}, or pass dask arrays to get a lazy result"
    check_client_memory(
        f"the result for {search.criterion}", 2 * int(nbytes), search.budget, remedy
    )


def _narrowed(answer: tuple[Block, ...], dtype: np.dtype[Any]) -> list[Block]:
    distances = answer[0]
    if isinstance(distances, np.ndarray):
        return [distances.astype(dtype), *answer[1:]]
    distances.data = distances.data.astype(dtype)  # `astype` on the block would sort its rows
    return [distances]


def _answer_new(search: Search, dtype: Any, queries: Block) -> list[Block]:
    return _narrowed(search.answer(queries), dtype)


def for_new_rows(index: Index, criterion: Criterion, finish: Finish, matrix: Matrix) -> Batches:
    """Search for the rows of `matrix`."""
    budget = current_budget(lazy=matrix.lazy, threaded=True)
    search, mean = plan_search(index, criterion, budget)
    if matrix.lazy:
        search = replace(search, index=search.index.for_workers())
    else:
        _check_gathered(
            search, matrix.data.shape[0] * (_STORED_EDGE_BYTES * mean + finish.row_bytes)
        )
    # Sparse queries of a dense index are made dense, and dense ones of a sparse index sparse.
    extra = finish.row_bytes + 16 * index.width * (matrix.sparse != index.metric.sparse)
    room = (budget.task - budget.temporaries) // 2
    answer = partial(_answer_new, search, distance_type(index, matrix))
    height, tallest = (batch_height(search, n, extra, room) for n in (matrix.n_rows, None))
    question = Question(search, answer, finish.step, height, tallest, _STORED_EDGE_BYTES * mean)
    return ask(question, matrix, "find-neighbours", extra)


def _answer_own(search: Search, shuffle: Shuffle, chunk: int, positions: slice) -> Receipt:
    index, start, stop = search.index, positions.start, positions.stop
    # In a bucket, a small batch is fetched while the question is under way.
    sent: Request[Any] = (partial(shuffle.sent, start), PART.itemsize)
    batch: Request[Any] = (partial(index.read_batch, positions), (stop - start) * index.row_bytes)
    with closing(overlapped([sent, batch], remote=shuffle.files.remote)) as found:
        if (receipt := next(found)) is not None:
            return receipt  # from an earlier try, or for another array of this result
        rows, ids = next(found)
    answer = _narrowed(
        search.answer(rows, ids, np.arange(start, stop)), np.dtype(index.result_type)
    )
    return shuffle.send(positions.start, ids // chunk, [ids, *answer])


def _collect(shuffle: Shuffle, finish: Finish, bucket: Bucket) -> tuple[Block, ...]:
    return finish.step(*shuffle.read_sorted(bucket))


def _expected_query_bytes(matrix: Matrix, k: int) -> float:
    return 2 * matrix.n_features * matrix.value_bytes + _USUAL_QUERY_BYTES * (k + _USUAL_PROBES)


def expected_height(
    matrix: Matrix, k: int, budget: Budget, extra: int = 0, *, exact: bool = False
) -> int:
    """Estimate, before there is an index, the training rows in a batch of the search."""
    room = (budget.task - budget.temporaries) * 3 // 4
    wanted = _height_for_work(matrix.data.shape[0], exact=exact)
    return int(np.clip(room // (_expected_query_bytes(matrix, k) + extra), 1, wanted))


def expected_room(matrix: Matrix, k: int, budget: Budget) -> int:
    """Estimate what a task takes for such a batch."""
    batch = expected_height(matrix, k, budget) * _expected_query_bytes(matrix, k)
    return budget.temporaries + int(batch)


def restored_height(n: int, most_edges: int, extra: int, budget: Budget) -> int:
    """Give the rows in a block of the result for n training rows, with `extra` bytes for each."""
    room = min(settings.block_size(), (budget.task - budget.temporaries) // 8)
    fitting = room // (8 + _STORED_EDGE_BYTES * most_edges + extra)
    return max(1, min(fitting, max(_TALLEST_BATCH, math.ceil(n / _RESTORING_TASKS))))


def answer_bytes(n: int, mean_edges: float, height: int) -> int:
    """Give the scratch space in which answers wait for blocks of that `height`. All levels stay."""
    return levels_for(math.ceil(n / height)) * int(n * (8 + _STORED_EDGE_BYTES * mean_edges))


def for_training_rows(index: Index, criterion: Criterion, finish: Finish) -> Batches:
    """Search in the index's order, where a batch probes few leaves, then restore the rows' order.

    The answers wait in scratch files of their own, which live as long as the result.
    """
    budget, n, lazy = index_budget(index), index.n_total, index.lazy
    search, mean = plan_search(index, criterion, budget)
    search = replace(search, index=search.index.for_workers()) if lazy else search
    room = budget.task - budget.temporaries
    height = batch_height(search, n, 0, room * 3 // 4)
    chunk = restored_height(n, criterion.k + search.edges_per_row, finish.row_bytes, budget)

    if lazy:
        remedy = f"Choose another place with dimred.scratch, or {_remedy(criterion)}."
        check_space(answer_bytes(n, mean, chunk), remedy)
    else:
        _check_gathered(search, n * (_STORED_EDGE_BYTES * mean + finish.row_bytes))

    def cut() -> tuple[int, int, int, Files]:
        return budget.task, height, chunk, new_files(lazy=lazy)

    # A resumed command cuts as its earlier try did, memory allowing, and finds those answers.
    earlier = checkpointed("cut-batches", cut)
    _, height, chunk, files = earlier if earlier[0] <= budget.task else cut()
    batches, heights = index.batches(height), regular(n, chunk)
    shuffle = Shuffle(files, "answers", len(heights))
    answer = partial(_answer_own, search, shuffle, chunk)
    found = for_each("find-neighbours", answer, list(zip(batches)))
    ordered = shuffle.for_each_bucket("restore-order", partial(_collect, shuffle, finish), found)
    return Batches(ordered, heights, Source(), lazy)
