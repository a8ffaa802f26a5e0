"""xarray's layout: arrays with named dimensions, and their coordinates in any group."""

import contextlib
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from zarr.abc.store import Store

from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.errors import InputError, warn
from dask_dimred.io.catalog import Node, open_array, read_node
from dask_dimred.io.columns import Column
from dask_dimred.io.watching import as_context, note_array, note_correction
from dask_dimred.storage import stores
from dask_dimred.storage.atomic_group import is_array_name

# The attributes by which a variable names those that only describe it.
_REFERENCES = ("bounds", "climatology", "coordinates", "grid_mapping", "cell_measures")


def _words(node: Node | None, attribute: str) -> list[str]:
    return str((node and node.attributes.get(attribute)) or "").split()


def data_variables(nodes: Sequence[Node]) -> list[Node]:
    """Leave out the arrays that describe others: bounds, coordinates and the areas of cells."""
    named = {
        posixpath.basename(word)
        for node in nodes
        for attribute in _REFERENCES
        for word in _words(node, attribute)
    }
    named |= {f"{posixpath.basename(n.path)}_{end}" for n in nodes for end in ("bnds", "bounds")}
    return [node for node in nodes if posixpath.basename(node.path) not in named]


def _places(group: str, reference: str) -> Iterator[str]:
    """Yield the paths that a name may stand for. A bare one may be in a group above."""
    if "/" in reference:
        yield posixpath.normpath(posixpath.join(f"/{group}", reference)).lstrip("/")
        return
    yield stores.join_keys(group, reference)
    while group:
        group = posixpath.dirname(group)
        yield stores.join_keys(group, reference)


def enclosing(store: Store, path: str) -> list[tuple[Store, str]]:
    """Give the outermost group that a store lies in, if any, and a path as seen from there."""
    found = []
    with contextlib.suppress(InputError, OSError):  # it may be closed to this user
        for outer, lead in stores.above(store):
            if read_node(outer, "") is None:
                break
            found = [(outer, stores.join_keys(lead, path))]
    return found


class _Finder:
    """Looks up what a variable names: in its store, or in the groups that the store lies in."""

    def __init__(self, store: Store, variable: Node) -> None:
        self.store, self.path = store, variable.path

    @cached_property
    def _enclosing(self) -> list[tuple[Store, str]]:
        return enclosing(self.store, self.path)

    def _homes(self) -> Iterator[tuple[Store, str]]:
        if self.path:
            yield self.store, self.path
        yield from self._enclosing

    def find(self, reference: str) -> tuple[Store, Node] | None:
        for store, own in self._homes() if is_array_name(posixpath.basename(reference)) else ():
            for path in _places(posixpath.dirname(own), reference):
                if path != own and (node := read_node(store, path)) and node.is_array:
                    return store, node
        return None


def _dims_in(domain: Domain, node: Node, variable: str) -> list[str] | None:
    """Give the axes that a coordinate lies along. One that should fit and does not is reported."""
    name = posixpath.basename(node.path)
    dims = [name] if name in domain.dims and node.shape else list(map(str, node.dimensions))
    if node.shape == tuple(map(domain.sizes.get, dims)):
        return dims
    if len(dims) == len(node.shape) and set(dims) <= set(domain.dims):
        warn(
            f"The coordinate {node.path!r} has the shape {node.shape}, which does not fit "
            f"{variable!r} ({domain}), so it is left out. An append that was cut short can cause "
            "that. Write the store again."
        )
    return None


def _coordinate(store: Store, node: Node, dims: Sequence[str]) -> Coordinate | None:
    array = open_array(store, node)
    if array.dtype.kind not in "biufmMOSTU":
        return None
    column = Column.of(array, expect_gaps=array.size == 1)  # Zarr omits the chunk of a single zero
    attributes: dict[str, Any] = dict(array.attrs)
    attributes.pop("_ARRAY_DIMENSIONS", None)
    if node.zarr_format == 2 and array.fill_value is not None:  # it marks what is missing there
        attributes["_FillValue"] = array.fill_value
    values = column.lazy() if dims else column.load()
    return Coordinate.of(posixpath.basename(node.path), dims, values, attributes)


def _coordinates(
    finder: _Finder, domain: Domain, references: Iterable[str], *, own: bool
) -> Iterator[Coordinate]:
    label = stores.join_keys(stores.address(finder.store), finder.path)
    for reference in references:
        store, node = finder.find(reference) or (finder.store, None)
        if node is None or (dims := _dims_in(domain, node, label)) is None:
            continue
        beside = store is finder.store and "/" not in reference
        beside = beside and posixpath.dirname(node.path) == posixpath.dirname(finder.path)
        with contextlib.nullcontext() if own and beside and dims else as_context():
            found = _coordinate(store, node, dims)
        if found and own and dims and finder.path and not beside:
            note_correction("coordinates", finder.store)
        if found:
            yield found


def _projection(finder: _Finder, variable: Node) -> list[Coordinate]:
    """Find the grid mapping: a name, or the first of several in the form "crs: x y"."""
    for word in _words(variable, "grid_mapping")[:1]:
        if found := finder.find(word.removesuffix(":")):
            with as_context():
                note_array(*found)
            known = {at: own for at, own in found[1].attributes.items() if not at.startswith("_")}
            return [Coordinate.projection(posixpath.basename(found[1].path), known)]
    return []


def domain_of(store: Store, node: Node, dims: Sequence[str]) -> Domain:
    """Find the coordinates of the dimensions, those that attributes list, and the projection."""
    domain, finder = Domain(dims, node.shape), _Finder(store, node)
    own = dict.fromkeys([*filter(None, node.dimensions), *_words(node, "coordinates")])
    group = read_node(store, posixpath.dirname(node.path)) if node.dimensions else None
    shared = [word for word in _words(group, "coordinates") if word not in own]
    found = {each.name: each for each in _coordinates(finder, domain, own, own=True)}
    for each in _coordinates(finder, domain, shared, own=False):
        found.setdefault(each.name, each)
    found |= {each.name: each for each in _projection(finder, node)}
    return replace(domain, coordinates=list(found.values()))
