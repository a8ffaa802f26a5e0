"""The warning of features that barely vary, for LDA and the metric learners."""

from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import warn
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.faint import faint_features

_MOST_NAMED = 5


def report_faint(
    matrix: Matrix, spread: Array, centre: Array, telling: Array, other: str = ""
) -> None:
    """Name the `faint_features`. `other` is a further remedy."""
    faint, names = faint_features(spread, centre, telling, matrix.dtype), matrix.source.names
    if not faint.size:
        return
    listed = ", ".join(
        f"feature {at}{'' if names is None else f' ({names[at]})'} by {spread[at]:.2g}"
        for at in faint[:_MOST_NAMED]
    )
    warn(
        f"{faint.size:,} feature(s) barely vary: {listed}{', ...' * (faint.size > _MOST_NAMED)} "
        "(counting from 0). Each is divided by that spread, so a small change of it in a new row "
        f"can outweigh all the others. Drop such features{other}. If they are only in a small "
        "unit, put a StandardScaler first."
    )
