"""scanpy's `params`: stating how a result was made, and finding the graphs made from one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from zarr.abc.store import Store

from dask_dimred.engine.data.preprocessing.recipe import Preprocessing
from dask_dimred.engine.data.realigning import places_of
from dask_dimred.engine.data.source import Source
from dask_dimred.engine.fit.provenance import steps_of
from dask_dimred.io.catalog import open_array, read_node
from dask_dimred.methods import method_of
from dask_dimred.numerics.blocks import Array
from dask_dimred.storage import stores

_VARIABLE = "highly_variable"


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(str(key).isidentifier() and _is_plain(each) for key, each in value.items())
    return isinstance(value, str | int | float | np.number | np.bool_)


def _settings(estimator: Any) -> dict[str, Any]:
    """Give the parameters, with what the fit chose in place of such as "auto"."""
    found = {at: getattr(estimator, f"{at}_") for at in method_of(estimator).derived_parameters}
    for name, given in estimator.get_params().items():
        chosen = getattr(estimator, "seed_" if name == "random_state" else f"{name}_", None)
        if _is_plain(value := chosen if _is_plain(chosen) else given):
            found[name] = value
    return found


def _column_with(store: Store, table: str, mask: Any) -> str | None:
    """Name a column that is this mask. A model keeps only the values."""
    node = read_node(store, table)
    names = node.attributes.get("column-order", []) if node else []
    for name in sorted(map(str, names), key=lambda name: name != _VARIABLE):
        column = read_node(store, f"{table}/{name}")
        kind = column and (column.metadata.get("data_type") or column.metadata.get("dtype"))
        is_mask = kind in ("bool", "|b1")
        if column and is_mask and np.array_equal(open_array(store, column)[...], mask):
            return name
    return None


def matrix_named(key: str | None) -> dict[str, Any]:
    """Name the matrix that was read, unless that is X."""
    parent, name = ["", "", *(key or "").strip("/").split("/")][-2:]
    named = {"layers": {"layer": name}, "obsm": {"obsm": name}}
    return {"use_raw": True} if (parent, name) == ("raw", "X") else named.get(parent, {})


def by_gene(values: Array, names: Array | None, opened: Preprocessing | None) -> Array:
    """Give values of a model's features for those of a store, with zeros for its other genes."""
    own = opened.features.names if opened else None
    if own is None or names is None or np.array_equal(own, names):
        return values
    places = places_of(own, names, "the model", "X", vital=names[:0])
    found = values[places]
    found[places < 0] = 0
    return found


def embedding_parameters(
    model: Any, source: Source, store: Store, home: str, column: str | None = None
) -> dict[str, Any]:
    """Say how `model` makes scores of the matrix `source`, of the AnnData at `home`.

    `column` is that of `var` to which the model's genes are being written.
    """
    steps = steps_of(model)
    recipe = getattr(steps[0], "preprocessing_", None)
    opened = source.recipe or recipe
    recipe = recipe if recipe and recipe.steps else opened
    params = _settings(steps[-1]) | matrix_named(opened.key if opened else None)
    before = [each["class"] for each in source.history] + [type(at).__name__ for at in steps[:-1]]
    if before:
        params["preceded_by"] = before
    if recipe and recipe.total is not None:
        params["normalize_total"] = recipe.total
    if recipe and recipe.log1p:
        params["log1p"] = True
    if recipe and recipe.normalize:
        params["normalize"] = recipe.normalize
    if recipe and recipe.weights is not None:
        params["weights"] = by_gene(recipe.weights, recipe.features.names, opened)
    if recipe and recipe.var_mask is not None:
        mask = by_gene(recipe.var_mask, recipe.features.names, opened)
        if not column and "use_raw" not in params and "obsm" not in params:
            column = _column_with(store, stores.join_keys(home, "var"), mask)
        params["mask_var"] = column or mask
    if method_of(steps[-1]).scanpy_pca:
        params["zero_center"] = True
        # An array that was computed from a prepared one does not say which genes it has.
        lost = (recipe and recipe.lost) or any(each["preprocessing"] for each in source.history)
        params |= {} if lost else {"use_highly_variable": column == _VARIABLE}
    return params


def _scalar(store: Store, path: str) -> Any:
    node = read_node(store, path)
    if node is None or not node.is_array or node.attributes.get("encoding-type") == "null":
        return None
    value = next(iter(np.ravel(open_array(store, node)[...]).tolist()), None)
    return value.decode() if isinstance(value, bytes) else value


def graphs_built_on(store: Store, home: str, scores: str) -> Iterator[str]:
    """Yield the names in `uns` of the neighbour graphs that were built on an entry of `obsm`."""
    uns = stores.join_keys(home, "uns")
    for name in stores.children(store, uns):
        if name.startswith((".", "zarr.json")):
            continue
        if name == "neighbors" or read_node(store, f"{uns}/{name}/connectivities_key"):
            used = _scalar(store, f"{uns}/{name}/params/use_rep")
            if used is None:  # scanpy's defaults
                used = "X" if _scalar(store, f"{uns}/{name}/params/n_pcs") == 0 else "X_pca"
            if used == scores:
                yield name
