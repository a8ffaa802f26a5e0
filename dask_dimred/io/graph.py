"""Writing each row's neighbours."""

from typing import Any

import dask.array as da

from dask_dimred.engine.data.source import Source
from dask_dimred.io.embedding import Rows

KIND = "neighbors"
_NEIGHBOR = "neighbor"
NAMES = (_NEIGHBOR, "distances", "indices")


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
    rows.add({"distances": distances, "indices": indices}, _NEIGHBOR, source.inputs)
