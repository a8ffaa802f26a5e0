"""Where the training rows lie, and how far other rows are from there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from dask_dimred.numerics.blocks import Array, Block, dense

# Fewer rows tell too little about the spread of their kind.
_LEAST_ROWS = 20

# Takes whole rows, and their numbers for an error.
Prepare: TypeAlias = Callable[[Block, Array | None], Block]


@dataclass(frozen=True, eq=False)
class Extent:
    """A centre and a factor for each feature, in which the training rows have a radius of 1.

    That is, the squares of `(row - centre) * factor` add up to 1 on average. A method with
    a metric measures rows in the form that its `prepare` gives them. `logged` says that the rows
    were stored as logarithms.
    """

    centre: Array
    factor: Array
    prepare: Prepare | None = None
    logged: bool = False

    @classmethod
    def of(cls, n_rows: int, centre: Array, total: float, units: Array | None) -> "Extent | None":
        """Describe rows whose squares, about `centre` and in `units`, add up to `total` on average.

        A feature whose centre is NaN, or whose unit is 0, does not count.
        """
        if n_rows < _LEAST_ROWS or not 0 < total < np.inf:
            return None
        units = np.ones_like(centre) if units is None else units
        counts = np.isfinite(centre) & (units > 0)
        factor = np.divide(total**-0.5, units, out=np.zeros(centre.size), where=counts)
        return cls(np.where(counts, centre, 0), factor)

    @classmethod
    def of_features(cls, n_rows: int, known: Array | None) -> "Extent | None":
        """Describe rows for a method that ignores units, by each feature's centre and deviation.

        Models before format 4 do not know them.
        """
        if known is None:
            return None
        centre, deviations = known
        return cls.of(n_rows, centre, float((deviations > 0).sum()), deviations)

    @classmethod
    def of_sample(cls, rows: Block, prepare: Prepare) -> "Extent | None":
        """Describe some training rows that are prepared already."""
        centre = np.ravel(dense(rows.mean(axis=0, dtype=np.float64)))
        total = squared_radii(rows, centre, np.ones_like(centre)).mean()
        found = cls.of(rows.shape[0], centre, total, None)
        return found and replace(found, prepare=prepare)


def squared_radii(rows: Block, centre: Array, factor: Array) -> Array:
    """Give the sum of the squares of `(row - centre) * factor` for each row."""
    if not sp.issparse(rows):
        offsets = np.subtract(rows, centre, dtype=np.float64)
        offsets *= factor
        return np.einsum("ij,ij->i", offsets, offsets)
    rows, origin = sp.csr_array(rows), centre * factor
    scaled = rows.data * factor[rows.indices]
    terms = scaled * (scaled - 2 * origin[rows.indices]), rows.indices, rows.indptr
    return sp.csr_array(terms, rows.shape).sum(axis=1) + origin @ origin
