"""LLE's local weights: as constraints on the training rows, and as the place of a new row."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.graph.knn import Lists, Parts
from dask_dimred.graph.search import room_for_lookups, rows_at
from dask_dimred.manifold.embedding import EMBEDDING
from dask_dimred.neighbors.index import Index
from dask_dimred.neighbors.search import Search
from dask_dimred.numerics.blocks import Array, Block, spans
from dask_dimred.numerics.manifold import local
from dask_dimred.storage.tables import Layout, Table, end_to_end, row_arrays, write_segment

_ROWS_FOR_FLATNESS = 200_000
_IN_CACHE = 2**22


def tile_height(k: int, budget: Budget) -> int:
    """Give the number of neighbourhoods to solve at once."""
    return max(1, min(_IN_CACHE, budget.tile) // (local.MATRICES_ALIVE * 8 * k**2))


def _grams(
    index: Index, centres: Block, positions: Array, budget: Budget
) -> Iterator[tuple[slice, Array]]:
    """Yield the Gram matrices of some `centres` at a time, with their neighbours at `positions`."""
    n, k = positions.shape
    for span in spans(n, max(1, room_for_lookups(budget) // (k * (2 * index.row_bytes + 32)))):
        (rows, places), own = rows_at(index, positions[span]), centres[span]
        for some in spans(len(places), tile_height(k, budget)):
            at = slice(span.start + some.start, span.start + some.stop)
            yield at, local.local_grams(own[some], rows, places[some])


def new_scores(embedding: Table, reg: float, search: Search, queries: Block) -> Array:
    """Place each query where the weights that rebuild it put it among its neighbours' scores."""
    index, positions = search.index, search.answer(queries)[1]
    grams = _grams(index, queries, positions, search.budget)
    weights = np.concatenate([local.barycentres(each, reg) for _, each in grams])
    ids, scores = index.table.take("ids", positions), []
    each = ids.shape[1] * (2 * embedding.layouts[EMBEDDING].row_bytes + 32)
    for rows in spans(len(ids), max(1, room_for_lookups(search.budget) // each)):
        scores.append(np.einsum("ij,ijk->ik", weights[rows], embedding.take(EMBEDDING, ids[rows])))
    return np.concatenate(scores)


@dataclass(frozen=True)
class Problem:
    """One of the methods, for k neighbours."""

    method: str
    k: int
    n_components: int
    reg: float

    @property
    def entries_per_row(self) -> int:
        """The most coefficients in a row's constraints."""
        return (self.k + 1) * (1 if self.method == "standard" else self.k)


@dataclass(frozen=True)
class Constraints:
    """The sparse matrix B, with a segment for each batch of positions, and a column for each."""

    table: Table
    n_rows: int

    @property
    def count(self) -> int:
        return len(self.table.layouts["constraints_spans"].edges) - 1

    @property
    def entries(self) -> int:
        return self.table.layouts["constraints_values"].shape[0]

    def segment(self, number: int) -> Block:
        start, stop = self.table.layouts["constraints_spans"].edges[number : number + 2].tolist()
        if start == stop:
            return sp.csr_array((0, self.n_rows))
        return self.table.read_rows("constraints", self.n_rows, start, stop)


@dataclass(frozen=True)
class _Weigher:
    index: Index
    table: Table
    problem: Problem
    budget: Budget
    usual_flatness: float = 0.0

    def _neighbourhoods(self, segment: int, batch: slice) -> tuple[Block, Array]:
        targets = self.table.segment("targets", segment).reshape(-1, self.problem.k)
        return self.index.read(batch.start, batch.stop)[0], targets

    def flatness(self, stride: int, segment: int, batch: slice) -> Array:
        rows, targets = self._neighbourhoods(segment, batch)
        some = self.index.table.read("ids", batch.start, batch.stop) % stride == 0
        grams = _grams(self.index, rows[np.flatnonzero(some)], targets[some], self.budget)
        values = (local.flatness(each, self.problem.n_components) for _, each in grams)
        return np.concatenate([np.empty(0), *values])

    def write(self, segment: int, batch: slice) -> dict[str, Layout]:
        problem, (rows, targets) = self.problem, self._neighbourhoods(segment, batch)
        members = np.column_stack([np.arange(batch.start, batch.stop, dtype=np.int32), targets])
        unlisted, columns, values = self.table.read("listed", batch.start, batch.stop) == 0, [], []
        settings = problem.n_components, problem.reg, self.usual_flatness
        for at, grams in _grams(self.index, rows, targets, self.budget):
            owners, coefficients = local.constraints(problem.method, grams, unlisted[at], *settings)
            columns.append(members[at][owners].ravel())
            values.append(coefficients.ravel())
        data = np.concatenate(values)
        starts = np.arange(0, data.size + 1, problem.k + 1)
        shape = starts.size - 1, self.index.n_rows
        block = sp.csr_array((data, np.concatenate(columns), starts), shape)
        return write_segment(self.table.files, segment, row_arrays("constraints", block))


def find_constraints(
    index: Index, lists: Lists, parts: Parts, problem: Problem, budget: Budget
) -> Constraints:
    table = Table(lists.table.files, {**lists.table.layouts, **parts.table.layouts})
    weigher, work = _Weigher(index, table, problem, budget), list(enumerate(lists.batches))
    if problem.method == "modified":
        step = partial(weigher.flatness, math.ceil(index.n_rows / _ROWS_FOR_FLATNESS))
        sample = np.concatenate(for_each("local-flatness", step, work).run(lazy=table.lazy))
        weigher = replace(weigher, usual_flatness=float(np.median(sample)))
    segments = for_each("local-weights", weigher.write, work).run(lazy=table.lazy)
    return Constraints(Table(table.files, end_to_end(segments)), index.n_rows)
