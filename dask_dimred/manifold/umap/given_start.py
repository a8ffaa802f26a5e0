"""Checking `init`, and matching the rows of an array to those that a fit lays out."""

import math
from typing import Any, NoReturn

import numpy as np

from dask_dimred.engine.compute.stages import Stage
from dask_dimred.engine.data.matrix import Matrix
from dask_dimred.errors import InputError
from dask_dimred.manifold.landmarks import Landmarks
from dask_dimred.numerics.blocks import Array
from dask_dimred.parameters import check_choice

_STARTS = ("pca", "spectral", "random")
# umap-learn's words for its own choice, and for another way to the same eigenvectors.
_ALIASES = {"auto": "pca", "tswspectral": "spectral"}


def checked_start(given: Any, matrix: Matrix, width: int) -> str | Array:
    """Give the name of a start, or a place for each row. That of a missing sample may be NaN."""
    if isinstance(given, str):
        check_choice("init", name := _ALIASES.get(given, given), _STARTS)
        return name
    init = np.asarray(given) if isinstance(given, list | tuple) else given
    if not (isinstance(init, np.ndarray) and init.ndim == 2 and init.dtype.kind in "fiu"):
        raise InputError(
            f"init is a {type(init).__name__}. It must be 'pca', 'spectral', 'random', or a "
            "2-D NumPy array of numbers. Compute a lazy array first."
        )
    for chosen in (matrix.source.samples.kept, matrix.present):
        if chosen and len(init) == chosen.total:
            init = init[chosen.mask()]
    if matrix.n_rows not in (None, len(init)) or init.shape[1] != width:
        raise InputError(
            f"init has the shape {np.shape(given)}. Give it a row for each row of X, and "
            f"n_components={width} columns."
        )
    init = init.astype(np.float64, copy=False)
    missing = np.isnan(init).all(axis=1) & matrix.gaps
    if not math.isfinite(np.abs(init[~missing]).sum()):
        _refuse()
    return init


def unless_unplaced(init: str | Array, sample: Stage[Landmarks]) -> Stage[Landmarks]:
    """End the fit after the pass for the `sample`, if some row has no place.

    Had that pass met a missing sample, the fit would have begun again without those.
    """
    if isinstance(init, str) or not np.isnan(init).any():
        return sample
    return Stage("check-start", _refuse, after=[sample])


def _refuse() -> NoReturn:
    raise InputError("init has NaN or an infinity. Give each row of X a finite place.")
