"""Measuring recall against exact search on a sample."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.shared_tables import table_of
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import check_task_memory
from dask_dimred.neighbors.choice import exact_seconds
from dask_dimred.neighbors.index import LINKED, Index, SearchParameters
from dask_dimred.neighbors.probing import chooser_for_client
from dask_dimred.neighbors.search import Run, Search
from dask_dimred.numerics.blocks import Array, Block, even, ranges, spans
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.numerics.search.pairs import for_numba
from dask_dimred.numerics.search.scan import NO_ROW, Nearest, Ranks, Scanner
from dask_dimred.storage.tables import Table, row_arrays

_SAMPLE_ROWS = (500, 4000)
# Two kernels may sum one distance in different orders.
_SAME_DISTANCE = 1e-9
_SECONDS_PER_TASK, _MOST_TASKS = 0.2, 1024
_ROWS_PER_TASK, _MEASURING_TASKS = 2**16, (2, 64)

# Pairs of a sample's row and a neighbour: the row, the neighbour's tag, and their distance.
_Pairs = tuple[Array, Array, Array]


def recall_sample_size(k: int, target: float, row_bytes: int, budget: Budget) -> int:
    """Count the rows that put the standard error near 0.0025, and see enough misses."""
    missed = max(1 - target, 1e-6)
    wanted = max(30_000 * missed, 5 / missed) * (1 + 6 / k) / 1.4
    fitting = budget.task // (8 * (row_bytes + 32 * k))
    return max(1, min(int(np.clip(wanted, *_SAMPLE_ROWS)), fitting))


@dataclass(frozen=True)
class RecallSample:
    """The rows on which recall is measured: every `step`-th of a table's prepared rows.

    They are stored as "trial". Training rows also have their numbers, as "trial_ids".
    """

    table: Table
    width: int
    step: int = 1

    @property
    def _stored(self) -> int:
        return self.table.layouts["trial" if "trial" in self.table else "trial_spans"].shape[0]

    @property
    def size(self) -> int:
        return math.ceil(self._stored / self.step)

    def load(self) -> tuple[Block, Array | None]:
        rows = self.table.read_rows("trial", self.width, 0, self._stored)[:: self.step]
        own = self.table.read("trial_ids")[:: self.step] if "trial_ids" in self.table else None
        return rows, own

    def within(self, search: Search) -> "RecallSample":
        """Thin it out until one task can search for all its rows."""
        room = search.budget.task - search.budget.temporaries
        fitting = max(1, room // (2 * search.bytes_per_query))
        return replace(self, step=self.step * math.ceil(self.size / fitting))

    def as_new_rows(self, *, lazy: bool) -> "RecallSample":
        """Give a copy without row numbers, for an index that lacks these rows."""
        return RecallSample(table_of(row_arrays("trial", self.load()[0]), lazy=lazy), self.width)


def exact_tasks(n_queries: int, n_rows: int, metric: Metric, width: int, entries: float) -> int:
    """Count the tasks that the exact search for a sample is worth."""
    seconds = exact_seconds(n_queries, n_rows, metric, width, entries)
    return min(_MOST_TASKS, math.ceil(seconds / _SECONDS_PER_TASK))


def _leaf_ranges(index: Index, sample: RecallSample) -> list[tuple[range]]:
    """Cut the exact search for a sample by its work, so that workers who join later have some."""
    count = exact_tasks(sample.size, index.n_rows, index.metric, index.width, index.entries)
    sizes = even(index.n_leaves, math.ceil(index.n_leaves / count))
    return [(range(leaves.start, leaves.stop),) for leaves in ranges(sizes)]


def measuring_tasks(n: int) -> int:
    """Count the tasks that try a search. Each reads much of a small index, which gets few."""
    return int(np.clip(n // _ROWS_PER_TASK, *_MEASURING_TASKS))


def _count_within(
    index: Index, sample: RecallSample, radius: float, tile: int, leaves: range
) -> Array:
    rows, (starts, stops) = sample.load()[0], index.leaf_ranges(None)
    shape = (sample.size, 1)
    ranks = Ranks(np.full(shape, index.metric.as_measured(radius)), np.full(shape, NO_ROW))
    scanner = Scanner(index.metric, for_numba(rows), ranks, tile)
    for _, block, ids in index.read_leaves(((i, starts[i], stops[i]) for i in leaves), tile):
        scanner.scan(np.arange(sample.size), block, ids)
    return ranks.counts[:, 0]


def count_within(index: Index, radius: float, budget: Budget) -> list[Array]:
    """Count, exactly, the rows within `radius` of each row of each part's recall sample."""

    def among(part: Index, sample: RecallSample) -> Array:
        sample = sample if sample.table is part.table else sample.as_new_rows(lazy=part.lazy)
        count = partial(_count_within, part, sample, radius, budget.tile)
        tasks = for_each("count-edges", count, _leaf_ranges(part, sample))
        return tasks.merged(np.add).run(lazy=part.lazy)[0]

    samples = [RecallSample(part.table, part.width) for part in index.parts]
    return [np.sum([among(part, each) for part in index.parts], axis=0) for each in samples]


