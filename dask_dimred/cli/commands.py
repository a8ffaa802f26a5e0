"""The commands on stores. All that can be refused is refused before the cluster starts."""

import contextlib
import difflib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask
from sklearn.utils import get_tags

import dask_dimred
from dask_dimred.cli.cluster import ClusterOptions, connected
from dask_dimred.cli.options import METHODS
from dask_dimred.engine import stores
from dask_dimred.engine.estimator import (
    check_before_fit,
    check_before_transform,
    check_same_features,
)
from dask_dimred.engine.source import source_of
from dask_dimred.errors import InputError
from dask_dimred.io import embedding, graph, open_labels, open_matrix
from dask_dimred.io.locations import check_apart, open_input
from dask_dimred.io.publication import Publication, publish_together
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
    with dask.config.set({name: value for name, value in chosen.items() if value}):
        yield options


def _reserved(arguments: Namespace, X: Any) -> list[tuple[str, str]]:
    """List the inputs, in which neither an output nor scratch files may land."""
    inputs = embedding.input_addresses(source_of(X))
    if arguments.scratch:
        files = Path(arguments.scratch).expanduser().resolve() / "dask-dimred"
        check_apart("scratch folder", files.as_posix(), inputs)
    return inputs


def _labels(estimator: Any, arguments: Namespace) -> Any:
    needed, key = get_tags(estimator).target_tags.required, arguments.labels
    if needed and key is None:
        raise InputError(f"{arguments.method} learns from labels. Name their array with --labels.")
    if key is not None and not needed:
        raise InputError(
            f"{arguments.method} uses no labels. Leave out --labels, or use lda, nca or lmnn."
        )
    return open_labels(arguments.input, key) if needed else None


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


def _report(Z: Any, output: Publication, detail: str = "") -> None:
    print(f"Wrote {Z.shape[0]:,} rows x {Z.shape[1]:,} components{detail} to {output.address}")


def reduce(arguments: Namespace) -> None:
    with contextlib.ExitStack() as stack:
        options = stack.enter_context(_configured(arguments))
        X = open_matrix(arguments.input, arguments.key)
        kind = getattr(dask_dimred, METHODS[arguments.method])
        estimator = _estimator(
            kind, arguments.method, arguments, n_components=arguments.n_components
        )
        y = _labels(estimator, arguments)
        check_before_fit(estimator, X, y)

        # Both are written in full before either appears, so that a failure changes neither.
        apart = _reserved(arguments, X)
        how = {"overwrite": arguments.overwrite}
        output = Publication(arguments.output, embedding.KIND, apart_from=apart, **how)
        saved = None
        if arguments.model is not None:
            apart = [*apart, ("embedding", output.address)]
            saved = Publication(arguments.model, models.KIND, apart_from=apart, **how)
        publications = [stack.enter_context(each) for each in (output, saved) if each]

        with connected(options):
            embedding.add_samples(output, source_of(X))
            Z = estimator.fit_transform(X, y)
            embedding.add_embedding(output, Z, source_of(Z))
        if saved:
            models.add_model(saved, estimator)
        publish_together(publications)
    _report(Z, output, f" ({_quality(estimator)})")
    if saved:
        print(f"Saved the model to {saved.address}")


def transform(arguments: Namespace) -> None:
    with _configured(arguments) as options:
        model = load_model(arguments.model)
        if not hasattr(model, "transform"):
            raise InputError(
                f"{arguments.model} holds a {type(model).__name__} that reduces no rows. Load it "
                "in Python, or give a model that `reduce --model` saved."
            )
        X = open_matrix(arguments.input, arguments.key)
        check_before_transform(model, X)
        apart = [
            *_reserved(arguments, X),
            ("model", stores.address(open_input(arguments.model)[0])),
        ]
        output = Publication(
            arguments.output, embedding.KIND, overwrite=arguments.overwrite, apart_from=apart
        )
        with output, connected(options):
            embedding.add_samples(output, source_of(X))
            Z = model.transform(X)
            embedding.add_embedding(output, Z, source_of(Z))
    _report(Z, output)


def _calibrate(search: Any, queries: Any) -> None:
    try:
        search.calibrate(queries)
    except InputError as error:
        raise InputError(f"With the rows of --query as X: {error}") from error


def neighbors(arguments: Namespace) -> None:
    with _configured(arguments) as options:
        X, k, queries = open_matrix(arguments.input, arguments.key), arguments.n_neighbors, None
        flags = {"n_neighbors": k, "metric": arguments.metric}
        search = _estimator(dask_dimred.NearestNeighbors, "neighbors", arguments, **flags)
        check_before_fit(search, X)
        apart = _reserved(arguments, X)
        if arguments.query is not None:
            key = arguments.key if arguments.query_key is None else arguments.query_key
            queries = open_matrix(arguments.query, key)
            check_same_features(X, queries, "--query")
            apart += _reserved(arguments, queries)
        elif arguments.query_key is not None:
            raise InputError("--query-key names an array in the store of --query. Give that too.")
        check_neighbour_count(k, len(X), own_left_out=queries is None)

        how = {"overwrite": arguments.overwrite, "apart_from": apart}
        source = source_of(X if queries is None else queries)
        with Publication(arguments.output, graph.KIND, **how) as output, connected(options):
            graph.add_rows(output, source)
            search.fit(X)
            if queries is not None:
                _calibrate(search, queries)
            distances, indices = search.kneighbors(queries)
            graph.add_neighbors(output, distances, indices, source, search)
    quality = f"recall {search.recall_:.3f}" if search.n_probes_ else "exact"
    print(f"Wrote {k:,} neighbours of {len(indices):,} rows ({quality}) to {output.address}")
