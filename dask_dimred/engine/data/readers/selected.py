"""Some of the rows of a stored matrix. Chunks that hold none of them are not read."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Block, join
from dask_dimred.numerics.boxes import Columns


class SelectedMatrix(StoredMatrix):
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

    def read(self, rows: slice, columns: Columns) -> Block:
        span, pieces = self._kept.span(rows), []
        runs = self._runs.clip(span.start, span.stop)
        for start, stop in runs[runs[:, 0] < runs[:, 1]].tolist():
            wanted = self._kept.mask(slice(start, stop))
            piece = self._whole.read(slice(start, stop), columns)
            pieces.append(piece if wanted.all() else piece[wanted])
        return join(pieces, axis=0)
