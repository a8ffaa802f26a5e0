"""A fitted estimator as a JSON record and some named arrays, and back.

A record names a class only through the table in `methods.py`, so loading runs no code of its own.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

from dask_dimred import methods
from dask_dimred.engine.fit.estimator import is_fitted_name
from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage.codec import Leaf, Record, decode, encode, fields_of
from dask_dimred.storage.tables import Table

# The fields that a record has under another name.
_STORED_NAMES = {"domain": "frame"}
_FIELD_NAMES = {stored: field for field, stored in _STORED_NAMES.items()}
_DICT = "dict"


class UnfittedError(InputError, NotFittedError):
    """There is nothing to save yet."""


@dataclasses.dataclass
class Contents:
    """What a record leaves to be stored. Each table's record is filled in once it is."""

    arrays: dict[str, Array] = dataclasses.field(default_factory=dict)
    tables: dict[str, tuple[Table, dict[str, Any]]] = dataclasses.field(default_factory=dict)

    def take_apart(self, value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            text = value.dtype.kind == "U"
            self.arrays[name] = value.astype(object) if text else value
            return Leaf("text" if text else "array", name)
        if isinstance(value, Table):
            self.tables[name] = value, {}
            return Leaf("table", self.tables[name][1])
        for tag, path in methods.STORED_TYPES.items():
            if dataclasses.is_dataclass(value) and isinstance(value, methods.load(path)):
                own = fields_of(value)
                return Record(tag, {_STORED_NAMES.get(at, at): own[at] for at in own})
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            # As two lists, so that no key becomes part of an array's name.
            return Record(_DICT, {"keys": list(value), "values": list(value.values())})
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, np.random.RandomState | np.random.Generator):
            return None  # what was drawn from it is kept as `seed_`
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, int | float | str):
            return value
        raise InputError(
            f"{name} is a {type(value).__name__}, which cannot be saved. Unset it first."
        )


def _build(tag: str, fields: dict[str, Any]) -> Any:
    if tag == _DICT:
        return dict(zip(fields["keys"], fields["values"], strict=True))
    kind = methods.load(methods.STORED_TYPES[tag])
    return kind(**{_FIELD_NAMES.get(at, at): each for at, each in fields.items()})


def to_record(model: Any, contents: Contents, prefix: str = "") -> dict[str, Any]:
    """Describe a model, and put its arrays and tables into `contents`."""
    if type(model) is Pipeline:
        steps = [
            [name, to_record(step, contents, f"{prefix}step{index}_")]
            for index, (name, step) in enumerate(model.steps)
        ]
        return {"class": "Pipeline", "steps": steps}
    name = type(model).__name__
    if name not in methods.BY_CLASS or methods.BY_CLASS[name].estimator is not type(model):
        raise InputError(
            f"Cannot save a {type(model).__module__}.{name}. Only dask_dimred's own estimators, "
            "and Pipelines of them, are stored without pickle."
        )
    fitted = {key: value for key, value in vars(model).items() if is_fitted_name(key)}
    if not fitted:
        raise UnfittedError(f"This {name} is not fitted. Call fit before saving it.")

    def convert(values: dict[str, Any]) -> dict[str, Any]:
        return {at: encode(values[at], contents.take_apart, prefix + at) for at in values}

    return {"class": name, "parameters": convert(model.get_params()), "fitted": convert(fitted)}


def from_record(record: dict[str, Any], leaves: Mapping[str, Any]) -> Any:
    """Rebuild a model. A malformed record raises KeyError, TypeError or ValueError."""
    if record["class"] == "Pipeline":
        return Pipeline([(name, from_record(step, leaves)) for name, step in record["steps"]])
    if record["class"] not in methods.BY_CLASS:
        raise InputError(
            f"The model is a {record['class']!r}, which this release lacks. Upgrade dask_dimred."
        )

    def convert(values: Any) -> dict[str, Any]:
        return {key: decode(value, leaves, _build) for key, value in dict(values).items()}

    model = methods.BY_CLASS[record["class"]].estimator(**convert(record["parameters"]))
    for key, value in convert(record["fitted"]).items():
        if not is_fitted_name(key):
            raise ValueError(f"{key!r} is no fitted attribute")
        setattr(model, key, value)
    return model
