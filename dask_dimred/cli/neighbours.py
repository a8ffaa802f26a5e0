"""What a fitted search writes: each row's neighbours, or the pairs within a radius."""

from typing import Any

import dask.array as da

from dask_dimred.cli.outputs import Destination, NewGroup
from dask_dimred.engine.data.source import Source
from dask_dimred.engine.fit import checkpoints
from dask_dimred.io import graph


def write_neighbours(
    search: Any, queries: Any, source: Source, radius: float | None, output: Destination
) -> tuple[int, str]:
    """Draft the result for `queries`, or else for the training rows. `source` describes those.

    Give the number of its columns or pairs, and a phrase for it.
    """
    from dask_dimred.neighbors import names, pairs  # these import Numba, which is slow
    from dask_dimred.neighbors.index import Criterion

    def completed(arrays: dict[str, da.Array]) -> dict[str, da.Array]:
        if hasattr(search, "ids_"):
            arrays[graph.NEIGHBOR_IDS] = names.ids_at(search.ids_, arrays["indices"])
        if queries is None:
            arrays["indices"] = graph.as_places(arrays["indices"], source)
        return arrays

    with checkpoints.timed("write"):
        if radius is not None:
            assert isinstance(output, NewGroup)
            columns, measured = pairs.pairs_within(search, queries, radius)
            if ids := source.samples.ids:
                known = search.ids_ if queries is None else [names.store_ids(names.values_of(ids))]
                columns[graph.ROW_IDS] = names.ids_at(known, columns["rows"])
            columns["rows"] = graph.as_places(columns["rows"], source)
            output.add_pairs(completed(columns), search, measured)
            count = len(columns["rows"])
            return count, f"{count:,} pairs within {radius:g} ({_quality(measured)})"
        k = search.n_neighbors
        if isinstance(output, NewGroup):
            arrays = dict(zip(("distances", "indices"), search.kneighbors(queries), strict=True))
            output.add_neighbors(completed(arrays), search, search._measured(Criterion(k)))
        else:
            output.add_neighbors(search)
    n_rows = search.n_samples_fit_ + search._empty_samples.size if queries is None else len(queries)
    return k, f"{k:,} neighbours of {n_rows:,} rows ({_quality(search._measured(Criterion(k)))})"


def _quality(measured: Any) -> str:
    return f"recall {measured.recall:.3f}" if any(measured.probes) else "exact"
