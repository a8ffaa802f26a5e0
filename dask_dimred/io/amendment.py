"""Adding some elements to a store that is not ours, so that a failure leaves it as it was.

Workers write to a draft in scratch storage. Only when that is whole does this process touch the
store: it copies what it will replace, writes a journal, and copies the draft in. Metadata goes out
first and comes in last, so that a kill leaves an element whole or invisible. The next amendment
then undoes the killed one from its journal. A column of `obs` or `var` is on its table's list only
while it is whole.

A publication's way is closed here: the root is not ours to make unreadable, and the chunks must
have the keys that anndata would give them.
"""

import contextlib
import json
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import zarr
from zarr.abc.store import Store

from dask_dimred.cluster.workers import Place, check_cluster
from dask_dimred.errors import OutputExistsError, RunError, warn
from dask_dimred.io.catalog import Node, path_of, read_node
from dask_dimred.io.chunk_writer import Values, write_chunks
from dask_dimred.io.consolidation import DEFINING, entries_under, listings_of, set_attribute
from dask_dimred.storage import stores
from dask_dimred.storage.scratch import Scratch
from dask_dimred.storage.stores import read_json
from dask_dimred.storage.transaction import Transaction, refusing

_UNDO = ".dimred-undo"
_COLUMNS = "column-order"
_REMEDY = "Use a copy that you can write to."


def _in_order(store: Store, path: str) -> list[str]:
    """List the keys under a path, with each node's metadata after all that it covers."""
    keys = stores.keys_under(store, path)
    return sorted(keys, key=lambda key: (posixpath.basename(key) in DEFINING, -key.count("/")))


def _copy(origin: Store, path: str, target: Store, new_path: str) -> None:
    for key in _in_order(origin, path):
        value = stores.get(origin, f"{path}/{key}")
        if value is None:
            raise RunError(f"{path}/{key} has vanished from {stores.address(origin)}. Run again.")
        stores.put(target, f"{new_path}/{key}", value)


def _remove(store: Store, path: str) -> None:
    for name in DEFINING:
        stores.delete(store, f"{path}/{name}")
    stores.delete_tree(store, path)


def _tables(store: Store, home: str, paths: Sequence[str]) -> dict[str, list[str]]:
    """Give the columns that each table has now, of those in which some of the paths lie."""
    nodes = (read_node(store, parent) for parent in {*map(posixpath.dirname, paths)} - {home})
    return {
        node.path.removeprefix(home).lstrip("/"): list(node.attributes[_COLUMNS])
        for node in nodes
        if node and _COLUMNS in node.attributes
    }


@contextlib.contextmanager
def _unlisted(
    store: Store, home: str, paths: Sequence[str], tables: Mapping[str, list[str]]
) -> Iterator[None]:
    """Take the columns among some paths off their lists, as anndata fails on one that is absent."""
    places = {path_of(home, table): columns for table, columns in tables.items()}
    for table, columns in places.items():
        others = [name for name in columns if f"{table}/{name}" not in paths]
        set_attribute(store, home, table, _COLUMNS, others)
    yield
    for table, columns in places.items():
        own = [posixpath.basename(path) for path in paths if posixpath.dirname(path) == table]
        gone = [name for name in own if not read_node(store, f"{table}/{name}")]
        names = [name for name in dict.fromkeys([*columns, *own]) if name not in gone]
        set_attribute(store, home, table, _COLUMNS, names)


def _replace(store: Store, home: str, paths: Sequence[str], origin: Store, prefix: str) -> None:
    listings = listings_of(store, home, paths)
    for listing in listings:
        listing.replace(paths, {})
    for path in paths:
        _remove(store, path)
    for path in paths:
        _copy(origin, stores.join_keys(prefix, path), store, path)
    found = entries_under(store, paths) if listings else {}
    for listing in listings:
        listing.replace(paths, found)


