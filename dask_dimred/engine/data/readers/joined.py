"""Several stored matrices with the same columns, one below the other."""

from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np
import scipy.sparse as sp

from dask_dimred.cluster.workers import reading
from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.stored import StoredMatrix, Unpacking
from dask_dimred.numerics.blocks import Array, Block, join, ranges
from dask_dimred.numerics.boxes import Columns

# A dense value takes at most this many times its size in a sparse block.
_SPARSE_GROWTH = 2


def _end_to_end(edges: Sequence[Array]) -> Array:
    return np.append(0, np.concatenate([np.diff(own) for own in edges]).cumsum())


def _stacked(chunk_edges: Sequence[ChunkEdges]) -> ChunkEdges:
    """Keep the rows' edges of all, and the columns' edges that all have."""
    columns = reduce(np.intersect1d, [each.columns for each in chunk_edges])
    parts = [each.at_columns(each.columns.searchsorted(columns)) for each in chunk_edges]
    shares = np.max([np.diff(part.share_before) for part in parts], axis=0)
    return ChunkEdges(
        _end_to_end([part.rows for part in parts]),
        columns,
        _end_to_end([part.bytes_before for part in parts]) * shares.sum(),
        np.append(0, shares.cumsum()) / shares.sum(),
        min(part.most for part in parts),
        parts[0].tiles,
        parts[0].marks,
        any(part.wasteful for part in parts),
    )


class JoinedMatrix(StoredMatrix):
    """It is sparse if any part is."""

    def __init__(self, parts: Sequence[StoredMatrix]) -> None:
        self._parts = parts
        self._places = ranges([part.shape[0] for part in parts])
        self.shape = self._places[-1].stop, parts[0].shape[1]
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.sparse = any(part.sparse for part in parts)
        self.label = f"{parts[0].label} and {len(parts) - 1:,} more"
        self.signatures = ()  # `read` checks those of the few parts that a block lies in

    def marking(self, missing_values: Sequence[float]) -> "JoinedMatrix":
        return JoinedMatrix([part.marking(missing_values) for part in self._parts])

    def _growth(self, part: StoredMatrix) -> float:
        turned = _SPARSE_GROWTH if self.sparse and not part.sparse else 1
        return turned * self.dtype.itemsize / part.dtype.itemsize

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        own = [
            [cuts.scaled(self._growth(part)) for cuts in part.chunk_edges(patches=patches)]
            for part in self._parts
        ]
        rungs = [[each[min(at, len(each) - 1)] for each in own] for at in range(max(map(len, own)))]
        if any(len({cuts.tiles for cuts in rung}) > 1 for rung in rungs):
            return self.chunk_edges(patches=False)
        return list(map(_stacked, rungs))

    def footprint(self, block_bytes: float) -> float:
        return block_bytes + max(part.footprint(block_bytes) for part in self._parts)

    def _holding(self, rows: slice) -> Iterator[tuple[StoredMatrix, slice]]:
        for part, place in zip(self._parts, self._places, strict=True):
            start, stop = max(rows.start, place.start), min(rows.stop, place.stop)
            if start < stop:
                yield part, slice(start - place.start, stop - place.start)

    def unpacking(self, rows: slice) -> list[Unpacking]:
        return [each for part, own in self._holding(rows) for each in part.unpacking(own)]

    def read(self, rows: slice, columns: Columns) -> Block:
        pieces = []
        for part, own in self._holding(rows):
            with reading(part.signatures):
                piece = part.read(own, columns).astype(self.dtype, copy=False)
            pieces.append(sp.csr_array(piece) if self.sparse else piece)
        return join(pieces, axis=0)
