"""The distances from all rows to the landmarks, as a stored matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.numerics.blocks import Array, even, ranges
from dask_dimred.storage.tables import Table

BATCH_TILES = 3


def batches_of(n: int, m: int, budget: Budget) -> list[slice]:
    """Cut n rows of distances to m landmarks, for tasks that also hold them as a kernel."""
    return ranges(even(n, max(1, BATCH_TILES * budget.tile // (16 * m))))


@dataclass(frozen=True)
class DistanceTable:
    """The arrays `names` of a table, side by side, with a column for each landmark.

    With `of_kernel`, it holds kernel values in place of distances.
    """

    table: Table
    names: Sequence[str]
    of_kernel: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        shapes = [self.table.layouts[name].shape for name in self.names]
        return shapes[0][0], sum(shape[1] for shape in shapes)

    def batches(self, budget: Budget) -> list[slice]:
        return batches_of(*self.shape, budget)

    def read(self, rows: slice) -> Array:
        return np.hstack(self.table.read_all(self.names, rows.start, rows.stop))
