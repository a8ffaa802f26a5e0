"""A random share of the rows as a matrix of its own. No process holds all their numbers."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.batches import map_batches
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.source import Source
from dask_dimred.numerics.blocks import Array, Block, ranges, spans

# Each run of so many rows has its own stream of random numbers, so the chunking does not matter.
_RUN = 2**14


@dataclass(frozen=True)
class Subset:
    n_rows: int
    share: float
    seed: int

    def within(self, rows: slice | range) -> Array:
        """Give the numbers of the chosen rows in a range."""
        found = [np.empty(0, np.int64)]
        for run in range(rows.start // _RUN, -(-rows.stop // _RUN)):
            draws = np.random.default_rng([self.seed, 13, self.n_rows, run]).random(_RUN)
            found.append(run * _RUN + np.flatnonzero(draws < self.share))
        numbers = np.concatenate(found)
        return numbers[(rows.start <= numbers) & (numbers < rows.stop)]

    def numbers_of(self, ascending: Array) -> Array:
        """Turn row numbers in the subset into those among all rows."""
        found, seen = [], 0
        for rows in spans(self.n_rows, 64 * _RUN):
            numbers = self.within(rows)
            own = slice(*np.searchsorted(ascending, [seen, seen + numbers.size]))
            found.append(numbers[ascending[own] - seen])
            seen += numbers.size
        return np.concatenate(found)

    def _pick(self, columns: Array, batch: Block, numbers: range | None) -> tuple[Block]:
        assert numbers is not None
        return (batch[self.within(numbers) - numbers.start][:, columns],)

    def of(self, matrix: Matrix, budget: Budget, left_out: Array) -> Any:
        """Give the chosen rows, without the columns `left_out`."""
        columns = np.setdiff1d(np.arange(matrix.n_features), left_out)
        pick, room = partial(self._pick, columns), budget.task // 4
        batches = map_batches(
            matrix, budget, "pick-rows", pick, left_out, height=2**20, reserve=room
        )
        heights = tuple(self.within(rows).size for rows in ranges(batches.heights))
        none = np.empty((0, columns.size), matrix.dtype)
        batches = replace(batches, heights=heights, source=Source(inputs=matrix.source.inputs))
        return batches.arrays([sp.csr_array(none) if matrix.sparse else none])[0]
