"""A kNN graph read from X itself, which is a sparse graph of distances or a dense matrix of them.

There are no features to sort the rows by, so a row's position is its number.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.tasks import Tasks
from dask_dimred.engine.compute.batches import map_batches, whole_rows
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.stages import Cost, task_counts
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.graph.fit import GraphFit, SearchRequest
from dask_dimred.graph.listed_neighbours import nearest_listed
from dask_dimred.graph.search import GraphSearch
from dask_dimred.neighbors.index import Criterion, Index
from dask_dimred.numerics.blocks import Array, Block, even, result_dtype, spans
from dask_dimred.storage.scratch import Files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

_NO_COLUMNS = np.empty(0, np.int64)
_TALLEST_BATCH = 2**16
# An edge as it is picked and stored, and the edges that a radius is taken to hold.
_BYTES_PER_EDGE, _USUAL_DEGREE = 64, 32
# Against the longest edge, the distance from itself that rounding could give a row.
_DIAGONAL = 0.1


def check_square(matrix: Matrix) -> None:
    if matrix.n_rows not in (None, matrix.n_features):
        raise InputError(
            f"X is {matrix.n_rows:,} x {matrix.n_features:,}, and precomputed distances must be "
            "square, with a row and a column for each sample. If its columns are features, choose "
            "another `metric`."
        )


def listing_height(criterion: Criterion, nbytes: int, room: int = 0) -> tuple[int, int]:
    """Count the rows whose edges fit in `nbytes`, each with `room` to spare. Give their size."""
    each = room + _BYTES_PER_EDGE * (1 + (criterion.k or _USUAL_DEGREE))
    height = max(1, min(_TALLEST_BATCH, nbytes // each))
    return height, height * each


@dataclass(frozen=True)
class _Summary:
    """What some rows have shown. `spare` tells whether any lists more than its neighbours."""

    n_buried: int
    longest: float
    diagonal: float
    only_ones: bool
    spare: bool

    def merge(self, other: "_Summary") -> "_Summary":
        return _Summary(
            self.n_buried + other.n_buried,
            max(self.longest, other.longest),
            max(self.diagonal, other.diagonal),
            self.only_ones and other.only_ones,
            self.spare or other.spare,
        )


@dataclass(frozen=True)
class Reading:
    """Passes over X in batches of up to `height` rows, each with `reserve` bytes beside it."""

    fit: GraphFit
    height: int
    reserve: int

    @classmethod
    def of(cls, fit: GraphFit, room: int = 0) -> "Reading":
        """Leave later stages `room` bytes for each row of a batch."""
        nbytes = (fit.budget.task - fit.budget.temporaries) // 4
        return cls(fit, *listing_height(fit.request.criterion, nbytes, room))

    @property
    def grid(self) -> Grid:
        return whole_rows(self.fit.matrix, self.fit.budget, self.reserve, self.height)

    @property
    def n_batches(self) -> int:
        return sum(len(even(rows, self.height)) for rows in self.grid.heights)

    def cost(self) -> Cost:
        """Give the cost of `graph`."""
        fit, grid = self.fit, self.grid
        counts = task_counts(grid.n_blocks) + task_counts(self.n_batches)
        counts += task_counts(self.n_batches, writes=5)
        cost = fit.cost(fit.n_rows * (12 + 12 * fit.k), passes=(1, 1), task_memory=grid.memory)
        return cost.counting(counts)

    def _batches(self, label: str, step: Callable[..., Any]) -> Tasks:
        self.fit.matrix.passes += 1
        work = self.fit.matrix, self.fit.budget, label, step, _NO_COLUMNS
        return map_batches(*work, height=self.height, reserve=self.reserve).tasks

    def graph(self, real: np.dtype[Any]) -> tuple[GraphSearch, Table, int]:
        """Give the search, table and buried rows of a `KnnGraph`, whose lengths are `real`."""
        matrix, request = self.fit.matrix, self.fit.request
        pick = partial(_pick, request, self.fit.budget.tile)
        keep = partial(_keep, matrix.working, matrix.kept, real)
        tasks = self._batches("pick-neighbours", pick).then("keep-neighbours", keep)
        edges, ids, summaries = zip(*tasks.run(lazy=matrix.lazy), strict=True)
        summary = reduce(_Summary.merge, summaries)
        _check_lengths(summary, weighted=request.weighted)
        if real == np.float32 and not 1e-20 < (summary.longest or 1) < 1e20:
            raise InputError(
                f"The distances between neighbours in X reach {summary.longest:g}, which is too "
                "far from 1 for the paths of so many rows. Multiply X by a constant first."
            )
        result_type = np.dtype(result_dtype(matrix.dtype)).name
        positions = Table(matrix.kept, end_to_end(ids))
        index = Index(positions, request.metric, matrix.n_features, result_type, target_recall=1.0)
        table = Table(matrix.working, end_to_end(edges))
        return GraphSearch(index, *request.criterion, 0), table, summary.n_buried

    def nearest_outside(self, groups: Array) -> tuple[Array, Array]:
        """Give each row's nearest in another group, and its distance, from a dense matrix.

        The `groups` and the result are each as long as one row of that matrix.
        """
        step = partial(_nearest_outside, groups, self.fit.budget.tile)
        found = self._batches("join-components", step).run(lazy=self.fit.matrix.lazy)
        targets, lengths = map(np.concatenate, zip(*found, strict=True))
        return targets, lengths


def _pick(
    request: SearchRequest, tile: int, batch: Block, numbers: range
) -> tuple[range, sp.csr_array, _Summary]:
    criterion, k = request.criterion, request.criterion.k
    near = nearest_listed(batch, criterion, numbers, tile, own=True, by_entries=request.by_entries)
    entries = batch.data if sp.issparse(batch) else None
    listed = batch.shape[1] * len(numbers) if entries is None else entries.size
    own = batch.diagonal(numbers.start)
    summary = _Summary(
        n_buried=int(np.count_nonzero(near.data[near.indptr[1:] - 1] == 0)) if k else 0,
        longest=float(near.data.max(initial=0)),
        diagonal=float(own.max(initial=0)),
        only_ones=entries is not None and bool((entries == 1).all()),
        spare=listed > near.data.size + np.count_nonzero(own),
    )
    return numbers, near, summary


def _keep(
    working: Files,
    kept: Files,
    real: np.dtype[Any],
    segment: int,
    picked: tuple[range, sp.csr_array, _Summary],
) -> tuple[dict[str, Layout], dict[str, Layout], _Summary]:
    numbers, near, summary = picked
    edges = {
        "degrees": np.diff(near.indptr).astype(np.int32),
        "targets": near.indices.astype(np.int32),
        "lengths": near.data.clip(max=np.finfo(real).max).astype(real),
    }
    ids = {"ids": np.arange(numbers.start, numbers.stop)}
    return write_segment(working, segment, edges), write_segment(kept, segment, ids), summary


def _check_lengths(summary: _Summary, *, weighted: bool) -> None:
    """Catch a graph that only marks the neighbours, and a matrix of similarities."""
    if summary.only_ones and summary.spare:
        raise InputError(
            "Every entry of the graph X is 1, so it does not say which of a row's neighbours are "
            "the nearest. Make it with mode='distance', or ask for all that it lists."
        )
    if summary.only_ones and weighted:
        warn(
            "Every entry of the graph X is 1, so all neighbours count as equally near. To use "
            "their distances, make the graph with mode='distance'."
        )
    if not summary.only_ones and summary.diagonal > _DIAGONAL * summary.longest:
        raise InputError(
            f"X has {summary.diagonal:g} on its diagonal, where the distance of a row from itself "
            "must be 0. If it holds similarities, convert them to distances."
        )


def _nearest_outside(groups: Array, tile: int, batch: Array, numbers: range) -> tuple[Array, Array]:
    own, targets = groups[numbers.start : numbers.stop], np.empty(len(batch), np.int64)
    for rows in spans(len(batch), tile // (8 * groups.size) + 1):
        targets[rows] = np.where(own[rows, None] == groups, np.inf, batch[rows]).argmin(axis=1)
    return targets, batch[np.arange(len(batch)), targets].astype(np.float64).clip(0)
