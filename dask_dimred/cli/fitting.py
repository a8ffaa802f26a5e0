"""The work of `reduce`, `neighbors` and most jobs: fitting one estimator, or a chain of them."""

import contextlib
from collections.abc import Callable
from typing import Any

from sklearn.base import is_classifier
from sklearn.pipeline import Pipeline

from dask_dimred.cli.inputs import Data, check_queries, labels_of, open_queries
from dask_dimred.cli.job import LEARNERS, Job, listed
from dask_dimred.cli.maps import maps_asked, planned_with_maps, with_maps
from dask_dimred.cli.neighbours import write_neighbours
from dask_dimred.cli.outputs import Destination, SameStore
from dask_dimred.cli.steps import estimators_of, stored_before_the_last
from dask_dimred.cluster.workers import check_cluster
from dask_dimred.engine.compute.stages import explain
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.data.source import source_of
from dask_dimred.engine.data.subsets import select_rows
from dask_dimred.engine.fit import checkpoints
from dask_dimred.engine.fit.estimator import check_before_fit
from dask_dimred.engine.fit.preprocessing import passes_to_prepare
from dask_dimred.engine.fit.provenance import choices_of, steps_of
from dask_dimred.errors import InputError
from dask_dimred.io.axes import Maps
from dask_dimred.io.interim import kept_rows
from dask_dimred.io.matrix import as_dask
from dask_dimred.io.watching import note_correction
from dask_dimred.methods import method_of
from dask_dimred.numerics.bitmask import BitMask
from dask_dimred.parameters import check_count
from dask_dimred.planning.costs import RunPlan
from dask_dimred.planning.forecast import forecast
from dask_dimred.planning.results import stand_in
from dask_dimred.storage.scratch import Scratch
from dask_dimred.supervised.predicting import held_out_predictions, rows_where
from dask_dimred.supervised.unlabelled import labelled_rows


