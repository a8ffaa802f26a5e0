"""How far eigenvectors are from solving the problem on all rows, measured on a sample of them."""

import operator
from functools import partial

import numpy as np

from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.graph.fit import GraphFit
from dask_dimred.graph.knn import KnnGraph
from dask_dimred.graph.quadratic_form import QuadraticForm, compacted, diagonal_of
from dask_dimred.manifold.eigenvectors.solver import Eigenvectors
from dask_dimred.manifold.landmarks import Landmarks
from dask_dimred.numerics.blocks import Array


def eigen_residual(
    fit: GraphFit,
    form: Stage[QuadraticForm],
    vectors: Stage[Eigenvectors],
    graph: Stage[KnnGraph],
    landmarks: Stage[Landmarks],
) -> Stage[float]:
    """Declare the stage that gives the largest norm of `M v - λ D v`, weighted by `1 / D`.

    D is the diagonal of M if the form is normalised, and else the identity.
    """
    cost = fit.cost(room=fit.budget.temporaries)
    return Stage("eigen-residual", _measure, form, vectors, graph, landmarks, cost=cost)


def _measure(form: QuadraticForm, found: Eigenvectors, graph: KnnGraph, chosen: Landmarks) -> float:
    trial = np.sort(graph.positions_of(chosen.trial_numbers))
    step = partial(_apply_at, form, found, trial)
    tasks = for_each("eigen-residual", step, list(zip(range(form.n_segments))))
    (sums,) = tasks.merged(operator.add).run(lazy=form.table.lazy)
    product, mass = sums[:, :-1], sums[:, -1:] if form.normalised else 1
    errors = (product - found.eigenvalues * mass * found.vectors.take(trial)) ** 2 / mass
    return float(np.sqrt(form.n_rows * errors.mean(axis=0).max()))


def _apply_at(form: QuadraticForm, found: Eigenvectors, trial: Array, segment: int) -> Array:
    """Give what a segment adds to `M @ V` at the `trial` positions, and to M's diagonal there."""
    block, sums = form.segment(segment), np.zeros((trial.size, found.eigenvalues.size + 1))
    entries = np.flatnonzero(np.isin(block.indices, trial))
    if entries.size:
        touching = np.unique(np.searchsorted(block.indptr, entries, "right") - 1)
        some, positions = compacted(block[touching])
        product, own = some.T @ (some @ found.vectors.take(positions)), np.isin(positions, trial)
        both = np.column_stack([product, diagonal_of(some)])
        sums[np.searchsorted(trial, positions[own])] = both[own]
    return sums
