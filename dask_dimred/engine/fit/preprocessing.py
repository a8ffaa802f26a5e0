"""Carrying out a recipe: on training data, which it learns from, and again on new data."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.notices import Notice
from dask_dimred.cluster.shared_tables import table_of
from dask_dimred.engine.compute.block_sources import Region
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.places import Places, naming
from dask_dimred.engine.data.preprocessing.recipe import MEDIAN, NOT_COUNTS, Preprocessing
from dask_dimred.engine.data.preprocessing.steps import Steps, apply_steps
from dask_dimred.engine.data.preprocessing.times import CLIMATOLOGIES, calendar_of, periods_of
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.engine.fit.census import Census, median_total, take_census, take_totals
from dask_dimred.engine.fit.deviations import TOTAL_VARIANCE, take_divisors
from dask_dimred.engine.fit.variable_genes import Choice, choose_genes
from dask_dimred.errors import InputError, warn, warn_of_difference
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array, Block, result_dtype
from dask_dimred.numerics.counts import row_squares, row_totals
from dask_dimred.numerics.dispersion import Holds
from dask_dimred.numerics.moments import Moments
from dask_dimred.storage.tables import Table

logger = logging.getLogger(__name__)

_LEAP_DAY = 365
_UP_TO_THE_CHOICE = {"normalize_total", "log1p", "var_mask", "highly_variable"}


def check_suits(matrix: Matrix, recipe: Preprocessing) -> Array | None:
    """Refuse steps that the data do not suit, reading only the times. Give the rows' periods."""
    if matrix.sparse and (recipe.climatology or recipe.missing != "raise"):
        raise InputError(
            "`climatology` and `missing` are for dense data, and X is sparse. Drop them."
        )
    if recipe.climatology is None:
        return None
    periods = periods_of(matrix.source.samples, recipe.climatology)
    if recipe.means is None:
        return periods
    calendar = calendar_of(matrix.source.samples.domain)
    if recipe.climatology == "daily" and [calendar, recipe.calendar].count("360_day") == 1:
        raise InputError(
            f"The model's daily climatology is in the {recipe.calendar} calendar, and X in the "
            f"{calendar} one. Convert X with xarray's convert_calendar, or use a monthly one."
        )
    unseen = np.isnan(np.fmax.reduce(recipe.means, axis=1))
    if unseen.size > _LEAP_DAY and unseen[_LEAP_DAY]:
        periods = periods.clip(max=_LEAP_DAY - 1)
    if (lacking := np.unique(periods[unseen[periods]]) + 1).size:
        which = f"{CLIMATOLOGIES[recipe.climatology][2]} {np.array2string(lacking, threshold=12)}"
        if recipe.periods is None or not np.isin(lacking - 1, recipe.periods).all():
            raise InputError(
                f"The model's climatology lacks {which} of the year, which X has. Fit on a "
                "time_range with a whole year, or narrow that of X."
            )
        warn(
            f"The training data were all missing in {which} of the year, so the results there are "
            "NaN. Fit on data that cover it, if X has values then."
        )
    return periods


def _has_whole_rows(matrix: Matrix) -> bool:
    """Tell whether blocks with every column cost nothing extra."""
    if isinstance(matrix.data, StoredMatrix):
        chunks = matrix.data.finest
        return (
            len(chunks.widths) == 1 or chunks.grown("rows", 0).block_bytes < settings.block_size()
        )
    return not matrix.lazy or matrix.data.numblocks[1] == 1


def _totals(block: Block, region: Region) -> Array:
    return row_totals(block, region.rows, region.columns)


def _squares(block: Block, region: Region) -> Array:
    return row_squares(block)


def _table(matrix: Matrix, arrays: dict[str, Array]) -> Table:
    return table_of(arrays, lazy=matrix.lazy)


def _with_periods(recipe: Preprocessing, census: Census, periods: Array) -> Preprocessing:
    assert recipe.climatology is not None
    sizes = np.bincount(periods[census.present])
    if (alone := np.flatnonzero(sizes[:_LEAP_DAY] == 1) + 1).size:  # a few years have one leap day
        word = CLIMATOLOGIES[recipe.climatology][2]
        which = f"{alone.size} {word}s of the year have"
        which = which if alone.size > 1 else f"A {word} of the year has"
        coarser = " use climatology='monthly'," * (recipe.climatology == "daily")
        # A few such, as where a leap year shifts the days of a season, spoil little.
        (warn if 2 * alone.size > np.count_nonzero(sizes) else warn_of_difference)(
            f"{which} a single sample, which the climatology turns into zeros: {word} "
            f"{np.array2string(alone, threshold=12)}. Give several whole years,{coarser} or leave "
            "out `climatology`."
        )
    return replace(recipe, periods=np.unique(periods), means=census.means)