class Fitting:
    """Making one opens the stores and checks the parameters. It reads no values.

    Attributes
    ----------
    source, shape
        The description of the rows that get results, and the shape of those results.
    request : dict
        All besides the stored arrays that decides the results.
    """

    model_home = None
    _needs_scratch = False

    def __init__(self, job: Job) -> None:
        self._job, self._numbered = job, estimators_of(job)
        self._steps, self._stored = list(self._numbered.values()), stored_before_the_last(job)
        methods = list(map(method_of, self._steps))
        self.model: Any = self._steps[0]
        if len(methods) > 1:
            names = [f"{method.name}{number}" for number, method in enumerate(methods, 1)]
            self.model = Pipeline(list(zip(names, self._steps, strict=True)))
        self.searches = methods[-1].gives == "graph"
        self.predicts = methods[-1].gives == "predictions"
        self.data = Data.open(job, writes_all_times=not (self.searches or self.predicts))
        self.source = self.data.rows.source
        self._queries: Any = None
        learners = [method.name for method in methods if method.needs == "labels"]
        self.learns_from_labels, self._labels = bool(learners), self._open_labels(learners)
        if job.radius is not None and "n_neighbors" not in job.steps[-1].parameters:
            last = self._steps[-1]  # pairs need no least number of rows
            last.n_neighbors = min(last.n_neighbors, self.data.rows.n_rows or 1)
        self._check_steps()
        if self.searches:
            self._check_search()
        if self.predicts and job.output.in_place and self._labels.ndim > 1:
            raise InputError("The labels have columns, and obs takes one. Give an output.store.")
        if self.data.recipe.weights is not None and methods[0].standardizes(self._steps[0]):
            note_correction("scaled-weights")
        self.request: dict[str, Any] = {"steps": list(map(choices_of, self._steps))}
        self.request |= maps_asked(job, self.model, predicts=self.predicts)
        if shared := [k for step in self._steps if (k := getattr(step, "_shared_neighbours", 0))]:
            self.request["shared_neighbors"] = shared
        if job.radius is not None:  # the default radius too asks for pairs
            self.request["radius"] = job.radius
        if self._stored:
            self.request["every_step"] = True
            if self.data.rows is not self.data.training:
                raise InputError("output.every_step stores the fitted rows. Leave out time_range.")

    def _open_labels(self, learners: list[str]) -> Any:
        job, key = self._job, self._job.spelled("input.labels")
        if job.input.labels is None:
            if learners:
                raise InputError(f"{learners[0]} learns from labels. Name their array with {key}.")
            return None
        if not learners and not job.output.report:
            raise InputError(
                f"The method uses no labels. Leave out {key}, use {listed(LEARNERS, 'or')}, or ask "
                "for a report, which they colour."
            )
        return labels_of(job, self.data.training) if learners else None

    def _labels_for(self, estimator: Any) -> Any:
        return self._labels if method_of(estimator).needs == "labels" else None

    def _check_steps(self) -> None:
        X = self.data.outline()
        for number, step in self._numbered.items():
            try:
                if getattr(step, "n_components", None) == 0:  # PCA allows it, but gives no rows
                    check_count("n_components", step.n_components)
                check_before_fit(step, X, self._labels_for(step))
            except InputError as error:
                if self._job.file is None:
                    raise
                name = method_of(step).name
                raise InputError(f"{self._job.file}: Step {number} ({name}): {error}") from None
            if step is not self._steps[-1]:
                X = as_dask(stand_in(step, as_matrix(X), stored=False, widest=True))

    def _check_search(self) -> None:
        job = self._job
        if job.output.in_place and len(self._steps) > 1 and not job.output.every_step:
            raise InputError(
                "In place, a graph needs its rows in the store. Set every_step=True, which stores "
                "them too."
            )
        if job.radius is not None and job.output.store is None:
            raise InputError("A radius gives a list of pairs, which needs an OUTPUT of its own.")
        if job.input.query is not None and job.output.store is None:
            raise InputError("The neighbours of --query need an OUTPUT.")
        if job.input.query is not None:
            self._queries = open_queries(job)
            self.source = source_of(self._queries)
            check_queries(self._queries, self.data)
        elif job.input.query_key is not None:
            raise InputError("--query-key names an array in the store of --query. Give that too.")
        from dask_dimred.neighbors.base import check_neighbour_count  # imports Numba, which is slow

        k, n = self._steps[-1].n_neighbors, self.data.rows.n_rows
        check_neighbour_count(k, n, own_left_out=self._queries is None and job.radius is None)

    def foresee(self) -> RunPlan:
        data, job = self.data, self._job
        # `plan INPUT` has no OUTPUT to name, and is of a run that has one.
        has_output = job.output.holds_results or (job.command == "plan" and not job.file)
        plan = forecast(
            self._steps,
            data.outline(),
            self._labels,
            written=True,
            passes_before=passes_to_prepare(data.training, data.recipe),
            other_rows=None if data.rows is data.training else data.rows,
            last_written=has_output or not (self.predicts or self.searches),
        )
        self._needs_scratch = plan.scratch > 0
        return planned_with_maps(job, plan, data.rows)

    def run(self, output: Destination, check: Callable[[], None]) -> str:
        """Fit, and draft the results. Give a line that tells of them. `check` follows each fit."""
        (*first, last), labelled = self._steps, None
        if self._needs_scratch and self._job.cluster.scheduler:
            # Its first use may be hours away, after the passes of an earlier step.
            with contextlib.closing(Scratch()) as trial:
                check_cluster([trial])
        if self.predicts:
            labelled = labelled_rows(self._labels, classes=is_classifier(last))
            check()
        X = rows = self.data.prepare()
        for count, step in enumerate(first, 1):
            X = step.fit_transform(X, self._labels_for(step))
            if not (method := method_of(step)).keeps_features:  # the last line tells of the last
                explain(f"{method.name} gives {X.shape[1]:,} components ({method.headline(step)})")
            check()
            # Later passes then read the narrow result. A scaler's is as large as its input.
            X = X if method_of(step).keeps_features else kept_rows(X)
            if self._stored and not method_of(step).keeps_features:
                self._write(X, self.model[:count], output)
        if self.searches:
            return self._search(last.fit(X), output, check)
        if self.predicts:
            return self._predict(last, X, labelled, output, check)
        if self.data.rows is self.data.training:
            Z = last.fit_transform(X, self._labels_for(last))
        else:
            last.fit(X, self._labels_for(last))
            Z = self.model.transform(rows := as_dask(self.data.rows))
        check()
        Z, maps = with_maps(self._job, self.model, rows, Z)
        self._write(Z, self.model, output, maps)
        self.shape = Z.shape
        return f"{len(Z):,} rows x {Z.shape[1]:,} components ({method_of(last).headline(last)})"

    def _write(self, Z: Any, model: Any, output: Destination, maps: Maps | None = None) -> None:
        """Draft a step's scores, and the graph of a search that it has made for the one before."""
        step = steps_of(model)[-1]
        with checkpoints.timed("write"):
            if isinstance(output, SameStore) and getattr(step, "_lists_wanted", False):
                metric = step.neighbourhood_.index.metric
                output.add_graph(step._hand_over_lists(), metric, step)
            output.add_embedding(Z, model, maps)

    def _predict(
        self, predictor: Any, X: Any, labelled: Any, output: Destination, check: Callable[[], None]
    ) -> str:
        if labelled is None:
            predictor.fit(X, self._labels)
        else:
            predictor.fit(rows_where(X, labelled), select_rows(self._labels, BitMask.of(labelled)))
        check()
        self.shape = (len(X), self._labels.size // len(X))
        quality = method_of(predictor).headline(predictor)
        if not self._job.output.holds_results:
            return f"{predictor.n_samples_fit_:,} labelled rows ({quality})"
        with checkpoints.timed("write"):
            output.add_predictions(held_out_predictions(predictor, X, labelled), self.model)
        return f"predictions for {len(X):,} rows, each from the others ({quality})"

    def _search(self, search: Any, output: Destination, check: Callable[[], None]) -> str:
        if self._queries is not None:
            try:
                search.calibrate(self._queries)
            except InputError as error:
                raise InputError(f"With the rows of --query as X: {error}") from error
        check()
        n_rows = self.data.rows.n_rows if self._queries is None else len(self._queries)
        self.shape = (n_rows, search.n_neighbors)
        if not self._job.output.holds_results:
            return f"{n_rows:,} rows ({method_of(search).headline(search)})"
        count, told = write_neighbours(search, self._queries, self.source, self._job.radius, output)
        self.shape = (n_rows, count)
        return told
