"""The connected components of a kNN graph, with its edges taken both ways."""

from dataclasses import dataclass, replace

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.numerics.blocks import Array, spans
from dask_dimred.numerics.graph import number_trees, unite
from dask_dimred.numerics.search.pairs import frozen
from dask_dimred.storage.tables import Table

MOST_COMPONENTS = 100_000

# A row's label, and whether it is listed, as computed and as written.
_BYTES_PER_ROW = 10
_SIZES_SHOWN = 8


@dataclass(frozen=True)
class ConnectedComponents:
    """Which rows hang together.

    Attributes
    ----------
    table : Table
        `labels` has each position's component, and `listed` whether it is some row's neighbour.
    sizes : ndarray
        By component. Beyond `MOST_COMPONENTS`, those of the largest.
    """

    table: Table
    count: int
    sizes: Array

    def __str__(self) -> str:
        largest = ", ".join(f"{size:,}" for size in np.sort(self.sizes)[::-1][:_SIZES_SHOWN])
        rows = f"{largest}{' and fewer' * (self.count > _SIZES_SHOWN)} rows"
        return f"The neighbour graph has {self.count:,} connected components, of {rows}"


def connected_components(fit: GraphFit, graph: Stage[KnnGraph]) -> Stage[ConnectedComponents]:
    """Declare one task, which holds a label for each row and one batch of edges at a time."""
    cost = fit.cost(
        _BYTES_PER_ROW // 2 * fit.n_rows,
        task_memory=fit.budget.temporaries + _BYTES_PER_ROW * fit.n_rows,
        remedy="fit on fewer rows, and transform the others",
    )
    return Stage("find-components", _find, graph, cost=cost)


def _find(graph: KnnGraph) -> ConnectedComponents:
    table = graph.table
    (found,) = for_each("find-components", _union_find, [(table,)]).run(lazy=table.lazy)
    # A handle that comes back from a worker does not keep its files alive.
    return replace(found, table=Table(table.files, found.table.layouts))


def _union_find(table: Table) -> ConnectedComponents:
    edges = table.layouts["degrees"].edges
    labels, listed = np.arange(edges[-1], dtype=np.int32), np.zeros(edges[-1], np.uint8)
    for segment, first in enumerate(edges[:-1].tolist()):
        degrees, targets = map(frozen, table.segments(("degrees", "targets"), segment))
        unite(labels, first, degrees, targets)
        listed[targets] = 1
    count = number_trees(labels)
    sizes = np.zeros(count, np.int32)
    for rows in spans(labels.size, 2**20):
        np.add.at(sizes, labels[rows], np.int32(1))
    if count > MOST_COMPONENTS:
        sizes = np.sort(sizes)[-_SIZES_SHOWN:].copy()
    stored = Table(table.files, {}).extended({"labels": labels, "listed": listed})
    return ConnectedComponents(stored, count, sizes)
