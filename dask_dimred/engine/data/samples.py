"""What the rows of a matrix are, and which of the stored ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array


@dataclass(frozen=True, eq=False)
class StoredRows:
    """The rows before any selection.

    Attributes
    ----------
    order : sequence of str
        The dimensions of `domain` in the order that they have in the store.
    heights : sequence of int
        The length of its first dimension in each store that was joined.
    """

    domain: Domain
    order: Sequence[str]
    heights: Sequence[int]

    def of_store(self, number: int) -> "StoredRows":
        height = self.heights[number]
        domain = Domain(self.domain.dims, [height, *self.domain.shape[1:]])
        return StoredRows(domain, self.order, [height])

    def axes_of(self, shape: Sequence[int], dims: Sequence[Any]) -> list[str] | None:
        """Name the axes of an image that are longer than 1; None if it does not suit the rows."""
        sizes = self.domain.sizes
        long = [size for size in shape if size > 1]
        named = [dim for dim, size in zip(dims, shape, strict=False) if size > 1]
        if len(dims) == len(shape) and set(named) <= sizes.keys():
            return named if long == [sizes[dim] for dim in named] else None
        # Without names, an array that lies beside the data has their order, if it can.
        for order in (self.order, self.domain.dims):
            own = [dim for dim in order if sizes[dim] > 1]
            if long == [sizes[dim] for dim in own]:
                return own
        return None

    def flattened(self, values: Any, dims: Sequence[Any] = ()) -> Any:
        """Give a value for each row, from an image of them; None if it does not suit the rows.

        Axes of length 1 do not count, and along an axis that the names leave out, values repeat.
        """
        axes = self.axes_of(values.shape, dims)
        return None if axes is None else self.domain.spread(axes, values.squeeze())


@dataclass(frozen=True, eq=False)
class Samples:
    """What the rows are. `transform` hands this on, and `write_embedding` stores it.

    Attributes
    ----------
    domain : Domain or None
        The axes of the rows, after any selection along one of them.
    kept : BitMask or None
        Which of the stored rows these are.
    gaps : bool
        Whether a row that is NaN throughout is a missing sample, and no mistake.
    filled : BitMask or None
        The places of `domain` that have a row, if a mask over several axes left others out.
    """

    domain: Domain | None = None
    kept: BitMask | None = None
    gaps: bool = False
    filled: BitMask | None = None
    stored: StoredRows | None = None

    @classmethod
    def of(cls, domain: Domain, order: Sequence[str], *, gaps: bool) -> "Samples":
        """Describe all rows of a store, whose dimensions are in `order` among others."""
        own = [dim for dim in order if dim in domain.dims] or domain.dims
        return cls(domain, gaps=gaps, stored=StoredRows(domain, own, domain.shape[:1]))

    @property
    def ids(self) -> Coordinate | None:
        """The column that names the rows. Its values are a dask array of numbers or text."""
        return self.domain.ids if self.domain else None

    def spread(self, dims: Sequence[str], values: Any) -> Array:
        """Give a value for each row, from values along some of the axes."""
        assert self.domain is not None
        everywhere = self.domain.spread(dims, values)
        return everywhere[self.filled.mask()] if self.filled else everywhere
