"""A measure's value, with its uncertainty."""

import math
from typing import Self

from dask_dimred.numerics.blocks import Array


class Score(float):
    """A float that knows how exact it is.

    Attributes
    ----------
    standard_error : float
        From the choice of sample rows; 0 if all rows were used.
    n_samples : int
        The rows that it was measured on.
    """

    standard_error: float
    n_samples: int

    def __new__(cls, value: float, standard_error: float = 0.0, n_samples: int = 0) -> Self:
        score = super().__new__(cls, value)
        score.standard_error, score.n_samples = float(standard_error), n_samples
        return score

    def __repr__(self) -> str:
        error = f"standard_error={self.standard_error:.2g}"
        return f"Score({float(self):.6g}, {error}, n_samples={self.n_samples})"

    def __str__(self) -> str:
        return str(float(self))


def mean_score(values: Array, n_rows: int) -> Score:
    """Estimate the mean of `n_rows` from values that were drawn without replacement."""
    unseen = 1 - values.size / n_rows
    error = math.sqrt(values.var(ddof=1) * unseen / values.size) if unseen else 0.0
    return Score(values.mean(), error, values.size)
