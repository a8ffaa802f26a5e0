"""Errors about one value, which say where it is by numbers until those are replaced by names."""

from typing import NamedTuple, Self

from dask_dimred.errors import InputError

FROM_ZERO = " (counting from 0)"


class Spot(NamedTuple):
    """A place in a matrix. With `stored`, the columns are those before any were selected."""

    row: int | None = None
    column: int | None = None
    stored: bool = False

    def __str__(self) -> str:
        known = {"row": self.row, "column": self.column}
        return ", ".join(f"{name} {at}" for name, at in known.items() if at is not None) + FROM_ZERO


class BadValueError(InputError):
    """Its message may have the text of a `spot` in it."""

    spot: Spot | None = None

    def at(self, spot: Spot | None) -> Self:
        self.spot = spot
        return self

    def call_it(self, name: str) -> None:
        """Name the spot for good: whoever catches the error next may have another matrix."""
        self.args, self.spot = (str(self).replace(str(self.spot), name),), None
