"""Positions in a flattened N-D array, as the boxes in which the array can be sliced."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from dask_dimred.numerics.blocks import Array

Box: TypeAlias = tuple[slice, ...]


def extent(box: Box) -> tuple[int, ...]:
    return tuple(side.stop - side.start for side in box)


def boxes(shape: Sequence[int], span: slice) -> Iterator[Box]:
    """Cover a range of positions in C order by a few boxes, in that order."""
    start, inner = span.start, math.prod(shape[1:])
    while start < span.stop:
        index, offset = divmod(start, inner)
        whole = 0 if offset else (span.stop - start) // inner
        if whole:
            yield slice(index, index + whole), *(slice(0, length) for length in shape[1:])
            start += whole * inner
        else:
            size = min(span.stop - start, inner - offset)
            for box in boxes(shape[1:], slice(offset, offset + size)):
                yield slice(index, index + 1), *box
            start += size


def flat_edges(shape: Sequence[int], unit: Sequence[int]) -> Array:
    """Give the positions in C order at which a cut goes through no chunk of shape `unit`."""
    thick = [axis for axis, sizes in enumerate(zip(shape, unit, strict=True)) if min(sizes) > 1]
    axis = thick[0] if thick else len(shape) - 1
    outer = np.arange(math.prod(shape[:axis]))[:, None] * shape[axis]
    starts = (outer + np.arange(0, shape[axis], unit[axis])) * math.prod(shape[axis + 1 :])
    return np.append(starts, math.prod(shape))


@dataclass(frozen=True)
class Tiles:
    """The chunks of a map, or of any features with several axes, numbered in C order."""

    shape: tuple[int, ...]
    unit: tuple[int, ...]

    def _sides(self) -> list[Array]:
        axes = zip(self.shape, self.unit, strict=True)
        return [np.minimum(size, length - np.arange(0, length, size)) for length, size in axes]

    @property
    def sizes(self) -> Array:
        return reduce(np.multiply.outer, self._sides()).ravel()

    @property
    def count(self) -> int:
        return math.prod(-(-end // size) for end, size in zip(self.shape, self.unit, strict=True))

    def boxes(self, span: slice) -> Iterator[Box]:
        for box in boxes([sides.size for sides in self._sides()], span):
            axes = zip(box, self.unit, self.shape, strict=True)
            yield tuple(slice(at.start * size, min(at.stop * size, end)) for at, size, end in axes)

    def first(self, tile: int) -> int:
        """Give the number of a tile's first column."""
        corner = [side.start for side in next(self.boxes(slice(tile, tile + 1)))]
        return int(np.ravel_multi_index(corner, self.shape))

    def numbers(self, span: slice) -> Array:
        grids = (tuple(np.ogrid[box]) for box in self.boxes(span))
        return np.concatenate([np.ravel_multi_index(at, self.shape).ravel() for at in grids])


@dataclass(frozen=True)
class TilesInTurn:
    """Those of several maps whose columns lie side by side, numbered map after map."""

    maps: tuple[Tiles, ...]

    def patches(self, span: slice) -> Iterator[tuple[int, int, "Patch"]]:
        """Yield the maps that a run reaches: the number of each, its first column, its patch."""
        tile = column = 0
        for number, own in enumerate(self.maps):
            start, stop = max(span.start - tile, 0), min(span.stop - tile, own.count)
            if start < stop:
                yield number, column, Patch(own, slice(start, stop))
            tile, column = tile + own.count, column + math.prod(own.shape)

    def first(self, tile: int) -> int:
        _, column, patch = next(self.patches(slice(tile, tile + 1)))
        return column + patch.start

    def numbers(self, span: slice) -> Array:
        return np.concatenate([column + patch.numbers for _, column, patch in self.patches(span)])


@dataclass(frozen=True)
class Patch:
    """The columns in a run of tiles, box after box."""

    tiles: Tiles | TilesInTurn
    span: slice

    @property
    def boxes(self) -> list[Box]:
        assert isinstance(self.tiles, Tiles)
        return list(self.tiles.boxes(self.span))

    @property
    def start(self) -> int:
        return self.tiles.first(self.span.start)

    @property
    def numbers(self) -> Array:
        return self.tiles.numbers(self.span)


# The columns of a block.
Columns: TypeAlias = slice | Patch


def numbers(columns: Columns) -> Array:
    if isinstance(columns, Patch):
        return columns.numbers
    return np.arange(columns.start, columns.stop)


def in_order(values: Array, stripes: Sequence[Columns]) -> Array:
    """Sort a last axis that runs through `stripes`, which hold every column, by column number."""
    if not isinstance(stripes[0], Patch):
        return values
    ordered = np.empty_like(values)
    ordered[..., np.concatenate([numbers(stripe) for stripe in stripes])] = values
    return ordered
