"""What a message calls a row or a column: a gene, a time, a latitude and longitude, or an id."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.engine.data.coordinates import LEVEL, Coordinate, Domain, as_text
from dask_dimred.engine.data.features import Features
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.samples import Samples
from dask_dimred.engine.data.source import Source, source_of
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.spots import FROM_ZERO, BadValueError, Spot

_MOST_LISTED = 3
# What the graph of a lazy result carries of one coordinate: its values, or the tasks to read them.
_MOST_VALUES, _MOST_CHUNKS = 2**16, 2**10


def _labels(domain: Domain) -> list[Coordinate]:
    """Choose the coordinates by which a reader would know a place."""
    if domain.ids:
        return [domain.ids]
    found = [
        own
        for own in domain.coordinates
        if own.dims
        and (own.name in domain.dims or own.geographic or own.is_time or own.role == LEVEL)
    ]
    return sorted(found, key=lambda own: list(domain.dims).index(own.dims[0]))


def _value(coordinate: Coordinate, place: dict[str, int]) -> str:
    values = coordinate.values[tuple(slice(place[at], place[at] + 1) for at in coordinate.dims)]
    if isinstance(values, da.Array):  # this may be a task, which must not wait for other tasks
        values = values.compute(scheduler="synchronous")
    if coordinate.time_coding or coordinate.packing:
        values = replace(coordinate, values=values).variable().values
    return as_text(np.asarray(values).ravel()[0])


def place_in(domain: Domain | None, number: int) -> str | None:
    """Name a place by its number in C order. Give None if nothing but that is known of it."""
    if domain is None or number >= np.prod(domain.shape):
        return None
    place = dict(zip(domain.dims, map(int, np.unravel_index(number, domain.shape)), strict=True))
    said, bare = [], set(domain.dims)
    for own in _labels(domain):
        # A coordinate that cannot be read or decoded must not hide the fault that is being told.
        with contextlib.suppress(Exception):
            said.append(f"{own.name} {_value(own, place)}")
            bare -= set(own.dims)
    if not said and len(place) == 1:
        return None
    return ", ".join([*said, *(f"{dim}[{at}]" for dim, at in place.items() if dim in bare)])


def _feature(features: Features, number: int) -> str | None:
    for own in features.variables:
        if number < own.count:
            return f"{own.name!r} at {_feature(own, number) or f'position {number}'}"
        number -= own.count
    if features.names is not None and number < features.count:
        return f"feature {as_text(features.names[number])}"
    return place_in(features.domain, number)


def _is_light(values: Any) -> bool:
    if values.size <= _MOST_VALUES:
        return True
    lazy = isinstance(values, da.Array) and values.npartitions <= _MOST_CHUNKS
    return lazy and bool(source_of(values).inputs)


def _light_domain(domain: Domain | None) -> Domain | None:
    light = [own for own in _labels(domain) if _is_light(own.values)] if domain else []
    return domain and replace(domain, coordinates=light)


def _light_features(features: Features) -> Features:
    names = features.names if features.names is not None and _is_light(features.names) else None
    domain, variables = _light_domain(features.domain), map(_light_features, features.variables)
    return replace(features, names=names, domain=domain, variables=list(variables))


def _listed(names: Sequence[str | None], numbers: Array) -> str:
    if None in names:
        return np.array2string(numbers, threshold=10, separator=", ")
    more = numbers.size - len(names)
    return "; ".join(map(str, names)) + f"; and {more:,} more" * bool(more)


@dataclass(frozen=True, eq=False)
class Places:
    """Names the rows and columns of one matrix. Only the names that are asked for are read.

    Attributes
    ----------
    features : Features
        The columns as stored, of which the matrix has those that are `kept`.
    rows : Source
        Has only the samples. Within one, their coordinates do not count as inputs of a graph.
    present : BitMask or None
        Which of those the matrix has, once a fit has left out the missing ones.
    """

    features: Features
    kept: BitMask | None
    rows: Source
    present: BitMask | None

    @classmethod
    def of(cls, matrix: Matrix) -> "Places":
        """Take from the description what still suits the shape: a part of a matrix inherits it."""
        source, width = matrix.source, matrix.n_features
        names = source.names if source.names is not None and source.names.size == width else None
        features, kept = Features(width, names), None
        if recipe := source.recipe:
            if recipe.features.count == width:
                features = recipe.features
            elif recipe.var_mask is not None and recipe.var_mask.sum() == width:
                features, kept = recipe.features, BitMask.of(recipe.var_mask)
        domain, filled, present = source.samples.domain, source.samples.filled, matrix.present
        described = filled.count if filled else domain and np.prod(domain.shape)
        suits = described == (present.total if present else matrix.n_rows)
        samples = Samples(domain if suits else None, filled=filled)
        return cls(features, kept, Source(samples=samples), present)

    def for_tasks(self) -> "Places":
        """Leave out the coordinates that would weigh on a graph."""
        samples = replace(self.rows.samples, domain=_light_domain(self.rows.samples.domain))
        return replace(self, features=_light_features(self.features), rows=Source(samples=samples))

    def _row(self, number: int) -> str | None:
        domain, filled = self.rows.samples.domain, self.rows.samples.filled
        return place_in(domain, filled.place(number) if domain and filled else number)

    def _column(self, number: int, *, stored: bool = False) -> str | None:
        return _feature(
            self.features, self.kept.place(number) if self.kept and not stored else number
        )

    def column(self, number: int) -> str:
        return self._column(int(number)) or f"column {number}"

    def columns(self, numbers: Array) -> str:
        """Name the first few of some columns."""
        if (names := self.features.names) is not None:
            some = numbers[:_MOST_LISTED]
            chosen = names[self.kept.places(some) if self.kept else some]
            return _listed(list(map(as_text, chosen)), numbers)
        return _listed([self._column(int(at)) for at in numbers[:_MOST_LISTED]], numbers)

    def samples(self, numbers: Array, first: int = 0) -> str:
        """Name the first few of some rows of the input. Bare numbers count from `first`."""
        return _listed([self._row(int(at)) for at in numbers[:_MOST_LISTED]], numbers + first)

    def spot(self, spot: Spot) -> str:
        row, column, stored = spot
        said = []
        if row is not None:
            row = self.present.place(row) if self.present else row
            said.append((self._row(row), f"row {row}"))
        if column is not None:
            said.append((self._column(column, stored=stored), f"column {column}"))
        bare = any(name is None for name, _ in said)
        return ", ".join(name or number for name, number in said) + FROM_ZERO * bare


@contextlib.contextmanager
def naming(where: Matrix | Places | None) -> Iterator[None]:
    """Put names in place of the numbers in an error about a value of this matrix."""
    try:
        yield
    except BadValueError as error:
        if error.spot and where:
            places = where if isinstance(where, Places) else Places.of(where)
            error.call_it(places.spot(error.spot))
        raise
