"""Carrying out a recipe: on training data, which it learns from, and again on new data."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from dask_dimred import settings
from dask_dimred.cluster.notices import Notice
from dask_dimred.cluster.shared_tables import table_of
from dask_dimred.engine.data.data_arrays import is_labelled
from dask_dimred.engine.data.features import Features, check_features
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.preprocessing.recipe import LOGGED, MEDIAN, NOT_COUNTS, Preprocessing
from dask_dimred.engine.data.preprocessing.steps import Steps, apply_steps
from dask_dimred.engine.data.preprocessing.times import CLIMATOLOGIES, calendar_of, periods_of
from dask_dimred.engine.data.readers.decoding import AS_FORMAT_2
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.engine.fit.census import Census, take_census, take_totals
from dask_dimred.errors import InputError, warn
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array, result_dtype
from dask_dimred.storage.tables import Table

logger = logging.getLogger(__name__)

_LEAP_DAY = 365


def check_suits(matrix: Matrix, recipe: Preprocessing) -> Array | None:
    """Refuse steps that the data do not suit, reading only the times. Give the rows' periods."""
    if matrix.sparse and (recipe.climatology or recipe.missing != "raise"):
        raise InputError("climatology and missing are for dense data, and X is sparse. Drop them.")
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


def _table(matrix: Matrix, arrays: dict[str, Array]) -> Table:
    return table_of(arrays, lazy=matrix.lazy)


def _median(totals: Array) -> float:
    if not totals.any():
        raise InputError("Every row of X sums to zero, so there is nothing to normalise.")
    return float(np.median(totals[totals > 0]))


def _learnt(recipe: Preprocessing, census: Census, periods: Array | None) -> Preprocessing:
    unsteady = census.unsteady
    if recipe.missing == "raise":
        census.check_steady()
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
        word = CLIMATOLOGIES[recipe.climatology][2]
        recipe = replace(recipe, periods=np.unique(periods))
        sizes = np.bincount(periods[census.present])
        if 2 * (alone := np.count_nonzero(sizes == 1)) > np.count_nonzero(sizes):
            warn(
                f"{alone} {word}s of the year have a single sample, which the climatology turns "
                "into zeros. Give several years, or leave out climatology."
            )
    needed = recipe.climatology or recipe.missing == "fill"
    return replace(recipe, means=census.means) if needed else recipe


def _for_columns(recipe: Preprocessing, width: int, dtype: np.dtype[Any]) -> dict[str, Array]:
    arrays, means = {}, recipe.means
    if recipe.climatology and means is not None:
        arrays["means"] = means.ravel()
    if recipe.missing == "fill" and means is not None:
        arrays["filling"] = 0 * np.fmax.reduce(means, axis=0) if recipe.climatology else means[0]
    if recipe.weights is not None or recipe.dropped is not None:
        factors = np.ones(width) if recipe.weights is None else np.array(recipe.feature_weights)
        if recipe.dropped is not None:
            factors[recipe.dropped] = np.nan
        arrays["factors"] = factors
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
    return matrix.with_data(apply_steps(matrix.data, steps), prepared=True, **changes)


def outline(matrix: Matrix, recipe: Preprocessing) -> Matrix:
    """Give a matrix of the prepared shape, type and names, for checks that read no values."""
    check_suits(matrix, recipe)
    return _with_steps(matrix, recipe, _first_steps(matrix, recipe)) if recipe.steps else matrix


def passes_to_prepare(matrix: Matrix, recipe: Preprocessing) -> list[str]:
    """Name the passes that `prepare` would take."""
    whole, names = _has_whole_rows(matrix), []
    unknown = recipe.total is None and recipe.normalize_total == MEDIAN
    if recipe.normalize_total is not None and (unknown or not whole):
        names.append("row-totals")
    if _is_learning(recipe) or (recipe.missing == "fill" and not whole):
        names.append("census")
    return names


def _is_learning(recipe: Preprocessing) -> bool:
    unlearnt = recipe.means is None and recipe.dropped is None
    return unlearnt and (recipe.climatology is not None or recipe.missing != "raise")


