"""The result of a stage as JSON and plain arrays, and back, without pickle.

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
from dask_dimred.storage.scratch import MemoryFiles, Scratch

_PACKAGE = __name__.partition(".")[0]


def _fields(kind: Any) -> list[str]:
    if isinstance(kind, type) and kind.__module__.startswith(f"{_PACKAGE}."):
        if dataclasses.is_dataclass(kind):
            return [field.name for field in dataclasses.fields(kind) if field.init]
        if issubclass(kind, tuple):
            return list(kind._fields)  # type: ignore[attr-defined]
    raise TypeError(f"{kind!r} is no record of {_PACKAGE}")


class Packed:
    """A value taken apart. `folders` are the scratch folders that it refers to."""

    def __init__(self, value: Any) -> None:
        self.folders: set[str] = set()
        self._arrays: dict[str, Array] = {}
        self._tree = self._pack(value)

    def _array(self, values: Array) -> str:
        # NumPy would store a view in C order, and the order in memory decides how sums round.
        values = values if values.flags.forc else values.copy(order="K")
        self._arrays[name := f"array{id(values)}"] = values
        return name

    def _pack(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        tag, content = self._parts(value)
        return [tag, *(content if tag == "array" else map(self._pack, content))]

    def _parts(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, np.ndarray):
            if value.dtype.kind in "OT":
                return "objects", [value.ravel().tolist(), value.shape]
            return "array", [self._array(value)]
        if isinstance(value, np.generic):
            return "scalar", [np.array(value)]
        if sp.issparse(value):
            return "sparse", to_arrays(value)
        if isinstance(value, np.dtype):
            return "dtype", [value.str]
        if isinstance(value, Scratch):
            self.folders.add(value.path)
            return "scratch", [value.path]
        if isinstance(value, MemoryFiles):
            return "files", [{name: np.frombuffer(data, "u1") for name, data in value.items()}]
        if type(value) is slice:
            return "slice", [value.start, value.stop, value.step]
        if type(value) in (list, tuple, dict):
            return type(value).__name__, value.items() if type(value) is dict else value
        kind = type(value)
        return f"{kind.__module__}:{kind.__name__}", [getattr(value, at) for at in _fields(kind)]

    def save(self, file: IO[bytes], notes: Mapping[str, Any]) -> None:
        text = json.dumps({"value": self._tree, **notes}).encode()
        np.savez(file, allow_pickle=False, record=np.frombuffer(text, "u1"), **self._arrays)


def _files(arrays: Mapping[str, Array]) -> MemoryFiles:
    files = MemoryFiles()
    for name, data in arrays.items():
        files.write(name, data.data)
    return files


_BUILDERS: dict[str, Callable[..., Any]] = {
    "dict": lambda *pairs: dict(pairs),
    "dtype": np.dtype,
    "files": _files,
    "list": lambda *items: list(items),
    "objects": lambda items, shape: np.fromiter(items, object).reshape(shape),
    "scalar": lambda values: values[()],
    "scratch": Scratch.kept_at,
    "slice": slice,
    "sparse": lambda *arrays: from_arrays(arrays),
    "tuple": lambda *items: items,
}


def _unpack(tree: Any, arrays: Mapping[str, Array]) -> Any:
    if not isinstance(tree, list):
        return tree
    tag, *content = tree
    if tag == "array":
        return arrays[content[0]]
    parts = [_unpack(each, arrays) for each in content]
    if tag in _BUILDERS:
        return _BUILDERS[tag](*parts)
    module, _, name = tag.partition(":")
    own = module.startswith(f"{_PACKAGE}.")
    kind: Any = getattr(importlib.import_module(module), name) if own else None
    return kind(**dict(zip(_fields(kind), parts, strict=True)))


def load(file: IO[bytes]) -> dict[str, Any]:
    """Give the notes that were saved, with the "value"."""
    with np.load(file, allow_pickle=False) as stored:
        arrays = dict(stored)
    record = json.loads(arrays.pop("record").tobytes())
    return {**record, "value": _unpack(record["value"], arrays)}
