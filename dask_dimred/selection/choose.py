"""`select_n_components`."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import zarr
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from dask_dimred import parameters
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.passes import screen_rows
from dask_dimred.engine.compute.sampling import resolve_seed
from dask_dimred.engine.compute.targets import check_length, counted
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.errors import InputError, warn
from dask_dimred.io import open_matrix
from dask_dimred.methods import SHARES, method_of
from dask_dimred.metrics.present import on_present_rows
from dask_dimred.neighbors.scoring import with_lengths
from dask_dimred.numerics.blocks import Array
from dask_dimred.selection.accuracy import fold_accuracy
from dask_dimred.selection.folds import Folds
from dask_dimred.storage.scratch import new_files, places_of
from dask_dimred.supervised.labels import Labels, as_labels

_MOST_TESTED = 10_000
_USUAL_DIMENSIONS = (1, 2, 3, 5, 8, 12, 16, 24, 32, 48, 64)


@dataclass(frozen=True, eq=False)
class Selection:
    """What `select_n_components` chose, and the scores behind it.

    Attributes
    ----------
    n_components : int
    n_neighbors : int or None
        None for a choice by variance.
    candidates, neighbor_candidates : ndarray of int
        Ascending. The second is empty for a choice by variance.
    scores : ndarray of shape (n_folds, n_candidates, n_neighbor_candidates)
        Accuracies. For a choice by variance, its shares, in the shape (1, n_candidates, 1).
    """

    n_components: int
    n_neighbors: int | None
    candidates: Array
    neighbor_candidates: Array
    scores: Array

    @property
    def mean_scores(self) -> Array:
        """The mean over the folds, of shape (n_candidates, n_neighbor_candidates)."""
        return np.asarray(self.scores.mean(axis=0))

    @property
    def std_scores(self) -> Array:
        """The standard deviation over the folds. A share of the variance is exact, and has none."""
        return np.asarray(self.scores.std(axis=0, ddof=min(1, len(self.scores) - 1)))


def _steps(reducer: Any) -> list[Any]:
    return list(reducer) if isinstance(reducer, Pipeline) else [reducer]


def _check_reducer(reducer: Any) -> None:
    for step in _steps(reducer):
        if not isinstance(step, Estimator):
            raise InputError(
                f"{type(step).__module__}.{type(step).__name__} would gather the rows. Give one of "
                "dask_dimred's estimators, or a Pipeline of them."
            )
        if method_of(step).needs == "pairs" or get_tags(step).input_tags.pairwise:
            raise InputError(
                f"This {type(step).__name__} takes pairs of rows, or a matrix between them, which "
                "folds would cut. Give a reducer that takes features and labels."
            )
    last = _steps(reducer)[-1]
    if "n_components" not in last.get_params():
        raise InputError(f"{type(last).__name__} has no n_components. Give a reducer.")


def _sized(reducer: Any, n_components: float | None) -> Any:
    """Give an unfitted copy."""
    copy = clone(reducer)
    _steps(copy)[-1].set_params(n_components=n_components)
    return copy


def _counts(name: str, given: Any) -> Array:
    values = list(given) if isinstance(given, Iterable) else [given]
    if not values:
        raise InputError(f"{name} is empty. Give at least one count.")
    for value in values:
        parameters.check_count(f"A count in {name}", value)
    return np.unique(values)


def _rotates(reducer: Any) -> bool:
    return getattr(_steps(reducer)[-1], "rotation", None) is not None


def _by_variance(reducer: Any, X: Any, y: Any, candidates: Any, variance: float) -> Selection:
    parameters.check_fraction("variance", variance)
    last = _steps(reducer)[-1]
    method = method_of(last)
    if SHARES not in method.variances:
        raise InputError(
            f"{type(last).__name__} has no shares of variance. Leave out variance, and give y to "
            "choose by accuracy."
        )
    size = variance if method.takes_share else None
    if candidates is not None:
        size = int(candidates[-1])
    sized = _sized(reducer, size)
    if _rotates(sized):  # k components hold the same share, rotated or not
        _steps(sized)[-1].rotation = None
    fitted = _steps(sized.fit(X, y))[-1]
    shares = fitted.explained_variance_ratio_.cumsum()
    candidates = np.arange(1, shares.size + 1) if candidates is None else candidates
    shares = shares[candidates - 1]
    if shares[-1] < variance:
        warn(
            f"The largest candidate, {candidates[-1]}, holds only {shares[-1]:.1%} of the "
            f"variance, and not {variance:.1%}. Give larger candidates, or none."
        )
    chosen = candidates[min(np.searchsorted(shares, variance), shares.size - 1)]
    return Selection(int(chosen), None, candidates, np.empty(0, int), shares[None, :, None])


def _usual_candidates(reducer: Any, width: int, labels: Labels, n_training: int) -> Array:
    steps = _steps(reducer)
    limits = [width, n_training - 1, _USUAL_DIMENSIONS[-1]]
    sizes = [getattr(step, "n_components", None) for step in steps]
    if any(size and not parameters.is_whole(size) for size in sizes[:-1]):
        raise InputError(
            "A step of the pipeline keeps a share of the variance, so the dimensions open to the "
            "last one are not known beforehand. Give candidates."
        )
    limits += [size for size in sizes if size and parameters.is_whole(size)]
    if any(method_of(step).fewer_than_classes for step in steps):
        # A class of one row is absent from one fold's training rows.
        limits.append(max(1, int((labels.counts > 1).sum()) - 1))
    return np.unique(np.clip(_USUAL_DIMENSIONS, 1 + _rotates(reducer), min(limits)))


def _by_accuracy(
    reducer: Any, X: Any, y: Any, candidates: Any, ks: Array, cv: int, seed: int
) -> Selection:
    matrix = as_matrix(X)
    check_length(y, matrix.n_rows)
    files = new_files(lazy=matrix.lazy)
    if matrix.lazy:
        check_cluster([*matrix.source.inputs, *places_of(files)])
    labels = Labels.store(y, files)
    n = labels.n_labelled
    n_training = n - -(-n // cv)
    if n < cv or n_training < ks[-1]:
        raise InputError(
            f"{n:,} labelled rows are too few for {cv} folds and {ks[-1]} neighbours. Use fewer."
        )
    if candidates is None:
        candidates = _usual_candidates(reducer, matrix.n_features, labels, n_training)
    screen_rows(matrix)  # a fit would name a bad value's row within its fold
    folds = Folds.deal(
        X if isinstance(X, da.Array) else matrix.data, labels, cv, _MOST_TESTED, seed
    )

    last = _steps(reducer)[-1]
    groups = (
        [candidates] if method_of(last).nests(last) and not _rotates(last) else candidates[:, None]
    )
    scores = np.empty((cv, candidates.size, ks.size))
    for fold in range(cv):
        rows = folds.training(fold), folds.test(fold)
        # The largest comes first, as it is the one that a reducer may refuse.
        parts = [
            fold_accuracy(_sized(reducer, int(group[-1])), *rows, group, ks.tolist(), seed)
            for group in groups[::-1]
        ]
        scores[fold] = np.vstack(parts[::-1])
    best = np.unravel_index(scores.mean(axis=0).round(12).argmax(), scores.shape[1:])
    return Selection(int(candidates[best[0]]), int(ks[best[1]]), candidates, ks, scores)


def select_n_components(
    reducer: Any,
    X: Any,
    y: Any = None,
    *,
    candidates: Iterable[int] | None = None,
    variance: float | None = None,
    n_neighbors: int | Iterable[int] = 5,
    cv: int = 5,
    random_state: Any = None,
) -> Selection:
    """Choose the dimension: by a share of the variance, or by the accuracy of nearest neighbours.

    A choice by variance takes one fit. A choice by accuracy takes one fit for each fold where the
    components nest, as those of PCA, LDA, kernel PCA, MDS and Isomap do, and otherwise one for each
    fold and candidate. The reducer never sees a fold's own rows, of which up to about 10,000 are
    classified.

    Parameters
    ----------
    reducer : estimator, or a Pipeline that ends in one
        It is not changed.
    X : array of shape (n_samples, n_features)
    y : array of shape (n_samples,), optional
        Labels. Rows with a missing one are left out, and so are missing samples.
    candidates : list of int, optional
        The dimensions to compare. By default all for `variance`, and otherwise a ladder up to the
        reducer's own `n_components`, or to 64.
    variance : float, optional
        Choose the least dimension that holds this share, under PCA, TruncatedSVD or LDA.
    n_neighbors : int or list of int, default=5
        Several are compared too, at no further search.
    cv : int, default=5
        The number of folds. Each class is shared among them evenly, at random.
    random_state : int, RandomState or None
        Seeds the folds and the searches.

    Returns
    -------
    Selection
        With `n_components` and `n_neighbors`: the best on average, and of equals the least. Also
        `candidates`, `neighbor_candidates`, `scores`, `mean_scores` and `std_scores`.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from dask_dimred import PCA, select_n_components
    >>> X, y = load_digits(return_X_y=True)
    >>> select_n_components(PCA(), X, variance=0.9).n_components
    21
    >>> found = select_n_components(PCA(), X, y, candidates=[2, 5, 20], random_state=0)
    >>> found.n_components, found.mean_scores.shape
    (20, (3, 1))
    """
    _check_reducer(reducer)
    dimensions = None if candidates is None else _counts("candidates", candidates)
    if variance is not None:
        return _by_variance(reducer, X, y, dimensions, variance)
    parameters.require(parameters.is_whole(cv) and cv >= 2, "cv", cv, "a number of folds, from 2")
    parameters.check_seed(random_state)
    ks, seed = _counts("n_neighbors", n_neighbors), resolve_seed(random_state)
    X = with_lengths(open_matrix(X) if isinstance(X, zarr.Array) else X)
    y = counted(as_labels(y, "select_n_components without variance"))
    compare = partial(_by_accuracy, reducer, candidates=dimensions, ks=ks, cv=int(cv), seed=seed)
    return on_present_rows(compare, [X], y)
