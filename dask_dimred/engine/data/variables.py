"""Several variables as one matrix: the same samples, with their features side by side."""

import posixpath
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np

from dask_dimred.engine.data.data_arrays import SampleDims, flattened
from dask_dimred.engine.data.features import Features, domains_differ, scalars_differ
from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.data.readers.side_by_side import SideBySide
from dask_dimred.engine.data.source import Source
from dask_dimred.errors import InputError, hint


def is_dataset(X: Any) -> bool:
    return hasattr(X, "data_vars")


def checked_keys(keys: Sequence[Any]) -> list[str]:
    if not keys or not all(isinstance(key, str) for key in keys) or len(set(keys)) < len(keys):
        raise InputError(f"key is {list(keys)}. Name at least one variable, and each once.")
    return list(keys)


def _names(keys: Sequence[str]) -> list[str]:
    """Call each variable by the end of its path, unless that is not enough."""
    ends = [posixpath.basename(key.strip("/")) for key in keys]
    return ends if len(set(ends)) == len(ends) else [k.strip("/").replace("/", "_") for k in keys]


def _check_same_samples(keys: Sequence[str], sources: Sequence[Source]) -> None:
    known = sources[0].samples.domain
    for key, source in zip(keys, sources, strict=True):
        own = source.samples.domain
        assert own is not None
        assert known is not None
        assert source.recipe is not None
        if set(known.dims) & set(source.recipe.features.stored_dims) - set(own.dims):
            raise InputError(
                f"The samples of {keys[0]!r} run along {list(known.dims)}, and those of {key!r} "
                f"along {list(own.dims)}. Name their dimensions by sample_dims."
            )
        unlike = list(own.shape) != list(known.shape) and f"they are {own}, and not {known}"
        # Joined stores have a coordinate that names the array which each row is from.
        if found := unlike or domains_differ(own.without(["store"]), known):
            raise InputError(
                f"The times or samples of {key!r} differ from those of {keys[0]!r}: {found}. Bring "
                "the variables to the same times first, as xarray.align does."
            )


def _described(keys: Sequence[str], sources: Sequence[Source]) -> Source:
    _check_same_samples(keys, sources)
    recipes = [source.recipe for source in sources if source.recipe]
    named = zip(recipes, _names(keys), strict=True)
    variables = [replace(recipe.features, name=name) for recipe, name in named]
    features = Features(sum(own.count for own in variables), variables=variables)
    samples, domains = sources[0].samples, [own.samples.domain for own in sources]
    # A level or a height that only some variables have stays with their grids.
    for other in filter(None, domains):
        assert samples.domain is not None
        assert samples.stored is not None
        unshared = samples.domain.scalars.keys() - other.scalars.keys()
        rows = samples.domain.without(unshared | scalars_differ(other, samples.domain).keys())
        samples = replace(samples, domain=rows, stored=replace(samples.stored, domain=rows))
    return Source(
        inputs=tuple(signature for source in sources for signature in source.inputs),
        samples=replace(samples, gaps=any(source.samples.gaps for source in sources)),
        recipe=replace(recipes[0], features=features, key=None, keys=list(keys)),
    )


def stored_side_by_side(sources: Mapping[str, Source]) -> Source:
    """Join the stored variables that have these keys."""
    parts = [source.stored for source in sources.values() if source.stored]
    if sparse := [part.label for part in parts if part.sparse]:
        raise InputError(f"A list of keys is for dense variables, and {sparse[0]} is sparse.")
    return replace(_described(list(sources), list(sources.values())), stored=SideBySide(parts))


def _fields(dataset: Any, chosen: SampleDims) -> list[str]:
    """Name the variables that run along the samples, or along times of their own, and a grid."""
    bounds = {str(own.attrs.get("bounds")) for own in dataset.variables.values()}
    bounds |= {f"{dim}_{end}" for dim in dataset.dims for end in ("bnds", "bounds")}
    found = [own for key, own in dataset.items() if key not in bounds and own.ndim > 1]
    along = {dim for dim in chosen or () if isinstance(dim, str)}
    along = along or set(max(found, key=np.ndim).dims[:1] if found else ())
    indexes = dataset.indexes.items()
    times = {dim for dim, own in indexes if hasattr(own, "year") or "time" in str(dim)}
    times = times if along & times or chosen is None else set()
    return [str(own.name) for own in found if along <= set(own.dims) or times & set(own.dims)]


def variables_of(dataset: Any, keys: str | Sequence[str] | None, chosen: SampleDims = None) -> Any:
    """Narrow a Dataset to some fields, by default all. A single one comes as a DataArray."""
    known = list(map(str, dataset.data_vars))
    if keys is None and not (keys := _fields(dataset, chosen)):
        raise InputError(
            f"None of the variables {known} has both the samples and another dimension. Check "
            "sample_dims, or pass one of them."
        )
    keys = checked_keys([keys] if isinstance(keys, str) else keys)
    for key in keys:
        if key not in known:
            raise InputError(f"The Dataset has no {key!r}. {hint(key, known)}Choose from {known}.")
    if not keys[1:]:
        return dataset[keys[0]]
    for key in set(keys) - set(_fields(dataset[keys], chosen)):
        raise InputError(
            f"{key!r} has the dimensions {list(dataset[key].dims)}. Each of several variables "
            "needs those of the samples, and at least one more. Leave it out, or add one."
        )
    return dataset[keys]


def trained_on(X: Any, recipe: Preprocessing | None) -> Any:
    """Pick from a Dataset the variables that a model was fitted on, if it has them."""
    if not (is_dataset(X) and recipe):
        return X
    features = recipe.features
    names = [own.name or recipe.key or "" for own in features.variables or [features]]
    return variables_of(X, names) if set(names) <= set(X.data_vars) else X


def flattened_dataset(
    X: Any, chosen: SampleDims, missing_values: Sequence[float] | None
) -> tuple[Any, Source]:
    """Give the values of a Dataset's fields in two dimensions, and their description."""
    X = variables_of(X, None, chosen)
    if not is_dataset(X):
        return flattened(X, chosen, missing_values)
    parts, sources = zip(
        *(flattened(own, chosen, missing_values) for own in X.values()), strict=True
    )
    source = _described(list(map(str, X.data_vars)), sources)
    lazy = any(isinstance(part, da.Array) for part in parts)
    return (da.concatenate if lazy else np.concatenate)(list(parts), axis=1), source
