"""What it will take to compute a fitted estimator's results, and what they will look like."""

from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.decomposition import StandardScaler
from dask_dimred.engine.compute.maps import grid_for_projection
from dask_dimred.engine.compute.stages import Stage, explain, listed_stage
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.io.matrix import as_dask
from dask_dimred.manifold import nystrom
from dask_dimred.manifold.base import EmbeddingMixin
from dask_dimred.manifold.kernel_pca import KernelPCA
from dask_dimred.neighbors.base import NeighborsEstimator
from dask_dimred.neighbors.queries import stage_for_training_rows
from dask_dimred.numerics.blocks import result_dtype
from dask_dimred.parameters import is_whole
from dask_dimred.private_names import meta_of

WRITE = "write"
# What is assumed for a count of components that only the fit will tell.
_UNKNOWN_COUNT = 100


def width_of_results(estimator: Any, width: int) -> int:
    count = getattr(estimator, "n_components", width)
    return int(count) if is_whole(count) else min(width, _UNKNOWN_COUNT)


def writing_stages(
    estimator: Any, matrix: Matrix, budget: Budget, choices: Any
) -> list[Stage[Any]]:
    """Declare the work from a fit to the stored results for its training rows. It cannot be run."""
    n, k = matrix.data.shape[0], width_of_results(estimator, matrix.n_features)
    if not is_whole(getattr(estimator, "n_components", k)):
        explain(f"The fit will choose the number of components. The plan is for {k:,}")
    if isinstance(estimator, NeighborsEstimator):
        return [stage_for_training_rows(WRITE, matrix, estimator.n_neighbors, budget)]
    if isinstance(estimator, EmbeddingMixin):
        return [listed_stage(WRITE, dict, task_memory=3 * min(8 * n * k, settings.block_size()))]
    if isinstance(estimator, KernelPCA):
        grid = nystrom.grid_for_placing(matrix, budget, choices["n_landmarks_"], k)
    else:
        grid = grid_for_projection(
            matrix, budget, 1 if isinstance(estimator, StandardScaler) else k
        )
    return [*grid.stages, listed_stage(WRITE, dict, (1, 1), grid.memory)]


def stand_in(estimator: Any, matrix: Matrix, *, stored: bool, widest: bool = False) -> Matrix:
    """Give a matrix like the results, which are computed on the fly unless they are `stored`.

    If the fit chooses the number of components, it has a usual number, or the `widest`.
    """
    n, k = matrix.data.shape[0], width_of_results(estimator, matrix.n_features)
    k = matrix.n_features if widest and not is_whole(getattr(estimator, "n_components", k)) else k
    dtype, X = result_dtype(matrix.dtype), as_dask(matrix)
    if stored:
        chunks = min(n, max(1, settings.block_size() // (16 * k))), k
        with dask.config.set({"dimred.absent-chunks": "ignore"}):
            return as_matrix(zarr.create_array({}, shape=(n, k), chunks=chunks, dtype=dtype))
    if isinstance(estimator, StandardScaler):
        found = as_matrix(X.map_blocks(np.negative, meta=meta_of(X).astype(dtype)))
    else:
        found = as_matrix(da.empty((n, k), dtype=dtype, chunks=(X.chunks[0], k)))
    return replace(found, source=matrix.source.of_results())
