"""NCA's `init` and `warm_start`, checked and turned into the start of its descent."""

from typing import Any

import numpy as np

from dask_dimred.errors import InputError
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_choice
from dask_dimred.supervised.training import Start

_NAMES = ("auto", "pca", "lda", "identity", "random")


def _given_map(init: Any, n_components: int | None, width: int) -> Array:
    try:
        values = np.asarray(init).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        values = np.empty(0)
    if values.ndim != 2 or not np.isfinite(values).all() or not values.any():
        raise InputError(
            "init is no linear map. Give a matrix of finite numbers that are not all zero, or one "
            f"of {', '.join(map(repr, _NAMES))}."
        )
    if values.shape[1] != width or len(values) > width:
        raise InputError(
            f"`init` has the shape {values.shape}, but X has {width:,} feature(s). Give a column "
            "for each feature, and no more rows than that."
        )
    if n_components not in (None, len(values)):
        raise InputError(
            f"n_components is {n_components:,}, but `init` has {len(values):,} row(s). Leave out "
            "n_components, or give a row for each component."
        )
    return values


def start_of(
    init: Any, earlier: Array | None, n_components: int | None, width: int, diagonal: bool
) -> Start:
    """`earlier` has the components of the fit that a warm start carries on from."""
    if isinstance(init, str):
        check_choice("init", init, _NAMES)
    if earlier is not None:
        if earlier.shape[1] != width:
            raise InputError(
                f"X has {width:,} feature(s), but warm_start would carry on from a fit on "
                f"{earlier.shape[1]:,}. Give the same features, or set warm_start=False."
            )
        return np.linalg.norm(earlier, axis=0) if diagonal else earlier
    if init is None:
        return None
    if diagonal and not (isinstance(init, str) and init in ("auto", "identity")):
        raise InputError(
            "diagonal=True learns a weight for each feature, and this `init` mixes the features. "
            "Give init='identity', or leave it out."
        )
    return init if isinstance(init, str) else _given_map(init, n_components, width)


def check_enough_classes(start: Start, k: int, n_classes: int) -> None:
    if isinstance(start, str) and start == "lda" and k >= n_classes:
        raise InputError(
            f"init='lda' gives at most {n_classes - 1:,} component(s) for {n_classes:,} classes, "
            f"and {k:,} are needed. Lower n_components, or give init='auto'."
        )
