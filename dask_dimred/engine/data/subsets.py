"""Leaving rows out of an array of any kind, and making room for them again."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.cluster.tasks import blockwise
from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.stored import StoredMatrix, Unpacking
from dask_dimred.numerics.bitmask import BitMask, spread
from dask_dimred.numerics.blocks import Array, Block, as_block, join
from dask_dimred.numerics.boxes import Columns
from dask_dimred.private_names import meta_of


class SelectedMatrix(StoredMatrix):
    """Some of the rows of a stored matrix. Chunks that hold none of them are not read."""

    def __init__(self, whole: StoredMatrix, kept: BitMask) -> None:
        self._whole, self._kept = whole, kept
        self.shape = kept.count, whole.shape[1]
        self.dtype, self.sparse = whole.dtype, whole.sparse
        self.label, self.signatures = whole.label, whole.signatures
        # The edges at which chunks with kept rows begin or end.
        edges = whole.finest.rows
        used = np.diff(kept.ranks(edges)) > 0
        self._runs = edges[np.diff(np.r_[False, used, False])].reshape(-1, 2)

    def marking(self, missing_values: Sequence[float]) -> "SelectedMatrix":
        return SelectedMatrix(self._whole.marking(missing_values), self._kept)

    def _narrowed(self, cuts: ChunkEdges) -> ChunkEdges:
        """Count a band's bytes in full, since all its rows are read before some are picked."""
        ranks = self._kept.ranks(cuts.rows)
        used = np.diff(ranks) > 0
        sizes = np.diff(cuts.bytes_before)[used]
        rows = np.append(0, ranks[1:][used])
        return replace(cuts, rows=rows, bytes_before=np.append(0, sizes.cumsum()))

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        return list(map(self._narrowed, self._whole.chunk_edges(patches=patches)))

    def footprint(self, block_bytes: float) -> float:
        return block_bytes + self._whole.footprint(block_bytes)

    def _stored_runs(self, rows: slice) -> list[slice]:
        span = self._kept.span(rows)
        runs = self._runs.clip(span.start, span.stop)
        return list(itertools.starmap(slice, runs[runs[:, 0] < runs[:, 1]].tolist()))

    def unpacking(self, rows: slice) -> list[Unpacking]:
        runs = self._stored_runs(rows) if self._whole.unpacking(self._kept.span(rows)) else []
        return list(dict.fromkeys(each for run in runs for each in self._whole.unpacking(run)))

    def read(self, rows: slice, columns: Columns) -> Block:
        pieces = []
        for run in self._stored_runs(rows):
            wanted, piece = self._kept.mask(run), self._whole.read(run, columns)
            pieces.append(piece if wanted.all() else piece[wanted])
        return join(pieces, axis=0)


def _pick(kept: BitMask, block: Block, rows: slice, *_: slice) -> Block:
    return as_block(block)[kept.mask(rows)]


def select_rows(values: Any, kept: BitMask) -> Any:
    if isinstance(values, StoredMatrix):
        return SelectedMatrix(values, kept)
    if not isinstance(values, da.Array):
        return values[kept.mask()]
    heights = np.diff(kept.ranks(itertools.accumulate(values.chunks[0], initial=0)))
    chunks = tuple(heights.tolist()), *values.chunks[1:]
    return blockwise("select-rows", partial(_pick, kept), values, chunks, meta_of(values))


def select_along(domain: Domain, dim: str, wanted: Array) -> Domain:
    """Keep some places of one axis."""
    kept, coordinates = BitMask.of(wanted), []
    for each in domain.coordinates:
        if dim in each.dims:
            axis = list(each.dims).index(dim)
            values = select_rows(each.values.swapaxes(0, axis), kept).swapaxes(0, axis)
            each = replace(each, values=values)
        coordinates.append(each)
    return Domain(domain.dims, list((domain.sizes | {dim: kept.count}).values()), coordinates)


def samples_along(samples: Samples, dim: str, wanted: Array) -> tuple[Samples, BitMask]:
    """Keep the rows at some places of one axis. Also say which of the rows those are."""
    domain, filled = samples.domain, samples.filled
    assert domain is not None
    filled = filled and BitMask.of(filled.mask()[domain.spread([dim], wanted)])
    fewer = replace(samples, domain=select_along(domain, dim, wanted), filled=filled)
    return fewer, BitMask.of(samples.spread([dim], wanted))


def on_domain(values: Any, samples: Samples) -> Any:
    """Give results a row for each place of their domain, blank where a mask left one out."""
    return restore_rows(values, samples.filled) if samples.filled else values


def _edge(kept: BitMask, rank: int) -> int:
    """Give the place at which the chunk starts whose first row has `rank`."""
    return kept.total if rank == kept.count else rank and kept.place(rank)


def _put(kept: BitMask, block: Block, rows: slice, *_: slice) -> Block:
    return spread(block, kept.mask(slice(_edge(kept, rows.start), _edge(kept, rows.stop))))


def restore_rows(values: Any, kept: BitMask) -> Any:
    """Undo `select_rows`, with blanks as `spread` makes them."""
    if not isinstance(values, da.Array):
        return spread(values, kept.mask())
    edges = [_edge(kept, rank) for rank in itertools.accumulate(values.chunks[0], initial=0)]
    chunks = tuple(np.diff(edges).tolist()), *values.chunks[1:]
    return blockwise("restore-rows", partial(_put, kept), values, chunks, meta_of(values))
