"""The Laplacian `L = D - A` of the kNN graph, as a quadratic form.

A is the mean of the graph's 0-1 matrix and its transpose. So `y @ L @ y` is half the sum of
`(y[i] - y[j])**2` over the directed edges, which needs no shuffle, and D is the diagonal of L.
"""

from functools import partial

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph, edges_of
from dask_dimred.graph.quadratic_form import QuadraticForm, write_constraints
from dask_dimred.storage.tables import Layout, Table

# An edge's constraint while its batch is written or multiplied, and once it is stored.
ROOM_PER_EDGE, _STORED_BYTES_PER_EDGE = 128, 40


def normalised_laplacian(fit: GraphFit, graph: Stage[KnnGraph]) -> Stage[QuadraticForm]:
    """Declare the stage that gives the form of `L v = λ D v`."""
    cost = fit.cost(_STORED_BYTES_PER_EDGE * fit.n_rows * fit.k, room=fit.budget.temporaries)
    return Stage("laplacian", _laplacian, graph, cost=cost)


def _laplacian(graph: KnnGraph) -> QuadraticForm:
    step = partial(_differences, graph.table, graph.index.n_rows)
    tasks = for_each("laplacian", step, list(zip(range(len(graph.batches)))))
    return QuadraticForm.of(graph, tasks.run(lazy=graph.table.lazy), normalised=True)


def _differences(table: Table, n_rows: int, segment: int) -> dict[str, Layout]:
    ends = np.column_stack(edges_of(table, segment)[:2])
    coefficients = np.tile([0.5**0.5, -(0.5**0.5)], (len(ends), 1))
    return write_constraints(table.files, segment, n_rows, ends, coefficients)
