"""What the neighbour estimators share: building the index, and asking it for k neighbours."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.validation import check_is_fitted

from dask_dimred.cluster.budget import Budget, current_budget
from dask_dimred.engine.compute.copying import oriented
from dask_dimred.engine.compute.passes import count_rows
from dask_dimred.engine.compute.sampling import Sample, resolve_seed, sample_indices, take_rows
from dask_dimred.engine.compute.stages import Plan, Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.subsets import restore_rows
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.engine.fit.running import run
from dask_dimred.errors import InputError
from dask_dimred.neighbors import answers, queries
from dask_dimred.neighbors.build_costs import Build, Request
from dask_dimred.neighbors.building import build_index
from dask_dimred.neighbors.choice import ALGORITHMS
from dask_dimred.neighbors.index import Criterion, Index, SearchParameters
from dask_dimred.neighbors.queries import Finish, distance_type
from dask_dimred.neighbors.recall import RecallSample, recall_sample_size
from dask_dimred.neighbors.search_costs import recall_cost
from dask_dimred.neighbors.tuning import Tuned, calibrate, tune
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.search.metric import INNER_PRODUCT, Metric, resolve_metric
from dask_dimred.parameters import check_choice, check_count, check_seed, is_number, require
from dask_dimred.storage.scratch import new_files
from dask_dimred.storage.tables import Table, row_arrays


def check_neighbour_count(k: Any, n_rows: int | None, *, own_left_out: bool = False) -> None:
    check_count("n_neighbors", k)
    if n_rows is not None and k > n_rows - own_left_out:
        others = ", and a row is not its own neighbour" * own_left_out
        raise InputError(
            f"n_neighbors is {k:,}, but the training data have {n_rows:,} sample(s){others}. Ask "
            "for fewer neighbours."
        )


def check_radius(radius: Any, metric: Any = None) -> None:
    signed = metric == INNER_PRODUCT
    holds = (
        isinstance(radius, numbers.Real)
        and math.isfinite(radius)
        and (signed or float(radius) >= 0)
    )
    require(holds, "radius", radius, "a finite number" if signed else "a finite number from 0")


def check_target_recall(target: Any) -> None:
    require(is_number(target) and 0 < target <= 1, "target_recall", target, "above 0 and at most 1")


def _attributes_of(index: Index, parameters: SearchParameters) -> dict[str, Any]:
    return {
        "index_": replace(index, probes=parameters.probes),
        "algorithm_": index.algorithm if parameters.probes else "brute",
        "n_probes_": parameters.probes,
        "recall_": parameters.recall,
        "recall_standard_error_": parameters.standard_error,
    }


class NeighborsEstimator(Estimator):
    """A subclass stores the parameters below, and adds its own uses of the index."""

    n_neighbors: int
    metric: str
    p: float
    algorithm: str
    target_recall: float
    random_state: Any
    index_: Index

    _threaded = True

    def _metric(self, matrix: Matrix) -> Metric:
        shape = matrix.dtype, matrix.n_features
        return resolve_metric(self.metric, self.p, *shape, sparse=matrix.sparse, ranks_only=True)

    def _check(self, matrix: Matrix) -> None:
        check_neighbour_count(self.n_neighbors, matrix.n_rows)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_seed(self.random_state)
        self._metric(matrix)
        check_target_recall(self.target_recall)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        n, metric, target = count_rows(matrix), self._metric(matrix), float(self.target_recall)
        check_neighbour_count(self.n_neighbors, n)
        k, seed = int(self.n_neighbors), resolve_seed(self.random_state)
        request = Request.of(self.algorithm, (n, matrix.n_features), metric, k, target, seed)
        index = build_index(matrix, budget, request)
        criterion, cost = Criterion(min(k, n - 1)), recall_cost(Build(matrix, budget, request, n))
        tuned = Stage("measure-recall", tune, index, criterion, budget, request, cost=cost)
        choices = {"seed_": seed, "effective_metric_": metric.name, "n_samples_fit_": n}
        return Plan([tuned], choices, request.algorithm)

    def _search_attributes(self, tuned: Tuned) -> dict[str, Any]:
        index = replace(tuned.index, k=int(self.n_neighbors))
        return {**_attributes_of(index, tuned.parameters), "empty_features_": index.metric.left_out}

    def calibrate(self, X: Any) -> Self:
        """Measure the recall on a sample of new rows, and search harder if it is below the target.

        `fit` measures it on training rows. Call this for queries of another kind, such as a new
        batch or instrument. It takes one pass over X and one over the index, and updates
        `recall_` and `n_probes_`. The sample is kept, to try a radius or more neighbours on it.

        Parameters
        ----------
        X : array of shape (n_queries, n_features)

        Returns
        -------
        self
        """
        with self._new_rows(X) as matrix:
            index = self.index_
            if not index.probes:
                return self
            budget = current_budget(lazy=matrix.lazy, threaded=True)
            size = recall_sample_size(index.k, index.target_recall, 8 * index.width, budget)
            chosen = sample_indices(count_rows(matrix), size, [self.seed_, 5])
            rows = self._sample(matrix, chosen).rows
            if matrix.gaps:
                present = ~np.isnan(rows[:, 0])
                rows, chosen = rows[present], chosen[present]
        if not chosen.size:
            return self
        arrays = row_arrays("trial", index.metric.prepare(rows, chosen))
        table = Table(new_files(lazy=index.table.lazy), {}).extended(arrays)
        budget, sample = queries.index_budget(index), RecallSample(table, index.width)
        parameters = calibrate(index, Criterion(index.k), budget, sample, least=index.probes)
        for name, value in _attributes_of(replace(index, queries=table), parameters).items():
            setattr(self, name, value)
        return self

    def _sample(self, matrix: Matrix, numbers: Array) -> Sample:
        grid = oriented(matrix, current_budget(lazy=matrix.lazy, threaded=True), "rows")
        return run(take_rows(grid, numbers, self.index_.metric.left_out), grid.budget, matrix)

    def _was_fitted_on(self, X: Any) -> bool:
        """Compare a sample of the rows with the index, in one pass."""
        with self._new_rows(X) as matrix:
            if count_rows(matrix) != self.n_samples_fit_ + self._empty_samples.size:
                return False
            own = self.index_.table.read("trial_ids")
            present = self._present_samples(self.n_samples_fit_)
            sample = self._sample(matrix, present.places(own) if present else own)
        return self.index_.holds(replace(sample, numbers=own))

    def _queries(self, X: Any) -> Matrix | None:
        """Wrap new rows. None stands for the training rows."""
        check_is_fitted(self)
        return None if X is None else self._new_rows(X)

    def _criterion(self, matrix: Matrix | None, n_neighbors: int | None = None) -> Criterion:
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        check_neighbour_count(k, self.n_samples_fit_, own_left_out=matrix is None)
        return Criterion(int(k))

    def _ask(
        self, matrix: Matrix | None, criterion: Criterion, finish: Finish, empties: Sequence[Block]
    ) -> list[Any]:
        """Answer for new rows, or for the training rows with blanks for the missing samples."""
        if matrix is not None:
            return queries.for_new_rows(self.index_, criterion, finish, matrix).arrays(empties)
        found = queries.for_training_rows(self.index_, criterion, finish).arrays(empties)
        present = self._present_samples(self.n_samples_fit_)
        return [restore_rows(each, present) for each in found] if present else found

    def _find(
        self, matrix: Matrix | None, criterion: Criterion, finish: Finish, empties: Sequence[Block]
    ) -> list[Any]:
        """Ask for neighbours, with the rows numbered as if the fit had left none out."""
        if present := self._present_samples(self.n_samples_fit_):
            finish = replace(finish, step=partial(answers.renumbered, present, finish.step))
        return self._ask(matrix, criterion, finish, empties)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """Find the nearest training rows, nearest first. Ties go to the lower row number.

        New rows take one pass, and a search each time that a lazy result is computed, so compute
        the two together: `dask.compute(distances, indices)`.

        Parameters
        ----------
        X : array of shape (n_queries, n_features), optional
            By default the training rows, each without itself.
        n_neighbors : int, optional
            By default that of the estimator. For more, recall is first measured anew.
        return_distance : bool, default=True

        Returns
        -------
        distances, indices : arrays of shape (n_queries, n_neighbors)
            Lazy if the queries are. Only `indices` without `return_distance`.
        """
        matrix = self._queries(X)
        criterion, real = self._criterion(matrix, n_neighbors), distance_type(self.index_, matrix)
        empties = [np.empty((0, criterion.k), dtype) for dtype in (real, np.int64)]
        distances, indices = self._find(matrix, criterion, Finish(answers.as_arrays), empties)
        return (distances, indices) if return_distance else indices

    def _graph(self, matrix: Matrix | None, criterion: Criterion, mode: str) -> Any:
        check_choice("mode", mode, ("connectivity", "distance"))
        n, real = self.n_samples_fit_ + self._empty_samples.size, distance_type(self.index_, matrix)
        finish = Finish(partial(answers.as_graph, n, mode))
        (graph,) = self._find(matrix, criterion, finish, [sp.csr_matrix((0, n), dtype=real)])
        return sp.csr_matrix(graph) if sp.issparse(graph) else graph

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """Give the result of `kneighbors` as a sparse graph.

        Parameters
        ----------
        X, n_neighbors
            As for `kneighbors`.
        mode : {"connectivity", "distance"}, default="connectivity"
            Ones, or the distances. A distance of zero is a stored entry.

        Returns
        -------
        CSR matrix of shape (n_queries, n_samples_fit_)
            A dask array of CSR blocks if the queries are lazy.
        """
        matrix = self._queries(X)
        return self._graph(matrix, self._criterion(matrix, n_neighbors), mode)
