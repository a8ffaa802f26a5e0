"""Picking rows by their global numbers, so that a seed gives one sample under any chunking."""

import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_dimred.engine.compute.grid import Grid
from dask_dimred.engine.compute.passes import compute_groups, run_pass
from dask_dimred.engine.compute.reductions import Reduction
from dask_dimred.engine.compute.stages import Cost, Stage
from dask_dimred.numerics.blocks import Array, Block, join


def resolve_seed(random_state: Any) -> int:
    """Turn scikit-learn's `random_state` into the one integer that a fit draws from and records."""
    if random_state is None:
        return int(np.random.randint(2**31))  # noqa: NPY002  (None means NumPy's global state)
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**31))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    return int(random_state)


def sample_indices(n_rows: int, size: int, seed: Any) -> Array:
    """Draw up to `size` different row numbers, in ascending order."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(size, n_rows), replace=False))


@dataclass(frozen=True)
class Sample:
    """Some rows and their numbers, and what the pass that took them learnt of all rows.

    Attributes
    ----------
    left_out : ndarray of int
        The columns that are NaN in every row, and 0 in `rows`.
    entries : float
        The mean number of stored values in a row.
    """

    rows: Block
    numbers: Array
    left_out: Array
    entries: float


def _pick(block: Block, rows: slice, indices: Array) -> list[tuple[Block, int]]:
    start, stop = np.searchsorted(indices, [rows.start, rows.stop])
    return [(block[indices[start:stop] - rows.start], block.size)]


def take_rows(
    grid: Grid, indices: Array, left_out: Array | None = None, name: str = "sample-rows"
) -> Stage[Sample]:
    """Make the stage that screens all rows, and brings those at ascending `indices` to the client.

    The blocks of `grid` must be counted, and hold whole rows. For a fitted model, give the
    columns that it `left_out`.
    """
    matrix = grid.matrix
    reduction = Reduction("sample-rows", _pick, operator.add, 0, {"indices": indices}, "rows")

    def run(grid: Grid) -> Sample:
        if left_out is None:
            found = run_pass(grid, reduction)
            parts, blank = found.result, found.left_out
        else:
            parts, blank = compute_groups(grid, reduction, [grid.regions], left_out)[0], left_out
        pieces, sizes = zip(*parts, strict=True)
        return Sample(join(pieces, axis=0), indices, blank, sum(sizes) / sum(grid.heights))

    nbytes = 0 if matrix.sparse else indices.size * matrix.n_features * matrix.dtype.itemsize
    return Stage(name, run, grid, cost=Cost((1, 1), grid.memory, 3 * nbytes))
