"""The work of `reduce`, `neighbors` and `run`: fitting one estimator, or a chain of them."""

from argparse import Namespace
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sklearn.pipeline import Pipeline

import dask_dimred
from dask_dimred.cli.inputs import Data, open_queries
from dask_dimred.cli.outputs import Destination
from dask_dimred.cli.steps import steps_for
from dask_dimred.engine.compute.stages import listed_stage
from dask_dimred.engine.data.features import check_features
from dask_dimred.engine.data.matrix import as_matrix
from dask_dimred.engine.data.source import source_of
from dask_dimred.engine.fit import checkpoints
from dask_dimred.engine.fit.estimator import check_before_fit, needs_labels
from dask_dimred.engine.fit.preprocessing import passes_to_prepare
from dask_dimred.engine.fit.provenance import choices_of
from dask_dimred.errors import InputError
from dask_dimred.io.interim import kept_rows
from dask_dimred.io.matrix import as_dask
from dask_dimred.io.watching import note_correction
from dask_dimred.neighbors.base import check_neighbour_count
from dask_dimred.planning.costs import RunPlan
from dask_dimred.planning.forecast import forecast
from dask_dimred.planning.results import stand_in


def _headline(model: Any) -> str:
    if hasattr(model, "loss_history_"):
        held = model.validation_history_
        loss = f"held-out loss from {held[0]:.3g} to {held.min():.3g} in " if held.size else ""
        return f"{loss}{model.n_iter_:,} steps"
    if isinstance(model, dask_dimred.LinearDiscriminantAnalysis):
        return f"{model.explained_variance_ratio_.sum():.1%} of the variance between the classes"
    if isinstance(model, dask_dimred.KernelPCA):
        return f"the landmarks capture {model.captured_share_:.1%} of the kernel"
    if isinstance(model, dask_dimred.ClassicalMDS):
        return f"stress {model.stress_:.3g}"
    if isinstance(model, dask_dimred.Isomap):
        return f"residual variance {model.residual_variances_[-1]:.2g}"
    if isinstance(model, dask_dimred.LocallyLinearEmbedding):
        error = model.reconstruction_error_
        return f"reconstruction error {error:.3g}, by the {model.eigen_solver_} solver"
    if isinstance(model, dask_dimred.StandardScaler):
        return "scaled"
    return f"{model.explained_variance_ratio_.sum():.1%} of the variance"


