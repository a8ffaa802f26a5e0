"""What it will take to compute a fitted estimator's results, and what they will look like."""

import math
from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np
import zarr
from sklearn.utils import get_tags

from dask_dimred import settings
from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Cost, Counts, Plan, Stage, explain, task_counts
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.io.matrix import as_dask
from dask_dimred.methods import method_of
from dask_dimred.numerics.blocks import result_dtype
from dask_dimred.parameters import is_whole
from dask_dimred.private_names import meta_of

WRITE = "write"
# What is assumed for a count of components that only the fit will tell.
_UNKNOWN_COUNT = 100


def width_of_results(estimator: Any, width: int) -> int:
    count = getattr(estimator, "n_components", width)
    return int(count) if is_whole(count) else min(width, _UNKNOWN_COUNT)


def foreseen(name: str, cost: Cost) -> Stage[Any]:
    """Declare work that is done outside a fit. Such a stage is never run."""
    return Stage(name, dict, cost=cost)


def writing_stages(estimator: Any, matrix: Matrix, budget: Budget, plan: Plan) -> list[Stage[Any]]:
    """Declare the work from a fit to the stored results for its training rows."""
    n, k = matrix.data.shape[0], width_of_results(estimator, matrix.n_features)
    if not is_whole(getattr(estimator, "n_components", k)):
        explain(f"The fit will choose the number of components. The plan is for {k:,}")
    method = method_of(estimator)
    if method.gives in ("graph", "predictions"):
        # These import Numba, which a linear method should not wait for.
        from dask_dimred.neighbors.build_costs import Build, Request
        from dask_dimred.neighbors.search_costs import training_rows_cost

        asked = estimator._metric(matrix), estimator.n_neighbors, estimator.target_recall
        build = Build(matrix, budget, Request(plan.solver, *asked, seed=0), n)
        explain(f"The stage '{WRITE}' includes the search for every row's neighbours")
        return [foreseen(WRITE, training_rows_cost(build))]
    n_chunks = math.ceil(8 * n * k / settings.block_size())
    if method.placed_by_fit or get_tags(estimator).input_tags.pairwise:
        cost = Cost(task_memory=3 * min(8 * n * k, settings.block_size()))
        return [foreseen(WRITE, cost.counting(task_counts(n_chunks, reads=2)))]
    # Scaled features take the place of those that were read.
    grid = estimator._grid_for_transform(matrix, budget, plan, 1 if method.keeps_features else k)
    counts = Counts(grid.n_blocks + min(grid.n_blocks, n_chunks), grid.requests)
    return [*grid.stages, foreseen(WRITE, Cost((1, 1), grid.memory).counting(counts))]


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
    if method_of(estimator).keeps_features:
        found = as_matrix(X.map_blocks(np.negative, meta=meta_of(X).astype(dtype)))
    else:
        found = as_matrix(da.empty((n, k), dtype=dtype, chunks=(X.chunks[0], k)))
    return replace(found, source=matrix.source.of_results())
