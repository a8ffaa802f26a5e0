"""What a model keeps of its training rows, so that it can take more."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_dimred.engine.compute.passes import Pass
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, result_dtype
from dask_dimred.numerics.spots import BadValueError, Spot

# `fit` keeps a features x features matrix up to this width, at which that takes 8 MiB.
WIDEST_KEPT = 1024
OVERFLOW = "The squares of the values in X overflow float64. Scale X down first."


@dataclass(frozen=True, eq=False)
class Sums:
    """All that a fit needs to know of some rows.

    Attributes
    ----------
    totals : Moments, Scatter, ScatterFactor or ClassScatter
    n_rows : int
        With the unlabelled ones, and without the missing samples.
    dtype : str
        That of the results.
    left_out, weights
        The columns that were NaN in every row, and what all had been multiplied by.
    classes : ndarray or None
        Those of a `ClassScatter`, sorted.
    rough : ndarray or None
        The part of each column's sum of squares that came from float32 products.
    """

    totals: Any
    n_rows: int
    dtype: str
    left_out: Array
    weights: Array | None = None
    classes: Array | None = None
    rough: Array | None = None

    @classmethod
    def of(cls, found: Pass, matrix: Matrix, **more: Array | None) -> "Sums":
        dtype = np.dtype(result_dtype(matrix.dtype)).name
        return cls(found.result, found.n_rows, dtype, found.left_out, matrix.weights, **more)

    @property
    def overflows(self) -> bool:
        if self.classes is not None:
            return not np.isfinite(self.totals.within.trace())
        return not np.isfinite(getattr(self.totals, "moments", self.totals).squares.sum())

    def with_classes(self, others: Array) -> "Sums":
        """Make room for more classes, which have no rows."""
        assert self.classes is not None
        if (self.classes.dtype.kind == "U") != (others.dtype.kind == "U"):
            raise InputError(
                f"The labels mix text and numbers, such as {self.classes[0].item()!r} and "
                f"{others[0].item()!r}. Give labels of one kind in every call."
            )
        classes = np.union1d(self.classes, others)
        totals = self.totals.among(np.searchsorted(classes, self.classes), classes.size)
        return replace(self, totals=totals, classes=classes)

    def merge(self, later: "Sums") -> "Sums":
        if (unlike := np.setxor1d(self.left_out, later.left_out)).size:
            which = ("the earlier rows", "X")[:: 1 if unlike[0] in self.left_out else -1]
            spot = Spot(column=int(unlike[0]))
            raise BadValueError(
                f"{unlike.size:,} column(s) are NaN in only some calls: {spot} is NaN throughout "
                f"{which[0]}, and has values in {which[1]}. Leave such features out of every call, "
                "or fill them in."
            ).at(spot)
        if self.classes is not None and later.classes is not None:
            own, theirs = self.classes, later.classes
            self, later = self.with_classes(theirs), later.with_classes(own)
        with np.errstate(over="ignore", invalid="ignore"):  # see `overflows`
            totals = self.totals.merge(later.totals)
        dtype = np.promote_types(self.dtype, later.dtype).name
        return replace(self, totals=totals, n_rows=self.n_rows + later.n_rows, dtype=dtype)
