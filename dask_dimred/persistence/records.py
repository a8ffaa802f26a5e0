"""A fitted estimator as a JSON record and some named arrays, and back."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from dask_dimred.decomposition import PCA, StandardScaler, TruncatedSVD
from dask_dimred.engine.estimator import is_fitted_name
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array

# A record names a class only through this table, so loading one imports and runs nothing.
CLASSES = {kind.__name__: kind for kind in (PCA, StandardScaler, TruncatedSVD)}


class UnfittedError(InputError, NotFittedError):
    """There is nothing to save yet."""


def _to_json(name: str, value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        arrays[name] = value
        return {"array": name}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # what was drawn from it is kept as `seed_`
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    raise InputError(f"{name} is a {type(value).__name__}, which cannot be saved. Unset it first.")


def to_record(model: Any, arrays: dict[str, Array], prefix: str = "") -> dict[str, Any]:
    """Describe a model, and put its arrays into `arrays`."""
    if type(model) is Pipeline:
        steps = [
            [name, to_record(step, arrays, f"{prefix}step{index}_")]
            for index, (name, step) in enumerate(model.steps)
        ]
        return {"class": "Pipeline", "steps": steps}
    name = type(model).__name__
    if CLASSES.get(name) is not type(model):
        raise InputError(
            f"Cannot save a {type(model).__module__}.{name}. Only dask_dimred's own estimators, "
            "and Pipelines of them, are stored without pickle."
        )
    fitted = {key: value for key, value in vars(model).items() if is_fitted_name(key)}
    if not fitted:
        raise UnfittedError(f"This {name} is not fitted. Call fit before saving it.")

    def convert(values: dict[str, Any]) -> dict[str, Any]:
        return {key: _to_json(prefix + key, value, arrays) for key, value in values.items()}

    return {"class": name, "parameters": convert(model.get_params()), "fitted": convert(fitted)}


def from_record(record: dict[str, Any], load_array: Callable[[str], Array]) -> Any:
    """Rebuild a model. A malformed record raises KeyError, TypeError or ValueError."""
    if record["class"] == "Pipeline":
        return Pipeline([(name, from_record(step, load_array)) for name, step in record["steps"]])
    if record["class"] not in CLASSES:
        raise InputError(
            f"The model is a {record['class']!r}, which this release lacks. Upgrade dask_dimred."
        )

    def restore(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return load_array(value["array"]) if "array" in value else float(value["float"])

    parameters = {key: restore(value) for key, value in dict(record["parameters"]).items()}
    model = CLASSES[record["class"]](**parameters)
    for key, value in dict(record["fitted"]).items():
        if not is_fitted_name(key):
            raise ValueError(f"{key!r} is no fitted attribute")
        setattr(model, key, restore(value))
    return model
