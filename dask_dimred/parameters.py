"""Checks of an estimator's parameters, with errors that say what would be right."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from dask_dimred.errors import InputError


def require(holds: bool, name: str, value: object, expected: str) -> None:
    if not holds:
        raise InputError(f"{name} is {value!r}. It must be {expected}.")


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def is_whole(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def is_fraction(value: object) -> bool:
    return isinstance(value, numbers.Real) and 0 < float(value) < 1


def check_flag(name: str, value: object) -> None:
    require(isinstance(value, bool | np.bool_), name, value, "True or False")


def check_choice(name: str, value: object, options: Sequence[str]) -> None:
    known = isinstance(value, str) and value in options
    require(known, name, value, f"one of {', '.join(map(repr, options))}")


def check_count(name: str, value: int) -> None:
    require(is_whole(value) and value >= 1, name, value, "a whole number from 1")


def check_at_least(name: str, value: Any, least: float) -> None:
    holds = is_number(value) and least <= value < math.inf
    require(holds, name, value, f"a finite number from {least}")


def check_components(value: int | None, n_features: int) -> None:
    """Refuse what is neither None nor a count up to that of the features."""
    if value is None:
        return
    check_count("n_components", value)
    if value > n_features:
        raise InputError(
            f"n_components is {value:,}, but X has {n_features:,} feature(s). Ask for fewer."
        )


def check_fraction(name: str, value: object) -> None:
    require(is_fraction(value), name, value, "a number above 0 and below 1")


def check_seed(value: Any, name: str = "random_state") -> None:
    generator = value is None or isinstance(value, np.random.RandomState | np.random.Generator)
    holds = generator or (is_whole(value) and value >= 0)
    require(holds, name, value, "None, a whole number from 0, or a NumPy generator")


def check_jobs(value: Any) -> None:
    """Check `n_jobs`. It has no bearing, since Dask's scheduler shares out the work."""
    holds = value is None or (is_whole(value) and value != 0)
    require(holds, "n_jobs", value, "None, or a whole number other than 0")


def check_verbose(value: Any) -> None:
    holds = isinstance(value, bool | np.bool_) or (is_whole(value) and value >= 0)
    require(holds, "verbose", value, "True, False or a whole number from 0")


def check_keywords(name: str, value: Any) -> None:
    holds = value is None or (isinstance(value, dict) and all(isinstance(at, str) for at in value))
    require(holds, name, value, "None, or a dictionary of keyword arguments")


def minkowski_power(metric: Any, p: Any, metric_params: Any, name: str = "metric_params") -> Any:
    """Give the `p` of a named metric. That in `metric_params` prevails, as in scikit-learn."""
    check_keywords(name, metric_params)
    given = metric_params or {}
    if others := [key for key in given if key != "p" and given[key] is not None]:
        raise InputError(
            f"{name} has {others[0]!r}, and only 'p' is offered. To weight the features, "
            "multiply the columns of X first, or standardise them with StandardScaler. For "
            "Mahalanobis distances, whiten X with PCA(whiten=True)."
        )
    if "p" in given and metric != "minkowski":
        raise InputError(
            f"{name} has 'p', which the metric {metric!r} does not take. Use "
            "metric='minkowski', or leave 'p' out."
        )
    return given.get("p", 2 if p is None and metric != "minkowski" else p)
