"""Labels from another store than the rows, which may have those in another order."""

import posixpath
from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from zarr.abc.store import Store

from dask_dimred import settings
from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.shared_tables import as_array, table_of
from dask_dimred.engine.compute.stages import check_client_memory
from dask_dimred.engine.compute.targets import BYTES_PER_LABEL
from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.engine.data.features import coordinates_differ
from dask_dimred.engine.data.source import Source
from dask_dimred.engine.data.subsets import select_along
from dask_dimred.errors import InputError, warn
from dask_dimred.io import anndata, xarray
from dask_dimred.io.catalog import read_node
from dask_dimred.io.watching import as_context, note_correction
from dask_dimred.numerics.blocks import Array, ranges
from dask_dimred.storage import stores

# A name as a Python object, its entry in a dictionary, and its label.
_BYTES_TO_MATCH = 4 * BYTES_PER_LABEL


def _home(path: str) -> str:
    """Give the AnnData, or the group, whose rows the labels at a path belong to."""
    home, table = posixpath.split(group := posixpath.dirname(path))
    return home if table in ("obs", "obsm") else group


def _lie_beside(source: Source, places: Sequence[tuple[Store, str]]) -> bool:
    homes = [_home(stores.join_keys(stores.address(store), path)) for store, path in places]
    return homes == [anndata.home_of(signature.subject) for signature in source.inputs]


def _domain_of(store: Store, path: str) -> Domain:
    """Find out what the labels at a path say of their own rows."""
    for outer, own in [(store, path), *xarray.enclosing(store, path)]:
        for table in (stores.join_keys(_home(own), "obs"), posixpath.dirname(own)):
            if names := anndata.index_of(outer, table):
                index = Coordinate("sample", ["sample"], names.lazy())
                return Domain(["sample"], names.shape, [index])
    node = read_node(store, path)
    if node and node.dimensions and None not in node.dimensions:
        return xarray.domain_of(store, node, list(map(str, node.dimensions)))
    return Domain(["sample"], [0])


def _names(domain: Domain | None) -> Any:
    index = domain and domain.along(domain.dims[0])
    return index.values if index and index.values.dtype.kind == "O" else None


def _lazy(values: Array) -> da.Array:
    """Give an array whose graph stays small, however many values there are."""
    if values.dtype.kind != "O":
        table = table_of({"labels": values}, lazy=True)
        return da.asarray(as_array(table, "labels", settings.block_size() // BYTES_PER_LABEL))
    known: dict[Any, int] = {}
    codes = np.array([known.setdefault(each, len(known)) for each in values.flat])
    lookup = partial(np.take, np.array(list(known), object))
    return _lazy(codes.reshape(values.shape)).map_blocks(lookup, meta=values[:0])


def _by_name(labels: da.Array, names: Any, wanted: Any, what: str) -> da.Array | None:
    """Give the label of each of the `wanted` names; None if they are not among `names` at all."""
    remedy = "store the labels in the order of the rows"
    needed, budget = _BYTES_TO_MATCH * (len(names) + len(wanted)), current_budget(lazy=False)
    check_client_memory("match-names", needed, budget, remedy)
    names, wanted = np.asarray(names), np.asarray(wanted)
    places = {name: place for place, name in enumerate(names)}
    found = np.array([places.get(name, -1) for name in wanted])
    if (found < 0).all():
        return None
    for side, own in ((what, names), ("X", wanted)):
        name, count = Counter(own).most_common(1)[0]
        if count > 1:
            raise InputError(
                f"The rows of {what} are not those of X in the same order, and cannot be matched "
                f"by their names: {side} has {name!r} {count} times. Make the names unique, or "
                f"{remedy}."
            )
    values = np.asarray(labels)[found]
    if (unmatched := found < 0).any():
        warn(
            f"{unmatched.sum():,} of the {found.size:,} rows of X have names that {what} lacks, "
            f"such as {wanted[unmatched][0]!r}, so their labels are missing. Check that both "
            "name the rows alike, or leave those out with obs_mask."
        )
        values = values if values.dtype.kind == "f" else values.astype(object)
        values[unmatched] = None
    return _lazy(values)


def _difference(own: Domain, rows: Domain, start: int) -> str | None:
    """Compare the coordinates of labels with those of the rows from `start` on."""
    dim, places = rows.dims[0], np.arange(rows.shape[0])
    stop = start + own.sizes.get(dim, rows.shape[0])
    rows = select_along(rows, dim, (start <= places) & (places < stop))
    for each in own.coordinates:
        known = rows.along(each.name)
        alike = known and (known.dims, known.values.shape) == (each.dims, each.values.shape)
        if known and alike and each.dims and (found := coordinates_differ(each, known)):
            return found
    return None


def _compare_coordinates(domains: Sequence[Domain], rows: Domain, what: str) -> None:
    heights = [own.sizes.get(rows.dims[0], 0) for own in domains]
    for own, span in zip(domains, ranges(heights), strict=True):
        if own.coordinates and (unlike := _difference(own, rows, span.start)):
            warn(
                f"In {what}, {unlike} in X, yet the labels go by position. Bring them to the "
                "order of X."
            )
            return


def matched(
    labels: da.Array, places: Sequence[tuple[Store, str]], source: Source, what: str
) -> da.Array | None:
    """Give the labels of the selected rows by their names; None if they go by position."""
    assert source.samples.stored is not None
    if _lie_beside(source, places):
        return None
    with as_context():
        domains = [_domain_of(*place) for place in places]
    rows, parts = source.samples.stored.domain, list(map(_names, domains))
    if len(rows.dims) > 1 or (known := _names(rows)) is None or any(own is None for own in parts):
        _compare_coordinates(domains, rows, what)
        return None
    names = da.concatenate(parts)
    if len(names) != len(labels) or (names.shape == known.shape and (names == known).all()):
        return None
    if (found := _by_name(labels, names, _names(source.samples.domain), what)) is not None:
        note_correction("label-names")
    elif names.shape == known.shape:
        warn(
            f"The rows of {what} have other names than those of X, such as "
            f"{names[:1].compute()[0]!r}, so the labels go by position. Check their order."
        )
    return found
