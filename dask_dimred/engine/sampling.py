"""Picking rows by their global numbers, so that a seed gives one sample under any chunking."""

from typing import Any

import numpy as np

from dask_dimred.engine.budget import Budget
from dask_dimred.engine.folding import Kernel
from dask_dimred.engine.grid import cut
from dask_dimred.engine.matrix import Matrix
from dask_dimred.engine.passes import compute_groups, count_rows
from dask_dimred.engine.stages import Stage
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


def sample_indices(n_rows: int, size: int, seed: int) -> Array:
    """Draw up to `size` different row numbers, in ascending order."""
    return np.sort(np.random.default_rng(seed).choice(n_rows, min(size, n_rows), replace=False))


def _pick(block: Block, rows: slice, indices: Array) -> Block:
    start, stop = np.searchsorted(indices, [rows.start, rows.stop])
    return block[indices[start:stop] - rows.start]


def take_rows(matrix: Matrix, budget: Budget, indices: Array, left_out: Array) -> Stage:
    """Make the stage that brings the rows with the ascending `indices` to the client.

    It reads only the blocks that hold one of them. Columns `left_out` may be NaN, and become 0.
    """
    count_rows(matrix)
    grid = cut(matrix, budget, "any")
    wanted = np.unique(np.searchsorted(np.cumsum(grid.heights), indices, side="right"))
    kernel = Kernel("sample-rows", _pick, operands={"indices": indices}, position="rows")

    def run(_: object) -> Block:
        groups = [[cell] for band in wanted for cell in grid.bands[band]]
        pieces = iter(compute_groups(grid, kernel, groups, left_out))
        return join([join([next(pieces) for _ in grid.widths], axis=1) for _ in wanted], axis=0)

    nbytes = 0 if matrix.sparse else indices.size * matrix.n_features * matrix.dtype.itemsize
    return Stage(kernel.name, run, (0, 1), grid.memory, 3 * nbytes, remedy="take fewer rows")
