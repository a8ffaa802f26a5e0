"""Writing each row's neighbours."""

from typing import Any

import dask.array as da

from dask_dimred.engine.source import Source
from dask_dimred.io.embedding import add_samples, sample_dimension
from dask_dimred.io.publication import Publication

KIND = "neighbors"
_NEIGHBOR = "neighbor"
_TAKEN = (_NEIGHBOR, "distances", "indices")


def add_rows(output: Publication, source: Source) -> None:
    """Check the workers, and copy the queries' coordinate. This comes before the work."""
    add_samples(output, source, sample_dimension(source.samples, _TAKEN))


def add_neighbors(
    output: Publication, distances: da.Array, indices: da.Array, source: Source, search: Any
) -> None:
    """Put the result of a fitted `search` into an open publication, and say how good it is."""
    output.attributes |= {
        "metric": search.effective_metric_,
        "algorithm": search.algorithm_,
        "recall": search.recall_,
        "recall_standard_error": search.recall_standard_error_,
    }
    if search.effective_metric_ == "minkowski":
        output.attributes["p"] = float(search.p)
    dimensions = [sample_dimension(source.samples, _TAKEN), _NEIGHBOR]
    arrays = {"distances": distances, "indices": indices}
    output.add_together(arrays, dimensions, inputs=source.inputs)
