"""The field that some or all components describe, in the units and dimensions of its store."""

import posixpath
from typing import Any

import numpy as np

from dask_dimred.engine.compute.expansion import expand
from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.data_arrays import is_labelled
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.data.scores import COMPONENT, as_scores
from dask_dimred.engine.data.subsets import on_domain
from dask_dimred.engine.data.variables import is_dataset
from dask_dimred.engine.fit.preprocessing import check_suits
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.engine.fit.undoing import (
    prepared_for,
    recipe_in_force,
    reciprocal_factors,
    steps_that_divide_rows,
)
from dask_dimred.errors import InputError, optional, warn
from dask_dimred.exchange.xarray import labelled
from dask_dimred.io.axes import check_fitted, grids_beside, on_stored_features, stored_features
from dask_dimred.io.embedding import KIND, grid_mapping
from dask_dimred.io.score_maps import prepared_once
from dask_dimred.methods import method_of
from dask_dimred.numerics.blocks import Array, ranges, result_dtype


def _inverse(model: Any) -> tuple[Array, Array]:
    """Give the patterns and the offset with which scores give the features of the first step."""
    patterns = offset = None
    for step in reversed(steps_of(model)):
        if not hasattr(step, "_to_features") or (
            patterns is None and method_of(step).keeps_features
        ):
            raise InputError(
                f"A {type(step).__name__} has no inverse that leads from components back to the "
                "field. Use a PCA or a TruncatedSVD, which a StandardScaler may precede."
            )
        own = step._to_features()
        if patterns is None or offset is None:
            patterns, offset = own["weights"], own["offset"]
        elif method_of(step).keeps_features:
            patterns, offset = patterns * own["factor"], offset * own["factor"] + own["offset"]
        else:
            patterns, offset = patterns @ own["weights"], offset @ own["weights"] + own["offset"]
    assert patterns is not None
    assert offset is not None
    return patterns, offset


def _check_can_undo(recipe: Preprocessing | None) -> None:
    for name in steps_that_divide_rows(recipe):
        raise InputError(
            f"{name} has no inverse, since the scores do not hold what each row was divided by. "
            "The model's inverse_transform gives the normalised values."
        )
    if recipe and recipe.lost:
        warn(
            "The model was fitted on an array that was changed after open_matrix had prepared it, "
            "so those steps are not undone. Fit on X just as open_matrix gave it."
        )


def _chosen(components: Any, available: Array, count: int) -> Array:
    if components is None:
        return available
    numbers = np.arange(count)[components] if isinstance(components, slice) else components
    numbers = np.asarray(numbers)
    whole = numbers.ndim == 1 and numbers.size and numbers.dtype.kind in "iu"
    if not whole or np.unique(numbers).size < numbers.size:
        raise InputError(
            f"components is {components!r}. List each once, by its number from 0: [2] is the "
            "third alone, and range(2) the first two."
        )
    if (lacking := np.setdiff1d(numbers, available)).size:
        raise InputError(
            f"There is no component {lacking[0]}. They count from 0, and there are "
            f"{np.array2string(available, threshold=12, separator=', ')}."
        )
    return numbers


def _holds_scores(X: Any, model: Any, count: int) -> bool:
    if is_labelled(X) and COMPONENT in (*X.dims, *X.coords):
        return True
    if is_dataset(X):
        return False
    last = steps_of(model)[-1]
    if not is_labelled(X) and hasattr(X, "reshape") and X.ndim > 2:
        return True
    matrix = as_matrix(X) if not is_labelled(X) or X.ndim == 2 else None
    if matrix is None or matrix.n_features != count:
        return False
    if count not in (stored_features(model).count, steps_of(model)[0].n_features_in_):
        return True
    if recipe := matrix.source.recipe:
        return COMPONENT in getattr(recipe.features.domain, "dims", ())
    if history := matrix.source.history:
        return bool(history[-1]["class"] == type(last).__name__)
    warn(
        f"X has {count} columns, as both the data and the scores have, and is taken for data. Give "
        f"data or scores as a DataArray, and scores with the dimension {COMPONENT!r}."
    )
    return False


def _given_scores(X: Any, count: int) -> tuple[Matrix, Array]:
    """Also give the number of the component in each column."""
    numbers = np.arange(count)
    if is_labelled(X) and COMPONENT in X.coords:
        X = X if COMPONENT in X.dims else X.expand_dims(COMPONENT)
        numbers = _chosen(X[COMPONENT].values, numbers, count)
    scores = as_scores(X)
    if scores.n_features != numbers.size:
        raise InputError(
            f"X has {scores.n_features} scores for each sample, and the model has {count} "
            f"components. Give all, or say which they are by a coordinate {COMPONENT!r}."
        )
    return scores, numbers


