"""The error of the landmark solver, estimated by solving again on half of the landmarks.

The residual of the eigenproblem would not do: landmarks that reach across a fold give smooth
vectors with a small residual, which are not the bottom ones.
"""

import numpy as np
from scipy.linalg import subspace_angles

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.errors import warn
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.quadratic_form import QuadraticForm
from dask_dimred.manifold.eigenvectors import landmark
from dask_dimred.manifold.eigenvectors.solver import Eigenproblem, Eigenvectors
from dask_dimred.manifold.landmarks import Landmarks

_HIGH_ERROR = 0.1


def landmark_error(
    fit: GraphFit,
    vectors: Stage[Eigenvectors],
    form: Stage[QuadraticForm],
    graph: Stage[KnnGraph],
    landmarks: Stage[Landmarks],
    problem: Eigenproblem,
) -> Stage[float]:
    """Declare the stage that gives the sine of the angle between the two solutions."""
    k, m = problem.n_components, problem.landmarks.count * (problem.solver != "exact")
    cost = fit.cost(landmark.stored_bytes(fit.n_rows, k), room=fit.budget.temporaries)
    cost = cost.counting(landmark.counts(fit, m // 2) * (0 < m < fit.n_rows))
    return Stage("landmark-error", _halve, vectors, form, graph, landmarks, fit.budget, cost=cost)


def report_landmark_error(error: float, found: Eigenvectors) -> None:
    if error > _HIGH_ERROR:
        warn(
            f"The landmark error is {error:.2f}: the embedding on {found.landmarks.size:,} "
            "landmarks differs from that on half of them, so it may be far from the exact one. "
            "Raise n_landmarks, or use eigen_solver='exact'. If the last eigenvalue ties with the "
            "next, no solver gives one answer, so ask for one more component."
        )


def _halve(
    found: Eigenvectors, form: QuadraticForm, graph: KnnGraph, chosen: Landmarks, budget: Budget
) -> float:
    if not isinstance(found.vectors, landmark.MixedVectors) or chosen.numbers.size == form.n_rows:
        return 0.0
    half, k = chosen.numbers[::2], found.eigenvalues.size
    if half.size <= k:
        return 1.0
    _, coarser = landmark.solve(form, graph, half, k, budget)
    trial = graph.positions_of(chosen.trial_numbers)
    return float(np.sin(subspace_angles(found.vectors.take(trial), coarser.take(trial))[0]))
