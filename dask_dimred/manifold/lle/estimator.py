"""Locally linear embedding."""

import logging
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.cluster.shared_tables import for_workers
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.sampling import sample_indices
from dask_dimred.engine.compute.stages import Plan, listed_stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import BudgetError, InputError, warn
from dask_dimred.graph import knn
from dask_dimred.graph.search import SETTLED, GraphSearch, place_new, search_stages
from dask_dimred.manifold import embedding
from dask_dimred.manifold.base import recorded
from dask_dimred.manifold.eigenvectors import exact, landmark
from dask_dimred.manifold.eigenvectors.exact import Refusal, Solution
from dask_dimred.manifold.graph_estimator import GraphEstimator
from dask_dimred.manifold.landmarks import CHOSEN, FEWER, Choice, report_repeats
from dask_dimred.manifold.lle.weights import Constraints, Problem, find_constraints, new_scores
from dask_dimred.neighbors.choice import USUAL_ENTRIES
from dask_dimred.neighbors.queries import expected_room
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.manifold.local import METHODS
from dask_dimred.parameters import check_choice, check_components
from dask_dimred.storage.tables import Table

logger = logging.getLogger(__name__)

_WEIGHED, _SOLVED = "local-weights", "solve"
_USUAL_LANDMARKS = 3000
_LEAST_REG = 1e-12
# A coefficient while a batch's are gathered and written, and once it is stored.
_BYTES_IN_A_TASK, _BYTES_STORED = 48, 14
_LARGE_ERROR = 1e-8
# A component that lives on a smaller share of the rows describes a flaw of the graph.
_LOCALISED = 0.005
# An embedding has collapsed if this share of the rows lies within so many standard deviations of
# one point.
_COLLAPSED, _NEAR, _ROWS_FOR_COLLAPSE = 0.8, 0.2, 1000


@dataclass(frozen=True)
class _Weighed:
    found: knn.Lists
    parts: knn.Parts
    constraints: Constraints
    buried: int


@dataclass(frozen=True)
class _Solved:
    solution: Solution
    embedding: Table
    rows_involved: Array


def _weigh(matrix: Matrix, budget: Budget, problem: Problem, done: Mapping[str, Any]) -> _Weighed:
    near, files = done[SETTLED].neighbourhood, matrix.working
    extra = _BYTES_IN_A_TASK * problem.entries_per_row
    found = knn.find_lists(near, budget, files, done[CHOSEN].numbers, np.float64, extra)
    parts = knn.find_parts(found)
    constraints = find_constraints(near.index, found, parts, problem, budget)
    # A neighbourhood of copies has no tangent space to misjudge.
    buried = 0 if problem.method == "ltsa" else knn.count_buried(found)
    return _Weighed(found, parts, constraints, buried)


def _share_at_one_point(table: Table, n: int) -> float:
    """Give the share of some rows that lie close to their median, in columns of unit length."""
    scores = table.take(embedding.EMBEDDING, sample_indices(n, _ROWS_FOR_COLLAPSE, 0))
    squares = n * np.square(scores - np.median(scores, axis=0)).mean(axis=1)
    return float((squares < _NEAR**2).mean())


def _refuse(refusal: Refusal) -> BudgetError:
    return BudgetError(
        f"eigen_solver='exact' cannot run: {refusal.reason}. Allow more memory or fewer threads, "
        "or use eigen_solver='landmark'."
    )


