"""The deviation of each feature, and of each variable as a whole, for `variable_scale`."""

from functools import partial

import numpy as np

from dask_dimred.engine.compute.grid import cut
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.fit.census import budget_for, run_unscreened
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block, Tiling
from dask_dimred.numerics.boxes import in_order
from dask_dimred.numerics.comoments import lengths
from dask_dimred.numerics.moments import Moments, moments

TOTAL_VARIANCE = "total-variance"


def _measure(block: Block, tiling: Tiling) -> list[Moments]:
    """Leave out the missing samples. A column with another gap gets NaN."""
    if isinstance(block, np.ndarray) and (absent := np.isnan(block).all(axis=1)).any():
        block = block[~absent]
    return [moments(block, tiling)] if block.shape[0] else []


def _merge(earlier: list[Moments], later: list[Moments]) -> list[Moments]:
    return [earlier[0].merge(later[0])] if earlier and later else earlier or later


def take_deviations(matrix: Matrix, name: str) -> Array:
    """Give each column's standard deviation in one pass; NaN if it is constant or has gaps."""
    budget = budget_for(matrix)
    grid = cut(matrix, budget, "any", budget.task // 3)
    step = partial(_measure, tiling=Tiling(np.float64, budget.tile))
    reduction = Reduction(name, step, _merge, 16 * max(grid.widths), screened=False)
    stripes = run_unscreened(grid, reduction, grid.stripes, 32 * matrix.n_features)
    deviations = [
        lengths(found[0]) / np.sqrt(max(1, found[0].count - 1)) if found else np.full(width, np.nan)
        for found, width in zip(stripes, grid.widths, strict=True)
    ]
    return in_order(np.concatenate(deviations), grid.columns)


def take_divisors(prepared: Matrix, recipe: Preprocessing) -> Array:
    """Give the root of the summed variance of each variable's features, in one pass."""
    variances = take_deviations(prepared, TOTAL_VARIANCE) ** 2
    totals = np.array([np.nansum(variances[span]) for span in recipe.variable_spans])
    for own, total in zip(recipe.features.variables or [recipe.features], totals, strict=True):
        if not 0 < total < np.inf:
            raise InputError(
                f"variable_scale cannot divide {own.name or 'X'} by its variance, which is "
                f"{total:g} in the cells without gaps. Leave it out, or fill them with "
                "missing='fill'."
            )
    return np.sqrt(totals)
