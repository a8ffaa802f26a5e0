"""Classical scaling of all rows from a table of their distances to the landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE
from dask_dimred.numerics.blocks import Array, even, ranges
from dask_dimred.numerics.manifold.scaling import MATRICES_ALIVE, Axes, Basis, summary
from dask_dimred.numerics.moments import Scatter
from dask_dimred.storage.scratch import MemoryFiles
from dask_dimred.storage.tables import Table


def as_kernel(distances: Array) -> Array:
    values = np.square(distances, dtype=np.float64)
    values *= -0.5
    return values


def basis_of(between_landmarks: Array, k: int) -> Basis:
    return Basis.of(as_kernel((between_landmarks + between_landmarks.T) / 2), k)


def task_bytes(m: int, n: int, budget: Budget) -> int:
    return budget.temporaries + (m < n) * (PARTIALS_ALIVE + 2) * 8 * m**2


def client_bytes(m: int) -> int:
    return (MATRICES_ALIVE + 1) * 8 * m**2


def fits(n: int, budget: Budget, m: int) -> bool:
    return task_bytes(m, n, budget) <= budget.task and 2 * client_bytes(m) <= budget.client


@dataclass(frozen=True)
class Distances:
    """The arrays `names` of a table, side by side, with a column for each landmark."""

    table: Table
    names: Sequence[str]

    @property
    def shape(self) -> tuple[int, int]:
        shapes = [self.table.layouts[name].shape for name in self.names]
        return shapes[0][0], sum(shape[1] for shape in shapes)

    def parts(self, budget: Budget) -> list[slice]:
        n, m = self.shape
        return ranges(even(n, max(1, 3 * budget.tile // (16 * m))))

    def read(self, rows: slice) -> Array:
        return np.hstack([self.table.read(name, rows.start, rows.stop) for name in self.names])

    def place(self, axes: Axes, rows: slice) -> Array:
        return axes.place(as_kernel(self.read(rows)))

    def scores(self, axes: Axes, dtype: Any, rows: slice) -> tuple[Array]:
        return (self.place(axes, rows).astype(dtype),)

    def _summarise(self, operands: Table, tile_bytes: int, rows: slice, skipped: Array) -> Scatter:
        onto = operands.read("onto") if "onto" in operands else None
        return summary(as_kernel(np.delete(self.read(rows), skipped, axis=0)), onto, tile_bytes)

    def axes(self, basis: Basis, k: int, budget: Budget, skipped: Sequence[int] = ()) -> Axes:
        """Find the axes of all rows but the `skipped` ones."""
        n, m = self.shape
        if m == n or not basis.rank:
            return basis.axes(k)
        operands = Table(MemoryFiles(), {})
        if basis.projection is not None:
            operands = operands.extended({"onto": basis.projection})
        lazy = self.table.lazy
        step = partial(self._summarise, for_workers(operands) if lazy else operands, budget.tile)
        work = []
        for rows in self.parts(budget):
            own = np.array([at - rows.start for at in skipped if rows.start <= at < rows.stop], int)
            if own.size < rows.stop - rows.start:
                work.append((rows, own))
        tasks = for_each("distance-scatter", step, work)
        return basis.axes(k, *tasks.merged(Scatter.merge).run(lazy=lazy))
