"""The commands on stores. All that can be refused is refused before the cluster starts."""

import contextlib
import difflib
from argparse import Namespace
from collections.abc import Iterator
from typing import Any

import dask
from sklearn.utils import get_tags

import dask_dimred
from dask_dimred.cli.cluster import ClusterOptions, connected
from dask_dimred.cli.inputs import Data, open_queries, storage_options
from dask_dimred.cli.options import METHODS
from dask_dimred.cli.outputs import destination, publication, reserved
from dask_dimred.engine import stores
from dask_dimred.engine.estimator import (
    check_before_fit,
    check_before_transform,
)
from dask_dimred.engine.features import check_features
from dask_dimred.engine.matrix import as_matrix
from dask_dimred.engine.source import source_of
from dask_dimred.errors import InputError
from dask_dimred.io.locations import open_input
from dask_dimred.io.matrix import as_dask
from dask_dimred.io.publication import publish_together
from dask_dimred.neighbors.base import check_neighbour_count
from dask_dimred.persistence import load_model, models

_HAVE_FLAGS = {
    "metric": "--metric",
    "n_components": "--n-components",
    "n_neighbors": "-k",
    "random_state": "--seed",
}


def _estimator(kind: Any, label: str, arguments: Namespace, **from_flags: Any) -> Any:
    # A scheduled job should give the same answer each time, so the command always has a seed.
    if "random_state" in kind().get_params():
        from_flags["random_state"] = arguments.seed or 0
    unused = {"radius"} if label == "neighbors" else set()
    known = sorted(kind().get_params().keys() - from_flags.keys() - unused)
    for name, _ in arguments.param:
        if name in from_flags:
            raise InputError(f"Set {name} with {_HAVE_FLAGS[name]}, and not with --param.")
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise InputError(
                f"{label} has no parameter {name!r}. {hint}It takes {', '.join(known)}."
            )
    given = dict(arguments.param)
    if given.get("radius") is not None:
        given.setdefault("n_neighbors", None)
    return kind(**from_flags, **given)


@contextlib.contextmanager
def _configured(arguments: Namespace) -> Iterator[ClusterOptions]:
    options = ClusterOptions.check(arguments.scheduler, arguments.workers, arguments.memory_limit)
    chosen = {"dimred.scratch": arguments.scratch, "dimred.absent-chunks": arguments.absent_chunks}
    chosen["dimred.scratch-options"] = storage_options(arguments, "scratch")
    with dask.config.set({name: value for name, value in chosen.items() if value}):
        yield options


def _labels(estimator: Any, data: Data, arguments: Namespace) -> Any:
    needed, key = get_tags(estimator).target_tags.required, arguments.labels
    if needed and key is None:
        raise InputError(f"{arguments.method} learns from labels. Name their array with --labels.")
    if key is not None and not needed:
        raise InputError(
            f"{arguments.method} uses no labels. Leave out --labels, or use lda, nca or lmnn."
        )
    return data.labels(arguments) if needed else None


def _quality(model: Any) -> str:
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
    return f"{model.explained_variance_ratio_.sum():.1%} of the variance"


def _report(Z: Any, address: str, detail: str = "") -> None:
    print(f"Wrote {Z.shape[0]:,} rows x {Z.shape[1]:,} components{detail} to {address}")


def reduce(arguments: Namespace) -> None:
    with contextlib.ExitStack() as stack:
        options = stack.enter_context(_configured(arguments))
        data = Data.open(arguments)
        kind = getattr(dask_dimred, METHODS[arguments.method])
        estimator = _estimator(
            kind, arguments.method, arguments, n_components=arguments.n_components
        )
        y = _labels(estimator, data, arguments)
        check_before_fit(estimator, data.outline(), y)

        # Both are written in full before either appears, so that a failure changes neither.
        apart, saved = reserved(arguments, data.rows.source), None
        output = destination(arguments, data, estimator, data.rows.source, apart)
        if arguments.model is not None:
            apart = [*apart, *(("embedding", each.address) for each in output.publications)]
            saved = stack.enter_context(publication(arguments, "model", models.KIND, apart))
        stack.enter_context(output.context)

        with connected(options):
            output.start()
            if data.rows is data.training:
                Z = estimator.fit_transform(data.prepare(), y)
            else:
                Z = estimator.fit(data.prepare(), y).transform(as_dask(data.rows))
            output.add_embedding(Z, estimator)
        if saved:
            models.add_model(saved, estimator)
            if output.publications:
                publish_together([*output.publications, saved])
    _report(Z, output.address, f" ({_quality(estimator)})")
    if saved:
        print(f"Saved the model to {saved.address}")


def transform(arguments: Namespace) -> None:
    with _configured(arguments) as options:
        for_model = storage_options(arguments, "model")
        home = stores.address(open_input(arguments.model, for_model)[0])
        model = load_model(arguments.model, storage_options=for_model)
        if not hasattr(model, "transform"):
            raise InputError(
                f"{home} holds a {type(model).__name__} that reduces no rows. Load it in Python, "
                "or give a model that `reduce --model` saved."
            )
        data = Data.open(arguments, model)
        X = as_dask(data.rows)
        check_before_transform(model, X)
        apart = [*reserved(arguments, data.rows.source), ("model", home)]
        output = destination(arguments, data, model, data.rows.source, apart)
        with output.context, connected(options):
            output.start()
            Z = model.transform(X)
            output.add_embedding(Z, model)
    _report(Z, output.address)


def _calibrate(search: Any, queries: Any) -> None:
    try:
        search.calibrate(queries)
    except InputError as error:
        raise InputError(f"With the rows of --query as X: {error}") from error


def neighbors(arguments: Namespace) -> None:
    with _configured(arguments) as options:
        data, k, queries = Data.open(arguments), arguments.n_neighbors, None
        flags = {"n_neighbors": k, "metric": arguments.metric}
        search = _estimator(dask_dimred.NearestNeighbors, "neighbors", arguments, **flags)
        X, source = data.outline(), data.rows.source
        check_before_fit(search, X)
        apart, n_rows = reserved(arguments, source), len(X)
        if arguments.query is not None:
            queries = open_queries(arguments)
            source, n_rows = source_of(queries), len(queries)
            check_features(as_matrix(queries).features, data.recipe.features, "--query", "INPUT")
            apart += reserved(arguments, source)
        elif arguments.query_key is not None:
            raise InputError("--query-key names an array in the store of --query. Give that too.")
        check_neighbour_count(k, len(X), own_left_out=queries is None)

        output = destination(arguments, data, search, source, apart)
        with output.context, connected(options):
            output.start()
            search.fit(data.prepare())
            if queries is not None:
                _calibrate(search, queries)
            output.add_neighbors(search, queries)
    quality = f"recall {search.recall_:.3f}" if search.n_probes_ else "exact"
    print(f"Wrote {k:,} neighbours of {n_rows:,} rows ({quality}) to {output.address}")