def _learnt(
    recipe: Preprocessing, census: Census, periods: Array | None, places: Places
) -> Preprocessing:
    unsteady = census.unsteady
    if periods is not None and recipe.periods is not None:  # the model says which cells count
        return _with_periods(recipe, census, periods)
    if recipe.missing == "raise":
        census.check_steady(places)
    elif recipe.missing == "drop":
        if unsteady.size == np.count_nonzero(census.counts):
            raise InputError(
                f"Each of the {unsteady.size:,} cells with values is missing in some sample, so "
                "missing='drop' would leave none. Use missing='fill'."
            )
        recipe = replace(recipe, dropped=unsteady)
    if unsteady.size:
        done = "left out" if recipe.missing == "drop" else "filled with their means"
        logger.info("%s cells are missing in some samples, and are %s", f"{unsteady.size:,}", done)
    if periods is not None and recipe.climatology:
        recipe = _with_periods(recipe, census, periods)
    return replace(recipe, means=census.means) if recipe.missing == "fill" else recipe


def _for_columns(recipe: Preprocessing, width: int, dtype: np.dtype[Any]) -> dict[str, Array]:
    arrays, means = {}, recipe.means
    if recipe.climatology and means is not None:
        arrays["means"] = means.ravel()
    if recipe.missing == "fill" and means is not None:
        arrays["filling"] = 0 * np.fmax.reduce(means, axis=0) if recipe.climatology else means[0]
    if any(own is not None for own in (recipe.weights, recipe.dropped, recipe.variable_divisors)):
        factors = np.ones(width) if recipe.weights is None else np.array(recipe.feature_weights)
        if recipe.dropped is not None:
            factors[recipe.dropped] = np.nan
        arrays["factors"] = factors / recipe.feature_divisors
    return {name: values.astype(dtype, copy=False) for name, values in arrays.items()}


def _first_steps(matrix: Matrix, recipe: Preprocessing) -> Steps:
    """Give those that need nothing from a pass."""
    kept = None if recipe.var_mask is None else BitMask.of(recipe.var_mask)
    width = kept.count if kept else matrix.n_features
    dtype = np.dtype(result_dtype(matrix.dtype))
    steps = Steps(dtype, width, None, recipe.log1p, kept, _table(matrix, {}))
    own = matrix.source.recipe
    told = own is not None and own.features.logged
    if recipe.normalize_total is None or not recipe.log1p or told:
        return steps
    return replace(steps, not_counts=Notice(NOT_COUNTS))


def _with_steps(matrix: Matrix, recipe: Preprocessing, steps: Steps) -> Matrix:
    names, mask = recipe.features.names, recipe.var_mask
    names = names if names is None or mask is None else names[mask]
    samples = replace(matrix.source.samples, gaps=matrix.gaps or recipe.missing != "raise")
    changes = {"samples": samples, "names": names, "recipe": recipe, "raw": matrix.data}
    with naming(matrix):  # rows in memory are prepared now
        return matrix.with_data(apply_steps(matrix.data, steps), prepared=True, **changes)


def outline(matrix: Matrix, recipe: Preprocessing) -> Matrix:
    """Give a matrix of the prepared shape, type and names, for checks that read no values."""
    check_suits(matrix, recipe)
    if not _is_choosing(recipe):
        return _with_steps(matrix, recipe, _first_steps(matrix, recipe)) if recipe.steps else matrix
    # Any genes will do for the shape, and any moments for a plan to see that it needs no pass.
    among = np.ones(matrix.n_features, bool) if recipe.var_mask is None else recipe.var_mask
    recipe = replace(recipe, var_mask=among & (among.cumsum() <= recipe.highly_variable))
    found = _with_steps(matrix, recipe, _first_steps(matrix, recipe))
    measured = recipe.normalize_total != MEDIAN or not _has_whole_rows(matrix)
    some = Moments(found.data.shape[0], *np.ones((2, found.n_features)))
    return _knowing(found, recipe, some if measured else None)


def _knowing(prepared: Matrix, recipe: Preprocessing, moments: Moments | None) -> Matrix:
    """Pass on the moments of the chosen genes, unless a later step changes their values."""
    if prepared.source.stored and set(recipe.steps) <= _UP_TO_THE_CHOICE:
        prepared.source.stored.moments = moments
    return prepared


def passes_to_prepare(matrix: Matrix, recipe: Preprocessing) -> list[str]:
    """Name the passes that `prepare` would take."""
    whole, names = _has_whole_rows(matrix), []
    unknown = recipe.total is None and recipe.normalize_total == MEDIAN
    if recipe.normalize_total is not None and (not whole or (unknown and not _is_choosing(recipe))):
        names.append("row-totals")
    if _is_choosing(recipe):
        names.append("variable-genes")
    if _is_learning(recipe) or (recipe.missing == "fill" and not whole):
        names.append("census")
    if recipe.variable_scale and recipe.variable_divisors is None:
        names.append(TOTAL_VARIANCE)
    if recipe.normalize and not whole:
        names.append("row-lengths")
    return names


