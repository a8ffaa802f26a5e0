"""Noticing chunks that are not there, which Zarr reads as the fill value."""

import math
from collections.abc import Collection
from typing import Any

import zarr

from dask_dimred.engine import settings, stores
from dask_dimred.errors import InputError, warn

METADATA_KEYS = {"zarr.json", ".zarray", ".zattrs"}


def label_of(array: zarr.Array[Any]) -> str:
    return stores.join_keys(stores.address(array.store), array.path)


def _is_chunk_key(array: zarr.Array[Any], key: str, counts: list[int]) -> bool:
    parts = key.removeprefix("c").replace("/", ".").strip(".").split(".")
    if len(parts) != len(counts) or not all(part.isdecimal() for part in parts):
        return False
    index = tuple(map(int, parts))
    inside = all(i < count for i, count in zip(index, counts, strict=True))
    return inside and array.metadata.encode_chunk_key(index) == key


def count_absent_chunks(
    array: zarr.Array[Any], keys: Collection[str] | None = None
) -> tuple[int, int]:
    """Give the number of chunks that a listing, or these `keys`, lack, and the number of all."""
    unit = array.shards or array.chunks
    counts = [math.ceil(n / size) for n, size in zip(array.shape, unit, strict=True)]
    expected = math.prod(counts)
    if keys is None:
        keys = stores.keys_under(array.store, array.path) if array.store.supports_listing else ()
    if METADATA_KEYS.isdisjoint(keys):
        return 0, expected  # a listing without the metadata says nothing about the chunks either
    return expected - sum(_is_chunk_key(array, key, counts) for key in keys), expected


def report_absent_chunks(array: zarr.Array[Any]) -> None:
    """Warn or refuse, as `dimred.absent-chunks` says, if the store lacks some chunks."""
    policy = settings.absent_chunks()
    absent, expected = (0, 0) if policy == "ignore" else count_absent_chunks(array)
    if not absent:
        return
    finding = f"{absent:,} of the {expected:,} chunks of {label_of(array)} are absent"
    if policy == "raise":
        raise InputError(
            f"{finding}. Copy the store again, or set dimred.absent-chunks to 'warn' if they are "
            "meant to hold the fill value."
        )
    warn(
        f"{finding}, and read as {array.fill_value or 0}. Zarr omits chunks that hold only that "
        "value, but so does an unfinished copy. Set dimred.absent-chunks to 'ignore' or 'raise' "
        "to say which it is."
    )
