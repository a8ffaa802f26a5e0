"""What umap-learn does and we do not. Asking for it is refused, with what to do instead."""

from typing import Any

import numpy as np

from dask_dimred.errors import InputError, warn_of_difference

_INSTEAD_OF_LABELS = (
    "To draw classes apart, give UMAP the result of NeighborhoodComponentsAnalysis or "
    "LinearDiscriminantAnalysis"
)
_LABELS = f"UMAP does not use labels. {_INSTEAD_OF_LABELS}"
_DENSITY = "densMAP is not offered. Colour the picture by each row's distance to its neighbours"
_FLAT = "The layout is always Euclidean. Leave it out"

# The values of each parameter that ask for nothing, and what is said of any other.
_NOT_OFFERED: dict[str, tuple[tuple[Any, ...], str]] = {
    "output_metric": (("euclidean", "l2"), _FLAT),
    "output_metric_kwds": ((None, {}), _FLAT),
    "target_n_neighbors": ((-1,), _LABELS),
    "target_metric": (("categorical", None), _LABELS),
    "target_metric_kwds": ((None, {}), _LABELS),
    "target_weight": ((0.5,), _LABELS),
    "transform_mode": (
        ("embedding",),
        "transform always gives places. For a graph, use NearestNeighbors.kneighbors_graph",
    ),
    "unique": ((False,), "Repeated rows are not merged. Drop them before the fit"),
    "densmap": ((False,), _DENSITY),
    "dens_lambda": ((2.0,), _DENSITY),
    "dens_frac": ((0.3,), _DENSITY),
    "dens_var_shift": ((0.1,), _DENSITY),
    "output_dens": ((False,), _DENSITY),
    "disconnection_distance": (
        (None, np.inf),
        "Every row keeps its neighbours, however far. Drop outliers first, or loosen them with a "
        "smaller set_op_mix_ratio",
    ),
    "precomputed_knn": (
        (None, [None, None, None], [None, None]),
        "Give a fitted NearestNeighbors as fit(X, neighbors=...), or give the graph as X with "
        "metric='precomputed'",
    ),
}


def _equal(value: Any, usual: Any) -> bool:
    """Compare without ever asking an array for its truth."""
    if isinstance(usual, list):
        same_length = isinstance(value, list | tuple) and len(value) == len(usual)
        return same_length and all(map(_equal, value, usual))
    return (value is None or np.isscalar(value) or isinstance(value, dict)) and value == usual


def refuse_what_is_not_offered(model: Any) -> None:
    for name, (accepted, remedy) in _NOT_OFFERED.items():
        value = getattr(model, name)
        if not any(_equal(value, each) for each in accepted):
            shown = repr(value) if value is None or np.isscalar(value) else "given"
            raise InputError(f"{name} is {shown}. {remedy}.")


def warn_of_labels() -> None:
    warn_of_difference(
        "UMAP does not use y, whereas umap-learn would let it shape the picture. "
        f"{_INSTEAD_OF_LABELS}. If y is only meant for a later step of a pipeline, set "
        "target_metric=None to say so."
    )
