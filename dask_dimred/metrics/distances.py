"""A measure of whether distances are kept, near and far."""

from typing import Any

import numpy as np

from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.errors import InputError
from dask_dimred.metrics.present import on_present_rows
from dask_dimred.metrics.score import Score
from dask_dimred.metrics.space import Space, choose_rows, opened
from dask_dimred.numerics.search import nndescent
from dask_dimred.numerics.search.pairs import for_numba


def stress(
    X: Any,
    X_embedded: Any,
    *,
    metric: str = "euclidean",
    sample_size: int = 2000,
    random_state: Any = 0,
) -> Score:
    """Measure the error of the embedding's distances, relative to those of the data.

    It is the root of the summed squared errors over the summed squared distances in X, for all
    pairs of sample rows. 0 is the best. The embedding is not rescaled first. It takes one pass over
    each matrix, and the standard error is the jackknife's.

    Parameters
    ----------
    X, X_embedded, metric, sample_size, random_state
        As for `trustworthiness`.

    Returns
    -------
    Score

    Examples
    --------
    >>> X = np.arange(20.0)[:, None]
    >>> stress(X, X / 2)
    Score(0.5, standard_error=0, n_samples=20)
    """

    def sample(X: Any, X_embedded: Any) -> list[Space]:
        with opened((X, metric), (X_embedded, "euclidean")) as both:
            chosen = choose_rows(count_rows(both[0][0]), sample_size, random_state)
            return [Space(*each, chosen, 0) for each in both]

    spaces = on_present_rows(sample, (X, X_embedded))
    n, size = spaces[0].n_rows, spaces[0].chosen.size
    rows = [(space.metric, for_numba(space.sample)) for space in spaces]
    by_row = np.zeros((2, size))  # squared errors and squared distances; each pair is in two rows
    for row in range(1, size):
        pairs = np.full(row, row), np.arange(row)
        true, kept = (
            by.reported(nndescent.measure(by, A, pairs[0], A, pairs[1])) for by, A in rows
        )
        squares = np.array([true - kept, true]) ** 2
        by_row[:, :row] += squares
        by_row[:, row] += squares.sum(axis=1)
    totals = by_row.sum(axis=1) / 2
    if not totals[1]:
        raise InputError("The sampled rows of X are all equal, so they have no distances to keep.")
    without = np.maximum(totals[:, None] - by_row, 0)
    with np.errstate(divide="ignore", invalid="ignore"):  # one row may make all the distances
        error = np.sqrt((size - 1) * (1 - size / n) * np.sqrt(without[0] / without[1]).var())
    return Score(np.sqrt(totals[0] / totals[1]), error if size < n else 0, size)
