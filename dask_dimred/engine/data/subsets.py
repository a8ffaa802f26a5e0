"""Leaving rows out of an array of any kind, and making room for them again."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.cluster.tasks import blockwise
from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.readers.selected import SelectedMatrix
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.numerics.bitmask import BitMask, spread
from dask_dimred.numerics.blocks import Array, Block, as_block
from dask_dimred.private_names import meta_of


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
