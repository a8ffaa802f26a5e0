"""The estimators of a command, from its flags or from the steps of a job file."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

import dask_dimred
from dask_dimred.cli.options import METHODS
from dask_dimred.errors import InputError, hint

CLASSES = {"scale": "StandardScaler", **METHODS, "neighbors": "NearestNeighbors"}

_HAVE_FLAGS = {
    "metric": "--metric",
    "n_components": "--n-components",
    "n_neighbors": "-k",
    "random_state": "--seed",
}


def parameters_of(method: str) -> list[str]:
    """List the parameters that a command can set, the seed aside."""
    unused = {"random_state", "radius"} if method == "neighbors" else {"random_state"}
    return sorted(getattr(dask_dimred, CLASSES[method])().get_params().keys() - unused)


def estimator_for(method: str, parameters: Mapping[str, Any], seed: int | None) -> Any:
    kind = getattr(dask_dimred, CLASSES[method])
    usual: dict[str, Any] = {"n_neighbors": 15} if method == "neighbors" else {}
    # A scheduled job should give the same answer each time, so the command always has a seed.
    if "random_state" in kind().get_params():
        usual["random_state"] = seed or 0
    if parameters.get("radius") is not None:
        usual["n_neighbors"] = None
    return kind(**{**usual, **parameters})


def _from_flags(arguments: Namespace) -> tuple[str, dict[str, Any]]:
    method = getattr(arguments, "method", "neighbors")
    flags = {name: getattr(arguments, name) for name in _HAVE_FLAGS if name in arguments}
    if arguments.command == "plan" and method == "neighbors":
        if flags.pop("n_components") is not None:
            raise InputError("neighbors has no components. Give --param n_neighbors=N instead.")
    elif flags.get("n_components", 0) is None:
        raise InputError("Give --n-components, as for reduce.")
    known = [name for name in parameters_of(method) if name not in flags]
    for name, _ in arguments.param:
        if name in flags or name == "random_state":
            raise InputError(f"Set {name} with {_HAVE_FLAGS[name]}, and not with --param.")
        if name not in known:
            raise InputError(
                f"{method} has no parameter {name!r}. {hint(name, known)}It takes "
                f"{', '.join(known)}."
            )
    return method, flags | dict(arguments.param)


def steps_for(arguments: Namespace) -> list[tuple[str, Any]]:
    """Give each step's method and estimator."""
    given = getattr(arguments, "steps", None) or [_from_flags(arguments)]
    return [(method, estimator_for(method, own, arguments.seed)) for method, own in given]
