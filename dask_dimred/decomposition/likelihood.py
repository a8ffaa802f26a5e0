"""The likelihood of rows under probabilistic PCA, in one pass."""

from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import TaskRef

from dask_dimred.cluster.budget import current_budget
from dask_dimred.cluster.tasks import for_each
from dask_dimred.engine.compute.batches import map_results
from dask_dimred.engine.compute.maps import sum_over_stripes
from dask_dimred.engine.compute.stages import check_client_memory
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.gaussian import Gaussian, coordinates
from dask_dimred.numerics.missing import count_and_sum

# The noise is what the components leave of the total variance. Below this share it is rounding.
_LEAST_NOISE = 1e-13


def check_memory(name: str, k: int, d: int, *, square: bool = False) -> None:
    """Budget the axes and the arrays of their SVD, and perhaps a `square` result."""
    remedy = "use score_samples, which needs no such matrix" if square else "keep fewer components"
    needed = 8 * d * (5 * k + d * square)
    check_client_memory(name, needed, current_budget(lazy=False), remedy)


def check_regular(gaussian: Gaussian, name: str) -> None:
    """Refuse a distribution that lies in a plane."""
    rank, n_other = len(gaussian.axes), gaussian.n_other
    if n_other and gaussian.noise * n_other <= _LEAST_NOISE * gaussian.variances.sum():
        raise InputError(
            f"The {rank:,} component(s) hold all the variance of the training rows, and leave none "
            f"for the other {n_other:,} direction(s). So the covariance has no inverse, which "
            f"{name} needs. Fit with n_components below {max(1, rank):,}."
        )


def log_likelihoods(gaussian: Gaussian, matrix: Matrix, left_out: Array) -> Any:
    shape = len(gaussian.axes) + 1, np.float64
    found = sum_over_stripes(
        matrix, "pca-score", coordinates, gaussian.operands(), left_out, *shape
    )
    return map_results(gaussian.log_density().log_likelihood, found)


def mean_of_present(values: Any) -> float:
    """Compute the mean of one value for each row, without the missing samples."""
    if isinstance(values, da.Array):
        blocks = [[TaskRef((values.name, at))] for at in range(values.npartitions)]
        parts = for_each("score", count_and_sum, blocks, values.dask).run(lazy=True)
    else:
        parts = [count_and_sum(values)]
    count, total = np.sum(parts, axis=0)
    if not count:
        raise InputError(
            "X has no row with values, so it has no score. Check the step that made it."
        )
    return float(total / count)
