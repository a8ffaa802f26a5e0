"""Several variables of a store as one input, with masks and weights for all or for each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dask_dimred.engine.data.coordinates import Domain
from dask_dimred.engine.data.features import Features, named_grid
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.engine.data.variables import stored_side_by_side
from dask_dimred.errors import InputError
from dask_dimred.io.boxes import is_box
from dask_dimred.io.inputs import Opened
from dask_dimred.numerics.blocks import Array


def side_by_side(opened: Mapping[str, tuple[Matrix, list[Opened]]]) -> tuple[Matrix, list[Opened]]:
    """Join what `open_stored` gave for each key."""
    matrices, parts = zip(*opened.values(), strict=True)
    if len(opened) == 1:
        return matrices[0], parts[0]
    source = stored_side_by_side({key: own.source for key, (own, _) in opened.items()})
    by_store = zip(*parts, strict=True)
    return Matrix(source.stored, source), [replace(own, beside=rest) for own, *rest in by_store]


def looked_up(dataset: Any, value: Any) -> Any:
    """Replace the names of a Dataset's variables by those, as a store's keys are looked up."""
    if isinstance(value, dict):
        return {name: looked_up(dataset, own) for name, own in value.items()}
    return dataset[value] if isinstance(value, str) and value in dataset.variables else value


def _by_name(option: str, names: Sequence[Any], value: Any) -> Mapping[Any, Any]:
    if isinstance(value, str) and not is_box(value) and len(keys := value.split(",")) == len(names):
        return dict(zip(names, keys, strict=True))
    if not isinstance(value, Mapping):
        return dict.fromkeys(names, value)
    if unknown := [name for name in value if name not in names]:
        raise InputError(
            f"{option} names {unknown[0]!r}, and the variables are {names}. Use those."
        )
    return value


def for_features(
    option: str,
    look_up: Callable[[Domain, Sequence[Opened], Any], Array],
    features: Features,
    parts: Sequence[Opened],
    value: Any,
) -> Array | None:
    """Give a value for each feature. A variable that `value` leaves out gets 1, or True."""
    if value is None:
        return None
    flat = isinstance(value, np.ndarray) and value.shape == (features.count,)
    if flat or not features.variables:
        return look_up(named_grid(features), parts, value)
    given, found = _by_name(option, [own.name for own in features.variables], value), []
    for own in features.variables:
        if given.get(own.name) is None:
            found.append(np.ones(own.count, bool))
            continue
        try:
            found.append(look_up(named_grid(own), parts, given[own.name]))
        except InputError as error:
            raise InputError(
                f"For the variable {own.name!r}: {error} Each variable may have its own {option}: "
                "give a dict by their names, or a key for each with commas between."
            ) from error
    return np.concatenate(found).astype(bool if option == "var_mask" else float)
