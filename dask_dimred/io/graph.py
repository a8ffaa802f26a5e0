"""Writing each row's neighbours."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.engine.data.source import Source
from dask_dimred.io.embedding import Rows
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array

KIND = "neighbors"
_NEIGHBOR = "neighbor"
NAMES = (_NEIGHBOR, "distances", "indices")


def _as_places(filled: BitMask, numbers: Array) -> Array:
    """Count every pixel of the output, and not only those that a mask kept."""
    return np.where(numbers < 0, numbers, filled.places(numbers.clip(0)))


def add_neighbors(
    rows: Rows, distances: da.Array, indices: da.Array, source: Source, search: Any
) -> None:
    """Put the result of a fitted `search` into an open publication, and say how good it is."""
    output = rows.output
    output.attributes |= {
        "metric": search.effective_metric_,
        "algorithm": search.algorithm_,
        "recall": search.recall_,
        "recall_standard_error": search.recall_standard_error_,
    }
    if search.effective_metric_ == "minkowski":
        output.attributes["p"] = float(search.p)
    if filled := source.samples.filled:
        indices = indices.map_blocks(partial(_as_places, filled), meta=np.empty((0, 0), np.int64))
    rows.add({"distances": distances, "indices": indices}, _NEIGHBOR, source.inputs)
