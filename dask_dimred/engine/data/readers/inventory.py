"""Noticing chunks that are not there, which Zarr reads as the fill value."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.storage import StorePath, WrapperStore

from dask_dimred import settings
from dask_dimred.cluster.notices import Notice
from dask_dimred.errors import InputError, RunError, warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage import stores

METADATA_KEYS = {"zarr.json", ".zarray", ".zattrs"}

_COPY_AGAIN = (
    "Copy the store again, or set dimred.absent-chunks to 'warn' if absent chunks are meant to "
    "hold the fill value."
)


def label_of(array: zarr.Array[Any]) -> str:
    return stores.join_keys(stores.address(array.store), array.path)


def in_store(array: zarr.Array[Any], store: Store) -> zarr.Array[Any]:
    """Give the same array, with its chunks read from another store."""
    at = StorePath(store, array.path)
    return zarr.Array(zarr.AsyncArray(array.metadata, at))  # type: ignore[type-var]


def _counts(array: zarr.Array[Any]) -> list[int]:
    unit = array.shards or array.chunks
    return [math.ceil(n / size) for n, size in zip(array.shape, unit, strict=True)]


def _number(array: zarr.Array[Any], key: str, counts: list[int]) -> int | None:
    """Give the place in C order of the chunk with a key; None for any other key."""
    if not counts:
        return 0 if key == array.metadata.encode_chunk_key(()) else None
    parts = key.removeprefix("c").replace("/", ".").strip(".").split(".")
    if len(parts) != len(counts) or not all(part.isdecimal() for part in parts):
        return None
    index, number = tuple(map(int, parts)), 0
    for at, count in zip(index, counts, strict=True):
        if at >= count:
            return None
        number = number * count + at
    return number if array.metadata.encode_chunk_key(index) == key else None


def _listed(array: zarr.Array[Any], keys: Collection[str] | None = None) -> Array | None:
    """Give the ascending numbers of the chunks in a listing, or among these `keys`."""
    if keys is None:
        keys = stores.keys_under(array.store, array.path) if array.store.supports_listing else ()
    if METADATA_KEYS.isdisjoint(keys):
        return None  # a listing without the metadata says nothing about the chunks either
    counts = _counts(array)
    numbers = (_number(array, key, counts) for key in keys)
    return np.unique(np.fromiter((each for each in numbers if each is not None), np.int64))


def count_absent_chunks(array: zarr.Array[Any], keys: Collection[str]) -> int:
    """Give the number of chunks that some keys lack."""
    present = _listed(array, keys)
    return 0 if present is None else math.prod(_counts(array)) - present.size


class _Noting(WrapperStore[Store]):
    """Lists the keys that were asked for in vain."""

    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.absent: list[str] = []

    def _noted(self, key: str, value: Any) -> Any:
        if value is None:
            self.absent.append(key)
        return value

    async def get(self, key: str, *how: Any, **options: Any) -> Any:
        return self._noted(key, await super().get(key, *how, **options))

    if hasattr(WrapperStore, "get_sync"):  # newer releases of Zarr may read that way

        def get_sync(self, key: str, **options: Any) -> Any:
            return self._noted(key, super().get_sync(key, **options))  # type: ignore[misc]


@dataclass(frozen=True, eq=False)
class Inventory:
    """The chunks that an array had when it was opened, and what to do about one that is absent.

    Attributes
    ----------
    edges : ndarray of int or None
        Where runs of present chunks begin and end, in C order. None if they were not listed.
    policy : str
        The value of `dimred.absent-chunks` at opening.
    """

    array: zarr.Array[Any]
    edges: Array | None
    policy: str
    unlisted: Notice

    @classmethod
    def of(cls, array: zarr.Array[Any], *, expect_gaps: bool = False) -> "Inventory":
        """List the chunks. With `expect_gaps`, only those that go later are a fault."""
        policy = settings.absent_chunks()
        present = None if policy == "ignore" else _listed(array)
        edges = None if present is None else np.setxor1d(present, present + 1, assume_unique=True)
        notice = Notice(_doubt(f"Some chunks of {label_of(array)} are absent", array))
        return cls(array, edges, "ignore" if expect_gaps else policy, notice)

    @property
    def expected(self) -> int:
        return math.prod(_counts(self.array))

    @property
    def absent(self) -> int:
        """The number of chunks that the listing lacked."""
        return 0 if self.edges is None else self.expected - int(np.diff(self.edges)[::2].sum())

    def report(self, advice: str = "") -> None:
        """Warn or refuse, as the policy says, if the listing lacked some chunks."""
        if not self.absent or self.policy == "ignore":
            return
        label = label_of(self.array)
        finding = f"{self.absent:,} of the {self.expected:,} chunks of {label} are absent"
        if self.policy == "raise":
            raise InputError(f"{finding}. {_COPY_AGAIN}")
        warn(_doubt(finding, self.array) + advice)

    def check(self, absent: Iterable[str]) -> None:
        """Judge the keys of chunks that a read did not find."""
        for key in absent:
            if self.edges is not None:
                number = _number(self.array, key, _counts(self.array)) or 0
                if self.edges.searchsorted(number, "right") % 2:
                    raise RunError(
                        f"Chunk {key} of {label_of(self.array)} was there when the store was "
                        "opened, and is gone now. Restore it, and keep clean-up jobs and writers "
                        "away from the store during a run. If the change was meant, open it again."
                    )
            elif self.policy == "raise":
                raise InputError(f"Chunk {key} of {label_of(self.array)} is absent. {_COPY_AGAIN}")
            elif self.policy == "warn":
                return self.unlisted.give()
        return None

    def read(self, selection: Any, store: Store | None = None) -> Array:
        """Read through Zarr, which would not tell that it made up a chunk."""
        noting = _Noting(store or self.array.store)
        values = np.asarray(in_store(self.array, noting)[selection])
        prefix = f"{self.array.path}/" if self.array.path else ""
        self.check(sorted(key.removeprefix(prefix) for key in noting.absent))
        return values


def _doubt(finding: str, array: zarr.Array[Any]) -> str:
    return (
        f"{finding}, and read as {array.fill_value or 0}. Zarr omits chunks that hold only that "
        "value, but so does an unfinished copy. Set dimred.absent-chunks to 'ignore' or 'raise' "
        "to say which it is."
    )
