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
from dask_dimred.engine.compute.stages import Plan
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.subsets import restore_rows
from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.engine.fit.running import run
from dask_dimred.errors import InputError
from dask_dimred.neighbors import answers, queries
from dask_dimred.neighbors.adding import Addition
from dask_dimred.neighbors.build_costs import Request
from dask_dimred.neighbors.choice import ALGORITHMS
from dask_dimred.neighbors.growth import last_part, tuned_index, with_last_part
from dask_dimred.neighbors.index import Criterion, Index, SearchParameters
from dask_dimred.neighbors.joint_recall import Comparisons, JointRecall
from dask_dimred.neighbors.queries import Finish, distance_type
from dask_dimred.neighbors.recall import RecallSample, recall_sample_size
from dask_dimred.neighbors.tuning import Tuned, calibrate
from dask_dimred.numerics.blocks import Array, Block
from dask_dimred.numerics.extent import Extent
from dask_dimred.numerics.search.metric import INNER_PRODUCT, Metric, resolve_metric
from dask_dimred.parameters import (
    check_choice,
    check_count,
    check_jobs,
    check_seed,
    is_number,
    minkowski_power,
    require,
)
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


def _attributes_of(
    parts: Sequence[Index], measured: SearchParameters, comparisons: list[Comparisons]
) -> dict[str, Any]:
    """The `comparisons` are those of the sample of `calibrate`, and then of each part's."""
    shown = next((part for part in parts if part.probes), parts[0])
    return {
        "index_": Index.joined(parts),
        "algorithm_": shown.algorithm if shown.probes else "brute",
        "n_probes_": shown.probes,
        "recall_": measured.recall,
        "recall_standard_error_": measured.standard_error,
        "recall_comparisons_": comparisons,
    }


