"""The passes of LDA. Each task reads the labels of its own rows."""

import operator
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import compute_groups, run_pass
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction, pass_counts
from dask_dimred.engine.compute.stages import Cost, Counts
from dask_dimred.engine.compute.targets import TARGETS, target_segments
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.sums import Sums
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block, dense
from dask_dimred.numerics.supervised import classes
from dask_dimred.numerics.supervised.classes import ClassScatter
from dask_dimred.numerics.supervised.covariance import ledoit_wolf
from dask_dimred.numerics.supervised.discriminant import feature_scale, scaled_covariance
from dask_dimred.storage.tables import Table
from dask_dimred.supervised.faint import report_faint, separates
from dask_dimred.supervised.labels import Labels

COVARIANCES = "class-covariances"


def _partial_bytes(n_classes: int, width: int) -> int:
    return 8 * (n_classes + width) * (width + 1)


def products_bytes(n_classes: int, width: int) -> int:
    return 16 * (n_classes + 1) * width**2


def labelled_pass_counts(grid: Grid, partial_bytes: int = 0) -> Counts:
    labels = Counts(requests=grid.n_blocks + target_segments(grid.matrix.targets) - 1)
    return pass_counts(grid, Reduction("", _scatter, partial_bytes=partial_bytes)) + labels


def grid_and_cost(
    matrix: Matrix, budget: Budget, n_classes: int, more_bytes: int = 0
) -> tuple[Grid, Cost]:
    """Cut the matrix for these passes, and say what the first takes.

    The memory is enough for a later one whose result has `more_bytes`.
    """
    nbytes = _partial_bytes(n_classes, matrix.n_features)
    largest = nbytes + more_bytes
    grid = oriented(matrix, budget, "rows", (PARTIALS_ALIVE + 2) * largest)
    cost = Cost((1, 1), grid.memory, 7 * largest, remedy="reduce the features with PCA first")
    return grid, cost.counting(labelled_pass_counts(grid, nbytes))


def _codes(table: Table, rows: slice) -> Array:
    return table.read(TARGETS, rows.start, rows.stop)[:, 0]


def _scatter(table: Table, n_classes: int, tile: int, block: Block, rows: slice) -> ClassScatter:
    return classes.class_scatter(block, _codes(table, rows), n_classes, tile)


def _fourths(
    table: Table, tile: int, block: Block, rows: slice, means: Array, scale: Array
) -> float:
    return classes.fourth_powers(block, _codes(table, rows), means, scale, tile)


def _weighted(
    table: Table, tile: int, block: Block, rows: slice, means: Array, weights: Array
) -> Array:
    return classes.weighted_scatter(block, _codes(table, rows), means, weights, tile)


def _products(
    table: Table, tile: int, block: Block, rows: slice, means: Array, centre: Array
) -> Array:
    codes = _codes(table, rows)
    together = classes.class_products(block, np.minimum(codes, 0), centre[None], tile)
    return np.concatenate([classes.class_products(block, codes, means, tile), together])


def _labelled_rows(table: Table, _: int, block: Block, rows: slice) -> list[tuple[Array, Array]]:
    codes = _codes(table, rows)
    known = np.flatnonzero(codes >= 0)
    return [(dense(block[known]), codes[known])]


def _report_faint(matrix: Matrix, found: ClassScatter) -> None:
    n, within = found.counts.sum(), found.within.diagonal()
    centre = found.counts @ found.means / n
    offsets = found.means - centre
    squares = np.where(within > 0, within + found.counts @ offsets**2, 0)
    telling = (within > 0) & separates(found.counts[:, None] * offsets, squares)
    report_faint(matrix, np.sqrt(squares / n), centre, telling, ", or give `shrinkage` a number")


def check_scatter(matrix: Matrix, found: ClassScatter, standardised: bool) -> None:
    """Refuse a scatter that has no discriminant, and warn of features that would spoil it."""
    if not np.isfinite(found.within).all():
        raise InputError("The squares of the values in X overflow. Scale X down first.")
    if not found.within.any():
        raise InputError(
            "The rows of each class are all equal, so no direction has a variance within the "
            "classes. Give several different samples of each class."
        )
    if standardised:
        _report_faint(matrix, found)


def class_sums(grid: Grid, labels: Labels) -> Sums:
    count = labels.classes.size
    step = partial(_scatter, labels.table, count, grid.budget.tile)
    nbytes = _partial_bytes(count, grid.matrix.n_features)
    reduction = Reduction("class-scatter", step, ClassScatter.merge, nbytes, position="rows")
    return Sums.of(run_pass(grid, reduction), grid.matrix, classes=labels.classes)


def scatter_pass(grid: Grid, labels: Labels, standardised: bool) -> Sums:
    sums = class_sums(grid, labels)
    check_scatter(grid.matrix, sums.totals, standardised)
    return sums


def _second_pass(
    name: str, work: Any, grid: Grid, labels: Labels, first: Sums, nbytes: int, **operands: Array
) -> Any:
    step = partial(work, labels.table, grid.budget.tile)
    reduction = Reduction(name, step, operator.add, nbytes, operands, "rows")
    return compute_groups(grid, reduction, [grid.regions], first.left_out)[0]


def shrinkage_pass(grid: Grid, labels: Labels, first: Sums) -> float:
    """Estimate one shrinkage, for the standardised rows of all classes together."""
    found, scale = first.totals, feature_scale(first.totals)
    operands = {"means": found.means, "scale": scale}
    fourths = _second_pass("estimate-shrinkage", _fourths, grid, labels, first, 0, **operands)
    return ledoit_wolf(scaled_covariance(found, scale), found.counts.sum(), fourths)


def weighted_pass(grid: Grid, labels: Labels, first: Sums, priors: Array) -> Array:
    """Average the classes' covariances by the priors, without holding one for each class."""
    found = first.totals
    operands = {"means": found.means, "weights": priors / found.counts}
    return _second_pass(
        COVARIANCES, _weighted, grid, labels, first, found.within.nbytes, **operands
    )


def products_pass(grid: Grid, labels: Labels, first: Sums) -> Array:
    """Give the `class_products`, and last those of all labelled rows as one class."""
    found, nbytes = first.totals, products_bytes(*first.totals.means.shape)
    operands = {"means": found.means, "centre": found.centre(found.counts / found.counts.sum())}
    return _second_pass(COVARIANCES, _products, grid, labels, first, nbytes, **operands)


def gathering_pass(grid: Grid, labels: Labels, first: Sums) -> tuple[Array, Array]:
    """Bring the labelled rows and their codes to the client."""
    rows, codes = zip(
        *_second_pass(COVARIANCES, _labelled_rows, grid, labels, first, 0), strict=True
    )
    return np.concatenate(rows, dtype=np.float64), np.concatenate(codes)
