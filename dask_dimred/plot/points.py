"""The rows that a picture shows and the marks that colour them, lined up in blocks."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
import zarr

from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.data_arrays import is_labelled
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.data.source import source_of
from dask_dimred.errors import InputError
from dask_dimred.io.embedding import COMPONENT
from dask_dimred.io.matrix import as_dask
from dask_dimred.parameters import is_whole

_BLOCK_ROWS = 2**19
_YEAR = np.timedelta64(31_556_952, "s")


def _ordered(Z: Any) -> Any:
    return Z.transpose(..., COMPONENT) if is_labelled(Z) and COMPONENT in Z.dims else Z


def points_of(Z: Any, chosen: Sequence[int]) -> tuple[da.Array, bool]:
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


def marks_of(color: Any, Z: Any, points: da.Array) -> da.Array:
    sizes = _sample_sizes(Z)
    color, grid = _values(color, Z, sizes), [size for size in sizes.values() if size > 1]
    spread = [size for size in color.shape if size > 1]
    misfit = color.size != len(points) or (len(spread) > 1 and len(grid) > 1 and spread != grid)
    if misfit or color.dtype.kind not in "biufOSTU":
        raise InputError(
            f"color holds {color.dtype} in the shape {color.shape}, and Z has "
            f"{' x '.join(f'{size:,}' for size in grid or [len(points)])} rows. Give one label or "
            "number for each."
        )
    if isinstance(color, da.Array):
        return color.ravel().rechunk(points.chunks[:1], method="tasks")
    return da.from_array(color.ravel(), points.chunks[:1], name=False, asarray=False)
