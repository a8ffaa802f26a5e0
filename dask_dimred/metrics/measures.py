"""The measures: whether near rows stay near, and whether distances are kept."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.targets import (
    TARGETS,
    as_targets,
    check_length,
    counted,
    store_targets,
)
from dask_dimred.errors import InputError
from dask_dimred.metrics.present import on_present_rows
from dask_dimred.metrics.score import Score, mean_score
from dask_dimred.metrics.space import Space, choose_rows, opened
from dask_dimred.neighbors.answers import winners
from dask_dimred.numerics.search import nndescent
from dask_dimred.numerics.search.pairs import for_numba
from dask_dimred.parameters import check_count
from dask_dimred.storage.scratch import new_files


def _check_neighbours(k: int, most: int, n_rows: int) -> None:
    check_count("n_neighbors", k)
    if k > most:
        raise InputError(
            f"n_neighbors is {k:,}. With {n_rows:,} rows it can be at most {most:,}. Ask for fewer."
        )


def _compare(
    score: Callable[[Space, Space], Score],
    both: tuple[Any, Any],
    metric: str,
    k: int,
    sample_size: int,
    random_state: Any,
    *,
    part: int | None,
) -> Score:
    """Sample the data and the embedding, and score them.

    `k` is below a `part`-th of the rows. A measure that asks for no neighbours has no `part`.
    """

    def measure(X: Any, X_embedded: Any) -> Score:
        with opened((X, metric), (X_embedded, "euclidean")) as matrices:
            n = count_rows(matrices[0][0])
            if part:
                _check_neighbours(k, (n - 1) // part, n)
            chosen = choose_rows(n, sample_size, random_state)
            return score(*(Space(*each, chosen, k) for each in matrices))

    return on_present_rows(measure, both)


def _rank_score(near_in: Space, ranked_in: Space) -> Score:
    n, k = near_in.n_rows, near_in.k
    excess = np.maximum(ranked_in.ranks(near_in.nearest()) - k, 0).sum(axis=1)
    return mean_score(1 - 2 * excess / (k * (2 * n - 3 * k - 1)), n)


def _trust(data: Space, embedded: Space) -> Score:
    return _rank_score(embedded, data)


def _overlap(data: Space, embedded: Space) -> Score:
    both = np.sort(np.hstack([data.nearest(), embedded.nearest()]), axis=1)
    return mean_score((np.diff(both) == 0).sum(axis=1) / data.k, data.n_rows)


def _stress(data: Space, embedded: Space) -> Score:
    n, size = data.n_rows, data.chosen.size
    rows = [(space.metric, for_numba(space.sample)) for space in (data, embedded)]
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
        raise InputError(
            "The sampled rows of X are all equal, so they have no distances to keep. Check the "
            "selection that made X."
        )
    without = np.maximum(totals[:, None] - by_row, 0)
    with np.errstate(divide="ignore", invalid="ignore"):  # one row may make all the distances
        error = np.sqrt((size - 1) * (1 - size / n) * np.sqrt(without[0] / without[1]).var())
    return Score(np.sqrt(totals[0] / totals[1]), error if size < n else 0, size)


def trustworthiness(
    X: Any,
    X_embedded: Any,
    *,
    n_neighbors: int = 5,
    metric: str = "euclidean",
    sample_size: int = 2000,
    random_state: Any = 0,
) -> Score:
    """Measure whether rows that are neighbours in the embedding are near in the data.

    Each such neighbour costs by how far down it ranks in X, as in scikit-learn. 1 is the best, and
    a random embedding scores 0.5. It takes three passes over X and two over the embedding.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
    X_embedded : array of shape (n_samples, n_components)
        Compared by Euclidean distance. A lazy one is computed anew in each pass.
    n_neighbors : int, default=5
        Fewer than half of the rows.
    metric : str, default="euclidean"
        For X; any of `NearestNeighbors`.
    sample_size : int, default=2000
        The rows to measure, which every task holds. With no more rows, the result is exact.
    random_state : int, NumPy generator or None, default=0

    Returns
    -------
    Score

    Examples
    --------
    >>> X = np.arange(20.0)[:, None] ** 2
    >>> trustworthiness(X, -X, n_neighbors=2)
    Score(1, standard_error=0, n_samples=20)
    """
    return _compare(_trust, (X, X_embedded), metric, n_neighbors, sample_size, random_state, part=2)


def continuity(
    X: Any,
    X_embedded: Any,
    *,
    n_neighbors: int = 5,
    metric: str = "euclidean",
    sample_size: int = 2000,
    random_state: Any = 0,
) -> Score:
    """Measure whether rows that are neighbours in the data are near in the embedding.

    It is `trustworthiness` with the two roles exchanged, and has the same parameters. It takes two
    passes over X and three over the embedding.

    Examples
    --------
    >>> X = np.arange(20.0)[:, None]
    >>> continuity(X, X % 10, n_neighbors=2) < 1  # the line is cut in two
    True
    """
    return _compare(
        _rank_score, (X, X_embedded), metric, n_neighbors, sample_size, random_state, part=2
    )


def neighborhood_preservation(
    X: Any,
    X_embedded: Any,
    *,
    n_neighbors: int = 5,
    metric: str = "euclidean",
    sample_size: int = 2000,
    random_state: Any = 0,
) -> Score:
    """Measure the share of a row's neighbours in the data that it also has in the embedding.

    It has the parameters of `trustworthiness`, and takes two passes over each matrix.

    Examples
    --------
    >>> X = np.arange(20.0)[:, None] ** 2
    >>> float(neighborhood_preservation(X, 3 * X))
    1.0
    """
    return _compare(
        _overlap, (X, X_embedded), metric, n_neighbors, sample_size, random_state, part=1
    )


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
    return _compare(_stress, (X, X_embedded), metric, 0, sample_size, random_state, part=None)


def knn_accuracy(
    X_embedded: Any,
    y: Any,
    *,
    n_neighbors: int = 5,
    metric: str = "euclidean",
    sample_size: int = 2000,
    random_state: Any = 0,
) -> Score:
    """Measure the share of rows whose label wins the vote of their nearest other rows.

    It takes two passes over the embedding and two over y. Ties go to the first class in order.

    Parameters
    ----------
    X_embedded : array of shape (n_samples, n_components)
    y : array of shape (n_samples,) or (n_samples, n_targets)
        Whole numbers or text. With several columns, a row counts if all are right.
    n_neighbors : int, default=5
    metric : str, default="euclidean"
        For the embedding.
    sample_size, random_state
        As for `trustworthiness`.

    Returns
    -------
    Score

    Examples
    --------
    >>> float(knn_accuracy([[0], [1], [8], [9], [11]], list("aabba"), n_neighbors=1))
    0.8
    """

    def measure(X_embedded: Any, y: Any) -> Score:
        with opened((X_embedded, metric)) as [(matrix, resolved)]:
            n = count_rows(matrix)
            check_length(y, n)
            _check_neighbours(n_neighbors, n - 1, n)
            chosen = choose_rows(n, sample_size, random_state)
            files = matrix.scratch if matrix.lazy else new_files(lazy=False)
            targets = store_targets(y, files, classes=True)
            ids = Space(matrix, resolved, chosen, n_neighbors).nearest()
            codes = targets.table.take(TARGETS, np.column_stack([chosen, ids]))
        voted = winners(codes[:, 1:], np.ones(ids.shape))
        return mean_score((voted == codes[:, 0]).all(axis=1), n)

    return on_present_rows(measure, [X_embedded], counted(as_targets(y)))