class Amendment(Transaction):
    """A context in which the `elements` of a group are drafted. They go in if it succeeds.

    An element that is not drafted is removed, as it belongs to the result that is replaced.
    """

    def __init__(self, store: Store, group: Node, elements: Sequence[str], overwrite: bool) -> None:
        super().__init__(store, group.path, overwrite)
        self._group = group
        self._paths = [path_of(group.path, name) for name in elements]
        self._undo = stores.join_keys(group.path, _UNDO)

    def _check_free(self) -> None:
        taken = [path for path in self._paths if read_node(self._store, path)]
        if taken and not self.overwrite:
            raise OutputExistsError(
                f"{stores.address(self._store)} has {', '.join(taken)} already. Pass "
                "overwrite=True to replace that."
            )

    @property
    def interrupted(self) -> bool:
        return stores.get(self._store, f"{self._undo}/journal") is not None

    def _whole_paths(self) -> list[str]:
        """List what changes. A missing parent comes in with its members."""
        parents = {path: posixpath.dirname(path) for path in self._paths}
        paths = (path if read_node(self._store, up) else up for path, up in parents.items())
        return list(dict.fromkeys(paths))

    def _begin(self, ending: contextlib.ExitStack) -> None:
        with refusing(f"in {self.address}", _REMEDY):
            ending.enter_context(self._claim)
            for listing in listings_of(self._store, self._group.path, self._whole_paths()):
                where = stores.join_keys(stores.address(listing.store), listing.group)
                with refusing(f"in {where}", _REMEDY), listing.claimed():
                    pass  # which shows that it can be written, before the work
            if self._roll_back():
                warn(f"A killed run had begun to change {self.address}. That is undone now.")
            self._check_free()
        self._scratch = Scratch()
        ending.callback(self._scratch.close)
        self._draft = self._scratch.as_store()
        how: Any = {"zarr_format": self._group.zarr_format, "use_consolidated": False}
        self.root = zarr.open_group(self._draft, path=self._group.path, mode="a", **how)

    def add_arrays(
        self, arrays: Mapping[str, Any], attributes: Mapping[str, Any], inputs: Sequence[Place] = ()
    ) -> None:
        """Draft NumPy or dask arrays, in one computation."""
        jobs = []
        for name, array in arrays.items():
            values = Values.of(array)
            target = self.root.create_array(
                name,
                shape=values.shape,
                dtype=array.dtype,
                chunks=values.chunks,
                attributes=dict(attributes),
                config={"write_empty_chunks": True},
            )
            jobs.append((target, values))
        check_cluster([*inputs, self._scratch])
        write_chunks(jobs, [*inputs, self._scratch])

    def _roll_back(self) -> bool:
        journal = read_json(self._store, f"{self._undo}/journal")
        if journal:
            paths = [path_of(self._group.path, name) for name in journal["elements"]]
            with _unlisted(self._store, self._group.path, paths, journal.get("tables", {})):
                _replace(self._store, self._group.path, paths, self._store, f"{self._undo}/old")
            stores.delete(self._store, f"{self._undo}/journal")
        stores.delete_tree(self._store, self._undo)
        return bool(journal)

    def _commit(self) -> None:
        self._claim.check()
        self._check_free()
        store, home, paths = self._store, self._group.path, self._whole_paths()
        before = [(listing, listing.read()) for listing in listings_of(store, home, paths)]
        tables = _tables(store, home, paths)
        journal = {"elements": [path.removeprefix(home) for path in paths], "tables": tables}
        try:
            for path in paths:
                _copy(store, path, store, f"{self._undo}/old/{path}")
            stores.put(store, f"{self._undo}/journal", json.dumps(journal).encode())
            with _unlisted(store, home, paths, tables):
                _replace(store, home, paths, self._draft, "")
            stores.delete(store, f"{self._undo}/journal")
        except BaseException:
            with contextlib.suppress(OSError):  # the journal then tells the next run what to do
                if self._roll_back():
                    for listing, text in before:
                        listing.restore(paths, text)
            raise
        with contextlib.suppress(OSError):
            stores.delete_tree(store, self._undo)
