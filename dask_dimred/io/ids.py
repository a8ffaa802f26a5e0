"""The column that names the rows. It becomes one of their coordinates, and travels as those do."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.cluster.tasks import blockwise
from dask_dimred.engine.compute.targets import lazy_labels
from dask_dimred.engine.data.coordinates import IDS, Coordinate, Domain
from dask_dimred.engine.data.source import Source
from dask_dimred.errors import InputError, hint
from dask_dimred.io.catalog import find_arrays, listing
from dask_dimred.io.inputs import IDS_NAME, Opened
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage import stores


def _rows(source: Source, key: Any) -> Domain:
    domain = source.samples.domain
    if not isinstance(key, str) or not key.strip("/"):
        raise InputError(f"ids is {key!r:.60}. Give the name of the column that names the rows.")
    if domain is None or len(domain.dims) > 1:
        raise InputError(
            f"`ids` is for rows along one dimension, and the samples are {domain}. Leave it out: "
            "the coordinates of the samples go to the output anyway."
        )
    return domain


def _with_coordinate(source: Source, own: Coordinate) -> Source:
    samples = source.samples
    assert samples.domain is not None
    others = samples.domain.without({own.name}).coordinates
    domain = replace(samples.domain, coordinates=[*others, own])
    stored = samples.stored and replace(samples.stored, domain=domain)
    return replace(source, samples=replace(samples, domain=domain, stored=stored))


def check_present(what: str, absent: Any, first: int = 0) -> None:
    if absent.any():
        raise InputError(
            f"{what} has no value in row {first + int(absent.argmax()):,}. Give each row an id, or "
            "leave out `ids`."
        )


def _checked(what: str, dtype: np.dtype[Any], values: Array, rows: slice) -> Array:
    absent = np.equal(values, np.array(None)) if values.dtype.kind == "O" else values != values
    check_present(what, absent, rows.start)
    return np.array([*map(str, values)], object) if dtype.kind == "O" else values.astype(dtype)


def _stored(part: Opened, key: str, rows: Domain) -> Coordinate:
    """Find the ids of one store: in a column, or else among the coordinates that it has."""
    known, where = rows.along(key), stores.address(part.store)
    column = part.column(key, "obs") if part.home or not known else None
    if column is None:
        if known and known.dims:
            return known
        found = sorted(find_arrays(part.store, part.root), key=lambda node: len(node.shape) != 1)
        raise InputError(
            f"ids is {key!r}, and {where} has no such array or column. "
            f"{listing(found, part.root, key)}"
        )
    dtype = column.plain_dtype
    if list(column.shape) != list(rows.shape) or dtype.kind not in "iufO":
        raise InputError(
            f"ids is {key!r}, which in {where} holds {dtype} in the shape {column.shape}. Choose "
            f"a column of numbers or text with one entry for each of the {rows.shape[0]:,} rows."
        )
    values, check = column.undecoded().lazy(), partial(_checked, f"{key!r} in {where}", dtype)
    values = blockwise("check-ids", check, values, values.chunks, np.empty(0, dtype))
    name = posixpath.basename(key.strip("/"))
    while rows.along(name) or name == "store":
        name += "_"
    return Coordinate(name, rows.dims, values)


def with_ids(parts: Sequence[Opened], key: str | None) -> tuple[list[Opened], str | None]:
    """Give the rows of each store their ids as a coordinate, and give its name.

    Without a `key`, those are the ids that the stores were written with, if they all were.
    """
    if key is None:
        keys = {part.node.attributes.get(IDS_NAME) for part in parts}
        if len(keys) > 1 or (key := keys.pop()) is None:
            return list(parts), None
    found = [_stored(part, key, _rows(part.source, key)) for part in parts]
    dtypes = [each.values.dtype for each in found]
    for part, dtype in zip(parts, dtypes, strict=True):
        # NumPy would join signed and unsigned integers as floats, which round large ones.
        kinds = {own.kind.replace("u", "i") for own in (dtype, np.result_type(*dtypes))}
        if len(kinds) > 1:
            raise InputError(
                f"The ids {key!r} are {dtype} in {stores.address(part.store)}, and of another type "
                "in other stores. Store them alike."
            )
    name = found[0].name
    return [
        replace(part, source=_with_coordinate(part.source, replace(own, name=name)))
        for part, own in zip(parts, found, strict=True)
    ], name


def named_by(source: Source, name: str) -> Source:
    """Mark one coordinate of the rows as their ids."""
    rows = _rows(source, name)
    if not (own := rows.along(name)) or not own.dims:
        known = [each.name for each in rows.coordinates if each.dims]
        raise InputError(
            f"ids is {name!r}, and the rows have no such coordinate. {hint(name, known)}They have "
            f"{', '.join(map(repr, known)) or 'none'}."
        )
    return _with_coordinate(source, replace(own, values=lazy_labels(own.values), role=IDS))


def names_differ(given: Coordinate, known: Coordinate) -> str | None:
    """Compare two equally long columns of names, a block at a time."""
    own, theirs = lazy_labels(given.values), lazy_labels(known.values)
    unequal = own.astype(own.dtype if own.dtype == theirs.dtype else object) != theirs
    if not (count := unequal.sum().compute()):
        return None
    filled = tuple(filter(None, unequal.chunks[0]))  # `argmax` fails on an empty chunk
    at = int(unequal.rechunk((filled,), method="tasks").argmax())
    now, before = da.compute(own[at], theirs[at])
    return (
        f"the coordinate {given.name!r} differs at {count:,} of {unequal.size:,} places, first at "
        f"{at}, where it is {now} and was {before}"
    )
