"""The stores that a command reads, opened as its arguments say."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import dask.array as da

from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.fit.preprocessing import outline, prepare
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.errors import warn
from dask_dimred.io import open_labels
from dask_dimred.io.catalog import find_arrays, path_of, read_node
from dask_dimred.io.inputs import Opened, matrices_among, open_roots
from dask_dimred.io.matrix import as_dask, open_stored, recipe_for, with_rows

STEPS = ("normalize_total", "log1p", "var_mask", "weights", "climatology", "missing")


def storage_options(arguments: Namespace, role: str) -> dict[str, Any]:
    """Give the options for all URLs, and over them those for the URL in one role."""
    given = arguments.storage_option
    return {name: value for of in (None, role) for own, name, value in given if own == of}


@dataclass(frozen=True)
class Data:
    """The input: the rows that a command works on, those among them to fit, and their steps."""

    rows: Matrix
    training: Matrix
    parts: list[Opened]
    recipe: Preprocessing

    @classmethod
    def open(
        cls, arguments: Namespace, model: Any = None, *, writes_all_times: bool = False
    ) -> "Data":
        """Read nothing but metadata, masks and coordinates."""
        options, key, dims = (
            storage_options(arguments, "input"),
            arguments.key,
            arguments.sample_dims,
        )
        if known := model and getattr(steps_of(model)[0], "preprocessing_", None):
            dims = known.sample_dims if dims is None else dims
            if key is None and arguments.level is None:
                key = _usual_key(arguments.inputs[0], options, known.key)
        matrix, parts = open_stored(
            arguments.inputs, key, dims, arguments.level, options, arguments.missing_values
        )
        recipe = matrix.source.recipe
        assert recipe is not None
        arguments.missing_values = recipe.missing_values  # one spelling for the output's record
        if model is None:
            recipe = recipe_for(matrix, parts, **{name: getattr(arguments, name) for name in STEPS})
        rows = training = with_rows(matrix, parts, arguments.obs_mask, arguments.time_range)
        if writes_all_times and arguments.time_range:
            rows = with_rows(matrix, parts, arguments.obs_mask, None)
        return cls(rows, training, parts, recipe)

    def outline(self) -> da.Array:
        """Give an array like the training data, for the checks that come before any pass."""
        return as_dask(outline(self.training, self.recipe))

    def prepare(self) -> da.Array:
        """Give the training data, which may take a pass."""
        return as_dask(prepare(self.training, self.recipe))

    def labels(self, arguments: Namespace, of: Matrix) -> da.Array:
        options, rows = storage_options(arguments, "input"), as_dask(of)
        return open_labels(
            arguments.inputs, arguments.labels, rows_of=rows, storage_options=options
        )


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


def open_queries(arguments: Namespace) -> da.Array:
    key = arguments.key if arguments.query_key is None else arguments.query_key
    options = storage_options(arguments, "query")
    found, _ = open_stored(arguments.query, key, arguments.sample_dims, arguments.level, options)
    return as_dask(found)
