"""From a method's parameters, and a fitted search that it may be given, to a `SearchRequest`."""

from dataclasses import replace
from typing import Any, Protocol

from sklearn.utils.validation import check_is_fitted

from dask_dimred.engine.compute.stages import explain
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.graph.fit import SearchRequest
from dask_dimred.graph.precomputed import check_square
from dask_dimred.neighbors.base import (
    NeighborsEstimator,
    check_neighbour_count,
    check_target_recall,
)
from dask_dimred.neighbors.choice import ALGORITHMS
from dask_dimred.neighbors.index import Criterion
from dask_dimred.numerics.search.metric import (
    PRECOMPUTED,
    Metric,
    check_is_distance,
    resolve_metric,
)
from dask_dimred.parameters import check_choice, minkowski_power


class SearchParameters(Protocol):
    neighbors_algorithm: str
    target_recall: float


def nearest_others(n_neighbors: Any, matrix: Matrix) -> Criterion:
    """Ask for so many neighbours of each row, apart from itself."""
    check_neighbour_count(n_neighbors, matrix.n_rows, own_left_out=True)
    return Criterion(int(n_neighbors))


def nearest_with_itself(n_neighbors: Any, matrix: Matrix) -> Criterion:
    """Ask for so many neighbours of each row, which is the first of them and gets no edge."""
    check_neighbour_count(n_neighbors, matrix.n_rows)
    if n_neighbors < 2:
        raise InputError("n_neighbors is 1. It counts the row itself, so it must be at least 2.")
    return Criterion(int(n_neighbors) - 1)


def search_request(
    model: SearchParameters,
    matrix: Matrix,
    criterion: Criterion,
    metric: str = "euclidean",
    *,
    p: float = 2,
    metric_params: Any = None,
) -> SearchRequest:
    """Check the parameters of the search. The `metric` may also be "precomputed"."""
    check_choice("neighbors_algorithm", model.neighbors_algorithm, ALGORITHMS)
    check_target_recall(model.target_recall)
    if callable(metric):
        raise InputError(
            "metric is a function, which the compiled search cannot call. Name a metric, or give "
            "your function's distances as X, with metric='precomputed'."
        )
    p, target = minkowski_power(metric, p, metric_params), float(model.target_recall)
    if metric == PRECOMPUTED:
        check_square(matrix)
        resolved = Metric(PRECOMPUTED, sparse=matrix.sparse)
    else:
        resolved = resolve_metric(metric, p, matrix.dtype, matrix.n_features, sparse=matrix.sparse)
    return SearchRequest(criterion, resolved, metric, model.neighbors_algorithm, target)


def _named(metric: Metric) -> str:
    return f"minkowski (p={metric.p:g})" if metric.name == "minkowski" else metric.name


def reusing(request: SearchRequest, search: Any, matrix: Matrix) -> SearchRequest:
    """Have a fitted `search` serve the request, if one is given and it suits the data."""
    if search is None:
        return request
    if request.precomputed:
        raise InputError(
            "X holds precomputed distances, so no search is made. Leave neighbors out."
        )
    if not isinstance(search, NeighborsEstimator):
        raise InputError(
            f"neighbors is a {type(search).__module__}.{type(search).__name__}. It must be a "
            "dask_dimred.NearestNeighbors that was fitted on X."
        )
    check_is_fitted(search)
    check_is_distance(search.index_.metric.name, "A graph made of `neighbors`")
    index, (n, width) = search.index_, (search.n_samples_fit_, search.n_features_in_)
    n += search._empty_samples.size * matrix.gaps
    if matrix.n_rows not in (None, n) or matrix.n_features != width:
        raise InputError(
            f"neighbors was fitted on {n:,} x {width:,} values, which is not the shape of X. Fit "
            "it on X, or leave it out."
        )
    # Under "minkowski" with no `p` of its own, a method takes that of the search.
    any_power = (
        request.metric_as_asked == index.metric.name == "minkowski" and request.metric.p == 2
    )
    if not any_power and _named(index.metric) != _named(request.metric):
        raise InputError(
            f"neighbors uses the {_named(index.metric)} metric, and this method the "
            f"{_named(request.metric)} one. Give both the same metric."
        )
    if index.additions:  # a graph needs near rows at near positions, and parts are sorted apart
        explain("The index of neighbors has had rows added, so X is indexed anew")
        algorithm = request.algorithm if search.algorithm == "auto" else search.algorithm
        shape = index.metric.p, matrix.dtype, matrix.n_features
        metric = resolve_metric(index.metric.name, *shape, sparse=matrix.sparse)
        return replace(request, metric=metric, algorithm=algorithm)
    if index.table.lazy != matrix.lazy:
        raise InputError(
            "One of X and the training data of neighbors is in memory, and the other is lazy. "
            "Give both the same array."
        )
    metric = replace(index.metric, left_out=request.metric.left_out, origin=None)
    return replace(request, metric=metric, reused=index)
