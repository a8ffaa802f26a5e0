"""Neighbour lists as scanpy's two sparse graphs, with no process holding either."""

from collections.abc import Sequence
from functools import partial

import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.task_spec import TaskRef

from dask_dimred import settings
from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.shared_tables import as_array
from dask_dimred.cluster.tasks import for_each
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.pieces import Receipt
from dask_dimred.engine.compute.shuffle import Bucket, Shuffle
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array, Block, ranges, regular, spans
from dask_dimred.storage.scratch import Files, check_space, new_files
from dask_dimred.storage.tables import Layout, Table, end_to_end, write_segment

GRAPHS = ("distances", "connectivities")

# An edge in both directions, with the copies that sorting and adding make.
_WORKING_BYTES = 160
_STORED_BYTES = 80
_ROWS_AT_ONCE = 2**13


def _scatter(
    by_start: Shuffle,
    by_end: Shuffle,
    height: int,
    kept: BitMask | None,
    rows: slice,
    distances: Array,
    ids: Array,
) -> tuple[Receipt, Receipt]:
    """Weigh some rows' edges, and send each to the bands of the rows at its two ends."""
    owners = np.flatnonzero(ids[:, 0] >= 0)
    distances, ends = distances[owners], ids[owners].ravel()
    ends = ends if kept is None else kept.places(ends)
    from dask_dimred.graph import fuzzy  # imports Numba, which most commands need not wait for

    parts = [fuzzy.memberships(distances[own]) for own in spans(owners.size or 1, _ROWS_AT_ONCE)]
    edges = [np.repeat(rows.start + owners, ids.shape[1]), ends, np.concatenate(parts).ravel()]
    return (
        by_start.send(rows.start, edges[0] // height, [*edges, distances.ravel()]),
        by_end.send(rows.start, ends // height, edges),
    )


def _band(rows: slice, n: int, pieces: Sequence[Sequence[Array]]) -> Block:
    none = np.empty(0, np.int64)
    starts, ends, values = map(
        np.concatenate, zip((none, none, none.view("f4")), *pieces, strict=True)
    )
    return sp.csr_array((values, (starts - rows.start, ends)), (rows.stop - rows.start, n))


def _gather(
    by_start: Shuffle,
    by_end: Shuffle,
    files: Files,
    n: int,
    rows: slice,
    leaving: Bucket,
    arriving: Bucket,
) -> dict[str, Layout]:
    own, others = list(by_start.parts(leaving)), by_end.parts(arriving)
    incoming = _band(rows, n, [(ends, starts, weights) for starts, ends, weights in others])
    from dask_dimred.graph import fuzzy

    graphs = (
        _band(rows, n, [(starts, ends, lengths) for starts, ends, _, lengths in own]),
        fuzzy.union(_band(rows, n, [edges[:3] for edges in own]), incoming),
    )
    arrays, index = {}, np.int32 if n < 2**31 else np.int64
    for name, graph in zip(GRAPHS, graphs, strict=True):
        arrays[f"{name}_data"] = graph.data.astype(np.float32)
        arrays[f"{name}_indices"] = graph.indices.astype(index)
        arrays[f"{name}_sizes"] = np.diff(graph.indptr).astype(np.int64)
    return write_segment(files, leaving.number, arrays)


def sparse_graphs(distances: da.Array, ids: da.Array, kept: BitMask | None) -> dict[str, da.Array]:
    """Give the three arrays of each of `GRAPHS` in CSR form, by their paths.

    `ids` are -1 in a row that has no neighbours, and count only the `kept` rows.
    """
    (n, k), budget = ids.shape, current_budget(lazy=True)
    height = max(1, min(4 * settings.block_size(), budget.task // 2) // (_WORKING_BYTES * k))
    bands = ranges(regular(n, height))
    check_space(_STORED_BYTES * n * k)
    pieces, files = new_files(lazy=True), new_files(lazy=True)
    check_cluster([pieces])  # type: ignore[list-item]
    arrays = [each.rechunk((height, -1), method="tasks") for each in (distances, ids)]
    work = [
        (rows, *(TaskRef((each.name, at, 0)) for each in arrays)) for at, rows in enumerate(bands)
    ]
    by_start, by_end = (Shuffle(pieces, name, len(bands)) for name in ("by-start", "by-end"))
    scatter = partial(_scatter, by_start, by_end, height, kept)
    sent = for_each("weigh-edges", scatter, work, *(each.dask for each in arrays)).run(lazy=True)
    leaving, arriving = zip(*sent, strict=True)
    buckets = list(zip(bands, by_start.buckets(leaving), by_end.buckets(arriving), strict=True))
    gather = for_each("join-edges", partial(_gather, by_start, by_end, files, n), buckets)
    table = Table(files, end_to_end(gather.run(lazy=True)))
    pieces.close()

    found: dict[str, da.Array] = {}
    for name in GRAPHS:
        data, indices, sizes = (
            as_array(table, f"{name}_{part}", settings.block_size() // 4)
            for part in ("data", "indices", "sizes")
        )
        index = indices.dtype if len(data) < 2**31 else np.int64
        indptr = da.concatenate([da.zeros(1, dtype=index), sizes.cumsum(0).astype(index)])
        found |= {f"{name}/data": data, f"{name}/indices": indices, f"{name}/indptr": indptr}
    return found
