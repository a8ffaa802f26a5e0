"""Scores and maps as an xarray Dataset."""

from collections.abc import Mapping, Sequence
from typing import Any

from dask_dimred import parameters
from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.coordinates import LEVEL, Domain
from dask_dimred.engine.data.scores import COMPONENT
from dask_dimred.engine.data.subsets import on_domain
from dask_dimred.engine.fit.estimator import check_before_transform
from dask_dimred.errors import optional
from dask_dimred.io.axes import apart_from, check_fitted, score_units
from dask_dimred.io.embedding import KIND, NAMES, grid_mapping
from dask_dimred.io.map_arrays import component_axis, map_arrays, score_labels
from dask_dimred.io.score_maps import prepared_once, scores_and_maps
from dask_dimred.methods import KINDS_OF_MAPS


def labelled(variables: Mapping[str, Any], domains: Sequence[Domain]) -> Any:
    """Give a Dataset with the coordinates of some domains, and any MultiIndex made again."""
    xr = optional("xarray", "xarray", "A result with coordinates")
    coordinates = {each.name: each for domain in domains for each in domain.coordinates}
    result = xr.Dataset(variables, {name: each.variable() for name, each in coordinates.items()})
    levels = [each for each in coordinates.values() if each.role == LEVEL]
    for dim in dict.fromkeys(each.dims[0] for each in levels):
        result = result.set_index({dim: [each.name for each in levels if dim in each.dims]})
    return result


def to_xarray(model: Any, X: Any, *, maps: str = "components") -> Any:
    """Transform X, and give the result on its own coordinates.

    Parameters
    ----------
    model : fitted reducer, or a Pipeline that ends in one
    X : what `open_matrix` gives, a DataArray, a Dataset, or any array that `model.transform` takes
    maps : {"components", "correlation", "covariance"}, default="components"
        What the maps hold: the components of a linear model; or, for any model, the correlation of
        each feature of X with each score, or the covariance of its unweighted anomalies with that
        score at unit variance. The last two take one pass now, or none if they follow from the
        fit. Other data whose chunks cut the rows, and models that are not linear, have
        their scores computed first.

    Returns
    -------
    xarray.Dataset
        `embedding` has the sample dimensions of X and `component`, which counts from 0. It is lazy
        if X is. The maps are `components`, or `components_NAME` for each of several variables, and
        are NaN where a feature was left out. With them comes any `explained_variance_ratio`.

    Examples
    --------
    >>> import numpy as np, xarray as xr
    >>> from dask_dimred import PCA
    >>> field = xr.DataArray(np.random.default_rng(0).random((9, 4, 5)), dims=["time", "y", "x"])
    >>> result = to_xarray(PCA(2).fit(field), field, maps="correlation")
    >>> result["embedding"].dims, result["components"].dims
    (('time', 'component'), ('component', 'y', 'x'))
    """
    optional("xarray", "xarray", "to_xarray")
    parameters.check_choice("maps", maps, KINDS_OF_MAPS)
    check_fitted(model)
    X = prepared_once(model, X)
    Z, found = scores_and_maps(model, X, counted(model.transform(X)), maps)
    samples = check_before_transform(model, X).source.samples
    rows = apart_from(samples.domain or Domain(["sample"], Z.shape[:1]), NAMES)
    scores = on_domain(Z, samples).reshape(*rows.shape, -1)
    attributes = score_labels(score_units(model)) | grid_mapping(rows)
    variables = {KIND: ([*rows.dims, COMPONENT], scores, attributes)}
    arrays = map_arrays(found, rows, NAMES) if found else {}
    for name, own in arrays.items():
        variables[name] = own.dims, own.values, own.attributes | grid_mapping(own.grid)
    grids = [own.grid for own in arrays.values()]
    return labelled(variables, [rows, component_axis(Z.shape[1]), *grids])
