"""LLE's eigenproblem, solved in one task by a factorisation whose size is known beforehand."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import scipy.sparse as sp
from dask.utils import format_bytes

from dask_dimred.cluster.budget import Budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.manifold.lle.weights import Constraints, Problem
from dask_dimred.numerics.blocks import Array, Block, join
from dask_dimred.numerics.manifold import bottom, fill
from dask_dimred.numerics.manifold.scaling import signs_of
from dask_dimred.storage.tables import Layout, Table, write_segment

_DENSE_ROWS = 500
# The matrix with its pattern, its reordered copies and SuperLU's ordering; and the two factors.
_BYTES_PER_ENTRY, _BYTES_PER_FILL, _SUPERLU_BYTES_PER_ROW = 64, 32, 500
_MOST_FILL = 2**29  # SuperLU counts in int32
# `auto` spends up to about 20 s, or 0.2 ms a row, at SuperLU's speed on one core.
_OPERATIONS, _OPERATIONS_PER_ROW = 1e11, 1e6
# The front of a surface is a few times sqrt(n). Beyond this, even the ordering takes too long.
_WIDEST_FRONT, _FRONT_PER_ROOT = 3000, 20


@dataclass(frozen=True)
class Solution:
    """`scores_of(positions)` gives the embedding of a range of positions, until that is stored."""

    solver: str
    eigenvalues: Array
    scores_of: Callable[[slice], Array] | None
    closed_groups: int = 1
    error: float = 0.0


@dataclass(frozen=True)
class Refusal:
    """Why the exact solver did not start."""

    reason: str


def _is_dense(n: int, k: int) -> bool:
    return n <= max(_DENSE_ROWS, 2 * bottom.lanczos_vectors(k))


def needed_bytes(n: int, problem: Problem, entries: int = 0, filled: int = 0) -> int:
    """Give the peak of the task; without `entries` and `filled`, the least that it could be."""
    entries, k = entries or n * (problem.k + 1), problem.n_components
    if _is_dense(n, k):
        return 32 * n**2 + _BYTES_PER_ENTRY * entries
    vectors = _SUPERLU_BYTES_PER_ROW + 8 * (bottom.lanczos_vectors(k) + 4 * k + 8)
    return n * vectors + _BYTES_PER_ENTRY * entries + _BYTES_PER_FILL * filled


def too_large(needed: int, budget: Budget) -> Refusal:
    return Refusal(
        f"it needs at least {format_bytes(needed)} in one task, which has "
        f"{format_bytes(budget.task)} ({budget.origin})"
    )


def _factor(constraints: Constraints) -> Block:
    """Give `I - W` of the standard method."""
    return join(list(map(constraints.segment, range(constraints.count))), axis=0).sorted_indices()


def _closed_groups(constraints: Constraints) -> int:
    return bottom.closed_groups(_factor(constraints))


def count_closed_groups(constraints: Constraints, problem: Problem, budget: Budget) -> int:
    """Count the standard method's null vectors without solving; give 1 if that does not fit."""
    if problem.method != "standard" or _BYTES_PER_ENTRY * constraints.entries > budget.task:
        return 1
    task = for_each("count-groups", partial(_closed_groups, constraints), [()])
    return int(task.run(lazy=constraints.table.lazy)[0])


@dataclass(frozen=True)
class _Task:
    constraints: Constraints
    problem: Problem
    budget: Budget
    seed: int
    if_quick: bool

    def _matrix(self) -> Block | Refusal:
        """Give `I - W` for the standard method, and M for the others."""
        n, segments = self.constraints.n_rows, range(self.constraints.count)
        if self.problem.method == "standard":
            return _factor(self.constraints)
        total = sp.csr_array((n, n))
        for block in map(self.constraints.segment, segments):
            total = total + block.T.tocsr() @ block
            if (needed := needed_bytes(n, self.problem, total.nnz)) > self.budget.task:
                return too_large(needed, self.budget)
        return total

    def _order(self, matrix: Block) -> Array | Refusal:
        n, pattern = matrix.shape[0], fill.pattern_of(matrix)
        slow = Refusal("its factors would fill in, as they do for data of many dimensions")
        if self.if_quick and fill.widest_front(pattern) > max(
            _WIDEST_FRONT, _FRONT_PER_ROOT * n**0.5
        ):
            return slow
        needed = partial(needed_bytes, n, self.problem, matrix.nnz)
        most = min(_MOST_FILL, (self.budget.task - needed()) // _BYTES_PER_FILL)
        predicted = fill.predict(pattern, most)
        if needed(predicted.entries) > self.budget.task:
            return too_large(needed(predicted.entries), self.budget)
        if predicted.entries > _MOST_FILL:
            return Refusal(f"its factors would have over {_MOST_FILL:,} entries each")
        if self.if_quick and predicted.operations > max(_OPERATIONS, _OPERATIONS_PER_ROW * n):
            return slow
        return predicted.order

    def __call__(self) -> tuple[dict[str, Layout], bottom.Bottom, int] | Refusal:
        if isinstance(matrix := self._matrix(), Refusal):
            return matrix
        n, k, standard = (
            matrix.shape[0],
            self.problem.n_components,
            self.problem.method == "standard",
        )
        rng = np.random.default_rng([self.seed, 14])
        groups = bottom.closed_groups(matrix) if standard else 1
        if _is_dense(n, k):
            found = bottom.of_dense((matrix.T @ matrix if standard else matrix).toarray(), None, k)
        elif isinstance(order := self._order(matrix), Refusal):
            return order
        elif standard:
            found = bottom.of_factor(matrix, order, k, groups, rng)
        else:
            found = bottom.of_square(matrix, order, k, rng)
        vectors = found.vectors * signs_of(found.vectors)
        layouts = write_segment(self.constraints.table.files, 0, {"solution": vectors})
        return layouts, found._replace(vectors=np.empty(0)), groups


def _read(table: Table, positions: slice) -> Array:
    return table.read("solution", positions.start, positions.stop)


def solve_exactly(
    constraints: Constraints, problem: Problem, budget: Budget, seed: int, *, if_quick: bool
) -> Solution | Refusal:
    """Solve, unless the factors would not fit or, with `if_quick`, would take long."""
    table, task = constraints.table, _Task(constraints, problem, budget, seed, if_quick)
    if (needed := needed_bytes(constraints.n_rows, problem)) > budget.task:
        return too_large(needed, budget)
    (result,) = for_each("factorise", task, [()]).run(lazy=table.lazy)
    if isinstance(result, Refusal):
        return result
    layouts, found, groups = result
    scores_of = partial(_read, replace(table, layouts=layouts))
    return Solution("exact", found.values, scores_of, groups, found.error)
