"""A fitted estimator as a JSON record and some named arrays, and back."""

import dataclasses
import math
from typing import Any, Protocol

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.pipeline import Pipeline

import dask_dimred
from dask_dimred.engine.data.coordinates import Coordinate, Domain
from dask_dimred.engine.data.features import Features
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.fit.estimator import is_fitted_name
from dask_dimred.errors import InputError
from dask_dimred.graph.search import GraphSearch
from dask_dimred.manifold.isomap.geodesic_map import GeodesicMap
from dask_dimred.manifold.nystrom import Projection
from dask_dimred.neighbors.index import Index
from dask_dimred.numerics.blocks import Array
from dask_dimred.numerics.manifold.scaling import Axes
from dask_dimred.numerics.manifold.similarity import Similarity
from dask_dimred.numerics.search.metric import Metric
from dask_dimred.storage.tables import Table

# A record names a class only through these tables, so loading one runs nothing of its choice.
CLASSES = (
    "ClassicalMDS",
    "Isomap",
    "KNeighborsClassifier",
    "KNeighborsRegressor",
    "KernelPCA",
    "LargeMarginNearestNeighbor",
    "LinearDiscriminantAnalysis",
    "LocallyLinearEmbedding",
    "NearestNeighbors",
    "NeighborhoodComponentsAnalysis",
    "PCA",
    "PairwiseMetricLearner",
    "StandardScaler",
    "TruncatedSVD",
)
_PARTS = {
    "atlas": GeodesicMap,
    "axes": Axes,
    "coordinate": Coordinate,
    "features": Features,
    "frame": Domain,
    "index": Index,
    "metric": Metric,
    "neighbourhood": GraphSearch,
    "preprocessing": Preprocessing,
    "projection": Projection,
    "similarity": Similarity,
}
# The fields that a record has under another name.
_STORED_NAMES = {"domain": "frame"}
_FIELD_NAMES = {stored: field for field, stored in _STORED_NAMES.items()}


class UnfittedError(InputError, NotFittedError):
    """There is nothing to save yet."""


class Loader(Protocol):
    def array(self, name: str) -> Array: ...

    def table(self, record: dict[str, Any]) -> Table: ...


@dataclasses.dataclass
class Contents:
    """What a record leaves to be stored. Each table's record is filled in once it is."""

    arrays: dict[str, Array] = dataclasses.field(default_factory=dict)
    tables: dict[str, tuple[Table, dict[str, Any]]] = dataclasses.field(default_factory=dict)


def _to_json(name: str, value: Any, contents: Contents) -> Any:
    if isinstance(value, np.ndarray):
        text = value.dtype.kind == "U"
        contents.arrays[name] = value.astype(object) if text else value
        return {"text" if text else "array": name}
    if isinstance(value, Table):
        contents.tables[name] = value, {}
        return {"table": contents.tables[name][1]}
    for tag, kind in _PARTS.items():
        if isinstance(value, kind):
            fields = [field.name for field in dataclasses.fields(kind) if field.init]
            own = {_STORED_NAMES.get(at, at): getattr(value, at) for at in fields}
            return {tag: {at: _to_json(f"{name}{at}_", own[at], contents) for at in own}}
    if isinstance(value, list | tuple):
        return [_to_json(f"{name}{at}_", each, contents) for at, each in enumerate(value)]
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # what was drawn from it is kept as `seed_`
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": repr(value)}
    if value is None or isinstance(value, int | float | str):
        return value
    raise InputError(f"{name} is a {type(value).__name__}, which cannot be saved. Unset it first.")


def _from_json(value: Any, load: Loader) -> Any:
    if isinstance(value, list):
        return [_from_json(each, load) for each in value]
    if not isinstance(value, dict):
        return value
    ((tag, content),) = value.items()
    if tag in _PARTS:
        own = {_FIELD_NAMES.get(at, at): each for at, each in dict(content).items()}
        return _PARTS[tag](**{at: _from_json(each, load) for at, each in own.items()})
    if tag == "text":
        return load.array(content).astype(str)
    readers: dict[str, Any] = {"array": load.array, "table": load.table, "float": float}
    return readers[tag](content)


def to_record(model: Any, contents: Contents, prefix: str = "") -> dict[str, Any]:
    """Describe a model, and put its arrays and tables into `contents`."""
    if type(model) is Pipeline:
        steps = [
            [name, to_record(step, contents, f"{prefix}step{index}_")]
            for index, (name, step) in enumerate(model.steps)
        ]
        return {"class": "Pipeline", "steps": steps}
    name = type(model).__name__
    if name not in CLASSES or getattr(dask_dimred, name) is not type(model):
        raise InputError(
            f"Cannot save a {type(model).__module__}.{name}. Only dask_dimred's own estimators, "
            "and Pipelines of them, are stored without pickle."
        )
    fitted = {key: value for key, value in vars(model).items() if is_fitted_name(key)}
    if not fitted:
        raise UnfittedError(f"This {name} is not fitted. Call fit before saving it.")

    def convert(values: dict[str, Any]) -> dict[str, Any]:
        return {key: _to_json(prefix + key, value, contents) for key, value in values.items()}

    return {"class": name, "parameters": convert(model.get_params()), "fitted": convert(fitted)}


def from_record(record: dict[str, Any], load: Loader) -> Any:
    """Rebuild a model. A malformed record raises KeyError, TypeError or ValueError."""
    if record["class"] == "Pipeline":
        return Pipeline([(name, from_record(step, load)) for name, step in record["steps"]])
    if record["class"] not in CLASSES:
        raise InputError(
            f"The model is a {record['class']!r}, which this release lacks. Upgrade dask_dimred."
        )
    parameters = {key: _from_json(value, load) for key, value in dict(record["parameters"]).items()}
    model = getattr(dask_dimred, record["class"])(**parameters)
    for key, value in dict(record["fitted"]).items():
        if not is_fitted_name(key):
            raise ValueError(f"{key!r} is no fitted attribute")
        setattr(model, key, _from_json(value, load))
    return model
