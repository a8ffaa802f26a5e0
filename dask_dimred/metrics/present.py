"""Leaving the missing samples out of a measure, as a fit leaves them out."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from dask_dimred.engine.compute.screening import MissingValueError
from dask_dimred.engine.compute.targets import NOT_COUNTED
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.source import Source, describe
from dask_dimred.engine.data.subsets import select_rows
from dask_dimred.engine.fit.census import take_census
from dask_dimred.errors import LeftOutWarning, warn
from dask_dimred.numerics.bitmask import BitMask

_Result = TypeVar("_Result")


def _selected(matrix: Matrix, present: BitMask) -> Any:
    fewer = matrix.with_data(select_rows(matrix.data, present))
    source = Source(fewer.source.stored, fewer.source.inputs)
    return describe(fewer.as_array(), source) if fewer.lazy else fewer.data


def on_present_rows(
    measure: Callable[..., _Result], matrices: Sequence[Any], *labels: Any
) -> _Result:
    """Call `measure(*matrices, *labels)`; after a NaN, again on the rows that no matrix lacks."""
    try:
        return measure(*matrices, *labels)
    except MissingValueError:
        opened = [as_matrix(each) for each in matrices]
        if any(matrix.n_rows is None for matrix in opened):
            raise
        mask = np.ones(opened[0].data.shape[0], bool)
        for matrix in opened:
            if matrix.gaps:
                mask &= take_census(matrix).present
        if mask.all():
            raise
    present = BitMask.of(mask)
    warn(
        f"{present.total - present.count:,} row(s) are NaN in every column, and were left out of "
        "the measure. If such gaps are expected, all is well.",
        LeftOutWarning,
    )
    fewer = [_selected(matrix, present) for matrix in opened]
    try:
        return measure(*fewer, *(select_rows(each, present) for each in labels))
    except MissingValueError as error:
        raise type(error)(f"{error} {NOT_COUNTED}") from None
