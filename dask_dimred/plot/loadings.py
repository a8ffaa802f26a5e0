"""A linear model's components: as maps, as images, or by their leading features."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.errors import InputError
from dask_dimred.io.axes import maps_of
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_count
from dask_dimred.plot.canvas import library, plain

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


def _draw_grid(ax: Any, values: Array, domain: Domain) -> None:
    reach = np.nanmax(np.abs(values)) or 1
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
        ax.pcolormesh(across, up, values, shading="nearest", rasterized=True, **style)
        ax.set(ylabel=plain(dims[0]), xlabel=plain(dims[1]))
        return
    if values.ndim == 3 and values.shape[2] <= 4:  # colour channels last
        values = np.moveaxis(values, 2, 0)
    elif up is not None and up[0] < up[-1]:
        style["origin"] = "lower"
    ax.imshow(np.hstack(list(values.reshape(-1, *values.shape[-2:]))), **style)
    ax.set(xticks=[], yticks=[])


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


def components(
    model: Any, n_components: int = 6, *, shape: Sequence[int] | None = None, figure: Any = None
) -> Any:
    """Draw the leading components on the grid that the model was fitted on.

    Red is positive, blue negative, and grey left out. Further axes are laid side by side. Features
    with names and no grid are shown by their largest loadings.

    Parameters
    ----------
    model : fitted linear model, or a Pipeline of scalers and one
    n_components : int, default=6
        The most that are drawn.
    shape : tuple of int, optional
        That of one sample, such as (28, 28), for a model that was fitted on flat rows.
    figure : Matplotlib figure or subfigure, optional

    Returns
    -------
    Matplotlib figure
    """
    check_count("n_components", n_components)
    if (maps := maps_of(model)) is None:
        raise InputError("The model has no components over its input. Give a linear one, as PCA.")
    domain, shown = maps.domain, maps.values[:n_components]
    if shape is not None:
        if np.ndim(shape) != 1 or math.prod(shape) != shown[0].size:
            raise InputError(f"shape is {shape}. Give sizes whose product is {shown[0].size:,}.")
        domain = Domain([f"axis {axis}" for axis in range(len(shape))], shape)
    columns = min(3, len(shown))
    rows = math.ceil(len(shown) / columns)
    if figure is None:
        figure = library("pyplot").figure(figsize=(3.2 * columns, 2.6 * rows), layout="constrained")
    for at, values in enumerate(shown):
        ax = figure.add_subplot(rows, columns, at + 1)
        if sum(size > 1 for size in domain.shape) > 1:
            _draw_grid(ax, values.reshape(domain.shape), domain)
        else:
            _draw_line(ax, values.ravel(), domain)
        share = "" if maps.variance_ratio is None else f": {maps.variance_ratio[at]:.1%}"
        ax.set_title(f"Component {at + 1}{share}", fontsize="medium")
    return figure
