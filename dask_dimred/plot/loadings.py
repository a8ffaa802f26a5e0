"""A linear model's components: as maps, as images, or by their leading features."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.errors import InputError
from dask_dimred.io.axes import COMPONENTS, Maps
from dask_dimred.io.score_maps import CORRELATION, maps_of_the_fit, prepared_once, scores_and_maps
from dask_dimred.methods import KINDS_OF_MAPS
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_choice, check_count
from dask_dimred.plot.canvas import new_figure, plain

_FEATURES_NAMED = 10


def _positions(domain: Domain, dim: str) -> Array | None:
    """Give the coordinate of an axis, if it can place the cells."""
    found = domain.along(dim)
    if found is None or found.time_coding or found.values.dtype.kind not in "iuf":
        return None
    values = np.asarray(found.variable().values if found.packing else found.values, float)
    if dim.lower().startswith("lon"):
        values = np.unwrap(values, period=360)
    steps = np.sign(np.diff(values))
    return values if steps.size and abs(steps.sum()) == steps.size else None


def _rises_northward(domain: Domain, dim: str) -> bool:
    """Tell whether the latitudes of a curvilinear grid grow along an axis."""
    for each in domain.coordinates:
        if each.geographic == "lat" and dim in each.dims:
            steps = np.diff(np.asarray(each.values, float), axis=list(each.dims).index(dim))
            return bool(np.nansum(np.sign(steps)) > 0)
    return False


def _occupied(values: Array, axis: int) -> slice:
    """Give the part of an axis that holds the region. One cell alone would have no width."""
    places = np.flatnonzero(~np.isnan(values).all(axis=1 - axis))
    return slice(places[0], places[-1] + 1) if places.size > 1 else slice(None)


def _draw_grid(ax: Any, values: Array, domain: Domain, reach: float) -> Any:
    """Give what the colour bar is for."""
    style = {"cmap": "RdBu_r", "vmin": -reach, "vmax": reach}
    ax.set_facecolor("0.75")  # shows where cells were left out
    dims = [dim for dim, size in domain.sizes.items() if size > 1]
    values = values.squeeze()
    if dims[-1].lower().startswith("lat"):
        values, dims = values.swapaxes(-1, -2), [*dims[:-2], dims[-1], dims[-2]]
    up, across = (_positions(domain, dim) for dim in dims[-2:])
    if values.ndim == 2 and up is not None:
        if across is None:
            across = np.arange(values.shape[1])
            ax.set_xticks([])
        ax.set(ylabel=plain(dims[0]), xlabel=plain(dims[1]))
        rows, columns = _occupied(values, 0), _occupied(values, 1)
        shown = across[columns], up[rows], values[rows, columns]
        return ax.pcolormesh(*shown, shading="nearest", rasterized=True, **style)
    if values.ndim == 3 and values.shape[2] <= 4:  # colour channels last
        values = np.moveaxis(values, 2, 0)
    elif _rises_northward(domain, dims[-2]) if up is None else up[0] < up[-1]:
        style["origin"] = "lower"
    ax.set(xticks=[], yticks=[])
    return ax.imshow(np.hstack(list(values.reshape(-1, *values.shape[-2:]))), **style)


def _draw_line(ax: Any, values: Array, domain: Domain) -> None:
    names = domain.along(domain.dims[0]) if len(domain.dims) == 1 else None
    if names is None or names.values.dtype.kind not in "OU":
        across = _positions(domain, domain.dims[0]) if names else None
        ax.plot(np.arange(values.size) if across is None else across, values, linewidth=1)
        ax.set_xlabel(plain(domain.dims[0]) if names else "Feature")
        return
    leading = np.argsort(np.nan_to_num(np.abs(values)))[-_FEATURES_NAMED:]
    colours = np.where(values[leading] > 0, "C3", "C0")
    ax.barh(range(leading.size), np.nan_to_num(values[leading]), color=colours)
    ax.set_yticks(range(leading.size), list(map(plain, names.values[leading])))


def _draw(ax: Any, maps: Maps, number: int, domain: Domain) -> None:
    values, units = maps.values[number], maps.units
    label = "Loading" if maps.kind == COMPONENTS else maps.kind.capitalize()
    label += f" ({plain(units)})" if units not in (None, "1") else ""
    if sum(size > 1 for size in domain.shape) < 2:
        _draw_line(ax, values.ravel(), domain)
        ax.set(**{"xlabel" if ax.patches else "ylabel": label})
        return
    reach = 1 if maps.kind == CORRELATION else np.nan_to_num(np.abs(values)).max() or 1
    drawn = _draw_grid(ax, values.reshape(domain.shape), domain, reach)
    ax.figure.colorbar(drawn, cax=ax.inset_axes((1.03, 0, 0.04, 1)), label=label)


def _maps_for(model: Any, X: Any, kind: str) -> Maps:
    if X is None or kind == COMPONENTS:
        found = maps_of_the_fit(model, kind)
    else:
        X = prepared_once(model, X)
        found = scores_and_maps(model, X, model.transform(X), kind)[1]
    if found is None:
        raise InputError(
            "The model has no components over its input. Give a linear one, as PCA, or ask for "
            "maps='correlation' with X."
        )
    return found


def components(
    model: Any,
    n_components: int = 6,
    *,
    maps: str = "components",
    X: Any = None,
    shape: Sequence[int] | None = None,
    figure: Any = None,
) -> Any:
    """Draw the leading components on the grid that the model was fitted on.

    Red is positive, blue negative, and grey left out. Further axes are laid side by side. Features
    with names and no grid are shown by their largest loadings. Several variables get a column each.

    Parameters
    ----------
    model : fitted linear model, or a Pipeline of scalers and one; with X, any reducer
    n_components : int, default=6
        The most that are drawn.
    maps : {"components", "correlation", "covariance"}, default="components"
        As in `to_xarray`.
    X : array of shape (n_samples, n_features), optional
        The data for correlation or covariance maps, which take one pass. An exact PCA has
        those of its training data without.
    shape : tuple of int, optional
        That of one sample, such as (28, 28), for a model that was fitted on flat rows.
    figure : Matplotlib figure or subfigure, optional

    Returns
    -------
    Matplotlib figure
    """
    check_count("n_components", n_components)
    check_choice("maps", maps, KINDS_OF_MAPS)
    whole, grid = _maps_for(model, X, maps), None
    if shape is not None:
        size = whole.features.count
        if np.ndim(shape) != 1 or math.prod(shape) != size:
            raise InputError(f"shape is {shape}. Give sizes whose product is {size:,}.")
        grid = Domain([f"axis {axis}" for axis in range(len(shape))], shape)
    variables = [whole] if grid else whole.by_variable()
    panels = list(itertools.product(range(min(n_components, len(whole.values))), variables))
    columns = len(variables) if variables[1:] else min(3, len(panels))
    rows = math.ceil(len(panels) / columns)
    figure = new_figure(4 * columns, 2.6 * rows) if figure is None else figure
    for place, (number, own) in enumerate(panels, 1):
        ax = figure.add_subplot(rows, columns, place)
        _draw(ax, own, number, grid or own.domain)
        share = "" if own.variance_ratio is None else f": {own.variance_ratio[number]:.1%}"
        name = f" ({plain(own.features.name)})" if variables[1:] else ""
        ax.set_title(f"Component {number + 1}{share}{name}", fontsize="medium")
    return figure
