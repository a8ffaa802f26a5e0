"""What the rows of a matrix are, and which of the stored ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dask_dimred.engine.data.coordinates import Frame
from dask_dimred.numerics.bitmask import Kept
from dask_dimred.numerics.blocks import Array


@dataclass(frozen=True, eq=False)
class StoredRows:
    """The rows before any selection.

    Attributes
    ----------
    order : sequence of str
        The dimensions of `frame` in the order that they have in the store.
    heights : sequence of int
        The length of its first dimension in each store that was joined.
    """

    frame: Frame
    order: Sequence[str]
    heights: Sequence[int]

    def of_store(self, number: int) -> "StoredRows":
        height = self.heights[number]
        frame = Frame(self.frame.dims, [height, *self.frame.shape[1:]])
        return StoredRows(frame, self.order, [height])

    def axes_of(self, shape: Sequence[int], dims: Sequence[Any]) -> list[str] | None:
        """Name the axes of an image that are longer than 1; None if it does not suit the rows."""
        sizes = self.frame.sizes
        long = [size for size in shape if size > 1]
        named = [dim for dim, size in zip(dims, shape, strict=False) if size > 1]
        if len(dims) == len(shape) and set(named) <= sizes.keys():
            return named if long == [sizes[dim] for dim in named] else None
        # Without names, an array that lies beside the data has their order, if it can.
        for order in (self.order, self.frame.dims):
            own = [dim for dim in order if sizes[dim] > 1]
            if long == [sizes[dim] for dim in own]:
                return own
        return None

    def flattened(self, values: Any, dims: Sequence[Any] = ()) -> Any:
        """Give a value for each row, from an image of them; None if it does not suit the rows.

        Axes of length 1 do not count, and along an axis that the names leave out, values repeat.
        """
        axes = self.axes_of(values.shape, dims)
        return None if axes is None else self.frame.spread(axes, values.squeeze())


@dataclass(frozen=True, eq=False)
class Samples:
    """What the rows are. `transform` hands this on, and `write_embedding` stores it.

    Attributes
    ----------
    frame : Frame or None
        The axes of the rows, after any selection along one of them.
    kept : Kept or None
        Which of the stored rows these are.
    gaps : bool
        Whether a row that is NaN throughout is a missing sample, and no mistake.
    filled : Kept or None
        The places of `frame` that have a row, if a mask over several axes left others out.
    """

    frame: Frame | None = None
    kept: Kept | None = None
    gaps: bool = False
    filled: Kept | None = None
    stored: StoredRows | None = None

    @classmethod
    def of(cls, frame: Frame, order: Sequence[str], *, gaps: bool) -> "Samples":
        """Describe all rows of a store, whose dimensions are in `order` among others."""
        own = [dim for dim in order if dim in frame.dims] or frame.dims
        return cls(frame, gaps=gaps, stored=StoredRows(frame, own, frame.shape[:1]))

    def spread(self, dims: Sequence[str], values: Any) -> Array:
        """Give a value for each row, from values along some of the axes."""
        assert self.frame is not None
        everywhere = self.frame.spread(dims, values)
        return everywhere[self.filled.mask()] if self.filled else everywhere
