"""The stores that a command reads, opened as its job says."""

import itertools
import warnings
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.cli.job import FOR_A_MODEL, PREPROCESSING, Input, Job
from dask_dimred.engine.data.features import Features
from dask_dimred.engine.data.matrix import Matrix, as_matrix
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.fit.new_rows import Training, like_training
from dask_dimred.engine.fit.preprocessing import outline, prepare
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import InputError, QualityWarning, warn
from dask_dimred.io import open_labels
from dask_dimred.io.catalog import find_arrays, path_of, read_node
from dask_dimred.io.inputs import Opened, matrices_among, open_roots
from dask_dimred.io.joining import join_sources
from dask_dimred.io.matrix import as_dask, for_a_model, open_stored, recipe_for, with_rows


@dataclass(frozen=True)
class Data:
    """The input: the rows that a command works on, those among them to fit, and their steps.

    The `options` are the job's, as they took effect and in one spelling, for the output's record.
    """

    rows: Matrix
    training: Matrix
    parts: list[Opened]
    recipe: Preprocessing
    options: Input

    @classmethod
    def open(
        cls,
        job: Job,
        model: Any = None,
        *,
        writes_all_times: bool = False,
        onto: Features | None = None,
    ) -> "Data":
        """Read nothing but metadata, masks and coordinates.

        With a model's features as `onto`, the stores may differ in theirs. See `in_batches`.
        """
        given, storage = job.input, job.storage_options_for("input")
        key, dims = _as_keys(given.key, given.stores[0], storage), given.sample_dims
        if known := model and getattr(steps_of(model)[0], "preprocessing_", None):
            given = replace(given, missing=known.missing)
            dims = known.sample_dims if dims is None else dims
            if key is None and given.level is None:
                key = list(known.keys) or _usual_key(given.stores[0], storage, known.key)
        matrix, parts = open_stored(
            given.stores,
            key,
            dims,
            given.level,
            storage,
            given.missing_values,
            ids=given.ids,
            join=given.join,
            onto=onto,
        )
        recipe = matrix.source.recipe
        assert recipe is not None
        given = replace(given, missing_values=recipe.missing_values)
        _check_for_a_model(job, fits=model is None)
        if model is not None:
            matrix = for_a_model(matrix, given.absent_features, given.own_climatology)
        else:
            recipe = recipe_for(matrix, parts, **{at: getattr(given, at) for at in PREPROCESSING})
            given = replace(given, variable_scale=recipe.variable_scale)
        rows = training = with_rows(matrix, parts, given.obs_mask, given.time_range)
        if writes_all_times and given.time_range:
            rows = with_rows(matrix, parts, given.obs_mask, None)
        return cls(rows, training, parts, recipe, given)

    def in_batches(self) -> list[Matrix]:
        """Cut the rows wherever a store names its features otherwise than the one before.

        Each batch has its own features, so that no store changes the results of another.
        """
        given, kept = self.options, self.rows.source.samples.kept
        groups = [list(own) for _, own in itertools.groupby(self.parts, _feature_names)]
        if len(groups) == 1 or self.parts[0].beside:
            return [self.rows]
        batches, stop = [], 0
        for group in groups:
            source = join_sources([part.source for part in group])
            assert source.recipe is not None
            recipe = replace(source.recipe, missing_values=given.missing_values)
            rows = Matrix(source.stored, replace(source, recipe=recipe))
            rows = rows.marking(given.missing_values)
            rows = for_a_model(rows, given.absent_features, given.own_climatology)
            start, stop = stop, stop + rows.data.shape[0]
            if kept is None or kept.rank(stop) > kept.rank(start):
                batches.append(with_rows(rows, group, given.obs_mask, given.time_range))
        return batches

    def outline(self) -> da.Array:
        """Give an array like the training data, for the checks that come before any pass."""
        return as_dask(outline(self.training, self.recipe))

    def prepare(self) -> da.Array:
        """Give the training data, which may take a pass."""
        return as_dask(prepare(self.training, self.recipe))


def _feature_names(part: Opened) -> list[str]:
    return [] if part.source.names is None else list(part.source.names)


def _check_for_a_model(job: Job, *, fits: bool) -> None:
    if job.input.own_climatology and job.output.append:
        raise InputError(
            "With --own-climatology, new times would change the earlier results. Leave out "
            "--append, and write all times anew."
        )
    mixed = job.input.join == "outer" and job.input.absent_features == "mean"
    if job.model is not None and job.output.append and (job.input.join == "inner" or mixed):
        raise InputError(
            "With this --join, new stores would change the earlier results. Leave it out, and "
            "each store is matched to the model by itself."
        )
    asked = [name for name in FOR_A_MODEL if getattr(job.input, name) != getattr(Input, name)]
    if asked and fits and job.input.query is None and not job.output.append:
        raise InputError(
            f"{job.spelled(f'input.{asked[0]}')} is for new data that meet a fitted model, and "
            "this run only fits one. Leave it out."
        )


def labels_of(job: Job, rows: Matrix) -> da.Array:
    given, storage = job.input, job.storage_options_for("input")
    assert given.labels is not None
    return open_labels(given.stores, given.labels, rows_of=as_dask(rows), storage_options=storage)


def _as_keys(key: Any, location: Any, options: dict[str, Any]) -> str | list[str] | None:
    """Commas divide several keys, unless an array has that very name."""
    if not isinstance(key, str) or "," not in key:
        return key
    store, root = open_roots(location, options)[0]
    return key if read_node(store, path_of(root, key)) else [at.strip() for at in key.split(",")]


def _usual_key(location: str, options: dict[str, Any], key: str | None) -> str | None:
    """Give the key of a model's training data, unless this store leaves no choice."""
    ((store, root),) = open_roots(location, options)
    if key is None or read_node(store, path_of(root, key)):
        return key
    found = [node.path for node in matrices_among(list(find_arrays(store, root)))]
    if len(found) == 1 and found[0] != root:
        warn(
            f"The model was fitted on {key!r}, and INPUT has only {found[0]!r}. Confirm that it "
            "is the same quantity by naming it with --key."
        )
    return key if len(found) > 1 else None


def open_queries(job: Job) -> da.Array:
    given, storage = job.input, job.storage_options_for("query")
    key = _as_keys(given.key if given.query_key is None else given.query_key, given.query, storage)
    matrix, _ = open_stored(given.query, key, given.sample_dims, given.level, storage)
    return as_dask(for_a_model(matrix, given.absent_features, given.own_climatology))


def check_queries(queries: da.Array, data: Data) -> None:
    """Refuse, before the fit, queries whose features cannot be matched to those of the input."""
    recipe, matrix = data.recipe, as_matrix(queries)
    count = recipe.features.count if recipe.var_mask is None else int(recipe.var_mask.sum())
    # The fit has yet to choose its genes, and to find its means.
    if recipe.highly_variable or matrix.source.absent_features == "mean":
        queries = as_dask(for_a_model(matrix, "zero", matrix.source.own_climatology))
    training = Training("INPUT", Features(count), recipe, np.empty(0, int), None)
    with warnings.catch_warnings(action="ignore", category=QualityWarning):  # the search warns
        try:
            like_training(queries, training, run=False)
        except InputError as error:
            raise InputError(f"With the rows of --query as X: {error}") from error
