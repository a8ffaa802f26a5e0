"""The estimators that a result comes from, described for an output's record."""

import functools
import html
import math
import platform
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np

from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.methods import method_of
from dask_dimred.version import __version__

# The attribute of an output that says how it was made.
RECORD = "dimred_run"

_MOST_LISTED, _LARGEST_LISTED = 8, 1000
_LIBRARIES = ("dask", "distributed", "numba", "numpy", "scikit-learn", "scipy", "zarr")


def steps_of(model: Any) -> list[Any]:
    """List a pipeline's estimators, or the one that is given."""
    if not hasattr(model, "steps"):
        return [] if model is None or isinstance(model, str) else [model]  # "passthrough"
    return [each for _, step in model.steps for each in steps_of(step)]


def _plain(value: Any) -> Any:
    """Give a value as strict JSON holds it. An object is only named."""
    if isinstance(value, np.ndarray) and value.ndim > 1 and value.size > _LARGEST_LISTED:
        return f"<array of {' x '.join(map(str, value.shape))}>"
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return repr(value)
    plain = value is None or isinstance(value, int | float | str)
    return value if plain else f"<{type(value).__name__}>"


def quality_of(estimator: Any) -> dict[str, Any]:
    """Give the figures that say how a fit went. One that is not fitted has none."""
    fitted, method = vars(estimator), method_of(estimator)
    found = {name: fitted[f"{name}_"] for name in method.figures if f"{name}_" in fitted}
    found |= method.derived_figures(fitted)
    for name in ("empty_features", "empty_samples"):
        if count := len(fitted.get(f"{name}_", ())):
            found[f"n_{name}"] = count
    return {name: _plain(value) for name, value in found.items()}


def as_text(value: Any) -> str:
    """Show a figure, or the first of a list of them."""
    if isinstance(value, list | tuple):
        more = f", and {len(value) - _MOST_LISTED:,} more" if len(value) > _MOST_LISTED else ""
        return ", ".join(map(as_text, value[:_MOST_LISTED])) + more
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={as_text(each)}" for name, each in value.items())
    if isinstance(value, float):
        return f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def as_html(figures: Mapping[str, Any]) -> str:
    cells = ((name, html.escape(as_text(value))) for name, value in figures.items())
    return f"<table>{''.join(f'<tr><th>{name}<td>{text}' for name, text in cells)}</table>"


def described(estimator: Any) -> dict[str, Any]:
    given, recipe = estimator.get_params(), getattr(estimator, "preprocessing_", None)
    return {
        "class": type(estimator).__name__,
        "parameters": {name: _plain(value) for name, value in given.items()},
        "seed": getattr(estimator, "seed_", None),
        "preprocessing": repr(recipe) if recipe and recipe.steps else None,
        "quality": quality_of(estimator),
    }


def choices_of(estimator: Any) -> list[Any]:
    """Give the class, and the parameters that are off their defaults.

    This stays the same under a later release that adds a parameter.
    """
    given, usual = (own.get_params() for own in (estimator, type(estimator)()))
    chosen = {name: _plain(own) for name, own in given.items() if repr(own) != repr(usual[name])}
    return [type(estimator).__name__, chosen]


def handled_by(estimator: Any, matrix: Matrix) -> Matrix:
    """Note in a matrix's description the estimator that is about to compute from it."""
    history = (*matrix.source.history, described(estimator))
    return replace(matrix, source=replace(matrix.source, history=history))


@functools.cache
def versions() -> dict[str, str]:
    own = {"dask_dimred": __version__, "python": platform.python_version()}
    return own | {name: version(name) for name in _LIBRARIES}
