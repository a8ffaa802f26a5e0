"""Maps of how each feature varies with each score: their correlation, or their covariance."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred import parameters
from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.block_sources import MemoryReader, Reader, Region
from dask_dimred.engine.compute.grid import Grid, cut
from dask_dimred.engine.compute.passes import compute_groups, count_rows
from dask_dimred.engine.compute.reductions import PARTIALS_ALIVE, Reduction
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.engine.fit.deviations import take_deviations
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.engine.fit.running import run
from dask_dimred.engine.fit.undoing import (
    keeps_units,
    prepared_for,
    recipe_in_force,
    reciprocal_factors,
)
from dask_dimred.errors import InputError
from dask_dimred.io.axes import COMPONENTS, Maps, check_fitted, maps_of
from dask_dimred.io.interim import kept_rows
from dask_dimred.io.matrix import as_dask
from dask_dimred.methods import KINDS_OF_MAPS, method_of
from dask_dimred.numerics import affine
from dask_dimred.numerics.blocks import Array, Block, dense
from dask_dimred.numerics.boxes import numbers
from dask_dimred.numerics.comoments import Comoments, comoments

CORRELATION, COVARIANCE = KINDS_OF_MAPS[1:]
_REMEDY = "ask for fewer components, or use smaller chunks"


def _projected(block: Block, region: Region, tile: int, **operands: Array) -> Array:
    return affine.project(block, region.columns, tile, **operands)


def _read(reader: Reader, width: int, _: Block, region: Region, tile: int) -> Array:
    assert region.rows is not None
    return dense(reader.read(region.rows, slice(0, width)))


def _measure(
    scores_of: Callable[..., Array], tile: int, block: Block, region: Region, **operands: Array
) -> Comoments | None:
    """Leave out the missing samples, whose scores are NaN."""
    if not block.shape[0]:
        return None
    scores = scores_of(block, region, tile, **operands)
    present = ~np.isnan(scores).any(axis=1)
    if not present.all():
        scores, block = scores[present], block[present]
    return comoments(scores, block, tile) if present.any() else None


def _merge(earlier: Comoments | None, later: Comoments | None) -> Comoments | None:
    return earlier.merge(later) if earlier and later else earlier or later


def _memory(grid: Grid, k: int) -> int:
    """Count a block, its copy without missing samples, its scores, and the sums of its stripe."""
    height, width = max(grid.heights), max(grid.widths)
    copy = int(height * width * grid.matrix.value_bytes) * grid.matrix.gaps
    return grid.memory + copy + 24 * k * height + 8 * (PARTIALS_ALIVE + 1) * (k + 2) * width


def _grid(matrix: Matrix, budget: Budget, k: int) -> Grid:
    count_rows(matrix)
    share = budget.task // 2
    grid = cut(matrix, budget, "any", share)
    return replace(grid, memory=_memory(grid, k) - share)


def _whole_rows(matrix: Matrix, budget: Budget, k: int) -> Grid:
    """Cut blocks whose scores a task can work out itself, for which it holds the components."""
    count_rows(matrix)
    grid = cut(matrix, budget, "rows", 16 * k * matrix.n_features)
    return replace(grid, memory=_memory(grid, k))


def _take(
    grid: Grid, kind: str, k: int, left_out: Array, scores_of: Any, operands: dict[str, Array]
) -> Array:
    """Give a map for each score, in one pass."""
    matrix, size = grid.matrix, 8 * (k + 2) * max(grid.widths)
    step = partial(_measure, scores_of, grid.budget.tile)
    reduction = Reduction(f"{kind}-maps", step, _merge, size, operands, "region")
    cost = Cost((1, 1), grid.memory, 24 * k * matrix.n_features, remedy=_REMEDY)
    stage = Stage(
        reduction.name, compute_groups, grid, reduction, grid.stripes, left_out, cost=cost
    )
    if matrix.lazy:
        check_cluster(matrix.source.inputs)
    values = np.empty((k, matrix.n_features))
    for columns, found in zip(grid.columns, run(stage, grid.budget, matrix), strict=True):
        if found is None or found.scores.count < 2:
            raise InputError(f"A {kind} needs at least 2 samples that are not missing. Give more.")
        own = found.correlation() if kind == CORRELATION else found.covariance()
        values[:, numbers(columns)] = own
    return values


def _is_adapted(X: Any) -> bool:
    """Tell whether X takes a pass each time that a model meets it."""
    source = source_of(X) if isinstance(X, da.Array) else Source()
    return source.own_climatology or source.absent_features != "raise"


def prepared_once(model: Any, X: Any) -> Any:
    """Give data that a model can meet again and again, with no further pass to prepare them."""
    if not _is_adapted(X):
        return X
    matrix = steps_of(model)[0]._new_rows(X)
    source = replace(matrix.source, history=source_of(X).history)
    if not (source.recipe and source.recipe.steps):  # a model knows the others by their recipe
        source = replace(source, absent_features="raise")
    return as_dask(replace(matrix, source=source))


def _is_training(model: Any, X: Any) -> bool:
    """Tell whether X is all the rows of the very call of `open_matrix` that the model is of."""
    own = source_of(X).recipe if isinstance(X, da.Array) else None
    theirs = recipe_in_force(model)
    same = own and theirs and own.identity == theirs.identity and not _is_adapted(X)
    return bool(same) and len(X) == model.n_samples_ + len(model._empty_samples)


def holds_covariances(model: Any) -> bool:
    """Tell whether the covariance maps of the training data follow from the fit.

    An exact PCA leaves a residual that is uncorrelated with the scores, and so are those with one
    another. A feature's covariance with a unit score is then what that score adds to it.
    """
    is_pca = hasattr(model, "noise_variance_") and hasattr(model, "_to_features")
    return is_pca and model.residual_ == 0 and model.max_value is None


def _held_covariances(model: Any) -> Array:
    variance = model.explained_variance_
    deviation = np.where(variance > 0, 1 if model.whiten else np.sqrt(variance), np.nan)
    return model._to_features()["weights"] * deviation[:, None]


def _holds_deviations(model: Any) -> bool:
    return hasattr(model, "var_") or model.scale_ is not None


def _held_deviations(model: Any, covariances: Array) -> Array:
    """Give NaN for a constant feature."""
    unbiased = np.sqrt(model.n_samples_ / (model.n_samples_ - 1))
    if hasattr(model, "var_"):
        return np.sqrt(np.where(model.var_ > 0, model.var_, np.nan)) * unbiased
    # Before format 5 there is only `scale_`: of the unweighted feature, and 1 for a constant one.
    constant = (model.scale_ == 1) & (np.nan_to_num(np.abs(covariances)).max(axis=0) < 1e-12)
    weights = getattr(recipe_in_force(model), "feature_weights", None)
    weights = 1 if weights is None else np.where(weights > 0, weights, np.nan)
    return np.where(constant, np.nan, model.scale_ * weights * unbiased)


def _of_training_data(model: Any, X: Any, kind: str) -> Maps:
    """Take a pass only for the deviations of the features, if those are needed and unknown."""
    values = _held_covariances(model)
    if kind == CORRELATION and _holds_deviations(model):
        values /= _held_deviations(model, values)
    elif kind == CORRELATION:
        values /= take_deviations(prepared_for(model, X), f"{kind}-maps")
    return _as_maps(model, None, kind, values, model.components_.dtype)


def _as_maps(model: Any, matrix: Matrix | None, kind: str, values: Array, dtype: Any) -> Maps:
    recipe = recipe_in_force(model, matrix)
    undo = reciprocal_factors(recipe, values.shape[1])
    values = values * undo if kind == COVARIANCE else np.where(undo > 0, values.clip(-1, 1), np.nan)
    values[:, steps_of(model)[0].empty_features_] = np.nan
    if matrix and matrix.source.stood_in is not None:
        values[:, matrix.source.stood_in] = np.nan
    maps = Maps.of(model, values.astype(dtype), kind=kind, in_stored_units=kind == COVARIANCE)
    return maps if keeps_units(recipe) else replace(maps, in_stored_units=False)


def maps_of_the_fit(model: Any, kind: str) -> Maps | None:
    """Give maps without the data."""
    parameters.check_choice("maps", kind, KINDS_OF_MAPS)
    check_fitted(model)
    if kind == COMPONENTS:
        return maps_of(model)
    if not holds_covariances(model) or (kind == CORRELATION and not _holds_deviations(model)):
        raise InputError(
            f"{kind.capitalize()} maps of this {type(model).__name__} take a pass over the data. "
            "Give them as X."
        )
    return _of_training_data(model, None, kind)


def scores_and_maps(model: Any, X: Any, Z: Any, kind: str) -> tuple[Any, Maps | None]:
    """Give maps for the rows X with the scores Z. Also give those, kept if they were computed.

    The maps take one pass, or none if they follow from the fit. Unless a task can project its own
    rows, Z is computed before that pass, into scratch storage.
    """
    if kind not in (CORRELATION, COVARIANCE):
        return Z, maps_of_the_fit(model, kind)
    first, k = steps_of(model)[0], Z.shape[1]
    if method_of(steps_of(model)[-1]).keeps_features:
        raise InputError(f"A scaler has no components for {kind} maps. Add a reducer, such as PCA.")
    if holds_covariances(model) and _is_training(model, X):
        return Z, _of_training_data(model, X, kind)
    with prepared_for(model, X) as matrix:
        budget, left_out = current_budget(lazy=matrix.lazy), first.empty_features_
        lazy = isinstance(Z, da.Array)
        if lazy and hasattr(model, "_to_scores") and (grid := _whole_rows(matrix, budget, k)).fits:
            values = _take(grid, kind, k, left_out, _projected, model._to_scores())
        else:
            grid = _grid(matrix, budget, k)
            if lazy or matrix.lazy:
                Z = kept_rows(da.asarray(counted(Z)))
            reader = as_matrix(Z).data if isinstance(Z, da.Array) else MemoryReader(Z)
            values = _take(grid, kind, k, left_out, partial(_read, reader, k), {})
        return Z, _as_maps(model, matrix, kind, values, Z.dtype)
