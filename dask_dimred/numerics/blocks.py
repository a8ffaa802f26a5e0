"""Blocks, dense or sparse, and the small tiles in which they are processed."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

from dask_dimred.errors import InputError

Array: TypeAlias = NDArray[Any]
Block: TypeAlias = Any  # a 2-D NumPy array or a SciPy CSR array

# Sums inside a tile run in the working precision, so their length bounds the rounding error.
_MAX_TILE_ROWS = 8192


@dataclass(frozen=True)
class Tiling:
    """The precision of the arithmetic on a tile, and the most bytes that a tile takes.

    The kernels of `moments.py` clip each tile to the `bounds`, as `clipping.py` describes.
    """

    dtype: type[np.floating[Any]]
    nbytes: int
    bounds: Array | None = None

    @property
    def itemsize(self) -> int:
        return np.dtype(self.dtype).itemsize

    def rows(self, width: int) -> int:
        """Count the rows of `width` values that make one tile."""
        return int(np.clip(self.nbytes // (width * self.itemsize), 1, _MAX_TILE_ROWS))


def result_dtype(dtype: DTypeLike) -> type[np.floating[Any]]:
    """Give the type of results: float32 stays float32, and all else becomes float64."""
    return np.float32 if np.dtype(dtype).type is np.float32 else np.float64


def as_block(values: Any) -> Block:
    """Bring a chunk into one of the two forms that the kernels take, leaving it unchanged."""
    if not sp.issparse(values):
        if np.ma.is_masked(values):
            return values.astype(result_dtype(values.dtype)).filled(np.nan)
        return np.asarray(values)
    block = sp.csr_array(values)
    if not block.has_canonical_format:
        block = block.copy()
        block.sum_duplicates()
    return block


def check_declared(block: Block, dtype: DTypeLike) -> Block:
    """Refuse a block that the whole-number type which its array declares would cut short."""
    if np.dtype(dtype).kind in "biu" and not np.can_cast(block.dtype, dtype):
        raise InputError(
            f"A dask array declares {np.dtype(dtype)}, but has blocks of {block.dtype}. Give the "
            "true dtype where it is made, as in map_blocks or from_delayed."
        )
    return block


def count_distinct(block: Block) -> int:
    """Count the rows that differ. Only one row is dense at a time."""
    return len({hash(dense(block[at : at + 1]).tobytes()) for at in range(block.shape[0])})


def dense(block: Block) -> Array:
    """Give the values of a block that is known to be small."""
    return block.toarray() if sp.issparse(block) else block


def join(pieces: Sequence[Block], axis: int) -> Block:
    """Concatenate blocks, keeping sparse ones sparse."""
    if len(pieces) == 1:
        return pieces[0]
    if any(sp.issparse(piece) for piece in pieces):
        stack = sp.hstack if axis else sp.vstack
        return stack([sp.csr_array(piece) for piece in pieces], format="csr")
    return np.concatenate(pieces, axis=axis)


def to_arrays(block: Block) -> list[Array]:
    """Take a block apart, for a place that holds only plain arrays."""
    if not sp.issparse(block):
        return [block]
    return [block.data, block.indices, block.indptr, np.array(block.shape)]


def from_arrays(arrays: Sequence[Array]) -> Block:
    return arrays[0] if len(arrays) == 1 else sp.csr_array(tuple(arrays[:3]), tuple(arrays[3]))


def ranges(sizes: Sequence[int]) -> list[slice]:
    edges = itertools.accumulate(sizes, initial=0)
    return [slice(start, stop) for start, stop in itertools.pairwise(edges)]


def spans(length: int, step: int) -> Iterator[slice]:
    """Cut `range(length)` into slices of `step`."""
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def sparse_spans(block: Block, nbytes: int, width: int) -> Iterator[slice]:
    """Cut the rows of a CSR block into runs of about `nbytes`.

    A run is charged, in float64, for its stored values and for `width` results in each row.
    """
    n_rows = block.shape[0]
    cost = 8 * (block.indptr.astype(np.int64) + width * np.arange(n_rows + 1))
    start = 0
    while start < n_rows:
        stop = max(start + 1, int(np.searchsorted(cost, cost[start] + nbytes, side="right")) - 1)
        yield slice(start, stop)
        start = stop


def regular(length: int, step: int) -> tuple[int, ...]:
    whole, rest = divmod(length, step)
    return (step,) * whole + ((rest,) if rest else ())


def even(length: int, most: int) -> tuple[int, ...]:
    """Cut a length into the fewest parts of at most `most`, all about alike."""
    return regular(length, math.ceil(length / math.ceil(length / most))) if length else (0,)
