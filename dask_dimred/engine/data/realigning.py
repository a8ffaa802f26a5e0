"""Finding features by their names, and bringing the columns of any matrix into that order."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.tasks import blockwise
from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.features import some_of
from dask_dimred.engine.data.stored import StoredMatrix, Unpacking
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Block, as_block
from dask_dimred.numerics.boxes import Columns
from dask_dimred.numerics.missing import rows_of_nan
from dask_dimred.private_names import meta_of

# Two lists that share less of the shorter one are taken to be names of different kinds.
_LEAST_SHARED = 0.1


def check_related(names: Array, known: Array, who: str, whose: str) -> None:
    """Refuse lists with hardly a name in common, such as gene symbols and Ensembl ids."""
    own, theirs = set(names), set(known)
    if (shared := len(own & theirs)) < _LEAST_SHARED * min(len(own), len(theirs)):
        raise InputError(
            f"Only {shared:,} of the {len(known):,} features of {whose} are among the "
            f"{len(names):,} of {who}. {who} has names such as "
            f"{some_of([name for name in names if name not in theirs])}, and {whose} such as "
            f"{some_of([name for name in known if name not in own])}. Name them alike in both: "
            "genes, for one, by symbol or by Ensembl id, and of one species."
        )


def _numbered(names: Array) -> list[tuple[str, int]]:
    """Tell repeated names apart by their order."""
    counters: dict[str, Iterator[int]] = defaultdict(itertools.count)
    return [(name, next(counters[name])) for name in names]


def places_of(
    wanted: Array, names: Array, who: str, whose: str, vital: Array | None = None
) -> Array:
    """Give the column of each `wanted` name, which are those of `whose`, or -1 for none.

    The `vital` ones, by default all, must not be repeated in either list.
    """
    among = set(wanted if vital is None else vital)
    for side, own in ((who, names), (whose, wanted)):
        if repeated := [name for name, n in Counter(own).items() if n > 1 and name in among]:
            raise InputError(
                f"The features of {who} are not those of {whose} in the same order, and cannot be "
                f"matched by name: {side} repeats {len(repeated):,} name(s), {some_of(repeated)}. "
                "Put them in the same order, or give both unique names, such as Ensembl ids. "
                "AnnData's var_names_make_unique numbers repeats by position, so it may swap them."
            )
    columns = {name: column for column, name in enumerate(_numbered(names))}
    return np.array([columns.get(name, -1) for name in _numbered(wanted)])


def _realigned(places: Array, block: Block, *_: slice) -> Block:
    block, found = as_block(block), np.flatnonzero(places >= 0)
    if sp.issparse(block):
        picked = block[:, places[found]]
        columns = found.astype(picked.indices.dtype)[picked.indices]
        block = sp.csr_array((picked.data, columns, picked.indptr), (block.shape[0], places.size))
        block.sort_indices()
        return block
    block = block.take(places, axis=1)
    block[:, places < 0] = 0
    if block.dtype.kind == "f" and found.size < places.size:
        block[rows_of_nan(block, found)] = np.nan  # a missing sample stays one
    return block


class RealignedMatrix(StoredMatrix):
    """Its blocks are whole rows, since any of its columns may lie in any stored chunk."""

    def __init__(self, raw: StoredMatrix, places: Array) -> None:
        self._raw, self._places = raw, places
        self.shape, self.dtype = (raw.shape[0], places.size), raw.dtype
        self.sparse, self.label, self.signatures = raw.sparse, raw.label, raw.signatures
        self._growth = 1 if raw.sparse else max(1, places.size / raw.shape[1])

    def marking(self, missing_values: Sequence[float]) -> "RealignedMatrix":
        return RealignedMatrix(self._raw.marking(missing_values), self._places)

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        bands = (own.at_columns(np.array([0, -1])) for own in self._raw.chunk_edges(patches=False))
        columns = np.array([0, self.shape[1]])
        return [replace(own.scaled(self._growth), columns=columns) for own in bands]

    def footprint(self, block_bytes: float) -> float:
        return max(self._raw.footprint(block_bytes / self._growth), 3 * block_bytes)

    def unpacking(self, rows: slice) -> list[Unpacking]:
        return self._raw.unpacking(rows)

    def read(self, rows: slice, columns: Columns) -> Block:
        block = _realigned(self._places, self._raw.read(rows, slice(0, self._raw.shape[1])))
        return block if columns == slice(0, self.shape[1]) else block[:, columns]


def realigned(values: Any, places: Array) -> Any:
    """Give the columns at `places`, and zeros for -1. A dask array must have whole rows."""
    if isinstance(values, StoredMatrix):
        return RealignedMatrix(values, places)
    if not isinstance(values, da.Array):
        return _realigned(places, values)
    chunks = values.chunks[0], (places.size,)
    return blockwise("match-features", partial(_realigned, places), values, chunks, meta_of(values))
