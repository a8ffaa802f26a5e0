"""LLE's local weights, as the constraints of a quadratic form on the graph."""

import math
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.shuffle import Bucket
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.components import ConnectedComponents, unlisted_rows
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.quadratic_form import QuadraticForm, write_constraints
from dask_dimred.manifold.barycentres import gram_tiles
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.manifold import local
from dask_dimred.storage.tables import Layout, Table

_ROWS_FOR_FLATNESS = 200_000
# A coefficient while a batch's are gathered and written, and once it is stored.
_BYTES_IN_A_TASK, _BYTES_STORED = 48, 14


@dataclass(frozen=True)
class LocalProblem:
    """One of LLE's methods, for k neighbours."""

    method: str
    k: int
    n_components: int
    reg: float
    modified_tol: float

    @property
    def entries_per_row(self) -> int:
        """The most coefficients in a row's constraints."""
        return (self.k + 1) * (1 if self.method == "standard" else self.k)

    @property
    def room_per_row(self) -> int:
        return _BYTES_IN_A_TASK * self.entries_per_row


def local_weights(
    fit: GraphFit,
    graph: Stage[KnnGraph],
    components: Stage[ConnectedComponents],
    problem: LocalProblem,
) -> Stage[QuadraticForm]:
    """Declare the stage that solves each row's local problem."""
    stored = _BYTES_STORED * problem.entries_per_row * fit.n_rows
    cost = fit.cost(stored, room=fit.budget.temporaries)
    solving = fit.per_batch(reads=3 + fit.lookups(1 + (problem.method != "standard")), writes=3)
    flatness = fit.per_batch(reads=4 + fit.lookups(1)) * (problem.method == "modified")
    cost = cost.counting(solving + flatness)
    return Stage("local-weights", _weigh, graph, components, problem, fit.budget, cost=cost)


def _weigh(
    graph: KnnGraph, components: ConnectedComponents, problem: LocalProblem, budget: Budget
) -> QuadraticForm:
    weigher = _Weigher(graph.index, graph.table, problem, budget)
    work, lazy = list(enumerate(graph.batches)), graph.table.lazy
    if problem.method == "modified":
        step = partial(weigher.flatness, math.ceil(graph.index.n_rows / _ROWS_FOR_FLATNESS))
        sample = np.concatenate(for_each("local-flatness", step, work).run(lazy=lazy))
        weigher = replace(weigher, usual_flatness=float(np.median(sample)))
    batches = [(*each, bucket) for each, bucket in zip(work, components.incoming, strict=True)]
    segments = for_each("local-weights", weigher.write, batches).run(lazy=lazy)
    return QuadraticForm.of(graph, segments, square=problem.method == "standard")


@dataclass(frozen=True)
class _Weigher:
    """The work on one batch. `numerics.manifold.local` has the formulas."""

    index: Index
    edges: Table
    problem: LocalProblem
    budget: Budget
    usual_flatness: float = 0.0

    def _neighbourhoods(self, segment: int, batch: slice) -> tuple[Block, Array]:
        targets = self.edges.segment("targets", segment).reshape(-1, self.problem.k)
        return self.index.read(batch.start, batch.stop)[0], targets

    def flatness(self, stride: int, segment: int, batch: slice) -> Array:
        rows, targets = self._neighbourhoods(segment, batch)
        some = self.index.table.read("ids", batch.start, batch.stop) % stride == 0
        grams = gram_tiles(self.index, rows[np.flatnonzero(some)], targets[some], self.budget)
        values = (local.flatness(each, self.problem.n_components) for _, each in grams)
        return np.concatenate([np.empty(0), *values])

    def write(self, segment: int, batch: slice, incoming: Bucket) -> dict[str, Layout]:
        problem, (rows, targets) = self.problem, self._neighbourhoods(segment, batch)
        members = np.column_stack([np.arange(batch.start, batch.stop, dtype=np.int32), targets])
        unlisted = np.zeros(len(targets), bool)
        if problem.method != "standard":  # whose constraints involve every row anyway
            unlisted = unlisted_rows(self.edges, incoming, targets)
        settings = problem.n_components, problem.reg, problem.modified_tol, self.usual_flatness
        positions, coefficients = [], []
        for at, grams in gram_tiles(self.index, rows, targets, self.budget):
            owners, found = local.constraints(problem.method, grams, unlisted[at], *settings)
            positions.append(members[at][owners])
            coefficients.append(found)
        arrays = map(np.concatenate, (positions, coefficients))
        return write_constraints(self.edges.files, segment, self.index.n_rows, *arrays)
