"""Scores in any of the forms that users hold them in, as a matrix with a row for each sample."""

import math
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.data_arrays import is_labelled
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.samples import Samples

COMPONENT = "component"


def as_scores(Z: Any) -> Matrix:
    """Take the dimension `component`, or else the last, for the columns, and all others as rows."""
    if is_labelled(Z) and Z.ndim > 1:
        across = COMPONENT if COMPONENT in Z.dims else Z.dims[-1]
        return as_matrix(Z, [dim for dim in Z.dims if dim != across])
    if not isinstance(Z, np.ndarray | da.Array) or Z.ndim <= 2:
        return as_matrix(Z)
    shape = Z.shape[:-1]
    matrix = as_matrix(Z.reshape(math.prod(shape), Z.shape[-1]))
    domain = Domain([f"dim_{axis}" for axis in range(len(shape))], shape)
    return replace(matrix, source=replace(matrix.source, samples=Samples(domain, gaps=True)))
