"""An embedding as a picture, from a histogram that the workers fill."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from dask.task_spec import TaskRef

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.data_arrays import is_labelled
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.data.source import source_of
from dask_dimred.errors import InputError
from dask_dimred.io.embedding import COMPONENT
from dask_dimred.io.matrix import as_dask
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.raster import Raster, Reach
from dask_dimred.parameters import check_count, is_whole
from dask_dimred.plot.canvas import axes_for, library, plain

_BLOCK_ROWS = 2**19
_YEAR = np.timedelta64(31_556_952, "s")
_MOST_BINS = 2000
_OTHERS = (0.7, 0.7, 0.7)
# Matplotlib's twenty colours, the strong ones first, without the two greys.
_PALETTE = [at for at in (*range(0, 20, 2), *range(1, 20, 2)) if at not in (14, 15)]


def _ordered(Z: Any) -> Any:
    return Z.transpose(..., COMPONENT) if is_labelled(Z) and COMPONENT in Z.dims else Z


def _points_of(Z: Any, chosen: Sequence[int]) -> tuple[da.Array, bool]:
    """Give two columns, and whether they are lazy."""
    Z = _ordered(Z)
    matrix = as_matrix(Z.data.reshape(-1, Z.shape[-1]) if is_labelled(Z) else Z)
    width, is_pair = matrix.n_features, np.shape(chosen) == (2,)
    if matrix.sparse or not is_pair or not all(is_whole(c) and 0 <= c < width for c in chosen):
        raise InputError(
            f"components is {chosen!r}, and Z has {width} column(s). Give a dense Z, and two of "
            "its columns, counted from 0."
        )
    points = counted(as_dask(matrix))[:, list(chosen)]
    heights = points.chunks[0] if 2**14 < max(points.chunks[0]) <= 4 * _BLOCK_ROWS else _BLOCK_ROWS
    return points.rechunk((heights, 2), method="tasks"), matrix.lazy


def _sample_sizes(Z: Any) -> dict[str, int]:
    """Name the axes of the rows, if Z knows them."""
    if is_labelled(Z):
        return dict(list(_ordered(Z).sizes.items())[:-1])
    domain = source_of(Z).samples.domain if isinstance(Z, da.Array) else None
    return dict(domain.sizes) if domain else {}


def _values(color: Any, Z: Any, sizes: dict[str, int]) -> Any:
    if is_labelled(color):
        for name in color.indexes.keys() & (Z.indexes.keys() if is_labelled(Z) else set()):
            if not color.indexes[name].equals(Z.indexes[name]):
                raise InputError(f"color and Z differ along {name!r}. Bring them to one grid.")
        color = (color.transpose(*sizes) if set(color.dims) == set(sizes) else color).data
    if isinstance(color, zarr.Array):
        color = da.from_zarr(color)
    color = counted(color) if isinstance(color, da.Array) else np.asanyarray(color)
    return 1970 + (color - np.datetime64(0, "s")) / _YEAR if color.dtype.kind == "M" else color


def _marks_of(color: Any, Z: Any, points: da.Array) -> da.Array:
    sizes = _sample_sizes(Z)
    if isinstance(color, str):
        raise InputError(
            f"color is the text {color!r}. Give one label or number for each row, such as "
            f"open_labels(store, {color!r}, rows_of=Z)."
        )
    color, grid = _values(color, Z, sizes), [size for size in sizes.values() if size > 1]
    spread = [size for size in color.shape if size > 1]
    misfit = color.size != len(points) or (len(spread) > 1 and len(grid) > 1 and spread != grid)
    if misfit or color.dtype.kind not in "biufOSTU":
        kept = source_of(Z).samples.kept if isinstance(Z, da.Array) else None
        if kept and color.size == kept.total != len(points):
            raise InputError(
                f"color has {kept.total:,} values, and Z has only the {len(points):,} rows that "
                "were selected. Open the labels with rows_of=Z, which selects the same ones."
            )
        kind = "text" if color.dtype.kind in "OSTU" else color.dtype
        raise InputError(
            f"color holds {kind} in the shape {color.shape}, and Z has "
            f"{' x '.join(f'{size:,}' for size in grid or [len(points)])} rows. Give one label or "
            "number for each."
        )
    if isinstance(color, da.Array):
        return color.ravel().rechunk(points.chunks[:1], method="tasks")
    return da.from_array(color.ravel(), points.chunks[:1], name=False, asarray=False)


def _merged(
    label: str, step: Callable[..., Any], merge: Any, arrays: Sequence[da.Array], lazy: bool
) -> Any:
    blocks = zip(
        *(map(TaskRef, dask.core.flatten(at.__dask_keys__())) for at in arrays), strict=True
    )
    tasks = for_each(label, step, list(blocks), *(each.dask for each in arrays))
    return tasks.merged(merge).run(lazy=lazy)[0]


def _raster(reach: Reach, bins: int | None, kind: str | None) -> Raster:
    margin = 0.02 * np.where(reach.high > reach.low, reach.high - reach.low, 1 + abs(reach.high))
    bins = bins or int(np.clip(2.5 * math.sqrt(reach.count), 90, 400))
    domain = reach.low - margin, reach.high + margin, bins
    # A column of numbers that may lack some comes as objects.
    numbers = not any(isinstance(label, str) for label in reach.labels)
    fractions = any(isinstance(label, float) and label % 1 for label in reach.labels)
    numeric = kind == "f" or (numbers and (fractions or len(reach.labels) > 2 * len(_PALETTE)))
    if kind is None or numeric:
        return Raster(*domain)
    # Ties go by name, so that the chunking does not choose the colours.
    ranked = sorted(reach.labels, key=lambda label: (-reach.labels[label], str(label)))
    labels = sorted(ranked[: len(_PALETTE)], key=lambda at: (isinstance(at, str), at))
    known = np.array(library("cm").tab20.colors)[_PALETTE[: len(labels)]]
    return Raster(*domain, tuple(labels), np.vstack([known, _OTHERS]))


def _add_legend(ax: Any, raster: Raster, reach: Reach) -> None:
    names = list(map(plain, raster.labels))
    names += ["(other or none)"] * (sum(map(reach.labels.get, raster.labels)) < reach.count)  # type: ignore[arg-type]
    patches = [library("patches").Patch(color=own) for own in raster.colours[: len(names)]]  # type: ignore[index]
    where = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False, "fontsize": "small"}
    legend = ax.legend(patches, ["label"] * len(names), **where)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)  # `legend` would hide a name that starts with an underscore


def _draw(ax: Any, raster: Raster, reach: Reach, planes: Array) -> None:
    counts, (left, bottom), (right, top) = planes[0], raster.low, raster.high
    style = {"origin": "lower", "extent": (left, right, bottom, top), "aspect": "auto"}
    style["interpolation"] = "nearest"
    if raster.colours is not None:
        opacity = (counts > 0) * (0.55 + 0.45 * np.log1p(counts) / np.log1p(counts.max()))
        ax.imshow(np.dstack([*(planes[1:] / counts.clip(1)).clip(0, 1), opacity]), **style)
        _add_legend(ax, raster, reach)
    elif len(planes) > 1:
        means = np.ma.masked_where(planes[1] == 0, planes[2] / planes[1].clip(1))
        ax.figure.colorbar(ax.imshow(means, **style), ax=ax, label="Mean value")
    else:
        scale = library("colors").LogNorm(1, max(10, counts.max()))
        image = ax.imshow(np.ma.masked_equal(counts, 0), norm=scale, **style)
        ax.figure.colorbar(image, ax=ax, label="Rows in a bin")


def embedding(
    Z: Any,
    color: Any = None,
    *,
    components: Sequence[int] = (0, 1),
    bins: int | None = None,
    ax: Any = None,
) -> Any:
    """Draw two components of any number of rows. Only a histogram comes to this process.

    It takes two passes, for the bounds and for the counts. So write a costly `transform` first, and
    give `open_matrix` of that output. Rows that are NaN are left out.

    Parameters
    ----------
    Z : dask, Zarr or NumPy array of shape (n_samples, n_components), or a DataArray
    color : array of shape (n_samples,), optional
        By default the density is shown. Floats, dates (as years), and integers with over 36 values
        are shown by their mean in each bin. All else are labels: the 18 commonest get a colour,
        and a bin has the mean colour of its rows.
    components : (int, int), default=(0, 1)
    bins : int, optional
        The number along each side, up to 2,000. By default 90 to 400, by the number of rows.
    ax : Matplotlib axes, optional
        By default those of a new figure.

    Returns
    -------
    Matplotlib axes

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> Z = da.random.default_rng(0).normal(size=(100_000, 2), chunks=(20_000, 2))
    >>> ax = embedding(Z, Z[:, 0] > 1, ax=Figure().subplots())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['False', 'True']
    """
    library("figure")
    if bins is not None:
        check_count("bins", bins)
        if bins > _MOST_BINS:
            raise InputError(f"bins is {bins:,}. Give at most {_MOST_BINS:,}.")
    points, lazy = _points_of(Z, components)
    arrays = [points] if color is None else [points, _marks_of(color, Z, points)]
    lazy |= dask.is_dask_collection(color)
    reach: Reach = _merged("plot-bounds", Reach.of, Reach.merge, arrays, lazy)
    if not reach.count:
        raise InputError("No row of Z has numbers in both components. Check the step that made it.")
    raster = _raster(reach, bins, None if color is None else arrays[1].dtype.kind)
    planes = _merged("plot-histogram", raster.sums, operator.add, arrays, lazy)
    ax = axes_for(ax)
    _draw(ax, raster, reach, planes)
    if ax.get_xscale() == "linear":  # more labels such as -0.0075 would run together
        ax.locator_params(axis="x", nbins=5)
    ax.set(xlabel=f"Component {components[0] + 1}", ylabel=f"Component {components[1] + 1}")
    return ax
