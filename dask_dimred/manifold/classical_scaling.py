"""Classical scaling of all rows, from a table of their distances to the landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE
from dask_dimred.errors import warn
from dask_dimred.graph.distance_table import DistanceTable
from dask_dimred.numerics.blocks import Array, Tiling, spans
from dask_dimred.numerics.manifold.scaling import MATRICES_ALIVE, Axes, Basis, summary
from dask_dimred.numerics.moments import Scatter
from dask_dimred.storage.scratch import MemoryFiles
from dask_dimred.storage.tables import Table


@dataclass(frozen=True)
class Scaling:
    """Principal axes, which give the scores of each batch of rows from their distances."""

    distances: DistanceTable
    axes: Axes
    batches: Sequence[slice]

    def scores(self, rows: slice) -> Array:
        return self.axes.place(as_kernel(self.distances.read(rows), self.distances.of_kernel))


def as_kernel(distances: Array, already: bool = False) -> Array:
    """Give kernel values in float64, which the `distances` may `already` be."""
    if already:
        return distances.astype(np.float64, copy=False)
    values = np.square(distances, dtype=np.float64)
    values *= -0.5
    return values


def basis_of(between_landmarks: Array, k: int) -> Basis:
    return Basis.of(as_kernel((between_landmarks + between_landmarks.T) / 2), k)


def scale_rows(
    distances: DistanceTable,
    basis: Basis,
    k: int | None,
    budget: Budget,
    skipped: Sequence[int] = (),
) -> Scaling:
    """Find k axes within what the landmarks span, from the scatter of the rows not `skipped`."""
    (n, m), batches, lazy = distances.shape, distances.batches(budget), distances.table.lazy
    if m == n or not basis.rank:
        return Scaling(distances, basis.axes(k), batches)
    operands = Table(MemoryFiles(), {})
    if basis.projection is not None:
        operands = operands.extended({"onto": basis.projection})
    step = partial(_scatter, distances, for_workers(operands) if lazy else operands, budget.tile)
    work = []
    for rows in batches:
        own = np.array([at - rows.start for at in skipped if rows.start <= at < rows.stop], int)
        if own.size < rows.stop - rows.start:
            work.append((rows, own))
    (of_all,) = for_each("distance-scatter", step, work).merged(Scatter.merge).run(lazy=lazy)
    return Scaling(distances, basis.axes(k, basis.along_directions(of_all)), batches)


def _scatter(
    distances: DistanceTable, operands: Table, tile_bytes: int, rows: slice, skipped: Array
) -> Scatter:
    onto = operands.read("onto") if "onto" in operands else None
    kept = np.delete(distances.read(rows), skipped, axis=0)
    n, m = kept.shape
    height = Tiling(np.float64, tile_bytes).rows(m)
    tiles = (as_kernel(kept[own], distances.of_kernel) for own in spans(n, height))
    return summary(tiles, m, onto, np.float64)


def report_null_components(eigenvalues: Array) -> None:
    found = int(np.count_nonzero(eigenvalues))
    if found < eigenvalues.size:
        warn(
            f"Only {found:,} of the {eigenvalues.size:,} components have a positive eigenvalue, "
            "and the others are zero in every row. Ask for fewer components."
        )


# What `basis_of` and `scale_rows` cost, for m landmarks among n rows.


def task_bytes(m: int, n: int, budget: Budget) -> int:
    return budget.temporaries + (m < n) * (PARTIALS_ALIVE + 2) * 8 * m**2


def client_bytes(m: int) -> int:
    return (MATRICES_ALIVE + 1) * 8 * m**2


def fits(n: int, budget: Budget, m: int) -> bool:
    return task_bytes(m, n, budget) <= budget.task and 2 * client_bytes(m) <= budget.client
