"""Neighbour search on its own."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted

from dask_dimred.cluster.budget import Budget
from dask_dimred.engine.compute.stages import Cost, Plan, Stage
from dask_dimred.engine.compute.targets import counted
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError, warn
from dask_dimred.neighbors import answers, names
from dask_dimred.neighbors.base import NeighborsEstimator, check_radius
from dask_dimred.neighbors.index import Calibration, Criterion
from dask_dimred.neighbors.queries import Finish, distance_type
from dask_dimred.neighbors.tuning import Tuned
from dask_dimred.storage.tables import Table

# Two small NumPy arrays for each row.
_LIST_BYTES = 256
# The length of ids is not known before they are read.
_USUAL_ID_BYTES = 36


def _storing_ids(store: Callable[[Any], Any], ids: Any) -> Stage[Any]:
    return Stage("store-ids", partial(store, ids), cost=Cost(scratch=_USUAL_ID_BYTES * len(ids)))


class NearestNeighbors(NeighborsEstimator):
    """Find the nearest rows in data larger than memory, with a measured recall.

    `fit` takes two passes, and writes an index of about the data's uncompressed size to scratch
    storage. From then on the input is not read. A task holds one segment or one batch of queries.

    Parameters
    ----------
    n_neighbors : int, default=5
    radius : float, default=1.0
        The default of `radius_neighbors`.
    algorithm : str, default="auto"
        "brute" is exact search, and "partition" is that within the nearest k-means leaves. "graph"
        walks along a graph of all rows, for those that do not cluster. "nndescent" walks along one
        that pynndescent builds in each segment, for sparse rows and other metrics. "auto" chooses,
        and logs why. scikit-learn's "kd_tree" and "ball_tree" promise exact results, so they select
        "brute", whose time grows with the square of the rows.
    metric : str, default="minkowski"
        "euclidean", "manhattan", "cosine", "correlation", or one of pynndescent's that the manual
        lists, such as "chebyshev", "jaccard" or "hellinger". Under "inner_product" the distance is
        the negative product, so a radius of -0.9 asks for products of at least 0.9.
    p : float, default=2
        The power of "minkowski": 2 is Euclidean, and 1 Manhattan.
    target_recall : float, default=0.99
        The share of the true neighbours that an approximate search must find. 1 is exact search.
    random_state : int, NumPy generator or None, default=None
    metric_params : dict, optional
        It may hold "p", which then overrides `p`, as in scikit-learn. Other keys are refused.
    leaf_size : int, default=30
        Has no bearing on the result. The index sizes its leaves by the data.
    n_jobs : int, optional
        Has no bearing on the result. Dask's scheduler shares out the work.

    Attributes
    ----------
    recall_, recall_standard_error_ : float
        Measured against exact search, on a sample of the training rows. 1 and 0 if it is exact.
    algorithm_ : str
        The search in use. It is "brute" too if approximating would not have paid.
    n_probes_ : int
        The leaves searched for each row, or for "graph" the spare candidates; 0 for exact search.
    effective_metric_ : str
    index_ : object
        Opaque. Its files go when the estimator and its lazy results do; `save_model` keeps them.
    ids_ : list
        Opaque, and only if X was opened with `ids`. `ids_of` looks them up.
    recall_comparisons_ : list
        Opaque. The distances behind `recall_`, which spare `partial_fit` a search of the old rows.
    n_samples_fit_, n_features_in_, n_passes_, seed_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Only if the features have names.
    empty_features_ : ndarray of int
        The columns that were NaN in every row. Distances leave them out.
    empty_samples_ : ndarray of int
        The rows that were NaN in every column, and were left out.
    preprocessing_ : record or None
        The steps of `open_matrix` that new data are given. Its fields are private.

    Examples
    --------
    >>> search = NearestNeighbors(n_neighbors=1).fit([[0, 0], [3, 4], [3, 5]])
    >>> distances, indices = search.kneighbors()
    >>> distances.ravel(), indices.ravel()
    (array([5., 1., 1.]), array([1, 2, 1]))
    """

    ids_: list[Table]
    recall_: float
    recall_standard_error_: float

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        radius: float = 1.0,
        algorithm: str = "auto",
        metric: str = "minkowski",
        p: float = 2,
        target_recall: float = 0.99,
        random_state: Any = None,
        metric_params: dict[str, float] | None = None,
        leaf_size: int = 30,
        n_jobs: int | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.metric = metric
        self.p = p
        self.target_recall = target_recall
        self.random_state = random_state
        self.metric_params = metric_params
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs

    def _check(self, matrix: Matrix) -> None:
        super()._check(matrix)
        check_radius(self.radius, self.metric)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        plan = super()._plan(matrix, budget)
        if (ids := matrix.source.samples.ids) is None:
            return plan
        storing = _storing_ids(names.store_ids, names.values_of(ids))
        return replace(plan, outputs=[*plan.outputs, storing])

    def _conclude(self, tuned: Tuned, *ids: Table) -> dict[str, Any]:
        return self._search_attributes(tuned) | ({"ids_": list(ids)} if ids else {})

    def _plan_addition(self, matrix: Matrix, budget: Budget) -> Plan:
        ids = matrix.source.samples.ids
        if not hasattr(self, "ids_"):
            if ids is not None:
                warn(
                    "The new rows have ids, and those of the index have none, so the ids are not "
                    "kept. To get neighbours with ids, build the index anew with `ids`."
                )
            return super()._plan_addition(matrix, budget)
        values = ids and names.values_of(ids, self.ids_)
        names.check_like(self.ids_, values)
        plan, store = super()._plan_addition(matrix, budget), partial(names.last_table, self.ids_)
        return replace(plan, outputs=[_storing_ids(store, values), *plan.outputs])

    def _grown(self, n_new: int, *outputs: Any) -> dict[str, Any]:
        grown = super()._grown(n_new, *outputs)
        if hasattr(self, "ids_"):
            kept, last, repeated = outputs[0]
            for name in repeated:
                warn(
                    f"Some new rows have ids that the index has already, such as {name!r}. If "
                    "those are the same rows, searches will find them twice: add each only once."
                )
            grown["ids_"] = [*self.ids_[:kept], last]
        return grown

    def ids_of(self, indices: Any) -> Any:
        """Give the ids of indexed rows, if those were opened with `ids`.

        Only the parts of the stored ids that hold them are read.

        Parameters
        ----------
        indices : array of int
            Row numbers, as `kneighbors` gives them.

        Returns
        -------
        array of the same shape
            Lazy if `indices` is. Times are text. The -1 of a missing sample gives -1 or ''.

        Examples
        --------
        >>> import xarray as xr
        >>> from dask_dimred import open_matrix
        >>> rows = xr.DataArray([[0], [5]], {"doc": ["a", "b"]}, ["doc", "feature"])
        >>> search = NearestNeighbors(1).fit(open_matrix(rows, ids="doc"))
        >>> search.ids_of(search.kneighbors([[4]], return_distance=False))
        array([['b']], dtype=object)
        """
        check_is_fitted(self)
        if not hasattr(self, "ids_"):
            raise InputError("The index has no ids. Open its rows with `ids`, and build it anew.")
        indices = counted(indices) if isinstance(indices, da.Array) else np.asarray(indices)
        if indices.size and indices.dtype.kind not in "iu":
            raise InputError(
                f"indices holds {indices.dtype}. Give whole numbers, such as the second result of "
                "kneighbors, or one row's entry in that of radius_neighbors."
            )
        return names.ids_at(self.ids_, indices.astype(np.int64))

    def _measured(self, criterion: Criterion) -> Calibration:
        """Give the probes and the recall of a search that has been asked for."""
        probes = [part.probes for part in self.index_.parts]
        fitted = Calibration(probes, self.recall_, self.recall_standard_error_)
        return self.index_.calibrated.get(criterion, fitted)

    def _within(self, matrix: Matrix | None, radius: float | None) -> Criterion:
        radius = self.radius if radius is None else radius
        check_radius(radius, self.effective_metric_)
        radius, real = float(radius), distance_type(self.index_, matrix).type
        if (
            real is np.float32
            and abs(radius) < np.finfo(real).max
            and float(real(radius)) == radius
        ):
            # Take in every distance that is reported as this very number.
            radius += 0.499999 * (float(np.nextafter(real(radius), real(np.inf))) - radius)
        return Criterion(radius=radius)

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> Any:
        """Find the training rows within a distance, that distance included.

        The call itself tries the radius on a sample of the training rows, which reads the index
        but not X. That refuses a radius with too many neighbours, and sets the probes that meet
        `target_recall`.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), optional
            By default the training rows, each without itself.
        radius : float, optional
            By default that of the estimator.
        return_distance : bool, default=True
        sort_results : bool, default=False
            Accepted as in scikit-learn. The nearest come first either way.

        Returns
        -------
        distances, indices : object arrays of shape (n_queries,)
            Each entry is an array. Lazy if the queries are. Only `indices` without
            `return_distance`.
        """
        empties = [np.empty(0, object)] * 2
        matrix, finish = self._queries(X), Finish(answers.as_lists, _LIST_BYTES)
        distances, indices = self._find(matrix, self._within(matrix, radius), finish, empties)
        return (distances, indices) if return_distance else indices

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """Give the result of `radius_neighbors` as a sparse graph.

        Parameters
        ----------
        X, radius, sort_results
            As for `radius_neighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Ones, or the distances. A distance of zero is a stored entry.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
            A dask array of CSR blocks if the queries are lazy.
        """
        matrix = self._queries(X)
        return self._graph(matrix, self._within(matrix, radius), mode)