class NeighborsEstimator(Estimator):
    """A subclass stores the parameters below, and adds its own uses of the index."""

    n_neighbors: int
    metric: str
    p: float
    metric_params: dict[str, float] | None
    algorithm: str
    leaf_size: int
    n_jobs: int | None
    target_recall: float
    random_state: Any
    index_: Index
    seed_: int
    n_samples_fit_: int

    _threaded = True

    def _metric(self, matrix: Matrix) -> Metric:
        if self.metric == "precomputed":
            raise InputError(
                f"{type(self).__name__} searches the rows themselves, and takes no "
                "metric='precomputed'. Give it the rows and their metric. For distances that fit "
                "in memory, use scikit-learn's class."
            )
        p = minkowski_power(self.metric, self.p, self.metric_params)
        shape = matrix.dtype, matrix.n_features
        return resolve_metric(self.metric, p, *shape, sparse=matrix.sparse, ranks_only=True)

    def _check(self, matrix: Matrix) -> None:
        check_neighbour_count(self.n_neighbors, matrix.n_rows)
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_count("leaf_size", self.leaf_size)
        check_jobs(self.n_jobs)
        check_seed(self.random_state)
        self._metric(matrix)
        check_target_recall(self.target_recall)

    def _plan(self, matrix: Matrix, budget: Budget) -> Plan:
        n, metric, target = count_rows(matrix), self._metric(matrix), float(self.target_recall)
        check_neighbour_count(self.n_neighbors, n)
        k, seed = int(self.n_neighbors), resolve_seed(self.random_state)
        request = Request.of(self.algorithm, (n, matrix.n_features), metric, k, target, seed)
        choices = {"seed_": seed, "effective_metric_": metric.name, "n_samples_fit_": n}
        return Plan([tuned_index(matrix, budget, request)], choices, request.algorithm)

    def _search_attributes(self, tuned: Tuned) -> dict[str, Any]:
        found = tuned.parameters
        index = replace(tuned.index, k=int(self.n_neighbors), probes=found.probes)
        attributes = _attributes_of([index], found, [[None], [found.comparison]])
        return attributes | {"empty_features_": index.metric.left_out}

    def _comparisons(self, n_kept: int, n_parts: int) -> list[Comparisons]:
        """Give a copy of those among the first parts, with room for others. Format 3 has none."""
        known = getattr(self, "recall_comparisons_", [])[: 1 + n_kept]
        rows = [row[:n_kept] for row in known] + [[]] * (1 + n_parts - len(known))
        return [row + [None] * (n_parts - len(row)) for row in rows]

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Add rows to the index, where they take the next numbers. The first call is a `fit`.

        It takes two passes over X, and writes the new rows to a part of the index of their own. Now
        and then it merges parts, so that they stay few. The recall is measured again, and held at
        `target_recall`. Copies of the estimator and earlier lazy results keep their answers.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            As for `fit`. Stored rows get the preprocessing of the first ones.
        y : array of shape (n_samples,) or (n_samples, n_targets), optional
            For a predictor.

        Returns
        -------
        self
            A call that fails leaves the estimator as it was.

        Examples
        --------
        >>> from dask_dimred import NearestNeighbors
        >>> search = NearestNeighbors(1).partial_fit([[0], [10]]).partial_fit([[3]])
        >>> search.kneighbors([[4]], return_distance=False)
        array([[2]])
        """
        if not hasattr(self, "index_"):
            return self.fit(X, y)
        matrix, index = self._rows_to_add(X, y), self.index_
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        metric = self._metric(matrix)
        if metric.name != index.metric.name or self.target_recall != index.target_recall:
            raise InputError(
                f"The index has the {index.metric.name} metric and target_recall="
                f"{index.target_recall:g}, and partial_fit cannot change them. Set them back, or "
                "call fit."
            )
        made = Addition(self._plan_addition).of(matrix)
        empty = self.n_samples_fit_ + self._empty_samples.size + made["empty_samples_"]
        self.__dict__.update(
            self._grown(made["n_new"], *made["outputs"]),
            empty_samples_=np.append(self._empty_samples, empty),
            n_passes_=made["n_passes_"],
        )
        return self

    def _rows_to_add(self, X: Any, y: Any) -> Matrix:
        return self._new_rows(X)

    def _plan_addition(self, matrix: Matrix, budget: Budget) -> Plan:
        part = last_part(self.index_, matrix, budget, self.algorithm, self.seed_)
        return Plan([part], {"n_new": count_rows(matrix)})

    def _grown(self, n_new: int, *outputs: Any) -> dict[str, Any]:
        """Turn the outputs of `_plan_addition` into fitted attributes."""
        index, last = self.index_, outputs[-1]
        parts = with_last_part(index, n_new, last)
        parts[0] = replace(parts[0], queries=index.queries)
        known = self._comparisons(len(parts) - 1, len(parts))
        known[-1][-1], measured = last.parameters.comparison, last.parameters
        joint = JointRecall(parts, Criterion(index.k), queries.index_budget(Index.joined(parts)))
        if parts[1:]:
            measured = joint.of_training_rows(known[1:], thrifty=True)
        if index.queries is not None:
            of_queries = joint.of_queries(RecallSample(index.queries, index.width), known[0])
            measured = min(measured, of_queries, key=lambda each: each.recall)
        attributes = _attributes_of(joint.parts, measured, known)
        return attributes | {"n_samples_fit_": self.n_samples_fit_ + n_new}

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
            if not any(part.probes for part in index.parts):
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
        table = Table(new_files(lazy=index.lazy), {}).extended(arrays)
        budget, sample = queries.index_budget(index), RecallSample(table, index.width)
        parts = replace(index, queries=table).parts
        known = self._comparisons(len(parts), len(parts))
        known[0] = [None] * len(parts)
        if index.additions:
            joint = JointRecall(parts, Criterion(index.k), budget)
            measured, parts = joint.of_queries(sample, known[0]), joint.parts
        else:
            measured = calibrate(index, Criterion(index.k), budget, sample, least=index.probes)
            parts, known[0] = [replace(parts[0], probes=measured.probes)], [measured.comparison]
        self.__dict__.update(_attributes_of(parts, measured, known))
        return self

    def _sample(self, matrix: Matrix, numbers: Array) -> Sample:
        grid = oriented(matrix, current_budget(lazy=matrix.lazy, threaded=True), "rows")
        return run(take_rows(grid, numbers, self.index_.metric.left_out), grid.budget, matrix)

    def _was_fitted_on(self, X: Any) -> bool:
        """Compare a sample of the rows with the index, in one pass."""
        with self._new_rows(X) as matrix:
            if count_rows(matrix) != self.n_samples_fit_ + self._empty_samples.size:
                return False
            own = np.concatenate(self.index_.sampled_numbers())
            present = self._present_samples(self.n_samples_fit_)
            sample = self._sample(matrix, present.places(own) if present else own)
        return self.index_.holds(replace(sample, numbers=own))

    def _extent(self) -> Extent | None:
        return self.index_.extent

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
