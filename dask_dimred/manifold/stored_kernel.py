"""Kernel PCA of a kernel matrix that is given, of which only some rows are read."""

from dataclasses import dataclass, replace

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.manifold import precomputed
from dask_dimred.manifold.classical_scaling import scale_rows
from dask_dimred.manifold.landmarks import LandmarkChoice
from dask_dimred.manifold.precomputed import KERNEL, LandmarkRows
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.manifold.scaling import Axes, Basis
from dask_dimred.storage.tables import Table


@dataclass(frozen=True)
class StoredKernelFit:
    """The axes for new rows, the training rows' scores, and the landmarks' row numbers."""

    axes: Axes
    embedding: Table
    landmarks: Array
    captured_share: float
    negative_share: float


def fit_stored_kernel(
    matrix: Matrix, budget: Budget, choice: LandmarkChoice, k: int | None, *, padded: bool
) -> Stage[StoredKernelFit]:
    """Declare the stages that find k axes, of which the last may be zero only if `padded`."""
    rows = precomputed.read_landmark_rows(matrix, budget, choice, KERNEL)
    trial = None if choice.all_rows else precomputed.read_trial_kernel(matrix, budget, choice)
    cost = precomputed.cost_of_scaling(matrix, budget, choice)
    return Stage("kernel-scatter", _fit, matrix, budget, rows, trial, k, padded, cost=cost)


def _fit(
    matrix: Matrix,
    budget: Budget,
    rows: LandmarkRows,
    between_trial: Array | None,
    k: int | None,
    padded: bool,
) -> StoredKernelFit:
    basis = Basis.of(rows.between, k)
    scaling = scale_rows(rows.distances, basis, k if padded else basis.spanned(k), budget)
    # The fit took rows for columns. Across the diagonal, each may be off by a constant.
    skew = (rows.between.T - rows.between).mean(axis=0) @ scaling.axes.weights
    axes = replace(scaling.axes, offset=scaling.axes.offset + skew)
    trial = (rows.between,) * 2 if between_trial is None else (rows.from_trial, between_trial)
    embedding, captured = precomputed.embed_rows(scaling, matrix), basis.captured_share(*trial)
    return StoredKernelFit(axes, embedding, rows.numbers, captured, basis.negative_share)
