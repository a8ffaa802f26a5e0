"""What a solver is asked, and what it answers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.passes import Pass
from dask_dimred.engine.compute.stages import Stage, in_order
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.fit.sums import WIDEST_KEPT, Sums
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array, Tiling, result_dtype
from dask_dimred.numerics.moments import Moments
from dask_dimred.numerics.spectrum import count_reaching
from dask_dimred.parameters import is_fraction, is_whole

# Iterating until only rounding is left has succeeded at this residual. The variances are then off
# by its square, which is as far as the exact solvers resolve them.
_NEAR_ROUNDING = 1e-6


def tolerated(tol: float) -> float:
    """Give the residual above which the randomized solver has not converged."""
    return tol or _NEAR_ROUNDING


class Overflow(ArithmeticError):
    """A sum of squares is beyond the working precision."""


def check_size(n_components: Any, n_rows: int | None, n_features: int) -> None:
    """Refuse too few rows, or more components than the shape allows."""
    if n_rows == 1:
        raise InputError("X has 1 sample, which shows no variance. Give at least 2 rows.")
    most = min(n_rows or n_features, n_features)
    if is_whole(n_components) and n_components > most:
        rows = f"{n_rows:,} rows and " if n_rows else ""
        raise InputError(
            f"n_components={n_components} is too many for {rows}{n_features:,} feature(s). Ask "
            f"for at most {most:,}."
        )


@dataclass(frozen=True)
class Problem:
    """The leading right singular vectors of a matrix, perhaps centred and standardised first.

    Attributes
    ----------
    n_components : int, float or None
        A count, a fraction of the variance to reach, or None for all.
    tol : float
        The residual at which an iterative solver stops. 0 asks for all that float64 resolves.
    min_iter, oversamples : int
        The passes that it takes although it meets `tol`, and the fewest spare vectors in its block.
    max_value : float or None
        Standardised values are clipped to it, and centred again.
    precision : type
        Of the products inside a tile. Sums over tiles are always float64.
    sums : Sums or None
        Those of all the rows, if `matrix` is only the last batch.
    """

    matrix: Matrix
    budget: Budget
    n_components: Any
    centre: bool
    scale: bool
    tol: float
    max_iter: int
    max_value: float | None = None
    min_iter: int = 1
    oversamples: int = 0
    seed: int | None = None
    precision: type[np.floating[Any]] = np.float64
    sums: Sums | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        """That of the results."""
        return np.dtype(self.sums.dtype if self.sums else result_dtype(self.matrix.dtype))

    @property
    def tiling(self) -> Tiling:
        return Tiling(self.precision, self.budget.tile)

    @property
    def density(self) -> float:
        """The share of the values that are stored, where a store tells that."""
        each = self.matrix.dtype.itemsize
        known = self.matrix.sparse and self.matrix.source.stored is not None
        return min(1, self.matrix.value_bytes / (each + 4)) if known else 1

    @property
    def eps(self) -> float:
        return float(np.finfo(self.precision).eps)

    @property
    def count(self) -> int | None:
        """The number of components, if that was given."""
        return int(self.n_components) if is_whole(self.n_components) else None

    def rank_bound(self, n_rows: int | None) -> int:
        return min(n_rows or self.matrix.n_features, self.matrix.n_features)

    def accept(self, moments: Moments) -> Array:
        """Check the columns before any clipping, and give the number that divides each."""
        check_size(self.n_components, moments.count, self.matrix.n_features)
        if not np.isfinite(moments.squares.sum()):
            raise Overflow
        if not self.scale:
            return np.ones_like(moments.mean)
        # `max_value` is scanpy's, and so is the deviation that goes with it.
        return moments.scale((self.sums or self.matrix).weights, ddof=self.max_value is not None)

    def worth_keeping(self, found: Pass) -> Sums | None:
        """Give the sums of a solver's one pass, if more rows could be added and they are small."""
        if self.sums or not self.centre or self.max_value or self.matrix.n_features > WIDEST_KEPT:
            return self.sums
        rough = found.result.moments.squares if self.precision is np.float32 else None
        return Sums.of(found, self.matrix, rough=rough)

    def bounds(self, raw: Moments) -> Array | None:
        return None if self.max_value is None else raw.bounds(self.max_value)

    def kept(self, spreads: Array, moments: Moments, divisor: Array) -> int | None:
        """Count the components to keep, given the scores' centred sums of squares.

        None means that `spreads` do not reach the wanted fraction.
        """
        most = self.rank_bound(moments.count)
        if not is_fraction(self.n_components):
            return self.count or most
        total = float(np.sum(moments.squares / divisor**2))
        reached = count_reaching(spreads[:most], total, self.n_components)
        return most if reached is None and len(spreads) >= most else reached


@dataclass(frozen=True)
class Spectrum:
    """The kept components.

    Attributes
    ----------
    values, vectors : ndarray of shapes (k,) and (k, d)
        The squared singular values, largest first, and the right singular vectors.
    spreads : ndarray of shape (k,)
        The centred sum of squares of each score. For centred data these are the `values`.
    error : ndarray of shape (k,)
        How far rounding in the solver may have moved each value.
    moments, divisor
        The columns, clipped but not scaled, and what each was divided by.
    bounds : ndarray of shape (2, d), or None
        What they were clipped to.
    residuals, iterations
        Of an iterative solver: one residual for each component, and its number of passes.
    sums : Sums or None
        What `partial_fit` could go on from.
    """

    values: Array
    vectors: Array
    spreads: Array
    error: Array
    moments: Moments
    divisor: Array
    left_out: Array
    bounds: Array | None
    residuals: Array | float = 0.0
    iterations: int = 1
    sums: Sums | None = None

    def first(self, k: int) -> "Spectrum":
        residuals = np.broadcast_to(self.residuals, self.values.shape)
        values, spreads, error = self.values[:k], self.spreads[:k], self.error[:k]
        kept = replace(self, values=values, spreads=spreads, error=error, residuals=residuals[:k])
        return replace(kept, vectors=self.vectors[:k].copy())  # a view would hold on to them all

    @property
    def residual(self) -> float:
        """The worst residual among the components that are not null."""
        return float(np.max(np.where(self.values > 0, self.residuals, 0), initial=0))

    @property
    def total(self) -> float:
        """The centred sum of squares of all the data."""
        return float(np.sum(self.moments.squares / self.divisor**2))


@dataclass(frozen=True)
class Proposal:
    """A solver's last stage, and the arithmetic and the passes that it expects to take in all.

    One that needs only sums of the rows also names the pass in which they are `summed`.
    """

    solve: Stage[Spectrum]
    flops: float
    passes: int
    summed: Stage[Pass] | None = None

    @property
    def stages(self) -> list[Stage[Any]]:
        return in_order([self.solve])
