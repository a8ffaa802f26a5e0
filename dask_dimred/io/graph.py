"""Writing each row's neighbours, or the pairs of rows within a radius."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.engine.data.source import Source
from dask_dimred.io.chunk_writer import Values
from dask_dimred.io.embedding import Rows
from dask_dimred.io.publication import Publication
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array

KIND, PAIRS = "neighbors", "pairs"
_NEIGHBOR, _PAIR = "neighbor", "pair"
NEIGHBOR_IDS, ROW_IDS = "neighbor_ids", "row_ids"
NAMES = (_NEIGHBOR, "distances", "indices", NEIGHBOR_IDS)


def _places(filled: BitMask, numbers: Array) -> Array:
    return np.where(numbers < 0, numbers, filled.places(numbers.clip(0)))


def as_places(numbers: da.Array, source: Source) -> da.Array:
    """Count every pixel of the rows' image, and not only those that a mask kept."""
    if not (filled := source.samples.filled):
        return numbers
    meta = np.empty((0,) * numbers.ndim, np.int64)
    return numbers.map_blocks(partial(_places, filled), meta=meta)


def _describe(output: Publication, search: Any, measured: Any) -> None:
    output.attributes |= {"metric": search.effective_metric_, "algorithm": search.algorithm_}
    output.attributes |= {
        "recall": measured.recall,
        "recall_standard_error": measured.standard_error,
    }
    if search.effective_metric_ == "minkowski":
        output.attributes["p"] = float(search.p)


def add_neighbors(
    rows: Rows, arrays: Mapping[str, da.Array], source: Source, search: Any, measured: Any
) -> None:
    """Put the result of a fitted `search` into an open publication, and say how good it is."""
    _describe(rows.output, search, measured)
    rows.add(arrays, _NEIGHBOR, source.inputs)


def add_pairs(
    output: Publication, columns: Mapping[str, da.Array], search: Any, measured: Any
) -> None:
    """Do the same for the columns of a list of pairs."""
    _describe(output, search, measured)
    output.attributes["radius"] = float(search.radius)
    output.add_together({name: Values.of(own) for name, own in columns.items()}, [_PAIR])
