"""Several dense stored matrices with the same rows, one beside the other."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from dask_dimred.engine.data.chunk_edges import ChunkEdges
from dask_dimred.engine.data.stored import StoredMatrix
from dask_dimred.numerics.blocks import Array, join, ranges
from dask_dimred.numerics.boxes import Columns, Patch, Tiles, TilesInTurn


def _end_to_end(edges: Sequence[Array]) -> Array:
    return np.append(0, np.concatenate([np.diff(own) for own in edges]).cumsum())


def _line(width: int) -> Tiles:
    """Stand in for the tiles of a part whose columns are read in their order."""
    return Tiles((width,), (1,))


def _abreast(parts: Sequence[ChunkEdges], *, wasteful: bool = False) -> ChunkEdges:
    """Keep the columns' edges of all, and the rows' edges that all have, or else that any has."""
    rows = reduce(np.union1d if wasteful else np.intersect1d, [own.rows for own in parts])
    before = np.sum([np.interp(rows, own.rows, own.bytes_before) for own in parts], axis=0)
    shares = _end_to_end([own.share_before * own.bytes_before[-1] for own in parts])
    tiles = marks = None
    if any(own.tiles for own in parts):
        maps = [own.tiles or _line(int(own.columns[-1])) for own in parts]
        tiles = TilesInTurn(tuple(maps))  # type: ignore[arg-type]
        marks = _end_to_end([own.columns if own.marks is None else own.marks for own in parts])
    return ChunkEdges(
        rows,
        _end_to_end([own.columns for own in parts]),
        before,
        shares / shares[-1],
        min(own.most for own in parts),
        tiles,
        marks,
        wasteful or any(own.wasteful for own in parts),
    )


class SideBySide(StoredMatrix):
    def __init__(self, parts: Sequence[StoredMatrix]) -> None:
        self._parts = parts
        self._places = ranges([part.shape[1] for part in parts])
        self.shape = parts[0].shape[0], self._places[-1].stop
        self.dtype = np.result_type(*(part.dtype for part in parts))
        self.label = " and ".join(part.label for part in parts)
        self.signatures = tuple(each for part in parts for each in part.signatures)

    def marking(self, missing_values: Sequence[float]) -> "SideBySide":
        return SideBySide([part.marking(missing_values) for part in self._parts])

    def chunk_edges(self, *, patches: bool) -> list[ChunkEdges]:
        own = [
            [
                cuts.scaled(self.dtype.itemsize / part.dtype.itemsize)
                for cuts in part.chunk_edges(patches=patches)
            ]
            for part in self._parts
        ]
        rungs = [[each[min(at, len(each) - 1)] for each in own] for at in range(max(map(len, own)))]
        # Parts whose chunks run in different directions may have no edge in common.
        return [*map(_abreast, rungs), _abreast(rungs[-1], wasteful=True)]

    def footprint(self, block_bytes: float) -> float:
        return block_bytes + max(part.footprint(block_bytes) for part in self._parts)

    def _shares(self, columns: Columns) -> list[tuple[StoredMatrix, Columns]]:
        if isinstance(columns, Patch):
            assert isinstance(columns.tiles, TilesInTurn)
            found = [(self._parts[at], own) for at, _, own in columns.tiles.patches(columns.span)]
            return [(at, own.span if own.tiles == _line(at.shape[1]) else own) for at, own in found]
        spans = (
            (max(columns.start, at.start) - at.start, min(columns.stop, at.stop) - at.start)
            for at in self._places
        )
        pairs = zip(self._parts, spans, strict=True)
        return [(part, slice(start, stop)) for part, (start, stop) in pairs if start < stop]

    def read(self, rows: slice, columns: Columns) -> Array:
        pieces = [part.read(rows, own) for part, own in self._shares(columns)]
        return join([piece.astype(self.dtype, copy=False) for piece in pieces], axis=1)