def _periods(rows: Matrix, recipe: Preprocessing | None) -> Array | None:
    if recipe is None or recipe.climatology is None:
        return None
    if rows.source.samples.domain is None:
        raise InputError(
            "The climatology can only be added back at known times, and X has none. Give the "
            "data, or the scores as to_xarray gives them."
        )
    return check_suits(rows, recipe)


def reconstruct(model: Any, X: Any, components: Any = None) -> Any:
    """Give the field that some or all components describe, in its stored units and dimensions.

    Scaling, weights and `log1p` are undone, and the mean and the climatology are added back. Cells
    that were left out, such as land, and those whose weight is zero are NaN, as are missing
    samples.

    Computing the result takes one pass over X. Its chunks are equal and fit the memory budget, so
    `to_zarr` can write it. This process holds the components, and each task a part of them.

    Parameters
    ----------
    model : fitted PCA or TruncatedSVD, or a Pipeline of these and StandardScaler
    X : data or scores
        Data are what `model.transform` takes. Scores are what it gives, the result of `to_xarray`
        or a stored one, or any DataArray with the dimension `component`. All its other dimensions
        are samples, and its coordinate `component` may name only some components.
    components : list of int, range or slice, optional
        Their numbers, from 0. By default all.

    Returns
    -------
    xarray.DataArray, or a Dataset for several variables
        Lazy, with the sample dimensions of X.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from dask_dimred import PCA
    >>> field = xr.DataArray(np.random.default_rng(0).random((9, 4, 5)), dims=["time", "y", "x"])
    >>> pca = PCA(8).fit(field)
    >>> reconstruct(pca, field, components=[0, 1]).dims
    ('time', 'y', 'x')
    >>> bool(abs(reconstruct(pca, field) - field).max() < 1e-12)
    True
    """
    xr = optional("xarray", "xarray", "reconstruct")
    check_fitted(model)
    patterns, offset = _inverse(model)
    count, features = len(patterns), stored_features(model)
    X = X[KIND] if is_dataset(X) and KIND in X.data_vars else X
    if is_labelled(X) and X.dims in ((), (COMPONENT,)):  # one sample, whose time is a scalar
        return reconstruct(model, X.expand_dims(KIND), components).squeeze(KIND)
    if _holds_scores(X, model, count):
        (rows, numbers), recipe = _given_scores(X, count), recipe_in_force(model)
        Z = rows.as_array()
    else:
        X = prepared_once(model, X)
        Z, rows, numbers = model.transform(X), prepared_for(model, X), np.arange(count)
        recipe = recipe_in_force(model, rows)
    _check_can_undo(recipe)
    chosen = _chosen(components, numbers, count)

    undo = reciprocal_factors(recipe, offset.size)
    patterns = on_stored_features(np.nan_to_num(patterns[chosen] * undo), model)
    periods, means = _periods(rows, recipe), (offset * undo)[None]
    if recipe and periods is not None:
        means = means + recipe.means
    means = on_stored_features(means, model)

    samples, Z = rows.source.samples, counted(Z).astype(result_dtype(Z.dtype))
    if not np.array_equal(chosen, numbers):
        Z = Z[:, [numbers.tolist().index(number) for number in chosen.tolist()]]
    domain = samples.domain or Domain(["sample"], Z.shape[:1])
    Z = on_domain(Z, samples).reshape(*domain.shape, chosen.size)
    if periods is not None:
        periods = on_domain(periods.astype(np.float32), samples).reshape(domain.shape)
        periods = np.nan_to_num(periods).astype(np.int16)

    variables, fields = features.variables or [features], {}
    spans, logged = ranges([own.count for own in variables]), bool(recipe and recipe.log1p)
    for own, span, grid in zip(variables, spans, grids_beside(features, domain, ()), strict=True):
        on_grid = (each[:, span].reshape(-1, *grid.shape) for each in (patterns, means))
        values, dims = expand(Z, periods, *on_grid, logged=logged), [*domain.dims, *grid.dims]
        labels = {"units": own.units, "long_name": own.long_name}
        attributes = {at: text for at, text in labels.items() if text}
        attributes |= grid_mapping(domain) | grid_mapping(grid)
        name = own.name or posixpath.basename(getattr(recipe, "key", None) or "reconstruction")
        field = labelled({name: (dims, values, attributes)}, [domain, grid])[name]
        stored = [dim for dim in own.stored_dims if dim in dims]
        fields[name] = _with_coordinates_in_its_chunks(field).transpose(..., *stored)
    return xr.Dataset(fields) if features.variables else fields[name]


def _with_coordinates_in_its_chunks(field: Any) -> Any:
    """Zarr takes no uneven chunks, which a lazy coordinate of joined or selected rows has."""
    chunks = dict(zip(field.dims, field.chunks, strict=True))
    lazy = {name: own.variable for name, own in field.coords.items() if own.chunks}
    return field.assign_coords(
        {name: own.chunk({dim: chunks[dim] for dim in own.dims}) for name, own in lazy.items()}
    )
