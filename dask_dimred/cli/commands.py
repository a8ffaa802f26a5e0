"""`reduce` and `transform`. All that can be refused is refused before the cluster starts."""

import contextlib
import difflib
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dask

import dask_dimred
from dask_dimred.cli.cluster import ClusterOptions, connected
from dask_dimred.cli.options import METHODS
from dask_dimred.engine import stores
from dask_dimred.engine.estimator import check_before_fit, check_before_transform
from dask_dimred.engine.source import source_of
from dask_dimred.errors import InputError
from dask_dimred.io import embedding, open_matrix
from dask_dimred.io.locations import check_apart, open_input
from dask_dimred.io.publication import Publication, publish_together
from dask_dimred.persistence import load_model, models

_HAVE_FLAGS = {"n_components": "--n-components", "random_state": "--seed"}


def _estimator(arguments: Namespace) -> Any:
    kind = getattr(dask_dimred, METHODS[arguments.method])
    known = sorted(kind().get_params().keys() - _HAVE_FLAGS.keys())
    for name, _ in arguments.param:
        if name in _HAVE_FLAGS:
            raise InputError(f"Set {name} with {_HAVE_FLAGS[name]}, and not with --param.")
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            hint = f"Did you mean {close[0]}? " if close else ""
            raise InputError(
                f"{arguments.method} has no parameter {name!r}. {hint}It takes {', '.join(known)}."
            )
    # A scheduled job should give the same answer each time, so the command always has a seed.
    seed = arguments.seed or 0
    return kind(n_components=arguments.n_components, random_state=seed, **dict(arguments.param))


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


def _report(Z: Any, output: Publication, detail: str = "") -> None:
    print(f"Wrote {Z.shape[0]:,} rows x {Z.shape[1]:,} components{detail} to {output.address}")


def reduce(arguments: Namespace) -> None:
    with contextlib.ExitStack() as stack:
        options = stack.enter_context(_configured(arguments))
        X = open_matrix(arguments.input, arguments.key)
        estimator = _estimator(arguments)
        check_before_fit(estimator, X)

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
            Z = estimator.fit_transform(X)
            embedding.add_embedding(output, Z, source_of(Z))
        if saved:
            models.add_model(saved, estimator)
        publish_together(publications)
    _report(Z, output, f" ({estimator.explained_variance_ratio_.sum():.1%} of the variance)")
    if saved:
        print(f"Saved the model to {saved.address}")


def transform(arguments: Namespace) -> None:
    with _configured(arguments) as options:
        model = load_model(arguments.model)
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
