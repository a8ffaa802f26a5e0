"""Choosing the highly variable genes, in one pass that also measures what later steps need."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.engine.compute.block_sources import Region
from dask_dimred.engine.compute.grid import cut
from dask_dimred.engine.compute.passes import run_pass
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.fit.census import budget_for, median_total
from dask_dimred.engine.fit.running import run
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics import dispersion
from dask_dimred.numerics.blocks import Block
from dask_dimred.numerics.dispersion import Expression, Holds
from dask_dimred.numerics.moments import Moments, side_by_side

# Two means and two sums of squares.
_GENE_BYTES = 32


@dataclass(frozen=True)
class Choice:
    """A recipe with its genes, and the moments of their logarithms if the pass could tell."""

    recipe: Preprocessing
    moments: Moments | None


def _expression(block: Block, region: Region, **how: Any) -> Expression:
    return dispersion.expression(block, region.rows, region.columns, **how)


def _measure(matrix: Matrix, holds: Holds, total: float | None) -> list[Expression]:
    """Give the result for each stripe."""
    budget, (n, d) = budget_for(matrix), matrix.data.shape
    copies = holds == "logarithms" or (matrix.sparse and matrix.dtype.kind != "f")
    reserve = copies * 2 * budget.task // 3 + PARTIALS_ALIVE * _GENE_BYTES * d
    grid = cut(matrix, budget, "rows" if holds == "counts" else "any", reserve, patches=False)
    step = partial(_expression, holds=holds, total=total, tile_bytes=budget.tile)
    totals = 32 * n * (holds == "counts" and total is None)
    size = _GENE_BYTES * max(grid.widths)
    reduction = Reduction("variable-genes", step, Expression.merge, size, position="region")
    cost = Cost((1, 1), grid.memory, totals + 4 * _GENE_BYTES * d, remedy="select fewer rows")
    with matrix:
        stage = Stage(reduction.name, run_pass, grid, reduction, grid.stripes, cost=cost)
        return run(stage, budget, matrix).results


def choose_genes(matrix: Matrix, recipe: Preprocessing, holds: Holds) -> Choice:
    """Choose among the genes that `var_mask` keeps. The matrix has all that are stored."""
    assert recipe.highly_variable is not None
    stripes, wanted = _measure(matrix, holds, recipe.total), recipe.highly_variable
    linear = side_by_side([own.linear for own in stripes])
    if median := holds == "counts" and recipe.total is None:
        total = median_total(np.concatenate(stripes[0].totals))
        recipe, linear = replace(recipe, total=total), dispersion.scaled(linear, total)
    looks_logged = any(own.fractions for own in stripes) and np.isfinite(linear.mean).all()
    if holds == "logarithms" and not looks_logged:
        raise InputError(
            "highly_variable comes after log1p, and the values of X do not look like logarithms. "
            "For counts, add normalize_total and log1p."
        )
    among = np.ones(linear.mean.size, bool) if recipe.var_mask is None else recipe.var_mask
    spread, scores = dispersion.dispersions(linear), np.full(among.size, np.nan)
    scores[among] = dispersion.normalised(spread[among], linear.mean[among])
    chosen = dispersion.highest(scores, wanted)
    if not chosen.any():
        raise InputError("No gene of X varies, so highly_variable would leave none. Check X.")
    if chosen.sum() < wanted:
        warn(
            f"highly_variable is {wanted:,}, and only {chosen.sum():,} genes vary. Those are kept."
        )
    statistics = np.array([linear.mean, spread, scores])
    recipe = replace(recipe, var_mask=chosen, gene_statistics=statistics)
    if median:
        return Choice(recipe, None)
    logged = side_by_side([own.logged for own in stripes])
    return Choice(recipe, Moments(logged.count, logged.mean[chosen], logged.squares[chosen]))
