"""The pairs of rows within a radius, as columns in scratch storage."""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from dask_dimred import settings
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.cluster.tasks import for_each
from dask_dimred.neighbors.index import Calibration, Index
from dask_dimred.numerics.blocks import Array, Block, ranges
from dask_dimred.storage.codec import fields_of
from dask_dimred.storage.scratch import Files, new_files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

# A block of pairs has room for their ids too.
_BYTES_PER_PAIR = 256


class _WithoutCopies(Index):
    """Of a row that has a leaf for its many copies, only the first is found."""

    def leaf_ranges(self, k: int | None) -> tuple[Array, Array]:
        return super().leaf_ranges(1)


def _store(files: Files, own: bool, segment: int, graph: Block, first: int) -> dict[str, Layout]:
    rows = first + np.repeat(np.arange(graph.shape[0]), np.diff(graph.indptr))
    kept = graph.indices < rows if own else slice(None)
    columns = {"rows": rows, "indices": graph.indices.astype(np.int64), "distances": graph.data}
    return write_segment(files, segment, {name: values[kept] for name, values in columns.items()})


def pairs_within(
    search: Any, queries: Any, radius: float
) -> tuple[dict[str, da.Array], Calibration]:
    """Search now, and give the pairs' "rows", "indices" and "distances", and the search's recall.

    With no `queries`, each training row is paired with those before it. The search must be lazy.
    The m copies of a row would make m² pairs, so of many copies only the first is a neighbour.
    """
    search = copy.copy(search)
    first, *later = (_WithoutCopies(**fields_of(part)) for part in search.index_.parts)
    search.index_ = replace(first, additions=later)
    graph = search.radius_neighbors_graph(queries, radius, "distance")
    files, spans = new_files(lazy=True), enumerate(ranges(graph.chunks[0]))
    blocks = [(at, TaskRef((graph.name, at, 0)), rows.start) for at, rows in spans]
    tasks = for_each("store-pairs", partial(_store, files, queries is None), blocks, graph.dask)
    table = Table(files, end_to_end(tasks.run(lazy=True)))
    height = max(1, settings.block_size() // _BYTES_PER_PAIR)
    columns = {
        name: da.asarray(as_array(table, name, height * layout.row_bytes))
        for name, layout in table.layouts.items()
    }
    criterion = search._within(search._queries(queries), radius)
    return columns, search._measured(criterion)
