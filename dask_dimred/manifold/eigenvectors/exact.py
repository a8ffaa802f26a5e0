"""The eigenproblem, solved in one task by a factorisation whose size is known beforehand."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from dask.utils import format_bytes

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Counts, task_counts
from dask_dimred.graph.quadratic_form import QuadraticForm
from dask_dimred.numerics.blocks import Array, Block, join
from dask_dimred.numerics.manifold import bottom, fill
from dask_dimred.numerics.spectrum import signs_of
from dask_dimred.storage.tables import Table

_DENSE_ROWS = 500
# The matrix with its pattern, its reordered copies and SuperLU's ordering; and the two factors.
_BYTES_PER_ENTRY, _BYTES_PER_FILL, _SUPERLU_BYTES_PER_ROW = 64, 32, 500
_MOST_FILL = 2**29  # SuperLU counts in int32
# `auto` spends up to about 20 s, or 0.2 ms a row, at SuperLU's speed on one core.
_OPERATIONS, _OPERATIONS_PER_ROW = 1e11, 1e6
# The front of a surface is a few times sqrt(n). Beyond this, even the ordering takes too long.
_WIDEST_FRONT, _FRONT_PER_ROOT = 3000, 20


@dataclass(frozen=True)
class StoredVectors:
    """Eigenvectors as the array `solution` of a table, by position."""

    table: Table

    def read(self, positions: slice) -> Array:
        return self.table.read("solution", positions.start, positions.stop)


class Solution(NamedTuple):
    eigenvalues: Array
    vectors: StoredVectors
    error: float


@dataclass(frozen=True)
class Refusal:
    """Why the exact solver did not start."""

    reason: str


def solve(
    form: QuadraticForm, k: int, budget: Budget, seed: int, *, if_quick: bool
) -> Solution | Refusal:
    """Find k vectors, unless the factors would not fit or, with `if_quick`, would take long."""
    task = partial(_factorise, form, k, budget, seed, if_quick)
    (found,) = for_each("factorise", task, [()]).run(lazy=form.table.lazy)
    if isinstance(found, Refusal):
        return found
    # A handle that comes back from a worker does not keep its files alive.
    table = replace(form.table, layouts=found.vectors.table.layouts)
    return found._replace(vectors=StoredVectors(table))


def _factorise(
    form: QuadraticForm, k: int, budget: Budget, seed: int, if_quick: bool
) -> Solution | Refusal:
    matrix = _whole(form) if form.square else _product(form, k, budget)
    if isinstance(matrix, Refusal):
        return matrix
    rng = np.random.default_rng([seed, 14])
    groups = bottom.closed_groups(matrix) if form.square else 1
    if _is_dense(form.n_rows, k):
        full = (matrix.T @ matrix if form.square else matrix).toarray()
        found = bottom.of_dense(full, np.diag(full.diagonal()) if form.normalised else None, k)
    elif isinstance(order := _elimination_order(matrix, k, budget, if_quick), Refusal):
        return order
    elif form.square:
        found = bottom.of_factor(matrix, order, k, groups, rng)
    elif form.normalised:
        found = bottom.against_diagonal(matrix, order, k, rng)
    else:
        found = bottom.of_square(matrix, order, k, rng)
    vectors = found.vectors * signs_of(found.vectors.T)
    table = Table(form.table.files, {}).extended({"solution": vectors})
    return Solution(found.values, StoredVectors(table), found.error)


def _whole(form: QuadraticForm) -> Block:
    """Give B."""
    return join(list(map(form.segment, range(form.n_segments))), axis=0).sorted_indices()


def _product(form: QuadraticForm, k: int, budget: Budget) -> Block | Refusal:
    """Give M."""
    total = sp.csr_array((form.n_rows, form.n_rows))
    for block in map(form.segment, range(form.n_segments)):
        total = total + block.T.tocsr() @ block
        if (needed := needed_bytes(form.n_rows, k, total.nnz)) > budget.task:
            return too_large(needed, budget)
    return total


# What the factorisation costs.


def _is_dense(n: int, k: int) -> bool:
    return n <= max(_DENSE_ROWS, 2 * bottom.lanczos_vectors(k))


def needed_bytes(n: int, k: int, entries: int, filled: int = 0) -> int:
    """Give the peak of the task, for a matrix of so many entries and factors with `filled`."""
    if _is_dense(n, k):
        return 32 * n**2 + _BYTES_PER_ENTRY * entries
    vectors = _SUPERLU_BYTES_PER_ROW + 8 * (bottom.lanczos_vectors(k) + 4 * k + 8)
    return n * vectors + _BYTES_PER_ENTRY * entries + _BYTES_PER_FILL * filled


def counts(n_batches: int) -> Counts:
    return task_counts(1, reads=3 * n_batches, writes=1)


def too_large(needed: int, budget: Budget) -> Refusal:
    return Refusal(
        f"it needs at least {format_bytes(needed)} in one task, which has "
        f"{format_bytes(budget.task)} ({budget.origin})"
    )


def _elimination_order(matrix: Block, k: int, budget: Budget, if_quick: bool) -> Array | Refusal:
    """Order the rows for little fill, and count that before anything is factorised."""
    n, pattern = matrix.shape[0], fill.pattern_of(matrix)
    slow = Refusal(
        "its sparse matrices would become nearly dense, as they do for data of many dimensions"
    )
    if if_quick and fill.widest_front(pattern) > max(_WIDEST_FRONT, _FRONT_PER_ROOT * n**0.5):
        return slow
    needed = partial(needed_bytes, n, k, matrix.nnz)
    predicted = fill.predict(pattern, min(_MOST_FILL, (budget.task - needed()) // _BYTES_PER_FILL))
    if needed(predicted.entries) > budget.task:
        return too_large(needed(predicted.entries), budget)
    if predicted.entries > _MOST_FILL:
        return Refusal(f"its sparse matrices would have over {_MOST_FILL:,} entries each")
    if if_quick and predicted.operations > max(_OPERATIONS, _OPERATIONS_PER_ROW * n):
        return slow
    return predicted.order
