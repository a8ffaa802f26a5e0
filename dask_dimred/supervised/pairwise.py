"""A metric from pairs of rows that belong together, and pairs that do not."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.supervised.losses import Linked
from dask_dimred.supervised.learner import MetricLearner
from dask_dimred.supervised.pools import Draw

_NAMES = ("must_link", "cannot_link")
# A batch teaches nothing without pairs of both kinds, so one kind is drawn at most this many
# times as often as the other. With fewer than `_LEAST_TO_HOLD` of a kind, none can be held out.
_MOST_UNEVEN, _LEAST_TO_HOLD = 50, 100


def _as_pairs(name: str, given: Any) -> Array:
    """Give the distinct pairs, each with its lower row first, so that none is also held out."""
    try:
        pairs = np.asarray(() if given is None else given)
    except ValueError as error:
        raise InputError(f"{name} has lines of several lengths. Give two rows in each.") from error
    if not pairs.size:
        raise InputError(
            f"{name} is empty. Give pairs of both kinds, as must_link and cannot_link."
        )
    if pairs.ndim != 2 or pairs.shape[1] != 2 or pairs.dtype.kind not in "iu":
        raise InputError(
            f"{name} holds {pairs.dtype} in the shape {pairs.shape}. Give whole row numbers, in "
            "the shape (n_pairs, 2)."
        )
    return np.unique(np.sort(pairs.astype(np.int64), axis=1), axis=0)


def _check_pairs(kinds: Sequence[Array], n: int) -> None:
    must, cannot = kinds
    for name, pairs in zip(_NAMES, kinds, strict=True):
        outside = (pairs[:, 0] < 0) | (pairs[:, 1] >= n)
        if outside.any():
            raise InputError(
                f"{name} has the pair {pairs[outside][0].tolist()}, which is out of range for "
                f"{n:,} rows. Count the rows of X from 0."
            )
    if (itself := cannot[cannot[:, 0] == cannot[:, 1]]).size:
        raise InputError(f"cannot_link separates row {itself[0, 0]} from itself. Remove that pair.")
    pairs, counts = np.unique(np.vstack([must, cannot]), axis=0, return_counts=True)
    if (both := pairs[counts > 1]).size:
        raise InputError(
            f"{len(both):,} pair(s) are in both must_link and cannot_link, such as "
            f"{both[0].tolist()}. Remove each from one of them."
        )


def _usable(kinds: Sequence[Array]) -> list[int]:
    return [min(len(pairs), _MOST_UNEVEN * min(map(len, kinds))) for pairs in kinds]


def _draw_pairs(kinds: Sequence[Array], size: int, rng: np.random.Generator) -> Draw:
    counts = _usable(kinds)
    drawn = [
        pairs[rng.choice(len(pairs), count * size // sum(counts), False)]
        for pairs, count in zip(kinds, counts, strict=True)
    ]
    codes = np.repeat([1, 0], list(map(len, drawn)))
    return Draw(np.vstack(drawn), codes, holds_out=min(counts) >= _LEAST_TO_HOLD)


class PairwiseMetricLearner(MetricLearner):
    """A linear map under which pairs that must link are close, and those that cannot are far.

    Each pair that must link should be closer than each that cannot, by a logistic loss on the
    difference of their distances. A fit takes one pass, and the lists of pairs are held in memory.
    The other parameters and attributes are those of `NeighborhoodComponentsAnalysis`, with pairs
    in the place of rows.

    Parameters
    ----------
    n_components : int, optional
    diagonal : bool, default=False
    max_iter : int, default=2000
    batch_size : int, default=512
    random_state : int, RandomState or None

    Examples
    --------
    >>> import numpy as np
    >>> from dask_dimred import PairwiseMetricLearner
    >>> rng = np.random.default_rng(0)
    >>> X, pairs = rng.normal(size=(1000, 3)), rng.integers(1000, size=(2000, 2))
    >>> alike = abs(X[pairs[:, 0], 1] - X[pairs[:, 1], 1]) < 0.5
    >>> learner = PairwiseMetricLearner(diagonal=True, random_state=0)
    >>> _ = learner.fit(X, must_link=pairs[alike], cannot_link=pairs[~alike])
    >>> int(learner.components_.diagonal().argmax())
    1
    """

    def fit(self, X: Any, y: Any = None, *, must_link: Any = None, cannot_link: Any = None) -> Self:
        """Fit the model now, on the active Dask scheduler.

        Parameters
        ----------
        X : dask array, zarr.Array, NumPy array, SciPy sparse or data frame
            Of shape (n_samples, n_features), in any chunking.
        y : ignored
        must_link, cannot_link : array of int, of shape (n_pairs, 2)
            Row numbers of X, from 0. Both are needed. A repeated pair counts once.

        Returns
        -------
        self
            A fit that fails leaves the estimator as it was.
        """
        del y
        return super().fit(X, (must_link, cannot_link))

    def _training_data(self, X: Any, y: Any) -> Matrix:
        # The pairs name rows, so none can be left out.
        return replace(as_matrix(X).without_gaps(), targets=tuple(map(_as_pairs, _NAMES, y)))

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        pairs = matrix.targets
        _check_pairs(pairs, count_rows(matrix))
        shape = sum(_usable(pairs)), 2
        return self._learning(matrix, budget, Linked(), _draw_pairs, pairs, shape)
