"""Digests of values, by which a fit tells that it has the data of an earlier try."""

import hashlib
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.core import flatten
from dask.task_spec import TaskRef

from dask_dimred.cluster.tasks import for_each
from dask_dimred.numerics.blocks import Array, as_block, spans, to_arrays

_TILE_BYTES = 2**20


class OpaqueError(TypeError):
    """A value, such as a function, may differ from another that looks the same."""


def _of_array(values: Array) -> str:
    found, rows = hashlib.sha256(f"{values.dtype}{values.shape}".encode()), np.atleast_1d(values)
    for span in spans(len(rows), max(1, _TILE_BYTES // max(1, rows[:1].nbytes))):
        tile = rows[span]
        found.update(repr(tile.tolist()).encode() if tile.dtype.kind in "OT" else tile.tobytes())
    return found.hexdigest()


def digest_of(value: Any) -> str:
    """Hash plain values, arrays, and containers of those. A dask array costs a pass."""
    if isinstance(value, da.Array):
        blocks = [[TaskRef(key)] for key in flatten(value.__dask_keys__())]
        hashed = for_each("identify-input", digest_of, blocks, value.dask).run(lazy=True)
        return digest_of([value.numblocks, hashed])
    if isinstance(value, np.ndarray) or sp.issparse(value):
        value = [_of_array(each) for each in to_arrays(as_block(value))]
    elif isinstance(value, dict | list | tuple):
        value = list(map(digest_of, value.items() if isinstance(value, dict) else value))
    elif not (value is None or isinstance(value, int | float | str | np.generic)):
        raise OpaqueError(f"it is given a {type(value).__name__}")
    return hashlib.sha256(repr(value).encode()).hexdigest()[:32]
