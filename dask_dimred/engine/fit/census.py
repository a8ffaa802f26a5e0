"""Passes that look at the values before any screening: what is missing, means, and totals."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.block_sources import Region
from dask_dimred.engine.compute.copying import through_copy
from dask_dimred.engine.compute.grid import Grid, cut, target_bytes
from dask_dimred.engine.compute.passes import compute_groups
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction
from dask_dimred.engine.compute.screening import FILL, MissingValueError
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.places import Places
from dask_dimred.engine.fit.running import run
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, result_dtype
from dask_dimred.numerics.boxes import numbers

# A count and a sum.
_TALLY_BYTES = 12


@dataclass(frozen=True)
class _Tally:
    """By period, each column's count and sum; and for some rows, bits that say they have values."""

    counts: dict[int, Array]
    sums: dict[int, Array]
    present: list[tuple[slice, Array]]

    def merge(self, other: "_Tally") -> "_Tally":
        def added(own: dict[int, Array], theirs: dict[int, Array]) -> dict[int, Array]:
            return own | theirs | {at: own[at] + theirs[at] for at in own.keys() & theirs.keys()}

        counts, sums = added(self.counts, other.counts), added(self.sums, other.sums)
        return _Tally(counts, sums, self.present + other.present)


def _tally(block: Array, region: Region, periods: Array | None = None) -> _Tally:
    assert region.rows is not None
    known = ~np.isnan(block)
    own = np.zeros(len(block), np.int16) if periods is None else periods[region.rows]
    counts, sums = {}, {}
    for period in np.unique(own).tolist():
        rows = slice(None) if periods is None else own == period
        counts[period] = known[rows].sum(axis=0, dtype=np.int32)
        sums[period] = block[rows].sum(axis=0, dtype=np.float64, where=known[rows])
    return _Tally(counts, sums, [(region.rows, np.packbits(known.any(axis=1)))])


@dataclass(frozen=True)
class Census:
    """What a dense matrix holds.

    Attributes
    ----------
    present : ndarray of bool
        Whether each row has any value.
    counts : ndarray of int
        The values in each column.
    means : ndarray of shape (n_periods, n_features)
        NaN where there is no value.
    """

    present: Array
    counts: Array
    means: Array

    @property
    def unsteady(self) -> Array:
        """The columns that are missing in some of the rows that are present, but not in all."""
        return np.flatnonzero((self.counts > 0) & (self.counts < self.present.sum()))

    def check_steady(self, places: Places) -> None:
        if (unsteady := self.unsteady).size:
            n, first = int(self.present.sum()), int(unsteady[0])
            every = unsteady.size == np.count_nonzero(self.counts)
            remedy = "Open X with missing='fill' to fill their gaps." if every else FILL
            raise MissingValueError(
                f"The mask of X changes from sample to sample: {unsteady.size:,} of the "
                f"{np.count_nonzero(self.counts):,} cells (features) with values are NaN in some "
                f"samples and not in others, such as {places.column(first)} in "
                f"{n - self.counts[first]:,} of {n:,} samples. {remedy}"
            )


def budget_for(matrix: Matrix) -> Budget:
    if matrix.lazy:
        check_cluster(matrix.source.inputs)
    return current_budget(lazy=matrix.lazy)


def run_unscreened(grid: Grid, reduction: Reduction, groups: Any, client_memory: int) -> list[Any]:
    cost = Cost((1, 1), grid.memory, client_memory, remedy="select fewer rows or features")
    stage = Stage(reduction.name, compute_groups, grid, reduction, groups, cost=cost)
    with grid.matrix:
        return run(stage, grid.budget, grid.matrix)


def _census_grid(matrix: Matrix, n_periods: int) -> Grid:
    """Cut along the chunks, unless the tallies of blocks so wide would not fit."""
    budget = budget_for(matrix)
    share = budget.task // 3  # for the tallies, and a block's mask and copy
    grid = cut(matrix, budget, "any", share)
    tallies = PARTIALS_ALIVE * _TALLY_BYTES * n_periods
    if tallies * max(grid.widths) <= share or not matrix.lazy:
        return grid
    column = matrix.data.shape[0] * matrix.dtype.itemsize
    nbytes = min(target_bytes(matrix, budget, share, 0), column * (share // tallies))
    return through_copy(matrix, budget, "columns", share, nbytes)


def _check_same_times(matrix: Matrix, counts: Array, n_present: int) -> None:
    """Merging variables with other times pads them with NaN, for which "drop" would drop all."""
    recipe = matrix.source.recipe
    if not recipe or recipe.missing == "fill" or matrix.source.absent_features != "raise":
        return
    for own, span in zip(recipe.features.variables, recipe.variable_spans, strict=False):
        if 0 < (most := counts[span].max(initial=0)) < n_present:
            raise MissingValueError(
                f"The times of the variables differ: {own.name!r} has values in at most {most:,} "
                f"of the {n_present:,} samples, in any cell. Select the times that all have, or "
                "fill the gaps with missing='fill'."
            )


def take_census(matrix: Matrix, periods: Array | None = None, n_periods: int = 1) -> Census:
    """Count and average the values in one pass. `periods` gives each row's group, from 0."""
    n, d = matrix.data.shape
    grid = _census_grid(matrix, n_periods)
    operands = {} if periods is None else {"periods": periods}
    size = _TALLY_BYTES * min(n_periods, max(grid.heights)) * max(grid.widths)
    reduction = Reduction("census", _tally, _Tally.merge, size, operands, "region", screened=False)
    memory = (_TALLY_BYTES + 16) * n_periods * d + n * (10 + len(grid.widths) // 8)
    present, counts = np.zeros(n, bool), np.zeros(d, np.int64)
    tallies = run_unscreened(grid, reduction, grid.stripes, memory)
    means = np.full((n_periods, d), np.nan, result_dtype(matrix.dtype))
    for columns, tally in zip(map(numbers, grid.columns), tallies, strict=True):
        for rows, bits in tally.present:
            present[rows] |= np.unpackbits(bits, count=rows.stop - rows.start).view(bool)
        for period, own in tally.counts.items():
            counts[columns] += own
            means[period, columns] = tally.sums[period] / np.where(own, own, np.nan)
    if not present.any():
        raise InputError("X is NaN everywhere. Check the step that made it.")
    _check_same_times(matrix, counts, int(present.sum()))
    return Census(present, counts, means)


def take_totals(matrix: Matrix, name: str, summed: Callable[..., Array]) -> Array:
    """Sum something over each row, in one pass: `summed(block, region)`."""
    grid = cut(matrix, budget_for(matrix), "any")
    reduction = Reduction(name, summed, operator.add, position="region", screened=False)
    return np.concatenate(run_unscreened(grid, reduction, grid.bands, 32 * matrix.data.shape[0]))


def median_total(totals: Array) -> float:
    if not totals.any():
        raise InputError(
            "Every row of X sums to zero, so there is nothing to normalise. Check `key`, and the "
            "selection of rows."
        )
    return float(np.median(totals[totals > 0]))
