"""Scores and components as an xarray Dataset."""

from typing import Any

from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.coordinates import LEVEL, Domain
from dask_dimred.engine.data.subsets import on_domain
from dask_dimred.engine.fit.estimator import check_before_transform
from dask_dimred.errors import optional
from dask_dimred.io.axes import apart_from, maps_of
from dask_dimred.io.embedding import (
    COMPONENT,
    COMPONENTS,
    KIND,
    NAMES,
    RATIO,
    grid_beside,
    grid_mapping,
)


def to_xarray(model: Any, X: Any) -> Any:
    """Transform X, and give the result on its own coordinates.

    Parameters
    ----------
    model : fitted reducer, or a Pipeline that ends in one
    X : what `open_matrix` gives, a DataArray, or any array that `model.transform` takes

    Returns
    -------
    xarray.Dataset
        `embedding` has the sample dimensions of X and `component`, and is lazy if X is. A linear
        model adds `components`, as maps that are NaN where a feature was left out, and
        `explained_variance_ratio`.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from dask_dimred import PCA
    >>> field = xr.DataArray(np.random.default_rng(0).random((9, 4, 5)), dims=["time", "y", "x"])
    >>> result = to_xarray(PCA(2).fit(field), field)
    >>> result["embedding"].dims, result["components"].dims
    (('time', 'component'), ('component', 'y', 'x'))
    """
    xr = optional("xarray", "xarray", "to_xarray")
    maps, Z = maps_of(model), counted(model.transform(X))
    samples = check_before_transform(model, X).source.samples
    rows = apart_from(samples.domain or Domain(["sample"], Z.shape[:1]), NAMES)
    scores = on_domain(Z, samples).reshape(*rows.shape, -1)
    variables: dict[str, Any] = {KIND: ([*rows.dims, COMPONENT], scores, grid_mapping(rows))}
    coordinates = list(rows.coordinates)
    if maps:
        grid = grid_beside(maps, rows)
        coordinates += grid.coordinates
        variables[COMPONENTS] = [COMPONENT, *grid.dims], maps.values, grid_mapping(grid)
        if maps.variance_ratio is not None:
            variables[RATIO] = [COMPONENT], maps.variance_ratio
    result = xr.Dataset(variables, {each.name: each.variable() for each in coordinates})
    levels = [each for each in coordinates if each.role == LEVEL]
    for dim in dict.fromkeys(each.dims[0] for each in levels):
        result = result.set_index({dim: [each.name for each in levels if dim in each.dims]})
    return result
