"""What the selection needs to know of a reducer, which may end a pipeline."""

from typing import Any

from sklearn.base import clone
from sklearn.pipeline import Pipeline

from dask_dimred.engine.fit.estimator import Estimator
from dask_dimred.errors import InputError
from dask_dimred.methods import method_of


def last_step(reducer: Any) -> Any:
    return reducer[-1] if isinstance(reducer, Pipeline) else reducer


def check_reducer(reducer: Any) -> None:
    for step in reducer if isinstance(reducer, Pipeline) else [reducer]:
        if not isinstance(step, Estimator):
            raise InputError(
                f"{type(step).__module__}.{type(step).__name__} would gather the rows. Give one of "
                "dask_dimred's estimators, or a Pipeline of them."
            )
        if method_of(step).needs == "pairs" or step.get_params().get("metric") == "precomputed":
            raise InputError(
                f"This {type(step).__name__} takes pairs or distances of rows, which folds would "
                "cut. Give a reducer that takes features and labels."
            )
    if "n_components" not in last_step(reducer).get_params():
        raise InputError(
            f"{type(last_step(reducer)).__name__} has no n_components. Give a reducer."
        )


def sized(reducer: Any, n_components: float | None) -> Any:
    """Give an unfitted copy."""
    copy = clone(reducer)
    last_step(copy).set_params(n_components=n_components)
    return copy