def _exact_part(search: Search, sample: RecallSample, leaves: range) -> _Pairs:
    rows, own = sample.load()
    run = Run(search, rows, own is not None)
    run.scan_all(np.arange(sample.size), leaves, tagged=True)
    if not isinstance(run.keeper, Nearest):
        return run.keeper.edges()
    who, place = np.nonzero(run.keeper.ids != NO_ROW)
    distances = search.index.metric.reported(run.keeper.limits[who, place])
    return who, run.keeper.ids[who, place], distances


def _nearest(k: int | None, *parts: _Pairs) -> _Pairs:
    """Join some pairs, and keep the k nearest of each row, or all."""
    who, tags, distances = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((tags, distances, who))
    if k is not None:
        order = order[np.arange(order.size) - np.searchsorted(who[order], who[order]) < k]
    return who[order], tags[order], distances[order]


def _found(search: Search, sample: RecallSample, part: slice) -> Array:
    rows, own = sample.load()
    graph, positions = search.index.graph, None
    if graph and own is not None:
        positions = graph.codes.read("trial_positions")[:: sample.step][part]
    found = search.answer(rows[part], None if own is None else own[part], positions)
    return found[0] if search.criterion.radius is None else np.diff(found[0].indptr)[:, None]


def found_by(search: Search, sample: RecallSample) -> Array:
    """Give the distances that a search finds for a sample, or for a radius a column of counts."""
    budget, size = search.budget, sample.size
    room = budget.task - budget.temporaries - search.fixed_bytes
    count = measuring_tasks(search.index.n_rows)
    height = max(1, min(math.ceil(size / count), room // (2 * search.bytes_per_query)))
    needed = budget.temporaries + search.fixed_bytes + height * search.bytes_per_query
    check_task_memory("measure-recall", needed, budget, "reduce the features first")
    parts = list(zip(spans(size, height)))
    tasks = for_each("measure-recall", partial(_found, search, sample), parts)
    return np.concatenate(tasks.run(lazy=search.index.lazy))


def with_ties(farthest: Array) -> Array:
    """Give the distances up to which a row counts as a true neighbour."""
    return farthest + _SAME_DISTANCE * abs(farthest)


def recall_of(totals: Array, hits: Array) -> tuple[float, float]:
    """Give the share of each row's true neighbours that were found, and its standard error."""
    total = totals.sum() or 1
    recall = 1 - (totals - hits).sum() / total
    return float(recall), float(np.sqrt(((hits - recall * totals) ** 2).sum()) / total)


class Truth:
    """The true neighbours of a sample's rows, and the leaves that they are in.

    The sample is the index's own unless another is given. `nearest` is what an exact search would
    get from `found_by`.
    """

    def __init__(self, search: Search, sample: RecallSample | None = None) -> None:
        index, lazy = search.index, search.index.lazy
        sample = (sample or RecallSample(index.table, index.width)).within(search)
        self.search, self._sample = search, sample
        self._rows, own = sample.load()
        self.of_training_rows = own is not None
        k = search.criterion.k if search.criterion.radius is None else None
        exact = partial(_exact_part, search, sample)
        tasks = for_each("exact-sample", exact, _leaf_ranges(index, sample))
        # One more is kept, as a training row finds itself.
        ((who, tags, distances),) = tasks.merged(partial(_nearest, k and k + 1)).run(lazy=lazy)
        others = slice(None) if own is None else tags // index.n_leaves != own[who]
        self._who, tags, distances = _nearest(k, (who[others], tags[others], distances[others]))
        self._leaves = tags % index.n_leaves
        self.totals = np.bincount(self._who, minlength=sample.size)
        self.nearest = self.totals[:, None] if k is None else np.full((sample.size, k), np.inf)
        if k is not None:
            self.nearest[np.arange(k) < self.totals[:, None]] = distances

    @cached_property
    def _choose(self) -> Callable[[Block, int], Array]:
        index = self.search.index
        return chooser_for_client(index.table, self.search.budget.tile, index.metric)

    def foreseen(self, probes: int) -> SearchParameters:
        """Give the share of true neighbours in the probed leaves, or segments. No rows are read."""
        index = self.search.index
        place = np.arange(index.n_leaves)
        if replace(self.search, probes=probes).algorithm == "nndescent":
            edges, kinds = map(index.table.read, ("cell_edges", "cell_kinds"))
            first_of_segment = edges.searchsorted(
                index.segment_edges[index.segment_edges.searchsorted(edges[:-1], "right") - 1]
            )
            place = np.where(kinds == LINKED, first_of_segment, place)
        chosen = self._choose(self._rows, probes)
        chosen = np.where(chosen == NO_ROW, chosen[:, :1], chosen)
        probed = np.arange(len(chosen))[:, None] * index.n_leaves + place[chosen]
        found = np.isin(self._who * index.n_leaves + place[self._leaves], probed)
        hits = np.bincount(self._who, found, self._sample.size)
        return SearchParameters(probes, *recall_of(self.totals, hits))

    def measured(self, search: Search) -> SearchParameters:
        """Run a search that users will get, and compare."""
        found = hits = found_by(search, self._sample)
        if search.criterion.radius is None:
            hits = (found <= with_ties(self.nearest[:, -1:])) & np.isfinite(found)
        recall = recall_of(self.totals, hits.sum(axis=1))
        return SearchParameters(search.probes, *recall, np.stack([self.nearest, found]))