def _is_choosing(recipe: Preprocessing) -> bool:
    return recipe.highly_variable is not None and recipe.gene_statistics is None


def _chosen(matrix: Matrix, recipe: Preprocessing, arrays: dict[str, Array]) -> Choice:
    """The pass normalises whole rows itself. Parts of rows need the totals in `arrays`."""
    holds: Holds = "normalised" if recipe.log1p else "logarithms"
    so_far, before = matrix.with_data(matrix.data), Preprocessing(recipe.features)
    if arrays:
        steps = replace(_first_steps(matrix, before), operands=_table(matrix, arrays))
        so_far = _with_steps(matrix, before, replace(steps, total=recipe.total))
    elif recipe.normalize_total is not None:
        holds = "counts"
    choice = choose_genes(so_far, recipe, holds)
    matrix.passes = so_far.passes
    return choice


def _is_learning(recipe: Preprocessing) -> bool:
    if recipe.climatology is not None or recipe.missing == "fill":
        return recipe.means is None
    return recipe.missing == "drop" and recipe.dropped is None


def prepare(matrix: Matrix, recipe: Preprocessing) -> Matrix:
    """Apply the steps to raw rows, after any passes that they need first.

    The result's recipe is complete: it has what a new one had yet to learn.
    """
    if not recipe.steps:
        return matrix
    periods, whole = check_suits(matrix, recipe), _has_whole_rows(matrix)
    arrays, passes, moments = {}, passes_to_prepare(matrix, recipe), None
    if "row-totals" in passes:
        arrays["totals"] = take_totals(matrix, "row-totals", _totals)
    if recipe.total is None and recipe.normalize_total not in (None, MEDIAN):
        recipe = replace(recipe, total=float(recipe.normalize_total or 0))
    elif recipe.total is None and arrays:
        recipe = replace(recipe, total=median_total(arrays["totals"]))
    arrays = {} if whole else arrays
    if "variable-genes" in passes:
        choice = _chosen(matrix, recipe, arrays)
        recipe, moments = choice.recipe, choice.moments
    steps = _first_steps(matrix, recipe)
    steps = replace(steps, total=recipe.total, whole_rows=whole and recipe.total is not None)

    fill, learning = recipe.missing == "fill", _is_learning(recipe)
    if "census" in passes:
        so_far = _with_steps(matrix, recipe, replace(steps, operands=_table(matrix, arrays)))
        if learning and recipe.climatology:
            census = take_census(so_far, periods, CLIMATOLOGIES[recipe.climatology][1])
            recipe = replace(recipe, calendar=calendar_of(matrix.source.samples.domain))
        else:
            census = take_census(so_far)
        matrix.passes = so_far.passes
        recipe = _learnt(recipe, census, periods, Places.of(so_far)) if learning else recipe
        arrays |= {"present": census.present} if fill and not whole else {}
    arrays |= _for_columns(recipe, steps.width, steps.dtype)
    arrays |= {} if periods is None else {"periods": periods}
    whole_rows = steps.whole_rows or (whole and (fill or recipe.normalize is not None))
    steps = replace(steps, operands=_table(matrix, arrays), whole_rows=whole_rows)
    if TOTAL_VARIANCE in passes:
        so_far = _with_steps(matrix, recipe, steps)
        recipe = replace(recipe, variable_divisors=take_divisors(so_far, recipe))
        arrays |= _for_columns(recipe, steps.width, steps.dtype)
        steps, matrix.passes = replace(steps, operands=_table(matrix, arrays)), so_far.passes
    if "row-lengths" in passes:
        so_far = _with_steps(matrix, recipe, steps)
        arrays["lengths"] = np.sqrt(take_totals(so_far, "row-lengths", _squares))
        steps, matrix.passes = replace(steps, operands=_table(matrix, arrays)), so_far.passes
    prepared = _with_steps(matrix, recipe, replace(steps, unit_length=recipe.normalize is not None))
    return _knowing(prepared, recipe, moments)


def record_of(matrix: Matrix) -> Preprocessing | None:
    """Give what a model keeps of how its training data were opened."""
    source = matrix.source
    if source.own_climatology and not (source.recipe and source.recipe.climatology):
        raise InputError(
            "own_climatology is for data that meet a fitted model, and subtracts nothing in a fit. "
            "Open the training data with climatology='monthly' or 'daily'."
        )
    lost = source.prepared and source.recipe is None
    return Preprocessing.of(matrix.features, lost=True) if lost else source.recipe