class LocallyLinearEmbedding(GraphEstimator):
    """An embedding in which each row is the same mixture of its neighbours as in the data.

    A fit takes three passes and a neighbour search. The exact solver then factorises a sparse
    matrix in one task, which is quick for data of few dimensions. The landmark solver is
    distributed, and linear in the rows.

    Parameters
    ----------
    n_neighbors : int, default=5
    n_components : int, default=2
    reg : float, default=1e-3
        Regularises each local problem, in proportion to its size.
    method : {"standard", "modified", "ltsa"}, default="standard"
        As in scikit-learn. "modified" needs more neighbours than components, and "ltsa" two more.
    eigen_solver : {"auto", "exact", "landmark"}, default="auto"
        "auto" is exact if the factors, which are counted first, fit in a task and are quick.
    n_landmarks : int, optional
        For the landmark solver. By default 3,000, or as many as the memory holds.
    landmarks : {"uniform", "kmeans", "farthest"}, default="uniform"
    neighbors_algorithm : {"auto", "brute", "partition", "nndescent"}, default="auto"
    target_recall : float, default=0.99
    random_state : int, RandomState or None

    Attributes
    ----------
    embedding_ : array of shape (n_samples, n_components)
        Each column has mean 0 and length 1.
    reconstruction_error_ : float
        The objective over all rows, under either solver: the sum of `eigenvalues_`.
    eigenvalues_ : ndarray of shape (n_components,)
    eigen_solver_ : {"exact", "landmark"}
    recall_ : float
        The measured share of true neighbours that the search finds.
    landmark_indices_ : ndarray of shape (n_landmarks_,)
        Empty after the exact solver.
    n_landmarks_, n_samples_fit_, n_features_in_, n_passes_, seed_ : int
    empty_features_ : ndarray of int
        The columns that are NaN in every row, and were left out.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> import dask.array as da
    >>> from sklearn.datasets import make_swiss_roll
    >>> from dask_dimred import LocallyLinearEmbedding
    >>> X = da.from_array(make_swiss_roll(3000, random_state=0)[0], chunks=1000)
    >>> model = LocallyLinearEmbedding(n_neighbors=12, method="modified", random_state=0)
    >>> model.fit_transform(X).shape
    (3000, 2)
    >>> model.eigen_solver_
    'exact'
    """

    neighbourhood_: GraphSearch

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        n_components: int = 2,
        reg: float = 1e-3,
        method: str = "standard",
        eigen_solver: str = "auto",
        n_landmarks: int | None = None,
        landmarks: str = "uniform",
        neighbors_algorithm: str = "auto",
        target_recall: float = 0.99,
        random_state: Any = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.n_components = n_components
        self.reg = reg
        self.method = method
        self.eigen_solver = eigen_solver
        self.n_landmarks = n_landmarks
        self.landmarks = landmarks
        self.neighbors_algorithm = neighbors_algorithm
        self.target_recall = target_recall
        self.random_state = random_state

    def _check(self, matrix: Matrix) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("eigen_solver", self.eigen_solver, ("auto", "exact", "landmark"))
        if not isinstance(self.reg, numbers.Real) or not _LEAST_REG <= float(self.reg) < np.inf:
            raise InputError(f"reg is {self.reg!r}. It must be a finite number from {_LEAST_REG}.")
        super()._check(matrix)
        k, n = self.n_components, matrix.n_rows
        check_components(k, matrix.n_features)
        least = {"standard": 1, "modified": k + 1, "ltsa": k + 2}[self.method]
        if self.n_neighbors < least:
            raise InputError(
                f"n_neighbors is {self.n_neighbors}, and method={self.method!r} needs at least "
                f"{least} for {k} component(s). Use more neighbours."
            )
        if n is not None and not k < n <= knn.MOST_ROWS:
            raise InputError(
                f"X has {n:,} sample(s). LLE needs more than n_components, and takes at most "
                f"{knn.MOST_ROWS:,}. Fit on another selection of rows."
            )

    def _report_landmarks(self, choice: Choice, rows: Block, budget: Budget) -> None:
        report_repeats(rows, choice)
        if self.n_landmarks is None and choice.count < min(choice.n_rows, _USUAL_LANDMARKS):
            warn(
                f"The memory ({budget.origin}) holds only {choice.count:,} landmarks, and not the "
                f"usual {_USUAL_LANDMARKS:,}, so the embedding may fail to unfold the data. Allow "
                "more memory or fewer threads, or set n_landmarks to accept that."
            )

    def _solve(
        self,
        matrix: Matrix,
        budget: Budget,
        problem: Problem,
        choice: Choice,
        done: Mapping[str, Any],
    ) -> _Solved:
        weighed, index, seed = done[_WEIGHED], done[SETTLED].neighbourhood.index, choice.seed
        found, constraints, auto = weighed.found, weighed.constraints, self.eigen_solver == "auto"
        solution: Solution | Refusal = Refusal("the landmark solver was asked for")
        if self.eigen_solver != "landmark":
            solution = exact.solve_exactly(constraints, problem, budget, seed, if_quick=auto)
        if isinstance(solution, Refusal):
            if self.eigen_solver == "exact":
                raise _refuse(solution)
            logger.info("Solving on landmarks, and not exactly: %s", solution.reason)
            self._report_landmarks(choice, done[CHOSEN].rows, budget)
            solution = landmark.solve_on_landmarks(
                index, found, constraints, done[CHOSEN].numbers, problem, budget
            )
            groups = exact.count_closed_groups(constraints, problem, budget)
            solution = replace(solution, closed_groups=groups)
        assert solution.scores_of is not None
        files = found.table.files, matrix.kept
        table, (squares, fourths) = embedding.from_positions(
            index, solution.scores_of, found.batches, problem.n_components, budget, files
        )
        return _Solved(replace(solution, scores_of=None), table, squares**2 / fourths)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        n = count_rows(matrix)
        self._check(matrix)
        wanted, only_exact = self._wanted(matrix), self.eigen_solver == "exact"
        problem = Problem(self.method, wanted.criterion.k, int(self.n_components), float(self.reg))
        if (least := exact.needed_bytes(n, problem)) > budget.task and only_exact:
            raise _refuse(exact.too_large(least, budget))
        row_bytes = wanted.metric.row_bytes(matrix.n_features, USUAL_ENTRIES)

        def fits(m: int) -> bool:
            in_task = landmark.task_bytes(m, row_bytes, budget)
            return in_task <= budget.task and landmark.client_bytes(m) <= budget.client

        choice = replace(self._choice(matrix, _USUAL_LANDMARKS, fits), spare=True)
        m = 0 if only_exact else choice.count
        files = n * (
            _BYTES_STORED * problem.entries_per_row + 24 * (problem.k + problem.n_components)
        )
        weigh = listed_stage(
            _WEIGHED,
            partial(_weigh, matrix, budget, problem),
            task_memory=budget.temporaries + knn.PARTS_BYTES_PER_ROW * n,
            client_memory=files * (not matrix.lazy),
            scratch=files * matrix.lazy,
            remedy="fit on fewer rows, and transform the others",
            room=expected_room(matrix, problem.k, budget),
        )
        # How far the factors fill in shows only in the graph.
        factorises = self.eigen_solver != "landmark" and least <= budget.task
        solve = listed_stage(
            _SOLVED,
            partial(self._solve, matrix, budget, problem, choice),
            task_memory=landmark.task_bytes(m, row_bytes, budget),
            client_memory=landmark.client_bytes(m),
            remedy=FEWER,
            room=exact.needed_bytes(n, problem, filled=n * n // 2) * factorises,
        )
        return Plan(
            [*search_stages(matrix, budget, wanted, choice), weigh, solve],
            recorded(choice),
            self.eigen_solver,
        )

    def _report(self, weighed: _Weighed, solved: _Solved, n: int) -> None:
        parts, solution, few = weighed.parts, solved.solution, solved.rows_involved < _LOCALISED * n
        if parts.count > 1:
            warn(
                f"{parts}. Up to {parts.count - 1:,} component(s) only tell the parts apart. Use a "
                "larger n_neighbors, or embed each part alone."
            )
        elif solution.closed_groups > 1:
            warn(
                f"{solution.closed_groups:,} groups of rows have all their neighbours among "
                f"themselves, so up to {solution.closed_groups - 1:,} component(s) only tell those "
                "apart. Use a larger n_neighbors, and drop repeated rows."
            )
        elif weighed.buried:
            warn(
                f"{weighed.buried:,} rows have only copies of themselves as neighbours, which can "
                "distort every component. Drop repeated rows, or use method='ltsa'."
            )
        elif few.any():
            warn(
                f"The component(s) {np.flatnonzero(few).tolist()} (counting from 0) vary on few "
                f"rows, the narrowest on about {solved.rows_involved.min():,.0f} of {n:,}, so they "
                "show outliers or tight groups. Use a larger n_neighbors or reg."
            )
        elif (share := _share_at_one_point(solved.embedding, n)) > _COLLAPSED:
            other = "reg" if self.method == "standard" else "method='standard'"
            warn(
                f"The embedding has collapsed: {share:.0%} of the rows lie at nearly one point, so "
                f"it shows only outliers or tight groups. Use a larger n_neighbors or {other}, or "
                "drop the rows that lie apart."
            )
        if solution.error > _LARGE_ERROR:
            warn(
                f"The factorisation is accurate only to {solution.error:.1g}, so the embedding may "
                "be wrong. Use a larger reg, or eigen_solver='landmark'."
            )

    def _conclude(self, results: Mapping[str, Any]) -> dict[str, Any]:
        solved, settled = results[_SOLVED], results[SETTLED]
        solution, index = solved.solution, settled.neighbourhood.index
        self._report(results[_WEIGHED], solved, index.n_rows)
        used = results[CHOSEN].numbers[: 0 if solution.solver == "exact" else None]
        return {
            "neighbourhood_": settled.neighbourhood,
            "embedding_table_": solved.embedding,
            "eigenvalues_": solution.eigenvalues,
            "reconstruction_error_": float(solution.eigenvalues.sum()),
            "eigen_solver_": solution.solver,
            "recall_": settled.effort.recall,
            "landmark_indices_": used,
            "n_landmarks_": used.size,
            "empty_features_": index.metric.left_out,
        }

    def transform(self, X: Any) -> Any:
        """Place each new row by the weights that rebuild it from training rows, in one pass.

        As in scikit-learn, a training row lands near its place in `embedding_`, and not on it.

        Parameters
        ----------
        X : array of shape (n_rows, n_features)

        Returns
        -------
        array of shape (n_rows, n_components)
            Lazy if X is.
        """
        matrix = self._new_rows(X)
        near, table = self.neighbourhood_, self.embedding_table_
        if matrix.lazy:
            near, table = near.for_workers(), for_workers(table)
        search = near.search(current_budget(lazy=matrix.lazy, threaded=True))
        step = partial(new_scores, table, float(self.reg))
        batches, none = place_new(search, step, self._n_features_out, matrix)
        return batches.arrays([none])[0]
