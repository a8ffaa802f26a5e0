"""The masks and weights of `open_matrix`, as one value for each row or column."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.engine.data.data_arrays import is_labelled
from dask_dimred.engine.data.features import coordinates_differ
from dask_dimred.engine.data.places import place_in
from dask_dimred.engine.data.readers.decoding import Decoder
from dask_dimred.engine.data.realigning import places_of
from dask_dimred.engine.data.samples import StoredRows
from dask_dimred.errors import InputError
from dask_dimred.io.boxes import BOX_EXAMPLE, box_mask, is_box
from dask_dimred.io.catalog import find_arrays, listing, path_of, read_node
from dask_dimred.io.inputs import Opened
from dask_dimred.io.labels import open_image
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage import stores

_COSLAT = "coslat"


def _on_domain(option: str, domain: Domain, values: Array, dims: Sequence[Any] = ()) -> Array:
    """Give a value for each flattened place: by the names of `dims`, or else by broadcasting."""
    if dims and values.shape == tuple(map(domain.sizes.get, dims)):
        return domain.spread(dims, values)
    if not dims or len(domain.dims) == 1:
        if values.shape == (np.prod(domain.shape),):
            return values
        if values.ndim == 1 and values.size > 1 and list(domain.shape).count(values.size) > 1:
            raise InputError(
                f"{option} has {values.size:,} values, which could lie along more than one of "
                f"{domain}. Give a DataArray, or an array with all these axes."
            )
        tails = zip(values.shape[::-1], domain.shape[::-1], strict=False)
        if 0 < values.ndim <= len(domain.dims) > 1 and all(own in (1, size) for own, size in tails):
            return np.broadcast_to(values, domain.shape).ravel()
    named = f" along {list(dims)}" if dims else ""
    spare = [dim for dim in dims if dim not in domain.dims]
    along = f", and not one for each {spare[0]!r} too" if 0 < len(spare) < len(dims) else ""
    raise InputError(
        f"{option} has the shape {values.shape}{named}, which does not suit {domain}. Give one "
        f"value for each of those{along}."
    )


def _check_index(option: str, domain: Domain, index: Any) -> None:
    """Refuse a pandas Series whose labels say that it is in another order."""
    known = domain.along(domain.dims[0])
    if known and known.values.dtype == object and index.dtype.kind == "O":
        in_order = np.array_equal(np.asarray(known.values), index.to_numpy())
    else:
        in_order = index.dtype.kind not in "iu" or index.is_monotonic_increasing
    if not in_order:
        raise InputError(
            f"The index of {option} is not that of X, or is in another order. Reindex it, or pass "
            "its .values to go by position."
        )


def _given(option: str, domain: Domain, values: Any) -> Array:
    if not is_labelled(values):
        flat = _on_domain(option, domain, np.asarray(values))
        if hasattr(values, "iloc"):
            _check_index(option, domain, values.index)
        return flat
    for name, given in values.coords.items():
        if (known := domain.along(name)) and given.dims and set(known.dims) == set(given.dims):
            turned = given.variable.to_base_variable().transpose(*known.dims)
            own = Coordinate.of_variable(name, turned)
            if found := coordinates_differ(own, known):
                raise InputError(f"In {option}, {found} in X. Bring it to the grid of X.")
    return _on_domain(option, domain, Decoder.of_labelled(values)(values.to_numpy()), values.dims)


def _stored(option: str, domain: Domain, opened: Opened, key: str, table: str) -> Array:
    column = opened.column(key, table)
    if column is None and {"<", ">"} & set(key):
        raise InputError(
            f"{option} is {key!r}, but text names a stored column, and is not worked out. Store "
            "the result of that comparison as a column, or in Python give the result itself."
        )
    if column is None:
        place = getattr(opened.home, table, None) or opened.root
        words = [_COSLAT] * (option == "weights")
        found = listing(list(find_arrays(opened.store, place)), opened.root, key, *words)
        raise InputError(
            f"{option} is {key!r}, and {stores.address(opened.store)} has no such array or column. "
            f"{found}"
        )
    node = read_node(opened.store, path_of(opened.root, key))
    return _on_domain(option, domain, column.load(), node.dimensions if node else ())


def _check_has_store(option: str, parts: Sequence[Opened]) -> None:
    if not parts:
        raise InputError(f"{option} is a key, and a DataArray has no store. Give the values.")


def _in_var(option: str, domain: Domain, part: Opened, key: str) -> tuple[Array, Array]:
    """Give the values that a store has for the joined features, and which of those it has."""
    names, joined = part.source.names, domain.along(domain.dims[0])
    if names is None or joined is None or np.array_equal(names, joined.values):
        values = _stored(option, domain, part, key, "var")
        return values, np.ones(values.size, bool)
    places = places_of(joined.values, names, stores.address(part.store), "the other stores")
    values = _stored(option, Domain(domain.dims, names.shape), part, key, "var")
    return values[places], places >= 0


def _for_features(option: str, domain: Domain, parts: Sequence[Opened], value: Any) -> Array:
    if not isinstance(value, str):
        return _given(option, domain, value)
    _check_has_store(option, parts)
    having = [part for part in parts if part.column(value, "var")] or parts[:1]
    (values, known), *others = (_in_var(option, domain, part, value) for part in having)
    for own, has in others:
        if (known & has & (own != values) & ((own == own) | (values == values))).any():
            raise InputError(
                f"The stores differ in {value!r}, so it cannot be the {option} of all. Give the "
                "values."
            )
        values, known = np.where(known, values, own), known | has
    if not known.all():
        raise InputError(
            f"{np.count_nonzero(~known):,} of the joined features are in no store that has "
            f"{value!r}, so it cannot be the {option} of all. Use join='inner', or give the values."
        )
    return values


def _as_mask(option: str, domain: Domain, values: Array) -> Array:
    wrong = ~((values == 0) | (values == 1)) if values.dtype.kind in "biufO" else values == values
    if wrong.any():
        at = int(wrong.argmax())
        place = place_in(domain, at) or f"place {at}"
        raise InputError(
            f"{option} has {values.tolist()[at]!r} at {place}. It must be True or False "
            "throughout, as a comparison gives."
        )
    if not values.any():
        raise InputError(f"{option} is False everywhere, which leaves nothing. Check it.")
    return values.astype(bool)


def _stored_for_rows(part: Opened, key: str) -> Array:
    rows = part.source.samples.stored
    assert rows is not None
    image = len(rows.domain.dims) > 1 and open_image(part.store, path_of(part.root, key), rows)
    return np.asarray(image[0]) if image else _stored("obs_mask", rows.domain, part, key, "obs")


def row_mask(rows: StoredRows, parts: Sequence[Opened], value: Any) -> Array:
    if isinstance(value, str):
        _check_has_store("obs_mask", parts)
        return _as_mask(
            "obs_mask", rows.domain, np.concatenate([_stored_for_rows(own, value) for own in parts])
        )
    if len(rows.domain.dims) > 1 and not is_labelled(value):
        flat = rows.flattened(np.asarray(value))
        value = value if flat is None else flat
    return _as_mask("obs_mask", rows.domain, _given("obs_mask", rows.domain, value))


def column_mask(domain: Domain, parts: Sequence[Opened], value: Any) -> Array:
    if is_box(value):
        return _as_mask("var_mask", domain, box_mask(domain, value))
    unstored = isinstance(value, str) and not any(part.column(value, "var") for part in parts)
    if domain.is_map and (isinstance(value, Mapping) or (unstored and set(value) & set("<=>"))):
        raise InputError(
            f"var_mask is {value!r}. Give a region as ranges of its coordinates, such as "
            f"{BOX_EXAMPLE}, or an array that is true there."
        )
    return _as_mask("var_mask", domain, _for_features("var_mask", domain, parts, value))


def _area_weights(domain: Domain) -> Array:
    found = next((each for each in domain.coordinates if each.geographic == "lat"), None)
    if found is None:
        raise InputError(
            f"weights='coslat' needs a latitude among the coordinates of the features, which are "
            f"{[each.name for each in domain.coordinates]}. Name it 'lat', or give the weights."
        )
    latitudes = found.variable()
    values = np.asarray(latitudes.values, float)
    values = np.degrees(values) if "rad" in str(latitudes.attrs.get("units")) else values
    if (np.abs(values) > 90.001).any():
        raise InputError(f"{found.name!r} goes beyond 90 degrees. Correct it, or give the weights.")
    return domain.spread(found.dims, np.sqrt(np.cos(np.radians(values)).clip(0)))


def column_weights(domain: Domain, parts: Sequence[Opened], value: Any) -> Array:
    if isinstance(value, str) and value == _COSLAT:
        return _area_weights(domain)
    weights = _for_features("weights", domain, parts, value)
    numeric = weights.dtype.kind in "biuf"
    if not numeric or (weights < 0).any() or np.isinf(weights).any() or not (weights > 0).any():
        raise InputError(
            "`weights` must be finite numbers from 0, and not all zero. NaN leaves a feature out."
        )
    return weights.astype(float)
