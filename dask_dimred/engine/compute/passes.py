"""Passes: reading every block once, to reduce it to a small result."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.execution import compute
from dask_dimred.cluster.layers import task_name
from dask_dimred.engine.compute.block_sources import Region
from dask_dimred.engine.compute.grid import Grid, cut
from dask_dimred.engine.compute.reductions import Reduction, fold
from dask_dimred.engine.compute.screening import Survey
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.places import naming
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array


@dataclass(frozen=True)
class Pass:
    """A result for each group of blocks, and the columns that are NaN in every row."""

    results: list[Any]
    n_rows: int
    left_out: Array

    @property
    def result(self) -> Any:
        """The result of a pass with one group."""
        (only,) = self.results
        return only


def compute_groups(
    grid: Grid,
    reduction: Reduction,
    groups: Sequence[Sequence[Region]],
    left_out: Array | None = None,
) -> list[Any]:
    """Bring the merged result of each group of regions to the client."""
    name = task_name(reduction.name)
    keyed = {(name, index): regions for index, regions in enumerate(groups)}
    folding = fold(grid, reduction, keyed, left_out, lazy=False)
    grid.matrix.passes += 1
    title = f"{reduction.name} (pass {grid.matrix.passes})"
    where = {"lazy": grid.matrix.lazy, "threaded": grid.budget.threads > 1}
    with naming(grid.matrix):
        return compute(
            folding.graph, list(keyed), title, folding.readers, folding.n_readers, **where
        )


def run_pass(
    grid: Grid, reduction: Reduction, groups: Sequence[Sequence[Region]] | None = None
) -> Pass:
    """Run a reduction on every block, and merge its results: all of them, or within each group.

    Each pass is a computation of its own. In one graph with the next, Dask would keep the input.
    """
    surveys, results = zip(*compute_groups(grid, reduction, groups or [grid.regions]), strict=True)
    with naming(grid.matrix):
        n_rows, left_out = reduce(Survey.merge, surveys).conclude(grid.matrix.n_features)
    return Pass(list(results), n_rows, left_out)


def screen_rows(matrix: Matrix) -> None:
    """Refuse NaN and infinity now, in a pass that does nothing else."""
    grid = cut(matrix, current_budget(lazy=matrix.lazy), "any")
    run_pass(grid, Reduction("screen-rows", np.ndim, operator.or_))


def count_rows(matrix: Matrix) -> int:
    """Give the number of rows. If it is unknown, learn it, which costs a pass."""
    if matrix.n_rows is None:
        matrix.data = matrix.data.copy().compute_chunk_sizes()
        matrix.passes += 1
    if not matrix.n_rows:
        raise InputError("X has no rows. Check the selection that made it.")
    return matrix.n_rows
