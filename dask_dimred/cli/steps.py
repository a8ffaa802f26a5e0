"""The estimators of a job's steps."""

import itertools
from collections.abc import Mapping
from typing import Any

from dask_dimred.cli.job import USUAL_NEIGHBORS, Job, Step
from dask_dimred.errors import InputError, hint
from dask_dimred.methods import Method
from dask_dimred.parameters import check_count, check_jobs, minkowski_power

_IN_A_SHARER = {"algorithm": "neighbors_algorithm"}
_FLAGS = {
    "metric": "--metric",
    "n_components": "--n-components",
    "n_neighbors": "-k",
    "radius": "--radius",
    "random_state": "--seed",
}


def flags_of(command: str) -> dict[str, str]:
    """Give the flags of the parameters that a command does not leave to --param."""
    own = _FLAGS if command == "neighbors" else ("n_components", "random_state")
    return {name: _FLAGS[name] for name in own}


def parameters_of(method: Method) -> list[str]:
    """List the parameters that a command can set, the seed aside."""
    return sorted(method.estimator().get_params().keys() - {"random_state"})


def estimator_for(method: Method, parameters: Mapping[str, Any], seed: int) -> Any:
    usual: dict[str, Any] = {"n_neighbors": USUAL_NEIGHBORS} if method.gives == "graph" else {}
    # A scheduled job should give the same answer each time, so the command always has a seed.
    if "random_state" in method.estimator().get_params():
        usual["random_state"] = seed
    if parameters.get("radius") is not None and method.gives != "graph":
        usual["n_neighbors"] = None
    return method.estimator(**{**usual, **parameters})


def _check_flags(step: Step, command: str) -> None:
    name, known = step.method.name, parameters_of(step.method)
    if "n_components" in step.parameters and "n_components" not in known:
        raise InputError(f"{name} has no components. Give --param n_neighbors=N instead.")
    if "n_components" in known and "n_components" not in step.parameters:
        raise InputError("Give --n-components, as for reduce.")
    flagged = {*step.parameters, *flags_of(command)}
    known = [each for each in known if each not in flagged]
    for each in step.extras:
        if each in flagged:
            raise InputError(f"Set {each!r} with {_FLAGS[each]}, and not with --param.")
        if each not in known:
            raise InputError(
                f"{name} has no parameter {each!r}. {hint(each, known)}It takes "
                f"{', '.join(map(repr, known))}."
            )


def _sharing(search: Step, step: Step, job: Job) -> Any:
    """Give the estimator of a step, which also makes the search that the step before asks for."""
    asked, own, name = dict(search.parameters), dict(step.parameters), step.method.name
    usual = own["n_neighbors"] - 1 if type(own.get("n_neighbors")) is int else USUAL_NEIGHBORS
    k = asked.pop("n_neighbors", max(1, usual))
    try:
        check_count("n_neighbors", k)
        if "radius" in asked:
            raise InputError(f"{name} takes the nearest rows, and no radius. Use two jobs.")
        check_count("leaf_size", asked.pop("leaf_size", 1))
        check_jobs(asked.pop("n_jobs", None))
        metric = asked.get("metric", "minkowski")
        if minkowski_power(metric, asked.pop("p", 2), asked.pop("metric_params", None)) != 2:
            raise InputError(
                f"{name} shares this search, and takes no p. Name the metric, such as manhattan, "
                f"or give {name} the key metric_kwds."
            )
        for key, value in asked.items():
            if own.setdefault(_IN_A_SHARER.get(key, key), value) != value:
                raise InputError(f"{name} shares this search, and has another {key}. Give it once.")
    except InputError as error:
        raise InputError(f"{job.file}: The step {search.method.name}: {error}") from None
    estimator = estimator_for(step.method, {"n_neighbors": k + 1, **own}, job.seed)
    estimator._shared_neighbours, estimator._lists_wanted = k, job.output.every_step
    return estimator


def estimators_of(job: Job) -> dict[int, Any]:
    """Give the estimators by the steps' numbers. A search that the next step shares has none."""
    if not job.file:  # whose steps were checked as it was read
        _check_flags(job.steps[0], job.command)
    found: dict[int, Any] = {}
    for number, step in enumerate(job.steps, 1):
        if number > 1 and (before := job.steps[number - 2]).method.gives == "graph":
            del found[number - 1]
            found[number] = _sharing(before, step, job)
        else:
            found[number] = estimator_for(step.method, {**step.parameters, **step.extras}, job.seed)
    return found


def stored_before_the_last(job: Job) -> list[Method]:
    """List the earlier steps whose results go into the AnnData too."""
    if not job.output.every_step:
        return []
    methods, key = [step.method for step in job.steps], job.spelled("output.every_step")
    if not job.output.in_place:
        raise InputError(
            f"{key} stores the steps in the input's AnnData store, and an output.store takes only "
            "the last. Leave it out, or give output.in_place = true in place of output.store."
        )
    for method, following in itertools.pairwise(methods):
        if method.keeps_features and following.gives == "graph":
            raise InputError(
                f"In place, a graph needs its rows in the store, and those of {method.name} are "
                "not stored. Put a step such as pca between them."
            )
    names = [method.name for method in methods if not method.keeps_features]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(
            f"Under {key}, two steps {twice[0]} would have the same keys. Use two jobs."
        )
    return [method for method in methods[:-1] if not method.keeps_features]
