"""Telling an input that has only gained rows from one whose earlier rows have changed.

A chunk is settled once it is full: appending leaves it alone, so its size and time must stay. The
rows in the other chunks cannot be judged so, and are left to the caller. A file has one size and
time for all its rows, and gets a new time if it is only delivered again. So once those have
changed, all rows from that file on are left to the caller.
"""

import bisect
import math
import posixpath
import re
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.io.catalog import find_arrays, read_node, require_array
from dask_dimred.io.fingerprint import digest, stamps
from dask_dimred.io.inputs import Opened
from dask_dimred.io.parquet.store import ParquetStore
from dask_dimred.storage import stores, urls
from dask_dimred.storage.array_files.store import FileStore

_MEANING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned", "units")
_MARKING = ("valid_range", "valid_min", "valid_max", "nodata")
_ALL = 2**62
_MOST_NAMED = 3


class Changed(Exception):
    """Says what is no longer as it was."""


class OtherStores(Changed):
    """The stores do not start with the earlier ones."""


def _paths(part: Opened) -> list[str]:
    names = ["data", "indices", "indptr"] if part.node.is_sparse else part.node.columns or [""]
    if part.node.columns:  # a nullable column is a group
        arrays = (find_arrays(part.store, f"{part.node.path}/{name}") for name in names)
        return [node.path for own in arrays for node in own]
    return [stores.join_keys(part.node.path, name) for name in names]


def _arrays(part: Opened) -> list[tuple[Opened, str]]:
    """List the arrays of all variables, each with the variable that it is of."""
    return [(own, path) for own in (part, *part.beside) for path in _paths(own)]


def _is_folder(part: Opened) -> bool:
    return isinstance(part.store, ParquetStore) and bool(part.store.table.files[0].name)


def _files(part: Opened, n_rows: int) -> str:
    """Sum up the names and lengths of the Parquet files that hold the first rows."""
    assert isinstance(part.store, ParquetStore)
    found = part.store.table.parts(slice(0, n_rows))
    return digest([(file.name, file.n_rows) for file, _ in found])


def _may_have_come_again(part: Opened, earlier: dict[str, Any]) -> bool:
    if isinstance(part.store, ParquetStore):
        return _files(part, earlier["rows"]) == earlier.get("files")
    return isinstance(part.store, FileStore)


def _settled(part: Opened, path: str) -> int:
    """Give the length of an array's full chunks, along the axis on which it grows."""
    if isinstance(part.store, ParquetStore):  # it grows by whole files
        return _n_rows(part)
    array, axis = require_array(part.store, path), part.axes[0]
    unit = (array.shards or array.chunks)[axis]
    return 0 if part.node.by_columns else array.shape[axis] // unit * unit


def _state(part: Opened, path: str, length: int) -> str:
    """Sum up an array's layout, and its chunks up to `length`."""
    if isinstance(part.store, ParquetStore):
        files = [file for file, _ in part.store.table.parts(slice(0, min(length, _n_rows(part))))]
        stamped = [(file.name, file.stored.stamp) for file in files]
        unknown = any(version is None for _, (_, version) in stamped)
        return digest(part.node.attributes["keys"], stamped, unknown and uuid.uuid4())
    node, array, axis = read_node(part.store, path), require_array(part.store, path), part.axes[0]
    assert node is not None
    unit = (array.shards or array.chunks)[axis]
    held = {
        key: stamp
        for key, stamp in stamps(part.store, node).items()
        if len(index := re.findall(r"\d+", key)) != array.ndim or int(index[axis]) * unit < length
    }
    layout = [array.dtype, array.fill_value, np.delete(array.shape, axis).tolist(), part.axes]
    packing = [node.attributes.get(name) for name in _MEANING]
    marking = [{at: node.attributes[at]} for at in _MARKING if at in node.attributes]
    return digest(layout, part.node.by_columns, packing, held, *marking)


def _states(part: Opened, lengths: Sequence[int]) -> list[str]:
    return [_state(*each, length) for each, length in zip(_arrays(part), lengths, strict=False)]


def _whole(part: Opened) -> str:
    """Sum up all chunks, also those that are not full."""
    return digest([_state(*each, _ALL) for each in _arrays(part)])


def _label(part: Opened) -> str:
    return stores.join_keys(urls.as_recorded(stores.address(part.store)), part.node.path)


def _selection(rows: Matrix, total: int) -> str:
    kept = rows.source.samples.kept
    mask = kept.mask(slice(0, total)) if kept else np.ones(1, bool)
    return "" if mask.all() else digest(np.packbits(mask).tobytes().hex())


def _n_rows(part: Opened) -> int:
    return math.prod(part.node.shape[axis] for axis in part.axes)


def extent(parts: Sequence[Opened], rows: Matrix) -> dict[str, Any]:
    """Record how far the stores reach now. Only the last may grow, or be followed by others."""
    found = []
    for part in parts:
        lengths = [_settled(*each) if part is parts[-1] else _ALL for each in _arrays(part)]
        found.append({"array": _label(part), "rows": _n_rows(part), "settled": lengths})
        found[-1]["states"] = _states(part, lengths)
        if isinstance(part.store, ParquetStore):
            found[-1]["files"] = _files(part, _n_rows(part))
    found[-1]["whole"] = _whole(parts[-1])
    return {"parts": found, "selection": _selection(rows, sum(map(_n_rows, parts)))}


def _settled_rows(part: Opened, lengths: Sequence[int]) -> int:
    if not part.node.is_sparse:
        return min(lengths) * _n_rows(part) // part.node.shape[part.axes[0]]
    starts: Any = require_array(part.store, posixpath.join(part.node.path, "indptr"))
    reached = bisect.bisect_right(range(lengths[2]), min(lengths[:2]), key=lambda at: starts[at])
    return max(0, reached - 1)


def first_unsettled(
    earlier: dict[str, Any], parts: Sequence[Opened], rows: Matrix
) -> tuple[int, str | None]:
    """Give the first of the selected `rows` that the listings cannot vouch for.

    If that is because a file has been written again, also say which.
    """
    known = earlier["parts"]
    if [own["array"] for own in known] != [_label(part) for part in parts[: len(known)]]:
        raise OtherStores
    total, rewritten = 0, []
    for own, part in zip(known, parts, strict=False):
        if _n_rows(part) < own["rows"] or (_n_rows(part) > own["rows"] and own is not known[-1]):
            raise Changed(f"{own['array']} has {_n_rows(part):,} rows, and had {own['rows']:,}")
        if _states(part, own["settled"]) != own["states"]:
            fact = f"{own['array']} has been written again, at least in part"
            if not _may_have_come_again(part, own):
                other = ", or has lost a file, or new files sort before its old ones"
                raise Changed(fact + other * _is_folder(part))
            rewritten.append((total, fact))
        total += own["rows"]
    if _selection(rows, total) != earlier["selection"]:
        raise Changed("others are selected")
    last, had, reason = parts[len(known) - 1], known[-1]["rows"], None
    if rewritten:
        first, reason = rewritten[0][0], ", and ".join(fact for _, fact in rewritten[:_MOST_NAMED])
    elif isinstance(last.store, FileStore) or _whole(last) == known[-1].get("whole"):
        first = total
    else:  # also before format 4, which has no digest of the whole
        first = total - had + _settled_rows(last, known[-1]["settled"])
    kept = rows.source.samples.kept
    return kept.rank(first) if kept else first, reason
