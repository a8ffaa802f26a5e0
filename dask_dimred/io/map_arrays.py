"""The arrays in which a result holds its maps, with the attributes that label a plot of them."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.engine.data.scores import COMPONENT
from dask_dimred.io.axes import COMPONENTS, Maps, grids_beside
from dask_dimred.numerics.blocks import Array

RATIO = "explained_variance_ratio"
LONG_NAMES = {
    COMPONENTS: "Loading",
    "correlation": "Correlation with the score",
    "covariance": "Covariance with the unit score",
}


@dataclass(frozen=True)
class MapArray:
    """An array along `component`, and then along the axes of its `grid`."""

    values: Array
    grid: Domain
    attributes: dict[str, Any]

    @property
    def dims(self) -> list[str]:
        return [COMPONENT, *self.grid.dims]


def _labels(long_name: str, units: str | None) -> dict[str, str]:
    return {"long_name": long_name} | ({"units": units} if units else {})


def component_axis(count: int) -> Domain:
    numbers = Coordinate.of(COMPONENT, [COMPONENT], np.arange(count), {"long_name": "Component"})
    return Domain([COMPONENT], [count], [numbers])


def score_labels(units: str | None) -> dict[str, str]:
    return _labels("Score", units)


def map_arrays(maps: Maps, rows: Domain | None, taken: Collection[str]) -> dict[str, MapArray]:
    """Name the maps of each variable, and the shares of the variance."""
    parts, arrays = maps.by_variable(), {}
    names = [f"{COMPONENTS}_{own.name}" for own in maps.features.variables] or [COMPONENTS]
    grids = grids_beside(maps.features, rows, [*taken, *names])
    for name, own, grid in zip(names, parts, grids, strict=True):
        arrays[name] = MapArray(own.values, grid, _labels(LONG_NAMES[maps.kind], own.units))
    if maps.variance_ratio is not None:
        labels = _labels("Share of the variance of the training data", "1")
        arrays[RATIO] = MapArray(maps.variance_ratio, Domain([], []), labels)
    return arrays
