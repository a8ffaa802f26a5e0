"""The result of a stage as one `.npz` file of JSON and plain arrays, and back.

Only the release that packed a result unpacks it, so this is no stored format. Unpacking builds
this package's own records, and calls nothing else that the file names.
"""

import dataclasses
import importlib
import json
from collections.abc import Callable, Mapping
from typing import IO, Any

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, from_arrays, to_arrays
from dask_dimred.storage.codec import Leaf, Record, decode, encode, fields_of
from dask_dimred.storage.scratch import MemoryFiles, Scratch

_PACKAGE = __name__.partition(".")[0]


def _check_is_record(kind: Any) -> None:
    own = isinstance(kind, type) and kind.__module__.startswith(f"{_PACKAGE}.")
    if not (own and (dataclasses.is_dataclass(kind) or issubclass(kind, tuple))):
        raise TypeError(f"{kind!r} is no record of {_PACKAGE}")


class Packed:
    """A value taken apart. `handles` are those on scratch folders that it holds."""

    def __init__(self, value: Any) -> None:
        self.handles: list[Scratch] = []
        self._arrays: dict[str, Array] = {}
        self._tree = encode(value, self._take_apart)
        self.folders = {each.path for each in self.handles}

    def _take_apart(self, value: Any, _: str) -> Leaf | Record:
        kind = type(value)
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OT":
                return Record("objects", {"items": value.ravel().tolist(), "shape": value.shape})
            # NumPy would store a view in C order, and the order in memory decides how sums round.
            value = value if value.flags.forc else value.copy(order="K")
            self._arrays[name := f"array{id(value)}"] = value
            return Leaf("array", name)
        if isinstance(value, np.generic):
            return Record("scalar", {"array": np.array(value)})
        if sp.issparse(value):
            return Record("sparse", {"arrays": list(to_arrays(value))})
        if isinstance(value, np.dtype):
            return Leaf("dtype", value.str)
        if isinstance(value, Scratch):
            self.handles.append(value)
            return Leaf("scratch", value.path)
        if isinstance(value, MemoryFiles):
            return Record("files", {at: np.frombuffer(data, "u1") for at, data in value.items()})
        if kind is slice:
            return Record("slice", {"bounds": [value.start, value.stop, value.step]})
        if kind in (tuple, dict):
            return Record(kind.__name__, {"items": list(value.items() if kind is dict else value)})
        _check_is_record(kind)
        return Record(f"{kind.__module__}:{kind.__name__}", fields_of(value))

    def save(self, file: IO[bytes], notes: Mapping[str, Any]) -> None:
        text = json.dumps({"value": self._tree, **notes}).encode()
        np.savez(file, allow_pickle=False, json=np.frombuffer(text, "u1"), **self._arrays)


def _files(**arrays: Array) -> MemoryFiles:
    files = MemoryFiles()
    for name, data in arrays.items():
        files.write(name, data.data)
    return files


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda items: dict(items),
    "files": _files,
    "objects": lambda items, shape: np.fromiter(items, object).reshape(shape),
    "scalar": lambda array: array[()],
    "slice": lambda bounds: slice(*bounds),
    "sparse": lambda arrays: from_arrays(arrays),
    "tuple": lambda items: tuple(items),
}


def _build(tag: str, fields: dict[str, Any]) -> Any:
    if tag in _BUILDERS:
        return _BUILDERS[tag](**fields)
    module, _, name = tag.partition(":")
    own = module.startswith(f"{_PACKAGE}.")
    kind: Any = getattr(importlib.import_module(module), name) if own else None
    _check_is_record(kind)
    return kind(**fields)


def load(file: IO[bytes]) -> dict[str, Any]:
    """Give the notes that were saved, with the "value"."""
    with np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored)
    notes = json.loads(arrays.pop("json").tobytes())
    leaves: dict[str, Any] = {
        "array": arrays.__getitem__,
        "dtype": np.dtype,
        "scratch": Scratch.kept_at,
    }
    return {**notes, "value": decode(notes["value"], leaves, _build)}