def prepare(matrix: Matrix, recipe: Preprocessing) -> Matrix:
    """Apply the steps to raw rows, after any passes that they need first.

    The result's recipe is complete: it has what a new one had yet to learn.
    """
    if not recipe.steps:
        return matrix
    periods, whole = check_suits(matrix, recipe), _has_whole_rows(matrix)
    steps, arrays, passes = _first_steps(matrix, recipe), {}, passes_to_prepare(matrix, recipe)
    if recipe.normalize_total is not None:
        unknown = recipe.total is None and recipe.normalize_total == MEDIAN
        if "row-totals" in passes:
            arrays["totals"] = take_totals(matrix)
        total = _median(arrays["totals"]) if unknown else recipe.total or recipe.normalize_total
        recipe = replace(recipe, total=float(total))
        arrays = {} if whole else arrays
        steps = replace(steps, total=recipe.total, whole_rows=whole)

    fill, learning = recipe.missing == "fill", _is_learning(recipe)
    if "census" in passes:
        so_far = _with_steps(matrix, recipe, replace(steps, operands=_table(matrix, arrays)))
        if learning and recipe.climatology:
            census = take_census(so_far, periods, CLIMATOLOGIES[recipe.climatology][1])
            recipe = replace(recipe, calendar=calendar_of(matrix.source.samples.domain))
        else:
            census = take_census(so_far)
        matrix.passes = so_far.passes
        recipe = _learnt(recipe, census, periods) if learning else recipe
        arrays |= {"present": census.present} if fill and not whole else {}
    arrays |= _for_columns(recipe, steps.width, steps.dtype)
    arrays |= {} if periods is None else {"periods": periods}
    whole_rows = steps.whole_rows or (fill and whole)
    steps = replace(steps, operands=_table(matrix, arrays), whole_rows=whole_rows)
    return _with_steps(matrix, recipe, steps)


def like_training(
    X: Any, recipe: Preprocessing | None, known: Features, who: str, whose: str, *, run: bool
) -> Matrix:
    """Check new rows against a model's features, and with `run` prepare them by its recipe."""
    dims = recipe.sample_dims if recipe else None
    usable = dims and is_labelled(X) and all(d in X.dims or not isinstance(d, str) for d in dims)
    markers = recipe.missing_values if recipe else None
    if recipe and not recipe.knows_markers:
        markers = AS_FORMAT_2
    matrix = as_matrix(X, dims if usable else None, markers)
    own = matrix.source.recipe
    if (
        markers is AS_FORMAT_2
        and own
        and (own.missing_values is not None or not matrix.source.stored)
    ):
        markers = None
    if recipe is None or not recipe.steps:
        check_features(matrix.features, recipe.features if recipe else known, who, whose)
        if recipe and own:
            _check_unprepared(recipe, own, who, whose)
        return matrix.marking(markers) if own and not own.steps else matrix
    if own is None:
        _check_plain(matrix, recipe, known, who, whose)
        return matrix
    if own.steps and own.identity == recipe.identity:  # the raw rows share it, and have no steps
        return matrix
    check_features(own.features, recipe.features, who, whose)
    recipe.check_covers(own)
    if (recipe.log1p or recipe.total) and own.features.logged and not recipe.features.logged:
        warn(f"{LOGGED}: {whose} normalises or takes logarithms itself.")
    raw = matrix if matrix.source.raw is None else matrix.with_data(matrix.source.raw)
    return (prepare if run else outline)(raw.marking(markers), recipe)


def _check_unprepared(recipe: Preprocessing, own: Preprocessing, who: str, whose: str) -> None:
    """A model with no steps may still be meant for these data, so neither case is refused."""
    steps = [name for name in own.steps if name not in ("missing", "missing_values")]
    if recipe.lost and not own.steps:
        warn(
            f"{whose} was fitted on an array that was changed after open_matrix had prepared it, "
            f"so it did not keep the steps, and {who} has none. Open {who} with the same steps."
        )
    elif steps and not recipe.lost:
        warn(
            f"{who} was opened with {', '.join(steps)}, and {whose} was fitted without. Leave "
            "that out, unless the training data were stored so prepared."
        )


def record_of(matrix: Matrix) -> Preprocessing | None:
    """Give what a model keeps of how its training data were opened."""
    source = matrix.source
    lost = source.prepared and source.recipe is None
    return Preprocessing.of(matrix.features, lost=True) if lost else source.recipe


def _check_plain(
    matrix: Matrix, recipe: Preprocessing, known: Features, who: str, whose: str
) -> None:
    """An array with no description may be raw or prepared, and is taken as prepared."""
    fact = (
        f"{whose} applies {', '.join(recipe.steps)} to what open_matrix gives and to a DataArray, "
        f"but {who} is a plain array"
    )
    if matrix.n_features == recipe.features.count != known.count:
        raise InputError(
            f"{fact}, with all {matrix.n_features:,} stored features in place of the "
            f"{known.count:,} selected. Open its store with open_matrix, or prepare it yourself."
        )
    check_features(matrix.features, known, who, whose)
    if not matrix.source.prepared:
        warn(f"{fact}, and is taken to be prepared already. If it is raw, use open_matrix.")
