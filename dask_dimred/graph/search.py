"""The neighbour search behind a graph, which names a row by its position in the index.

Rows that are near each other have near positions, so their graph and tables are read in order.
"""

from dataclasses import dataclass, fields, replace

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.fit import GraphFit
from dask_dimred.neighbors.build_costs import Build, Request
from dask_dimred.neighbors.building import build_index
from dask_dimred.neighbors.index import Criterion, Index
from dask_dimred.neighbors.queries import plan_search
from dask_dimred.neighbors.search import Search
from dask_dimred.neighbors.search_costs import recall_cost
from dask_dimred.neighbors.tuning import tune
from dask_dimred.numerics.blocks import Array, Block

_K_FOR_A_RADIUS = 10


class _ByPosition(Index):
    def read_ids(self, start: int, stop: int) -> Array:
        return np.arange(start, stop)

    def ids_at(self, positions: Array) -> Array:
        return positions


@dataclass(frozen=True, eq=False)
class GraphSearch:
    """An index, tuned for `k` neighbours or a `radius`. A model keeps it, to join new rows."""

    index: Index
    k: int
    radius: float | None
    edges_per_row: int

    def within(self, budget: Budget) -> Search:
        own = {field.name: getattr(self.index, field.name) for field in fields(Index) if field.init}
        index, criterion = _ByPosition(**own), Criterion(self.k, self.radius)
        return Search(index, criterion, index.probes, budget, self.edges_per_row)


@dataclass(frozen=True)
class MeasuredSearch:
    """A search with its recall and the mean number of neighbours, both measured on a sample."""

    search: GraphSearch
    recall: float
    mean_degree: float


def index_request(fit: GraphFit, n: int) -> Request:
    """Give what a fit asks of an index of n of its rows."""
    request, k = fit.request, fit.k or _K_FOR_A_RADIUS
    asked = request.algorithm, (n, fit.matrix.n_features), request.metric
    return Request.of(*asked, k, request.target_recall, fit.seed)


def expected_build(fit: GraphFit) -> Build:
    """Describe the index that a fit searches, whether it is built or reused."""
    request, index = fit.request, fit.request.reused
    if index is not None:
        request = replace(request, algorithm=index.algorithm)
    asked = index_request(replace(fit, request=request), fit.n_rows)
    return Build(fit.matrix, fit.budget, asked, fit.n_rows)


def neighbour_search(fit: GraphFit, build: Build) -> Stage[MeasuredSearch]:
    """Declare the stages that build an index, unless one is reused, and tune its search."""
    request, matrix, budget = fit.request, fit.matrix, fit.budget
    index: Index | Stage[Index] | None = request.reused
    if index is None:
        index = build_index(matrix, budget, build.request)
    cost = recall_cost(
        build, needs_links=request.reused is None and request.criterion.radius is None
    )
    return Stage(
        "measure-recall", _tune, index, request.criterion, budget, build.request, cost=cost
    )


def _tune(index: Index, criterion: Criterion, budget: Budget, request: Request) -> MeasuredSearch:
    search, mean_degree = plan_search(replace(index, probes=0), criterion, budget)
    tuned = tune(index, criterion, budget, request, search.edges_per_row)
    index = replace(tuned.index, probes=tuned.parameters.probes)
    found = GraphSearch(index, *criterion, search.edges_per_row)
    return MeasuredSearch(found, tuned.parameters.recall, mean_degree)


def rows_at(index: Index, positions: Array) -> tuple[Block, Array]:
    """Give the distinct rows at some positions, and where each position's is among them."""
    distinct, places = np.unique(positions, return_inverse=True)
    rows = index.table.take_rows("rows", index.width, distinct, index.row_bytes)
    return rows, places.reshape(positions.shape)


def room_for_lookups(budget: Budget) -> int:
    """Give the bytes that a task may spend on what it looks up about its rows' neighbours."""
    return min(8 * budget.tile, (budget.task - budget.temporaries) // 4)