def _scales(estimator: Any) -> bool:
    parameters = estimator.get_params()
    return bool(parameters.get("scale") or parameters.get("with_std"))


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

    def __init__(self, arguments: Namespace) -> None:
        self._arguments, named = arguments, steps_for(arguments)
        self._steps = [estimator for _, estimator in named]
        self.model: Any = self._steps[0]
        if len(named) > 1:
            self.model = Pipeline([(f"{name}{at}", own) for at, (name, own) in enumerate(named, 1)])
        self.searches = named[-1][0] == "neighbors"
        self.data = Data.open(arguments, writes_all_times=not self.searches)
        self.source = self.data.rows.source
        self._queries: Any = None
        learners = [name for name, own in named if needs_labels(own)]
        self.learns_from_labels, self._labels = bool(learners), self._open_labels(learners)
        self._check_steps([name for name, _ in named])
        if self.searches:
            self._check_search()
        if self.data.recipe.weights is not None and _scales(self._steps[0]):
            note_correction("scaled-weights")
        self.request = {"steps": list(map(choices_of, self._steps))}

    def _open_labels(self, learners: list[str]) -> Any:
        arguments = self._arguments
        key = "input.labels" if "job" in arguments else "--labels"
        if getattr(arguments, "labels", None) is None:
            if learners:
                raise InputError(f"{learners[0]} learns from labels. Name their array with {key}.")
            return None
        if not learners and not getattr(arguments, "report", None):
            raise InputError(
                f"The method uses no labels. Leave out {key}, use lda, nca or lmnn, or ask for a "
                "report, which they colour."
            )
        return self.data.labels(arguments, self.data.training) if learners else None

    def _labels_for(self, estimator: Any) -> Any:
        return self._labels if needs_labels(estimator) else None

    def _check_steps(self, names: list[str]) -> None:
        X = self.data.outline()
        for number, (name, step) in enumerate(zip(names, self._steps, strict=True), 1):
            try:
                check_before_fit(step, X, self._labels_for(step))
            except InputError as error:
                if "job" not in self._arguments:
                    raise
                raise InputError(
                    f"{self._arguments.job}: Step {number} ({name}): {error}"
                ) from None
            if step is not self._steps[-1]:
                X = as_dask(stand_in(step, as_matrix(X), stored=False, widest=True))

    def _check_search(self) -> None:
        arguments = self._arguments
        if getattr(arguments, "in_place", False) and len(self._steps) > 1:
            raise InputError(
                "In place, a graph needs its rows in the store. Write them with one job, and "
                "search them with another, whose key is such as obsm/X_pca."
            )
        if getattr(arguments, "query", None) is not None:
            self._queries = open_queries(arguments)
            self.source, known = source_of(self._queries), self.data.recipe.features
            check_features(as_matrix(self._queries).features, known, "--query", "INPUT")
        elif getattr(arguments, "query_key", None) is not None:
            raise InputError("--query-key names an array in the store of --query. Give that too.")
        k, n = self._steps[-1].n_neighbors, self.data.rows.n_rows
        check_neighbour_count(k, n, own_left_out=self._queries is None)

    def foresee(self) -> RunPlan:
        names = passes_to_prepare(self.data.training, self.data.recipe)
        before = [listed_stage(name, dict, (1, 1)) for name in names]
        found = forecast(
            self._steps, self.data.outline(), self._labels, written=True, before=before
        )
        if self.data.rows is self.data.training:
            return found
        # All times are written, so they are read again and taken through every step.
        read = int(self.data.rows.data.nbytes)
        write = replace(
            found.stages[-1],
            passes=(1, 1),
            bytes_read=(read, read),
            worker_memory=found.worker_memory,
        )
        return replace(found, stages=(*found.stages[:-1], write))

    def run(self, output: Destination, check: Callable[[], None]) -> str:
        """Fit, and draft the results. Give a line that tells of them. `check` follows each fit."""
        X, (*first, last) = self.data.prepare(), self._steps
        for step in first:
            X = step.fit_transform(X, self._labels_for(step))
            check()
            # Later passes then read the narrow result. A scaler's is as large as its input.
            X = X if isinstance(step, dask_dimred.StandardScaler) else kept_rows(X)
        if self.searches:
            return self._search(last.fit(X), output, check)
        if self.data.rows is self.data.training:
            Z = last.fit_transform(X, self._labels_for(last))
        else:
            last.fit(X, self._labels_for(last))
            Z = self.model.transform(as_dask(self.data.rows))
        check()
        with checkpoints.timed("write"):
            output.add_embedding(Z, self.model)
        self.shape = Z.shape
        return f"{len(Z):,} rows x {Z.shape[1]:,} components ({_headline(last)})"

    def _search(self, search: Any, output: Destination, check: Callable[[], None]) -> str:
        if self._queries is not None:
            try:
                search.calibrate(self._queries)
            except InputError as error:
                raise InputError(f"With the rows of --query as X: {error}") from error
        check()
        with checkpoints.timed("write"):
            output.add_neighbors(search, self._queries)
        n_rows = self.data.rows.n_rows if self._queries is None else len(self._queries)
        self.shape = (n_rows, search.n_neighbors)
        quality = f"recall {search.recall_:.3f}" if search.n_probes_ else "exact"
        return f"{search.n_neighbors:,} neighbours of {n_rows:,} rows ({quality})"
