"""The stage that finds the bottom eigenvectors: exactly if that is affordable, or on landmarks."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from dask_dimred.engine.compute.stages import Stage, explain
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import BudgetError, InputError, warn
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import MOST_ROWS, KnnGraph
from dask_dimred.graph.quadratic_form import QuadraticForm
from dask_dimred.manifold.eigenvectors import exact, landmark
from dask_dimred.manifold.landmarks import (
    FEWER,
    LandmarkChoice,
    LandmarkParameters,
    Landmarks,
    check_landmarks,
    plan_landmarks,
    report_repeats,
)
from dask_dimred.neighbors.choice import USUAL_ENTRIES
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_choice, check_count

logger = logging.getLogger(__name__)

_USUAL_LANDMARKS = 3000
# The exact solver takes seconds from so many rows, and as long as the other stages take on one
# thread for about so many features.
_SLOW_ROWS, _EVEN_FEATURES = 100_000, 48

# scikit-learn's solvers all seek the eigenvectors of the whole matrix, as the exact one does.
_SOLVERS = {"auto": "auto", "exact": "exact", "landmark": "landmark"} | dict.fromkeys(
    ("dense", "arpack", "lobpcg", "amg"), "exact"
)


class EigenParameters(LandmarkParameters, Protocol):
    eigen_solver: str | None


@dataclass(frozen=True)
class Eigenproblem:
    """How many eigenvectors are wanted, from which solver, and on which landmarks if on any.

    `refusal` rules out the exact solver before the graph is known.
    """

    n_components: int
    solver: str
    landmarks: LandmarkChoice
    count_was_given: bool
    refusal: exact.Refusal | None


@dataclass(frozen=True)
class Eigenvectors:
    """The solution, by position.

    Attributes
    ----------
    landmarks : ndarray
        The row numbers of those that were used.
    error : float
        How far the solves with the factors were off, relatively.
    """

    solver: str
    eigenvalues: Array
    vectors: exact.StoredVectors | landmark.MixedVectors
    batches: Sequence[slice]
    landmarks: Array
    error: float = 0.0

    def scores(self, positions: slice) -> Array:
        return self.vectors.read(positions)


def check_eigenproblem(model: EigenParameters, matrix: Matrix) -> None:
    if model.eigen_solver is not None:
        check_choice("eigen_solver", model.eigen_solver, list(_SOLVERS))
    check_count("n_components", model.n_components)
    check_landmarks(model, matrix)
    n, name = matrix.n_rows, type(model).__name__
    if n is not None and n <= model.n_components:
        raise InputError(
            f"X has {n:,} sample(s), and {name} needs more than n_components, which is "
            f"{model.n_components}. Ask for fewer components."
        )
    if n is not None and n > MOST_ROWS:
        raise InputError(
            f"X has {n:,} rows, and {name} takes at most {MOST_ROWS:,}. Fit on a selection of "
            "them, and transform the others."
        )


def plan_eigenproblem(model: EigenParameters, fit: GraphFit) -> Eigenproblem:
    """Count the landmarks, and refuse an exact solver that could not fit."""
    k, budget = int(model.n_components), fit.budget
    solver = _solver_for(model.eigen_solver, fit)
    least = exact.needed_bytes(fit.n_rows, k, fit.n_rows * (fit.k + 1))
    refusal = exact.too_large(least, budget) if least > budget.task else None
    if solver == "landmark":
        refusal = exact.Refusal("the landmark solver was asked for")
    elif solver == "exact" and refusal:
        raise _refuse(refusal, fit)
    dominates = budget.threads > max(1, fit.matrix.n_features / _EVEN_FEATURES)
    if not refusal and fit.n_rows >= _SLOW_ROWS and dominates and not fit.request.precomputed:
        chosen = ", if 'auto' takes it," * (solver == "auto")
        explain(
            f"The exact eigensolver{chosen} is one task, and on {budget.threads:,} threads is "
            "likely to take most of the time. eigen_solver='landmark' uses them all"
        )

    def fits(m: int) -> bool:
        return _landmark_bytes(fit, m) <= budget.task and landmark.client_bytes(m) <= budget.client

    choice = plan_landmarks(model, fit.matrix, fit.seed, _USUAL_LANDMARKS, fits)
    given = model.n_landmarks is not None
    return Eigenproblem(k, solver, replace(choice, spare=True), given, refusal)


def _solver_for(asked: str | None, fit: GraphFit) -> str:
    if not fit.request.precomputed:
        return _SOLVERS[asked or "auto"]
    if asked == "landmark":
        raise InputError(
            "eigen_solver='landmark' mixes rows by their features, and X holds only distances. Use "
            "eigen_solver='exact', or give the features."
        )
    return "exact"


def _landmark_bytes(fit: GraphFit, m: int) -> int:
    row_bytes = fit.request.metric.row_bytes(fit.matrix.n_features, USUAL_ENTRIES)
    return landmark.task_bytes(m, row_bytes, fit.budget)


def bottom_eigenvectors(
    fit: GraphFit,
    problem: Eigenproblem,
    form: Stage[QuadraticForm],
    graph: Stage[KnnGraph],
    landmarks: Stage[Landmarks],
) -> Stage[Eigenvectors]:
    """Declare the stage that minimises a form, over orthonormal vectors that are not constant."""
    n, k, entries = fit.n_rows, problem.n_components, fit.n_rows * (fit.k + 1)
    m = 0 if problem.solver == "exact" else problem.landmarks.count
    cost = fit.cost(
        landmark.stored_bytes(n, k) if m else 8 * n * k,
        task_memory=_landmark_bytes(fit, m),
        client_memory=landmark.client_bytes(m),
        remedy=FEWER,
        # How far the factors fill in shows only in the graph.
        room=0 if problem.refusal else exact.needed_bytes(n, k, entries, filled=n * n // 2),
    )
    # Whether "auto" stops at the exact solver shows only in the graph, so both are counted.
    counts = exact.counts(fit.n_batches) * (not problem.refusal) + landmark.counts(fit, m) * bool(m)
    inputs = fit, problem, form, graph, landmarks
    return Stage("eigenvectors", _solve, *inputs, cost=cost.counting(counts))


def _solve(
    fit: GraphFit, problem: Eigenproblem, form: QuadraticForm, graph: KnnGraph, landmarks: Landmarks
) -> Eigenvectors:
    k, budget, numbers = problem.n_components, fit.budget, landmarks.numbers
    if_quick = problem.solver == "auto"
    found = problem.refusal or exact.solve(form, k, budget, fit.seed, if_quick=if_quick)
    if isinstance(found, exact.Solution):
        values, stored, error = found
        return Eigenvectors("exact", values, stored, graph.batches, numbers[:0], error)
    if problem.solver == "exact":
        raise _refuse(found, fit)
    logger.info("Solving on landmarks, and not exactly: %s", found.reason)
    _report_landmarks(fit, problem, landmarks)
    values, mixed = landmark.solve(form, graph, numbers, k, budget)
    return Eigenvectors("landmark", values, mixed, graph.batches, numbers)


def _refuse(refusal: exact.Refusal, fit: GraphFit) -> BudgetError:
    needs = " on the features, in place of their distances" * fit.request.precomputed
    return BudgetError(
        f"The exact eigensolver cannot run: {refusal.reason}. Allow more memory or fewer threads, "
        f"or use eigen_solver='landmark'{needs}."
    )


def _report_landmarks(fit: GraphFit, problem: Eigenproblem, landmarks: Landmarks) -> None:
    count = problem.landmarks.count
    report_repeats(landmarks.rows, problem.landmarks)
    if not problem.count_was_given and count < min(fit.n_rows, _USUAL_LANDMARKS):
        warn(
            f"The memory ({fit.budget.origin}) holds only {count:,} landmarks, and not the "
            f"usual {_USUAL_LANDMARKS:,}, so the embedding may fail to unfold the data. Allow "
            "more memory or fewer threads, or set n_landmarks to accept that."
        )
