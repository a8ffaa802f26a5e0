"""The estimators of a job's steps."""

from collections.abc import Mapping
from typing import Any

from dask_dimred.cli.job import USUAL_NEIGHBORS, Job, Step
from dask_dimred.errors import InputError, hint
from dask_dimred.methods import Method

_FLAGS = {
    "metric": "--metric",
    "n_components": "--n-components",
    "n_neighbors": "-k",
    "random_state": "--seed",
}


def parameters_of(method: Method) -> list[str]:
    """List the parameters that a command can set, the seed aside."""
    unused = {"random_state", "radius"} if method.gives == "graph" else {"random_state"}
    return sorted(method.estimator().get_params().keys() - unused)


def estimator_for(method: Method, parameters: Mapping[str, Any], seed: int) -> Any:
    usual: dict[str, Any] = {"n_neighbors": USUAL_NEIGHBORS} if method.gives == "graph" else {}
    # A scheduled job should give the same answer each time, so the command always has a seed.
    if "random_state" in method.estimator().get_params():
        usual["random_state"] = seed
    if parameters.get("radius") is not None:
        usual["n_neighbors"] = None
    return method.estimator(**{**usual, **parameters})


def _check_flags(step: Step) -> None:
    name, known = step.method.name, parameters_of(step.method)
    if "n_components" in step.parameters and "n_components" not in known:
        raise InputError(f"{name} has no components. Give --param n_neighbors=N instead.")
    if "n_components" in known and "n_components" not in step.parameters:
        raise InputError("Give --n-components, as for reduce.")
    known = [each for each in known if each not in step.parameters]
    for each in step.extras:
        if each in step.parameters or each == "random_state":
            raise InputError(f"Set {each} with {_FLAGS[each]}, and not with --param.")
        if each not in known:
            raise InputError(
                f"{name} has no parameter {each!r}. {hint(each, known)}It takes {', '.join(known)}."
            )


def estimators_of(job: Job) -> list[Any]:
    if not job.file:  # whose steps were checked as it was read
        _check_flags(job.steps[0])
    return [estimator_for(at.method, {**at.parameters, **at.extras}, job.seed) for at in job.steps]
